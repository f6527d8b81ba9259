package scenarios

import (
	"slices"
	"strings"
	"testing"

	"synpath/internal/lab"
)

// doctor runs `synpath doctor` on all the captured hosts.
func (n *network) doctor(flags ...string) report {
	n.t.Helper()
	var names []string
	for _, h := range n.captured {
		names = append(names, h.Name)
	}
	argv := []string{n.InstallSynpath(), "doctor", "-o", "json", "--hosts", strings.Join(names, ",")}
	return parseReport(n.t, n.workstation.Run(append(argv, flags...)...))
}

func scenarioNamed(name string) func(*network) {
	return func(n *network) {
		allScenarios[slices.IndexFunc(allScenarios, func(s scenario) bool { return s.name == name })].build(n)
	}
}

// containerHost gives the client a container that is set up as Docker does, with port 8080 published.
func (n *network) containerHost() (host *lab.Host) {
	r := n.routed()
	r.router.Gateway("10.2.0.9") // towards the internet
	host = r.client
	container := host.Pod("app")
	host.Bridge("docker0", "172.17.0.1/16").PlugAt("vethapp", container, "eth0", "172.17.0.2/16")
	container.Gateway("172.17.0.1")
	container.ServeWeb(80)
	host.Sh(dockerRules + `
		iptables -A DOCKER -d 172.17.0.2 ! -i docker0 -o docker0 -p tcp --dport 80 -j ACCEPT
		iptables -t nat -A POSTROUTING -s 172.17.0.0/16 ! -o docker0 -j MASQUERADE
		iptables -t nat -A PREROUTING -m addrtype --dst-type LOCAL -p tcp --dport 8080 -j DNAT --to 172.17.0.2:80`)
	return host
}

// twoGuests builds a hypervisor with two guests on br0, whose frames pass its IP firewall.
func (n *network) twoGuests() *lab.Host {
	h := n.host("hypervisor")
	br0 := h.Bridge("br0", "10.1.0.1/24")
	br0.PlugAt("vnet0", n.host("client"), "eth0", "10.1.0.2/24")
	br0.PlugAt("vnet1", n.host("server"), "eth0", "10.1.0.3/24")
	h.Sh("sysctl -qw net.bridge.bridge-nf-call-iptables=1")
	return h
}

func TestDoctor(t *testing.T) {
	t.Parallel()
	containers := func(script string) func(*network) { return func(n *network) { n.containerHost().Sh(script) } }
	guests := func(script string) func(*network) { return func(n *network) { n.twoGuests().Sh(script) } }
	for _, s := range []scenario{
		{name: "healthy containers", build: containers(":"), quick: true},
		{name: "a port closed on purpose", build: containers("iptables -I DOCKER-USER -i eth0 -p tcp --dport 80 -j DROP")},
		{name: "a guest's port closed on purpose",
			build: guests("iptables -A FORWARD -p tcp -m physdev --physdev-out vnet1 -j DROP")},
		{name: "a healthy VPN", build: scenarioNamed("wireguard-go-healthy")},
		{name: "an address shared on purpose", build: scenarioNamed("address-shared-on-purpose")},
		{name: "guests cut off by Docker", build: guests(dockerRules),
			causes: []cause{{code: "firewall-drop", host: "hypervisor"}}},
		{name: "containers without forwarding", build: containers("sysctl -qw net.ipv4.ip_forward=0"),
			causes: []cause{{code: "forwarding-off", host: "client"}}},
		{name: "Docker's rules flushed", build: containers("iptables -F FORWARD"),
			causes: []cause{{code: "firewall-drop", host: "client"}}},
		{name: "a bridge without its address", build: containers("ip addr flush dev docker0"),
			causes: []cause{{code: "arp-unanswered", host: "client", says: "docker0"}}},
		{name: "a bridge over another network", build: containers("ip route add 172.17.5.0/24 via 10.1.0.1"),
			causes: []cause{{code: "cidr-overlap", host: "client"}}},
		{name: "a stale published port",
			build:  containers("iptables -t nat -I PREROUTING -p tcp --dport 8080 -j DNAT --to 172.17.0.9:80"),
			causes: []cause{{code: "stale-nat-rule", host: "client"}}, alsoTrue: []string{"firewall-drop"}},
		{name: "a stale conntrack entry", build: scenarioNamed("conntrack-outlives-its-rule"),
			causes: []cause{{code: "stale-conntrack", host: "router"}}},
		{name: "a stale MAC", build: scenarioNamed("stale-mac"), causes: []cause{{code: "stale-mac", host: "router"}}},
		{name: "one address twice", build: scenarioNamed("address-held-twice"), causes: []cause{{code: "arp-conflict"}}},
		{name: "a VPN's route without a peer", build: scenarioNamed("wireguard-go-no-peer"),
			causes: []cause{{code: "tunnel-blocked", host: "laptop"}}},
		{name: "a VPN's port blocked", build: scenarioNamed("wireguard-go-port-blocked"),
			causes: []cause{{code: "tunnel-blocked", host: "gateway"}}},

		{name: "one connection that works", build: containers(":"),
			flags: []string{"--from", "client", "--netns", "app", "--to", "10.2.0.2:80"}},
		{name: "one connection to a closed port", build: containers("iptables -t nat -I PREROUTING -p tcp --dport 81 -j DNAT " +
			"--to 172.17.0.2; iptables -P FORWARD ACCEPT"),
			flags: []string{"--from", "server", "--to", "10.1.0.2:81"}, causes: []cause{{code: "port-closed", host: "client"}}},
		{name: "one connection by the wrong table", build: scenarioNamed("mark-skips-the-table"),
			flags: []string{"--from", "client", "--to", "172.28.5.5:80"}, causes: []cause{{code: "wrong-route", host: "router"}}},
	} {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			s.check(t, s.start(t).doctor(s.flags...))
		})
	}
}
