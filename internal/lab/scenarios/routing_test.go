package scenarios

import (
	"errors"
	"syscall"

	"synpath/internal/lab"
)

// ipMinTTL is Linux's socket option IP_MINTTL.
const ipMinTTL = 21

var _ = register([]scenario{
	{
		name: "rp-filter",
		build: func(n *network) {
			client, server, _ := n.pair()
			lab.Cable(client, "eth1", server, "eth1")
			client.Sh("ip addr add 10.20.0.2/24 dev eth1; sysctl -qw net.ipv4.conf.all.arp_announce=2")
			server.Sh("ip addr add 10.20.0.3/24 dev eth1; sysctl -qw net.ipv4.conf.eth1.rp_filter=1")
		},
		probe: curl("client", "--interface 10.1.0.2 http://10.20.0.3"), outcome: "no_reply",
		causes: []cause{{code: "rp-filter", host: "server"}},
	},
	{
		name: "rp-filter-on-arp",
		build: func(n *network) {
			client, server, _ := n.pair()
			client.Sh("ip addr add 10.9.0.2/32 dev lo")
			server.Sh("sysctl -qw net.ipv4.conf.eth0.rp_filter=1")
		},
		probe:  curl("client", "--interface 10.9.0.2 http://10.1.0.3"),
		causes: []cause{{code: "rp-filter", host: "server", says: "the ARP question from 10.9.0.2"}},
	},
	{
		name:  "reset-has-no-route-back",
		build: func(n *network) { n.routed().server.Sh("ip route del default") },
		probe: curl("client", "http://10.2.0.2:81"), outcome: "no_reply",
		causes: []cause{{code: "port-closed", host: "server", says: "a route back to 10.1.0.2 as well"}}, noRepair: true,
	},
	{
		name: "reset-dropped",
		build: func(n *network) {
			n.routed().server.Sh("iptables -A OUTPUT -p tcp --sport 81 --tcp-flags RST RST -j DROP")
		},
		probe: curl("client", "http://10.2.0.2:81"), outcome: "no_reply",
		causes: []cause{{code: "port-closed", host: "server"}},
		repair: func(n *network) { n.hosts["server"].ServeWeb(81) },
	},
	{
		name: "reply-strays-to-a-dead-end",
		build: func(n *network) {
			r := n.routed()
			n.hostOn(r.wan, "other-router", "10.2.0.9/24")
			r.server.Gateway("10.2.0.9")
		},
		probe: acrossRouter, outcome: "reply_lost",
		causes: []cause{{code: "asymmetric-route", host: "server"}, {code: "no-route", host: "other-router"}},
	},
	{
		name: "route-mtu",
		build: func(n *network) {
			r := n.routed()
			r.server.Sh("ethtool -K eth0 tso off gso off")
			r.router.Sh("ip route add 10.1.0.2 dev eth0 mtu lock 1200; iptables -A OUTPUT -p icmp -j DROP")
		},
		probe: curl("client", "http://10.2.0.2/big"), outcome: "stalled",
		causes: []cause{{code: "mtu-blackhole", host: "router", says: "mtu 1200"}},
	},
	{
		name:  "large-replies-dropped-by-a-rule",
		build: func(n *network) { n.routed().router.Sh("iptables -A FORWARD -i eth1 -m length --length 1000: -j DROP") },
		probe: curl("client", "http://10.2.0.2/big"), outcome: "stalled",
		causes: []cause{{code: "mtu-blackhole", host: "router", rule: []string{"--length"}}},
	},
	{
		name: "ipv6-forwarding-off", recorded: true,
		build: func(n *network) { n.routed().router.Sh("sysctl -qw net.ipv6.conf.all.forwarding=0") },
		probe: acrossIPv6, outcome: "no_reply",
		causes: []cause{{code: "forwarding-off", host: "router"}},
	},
	{
		name: "no-route", recorded: true,
		build: func(n *network) { n.routed().server.Sh("ip addr add 10.3.0.2/32 dev eth0") },
		probe: curl("client", "http://10.3.0.2"), outcome: "rejected",
		causes: []cause{{code: "no-route", host: "router"}},
	},
	{
		name: "no-route-back", quick: true, recorded: true,
		build: func(n *network) { n.routed().server.Sh("ip route del default") },
		probe: acrossRouter, outcome: "no_reply",
		causes: []cause{{code: "no-route", host: "server"}},
	},
	{
		name: "routing-loop", recorded: true,
		build: func(n *network) { n.routed().router.Sh("ip route add 10.3.0.0/24 via 10.2.0.2") },
		probe: curl("client", "http://10.3.0.2"), outcome: "rejected",
		causes: []cause{{code: "routing-loop"}},
		repair: func(n *network) { n.hosts["server"].Sh("ip addr add 10.3.0.2/32 dev eth0") },
	},
	{
		name: "asymmetric-route", recorded: true,
		build: func(n *network) { // the reply meets a stateful firewall that never saw the request
			r := n.routed()
			firewall := n.hostOn(r.lan, "firewall", "10.1.0.9/24")
			r.wan.Plug(firewall, "eth1", "10.2.0.9/24")
			firewall.Sh("iptables -A FORWARD -m conntrack --ctstate INVALID -j DROP")
			r.server.Gateway("10.2.0.9")
		},
		probe: acrossRouter, outcome: "reply_lost",
		causes: []cause{{code: "asymmetric-route"}}, alsoTrue: []string{"firewall-drop"},
	},
	{
		name: "path-mtu", recorded: true,
		build: func(n *network) { // the router's "fragmentation needed" never leaves it
			r := n.routed()
			r.server.Sh("ethtool -K eth0 tso off gso off")
			r.router.Sh("ip link set eth0 mtu 1400; iptables -A OUTPUT -p icmp -j DROP")
		},
		probe: curl("client", "http://10.2.0.2/big"), outcome: "stalled",
		causes: []cause{{code: "mtu-blackhole", host: "router"}}, alsoTrue: []string{"firewall-drop"},
	},
	{
		name: "too-big-dropped-on-the-way",
		build: func(n *network) { // a second router, nearer the client, has the narrow route
			r := n.routed()
			far := n.segment("far")
			far.Plug(r.client, "eth1", "10.3.0.1/24")
			n.hostOn(far, "laptop", "10.3.0.2/24").Gateway("10.3.0.1")
			r.client.Sh("ip route replace 10.3.0.0/24 dev eth1 mtu lock 1300")
			r.router.Sh("ip route add 10.3.0.0/24 via 10.1.0.2; iptables -A FORWARD -p icmp -j DROP")
			r.server.Sh("ethtool -K eth0 tso off gso off")
		},
		probe: curl("laptop", "http://10.2.0.2/big"), outcome: "stalled",
		causes: []cause{{code: "mtu-blackhole", rule: []string{"FORWARD", "icmp"}, says: "On router"}},
	},
	{
		name: "one-armed-firewall",
		build: func(n *network) { // the reply goes from the router straight to the client
			r := n.routed()
			n.hostOn(r.lan, "firewall", "10.1.0.9/24").Sh(`ip route add 10.2.0.0/24 via 10.1.0.1
				sysctl -qw net.ipv4.conf.{all,eth0}.send_redirects=0
				iptables -A FORWARD -m conntrack --ctstate INVALID -j DROP`)
			r.client.Gateway("10.1.0.9")
		},
		probe: acrossRouter, outcome: "stalled",
		causes: []cause{{code: "asymmetric-route", host: "firewall"}},
	},
	{
		name: "low-ttl-is-no-loop",
		build: func(n *network) {
			r := n.routed()
			r.router.Sh("ip route add 10.3.0.0/24 via 10.2.0.2")
			r.router.NFT(`table ip ttl { chain out { type filter hook postrouting priority mangle
				ip daddr 10.3.0.2 ip ttl set 1; }; }`)
		},
		probe: curl("client", "http://10.3.0.2"), outcome: "rejected",
		causes: []cause{{code: "low-ttl", host: "router", says: "router lowers the TTL"}},
		repair: func(n *network) { n.hosts["server"].Sh("ip addr add 10.3.0.2/32 dev eth0") },
	},
	{
		name: "arp-unanswered", recorded: true,
		build:  func(n *network) { n.pair() },
		probe:  curl("client", "http://10.1.0.50"),
		causes: []cause{{code: "arp-unanswered", host: "client"}},
		repair: func(n *network) { n.hosts["server"].Sh("ip addr add 10.1.0.50/32 dev eth0") },
	},
	{
		name:   "ndp-unanswered",
		build:  func(n *network) { n.routed() },
		probe:  curl("client", "http://[fd00:2::50]"),
		causes: []cause{{code: "arp-unanswered", host: "router"}},
		repair: func(n *network) { n.hosts["server"].Sh("ip addr add fd00:2::50/64 dev eth0") },
	},
	{
		name: "policy-blackhole",
		build: func(n *network) {
			n.routed().router.Sh("ip rule add from 10.1.0.0/24 to 10.2.0.0/24 lookup 7; ip route add blackhole default table 7")
		},
		probe: acrossRouter, outcome: "no_reply",
		causes: []cause{{code: "no-route", host: "router"}},
	},
	{
		name: "arp-conflict", recorded: true,
		build: func(n *network) {
			_, _, lan := n.pair()
			n.hostOn(lan, "twin", "10.1.0.3/24").ServeWeb(80)
		},
		probe: toNeighbour, outcome: "ok",
		causes: []cause{{code: "arp-conflict", host: "client"}},
		repair: func(n *network) {
			n.hosts["twin"].Sh("ip addr del 10.1.0.3/24 dev eth0")
			n.hosts["client"].Sh("ip neigh flush dev eth0")
		},
	},
	{
		name:  "port-closed",
		build: func(n *network) { n.pair() },
		probe: curl("client", "http://10.1.0.3:81"), outcome: "refused",
		causes: []cause{{code: "port-closed", host: "server"}},
		repair: func(n *network) { n.hosts["server"].ServeWeb(81) },
	},
	{
		name: "proxy",
		build: func(n *network) {
			lab.RequireTools(n.t, "haproxy")
			_, _, lan := n.pair()
			n.hostOn(lan, "balancer", "10.1.0.4/24").Feed(
				"global\n maxconn 10\nlisten web\n mode tcp\n bind :80\n server only 10.1.0.3:80\n",
				"haproxy", "-D", "-f", "/dev/stdin")
		},
		probe: curl("client", "http://10.1.0.4"), outcome: "ok",
		causes: []cause{{code: "proxy-handoff", host: "balancer"}},
	},
})

