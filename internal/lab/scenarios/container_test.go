package scenarios

import (
	"strings"
	"testing"

	"synpath/internal/lab"
)

// pods builds
//
//	client 10.1.0.2 ── lan ── 10.1.0.3 server ── cni0 10.88.0.1 ─┬─ 10.88.0.2 a
//	                                                             └─ 10.88.0.3 b :80
func (n *network) pods() (server, a, b *lab.Host) {
	client, server, _ := n.pair()
	client.Sh("ip route add 10.88.0.0/24 via 10.1.0.3")
	bridge := server.Bridge("cni0", "10.88.0.1/24")
	a, b = server.Pod("a"), server.Pod("b")
	bridge.PlugAt("vetha", a, "eth0", "10.88.0.2/24")
	bridge.PlugAt("vethb", b, "eth0", "10.88.0.3/24")
	a.Gateway("10.88.0.1")
	b.Gateway("10.88.0.1")
	b.ServeWeb(80)
	n.hosts["a"], n.hosts["b"] = a, b
	return server, a, b
}

// sublink gives the server of a pair a namespace "child", at 10.1.0.53 on a macvlan or ipvlan link.
func (n *network) sublink(kind string) *lab.Host {
	_, server, _ := n.pair()
	child := server.Pod("child")
	if result := server.Run("sh", "-c", "ip link add name lan0 link eth0 netns child type "+kind); result.Status != 0 {
		n.t.Skipf("the kernel has no such link: %v", result)
	}
	child.Sh("ip addr add 10.1.0.53/24 dev lan0; ip link set lan0 up")
	child.ServeWeb(80)
	return child
}

// waitsForARP outlasts the three seconds after which the kernel gives a neighbour up.
func waitsForARP(host, url string) probe {
	return probe{host: host, command: "curl -sSf -o /dev/null -m 4 " + url}
}

// In these the fault is inside a pod's or a container's own network namespace.
var _ = register([]scenario{
	{
		name: "rule-inside-pod", quick: true,
		build: func(n *network) {
			_, _, b := n.pods()
			b.Sh("iptables -A INPUT -p tcp -j DROP; iptables -A OUTPUT -p tcp -j DROP")
		},
		probe: curl("client", "http://10.88.0.3"), outcome: "no_reply",
		causes: []cause{{code: "firewall-drop", host: "server", rule: []string{"INPUT"}, says: "namespace b"}},
		plan:   []string{"ip netns exec b"}, alsoTrue: []string{"firewall-drop"},
	},
	{
		name: "promiscuous-bridge",
		build: func(n *network) {
			server, _, b := n.pods()
			server.Sh("ip link set cni0 promisc on")
			b.Sh("iptables -A INPUT -p tcp -j DROP")
		},
		probe: curl("server", "http://10.88.0.3").in("a"), outcome: "no_reply",
		causes: []cause{{code: "firewall-drop", host: "server", says: "hands the request to namespace b"}},
		plan:   []string{"ip netns exec b"},
	},
	{
		name:  "pod-has-no-route-back",
		build: func(n *network) { _, _, b := n.pods(); b.Sh("ip route del default") },
		probe: curl("client", "http://10.88.0.3"), outcome: "no_reply",
		causes: []cause{{code: "no-route", host: "server", says: "b on server has no route to 10.1.0.2"}},
		plan:   []string{"ip netns exec b ip route"},
	},
	{
		name: "sidecar-is-not-up", quick: true,
		build: func(n *network) {
			_, a, _ := n.pods()
			a.Sh("iptables -t nat -A OUTPUT -p tcp -j REDIRECT --to-ports 15001")
		},
		probe: curl("server", "http://10.88.0.3").in("a"), outcome: "refused",
		causes: []cause{{code: "port-closed", host: "server", rule: []string{"REDIRECT", "15001"}, says: "sidecar"}},
		repair: func(n *network) { n.hosts["a"].ServeWeb(15001) },
	},
	{
		name: "servers-sidecar-is-not-up",
		build: func(n *network) {
			_, _, b := n.pods()
			b.Sh("iptables -t nat -A PREROUTING -p tcp -j REDIRECT --to-ports 15006")
		},
		probe: curl("client", "http://10.88.0.3"), outcome: "refused",
		causes: []cause{{code: "port-closed", host: "server", rule: []string{"REDIRECT", "15006"}, says: "listens on port 80"}},
		repair: func(n *network) { n.hosts["b"].ServeWeb(15006) },
	},
	{
		name:  "macvlan-from-its-host",
		build: func(n *network) { n.sublink("macvlan mode bridge") },
		probe: waitsForARP("server", "http://10.1.0.53"), outcome: "rejected",
		causes: []cause{{code: "macvlan-parent", host: "server"}}, plan: []string{"type macvlan"},
	},
	{
		name:  "macvlan-to-its-host",
		build: func(n *network) { n.sublink("macvlan mode bridge") },
		probe: waitsForARP("server", "http://10.1.0.3").in("child"), outcome: "rejected",
		causes: []cause{{code: "macvlan-parent", host: "server"}}, plan: []string{"type macvlan"},
	},
	{
		name:  "rule-behind-macvlan",
		build: func(n *network) { n.sublink("macvlan mode bridge").Sh("iptables -A INPUT -p tcp -j DROP") },
		probe: curl("client", "http://10.1.0.53"), outcome: "no_reply",
		causes: []cause{{code: "firewall-drop", host: "server", says: "namespace child"}}, plan: []string{"ip netns exec child"},
	},
	{
		name: "closed-port-behind-ipvlan",
		build: func(n *network) {
			n.hosts["child"] = n.sublink("ipvlan mode l2")
			n.hosts["server"].Sh("iptables -P FORWARD DROP") // It never sees the child's packets.
		},
		probe: curl("client", "http://10.1.0.53:81"), outcome: "refused",
		causes: []cause{{code: "port-closed", host: "server", says: "listens on port 80"}},
		repair: func(n *network) { n.hosts["child"].ServeWeb(81) },
	},
})

