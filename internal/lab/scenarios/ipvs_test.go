package scenarios

import "synpath/internal/lab"

// ipvsProxy sets a node up after kube-proxy's IPVS mode, given the node's address in $node.
const ipvsProxy = `
ip link add kube-ipvs0 type dummy
ipset create KUBE-CLUSTER-IP hash:ip,port
ipset create KUBE-IPVS-IPS hash:ip
ipset create KUBE-LOOP-BACK hash:ip,port,ip
ipset create KUBE-NODE-PORT-TCP bitmap:port range 0-65535
service() { # protocol, address, port, and any backend
	ip addr add $2/32 dev kube-ipvs0
	ipset add KUBE-CLUSTER-IP $2,$1:$3
	ipset add KUBE-IPVS-IPS $2
	ipvsadm -A --$1-service $2:$3 -s rr
	[ -z "$4" ] || ipvsadm -a --$1-service $2:$3 -r $4 -m
}
service tcp 10.101.222.70 80 10.244.2.7:8080
service udp 10.96.0.10 53 10.244.2.7:53
service tcp 10.97.207.142 80 ""
service tcp 10.97.207.143 80 10.244.2.7:9090
ipset add KUBE-LOOP-BACK 10.244.2.7,tcp:8080,10.244.2.7
ipset add KUBE-NODE-PORT-TCP 30933
ipvsadm -A -t $node:30933 -s rr
ipvsadm -a -t $node:30933 -r 10.244.2.7:8080 -m
sysctl -qw net.ipv4.vs.conntrack=1 net.ipv4.vs.expire_nodest_conn=1
sysctl -qw net.ipv4.conf.all.arp_ignore=1 net.ipv4.conf.all.arp_announce=2
iptables-restore <<RULES
*nat
:KUBE-MARK-MASQ -
:KUBE-NODE-PORT -
:KUBE-POSTROUTING -
:KUBE-SERVICES -
-A PREROUTING -j KUBE-SERVICES
-A OUTPUT -j KUBE-SERVICES
-A POSTROUTING -j KUBE-POSTROUTING
-A KUBE-MARK-MASQ -j MARK --or-mark 0x4000
-A KUBE-NODE-PORT -p tcp -m set --match-set KUBE-NODE-PORT-TCP dst -j KUBE-MARK-MASQ
-A KUBE-POSTROUTING -m set --match-set KUBE-LOOP-BACK dst,dst,src -j MASQUERADE
-A KUBE-POSTROUTING -m mark ! --mark 0x4000/0x4000 -j RETURN
-A KUBE-POSTROUTING -j MARK --xor-mark 0x4000
-A KUBE-POSTROUTING -j MASQUERADE --random-fully
-A KUBE-SERVICES -s 127.0.0.0/8 -j RETURN
-A KUBE-SERVICES ! -s 10.244.0.0/16 -m set --match-set KUBE-CLUSTER-IP dst,dst -j KUBE-MARK-MASQ
-A KUBE-SERVICES -m addrtype --dst-type LOCAL -j KUBE-NODE-PORT
-A KUBE-SERVICES -m set --match-set KUBE-CLUSTER-IP dst,dst -j ACCEPT
COMMIT
*filter
:KUBE-IPVS-FILTER -
-A INPUT -j KUBE-IPVS-FILTER
-A KUBE-IPVS-FILTER -m set --match-set KUBE-CLUSTER-IP dst,dst -j RETURN
-A KUBE-IPVS-FILTER -m conntrack --ctstate NEW -m set --match-set KUBE-IPVS-IPS dst -j REJECT
COMMIT
RULES`

func ipvsCluster(n *network) *routedCluster {
	lab.RequireTools(n.t, "ipvsadm", "ipset")
	c := n.routedCluster(ipipTunnel)
	c.a.Sh("node=172.31.3.102" + ipvsProxy)
	c.b.Sh("node=172.31.3.103" + ipvsProxy)
	return c
}

