package scenarios

import (
	"fmt"
	"testing"

	"synpath/internal/lab"
)

// kvmCluster builds Kubernetes on three guests of libvirt's default network. Pod traffic is routed, with no tunnel.
//
//	             kvm-host: virbr0 192.168.122.1, with br_netfilter and strict rp_filter
//	      vnet0 │                  vnet1 │                   vnet2 │
//	master 192.168.122.9     node-1 192.168.122.65     node-2 192.168.122.66 ── nginx 10.244.2.2
//
// A Service leads from 192.168.122.9:80 to nginx. If isolated, pod traffic takes a second bridge that has no address.
func (n *network) kvmCluster(recording string, isolated bool) {
	kvm := n.host("kvm-host")
	kvm.Sh("sysctl -qw net.bridge.bridge-nf-call-iptables=1 net.ipv4.conf.all.rp_filter=1")
	virbr0, podNetwork := kvm.Bridge("virbr0", "192.168.122.1/24"), "192.168.122"
	n.loadRules(kvm, "virbr0-snat")
	var second *lab.Bridge
	if isolated {
		second, podNetwork = kvm.Bridge("br-new"), "172.30.0"
	}

	octets := []int{9, 65, 66}
	for i, name := range []string{"master", "node-1", "node-2"} {
		node := n.host(name)
		virbr0.PlugAt(fmt.Sprint("vnet", i), node, "eth0", fmt.Sprintf("192.168.122.%d/24", octets[i]))
		node.Gateway("192.168.122.1")
		if isolated {
			second.PlugAt(fmt.Sprint("vnet", 3+i), node, "eth1", fmt.Sprintf("172.30.0.%d/24", octets[i]))
		}
		for peer, octet := range octets {
			if peer != i {
				node.Shf("ip route add 10.244.%d.0/24 via %s.%d proto bird", peer, podNetwork, octet)
			}
		}
		n.loadRules(node, recording)
	}

	node := n.hosts["node-2"]
	nginx := node.Pod("nginx")
	lab.Cable(node, "cali3", nginx, "eth0")
	node.Sh("ip link set cali3 address ee:ee:ee:ee:ee:ee; ip route add 10.244.2.2 dev cali3")
	nginx.Sh(`ip addr add 10.244.2.2/32 dev eth0; ip route add default via 169.254.1.1 dev eth0 onlink
		ip neigh add 169.254.1.1 lladdr ee:ee:ee:ee:ee:ee dev eth0`)
	nginx.ServeWeb(80)
}

var (
	libvirtMasquerade = cause{code: "bridge-snat", host: "kvm-host", owner: "libvirt",
		rule: []string{"LIBVIRT_PRT", "-p tcp", "MASQUERADE"}}

	virbr0SNAT = scenario{
		name: "virbr0-snat", quick: true, recorded: true,
		build: func(n *network) { n.kvmCluster("virbr0-snat", false) },
		probe: curl("master", "http://192.168.122.9"), outcome: "reply_lost",
		causes:   []cause{libvirtMasquerade, {code: "rp-filter", host: "kvm-host"}},
		alsoTrue: []string{"unexpected-snat"}, remains: []string{"unexpected-snat"},
	}
)

var _ = register([]scenario{
	virbr0SNAT,
	{
		name: "virbr0-snat-defeats-an-allow-list",
		build: func(n *network) {
			n.kvmCluster("virbr0-snat", false)
			n.hosts["node-2"].Sh("iptables -I FORWARD -p tcp --dport 80 ! -s 192.168.122.9 -j DROP")
		},
		probe: curl("master", "http://192.168.122.9"), outcome: "no_reply",
		causes: []cause{
			{code: "bridge-snat", host: "kvm-host", says: "would admit 192.168.122.9"},
			{code: "firewall-drop", host: "node-2", says: "Fix bridge-snat first"},
		},
	},
	{
		name: "bridge-snat-to-a-public-address",
		build: func(n *network) {
			_, server, lan := n.pair()
			lan.Host.Sh(`sysctl -qw net.bridge.bridge-nf-call-iptables=1
				iptables -t nat -A POSTROUTING -s 10.1.0.2 -j SNAT --to 198.51.100.2`)
			server.Sh("ip route add default via 10.1.0.2")
		},
		probe:  curl("client", "http://10.1.0.3"),
		causes: []cause{{code: "bridge-snat"}},
		repair: func(n *network) { n.hosts["lan"].Sh("iptables -t nat -F") },
	},
	{
		name: "virbr0-rejects-a-pod-address",
		build: func(n *network) {
			n.kvmCluster("virbr0-snat", false)
			kvm, internet := n.hosts["kvm-host"], n.Host("internet")
			lab.Cable(kvm, "eth0", internet, "eth0")
			kvm.Sh("ip addr add 203.0.113.1/24 dev eth0; sysctl -qw net.ipv4.conf.all.rp_filter=0")
			internet.Address("eth0", "203.0.113.80/24")
			internet.ServeWeb(80)
		},
		probe: curl("node-2", "http://203.0.113.80").in("nginx"), flags: clusterRanges,
		causes: []cause{{code: "missing-snat", host: "node-2"}, {code: "firewall-reject", host: "kvm-host", owner: "libvirt"}},
	},
	{
		name:  "virbr0-isolated",
		build: func(n *network) { n.kvmCluster("virbr0-fixed", true) },
		probe: curl("master", "http://192.168.122.9"), outcome: "ok",
	},
})

func TestTurningOffRPFilterLeavesTheSNAT(t *testing.T) {
	t.Parallel()
	s := virbr0SNAT
	n := s.start(t)
	n.hosts["kvm-host"].Sh("sysctl -qw net.ipv4.conf.all.rp_filter=0")
	s.outcome, s.causes = "ok", []cause{libvirtMasquerade}
	s.check(t, n.trace(s))
}
