package routing

import (
	"fmt"
	"maps"
	"net/netip"
	"strings"
	"testing"
	"testing/fstest"

	"synpath/capture/host"
)

// hypervisor has guests behind virbr0, and sends what is marked 1 through a tunnel.
var hypervisor = map[string]string{
	host.LinksFile: `[
		{"ifindex":1,"ifname":"lo","flags":["LOOPBACK","UP"],"mtu":65536,
			"addr_info":[{"local":"127.0.0.1","prefixlen":8,"scope":"host"}]},
		{"ifindex":2,"ifname":"eth0","mtu":1500,"addr_info":[{"local":"10.0.0.2","prefixlen":24},
			{"local":"10.0.0.3","prefixlen":24,"secondary":true},
			{"local":"fd00::2","prefixlen":64},{"local":"2001:db8::2","prefixlen":64}]},
		{"ifindex":3,"ifname":"virbr0","mtu":1500,"linkinfo":{"info_kind":"bridge"},
			"addr_info":[{"local":"192.168.122.1","prefixlen":24}]},
		{"ifindex":4,"ifname":"vnet0","master":"virbr0","linkinfo":{"info_slave_kind":"bridge"}},
		{"ifindex":5,"ifname":"wg0","mtu":1420},
		{"ifindex":6,"ifname":"red0","master":"red","linkinfo":{"info_slave_kind":"vrf"}}]`,
	host.RoutesFile: `[
		{"dst":"default","gateway":"10.0.0.1","dev":"eth0"}, {"dst":"10.0.0.0/24","dev":"eth0"},
		{"dst":"192.168.122.0/24","dev":"virbr0"},
		{"dst":"172.16.0.0/12","gateway":"10.0.0.9","dev":"eth0","metrics":[{"mtu":1300}]}, {"dst":"198.18.0.0/15","nhid":4},
		{"dst":"default","dev":"wg0","table":"51"},
		{"type":"local","dst":"10.0.0.2","dev":"eth0","table":"local"},
		{"type":"local","dst":"192.168.122.1","dev":"virbr0","table":"local"},
		{"type":"broadcast","dst":"10.0.0.255","dev":"eth0","table":"local"},
		{"dst":"default","gateway":"fd00::1","dev":"eth0","pref":"medium"}]`,
	host.RulesFile: `[{"priority":0,"table":"local"},{"priority":9,"table":"main","suppress_prefixlen":0},
		{"priority":10,"fwmark":"0x1","fwmask":"0x1","table":"51"},{"priority":32766,"table":"main"}]`,
	host.SysctlFile: sysctls("ip_forward=1 all.rp_filter=1 all.accept_local=0") +
		sysctls("virbr0.rp_filter=0 virbr0.accept_local=0 eth0.rp_filter=0") + "net.ipv6.conf.all.forwarding=0",
}

func sysctls(settings string) (text string) {
	for setting := range strings.FieldsSeq(settings) {
		if strings.Contains(setting, ".") {
			setting = "conf." + setting
		}
		text += "net.ipv4." + setting + "\n"
	}
	return text
}

// routerWith replaces some of the hypervisor's files, and removes those that become "".
func routerWith(t *testing.T, changes map[string]string) *Router {
	t.Helper()
	files, dir := maps.Clone(hypervisor), fstest.MapFS{}
	maps.Copy(files, changes)
	for name, content := range files {
		if content != "" {
			dir[name] = &fstest.MapFile{Data: []byte(content)}
		}
	}
	state, notices := host.Read(dir)
	if notices != nil {
		t.Fatal(notices)
	}
	return New(state)
}

func arriving(in, src, dst string) Packet {
	source, _ := netip.ParseAddr(src)
	return Packet{In: in, Src: source, Dst: netip.MustParseAddr(dst), MarkKnown: WholeMark}
}

func unknownMark(p Packet) Packet {
	p.MarkKnown = 0
	return p
}