var _ = register([]scenario{
	{
		name: "ipvs-cluster-ip", recorded: true, module: "ip_vs",
		build: func(n *network) { ipvsCluster(n) },
		probe: clientToWeb, flags: clusterRanges, outcome: "ok",
	},
	{
		name: "ipvs-from-node", recorded: true, module: "ip_vs",
		build: func(n *network) { ipvsCluster(n) },
		probe: curl("worker-a", webService), flags: clusterRanges, outcome: "ok",
	},
	{
		name: "ipvs-dns", module: "ip_vs",
		build: func(n *network) { ipvsCluster(n) },
		probe: clientToDNS, flags: clusterRanges, outcome: "ok",
	},
	{
		name: "ipvs-hairpin", module: "ip_vs",
		build: func(n *network) { ipvsCluster(n) },
		probe: curl("worker-b", webService).in("web"), flags: clusterRanges, outcome: "ok",
	},
	{
		name: "ipvs-node-port", recorded: true, module: "ip_vs",
		build: func(n *network) { n.hostOn(ipvsCluster(n).lan, "outside", "172.31.3.1/24") },
		probe: curl("outside", "http://172.31.3.102:30933"), flags: clusterRanges, outcome: "ok",
	},
	{
		name: "ipvs-no-endpoints", recorded: true, module: "ip_vs",
		build: func(n *network) { ipvsCluster(n) },
		probe: curl("worker-a", "http://10.97.207.142").in("client"), outcome: "rejected",
		causes: []cause{{code: "no-endpoints", host: "worker-a", says: "IPVS"}},
		repair: addIPVSBackend,
	},
	{
		name: "ipvs-no-endpoints-from-node", module: "ip_vs",
		build:  func(n *network) { ipvsCluster(n) },
		probe:  curl("worker-a", "http://10.97.207.142"),
		causes: []cause{{code: "no-endpoints", host: "worker-a", says: "IPVS"}},
		repair: addIPVSBackend,
	},
	{
		name: "ipvs-wrong-target-port", module: "ip_vs",
		build: func(n *network) { ipvsCluster(n) },
		probe: curl("worker-a", "http://10.97.207.143").in("client"), outcome: "refused",
		causes: []cause{{code: "port-closed", host: "worker-b"}},
		repair: func(n *network) { n.hosts["web-pod"].ServeWeb(9090) },
	},
	{
		// What IPVS passes on goes through OUTPUT, and never through FORWARD.
		name: "ipvs-output-drop", recorded: true, module: "ip_vs",
		build: func(n *network) {
			ipvsCluster(n).a.Sh("iptables -A FORWARD -p tcp --dport 8080 -j DROP; iptables -A OUTPUT -p tcp --dport 8080 -j DROP")
		},
		probe: clientToWeb, outcome: "no_reply",
		causes: []cause{{code: "firewall-drop", host: "worker-a", rule: []string{"OUTPUT", "8080"}}},
	},
	{
		name: "ipvs-output-drop-from-node", module: "ip_vs",
		build:  func(n *network) { ipvsCluster(n).a.Sh("iptables -A OUTPUT -p tcp --dport 8080 -j DROP") },
		probe:  curl("worker-a", webService),
		causes: []cause{{code: "firewall-drop", host: "worker-a", rule: []string{"OUTPUT", "8080"}}},
	},
	{
		name: "ipvs-backend-gone", recorded: true, module: "ip_vs",
		build: func(n *network) {
			c := ipvsCluster(n)
			c.pod(c.b, "neighbour", "10.244.2.9")
			n.hosts["web-pod"].Sh("ip addr flush dev eth0")
		},
		probe:  curl("worker-b", webService).in("neighbour"),
		causes: []cause{{code: "arp-unanswered", host: "worker-b", says: "10.244.2.7"}}, noRepair: true,
	},
	{
		name: "ipvs-tunnel-blocked", module: "ip_vs",
		build: func(n *network) { ipvsCluster(n).b.Sh("iptables -A INPUT -p 4 -j DROP") },
		probe: curl("worker-a", webService), outcome: "no_reply",
		causes: []cause{{code: "tunnel-blocked", host: "worker-b", rule: []string{"INPUT"}}},
	},
})

func addIPVSBackend(n *network) {
	n.hosts["worker-a"].Sh("ipvsadm -a -t 10.97.207.142:80 -r 10.244.2.7:8080 -m")
}
