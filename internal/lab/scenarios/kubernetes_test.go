package scenarios

import (
	"fmt"
	"testing"

	"synpath/internal/lab"
)

// A cluster is three nodes joined by flannel's VXLAN, and a host outside it.
//
//	outside 172.31.3.1 ─┬─ cp       172.31.3.101 ── cni0 ── coredns 10.244.0.3
//	                    ├─ worker-a 172.31.3.102 ── cni0 ── client  10.244.1.5
//	                lan └─ worker-b 172.31.3.103 ── cni0 ── web     10.244.2.7:8080
//
// The recording supplies kube-proxy's rules, and so the Services.
type cluster struct {
	*network
	lan          *lab.Bridge
	nodes        []*lab.Host
	podBridges   []*lab.Bridge
	a, b         *lab.Host // the workers
	web, outside *lab.Host
}

const webService = "http://10.101.222.70"

var clusterRanges = []string{"--pod-cidr", "10.244.0.0/16", "--service-cidr", "10.96.0.0/12"}

func (n *network) flannel(recording string) *cluster {
	c := &cluster{network: n, lan: n.segment("lan")}
	c.outside = n.hostOn(c.lan, "outside", "172.31.3.1/24")
	names := []string{"cp", "worker-a", "worker-b"}
	for i, name := range names {
		node := n.hostOn(c.lan, name, fmt.Sprintf("172.31.3.10%d/24", i+1))
		node.Shf(`ip route add default via 172.31.3.1
			sysctl -qw net.bridge.bridge-nf-call-iptables=1
			ip link add flannel.1 up address 02:00:00:00:01:0%[1]d mtu 1450 \
				type vxlan id 1 local 172.31.3.10%[2]d dstport 8472 nolearning
			ip addr add 10.244.%[1]d.0/32 dev flannel.1`, i, i+1)
		for peer := range names {
			if peer != i {
				node.Shf(`bridge fdb add 02:00:00:00:01:0%[1]d dev flannel.1 dst 172.31.3.10%[2]d
					ip neigh add 10.244.%[1]d.0 lladdr 02:00:00:00:01:0%[1]d dev flannel.1
					ip route add 10.244.%[1]d.0/24 via 10.244.%[1]d.0 dev flannel.1 onlink`, peer, peer+1)
			}
		}
		n.loadRules(node, recording)
		c.nodes, c.podBridges = append(c.nodes, node), append(c.podBridges, node.Bridge("cni0", fmt.Sprintf("10.244.%d.1/24", i)))
	}
	c.a, c.b = c.nodes[1], c.nodes[2]
	c.pod("coredns", 0, 3).ServeDNS("203.0.113.7")
	c.pod("client", 1, 5)
	c.web = c.pod("web", 2, 7)
	c.web.ServeWeb(8080)
	return c
}

func (c *cluster) pod(name string, node, octet int) *lab.Host {
	pod, port := c.nodes[node].Pod(name), "veth"+name
	c.hosts[name+"-pod"] = pod
	c.podBridges[node].PlugAt(port, pod, "eth0", fmt.Sprintf("10.244.%d.%d/24", node, octet))
	c.nodes[node].Shf("ip link set %s mtu 1450", port)
	pod.Shf("ip link set eth0 mtu 1450; ip route add default via 10.244.%d.1", node)
	return pod
}

func healthyCluster(n *network) *cluster { return n.flannel("flannel-healthy") }

var (
	clientToWeb = curl("worker-a", webService).in("client")
	clientToDNS = probe{host: "worker-a", pod: "client", command: "dig +tries=1 +time=2 @10.96.0.10 example.test"}
)

