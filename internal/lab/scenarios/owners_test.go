package scenarios

import (
	"synpath/internal/lab"
)

var (
	otherPort   = curl("client", "-m 1 http://10.1.0.3:81")
	otherClient = curl("other", "-m 1 http://10.1.0.3")
)

// guarded builds pair with a second client, and a second port on the server. A plan must open neither.
func (n *network) guarded() *lab.Host {
	_, server, lan := n.pair()
	n.hostOn(lan, "other", "10.1.0.4/24")
	server.ServeWeb(81)
	return server
}

// guardedRouter builds routed with a second port on the server, which a plan must not open.
func (n *network) guardedRouter() *lab.Host {
	r := n.routed()
	r.server.ServeWeb(81)
	return r.router
}

// hypervisor builds a host whose bridge br0 carries the guests client, other and server.
func (n *network) hypervisor() *lab.Host {
	h := n.host("hypervisor")
	br0 := h.Bridge("br0")
	n.hostOn(br0, "client", "10.1.0.2/24")
	n.hostOn(br0, "other", "10.1.0.4/24")
	server := n.hostOn(br0, "server", "10.1.0.3/24")
	server.ServeWeb(80)
	server.ServeWeb(81)
	h.Sh("sysctl -qw net.bridge.bridge-nf-call-iptables=1")
	return h
}

func (n *network) shorewall(h *lab.Host, rules string) {
	lab.RequireTools(n.t, "shorewall")
	for name, text := range map[string]string{
		"zones":      "fw firewall\nmgmt ipv4\nloc ipv4\nnet ipv4\n",
		"interfaces": "?FORMAT 2\nmgmt mgmt0\nloc eth0\nnet eth1 optional\n",
		"policy":     "mgmt fw ACCEPT\nfw all ACCEPT\nnet all DROP\nall all REJECT\n",
		"rules":      "?SECTION NEW\n" + rules,
	} {
		h.WriteFile("/etc/shorewall/"+name, text, 0o644)
	}
	h.Sh(`mount -t tmpfs tmpfs /var/lib/shorewall; mkdir -p /run/lock/subsys
		sed -i 's/^STARTUP_ENABLED=.*/STARTUP_ENABLED=Yes/; s/^ROUTE_FILTER=.*/ROUTE_FILTER=Keep/' /etc/shorewall/shorewall.conf
		shorewall start`)
}

