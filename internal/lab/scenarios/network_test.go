package scenarios

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"synpath/internal/lab"
)

// A network is the hosts of one scenario. Each host that synpath captures on also has an interface, mgmt0, to the
// workstation, so that no fault cuts ssh off.
type network struct {
	*lab.Lab
	t           *testing.T
	workstation *lab.Host
	management  *lab.Bridge
	captured    []*lab.Host
	hosts       map[string]*lab.Host // with pods and switches
	synpath     string               // the program that trace runs
	traces      int
}

func newNetwork(t *testing.T) *network {
	t.Helper()
	l := lab.New(t, "curl", "dig", "ping", "iptables", "nft", "ethtool", "conntrack")
	n := &network{Lab: l, t: t, hosts: map[string]*lab.Host{}}
	n.workstation = n.Workstation("desk")
	n.management = n.workstation.Bridge("mgmt", "192.0.2.254/24")
	return n
}

// host adds a host that synpath captures on.
func (n *network) host(name string) *lab.Host {
	h := n.Host(name)
	n.hosts[name], n.captured = h, append(n.captured, h)
	n.management.Plug(h, "mgmt0", fmt.Sprintf("192.0.2.%d/24", len(n.captured)))
	return h
}

// segment adds a switch, on which synpath does not capture.
func (n *network) segment(name string) *lab.Bridge {
	b := n.Switch(name)
	n.hosts[name] = b.Host
	return b
}

// hostOn adds a host whose eth0 is on a bridge.
func (n *network) hostOn(b *lab.Bridge, name string, prefixes ...string) *lab.Host {
	h := n.host(name)
	b.PlugAt("to-"+name, h, "eth0", prefixes...)
	return h
}

// pair builds
//
//	client 10.1.0.2 ── lan ── 10.1.0.3 server :80
func (n *network) pair() (client, server *lab.Host, lan *lab.Bridge) {
	lan = n.segment("lan")
	client, server = n.hostOn(lan, "client", "10.1.0.2/24"), n.hostOn(lan, "server", "10.1.0.3/24")
	server.ServeWeb(80)
	return client, server, lan
}

// routed builds
//
//	client 10.1.0.2  ── lan ──  10.1.0.1 router 10.2.0.1  ── wan ──  10.2.0.2 server :80
//	      fd00:1::2            fd00:1::1        fd00:2::1           fd00:2::2
func (n *network) routed() (r routedNetwork) {
	r.lan, r.wan = n.segment("lan"), n.segment("wan")
	r.client = n.hostOn(r.lan, "client", "10.1.0.2/24", "fd00:1::2/64")
	r.router = n.hostOn(r.lan, "router", "10.1.0.1/24", "fd00:1::1/64")
	r.server = n.hostOn(r.wan, "server", "10.2.0.2/24", "fd00:2::2/64")
	r.wan.PlugAt("to-router", r.router, "eth1", "10.2.0.1/24", "fd00:2::1/64")
	r.router.Sh("sysctl -qw net.ipv6.conf.all.forwarding=1")
	r.client.Sh("ip route add default via 10.1.0.1; ip route add default via fd00:1::1")
	r.server.Sh("ip route add default via 10.2.0.1; ip route add default via fd00:2::1")
	r.server.ServeWeb(80)
	return r
}

type routedNetwork struct {
	client, router, server *lab.Host
	lan, wan               *lab.Bridge
}

// loadRules gives a host the iptables rules that the real programs wrote on its namesake in a recorded case.
func (n *network) loadRules(h *lab.Host, recording string) {
	n.t.Helper()
	rules, err := os.ReadFile(filepath.Join(casePath(n.t, recording), h.Name, "iptables-save.txt"))
	if err != nil {
		n.t.Fatal(err)
	}
	// nfacct matches always hold, but load only once kube-proxy has made their counters.
	h.Feed(regexp.MustCompile(`-m nfacct --nfacct-name +\S+ `).ReplaceAllString(string(rules), ""), "iptables-restore")
}

func casePath(t *testing.T, name string) string {
	t.Helper()
	return filepath.Join(lab.Root(t), "testdata", "pcaps", name)
}

// firewalld starts the real firewalld, with its public zone and no forwarding within the zone, as before version 1.0.
func (n *network) firewalld(h *lab.Host, backend string, ports ...string) {
	n.t.Helper()
	lab.RequireTools(n.t, "firewalld", "dbus-daemon")
	zone := `<zone><service name="ssh"/>`
	for _, port := range ports {
		zone += fmt.Sprintf(`<port port=%q protocol=%q/>`, filepath.Dir(port), filepath.Base(port))
	}
	h.WriteFile("/etc/firewalld/zones/public.xml", zone+"</zone>", 0o644)
	h.WriteFile("/etc/firewalld/firewalld.conf", "DefaultZone=public\nIPv6_rpfilter=no\nFirewallBackend="+backend+"\n", 0o644)
	h.Sh("mkdir -p /run/dbus; dbus-daemon --system --fork")
	h.Start("firewalld", "--nofork", "--nopid")
	h.Await("firewall-cmd --state")
}
