package scenarios

import "synpath/internal/lab"

// In these a frame does not reach the neighbour that it is meant for.
var _ = register([]scenario{
	{
		name: "netmask-too-wide",
		build: func(n *network) {
			n.routed().server.Sh(`ip addr del 10.2.0.2/24 dev eth0; ip addr add 10.2.0.2/8 dev eth0
				ip route replace default via 10.2.0.1`)
		},
		probe: acrossRouter, outcome: "no_reply",
		causes: []cause{{code: "arp-unanswered", host: "server", says: "10.0.0.0/8 covers"}},
	},
	{
		name:  "docker-covers-the-client",
		build: func(n *network) { n.routed().server.Bridge("docker0", "10.1.255.1/16") },
		probe: acrossRouter, outcome: "no_reply",
		causes: []cause{{code: "arp-unanswered", host: "server", says: "on docker0"}},
	},
	{
		name:   "no-carrier",
		build:  func(n *network) { n.routed().wan.Host.Sh("ip link set to-router down") },
		probe:  acrossRouter,
		causes: []cause{{code: "arp-unanswered", host: "router", says: "eth1 has no carrier"}},
		repair: func(n *network) { n.hosts["wan"].Sh("ip link set to-router up") },
	},
	{
		name:  "stale-mac",
		build: func(n *network) { n.routed().router.Sh("ip neigh replace 10.2.0.2 lladdr 02:11:22:33:44:55 dev eth1") },
		probe: acrossRouter, outcome: "no_reply",
		causes: []cause{{code: "stale-mac", says: "to the MAC 02:11:22:33:44:55"}},
	},
	{
		name: "isolated-ports",
		build: func(n *network) {
			n.guestsThatNeedNoARP().Sh("for p in to-client to-server; do ip link set $p type bridge_slave isolated on; done")
		},
		probe: toNeighbour, outcome: "no_reply",
		causes: []cause{{code: "bridge-port", host: "hypervisor", says: "isolated port to-client"}},
	},
	{
		name:  "overlay-entry-missing",
		build: func(n *network) { healthyCluster(n).a.Sh("bridge fdb del 02:00:00:00:01:02 dev flannel.1") },
		probe: clientToWeb, outcome: "no_reply",
		causes: []cause{{code: "lost-in-host", host: "worker-a", says: "no wrapped packet"}},
		repair: func(n *network) {
			n.hosts["worker-a"].Sh("bridge fdb add 02:00:00:00:01:02 dev flannel.1 dst 172.31.3.103")
		},
	},
})

// guestsThatNeedNoARP puts a client and a server on a hypervisor's bridge, so that a fault there meets the request itself.
func (n *network) guestsThatNeedNoARP() (hypervisor *lab.Host) {
	hypervisor = n.host("hypervisor")
	bridge := hypervisor.Bridge("br0")
	client, server := n.hostOn(bridge, "client", "10.1.0.2/24"), n.hostOn(bridge, "server", "10.1.0.3/24")
	server.ServeWeb(80)
	client.Await("ping -c1 -W1 10.1.0.3")
	client.Sh("ip neigh change 10.1.0.3 dev eth0 nud permanent")
	return hypervisor
}
