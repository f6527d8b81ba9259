package diagnose

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"synpath/capture"
	"synpath/capture/host"
	"synpath/capture/packet"
	"synpath/correlate"
	"synpath/diagnose/forward"
)

// These tests take part of a recording's evidence away.

func TestSilentNeighbourIsFoundByItsTiming(t *testing.T) {
	evidence := load(t, captures(t, recordingDir(t, "tc-drop"))...)
	result := correlate.Correlate(evidence, correlate.Options{})
	last := forward.Last(result.Paths[0].Hops)
	for delay, want := range map[time.Duration]string{
		50 * time.Microsecond: "arp-unanswered router", 300 * time.Millisecond: "lost-in-host router, !arp-unanswered router",
	} {
		evidence.Neighbours = []capture.Neighbour{{
			Point: &capture.Point{Host: last.Host, Dir: packet.Out}, Sender: ip("10.2.0.1"), Target: ip("10.2.0.77"),
			Count: 3, First: last.Time + int64(delay), Last: last.Time + int64(2*time.Second),
		}}
		expect(t, Diagnose(evidence, result, capture.Ranges{}), want)
	}
}

// onlyState takes a host's captures away, and leaves what was saved of it.
func onlyState(t *testing.T, name, hostName string) *capture.Evidence {
	t.Helper()
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS(recordingDir(t, name))); err != nil {
		t.Fatal(err)
	}
	if err := os.Remove(filepath.Join(dir, hostName, "any.pcap")); err != nil {
		t.Fatal(err)
	}
	return load(t, dir)
}

func TestRuleIsNamedOnTheUncapturedSenderOfAnError(t *testing.T) {
	d, _ := diagnoseAll(onlyState(t, "libvirt-inbound", "kvm"))
	expect(t, d, "firewall-reject kvm", "LIBVIRT_FWI")
}

func TestFrameSeenOnlyOnABridgeIsNotRouted(t *testing.T) {
	evidence, result, hypervisor := altered(t, "docker-bridge", "hv")
	filterRules(hypervisor, "")
	hypervisor.State.Routes = []host.Route{}
	path := result.Paths[0]
	at := slices.IndexFunc(path.Hops, func(hop correlate.Hop) bool { return hop.Host == hypervisor })
	bridge := hypervisor.State.Bridge(path.Hops[at].Iface).Name
	path.Hops, hypervisor.Sources[0].Iface = path.Hops[:at+1], bridge
	path.Hops[at].Point = &capture.Point{Host: hypervisor, Iface: bridge, DstMAC: packet.MAC{2, 0, 0, 0, 0, 9}}
	expect(t, Diagnose(evidence, result, capture.Ranges{}), "lost-in-host hv")
}

func TestCapturingTheOnlyLinkSeesEverything(t *testing.T) {
	evidence, result, server := altered(t, "reply-drop-server", "server")
	filterRules(server, "[3:180] -A INPUT -m recent --update -j DROP")
	server.Sources[0].Iface = result.Paths[0].Hops[len(result.Paths[0].Hops)-1].Iface
	expect(t, Diagnose(evidence, result, capture.Ranges{}), "firewall-drop server", "-m recent")
}

func TestHostsLeftOut(t *testing.T) {
	for _, c := range []struct {
		recording  string
		hosts      []string
		want, says string
	}{
		{"arp-flux", []string{"a"}, "", "one machine with several links"},
		{"arp-flux-closed", []string{"a"}, "unexplained a", "ip -br link"},
		{"reject-as-no-route", []string{"a", "b"}, "unexplained a", "run ip route get 10.4.0.2"},
		{"reset-by-rule", []string{"a", "b"}, "!connection-reset a", "synpath trace --hosts a,b,10.3.0.1 --from a"},
		{"reset-by-rule", []string{"a"}, "!connection-reset a", "points to another sender"},
		{"bridged-to-pod", []string{"vifo", "kafi"}, "firewall-drop vifo", "only crossing a bridge"},
		{"tunnel-reply-sender", []string{"n2"}, "tunnel-blocked n2", "-I OUTPUT"},
	} {
		t.Run(c.recording, func(t *testing.T) {
			dir := recordingDir(t, c.recording)
			var inputs []string
			for _, name := range c.hosts {
				inputs = append(inputs, filepath.Join(dir, name))
			}
			d, _ := diagnoseAll(load(t, inputs...))
			expect(t, d, c.want, c.says)
		})
	}
}

func TestConflictIsFoundWithoutARP(t *testing.T) {
	evidence := load(t, recordingDir(t, "gateway-twice"))
	evidence.Neighbours = nil
	d, _ := diagnoseAll(evidence)
	expect(t, d, "arp-conflict, !forwarding-off z", "r's eth0 and z's eth0 both have the address 10.3.0.254")
}

func TestOneLinkDoesNotShowThatAHostKeptThePacket(t *testing.T) {
	d, _ := diagnoseAll(load(t, captures(t, recordingDir(t, "one-link-past-hypervisor"))...))
	expect(t, d, "lost-in-host moki13", "lost there or beyond")
}
