package scenarios

import (
	"io"
	"net"
	"strings"

	"golang.org/x/net/dns/dnsmessage"

	"synpath/internal/lab"
)

// In these the handshake works, or the fault lies around it: resets, silence, loss and DNS answers.
var _ = register([]scenario{
	{
		name: "nat-forgets-idle-connection", quick: true,
		build: func(n *network) {
			r := n.idlePool()
			r.router.Sh("sysctl -qw net.netfilter.nf_conntrack_tcp_timeout_established=1 " +
				"net.netfilter.nf_conntrack_tcp_loose=0; " +
				"iptables -A FORWARD -m conntrack --ctstate INVALID -j DROP; iptables -t raw -A PREROUTING -i mgmt0 -j NOTRACK")
		},
		probe: script, outcome: "stalled", plan: []string{"nf_conntrack_tcp_timeout_established"},
		causes: []cause{{code: "conntrack-expired", host: "router", says: "for 1 s"}},
	},
	{name: "idle-pool-healthy", build: func(n *network) { n.idlePool() }, probe: script, outcome: "ok"},
	{
		name: "server-never-reads",
		build: func(n *network) {
			_, server, _ := n.pair()
			server.Listen(7000)
		},
		probe: curl("client", "http://10.1.0.3:7000"), outcome: "ok", noRepair: true,
		causes: []cause{{code: "server-silent", host: "server", says: "has not accepted"}},
	},
	{
		name: "server-closes-without-answer",
		build: func(n *network) {
			_, server, _ := n.pair()
			serve(server, 7000, func(c net.Conn) { _, _ = c.Read(make([]byte, 4096)) })
		},
		probe: curl("client", "http://10.1.0.3:7000"), outcome: "ok", noRepair: true,
		causes: []cause{{code: "server-silent", host: "server", says: "closes the connection"}},
	},
	{
		name: "one-way-protocols-healthy",
		build: func(n *network) {
			client, server, _ := n.pair()
			serve(server, 2003, func(c net.Conn) { _, _ = io.Copy(io.Discard, c) })
			server.ListenUDP(9999)
			writeScript(client, "exec 3>/dev/tcp/10.1.0.3/2003; echo a 1 >&3; echo b 1 >/dev/udp/10.1.0.3/9999; sleep 1.5")
		},
		probe: script,
	},
	{
		name: "accept-queue-full",
		build: func(n *network) {
			client, server, _ := n.pair()
			server.Sh("sysctl -qw net.core.somaxconn=1")
			server.Start("nc", "-dl", "7000")
			server.Await("ss -Hltn sport = :7000 | grep -q .")
			client.Start("bash", "-c", "for fd in 3 4 5; do eval \"exec $fd<>/dev/tcp/10.1.0.3/7000\"; done; sleep 99")
			server.Await("ss -Hltn sport = :7000 | grep -q 'LISTEN *2 '")
		},
		probe: curl("client", "http://10.1.0.3:7000"), outcome: "no_reply", noRepair: true,
		causes: []cause{{code: "accept-queue-full", host: "server", says: "somaxconn"}},
	},
	{
		name: "client-has-no-free-port",
		build: func(n *network) {
			client, server, _ := n.pair()
			client.Sh("sysctl -qw net.ipv4.ip_local_port_range='40000 40001'")
			client.Start("bash", "-c", "exec 3<>/dev/tcp/10.1.0.3/80 4<>/dev/tcp/10.1.0.3/80; sleep 99")
			server.Await("test $(ss -Htn sport = :80 | wc -l) = 2")
		},
		probe: curl("client", "http://10.1.0.3"), plan: []string{"ip_local_port_range"},
		causes: []cause{{code: "ports-exhausted", host: "client"}},
	},
	{
		name: "syn-rate-limit",
		build: func(n *network) {
			client, server, _ := n.pair()
			server.Sh("iptables -A INPUT -p tcp --dport 80 --syn -m limit --limit 2/s --limit-burst 1 -j ACCEPT; " +
				"iptables -A INPUT -p tcp --dport 80 --syn -j DROP")
			writeScript(client, "curl -s -H Connection:close 'http://10.1.0.3/[1-4]'")
		},
		probe: script, outcome: "ok", repair: func(n *network) { n.hosts["server"].Sh("iptables -F INPUT") },
		causes: []cause{{code: "packet-loss", host: "server", rule: []string{"DROP"}, says: "rate limit"}},
	},
	{
		name: "pings-lost-on-router",
		build: func(n *network) {
			n.routed().router.Sh("iptables -A FORWARD -p icmp --icmp-type 8 -m statistic --mode nth --every 3 --packet 1 -j DROP")
		},
		probe: probe{host: "client", command: "ping -c 7 -i 0.2 10.2.0.2"}, outcome: "ok",
		repair: func(n *network) { n.hosts["router"].Sh("iptables -F FORWARD") },
		causes: []cause{{code: "packet-loss", host: "router", rule: []string{"statistic"}, says: "2 of 7 pings"}},
	},
	{
		name: "name-does-not-exist", build: func(n *network) { n.searchList() },
		probe: curl("client", "http://missing"), outcome: "ok", noRepair: true,
		causes: []cause{{code: "dns-error", host: "server", says: "missing.b.test"}},
	},
	{name: "search-list-healthy", quick: true, build: func(n *network) { n.searchList() }, probe: curl("client", "http://web"),
		outcome: "ok"},
	{
		name: "first-name-server-dead",
		build: func(n *network) {
			client, server, _ := n.pair()
			server.ServeDNS("10.1.0.3")
			server.Sh("ip addr add 10.1.0.53/24 dev eth0; iptables -A INPUT -d 10.1.0.53 -j DROP")
			client.WriteFile("/etc/resolv.conf", "nameserver 10.1.0.53\nnameserver 10.1.0.3\n", 0o644)
		},
		probe:  probe{host: "client", command: "curl -4sS http://web.test"},
		repair: func(n *network) { n.hosts["client"].WriteFile("/etc/resolv.conf", "nameserver 10.1.0.3\n", 0o644) },
		causes: []cause{{code: "firewall-drop", host: "server", says: "the look-up took 5"}},
	},
	{
		name: "ipv6-refused-healthy",
		build: func(n *network) {
			r := n.routed()
			r.server.Sh("ip6tables -A INPUT -p tcp --dport 80 -j REJECT --reject-with tcp-reset")
		},
		probe: curl("client", "--resolve web:80:[fd00:2::2],10.2.0.2 http://web"),
	},
	{
		name: "proxy-backend-on-loopback-down",
		build: func(n *network) {
			_, server, _ := n.pair()
			lab.RequireTools(n.t, "haproxy")
			server.WriteFile("/etc/proxy.cfg", "global\n maxconn 50\nlisten a\n mode http\n retries 0\n timeout connect 5s\n"+
				" timeout client 5s\n timeout server 5s\n bind :8080\n server s 127.0.0.1:3000\n", 0o644)
			server.Start("haproxy", "-db", "-f", "/etc/proxy.cfg")
			server.Await("ss -Hltn sport = :8080 | grep -q .")
		},
		probe: curl("client", "http://10.1.0.3:8080"), repair: func(n *network) { n.hosts["server"].ServeWeb(3000) },
		causes: []cause{{code: "port-closed", host: "server", says: "3000"}},
	},
})