func TestRoute(t *testing.T) {
	const mainOnly = `[{"dst":"10.0.0.0/24","dev":"eth0"},{"dst":"192.168.122.0/24","dev":"virbr0"}]`
	type files = map[string]string
	for _, test := range []struct {
		name    string
		changes files
		packet  Packet
		want    string
	}{
		{"a port stands for its bridge", nil, arriving("vnet0", "192.168.122.9", "8.8.8.8"),
			"send [{eth0 10.0.0.1 10.0.0.2 1500}]"},
		{"a route's MTU", nil, arriving("", "", "172.16.0.1"), "send [{eth0 10.0.0.9 10.0.0.2 1300}]"},
		{"an IPv6 source of the same kind", nil, arriving("", "", "2001:db8:9::1"), "send [{eth0 fd00::1 2001:db8::2 1500}]"},
		{"strict rp_filter", nil, arriving("vnet0", "10.244.2.2", "192.168.122.1"),
			"rp_filter it arrived on virbr0, and the route back to 10.244.2.2 is default via 10.0.0.1 dev eth0 " +
				"net.ipv4.conf.all.rp_filter"},
		{"loose on the link outweighs strict on all", files{host.SysctlFile: sysctls("all.rp_filter=1 virbr0.rp_filter=2")},
			arriving("vnet0", "10.244.2.2", "192.168.122.1"), "local"},
		{"rp_filter not saved", files{host.SysctlFile: ""}, arriving("vnet0", "10.244.2.2", "192.168.122.1"),
			"undecided net.ipv4.conf.virbr0.rp_filter was not saved"},
		{"rp_filter not saved, and of no account", files{host.SysctlFile: ""},
			arriving("vnet0", "192.168.122.9", "192.168.122.1"), "local"},
		{"the host's own source", nil, arriving("vnet0", "10.0.0.2", "192.168.122.7"),
			"martian its source 10.0.0.2 is the host's own net.ipv4.conf.virbr0.accept_local"},
		{"loopback from outside", files{host.SysctlFile: sysctls("all.route_localnet=0 eth0.route_localnet=0")},
			arriving("eth0", "10.0.0.7", "127.0.0.1"),
			"martian a loopback address may not arrive on eth0 net.ipv4.conf.eth0.route_localnet"},
		{"forwarding off on one link", files{host.SysctlFile: sysctls("ip_forward=1 virbr0.forwarding=0")},
			arriving("vnet0", "192.168.122.9", "8.8.8.8"),
			"forwarding off net.ipv4.conf.virbr0.forwarding is 0 net.ipv4.conf.virbr0.forwarding"},
		{"IPv6 forwarding off", nil, arriving("virbr0", "fd01::2", "fd02::2"),
			"forwarding off net.ipv6.conf.all.forwarding is 0 net.ipv6.conf.all.forwarding"},
		{"an unknown mark that matters", nil, unknownMark(arriving("", "", "8.8.8.8")),
			"undecided the policy rule 10: from all fwmark 0x1/0x1 lookup 51 depends on the packet's mark"},
		{"an unknown mark that does not", nil, unknownMark(arriving("", "", "10.0.0.7")),
			"send [{eth0 invalid IP 10.0.0.2 1500}]"},
		{"a selector that is not understood",
			files{host.RulesFile: `[{"priority":1,"flowlabel":"0x5","action":"prohibit"},{"priority":2,"table":"main"}]`},
			arriving("", "", "8.8.8.8"),
			"undecided the policy rule 1: from all flowlabel 0x5 prohibit depends on the packet's flowlabel 0x5"},
		{"a nexthop object", nil, arriving("", "", "198.18.0.1"),
			"undecided the next hop of the route 198.18.0.0/15 was not saved"},
		{"a VRF", nil, arriving("red0", "10.9.9.9", "8.8.8.8"), "undecided red0 belongs to red (vrf), which is not followed"},
		{"no routes saved", files{host.RoutesFile: ""}, arriving("", "", "8.8.8.8"), "undecided its routes were not saved"},
		{"no rules saved for several tables", files{host.RulesFile: ""}, arriving("", "", "8.8.8.8"),
			"undecided it has several routing tables, and its policy rules were not saved"},
		{"only the main table saved", files{host.RoutesFile: mainOnly, host.RulesFile: ""}, arriving("", "", "8.8.8.8"),
			"no route there is no route to 8.8.8.8"},
		{"only the main table saved, local", files{host.RoutesFile: mainOnly}, arriving("eth0", "10.0.0.7", "10.0.0.3"), "local"},
		{"only the main table saved, IPv6", files{host.RoutesFile: mainOnly}, arriving("", "", "fd09::1"),
			"undecided its routes were not saved"},
	} {
		t.Run(test.name, func(t *testing.T) {
			d := routerWith(t, test.changes).Route(test.packet)
			text := strings.ReplaceAll(fmt.Sprintln(d.Verdict, d.Reason, d.Sysctl, d.Hops), "[]", "")
			got := strings.Join(strings.Fields(text), " ")
			if got != test.want {
				t.Errorf("got  %s\nwant %s", got, test.want)
			}
		})
	}
}

