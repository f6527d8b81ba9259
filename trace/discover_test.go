package trace_test

import (
	"fmt"
	"strings"
	"testing"

	"synpath/internal/lab"
)

// nameDataAddresses gives the workstation the hosts' addresses on the way, which are not those of their ssh.
func (s *site) nameDataAddresses() {
	s.admin.Feed("10.0.1.1 router\n10.0.2.2 server\n", "tee", "-a", "/etc/hosts")
}

func (s *site) discover(args ...string) lab.Result {
	s.Helper()
	s.saved += "+"
	return s.reported(s.admin.Run(append([]string{"synpath", "trace", "--from", "client", "--discover", "-w", s.saved},
		args...)...))
}

func (s *site) wantHosts(want string) {
	s.Helper()
	var names []string
	for _, h := range s.run().Hosts {
		names = append(names, h.Name)
	}
	if got := strings.Join(names, ","); got != want {
		s.Errorf("the hosts are %s, want %s", got, want)
	}
}

func TestDiscoverAddsTheHostsOnTheWayAndNoOthers(t *testing.T) {
	s := newSite(t, "tcpdump")
	s.nameDataAddresses()
	var others strings.Builder
	for i := range 200 {
		fmt.Fprintf(&others, "Host other%d\n HostName 10.0.2.%d\n", i, i+10)
	}
	s.configureSSH(others.String())
	forbidPrograms(s.router)
	s.server.Sh("iptables -A INPUT -p tcp --dport 80 -j DROP")
	s.ended(s.discover("10.0.2.2:80"), 1, "adding router: the next hop from client, 10.0.1.1", "adding server", "--dport 80")
	s.wantHosts(allHosts)
	s.wantPrivate("no secret here")
	s.wantNothingLeft()
}

func TestDiscoverNeverTriesAnAddressFromAPacket(t *testing.T) {
	lab.Long(t)
	s := newSite(t)
	s.router.Sh("iptables -A FORWARD -j DROP")
	s.ended(s.discover("--patience", "1.2s", "10.0.2.2:80"), 1, "10.0.1.1 is the next hop from client", "--hosts USER@10.0.1.1")
	s.wantHosts("client")

	s.admin.Sh("ip route add 10.0.1.1 via 192.168.0.3; sed -n 's/^192.168.0.3/10.0.1.1/p' /etc/ssh/ssh_known_hosts >/run/key")
	s.admin.Sh("cat /run/key >>/etc/ssh/ssh_known_hosts; echo gate=ops@10.0.1.1 spare=10.9.9.9 >/run/hosts")
	s.configureSSH("IdentityFile " + s.lab.Dir + "/ssh-key")
	s.ended(s.discover("--hosts", "@/run/hosts", "10.0.2.2:80"), 1, "adding gate")
	s.wantHosts("client,gate")
}

func TestDiscoverRunsTheUsersCommandOnce(t *testing.T) {
	lab.Long(t)
	s := newSite(t)
	s.nameDataAddresses()
	s.router.Sh("iptables -A FORWARD -j DROP")
	const script = `echo ran >>/tmp/runs; curl -sm1.2 "${0/#url=/}"`
	s.ended(s.discover("bash", "-c", script, "http://10.0.2.2"), 1, "firewall-drop on router")
	s.ended(s.discover("bash", "-c", script, "url=10.0.2.2"), 1, "firewall-drop on router", "the command ran once")
	if runs := s.client.Sh("cat /tmp/runs"); runs != "ran\nran\n" {
		t.Errorf("two traces gave these runs: %q", runs)
	}
}

func TestDiscoverFollowsTheBackendThatFailed(t *testing.T) {
	lab.Long(t)
	s := newSite(t)
	s.nameDataAddresses()
	s.client.Sh(`
		iptables -t nat -A OUTPUT -d 10.96.0.1 -p tcp -m statistic --mode nth --every 99 --packet 0 -j DNAT --to 10.0.2.2:81
		iptables -t nat -A OUTPUT -d 10.96.0.1 -p tcp -j DNAT --to 10.0.2.2:80`)
	s.server.Sh("iptables -A INPUT -p tcp --dport 81 -j DROP")
	s.ended(s.discover("10.96.0.1:80"), 1, "several backends", "firewall-drop on server")
}

func TestProbeStopsAtADropThatARuleExplains(t *testing.T) {
	s := newSite(t)
	s.router.Sh("iptables -A FORWARD -p tcp --dport 80 -j DROP")
	result := s.ended(s.trace("--patience", "20s", "10.0.2.2:80"), 1, "firewall-drop on router")
	if strings.Contains(result.Stderr, "drop reasons are not available") {
		t.Skip("this kernel gives no drop reasons")
	}
	if syns := strings.Count(s.packets("client"), "Flags [S]"); syns > 2 || strings.Count(result.Stderr, "probing") != 1 {
		t.Errorf("the probe went on: %d SYNs", syns) // a loaded machine may allow one resend
	}
}

func TestAProbeThatWorksLaterDoesNotHideADrop(t *testing.T) {
	s := newSite(t)
	s.router.Sh("iptables -A FORWARD -p tcp --dport 80 --syn -m statistic --mode nth --every 99 --packet 0 -j DROP")
	s.contains(s.trace("10.0.2.2:80").String(), "--every 99")
	s.admin.Shf(`[ -z "$(find %s -name '.*')" ]`, s.saved)
}

func TestDiscoverFindsAHypervisorThatIsNoGateway(t *testing.T) {
	t.Parallel()
	l := lab.New(t, "iptables")
	l.InstallSynpath()
	s := &site{T: t, lab: l, admin: l.Workstation("admin"), client: l.Host("client"), saved: t.TempDir() + "/saved"}
	hypervisor, guest := l.Host("hypervisor"), l.Host("guest")
	bridge := hypervisor.Bridge("br0", "192.168.1.10/24")
	hypervisor.IP = "192.168.1.10"
	for i, h := range []*lab.Host{s.admin, s.client, guest} {
		bridge.Plug(h, "eth0", fmt.Sprintf("192.168.1.%d/24", 20+i))
	}
	hypervisor.Sh("sysctl -qw net.bridge.bridge-nf-call-iptables=1; iptables -A FORWARD -p tcp --dport 80 -j DROP")
	s.admin.SSH(s.client, hypervisor, guest)
	s.ended(s.discover("192.168.1.22:80"), 1, "adding guest", "adding hypervisor: perhaps", "firewall-drop on hypervisor")
}
