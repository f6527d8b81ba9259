package lab_test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"synpath/internal/lab"
)

func pair(t *testing.T, tools ...string) (desk, server *lab.Host) {
	t.Helper()
	l := lab.New(t, tools...)
	lan := l.Switch("lan")
	desk, server = l.Workstation("desk"), l.Host("server")
	lan.Plug(desk, "eth0", "10.0.0.1/24", "fd00::1/64")
	lan.Plug(server, "eth0", "10.0.0.2/24", "fd00::2/64")
	return desk, server
}

func expect(t *testing.T, got, want string) {
	t.Helper()
	if got = strings.TrimSpace(got); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestHostStartsWithOnlyLoopback(t *testing.T) {
	h := lab.New(t).Host("alone")
	expect(t, h.Sh("uname -n; ip -o link show up | cut -d: -f2; ip route"), "alone\n lo")
}

func TestServersAnswerAcrossBridgesAndPods(t *testing.T) {
	desk, server := pair(t, "curl", "dig")
	pod := server.Pod("web")
	server.Bridge("cni0", "10.1.0.1/24").Plug(pod, "eth0", "10.1.0.2/24")
	pod.Gateway("10.1.0.1")
	desk.Gateway(server.IP)
	pod.ServeWeb(80)
	server.ServeWeb(80)
	server.ServeDNS("203.0.113.7")

	expect(t, desk.Sh("curl -s 10.1.0.2"), "web saw 10.0.0.1")
	expect(t, desk.Sh("curl -sg 'http://[fd00::2]'"), "server saw fd00::1")
	expect(t, pod.Sh("curl -s 10.0.0.2/big | wc -c"), fmt.Sprint(lab.BigPage))
	expect(t, desk.Sh("dig +short @10.0.0.2 example.test"), "203.0.113.7")
	pod.Do(func() error {
		conn, err := net.Dial("tcp", "10.0.0.2:80")
		if err != nil {
			return err
		}
		expect(t, conn.LocalAddr().(*net.TCPAddr).IP.String(), "10.1.0.2")
		return conn.Close()
	})
}

func TestEachKindOfLogin(t *testing.T) {
	desk, server := pair(t)
	desk.SSH(server)
	files := server.Files()

	expect(t, desk.Sh("ssh server 'id -un; sudo -n id -un'"), "ops\nroot")
	expect(t, desk.Sh("ssh root@server uname -n"), "server")
	expect(t, desk.Feed(lab.SudoPassword+"\n", "ssh", lab.UserPassword+"@server", "sudo -S id -un"), "root")
	for _, user := range []string{lab.UserPassword, lab.UserPlain} {
		expect(t, desk.Sh("ssh "+user+"@server 'sudo -n true || echo refused'"), "refused")
	}
	if diff := cmp.Diff(files, server.Files()); diff != "" {
		t.Errorf("logins left files:\n%s", diff)
	}
	// Counted, not compared: sshd renames itself after it says that it listens.
	lab.Eventually(t, "only the listening sshd to remain", func() bool { return len(server.Processes()) == 1 })
}

func TestLeftoversShow(t *testing.T) {
	h := lab.New(t).Host("untidy")
	h.Sh("touch /tmp/left-by-untidy; sleep 1000 >/dev/null 2>&1 &")
	if !slices.Contains(h.Files(), "/tmp/left-by-untidy") {
		t.Errorf("files are %q", h.Files())
	}
	if _, err := os.Stat("/tmp/left-by-untidy"); err == nil {
		t.Error("the host wrote to the machine's /tmp")
	}
	lab.Eventually(t, "sleep to show", func() bool { return slices.Equal(h.Processes(), []string{"sleep 1000"}) })
}

func TestSignalsReachTheCommand(t *testing.T) {
	p := lab.New(t).Host("a").Start("bash", "-c", "trap 'exit 7' TERM; echo set; sleep 1000 >/dev/null 2>&1 & wait")
	p.Await("set")
	p.Signal(syscall.SIGTERM)
	if result := p.Wait(); result.Status != 7 {
		t.Error(result)
	}
}

func TestHostsEndWithAKilledTest(t *testing.T) {
	lab.Require(t)
	if os.Getenv("LAB_VICTIM") != "" {
		fmt.Println(lab.New(t).Host("orphan").Start("sleep", "1000").Pid())
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
	}
	victim := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	victim.Env = append(os.Environ(), "LAB_VICTIM=1", "TMPDIR="+t.TempDir())
	output, _ := victim.Output()
	var pid int
	if _, err := fmt.Sscan(string(output), &pid); err != nil {
		t.Fatalf("%v in %q", err, output)
	}
	lab.Eventually(t, "the host's process to end", func() bool {
		line, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid))
		return len(line) == 0
	})
}

func BenchmarkHostWithSSH(b *testing.B) {
	l := lab.New(b)
	lan, desk := l.Switch("lan"), l.Workstation("desk")
	lan.Plug(desk, "eth0", "10.0.255.1/16")
	for i := 1; b.Loop(); i++ {
		h := l.Host(fmt.Sprint("host-", i))
		lan.Plug(h, "eth0", fmt.Sprintf("10.0.%d.%d/16", i>>8, i&255))
		desk.SSH(h)
	}
}