func TestWithoutState(t *testing.T) {
	router, p := New(nil), arriving("", "", "10.0.0.1")
	if d, kind := router.Route(p), router.AddrType(p.Dst, ""); d.Verdict != Undecided || kind != "" {
		t.Errorf("got %v and %q", d.Verdict, kind)
	}
}

func TestAddrType(t *testing.T) {
	router := routerWith(t, nil)
	for question, want := range map[[2]string]string{
		{"10.0.0.2", ""}: "local", {"10.0.0.2", "eth0"}: "local", {"10.0.0.2", "virbr0"}: "unicast", {"10.0.0.7", ""}: "unicast",
		{"10.0.0.255", ""}: "broadcast", {"224.0.0.1", ""}: "multicast", {"fd00::2", ""}: "local",
	} {
		if got := router.AddrType(netip.MustParseAddr(question[0]), question[1]); got != want {
			t.Errorf("%v: got %s, want %s", question, got, want)
		}
	}
}

func TestMasquerade(t *testing.T) {
	router := routerWith(t, nil)
	sources := map[string]string{"virbr0": "192.168.122.1", "eth0": "10.0.0.2", "wg0": "10.0.0.2", "gone": "invalid IP"}
	for iface, want := range sources {
		if got := router.Masquerade(Hop{Iface: iface}, netip.MustParseAddr("10.244.2.2")); got.String() != want {
			t.Errorf("%s: got %s, want %s", iface, got, want)
		}
	}
}

func FuzzRoute(f *testing.F) {
	f.Add(hypervisor[host.LinksFile], hypervisor[host.RoutesFile], hypervisor[host.RulesFile])
	f.Fuzz(func(t *testing.T, links, routes, rules string) {
		state, _ := host.Read(fstest.MapFS{
			host.LinksFile: {Data: []byte(links)}, host.RoutesFile: {Data: []byte(routes)},
			host.RulesFile: {Data: []byte(rules)}, host.Rules6File: {Data: []byte(rules)},
		})
		router := New(state)
		for _, p := range []Packet{
			unknownMark(arriving("vnet0", "10.0.0.2", "172.16.0.1")), arriving("", "", "10.0.0.7"),
			arriving("eth0", "fd00::1", "fd01::1"),
		} {
			d := router.Route(p)
			needsReason := d.Verdict == Undecided || d.Verdict.Drops()
			if d.Verdict == Send && len(d.Hops) == 0 || needsReason && d.Reason.IsZero() {
				t.Errorf("%+v gave %+v", p, d)
			}
		}
	})
}

func TestAlternatives(t *testing.T) {
	router := routerWith(t, nil)
	for mark, want := range map[uint32]string{
		0: "false: default dev wg0 table 51 by 10: from all fwmark 0x1/0x1 lookup 51",
		1: "true: default via 10.0.0.1 dev eth0 by 32766: from all lookup main",
	} {
		p := arriving("", "", "8.8.8.8")
		p.Mark = mark
		chosen := router.Route(p)
		got := fmt.Sprint(chosen.ByPolicy(), ":")
		for _, d := range router.Alternatives(p, &chosen) {
			got += fmt.Sprint(" ", d.Route, " by ", d.Rule)
		}
		if got != want {
			t.Errorf("with mark %d, got %q, want %q", mark, got, want)
		}
	}
}
