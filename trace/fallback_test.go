package trace_test

import (
	"strings"
	"testing"

	"synpath/internal/lab"
)

func TestTcpdumpStandsIn(t *testing.T) {
	s := newSite(t, "tcpdump", "strace")
	s.client.Sh("iptables -t nat -A OUTPUT -d 10.96.0.1 -j DNAT --to 10.0.2.2; " +
		"iptables -t nat -A POSTROUTING -o eth0 -j MASQUERADE --random-fully")
	forbidPrograms(s.client)
	forbidPrograms(s.router)
	s.noteFiles()
	stop := s.rival("curl -s http://10.96.0.1")
	result := s.trace("sh", "-c", `id -un; echo "<$1>"; curl -s http://10.96.0.1/hush-hush`, "sh", "it's\n$x")
	stop()
	s.ended(result, 0, "tcpdump", "noexec", "ops\n<it's\n$x>", "10.96.0.1:80", "inside", "outside")
	s.wantFlows(healthyFlow)
	s.contains(s.read("client/iptables-save.txt")+s.read("client/iptables-save-before.txt")+s.read("router/ip-addr.json"),
		"MASQUERADE", "outside")
	s.wantPrivate("hush-hush")
	s.wantNothingLeft()
}

func TestTcpdumpWithoutStrace(t *testing.T) {
	s := newSite(t, "tcpdump", "strace")
	s.addPod()
	forbidPrograms(s.client)
	breakTool(s.client, "strace")
	s.router.Sh("iptables -A FORWARD -j DROP")
	s.contains(s.trace("--netns", "shop", "--patience", "1.5s", "curl", "-s", "http://10.0.2.2").Stderr, "sockets are unknown")
	s.wantFlows("tcp 10.0.2.2:80 no_reply client router")
	s.wantNothingLeft()
}

func TestTcpdumpCapturesInATunnel(t *testing.T) {
	s := newSite(t, "tcpdump")
	for _, h := range s.hosts() {
		forbidPrograms(h)
	}
	const overlay = "ip link add overlay up type vxlan id 7 remote %s dstport 8472; ip addr add %s/24 dev overlay; " +
		"ip addr add %s/64 dev overlay"
	s.client.Shf(overlay, "10.0.2.2", "172.16.0.1", "fd00::1")
	s.server.Shf(overlay, "10.0.1.2", "172.16.0.2", "fd00::2")
	s.server.ServeDNS("172.16.0.2")
	capture := s.capture()
	s.client.Sh("echo nameserver 172.16.0.2 >/etc/resolv.conf; curl -4s http://web.default.svc.cluster.local; " +
		"curl -s http://[fd00::2]")
	s.stop(capture)
	s.contains(strings.Join(s.flows(), "\n"),
		"tcp 172.16.0.2:80 ok client router server", "tcp [fd00::2]:80 ok client router server",
		"udp 172.16.0.2:53 ok client router server")
	s.contains(s.packets("router"), "web.default.svc.cluster.local")
}

func TestTcpdumpShowsAStall(t *testing.T) {
	lab.Long(t)
	s := newSite(t, "tcpdump", "strace")
	for _, h := range s.hosts() {
		forbidPrograms(h)
	}
	s.router.Sh("iptables -A FORWARD -m length --length 1000:65535 -j DROP")
	s.trace("curl", "-sm3", "http://10.0.2.2/big")
	s.wantFlows("tcp 10.0.2.2:80 stalled client router server")
}