// These scenarios run the real programs that own the rules, since a plan uses their own tools.
var _ = register([]scenario{
	{
		name:  "ufw-default-deny",
		build: func(n *network) { n.guarded().UFW() },
		probe: toNeighbour, closed: []probe{otherPort, otherClient}, plan: []string{"ufw allow"},
		causes: []cause{{code: "firewall-drop", host: "server", owner: "ufw"}},
	},
	{
		name:  "ufw-deny-rule",
		build: func(n *network) { n.guarded().UFW("reject from 10.1.0.0/24") },
		probe: toNeighbour, closed: []probe{otherPort, otherClient}, plan: []string{"ufw prepend"},
		causes: []cause{{code: "firewall-reject", host: "server", owner: "ufw"}},
	},
	{
		name:  "ufw-route-ipv6",
		build: func(n *network) { n.guardedRouter().UFW() },
		probe: acrossIPv6, closed: []probe{curl("client", "-m 1 http://[fd00:2::2]:81")}, plan: []string{"ufw route allow"},
		causes: []cause{{code: "firewall-drop", host: "router", owner: "ufw"}},
	},
	{
		name: "firewalld-second-zone",
		build: func(n *network) {
			server := n.guarded()
			n.firewalld(server, "nftables")
			server.Sh("firewall-cmd --zone=internal --add-interface=eth0")
		},
		probe: toNeighbour, closed: []probe{otherPort, otherClient}, plan: []string{"--zone=internal"},
		causes: []cause{{code: "firewall-reject", host: "server", owner: "firewalld"}},
	},
	{
		name:  "firewalld-forward-nftables",
		build: func(n *network) { n.firewalld(n.guardedRouter(), "nftables") },
		probe: acrossRouter, closed: []probe{curl("client", "-m 1 http://10.2.0.2:81")}, plan: []string{"--new-policy"},
		causes: []cause{{code: "firewall-reject", host: "router", owner: "firewalld"}},
	},
	{
		name:  "firewalld-forward-iptables",
		build: func(n *network) { n.firewalld(n.guardedRouter(), "iptables") },
		probe: acrossRouter, closed: []probe{curl("client", "-m 1 http://10.2.0.2:81")}, plan: []string{"--direct"},
		causes: []cause{{code: "firewall-reject", host: "router", owner: "firewalld"}},
	},
	{
		name:  "shorewall-policy",
		build: func(n *network) { n.shorewall(n.guardedRouter(), "") },
		probe: acrossRouter, closed: []probe{curl("client", "-m 1 http://10.2.0.2:81")}, plan: []string{"shorewall reload"},
		causes: []cause{{code: "firewall-reject", host: "router", owner: "Shorewall"}},
	},
	{
		name:  "shorewall-rule",
		build: func(n *network) { n.shorewall(n.guarded(), "DROP loc fw tcp 80:81\n") },
		probe: toNeighbour, closed: []probe{otherPort, otherClient}, plan: []string{"shorewall reload"},
		causes: []cause{{code: "firewall-drop", host: "server", owner: "Shorewall"}},
	},
	{
		name: "fail2ban-ban",
		build: func(n *network) {
			lab.RequireTools(n.t, "fail2ban-client")
			server := n.guarded()
			server.WriteFile("/etc/fail2ban/jail.d/zz.local",
				"[sshd]\nenabled=false\n[web]\nenabled=true\nfilter=sshd\nport=80\n"+
					"logpath=/var/log/web\nbackend=polling\nbanaction=iptables-multiport\n", 0o644)
			server.Sh(`mount -t tmpfs tmpfs /var/lib/fail2ban; touch /var/log/web; mkdir -p /run/fail2ban; fail2ban-client start
				fail2ban-client set web banip 10.1.0.2 10.1.0.4`)
			server.Await("iptables -S f2b-web | grep -c REJECT | grep -qx 2")
		},
		probe: toNeighbour, closed: []probe{otherClient}, plan: []string{"fail2ban-client"},
		causes: []cause{{code: "firewall-reject", host: "server", owner: "fail2ban"}},
	},
	{
		name: "ebtables-port",
		build: func(n *network) {
			n.hypervisor().Sh("ebtables-nft -A FORWARD -p ip --ip-proto tcp --ip-dport 80:81 -j DROP")
		},
		probe: toNeighbour, closed: []probe{otherPort, otherClient}, plan: []string{"ebtables-nft -I"},
		causes: []cause{{code: "firewall-drop", host: "hypervisor", rule: []string{"--ip-dport 80:81"}, says: "ebtables"}},
	},
	{
		name:  "docker-cuts-bridge", // Docker's FORWARD policy reaches traffic that is only bridged
		build: func(n *network) { n.hypervisor().Docker() },
		probe: toNeighbour, alsoCured: []probe{otherPort, otherClient}, plan: []string{"-i br0 -o br0"},
		causes: []cause{{code: "firewall-drop", host: "hypervisor", owner: "Docker", rule: []string{"FORWARD", "DROP"}}},
	},
	{
		name: "docker-unpublished-port",
		build: func(n *network) {
			client, server, _ := n.pair()
			server.Docker()
			server.Container("app", "")
			client.Sh("ip route add 172.17.0.0/16 via 10.1.0.3")
		},
		probe: curl("client", "http://172.17.0.2"), plan: []string{"DOCKER-USER"},
		causes: []cause{{code: "firewall-drop", host: "server", owner: "Docker"}},
	},
	{
		name: "docker-networks-apart",
		build: func(n *network) {
			server := n.host("server")
			server.Docker()
			server.Sh("docker network create --subnet 172.20.0.0/24 front; docker network create --subnet 172.21.0.0/24 back")
			server.Container("app", "--network front")
			server.Container("db", "--network back")
		},
		probe: curl("server", "http://172.21.0.2").in("app"), plan: []string{"docker network connect back app"},
		closed: []probe{curl("server", "-m 1 http://172.20.0.2").in("db")},
		causes: []cause{{code: "firewall-drop", host: "server", owner: "Docker", says: "docker network connect"}},
	},
	{
		name: "docker-nftables-direct-access", // The rules are in the form that Docker 29 writes with its nftables back end.
		build: func(n *network) {
			client, server, _ := n.pair()
			app := server.Pod("app")
			server.Bridge("docker0", "172.17.0.1/16").PlugAt("vethapp", app, "eth0", "172.17.0.2/16")
			app.Gateway("172.17.0.1")
			app.ServeWeb(80)
			app.ServeWeb(81)
			client.Sh("ip route add 172.17.0.0/16 via 10.1.0.3")
			server.NFT(`table ip docker-bridges {
				chain filter-forward-in__docker0 { ct state established,related accept; iifname "docker0" accept; counter drop; }
				map filter-forward-in-jumps { type ifname : verdict; elements = { "docker0" : jump filter-forward-in__docker0 }; }
				chain filter-FORWARD { type filter hook forward priority filter; oifname vmap @filter-forward-in-jumps; }
				chain raw-PREROUTING { type filter hook prerouting priority raw; ip daddr 172.17.0.2 iifname != "docker0" drop; }
			}`)
		},
		probe: curl("client", "http://172.17.0.2"), closed: []probe{curl("client", "-m 1 http://172.17.0.2:81")},
		plan:   []string{"raw-PREROUTING", "filter-forward-in__docker0"},
		causes: []cause{{code: "firewall-drop", host: "server", owner: "Docker", says: "published port"}},
	},
	{
		name: "fault-on-a-bridge-with-no-address", // Only the MACs that the bridge has learned put it on the way.
		build: func(n *network) {
			n.hypervisor().Sh("ebtables-nft -A FORWARD -p ip --ip-proto tcp --ip-sport 80 -j DROP")
			n.hosts["client"].Sh("ping -c1 10.1.0.3; iptables -A OUTPUT -o eth0 -p tcp -j DROP")
		},
		probe: toNeighbour, closed: []probe{otherPort}, plan: []string{"OUTPUT", "ebtables-nft"},
		causes: []cause{{code: "firewall-drop", host: "client"}, {code: "firewall-drop", host: "hypervisor"}},
	},
	{
		name:  "reject-behind-a-bridge", // The replayed reply must not take the place of the ICMP error that was seen.
		build: func(n *network) { n.hypervisor(); n.hosts["server"].Sh("iptables -A INPUT -i eth0 -p tcp -j REJECT") },
		probe: toNeighbour, closed: []probe{otherPort, otherClient}, plan: []string{"-I INPUT"},
		causes: []cause{{code: "firewall-reject", host: "server"}},
	},
	{
		name: "forwarding-would-not-help", // The router has a wrong route, and the server would hand the packet back.
		build: func(n *network) {
			r := n.routed()
			r.router.Sh("ip route add 10.7.0.0/24 via 10.2.0.2")
			r.server.Sh("sysctl -qw net.ipv4.ip_forward=0")
		},
		probe: curl("client", "http://10.7.0.7:443"), noRepair: true,
		causes: []cause{{code: "routing-loop", host: "server", says: "Correct the route"}},
	},
	{
		name:  "syn-ack-dropped-by-client",
		build: func(n *network) { n.routed().client.Sh("iptables -A INPUT -i eth0 -p tcp -j DROP") },
		probe: curl("client", "-m 1.5 http://10.2.0.2"), plan: []string{"ESTABLISHED"},
		causes: []cause{{code: "firewall-drop", host: "client", says: "the reply"}},
	},
	{
		name: "three-faults",
		build: func(n *network) {
			router := n.guardedRouter()
			n.hosts["client"].Sh("iptables -A OUTPUT -o eth0 -p tcp -j REJECT")
			router.Sh("sysctl -qw net.ipv4.ip_forward=0")
			n.hosts["server"].Sh("iptables -A INPUT -p tcp --dport 81 -j DROP; ip route del default")
		},
		probe: acrossRouter, closed: []probe{curl("client", "-m 1 http://10.2.0.2:81")},
		plan: []string{"OUTPUT", "ip_forward", "route"},
		causes: []cause{
			{code: "firewall-reject", host: "client"}, {code: "forwarding-off", host: "router"},
			{code: "no-route", host: "server"},
		},
	},
})
