package scenarios

import (
	"fmt"

	"synpath/internal/lab"
)

var queryFromOnePort = probe{host: "client", command: "dig -b 10.1.0.2#5060 +tries=1 +time=1 @10.2.0.2 example.test"}

const forwardTo = "iptables -t nat -A PREROUTING -p tcp --dport 8080 -j DNAT --to "

// passThrough makes the router hand packets for 10.9.9.9 to the server as they are.
func (n *network) passThrough() (server *lab.Host) {
	r := n.routed()
	r.router.Sh("ip route add 10.9.9.9 via 10.2.0.2")
	r.server.Sh("sysctl -qw net.ipv4.ip_forward=0")
	return r.server
}

// In these some state has outlived what it points to, stands twice, or is missing.
var _ = register([]scenario{
	{
		name:  "stale-nat-rule",
		build: func(n *network) { n.routed().router.Sh(forwardTo + "10.2.0.99:80;" + forwardTo + "10.2.0.2:80") },
		probe: curl("client", "http://10.1.0.1:8080"),
		causes: []cause{{code: "stale-nat-rule", host: "router",
			rule: []string{"10.2.0.99"}}}, alsoTrue: []string{"arp-unanswered"},
	},
	{
		name:  "stale-nat-rule-comes-last",
		build: func(n *network) { n.routed().router.Sh(forwardTo + "10.2.0.2:80;" + forwardTo + "10.2.0.99:80") },
		probe: curl("client", "http://10.1.0.1:8080"), outcome: "ok",
	},
	{
		name: "duplicate-mac-on-overlay",
		build: func(n *network) {
			c := healthyCluster(n)
			c.b.Sh("ip link set flannel.1 address 02:00:00:00:01:01")
			c.a.Sh(`ip neigh replace 10.244.2.0 lladdr 02:00:00:00:01:01 dev flannel.1
				bridge fdb replace 02:00:00:00:01:01 dev flannel.1 dst 172.31.3.103`)
		},
		probe: clientToWeb, outcome: "no_reply",
		causes: []cause{{code: "duplicate-mac"}}, noRepair: true,
	},
	{
		name: "conntrack-keeps-an-old-source",
		build: func(n *network) { // as after the provider has changed the router's address
			r := n.routed()
			r.server.ServeDNS("203.0.113.7")
			r.router.Sh("iptables -t nat -A POSTROUTING -o eth1 -j SNAT --to 10.2.0.77")
			r.client.Run(queryFromOnePort.argv()...)
			r.router.Sh("iptables -t nat -R POSTROUTING 1 -o eth1 -j SNAT --to 10.2.0.1")
		},
		probe: queryFromOnePort, causes: []cause{{code: "stale-conntrack", host: "router", says: "10.2.0.77"}},
		alsoTrue: []string{"arp-unanswered"},
	},
	{
		name: "duplicate-mac-on-lan",
		build: func(n *network) {
			client, server, _ := n.pair()
			client.Sh("ip link set eth0 address 02:00:00:00:00:07")
			server.Sh("ip link set eth0 address 02:00:00:00:00:07")
		},
		probe: toNeighbour, causes: []cause{{code: "duplicate-mac"}},
		repair: func(n *network) { n.hosts["server"].Sh("ip link set eth0 address 02:00:00:00:00:08") },
	},
	{
		name: "same-addresses-behind-separate-nats",
		build: func(n *network) { // as under Vagrant
			client, server, _ := n.pair()
			for i, h := range []*lab.Host{client, server} {
				n.segment(fmt.Sprint("nat", i)).Plug(h, "eth1", "10.0.2.15/24", fmt.Sprintf("fd17::%d/64", i+2))
				h.Sh("ip link set eth1 address 08:00:27:00:00:01")
			}
		},
		probe: toNeighbour, outcome: "ok",
	},
	{
		name: "address-held-twice",
		build: func(n *network) { // The client does not ask, so only the saved state shows it.
			client, server, lan := n.pair()
			client.Sh("ping -c1 -W5 10.1.0.3; ip neigh change 10.1.0.3 dev eth0 nud permanent")
			n.hostOn(lan, "twin", "10.1.0.4/24", "10.1.0.3/24").Sh("iptables -A INPUT -p vrrp -j DROP")
			server.Address("eth0", "10.1.0.5/24")
		},
		probe: toNeighbour, outcome: "ok",
		causes: []cause{{code: "arp-conflict", rule: []string{"vrrp"}, says: "twin"}},
		repair: func(n *network) { n.hosts["twin"].Sh("ip addr del 10.1.0.3/24 dev eth0") },
	},
	{
		name: "address-held-twice-behind-one-router",
		build: func(n *network) {
			r := n.routed()
			printer := n.hostOn(r.wan, "printer", "10.2.0.2/24")
			printer.Gateway("10.2.0.1")
			r.router.Shf("ip neigh replace 10.2.0.2 dev eth1 lladdr %s", printer.Sh("cat /sys/class/net/eth0/address"))
		},
		probe: acrossRouter, outcome: "refused", noRepair: true,
		causes: []cause{{code: "arp-conflict", says: "printer"}}, alsoTrue: []string{"port-closed"},
	},
	{
		name: "address-shared-on-purpose",
		build: func(n *network) { // as for direct server return
			_, _, lan := n.pair()
			n.hostOn(lan, "backend",
				"10.1.0.4/24").Sh("sysctl -qw net.ipv4.conf.all.arp_ignore=1; ip addr add 10.1.0.3/32 dev lo")
		},
		probe: toNeighbour, outcome: "ok",
	},
	{
		name:  "balanced-address-missing",
		build: func(n *network) { n.passThrough() },
		probe: curl("client", "http://10.9.9.9"), outcome: "no_reply",
		causes: []cause{{code: "address-missing", host: "server"}},
	},
	{
		name:  "balanced-address-held",
		build: func(n *network) { n.passThrough().Sh("ip route add local 10.9.9.9 dev eth0") },
		probe: curl("client", "http://10.9.9.9"), outcome: "ok",
	},
	{
		name: "balancer-sends-it-back",
		build: func(n *network) {
			_, server, lan := n.pair()
			n.hostOn(lan, "balancer", "10.1.0.100/24").Sh(forwardTo + "10.1.0.3:80")
			n.captured = []*lab.Host{server}
		},
		probe: curl("server", "http://10.1.0.100:8080"), outcome: "no_reply",
		causes: []cause{{code: "hairpin-off", says: "10.1.0.100"}},
		repair: func(n *network) {
			n.hosts["balancer"].Sh("iptables -t nat -A POSTROUTING -p tcp --dport 80 -j MASQUERADE")
		},
	},
	{
		name: "legacy-rules-overrule",
		build: func(n *network) {
			lab.RequireTools(n.t, "iptables-legacy")
			n.routed().router.Sh("iptables-nft -A FORWARD -j ACCEPT; iptables-legacy -P FORWARD DROP")
		},
		probe: acrossRouter, outcome: "no_reply",
		causes: []cause{{code: "firewall-drop", host: "router", says: "iptables-legacy-save"}},
	},
	{
		name: "reply-in-another-zone",
		build: func(n *network) {
			n.routed().router.Sh(forwardTo + "10.2.0.2:80; iptables -t raw -A PREROUTING -i eth0 -j CT --zone 7")
		},
		probe:  curl("client", "http://10.1.0.1:8080"),
		causes: []cause{{code: "reply-not-translated", host: "router", says: "zone 7"}},
	},
	{
		name: "one-zone-for-both-ways",
		build: func(n *network) {
			n.routed().router.Sh(forwardTo + "10.2.0.2:80; iptables -t raw -A PREROUTING -i eth+ -j CT --zone 7")
		},
		probe: curl("client", "http://10.1.0.1:8080"), outcome: "ok",
	},
})
