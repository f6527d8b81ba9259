package scenarios

import (
	"synpath/internal/lab"
)

// twoSites gives the router a private line to a second site, which only table 77 knows. Its default route leads nowhere.
//
//	client ── router 172.29.0.1 ── 172.29.0.2 site 172.28.5.5:80
func (n *network) twoSites() (router *lab.Host) {
	r, site := n.routed(), n.host("site")
	lab.Cable(r.router, "line0", site, "line0")
	site.Sh("ip addr add 172.29.0.2/30 dev line0; ip addr add 172.28.5.5/32 dev lo; ip route add 10.1.0.0/24 via 172.29.0.1")
	site.ServeWeb(80)
	r.server.Sh("sysctl -qw net.ipv4.ip_forward=0")
	n.captured = []*lab.Host{r.client, r.router, site}
	r.router.Sh(`ip addr add 172.29.0.1/30 dev line0; ip route add default via 10.2.0.2
		ip route add 172.28.0.0/16 via 172.29.0.2 table 77`)
	return r.router
}

var toSite = curl("client", "http://172.28.5.5")

const bypassRules = "ip rule add pref 100 fwmark 0x80/0x80 lookup main; ip rule add pref 200 lookup 77\n"

// twoUplinks gives the server a second address, on a link to a second router. Each router passes only its own network's
// sources, as providers do.
func (n *network) twoUplinks() (server *lab.Host) {
	r := n.routed()
	second := n.hostOn(r.lan, "second", "10.1.0.9/24")
	lab.Cable(second, "eth1", r.server, "eth1")
	second.Address("eth1", "10.3.0.1/24")
	r.server.Sh("ip addr add 10.3.0.2/24 dev eth1; ip route add default via 10.3.0.1 table 2")
	r.client.Sh("ip route add 10.3.0.0/24 via 10.1.0.9")
	r.router.Sh("iptables -A FORWARD -i eth1 ! -s 10.2.0.0/24 -j DROP")
	n.captured = []*lab.Host{r.client, r.server, second}
	return r.server
}

var _ = register([]scenario{
	{
		name: "mark-skips-the-table", quick: true,
		build: func(n *network) {
			n.twoSites().Sh(bypassRules + "iptables -t mangle -A PREROUTING -i eth0 -j MARK --set-mark 0x180")
		},
		probe: toSite, outcome: "no_reply",
		causes: []cause{{code: "wrong-route", host: "router", rule: []string{"MARK", "0x180"}, says: "table 77"}},
	},
	{
		name: "mark-is-harmless",
		build: func(n *network) {
			n.twoSites().Sh(bypassRules + "iptables -t mangle -A PREROUTING -i eth0 -j MARK --set-mark 0x100")
		},
		probe: toSite, outcome: "ok",
	},
	{
		name:  "table-without-a-rule",
		build: func(n *network) { n.twoSites().Sh("ip route del default") },
		probe: toSite, outcome: "rejected",
		causes: []cause{{code: "wrong-route", host: "router", says: "table 77"}},
	},
	{
		name: "other-table-is-not-to-blame",
		build: func(n *network) {
			r := n.routed()
			n.hostOn(r.lan, "backup", "10.1.0.9/24")
			r.client.Sh("ip route add default via 10.1.0.9 table 5; ip rule add fwmark 5 lookup 5")
			r.wan.Host.NFT(bridgeFilter("tcp dport 80 drop"))
		},
		probe: acrossRouter, outcome: "no_reply",
		causes: []cause{{code: "lost-between-hosts"}}, noRepair: true,
	},
	{
		name: "rule-sends-a-port-to-a-dead-end",
		build: func(n *network) {
			r := n.routed()
			n.hostOn(r.lan, "proxy", "10.1.0.9/24").Sh("sysctl -qw net.ipv4.ip_forward=0")
			r.client.Sh("ip route add default via 10.1.0.9 table 5; ip rule add pref 100 ipproto tcp dport 80 lookup 5")
			n.captured = n.captured[:3]
		},
		probe: acrossRouter, outcome: "no_reply",
		causes: []cause{{code: "wrong-route", host: "client", says: "dport 80"}},
	},
	{
		name: "specific-table-is-not-to-blame",
		build: func(n *network) {
			r := n.routed()
			backup := n.hostOn(r.lan, "backup", "10.1.0.9/24")
			r.wan.Plug(backup, "eth1", "10.2.0.9/24")
			r.client.Sh("ip route add 10.2.0.0/24 via 10.1.0.9 table 5; ip rule add fwmark 5 lookup 5")
			r.wan.Host.NFT(bridgeFilter("tcp dport 80 drop"))
		},
		probe: acrossRouter, outcome: "no_reply",
		causes: []cause{{code: "lost-between-hosts"}}, noRepair: true,
	},
	{
		name: "ipv6-table-without-a-rule",
		build: func(n *network) {
			n.routed().client.Sh("ip -6 route del default; ip route add fd00:2::/64 via fd00:1::1 table 6")
		},
		probe: acrossIPv6, causes: []cause{{code: "wrong-route", host: "client", says: "table 6"}},
	},
	{
		name:  "reply-needs-a-source-rule",
		build: func(n *network) { n.twoUplinks() },
		probe: curl("client", "http://10.3.0.2"), outcome: "reply_lost",
		causes: []cause{{code: "wrong-route", host: "server", says: "from 10.3.0.2"}},
	},
	{
		name:  "reply-has-a-source-rule",
		build: func(n *network) { n.twoUplinks().Sh("ip rule add from 10.3.0.2 lookup 2") },
		probe: curl("client", "http://10.3.0.2"), outcome: "ok",
	},
	{
		name: "reply-goes-into-a-full-tunnel",
		build: func(n *network) { // as wg-quick sets it up
			r := n.routed()
			n.wireGuard(r.server, "10.8.0.2/32", false)
			r.server.Sh(`wg set wg0 fwmark 0xca6c peer $(wg genkey | wg pubkey) allowed-ips 0.0.0.0/0 endpoint 10.1.0.77:51820
				ip route add default dev wg0 table 51820
				ip rule add pref 32765 not fwmark 0xca6c lookup 51820
				ip rule add pref 32764 lookup main suppress_prefixlength 0`)
		},
		probe: acrossRouter, causes: []cause{{code: "wrong-route", host: "server", says: "51820"}},
	},
})
