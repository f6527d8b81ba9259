package scenarios

import (
	"synpath/internal/lab"
)

// A routedCluster is two nodes that route to their pods as Calico does, joined by a tunnel.
//
//	worker-a 172.31.3.102 ── caliclient ── client 10.244.1.5
//	   lan │
//	worker-b 172.31.3.103 ── caliweb ── web 10.244.2.7:8080, with DNS
type routedCluster struct {
	*network
	lan  *lab.Bridge
	a, b *lab.Host
}

// Each tunnel is a script, given the node's number in $own, the other node's in $peer, and its address in $remote.
const (
	ipipTunnel = `ip link set tunl0 up mtu 1450
		ip addr add 10.244.$own.0/32 dev tunl0
		ip route add 10.244.$peer.0/24 via $remote dev tunl0 proto bird onlink`
	geneveTunnel = `ip link add gnv0 up mtu 1450 type geneve id 1 remote $remote
		ip addr add 10.244.$own.0/32 dev gnv0
		ip route add 10.244.$peer.0/24 via 10.244.$peer.0 dev gnv0 onlink`
)

func (n *network) routedCluster(tunnel string) *routedCluster {
	c := &routedCluster{network: n, lan: n.segment("lan")}
	c.a, c.b = n.hostOn(c.lan, "worker-a", "172.31.3.102/24"), n.hostOn(c.lan, "worker-b", "172.31.3.103/24")
	c.a.Sh("own=1 peer=2 remote=172.31.3.103\n" + tunnel)
	c.b.Sh("own=2 peer=1 remote=172.31.3.102\n" + tunnel)
	c.pod(c.a, "client", "10.244.1.5")
	web := c.pod(c.b, "web", "10.244.2.7")
	web.ServeWeb(8080)
	web.ServeDNS("203.0.113.7")
	return c
}

func (c *routedCluster) pod(node *lab.Host, name, address string) *lab.Host {
	pod := node.Pod(name)
	c.hosts[name+"-pod"] = pod
	lab.Cable(node, "cali"+name, pod, "eth0")
	node.Shf(`ip route replace default via 172.31.3.1
		ip route add %[1]s dev cali%[2]s
		sysctl -qw net.ipv4.conf.cali%[2]s.proxy_arp=1 net.ipv4.neigh.cali%[2]s.proxy_delay=0`, address, name)
	pod.Shf("ip link set eth0 mtu 1450; ip addr add %s/32 dev eth0", address)
	pod.Sh("ip route add 169.254.1.1 dev eth0; ip route add default via 169.254.1.1")
	return pod
}

// tunnelScenarios tries a tunnel whole, and with its outer packets dropped by a host and by a switch.
func tunnelScenarios(name, tunnel, iptablesMatch, nftMatch string) []scenario {
	toWeb := curl("worker-a", "http://10.244.2.7:8080").in("client")
	return []scenario{
		{
			name: name + "-healthy", recorded: true, module: name,
			build: func(n *network) { n.routedCluster(tunnel) },
			probe: toWeb, flags: clusterRanges, outcome: "ok",
		},
		{
			name: name + "-blocked", recorded: true, module: name,
			build: func(n *network) { n.routedCluster(tunnel).b.Shf("iptables -A INPUT %s -j DROP", iptablesMatch) },
			probe: toWeb, outcome: "no_reply",
			causes: []cause{{code: "tunnel-blocked", host: "worker-b", rule: []string{"INPUT"}}},
		},
		{
			name: name + "-blocked-by-switch", recorded: true, module: name,
			build: func(n *network) {
				n.routedCluster(tunnel).lan.Host.NFT(bridgeFilter(nftMatch + " drop"))
			},
			probe: toWeb, outcome: "no_reply",
			causes: []cause{{code: "tunnel-blocked"}},
			repair: func(n *network) { n.hosts["lan"].Sh("nft flush ruleset") },
		},
	}
}

var (
	_ = register(tunnelScenarios("ipip", ipipTunnel, "-p 4", "ip protocol 4"))
	_ = register(tunnelScenarios("geneve", geneveTunnel, "-p udp --dport 6081", "udp dport 6081"))
)