// TestDockersContainers has all its cases share one dockerd, which takes seconds to start.
func TestDockersContainers(t *testing.T) {
	lab.Long(t)
	t.Parallel()
	n := newNetwork(t)
	client, server, _ := n.pair()
	client.ServeWeb(80)
	server.Docker()
	server.Sh(`docker network create front; docker network create back; docker network create --internal inside
		docker run -d --name app --network front -e TOKEN=hunter2 -l key=hunter2 busybox sleep 600
		docker run -d --name cut --network inside busybox sleep 600
		docker run -d --name db --network back -p 127.0.0.1:8082:80 -p 8083:8000 busybox httpd -f -h /www
		docker run -d --name loop --network back -p 8081:80 busybox httpd -f -p 127.0.0.1:80 -h /www`)
	db := strings.TrimSpace(server.Sh("docker inspect -f '{{.NetworkSettings.Networks.back.IPAddress}}' db"))
	server.Await("curl -s http://" + db)
	n.workstation.SSH(n.captured...)
	in := func(container string) []string { return []string{"--container", container} }
	closed := func(says string) []cause { return []cause{{code: "port-closed", host: "server", says: says}} }
	apart := []cause{{code: "firewall-drop", host: "server", owner: "Docker", says: "container db is on network back"}}

	for _, s := range []scenario{
		{name: "by name", probe: curl("server", "http://db"), flags: in("loop"), outcome: "ok"},
		{name: "own loopback", probe: curl("client", "http://10.1.0.3:8081"), causes: closed("127.0.0.1:80 (httpd)")},
		{name: "other port", probe: curl("client", "http://10.1.0.3:8083"), causes: closed("-p 8083:80")},
		{name: "published on loopback", probe: curl("client", "http://10.1.0.3:8082"), causes: closed("on 127.0.0.1 only")},
		{name: "host's port", probe: curl("server", "http://db:8083"), flags: in("loop"),
			causes: closed("publishes on its host")},
		{name: "localhost", probe: curl("server", "http://localhost"), flags: in("app"), causes: closed("host-gateway")},
		{
			name: "internal", probe: curl("server", "http://10.1.0.2"), flags: in("cut"),
			causes: []cause{{code: "firewall-drop", host: "server", says: "internal network inside"}},
		},
		{
			name: "name on another network", probe: curl("server", "http://db"), flags: in("app"),
			causes: []cause{{code: "dns-error", host: "server", says: "container db is on network back"}},
		},
		{
			name: "docker exec", probe: probe{host: "server", command: "sudo docker exec app busybox nc -w 2 " + db + " 80"},
			causes: apart, plan: []string{"docker network connect back app"},
		},
	} {
		t.Log(s.name)
		r := n.trace(s)
		s.check(t, r)
		if found := n.workstation.Run("grep", "-r", "hunter2", n.lastTrace()); found.Status != 1 {
			t.Errorf("the folder holds a container's environment or labels: %v", found)
		}
		for _, step := range r.Plan {
			n.hostOf(step).Sh(step.Command)
			cured := scenario{probe: s.probe, flags: s.flags, outcome: "ok"}
			cured.check(t, n.trace(cured))
			n.hostOf(step).Sh(step.Undo)
		}
	}
}
