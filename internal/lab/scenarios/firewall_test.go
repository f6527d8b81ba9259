package scenarios

import (
	"fmt"
	"net"
	"strconv"
	"strings"

	"synpath/internal/lab"
)

// bridgeFilter is an nftables rule set that applies one rule to all that a switch carries.
func bridgeFilter(rule string) string {
	return "table bridge faults { chain carried { type filter hook forward priority 0; " + rule + "; }; }"
}

var (
	toNeighbour  = curl("client", "http://10.1.0.3")
	acrossRouter = curl("client", "http://10.2.0.2")
	acrossIPv6   = curl("client", "http://[fd00:2::2]")
)

var _ = register([]scenario{
	{
		name: "masquerade", quick: true, recorded: true,
		build: func(n *network) { n.routed().router.Sh("iptables -t nat -A POSTROUTING -o eth1 -j MASQUERADE") },
		probe: probe{host: "client", command: "ping -c1 -W2 10.2.0.2"}, outcome: "ok",
	},
	{
		name: "nat66",
		build: func(n *network) {
			n.routed().router.NFT(`table ip6 nat { chain out { type nat hook postrouting priority srcnat
				oifname "eth1" masquerade; }; }`)
		},
		probe: acrossIPv6, outcome: "ok",
	},
	{
		name: "legacy-ipset-drop", recorded: true,
		build: func(n *network) {
			lab.RequireTools(n.t, "ipset", "iptables-legacy")
			_, server, _ := n.pair()
			server.Sh(`ipset create banned hash:net; ipset add banned 10.1.0.0/30
				iptables-legacy -A INPUT -p tcp --dport 443 -j DROP
				iptables-legacy -A INPUT -m set --match-set banned src -j DROP`)
		},
		probe: toNeighbour, outcome: "no_reply",
		causes: []cause{{code: "firewall-drop", host: "server", rule: []string{"banned", "DROP"}}},
	},
	{
		name: "nftables-policy-ipv6", recorded: true,
		build: func(n *network) {
			n.routed().router.NFT(`table inet edge { chain passing { type filter hook forward priority filter; policy drop
				ct state established,related accept; tcp dport { 22, 443 } accept; }; }`)
		},
		probe: acrossIPv6, outcome: "no_reply",
		causes: []cause{{code: "firewall-drop", host: "router", rule: []string{"passing", "drop"}}},
	},
	{
		name: "both-directions-dropped",
		build: func(n *network) {
			_, server, _ := n.pair()
			server.Sh("iptables -A INPUT -i eth0 -j DROP; iptables -A OUTPUT -o eth0 -j DROP")
		},
		probe: toNeighbour, outcome: "no_reply",
		causes: []cause{{code: "firewall-drop", host: "server", rule: []string{"INPUT"}}},
	},
	{
		name: "dns-answer-dropped-by-client",
		build: func(n *network) {
			client, server, _ := n.pair()
			server.ServeDNS("203.0.113.7")
			client.Sh("iptables -A INPUT -i eth0 -j DROP")
		},
		probe:  probe{host: "client", command: "dig +tries=1 +time=1 @10.1.0.3 example.test"},
		causes: []cause{{code: "firewall-drop", host: "client", says: "the reply"}},
	},
	{
		name: "ndp-question-dropped",
		build: func(n *network) {
			n.routed().server.NFT(`table inet guard { chain incoming { type filter hook input priority filter; policy drop
				ct state established,related accept; iifname != "eth0" accept; tcp dport 80 accept; }; }`)
		},
		probe:  acrossIPv6,
		causes: []cause{{code: "firewall-drop", host: "server", rule: []string{"incoming"}, says: "neighbour discovery"}},
	},
	{
		name:   "ndp-answer-dropped",
		build:  func(n *network) { n.routed().router.Sh("ip6tables -A INPUT -i eth1 -j DROP") },
		probe:  acrossIPv6,
		causes: []cause{{code: "firewall-drop", host: "router", says: "NDP answer"}},
	},
	{
		name: "reply-dropped", quick: true, recorded: true,
		build: func(n *network) {
			n.routed().router.Sh("iptables -A FORWARD -i eth0 -j ACCEPT; iptables -A FORWARD -i eth1 -j DROP")
		},
		probe: acrossRouter, outcome: "reply_lost",
		causes: []cause{{code: "firewall-drop", host: "router", rule: []string{"-i eth1", "DROP"}}},
	},
	{
		name: "reset-by-firewall", recorded: true,
		build: func(n *network) {
			_, server, _ := n.pair()
			server.Sh("iptables -A INPUT -p tcp --dport 80 -j REJECT --reject-with tcp-reset")
		},
		probe: toNeighbour, outcome: "refused",
		causes: []cause{{code: "firewall-reject", host: "server", rule: []string{"INPUT", "tcp-reset"}}},
	},
	{
		name: "own-output-drop",
		build: func(n *network) { // no packet ever reaches a capture point
			client, _, _ := n.pair()
			client.Sh("iptables -A OUTPUT -o eth0 -p tcp --dport 80 -j DROP")
		},
		probe:  toNeighbour,
		causes: []cause{{code: "firewall-drop", host: "client", rule: []string{"OUTPUT", "DROP"}}},
	},
	{
		name: "two-firewalls",
		build: func(n *network) { // one table's accept does not overrule another's drop
			_, server, _ := n.pair()
			server.Sh("iptables -A INPUT -p tcp --dport 80 -j ACCEPT")
			server.NFT(`table inet guard { set closed { type inet_service; flags interval; elements = { 25, 79-81 }; }
				chain arriving { type filter hook input priority 10; tcp dport @closed drop; }; }`)
		},
		probe: toNeighbour, outcome: "no_reply",
		causes: []cause{{code: "firewall-drop", host: "server", rule: []string{"arriving", "@closed"}}},
	},
	{
		name: "published-port",
		build: func(n *network) { // the rule names the published port, and FORWARD sees the translated one
			n.routed().router.Sh(`iptables -t nat -A PREROUTING -i eth0 -p tcp --dport 8080 -j DNAT --to-destination 10.2.0.2:80
				iptables -P FORWARD DROP
				iptables -A FORWARD -m conntrack --ctstate ESTABLISHED,RELATED -j ACCEPT
				iptables -A FORWARD -p tcp --dport 8080 -j ACCEPT`)
		},
		probe: curl("client", "http://10.1.0.1:8080"), outcome: "no_reply",
		causes: []cause{{code: "firewall-drop", host: "router", rule: []string{"FORWARD", "DROP"}}},
	},
	{
		name: "stateless-firewall",
		build: func(n *network) { // a fix that lets only the request through would not be enough
			n.routed().router.Sh("iptables -P FORWARD DROP")
		},
		probe: acrossRouter, outcome: "no_reply",
		causes: []cause{{code: "firewall-drop", host: "router", rule: []string{"FORWARD", "DROP"}}},
	},
	{
		name: "bridged-guests",
		build: func(n *network) { // Docker's policy, on a hypervisor, reaches traffic that is only bridged
			hypervisor := n.host("hypervisor")
			br0 := hypervisor.Bridge("br0")
			n.hostOn(br0, "client", "10.1.0.2/24")
			n.hostOn(br0, "server", "10.1.0.3/24").ServeWeb(80)
			hypervisor.Sh("sysctl -qw net.bridge.bridge-nf-call-iptables=1" + dockerRules)
		},
		probe: toNeighbour, outcome: "no_reply",
		causes: []cause{{code: "firewall-drop", host: "hypervisor", rule: []string{"FORWARD", "DROP"}}},
	},
	{
		name: "nat-reflection",
		build: func(n *network) { // the server shares the client's network, and answers it past the router
			r := n.routed()
			n.hostOn(r.lan, "inside", "10.1.0.3/24").ServeWeb(80)
			r.router.Sh("iptables -t nat -A PREROUTING -d 10.2.0.1 -p tcp --dport 80 -j DNAT --to-destination 10.1.0.3")
		},
		probe: curl("client", "http://10.2.0.1"), outcome: "reply_lost",
		causes: []cause{{code: "reply-not-translated"}}, alsoTrue: []string{"asymmetric-route"},
	},
	{
		name: "firewalld-port",
		build: func(n *network) {
			_, server, _ := n.pair()
			n.firewalld(server, "iptables")
		},
		probe: toNeighbour, outcome: "rejected",
		causes: []cause{{code: "firewall-reject", host: "server", owner: "firewalld", rule: []string{"IN_public", "REJECT"}}},
	},
	{
		name: "snat-port-collision", recorded: true,
		build: func(n *network) {
			r := n.routed()
			r.router.Sh("iptables -t nat -A POSTROUTING -o eth1 -p tcp -j SNAT --to-source 10.2.0.1:40000")
			r.client.Do(func() error { // takes the only port
				conn, err := net.Dial("tcp", "10.2.0.2:80")
				if err == nil {
					n.t.Cleanup(func() { _ = conn.Close() })
				}
				return err
			})
		},
		probe: acrossRouter, outcome: "no_reply",
		causes: []cause{{code: "snat-port-collision", host: "router"}},
	},
	{
		name: "conntrack-full", recorded: true,
		build: func(n *network) {
			router := n.routed().router
			router.Sh(`iptables -t raw -A PREROUTING -i mgmt0 -j NOTRACK; iptables -t raw -A OUTPUT -o mgmt0 -j NOTRACK
				iptables -A FORWARD -m conntrack --ctstate INVALID -j DROP`)
			n.fillConntrack(router)
		},
		probe: acrossRouter, outcome: "no_reply",
		causes: []cause{{code: "conntrack-full", host: "router"}},
		// The limit is the whole machine's, and no namespace may raise it.
		repair: func(n *network) { n.hosts["router"].Sh("conntrack -F") },
	},
})

// fillConntrack fills a host's own table with entries that the kernel may not evict.
func (n *network) fillConntrack(h *lab.Host) {
	limit, _ := strconv.Atoi(strings.TrimSpace(h.Sh("sysctl -n net.netfilter.nf_conntrack_max")))
	if limit == 0 || limit > 1<<18 {
		n.t.Skipf("needs an nf_conntrack_max that is quick to reach, not %d", limit)
	}
	var entries strings.Builder
	for i := range limit {
		fmt.Fprintf(&entries, "-A -p udp -s 10.%d.%d.%d -d 10.2.0.99 --sport 1024 --dport 9 -t 600 -u SEEN_REPLY,ASSURED\n",
			64+i>>16, i>>8&255, i&255)
	}
	h.WriteFile("/run/entries", entries.String(), 0o600)
	// The last entries are refused if the table was not empty.
	h.Shf("conntrack --load-file /run/entries || :; [ $(conntrack -C) -ge %d ]", limit)
}