// In these synpath cannot see the cause. It must name the place without blaming anything there.
var _ = register([]scenario{
	{
		name: "lost-in-host", recorded: true,
		build: func(n *network) { // The socket takes only packets that have passed no router.
			const highestTTL = 255
			n.routed().server.Do(func() error {
				socket, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
				if err != nil {
					return err
				}
				syscall.CloseOnExec(socket)
				n.t.Cleanup(func() { _ = syscall.Close(socket) })
				return errors.Join(syscall.SetsockoptInt(socket, syscall.IPPROTO_IP, ipMinTTL, highestTTL),
					syscall.Bind(socket, &syscall.SockaddrInet4{Port: 81}), syscall.Listen(socket, 1))
			})
		},
		probe: curl("client", "http://10.2.0.2:81"), outcome: "no_reply",
		causes: []cause{{code: "lost-in-host", host: "server", says: "No tc filter"}}, noRepair: true,
	},
	{
		name: "lost-between-hosts", recorded: true,
		build: func(n *network) { n.routed().wan.Host.NFT(bridgeFilter("tcp dport 80 drop")) },
		probe: acrossRouter, outcome: "no_reply",
		causes: []cause{{code: "lost-between-hosts"}},
		repair: func(n *network) { n.hosts["wan"].Sh("nft flush ruleset") },
	},
	{
		name: "unexplained", recorded: true,
		build: func(n *network) {
			r := n.routed()
			r.router.Sh("iptables -A FORWARD -p tcp -j REJECT --reject-with tcp-reset")
			n.captured = []*lab.Host{r.client, r.server}
		},
		probe: acrossRouter, outcome: "refused",
		causes: []cause{{code: "unexplained"}},
		repair: func(n *network) { n.hosts["router"].Sh("iptables -F FORWARD") },
	},
})
