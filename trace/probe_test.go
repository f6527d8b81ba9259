package trace_test

import (
	"strings"
	"testing"

	"synpath/internal/lab"
)

func TestEachKindOfProbe(t *testing.T) {
	s := newSite(t)
	s.server.ServeDNS("10.0.2.2")
	s.client.Sh("echo nameserver 10.0.2.2 >/etc/resolv.conf")
	const lookUp = "udp 10.0.2.2:53 ok client router server"
	for _, test := range []struct {
		target, flow, says string
		status             int
	}{
		{"10.0.2.2:80", healthyFlow, "connected in", 0},
		{"http://web.test/big?hush-hush", healthyFlow, "200 OK", 0},
		{"10.0.2.2:81", "tcp 10.0.2.2:81 refused client router server", "connection refused", 1},
		{"udp://10.0.2.2:9", "udp 10.0.2.2:9 rejected client router server", "connection refused", 1},
		{"dns:web.test", lookUp, "web.test is 10.0.2.2", 0},
		{"dns://10.0.2.2/web.test", lookUp, "answered 10.0.2.2", 0},
		{"10.0.2.2", "icmp 10.0.2.2 ok client router server", "answered in", 0},
		{"172.16.0.1:80", "", "no-route", 1},
	} {
		s.saved += "+"
		s.ended(s.trace(test.target), test.status, test.says)
		s.contains(strings.Join(s.flows(), "\n"), test.flow)
		s.wantPrivate("hush-hush")
	}
	s.wantNothingLeft()
}

func TestProbeRunsAsTheUserInTheNamespace(t *testing.T) {
	s := newSite(t)
	s.addPod()
	s.server.ServeDNS("10.0.2.2")
	s.client.WriteFile("/etc/netns/shop/resolv.conf", "nameserver 10.0.2.2\n", 0o644)
	s.client.Sh("ip netns exec shop iptables -A OUTPUT -m owner --uid-owner 0 -j DROP")
	s.ended(s.trace("--netns", "shop", "web.test:80"), 0, "10.0.3.2", "connected in")
}

func TestProgramWinsOverProbe(t *testing.T) {
	s := newSite(t)
	s.client.Sh("mount -t tmpfs tmpfs /usr/local/bin")
	s.client.WriteFile("/usr/local/bin/web:80", "#!/bin/sh\nexec curl -s http://10.0.2.2\n", 0o755)
	s.ended(s.trace("web:80"), 0, "server saw")
}

func TestProbeWithoutTheAgent(t *testing.T) {
	s := newSite(t, "tcpdump", "strace")
	forbidPrograms(s.client)
	s.trace("10.0.2.2:80")
	s.wantFlows(healthyFlow)
}

func TestProbeGoesOnPastADeadServerAndADeadAddress(t *testing.T) {
	lab.Long(t)
	s := newSite(t)
	s.server.ServeDNS("10.0.2.2")
	s.router.Sh("iptables -A FORWARD -d 10.0.2.9 -j DROP")
	s.client.Sh(`printf 'nameserver %s\n' 10.0.2.9 10.0.2.2 >/etc/resolv.conf; printf '%s both\n' 10.0.2.9 10.0.2.2 >>/etc/hosts`)
	s.contains(s.trace("web.test:80").Stderr, "10.0.2.2:80: connected")
	s.saved += "+"
	s.contains(s.trace("--count", "2", "--patience", "500ms", "both:80").Stderr, "10.0.2.9:80: no answer",
		"10.0.2.2:80: connected")
}

func TestPodWithoutTheRightToSeeNamespaces(t *testing.T) {
	s := newSite(t, "runuser", "setcap")
	s.addPod()
	installKubectl(s.client)
	s.client.Shf("install %s/bin/synpath /home/guest/synpath; setcap cap_net_raw+ep /home/guest/synpath", s.lab.Dir)
	s.ended(s.client.Run("runuser", "-u", lab.UserPlain, "--", "env", "PATH=/usr/local/bin:/usr/bin:/bin", "/home/guest/synpath",
		"trace", "--from", "localhost", "--pod", "shop", "10.0.2.2:80"), 2, "the right to see other network namespaces")
}
