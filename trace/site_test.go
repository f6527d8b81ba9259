package trace_test

import (
	"bytes"
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"synpath/capture"
	"synpath/internal/lab"
)

// site is three hosts with real sshd, and a workstation that reaches them on a network of their own.
//
//	client ────────── router ────────── server
//	10.0.1.2   10.0.1.1  10.0.2.1     10.0.2.2
//	   └────────────────┼────────────────┘
//	              admin (192.168.0.0/24)
type site struct {
	*testing.T
	lab                           *lab.Lab
	admin, client, router, server *lab.Host
	// saved is a folder that does not exist yet.
	saved string
	files map[*lab.Host][]string
}

const allHosts = "client,router,server"

func newSite(t *testing.T, tools ...string) *site {
	t.Parallel()
	l := lab.New(t, append(tools, "curl", "iptables")...)
	l.InstallSynpath()
	s := &site{T: t, lab: l, admin: l.Workstation("admin"), client: l.Host("client"), router: l.Host("router"),
		server: l.Host("server")}
	s.saved = filepath.Join(t.TempDir(), "saved")
	management := l.Switch("management")
	management.Plug(s.admin, "mgmt", "192.168.0.1/24")
	management.Plug(s.client, "mgmt", "192.168.0.2/24")
	management.Plug(s.router, "mgmt", "192.168.0.3/24")
	management.Plug(s.server, "mgmt", "192.168.0.4/24")
	lab.Cable(s.client, "eth0", s.router, "inside")
	lab.Cable(s.server, "eth0", s.router, "outside")
	s.client.Sh("ip addr add 10.0.1.2/24 dev eth0; ip route add 10.0.0.0/8 via 10.0.1.1")
	s.router.Sh("ip addr add 10.0.1.1/24 dev inside; ip addr add 10.0.2.1/24 dev outside")
	s.server.Sh("ip addr add 10.0.2.2/24 dev eth0; ip route add 10.0.0.0/8 via 10.0.2.1")
	s.server.ServeWeb(80)
	s.admin.SSH(s.hosts()...)
	return s
}

func (s *site) hosts() []*lab.Host { return []*lab.Host{s.client, s.router, s.server} }

func (s *site) traceArgs(args ...string) []string {
	return append([]string{"synpath", "trace", "--hosts", allHosts, "--from", "client", "-w", s.saved}, args...)
}

// trace runs a command from the client, and fails the test unless there is a report.
func (s *site) trace(args ...string) lab.Result {
	s.Helper()
	return s.reported(s.admin.Run(s.traceArgs(args...)...))
}

func (s *site) reported(result lab.Result) lab.Result {
	s.Helper()
	if s.Log(result); !slices.Contains([]int{0, 1, 3}, result.Status) {
		s.Fatal("there is no report")
	}
	return result
}

// capture starts a capture that runs until it is stopped, and returns once the hosts are capturing.
func (s *site) capture(args ...string) *lab.Process {
	s.Helper()
	process := s.admin.Start(append([]string{"synpath", "capture", "--hosts", allHosts, "--duration", "0", "-w", s.saved},
		args...)...)
	process.Await("capturing on")
	return process
}

func (s *site) stop(capture *lab.Process) lab.Result {
	s.Helper()
	capture.Signal(os.Interrupt)
	return s.ended(capture.Wait(), 0)
}

func (s *site) ended(result lab.Result, status int, texts ...string) lab.Result {
	s.Helper()
	if result.Status != status {
		s.Fatalf("want exit status %d, got %v", status, result)
	}
	s.contains(result.Stdout+result.Stderr, texts...)
	return result
}