func TestTcpdumpStopsOnlyACommandThatWaitedInVain(t *testing.T) {
	lab.Long(t)
	const blackHole = "exec 4<>/dev/tcp/10.0.2.2/82"
	for name, test := range map[string]struct {
		script          string
		stopped, resent bool
	}{
		"late to connect":     {script: "sleep 1.7; curl -s http://10.0.2.2:82", stopped: true, resent: true},
		"blocking connect":    {script: blackHole, stopped: true},
		"connected and quiet": {script: "exec 3<>/dev/tcp/10.0.2.2/80; timeout 3 bash -c '" + blackHole + "'"},
		"refused":             {script: "curl -s http://10.0.2.2:81; sleep 3"},
		"datagram sent":       {script: "echo >/dev/udp/10.0.2.2/82; sleep 3"},
	} {
		for _, tool := range []string{"strace", "no strace"} {
			t.Run(name+", "+tool, func(t *testing.T) {
				s := newSite(t, "tcpdump", "strace")
				if forbidPrograms(s.client); tool != "strace" {
					breakTool(s.client, "strace")
				}
				s.router.Sh("for proto in tcp udp; do iptables -A FORWARD -p $proto --dport 82 -j DROP; done")
				s.trace("--patience", "2s", "bash", "-c", test.script)
				if stopped := s.run().Command.StoppedEarly; stopped != test.stopped {
					t.Errorf("stopped early: %v", stopped)
				}
				if packets := s.packets("client"); test.resent && strings.Count(packets, "Flags [S]") < 2 {
					t.Errorf("the command had no time to resend its SYN:\n%s", packets)
				}
				s.wantNothingLeft()
			})
		}
	}
}

func TestTcpdumpStopsAnUnansweredLookUp(t *testing.T) {
	lab.Long(t)
	s := newSite(t, "tcpdump", "strace")
	forbidPrograms(s.client)
	s.router.Sh("iptables -A FORWARD -j DROP")
	s.client.Sh("printf 'nameserver 10.0.2.2\\noptions timeout:30\\n' >/etc/resolv.conf")
	s.trace("--patience", "500ms", "curl", "-4s", "http://web.test")
	if !s.run().Command.StoppedEarly {
		t.Error("the command was not stopped early")
	}
}

// strace never learns the port of a connect that does not finish, so only the time ties the SYN to it.
func TestTcpdumpKeepsASYNThatWaitedForARP(t *testing.T) {
	lab.Long(t)
	s := newSite(t, "tcpdump", "strace")
	forbidPrograms(s.client)
	s.client.Sh("ip neigh flush all")
	s.router.Sh(`iptables -A FORWARD -j DROP
		nft 'add table arp slow; add chain arp slow in { type filter hook input priority 0; }'
		nft 'add rule arp slow in arp saddr ip 10.0.1.2 numgen inc mod 100 0 drop'`)
	s.trace("curl", "-sm3", "http://10.0.2.2")
	s.wantFlows("tcp 10.0.2.2:80 no_reply client router")
}

func TestTcpdumpSendsNoPayload(t *testing.T) {
	for _, awk := range []string{"awk", "busybox"} {
		t.Run(awk, func(t *testing.T) {
			s := newSite(t, "tcpdump", "ping", awk)
			forbidPrograms(s.router)
			s.router.Shf(`mount --bind "$(command -v %s)" "$(command -v awk)"`, awk)
			const overlay = "ip link add overlay up type vxlan id 7 remote %s dstport 8472; ip addr add %s/64 dev overlay nodad"
			s.client.Shf(overlay, "10.0.2.2", "fd00::1")
			s.server.Shf(overlay, "10.0.1.2", "fd00::2")
			s.admin.WriteFile("/run/via", `ssh "$@" | tee "/run/wire-$1"`, 0o644)
			s.trace("--via", "sh /run/via {host}", "bash", "-c", `for to in 10.0.2.2 fd00::2; do
				ping -c1 -p 68757368 $to; printf %02000d 0 | sed s/0/hush/g >/dev/udp/$to/9
				echo hushhushhushhush >/dev/udp/$to/9; done
				curl -s http://10.0.2.2/hushhush; curl -s http://[fd00::2]/hushhush`)
			s.contains(strings.Join(s.flows(), "\n"), healthyFlow, "tcp [fd00::2]:80 ok client router server",
				"udp 10.0.2.2:9 rejected")
			if wire := s.admin.Sh("cat /run/wire-router"); strings.Contains(wire, "hush") || strings.Contains(wire, "68757368") {
				t.Errorf("payload left the host:\n%s", wire)
			}
		})
	}
}