var _ = register([]scenario{
	{
		name: "cluster-ip", quick: true,
		build: func(n *network) { healthyCluster(n) },
		probe: curl("worker-a", webService+"/big").in("client"), flags: clusterRanges, outcome: "ok",
	},
	{
		name:  "cluster-dns",
		build: func(n *network) { healthyCluster(n) },
		probe: clientToDNS, flags: clusterRanges, outcome: "ok",
	},
	{
		name:  "node-port",
		build: func(n *network) { healthyCluster(n) },
		probe: curl("outside", "http://172.31.3.101:30933"), flags: clusterRanges, outcome: "ok",
		causes: []cause{{code: "source-ip-hidden", host: "cp", owner: "kube-proxy",
			rule: []string{"KUBE-POSTROUTING", "MASQUERADE"}}},
	},
	{
		name: "tunnel-blocked", quick: true,
		build: func(n *network) {
			healthyCluster(n).b.Sh(`iptables -A INPUT -p udp --dport 4789 -j ACCEPT
				iptables -A INPUT -p udp --dport 1024:65535 -j DROP`)
		},
		probe: clientToWeb, outcome: "no_reply",
		causes: []cause{{code: "tunnel-blocked", host: "worker-b", rule: []string{"1024:65535", "DROP"}}},
	},
	{
		name: "tunnel-blocked-by-switch",
		build: func(n *network) {
			healthyCluster(n).lan.Host.NFT(bridgeFilter("udp dport 8472 drop"))
		},
		probe: clientToWeb, outcome: "no_reply",
		causes: []cause{{code: "tunnel-blocked"}},
		repair: func(n *network) { n.hosts["lan"].Sh("nft flush ruleset") },
	},
	{
		name: "tunnel-checksum",
		build: func(n *network) {
			// The switch plays a network card that spoils the outer checksum when it is left to finish the inner one,
			// which then holds only the sum of the SYN's pseudo-header.
			const unfinished = 0x0af4 + 0x0105 + 0x0af4 + 0x0207 + 6 + 40
			lan := healthyCluster(n).lan.Host
			lan.NFT(bridgeFilter(fmt.Sprintf("udp dport 8472 @th,528,16 %d @th,48,16 set 0xbad", unfinished)))
			lan.Sh("ethtool -K to-worker-b tx off")
		},
		probe: clientToWeb, outcome: "no_reply",
		causes: []cause{{code: "tunnel-checksum"}},
	},
	{
		name: "overlay-mtu",
		build: func(n *network) {
			c := healthyCluster(n)
			c.b.Sh("ethtool -K flannel.1 tso off gso off")
			c.lan.Host.Sh("ip link set to-worker-a mtu 1400")
		},
		probe: curl("worker-a", webService+"/big").in("client"), outcome: "stalled",
		causes: []cause{{code: "mtu-blackhole"}},
	},
	{
		name:  "no-endpoints",
		build: func(n *network) { n.flannel("no-endpoints") },
		probe: curl("worker-a", "http://10.97.207.142").in("client"), outcome: "rejected",
		causes: []cause{{code: "no-endpoints", host: "worker-a", owner: "kube-proxy", rule: []string{"default/empty", "REJECT"}}},
		repair: func(n *network) { // as kube-proxy does once the Service has a pod
			n.hosts["worker-a"].Sh("iptables -t nat -I KUBE-SERVICES -d 10.97.207.142 -p tcp --dport 80 " +
				"-j KUBE-SVC-N5KQKZJWLRHPCFYT")
		},
	},
	{
		name:  "wrong-target-port",
		build: func(n *network) { n.flannel("no-endpoints") },
		probe: curl("worker-a", "http://10.97.207.143").in("client"), outcome: "refused",
		causes: []cause{{code: "port-closed", host: "worker-b"}},
		repair: func(n *network) { n.hosts["web-pod"].ServeWeb(9090) },
	},
	{
		name: "no-local-endpoint",
		build: func(n *network) {
			n.flannel("metallb-l2").outside.Sh("ip route add 172.31.3.112 via 172.31.3.102")
		},
		probe: curl("outside", "http://172.31.3.112"), outcome: "no_reply",
		causes: []cause{{code: "no-local-endpoint", host: "worker-a", owner: "kube-proxy",
			rule: []string{"ingress-112", "DROP"}}},
		repair: func(n *network) { n.hosts["outside"].Sh("ip route replace 172.31.3.112 via 172.31.3.103") },
	},
	{
		name: "bridge-nf-off",
		build: func(n *network) {
			c := healthyCluster(n)
			c.pod("neighbour", 2, 9)
			c.b.Sh("sysctl -qw net.bridge.bridge-nf-call-iptables=0")
		},
		probe: curl("worker-b", webService).in("neighbour"), outcome: "reply_lost",
		causes: []cause{{code: "reply-not-translated", host: "worker-b"}},
	},
	{
		name: "hairpin-off", recorded: true,
		build: func(n *network) { healthyCluster(n) },
		probe: curl("worker-b", webService).in("web"), outcome: "no_reply",
		causes: []cause{{code: "hairpin-off", host: "worker-b"}},
	},
	{
		name:  "forwarding-off",
		build: func(n *network) { healthyCluster(n).b.Sh("sysctl -qw net.ipv4.ip_forward=0") },
		probe: clientToWeb, outcome: "no_reply",
		causes: []cause{{code: "forwarding-off", host: "worker-b"}},
	},
	{
		name:  "docker-forward-policy",
		build: func(n *network) { healthyCluster(n).b.Sh(dockerRules) },
		probe: clientToWeb, outcome: "no_reply",
		causes: []cause{{code: "firewall-drop", host: "worker-b", rule: []string{"FORWARD", "DROP"},
			says: "-s 10.244.1.5 -d 10.244.0.0/16 -p tcp"}},
	},
	{
		name:  "pod-route-back-missing",
		build: func(n *network) { healthyCluster(n).b.Sh("ip route del 10.244.1.0/24") },
		probe: clientToWeb, flags: clusterRanges, outcome: "reply_lost",
		causes: []cause{{code: "no-route", host: "worker-b"}}, noRepair: true,
	},
	{
		name: "pod-route-missing-under-rp-filter",
		build: func(n *network) {
			healthyCluster(n).b.Sh("ip route del 10.244.1.0/24; sysctl -qw net.ipv4.conf.all.rp_filter=1")
		},
		probe: clientToWeb, outcome: "no_reply",
		causes: []cause{{code: "rp-filter", host: "worker-b", says: "Restart it on worker-b"}},
		repair: func(n *network) {
			n.hosts["worker-b"].Sh("ip route add 10.244.1.0/24 via 10.244.1.0 dev flannel.1 onlink")
		},
	},
	{
		name:  "overlay-device-gone",
		build: func(n *network) { healthyCluster(n).a.Sh("ip link del flannel.1") },
		probe: clientToWeb, flags: clusterRanges,
		causes: []cause{{code: "no-route", host: "worker-a"}}, noRepair: true,
	},
	{
		name: "loop-for-a-vacant-pod-address",
		build: func(n *network) {
			c := healthyCluster(n)
			c.b.Sh("ip route del 10.244.2.0/24; ip route add 10.244.2.7 dev cni0")
			c.outside.Sh("ip route add 10.244.2.0/24 via 172.31.3.103")
		},
		probe: curl("outside", "http://10.244.2.99"), flags: clusterRanges,
		causes: []cause{{code: "routing-loop", host: "worker-b"}}, noRepair: true,
	},
	{
		name: "node-port-not-masqueraded",
		build: func(n *network) {
			c := healthyCluster(n)
			c.nodes[0].Sh("iptables -t nat -I POSTROUTING -o flannel.1 -j ACCEPT")
			c.b.Sh("sysctl -qw net.ipv4.conf.all.rp_filter=1")
		},
		probe: curl("outside", "http://172.31.3.101:30933"), flags: clusterRanges, outcome: "no_reply",
		causes: []cause{{code: "rp-filter", host: "worker-b"}},
	},
	{
		name: "unexpected-snat",
		build: func(n *network) {
			healthyCluster(n).a.Sh("iptables -t nat -I POSTROUTING -s 10.244.1.0/24 ! -o cni0 -j MASQUERADE")
		},
		probe: clientToWeb, flags: clusterRanges, outcome: "ok",
		causes: []cause{{code: "unexpected-snat", host: "worker-a", rule: []string{"! -o cni0", "MASQUERADE"}}},
	},
	{
		name: "missing-snat",
		build: func(n *network) {
			c := healthyCluster(n)
			c.a.Sh("iptables -t nat -F FLANNEL-POSTRTG")
			c.outside.Address("eth0", "203.0.113.80/32")
			c.outside.ServeWeb(80)
			c.captured = c.nodes
		},
		probe: curl("worker-a", "http://203.0.113.80").in("client"), flags: clusterRanges, outcome: "no_reply",
		causes: []cause{{code: "missing-snat", host: "worker-a"}},
	},
	{
		name:  "cidr-overlap",
		build: func(n *network) { healthyCluster(n) },
		probe: clientToWeb, flags: []string{"--pod-cidr", "10.244.0.0/16", "--service-cidr", "10.0.0.0/8"}, outcome: "ok",
		causes: []cause{{code: "cidr-overlap"}}, noRepair: true,
	},
	firewalldDNS,
})

// dockerRules is the filter table as Docker sets it up, where no container runs.
const dockerRules = `
iptables -P FORWARD DROP
iptables -N DOCKER; iptables -N DOCKER-USER
iptables -A DOCKER-USER -j RETURN
iptables -A FORWARD -j DOCKER-USER
iptables -A FORWARD -o docker0 -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT
iptables -A FORWARD -o docker0 -j DOCKER
iptables -A FORWARD -i docker0 ! -o docker0 -j ACCEPT
iptables -A FORWARD -i docker0 -o docker0 -j ACCEPT`

var firewalldDNS = scenario{
	name:  "firewalld-dns",
	build: func(n *network) { n.firewalld(healthyCluster(n).nodes[0], "nftables", "8472/udp") },
	probe: clientToDNS, outcome: "rejected",
	causes: []cause{{code: "firewall-reject", host: "cp", owner: "firewalld", rule: []string{"FWD_public", "reject"}}},
}

func TestOpeningPort53DoesNothingForForwardedDNS(t *testing.T) {
	t.Parallel()
	n := firewalldDNS.start(t)
	n.hosts["cp"].Sh("firewall-cmd --add-port=53/udp")
	firewalldDNS.check(t, n.trace(firewalldDNS))
}
