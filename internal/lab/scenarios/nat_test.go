package scenarios

// In these a NAT rule outside Kubernetes is wrong or missing.
var _ = register([]scenario{
	{
		name: "dnat-to-loopback",
		build: func(n *network) {
			_, server, _ := n.pair()
			server.Sh("iptables -t nat -A PREROUTING -p tcp --dport 81 -j DNAT --to 127.0.0.1:80")
		},
		probe: curl("client", "http://10.1.0.3:81"), outcome: "no_reply",
		causes: []cause{{code: "no-route", host: "server", rule: []string{"127.0.0.1:80"}}},
	},
	{
		name: "dnat-to-wrong-port",
		build: func(n *network) {
			n.routed().router.Sh("iptables -t nat -A PREROUTING -p tcp --dport 80 -j DNAT --to 10.2.0.2:81")
		},
		probe: curl("client", "http://10.1.0.1"), outcome: "refused",
		causes: []cause{{code: "port-closed", host: "server", says: "--to-destination 10.2.0.2:81"}},
		repair: func(n *network) { n.hosts["server"].ServeWeb(81) },
	},
	{
		name: "no-nat-reflection",
		build: func(n *network) {
			n.routed().router.Sh("iptables -t nat -A PREROUTING -i eth1 -p tcp --dport 80 -j DNAT --to 10.1.0.9")
		},
		probe: curl("client", "http://10.2.0.1"), outcome: "refused",
		causes: []cause{{code: "port-closed", host: "router", says: "for what comes in by eth1"}},
		repair: func(n *network) { n.hosts["router"].ServeWeb(80) },
	},
	{
		name: "conntrack-outlives-its-rule",
		build: func(n *network) {
			r := n.routed()
			n.hostOn(r.wan, "retired", "10.2.0.3/24").Gateway("10.2.0.1")
			r.server.ServeDNS("203.0.113.7")
			r.router.Sh("iptables -t nat -A PREROUTING -p udp --dport 53 -j DNAT --to 10.2.0.3")
			r.client.Run(fromOnePort.argv()...)
			r.router.Sh("iptables -t nat -R PREROUTING 1 -p udp --dport 53 -j DNAT --to 10.2.0.2")
		},
		probe: fromOnePort, outcome: "rejected",
		causes: []cause{{code: "stale-conntrack", host: "router",
			says: "older than the rules"}}, alsoTrue: []string{"port-closed"},
	},
	{
		name: "dns-to-another-port",
		build: func(n *network) {
			r := n.routed()
			r.router.Sh("iptables -t nat -A PREROUTING -p udp --dport 53 -j DNAT --to 10.2.0.2:1053")
			r.server.Sh("iptables -A INPUT -p udp --dport 1053 -j DROP")
		},
		probe: fromOnePort, outcome: "no_reply",
		causes: []cause{{code: "firewall-drop", host: "server"}, {code: "port-closed", host: "server"}},
		repair: func(n *network) {
			n.hosts["server"].ServeDNS("203.0.113.7")
			n.hosts["router"].Sh("iptables -t nat -R PREROUTING 1 -p udp --dport 53 -j DNAT --to 10.2.0.2; conntrack -F")
		},
	},
	{
		name: "container-not-masqueraded",
		build: func(n *network) {
			r := n.routed()
			container := r.client.Pod("app")
			r.client.Bridge("docker0", "172.17.0.1/16").PlugAt("vethapp", container, "eth0", "172.17.0.2/16")
			container.Gateway("172.17.0.1")
			n.captured = n.captured[:1]
		},
		probe: acrossRouter.in("app"), outcome: "no_reply",
		causes: []cause{{code: "lost-between-hosts", says: "private source 172.17.0.2"}},
	},
})

var fromOnePort = probe{host: "client", command: "dig -b 10.1.0.2#5060 +tries=1 +time=1 @10.1.0.1 example.test"}