// script runs what writeScript gave the client.
var script = probe{host: "client", command: "bash -e /etc/probe.sh"}

func writeScript(client *lab.Host, text string) { client.WriteFile("/etc/probe.sh", text, 0o644) }

// serve handles each connection to a port, and then closes it.
func serve(h *lab.Host, port int, handle func(net.Conn)) {
	listener := h.Listen(port)
	go func() {
		for c, err := listener.Accept(); err == nil; c, err = listener.Accept() {
			go func() {
				defer c.Close()
				handle(c)
			}()
		}
	}()
}

// idlePool has a client behind a NAT use one connection twice, with a pause between.
func (n *network) idlePool() routedNetwork {
	r := n.routed()
	r.router.Sh("iptables -t nat -A POSTROUTING -o eth1 -j MASQUERADE")
	serve(r.server, 7000, func(c net.Conn) { _, _ = io.Copy(c, c) })
	writeScript(r.client, "exec 3<>/dev/tcp/10.2.0.2/7000; echo one >&3; read -t 2 <&3; sleep 2; echo two >&3; read -t 2 <&3")
	return r
}

// searchList gives the client two search domains, and a server that knows only web.b.test.
func (n *network) searchList() {
	client, server, _ := n.pair()
	client.WriteFile("/etc/resolv.conf", "nameserver 10.1.0.3\nsearch a.test b.test\n", 0o644)
	conn := server.ListenUDP(53)
	go func() {
		for buffer := make([]byte, 1500); ; {
			size, from, err := conn.ReadFrom(buffer)
			var m dnsmessage.Message
			if err != nil || m.Unpack(buffer[:size]) != nil {
				return
			}
			q := m.Questions[0]
			m.Response, m.RecursionAvailable, m.Additionals = true, true, nil
			if !strings.HasPrefix(q.Name.String(), "web.b.") {
				m.RCode = dnsmessage.RCodeNameError
			} else if q.Type == dnsmessage.TypeA {
				header := dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}
				m.Answers = []dnsmessage.Resource{{Header: header, Body: &dnsmessage.AResource{A: [4]byte{10, 1, 0, 3}}}}
			}
			if answer, err := m.Pack(); err == nil {
				_, _ = conn.WriteTo(answer, from)
			}
		}
	}()
}
