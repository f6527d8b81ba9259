package scenarios

import "synpath/internal/lab"

// In these one setting of a host is wrong, and the packet ends in a way that does not point to it.
var _ = register([]scenario{
	{
		name: "link-down-makes-a-loop",
		build: func(n *network) {
			r := n.routed()
			r.client.Sh("sysctl -qw net.ipv4.ip_forward=1")
			r.router.Sh("ip route add default via 10.1.0.2; ip link set eth1 down")
		},
		probe:  curl("client", "http://10.2.0.2"),
		causes: []cause{{code: "no-route", host: "router", says: "its link eth1 is down"}}, plan: []string{"ip link set eth1 up"},
	},
	{
		name:  "docker-lost-its-masquerade",
		build: func(n *network) { n.containerHost().Sh("iptables -t nat -F POSTROUTING") },
		probe: curl("client", "http://10.2.0.2").in("app"), outcome: "reply_lost",
		causes: []cause{{code: "missing-snat", host: "client"}}, alsoTrue: []string{"arp-unanswered"},
		plan: []string{"-s 172.17.0.0/16 -o eth0 -j MASQUERADE"},
	},
	{
		name: "frame-for-a-clone",
		build: func(n *network) {
			r := n.routed()
			n.hostOn(r.wan, "clone",
				"10.2.0.3/24").Sh("sysctl -qw net.ipv4.ip_forward=0; ip link set eth0 address 02:00:00:00:00:03")
			r.router.Sh("ip neigh replace 10.2.0.2 lladdr 02:00:00:00:00:03 dev eth1 nud permanent")
		},
		probe: curl("client", "http://10.2.0.2"), outcome: "no_reply",
		causes: []cause{{code: "stale-mac", host: "router"}},
	},
	{
		name: "routed-guest-without-proxy-arp",
		build: func(n *network) {
			r := n.routed()
			r.server.Sh("ip addr add 10.1.0.77/32 dev eth0")
			r.router.Sh("ip route add 10.1.0.77 via 10.2.0.2")
		},
		probe:  curl("client", "http://10.1.0.77"),
		causes: []cause{{code: "arp-unanswered", host: "client", says: "no proxy ARP on eth0"}},
	},
	{
		name:  "ping-ignored",
		build: func(n *network) { n.routed().server.Sh("sysctl -qw net.ipv4.icmp_echo_ignore_all=1") },
		probe: probe{host: "client", command: "ping -c2 -W1 10.2.0.2"}, outcome: "no_reply",
		causes: []cause{{code: "ping-ignored", host: "server"}}, plan: []string{"icmp_echo_ignore_all=0"},
	},
	{
		name: "ipv6-off-on-a-link",
		build: func(n *network) {
			r := n.routed()
			r.client.Await("ping -c1 -W1 fd00:2::2")
			r.router.Sh("ip neigh change fd00:2::2 dev eth1 nud permanent")
			r.server.Sh("sysctl -qw net.ipv6.conf.eth0.disable_ipv6=1")
		},
		probe: curl("client", "http://[fd00:2::2]"), outcome: "no_reply",
		causes: []cause{{code: "ipv6-off", host: "server", says: "IPv6 is off on its link eth0"}},
		repair: func(n *network) {
			n.hosts["server"].Sh(`sysctl -qw net.ipv6.conf.eth0.disable_ipv6=0
				ip addr add fd00:2::2/64 dev eth0 nodad; ip route add default via fd00:2::1`)
		},
	},
	{
		name:  "arp-off-on-a-link",
		build: func(n *network) { n.routed().router.Sh("ip link set eth1 arp off") },
		probe: curl("client", "http://10.2.0.2"), outcome: "no_reply",
		causes: []cause{{code: "arp-unanswered", host: "router", says: "ARP is off on its link eth1"}}, plan: []string{"arp on"},
	},
	{
		name: "arp-ignored-for-an-address-on-lo",
		build: func(n *network) {
			n.routed().server.Sh("ip addr add 10.2.0.50/32 dev lo; sysctl -qw net.ipv4.conf.all.arp_ignore=1")
		},
		probe:  curl("client", "http://10.2.0.50"),
		causes: []cause{{code: "arp-unanswered", host: "router", says: "arp_ignore is set"}},
		repair: func(n *network) { n.hosts["router"].Sh("ip route add 10.2.0.50 via 10.2.0.2") },
	},
	{
		name: "request-passes-its-own-host-twice",
		build: func(n *network) {
			r := n.routed()
			lab.Cable(r.server, "to-guest", r.server.Pod("guest"), "eth0")
			r.server.Sh(`ip addr add 10.5.5.1/30 dev to-guest; sysctl -qw net.ipv4.ip_forward=1
				ip -n guest addr add 10.5.5.2/30 dev eth0; ip -n guest route add default via 10.5.5.1`)
			r.router.Sh(`ip route add 10.5.5.0/30 via 10.2.0.2
				iptables -t nat -A PREROUTING -d 10.2.0.1 -p tcp --dport 88 -j DNAT --to 10.2.0.2:80`)
		},
		probe:  curl("server", "http://10.2.0.1:88").in("guest"),
		causes: []cause{{code: "reply-not-translated", host: "router"}}, plan: []string{"MASQUERADE"},
	},
	{
		name: "over-a-rate-limit",
		build: func(n *network) {
			r := n.routed()
			r.server.Sh("iptables -A INPUT -p tcp --syn --dport 80 -m hashlimit --hashlimit-above 1/hour " +
				"--hashlimit-burst 1 --hashlimit-name web -j DROP")
			r.client.Await("curl -s http://10.2.0.2")
		},
		probe: curl("client", "http://10.2.0.2"), outcome: "no_reply",
		causes: []cause{{code: "firewall-drop", host: "server", rule: []string{"hashlimit"}, says: "over the rate limit"}},
	},
	{
		name: "request-dropped-by-its-content",
		build: func(n *network) {
			n.routed().router.Sh("iptables -A FORWARD -p tcp --dport 80 -m string --algo bm --string 'GET /' -j DROP")
		},
		probe: curl("client", "http://10.2.0.2"), outcome: "stalled",
		causes: []cause{{code: "firewall-drop", host: "router", rule: []string{"string"}}},
	},
	{
		name: "bridge-port-disabled",
		build: func(n *network) {
			n.guestsThatNeedNoARP().Sh("bridge link set dev to-server state 0")
		},
		probe: toNeighbour, outcome: "no_reply",
		causes: []cause{{code: "bridge-port", host: "hypervisor", says: "to-server is in the spanning tree state disabled"}},
		repair: func(n *network) { n.hosts["hypervisor"].Sh("bridge link set dev to-server state 3") },
	},
})
