package trace_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"synpath/capture/libpcap"
	"synpath/internal/lab"
)

func TestCapture(t *testing.T) {
	s := newSite(t)
	s.noteFiles()
	capture := s.capture("--handshakes-only", "--vxlan-port", "5000", "--udp-port", "9")
	// These interfaces are younger than the capture.
	s.client.Sh("ip link add overlay type vxlan id 7 remote 10.0.2.2 dstport 5000; ip addr add 172.16.0.1/24 dev overlay; " +
		"ip link set overlay up")
	s.server.Sh("ip link add overlay type vxlan id 7 remote 10.0.1.2 dstport 5000; ip addr add 172.16.0.2/24 dev overlay; " +
		"ip link set overlay up")
	s.client.Sh("curl -s http://172.16.0.2/big?hush-hush; echo hush-hush >/dev/udp/10.0.2.2/9")
	if links := s.router.Sh("ip -d link"); strings.Contains(links, "promiscuity 1") {
		t.Errorf("an interface is promiscuous:\n%s", links)
	}
	s.contains(s.stop(capture).Stderr, "client ", "router ", "server ", "synpath analyze")

	s.wantFlows("tcp 172.16.0.2:80 ok client router server", "udp 10.0.2.2:9 rejected client router server")
	s.contains(s.admin.Sh("synpath analyze -o jsonl "+s.saved+" || :"), `"overlay"`, `"outside"`)
	if packets := s.packets("client"); strings.Contains(packets, "Flags [.]") || strings.Contains(packets, ".22:") {
		t.Errorf("more than handshakes was saved:\n%s", packets)
	}
	s.wantPrivate("hush-hush")
	s.wantNothingLeft()

	before := s.read("client/any.pcapng")
	s.ended(s.admin.Run("synpath", "capture", "--hosts", "client", "-w", s.saved), 2, "never overwrites")
	if s.read("client/any.pcapng") != before {
		t.Error("the first capture has changed")
	}
}

func TestCaptureEndsAfterItsDuration(t *testing.T) {
	s := newSite(t)
	s.ended(s.admin.Run("synpath", "capture", "--duration", "100ms", "-w", s.saved), 0, "capturing on admin")
	s.contains(s.read("admin/ip-addr.json"), "192.168.0.1")
}

func TestRangesNarrowTheCapture(t *testing.T) {
	s := newSite(t)
	capture := s.capture("--hosts", "@"+s.hostsFile(), "--pod-cidr", "10.244.0.0/16")
	s.client.Sh(`ip addr add 10.7.0.1/32 dev lo; curl -s http://10.0.2.2
		curl -sm0.1 --interface 10.7.0.1 http://10.244.0.5 || curl -sm0.1 --interface 10.7.0.1 http://10.8.0.5 || :`)
	s.stop(capture)
	packets := s.packets("router")
	if s.contains(packets, "10.244.0.5.80", "10.0.2.2.80"); strings.Contains(packets, "> 10.8.0.5") {
		t.Errorf("a packet out of range was saved:\n%s", packets)
	}
}

func (s *site) hostsFile() string {
	path := filepath.Join(s.TempDir(), "hosts")
	s.admin.Shf(`printf '\xef\xbb\xbfrouter # again\r\n' >%s`, path)
	return path
}

func TestFilterNarrowsTheCapture(t *testing.T) {
	if !libpcap.Available {
		t.Skip("built without the tag libpcap")
	}
	s := newSite(t)
	s.ended(s.admin.Run("synpath", "capture", "-w", s.saved, "--filter", "port and"), 2, "syntax error")
	capture := s.capture("--filter", "tcp port 80")
	s.client.Sh("curl -s http://10.0.2.2:81 || curl -s http://10.0.2.2")
	s.stop(capture)
	s.wantFlows(healthyFlow)
}

func TestUntilFailure(t *testing.T) {
	lab.Long(t)
	s := newSite(t)
	capture := s.capture("--until-failure", "--window", "2s")
	stop := s.rival("curl -s http://10.0.2.2")
	lab.Eventually(t, "the window to move on", func() bool {
		_, err := os.Stat(filepath.Join(s.saved, "client/any-000001.pcapng"))
		return err != nil
	})
	stop()
	s.client.Try("curl -s http://10.0.2.2:81")
	s.ended(capture.Wait(), 0, "a flow failed", "10.0.2.2:81")
	s.contains(strings.Join(s.flows(), "\n"), "tcp 10.0.2.2:81 refused client router server")
	if parts, _ := filepath.Glob(filepath.Join(s.saved, "client/*.pcapng")); len(parts) > 4 {
		t.Errorf("the window has grown to %q", parts)
	}
}
