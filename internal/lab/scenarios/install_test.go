//go:build release

package scenarios

import (
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"synpath/internal/lab"
)

// TestInstalledProgram is run by `make dist-test`, after `make dist`. Each script installs synpath on a workstation
// whose /usr is its own; $1 is the checkout.
func TestInstalledProgram(t *testing.T) {
	for _, way := range []struct{ name, tool, script string }{
		{"deb", "dpkg", `dpkg -i "$1"/dist/synpath_*_$(dpkg --print-architecture).deb`},
		{"rpm", "rpm", `rpm -i --dbpath /run/rpm "$1"/dist/synpath-*.$(uname -m).rpm`},
		{"archive", "tar", `tar -C /usr/local --strip-components=1 -xf "$1"/dist/synpath_*_linux_` + runtime.GOARCH + `.tar.gz
			mv /usr/local/{,kubectl-}synpath /usr/local/bin`},
		{"clone", "git", `git clone -q "file://$1" /run/clone; make -C /run/clone install; rm -r /run/clone`},
	} {
		t.Run(way.name, func(t *testing.T) {
			lab.RequireTools(t, way.tool, "man")
			n := virbr0SNAT.start(t)
			n.workstation.Sh(`for dir in /usr /var/lib /var/cache; do
				mkdir -p /run/over$dir/{upper,work}
				mount -t overlay -o lowerdir=$dir,upperdir=/run/over$dir/upper,workdir=/run/over$dir/work overlay $dir
			done`)
			n.workstation.Feed("", append(goEnvironment(t), "bash", "-ec", way.script, "install", lab.Root(t))...)

			n.synpath = strings.TrimSpace(n.workstation.Sh("command -v synpath"))
			n.workstation.Shf(`synpath version | grep agents; kubectl-synpath --help | grep "kubectl synpath"
				 man synpath-trace | grep -e --from
				bash -n %s/../share/bash-completion/completions/synpath`, filepath.Dir(n.synpath))
			virbr0SNAT.check(t, n.trace(virbr0SNAT))
			virbr0SNAT.check(t, parseReport(t, n.workstation.Run("synpath", "analyze", "-o", "json", n.lastTrace())))
		})
	}
}

// goEnvironment lends the machine's Go caches to a host, which can download nothing.
func goEnvironment(t *testing.T) (settings []string) {
	t.Helper()
	for _, name := range []string{"GOMODCACHE", "GOCACHE"} {
		value, err := exec.Command("go", "env", name).Output()
		if err != nil {
			t.Fatal(err)
		}
		settings = append(settings, name+"="+strings.TrimSpace(string(value)))
	}
	return settings
}