func (s *site) contains(text string, parts ...string) {
	s.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			s.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

// flows returns a line for each flow in the saved folder: "tcp 10.0.2.2:80 ok client router server".
func (s *site) flows() (lines []string) {
	s.Helper()
	for line := range strings.Lines(s.admin.Run("synpath", "analyze", "-o", "jsonl", s.saved).Stdout) {
		var flow struct {
			Proto, Outcome string
			Hops           []struct{ Host, Dst string }
		}
		if err := json.Unmarshal([]byte(line), &flow); err != nil {
			s.Fatal(err)
		}
		var hosts []string
		for _, hop := range flow.Hops {
			hosts = append(hosts, hop.Host)
		}
		lines = append(lines,
			strings.Join(append([]string{flow.Proto, flow.Hops[0].Dst, flow.Outcome}, slices.Compact(hosts)...), " "))
	}
	slices.Sort(lines)
	return lines
}

const healthyFlow = "tcp 10.0.2.2:80 ok client router server"

func (s *site) wantFlows(want ...string) {
	s.Helper()
	if diff := cmp.Diff(want, s.flows()); diff != "" {
		s.Errorf("flows (-want +got):\n%s", diff)
	}
}

func (s *site) read(name string) string {
	s.Helper()
	content, err := os.ReadFile(filepath.Join(s.saved, name))
	if err != nil {
		s.Fatal(err)
	}
	return string(content)
}

func (s *site) run() (run capture.Run) {
	s.Helper()
	if err := json.Unmarshal([]byte(s.read(capture.RunFile)), &run); err != nil {
		s.Fatal(err)
	}
	return run
}

// packets returns tcpdump's account of a host's capture.
func (s *site) packets(host string) string {
	s.Helper()
	lab.RequireTools(s.T, "tcpdump")
	return s.admin.Shf("tcpdump -nn -r - <%s/%s/any.pcapng", s.saved, host)
}

// wantPrivate checks the folder's modes, and that no file holds a secret.
func (s *site) wantPrivate(secret string) {
	s.Helper()
	err := filepath.WalkDir(s.saved, func(path string, entry fs.DirEntry, _ error) error {
		info, err := entry.Info()
		if err == nil && info.Mode().Perm()&0o077 != 0 {
			s.Errorf("%s has mode %v", path, info.Mode())
		}
		if content, _ := os.ReadFile(path); bytes.Contains(content, []byte(secret)) {
			s.Errorf("%s holds %q", path, secret)
		}
		return err
	})
	if err != nil {
		s.Fatal(err)
	}
}

// noteFiles lets wantNothingLeft compare the hosts' files too.
func (s *site) noteFiles() {
	s.files = map[*lab.Host][]string{}
	for _, h := range s.hosts() {
		s.files[h] = h.Files()
	}
}

func (s *site) wantNothingLeft() {
	s.Helper()
	for _, h := range append(s.hosts(), s.admin) {
		var last []string
		s.Cleanup(func() {
			if len(last) > 0 {
				s.Logf("%s still runs %q", h.Name, last)
			}
		})
		lab.Eventually(s.T, "the end of all processes on "+h.Name, func() bool {
			last = slices.DeleteFunc(h.Processes(), func(command string) bool { return strings.Contains(command, "sshd") })
			return len(last) == 0
		})
		if before, noted := s.files[h]; noted {
			if diff := cmp.Diff(before, h.Files()); diff != "" {
				s.Errorf("files on %s (-before +after):\n%s", h.Name, diff)
			}
		}
	}
}

// rival has another program on the client call a URL, until the returned function is called.
func (s *site) rival(command string) (stop func()) {
	process := s.client.Start("bash", "-c",
		"trap 'exit' TERM; for i in {1..2000}; do "+command+" >/dev/null; echo called; sleep 0.02; done")
	process.Await("called")
	return func() {
		process.Signal(syscall.SIGTERM)
		process.Wait()
	}
}

// forbidPrograms leaves a host no folder that the agent could run from.
func forbidPrograms(h *lab.Host) {
	h.Sh("for dir in /run /tmp /var/tmp /dev/shm ~root; do mount --rbind $dir $dir; mount -o remount,bind,noexec $dir; done")
}

// breakTool makes a program fail on one host.
func breakTool(h *lab.Host, name string) { h.Shf(`mount --bind /bin/false "$(command -v %s)"`, name) }
