// Package lab builds test networks out of Linux namespaces.
//
// A host is a private set of network, mount, UTS, IPC and PID namespaces. It has no link to the machine's own network,
// and it vanishes with the test process, however that ends.
//
//	l := lab.New(t, "curl")
//	lan := l.Switch("lan")
//	client, server := l.Host("client"), l.Host("server")
//	lan.Plug(client, "eth0", "10.0.0.1/24")
//	lan.Plug(server, "eth0", "10.0.0.2/24")
//	server.ServeWeb(80)
//	client.Sh("curl -s http://10.0.0.2")
//
// Methods fail the test on error, so they belong on the test's goroutine. The package imports nothing else of
// synpath's, so that every package's tests can use it.
package lab

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"testing"
	"time"
)

// systemPath is where hosts look for programs.
const systemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// waitLimit bounds every wait. It only ends a test that has already failed, so it is generous.
const waitLimit = 90 * time.Second

// A Lab is a set of hosts that lasts as long as one test.
type Lab struct {
	// Dir is a folder that the test and every host see under the same name. Dir/bin is on each host's PATH.
	Dir string

	t testing.TB
}

// New returns an empty lab, after Require(t, tools...).
func New(t testing.TB, tools ...string) *Lab {
	t.Helper()
	Require(t, tools...)
	dir, err := os.MkdirTemp("", "synpath-lab-")
	l := &Lab{Dir: dir, t: t}
	l.check(err)
	t.Cleanup(func() { l.check(os.RemoveAll(dir)) })
	l.check(os.Chmod(dir, 0o755))
	l.check(os.Mkdir(filepath.Join(dir, "bin"), 0o755))
	return l
}

// Require skips the test unless it runs as root on Linux, may create namespaces, and has the tools.
func Require(t testing.TB, tools ...string) {
	t.Helper()
	if runtime.GOOS != "linux" || os.Geteuid() != 0 {
		Unavailable(t, "root on Linux")
	}
	RequireTools(t, append([]string{"bash", "ip", "mount", "sysctl"}, tools...)...)
	if err := probeNamespaces(); err != nil {
		Unavailable(t, "the right to create namespaces: "+err.Error())
	}
}

var probeNamespaces = sync.OnceValue(func() error { return isolate(exec.Command("true")).Run() })

// RequireTools skips the test unless the tools are installed. It does not ask for root.
func RequireTools(t testing.TB, tools ...string) {
	t.Helper()
	addSystemPath()
	for _, tool := range tools {
		if _, err := exec.LookPath(tool); err != nil {
			Unavailable(t, tool)
		}
	}
}

// addSystemPath lets a test run what a host could: an ordinary user's PATH lacks sbin, where some systems keep tcpdump.
var addSystemPath = sync.OnceFunc(func() { _ = os.Setenv("PATH", os.Getenv("PATH")+":"+systemPath) })

// Unavailable skips a test that lacks something. With CI=true it fails instead, so that no skip goes unnoticed.
func Unavailable(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("needs %s, and may not be skipped when CI=true", what)
	}
	t.Skipf("needs %s", what)
}

// Long marks a test that takes more than a few seconds. `make test` skips it, and `make test-all` runs it.
func Long(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("a long test: `make test-all` runs it")
	}
}

// Eventually polls until ok reports true, and fails the test if it never does.
func Eventually(t testing.TB, what string, ok func() bool) {
	t.Helper()
	deadline := time.Now().Add(waitLimit)
	for pause := 5 * time.Millisecond; !ok(); pause = min(2*pause, 250*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
		time.Sleep(pause)
	}
}

func (l *Lab) check(err error) {
	l.t.Helper()
	if err != nil {
		l.t.Fatal(err)
	}
}
