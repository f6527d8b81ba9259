package scenarios

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"synpath/internal/lab"
)

var (
	randomNetworks = flag.Int("networks", 6, "the `number` of random networks")
	firstSeed      = flag.Uint64("seed", 1, "the seed of the first random network")
)

// TestPlansCureRandomNetworks builds random networks with one to three faults. Every plan that synpath prints must keep
// all its promises on the real kernel, and nearly every network must get one.
func TestPlansCureRandomNetworks(t *testing.T) {
	lab.Long(t)
	t.Parallel()
	var built, planned atomic.Int32
	t.Cleanup(func() {
		t.Logf("%d of %d networks got a plan", planned.Load(), built.Load())
		if missing := built.Load() - planned.Load(); missing > max(1, built.Load()/10) {
			t.Errorf("%d networks got no plan", missing)
		}
	})
	for i := range uint64(*randomNetworks) {
		t.Run(fmt.Sprint("seed-", *firstSeed+i), func(t *testing.T) {
			t.Parallel()
			g := &generator{Rand: rand.New(rand.NewPCG(*firstSeed+i, 0)), network: newNetwork(t)}
			s := g.build()
			built.Add(1)
			if r := g.trace(s); len(r.Plan) == 0 {
				t.Logf("no plan\n%v", r)
			} else {
				planned.Add(1)
				g.followPlan(s, r, nil)
			}
		})
	}
}

// A generator builds a line of hosts: a client, up to three routers, and a server. A hypervisor may bridge the last link.
// The web server may be in a container, behind a published port.
type generator struct {
	*rand.Rand
	*network
	v6        bool
	line      []*lab.Host
	bridge    *lab.Host // or nil
	container bool
	tools     map[*lab.Host]string // each host's firewall tool
}

func pick[T any](g *generator, choices ...T) T { return choices[g.IntN(len(choices))] }

// addr returns an address on the link between the hosts link and link+1. They have the numbers 1 and 2 on it.
func (g *generator) addr(link, number int) string {
	if g.v6 {
		return fmt.Sprintf("fd00:%d::%d", link+1, number)
	}
	return fmt.Sprintf("10.%d.0.%d", link+1, number)
}

func (g *generator) byVersion(v4, v6 string) string {
	if g.v6 {
		return v6
	}
	return v4
}

func (g *generator) subnet(link int) string { return g.addr(link, 0) + g.byVersion("/24", "/64") }

func (g *generator) build() scenario {
	g.v6, g.container, g.tools = g.IntN(4) == 0, g.IntN(4) == 0, map[*lab.Host]string{}
	g.buildLine()
	last := len(g.line) - 1
	server, web := g.line[last], g.line[last]
	if g.container {
		web = server.Pod("app")
		length := g.byVersion("/24", "/64")
		server.Bridge("cni0", g.addr(8, 1)+length).PlugAt("vethapp", web, "eth0", g.addr(8, 2)+length)
		web.Gateway(g.addr(8, 1))
		g.sh(server, "%s -t nat -A PREROUTING -i west -p tcp --dport 80:81 -j DNAT --to %s", g.iptables(server), g.addr(8, 2))
	}
	web.ServeWeb(80)
	web.ServeWeb(81)
	if last > 1 && g.IntN(3) == 0 {
		g.sh(g.line[1], "%s -t nat -A POSTROUTING -o east -j MASQUERADE", g.iptables(g.line[1]))
	}

	// The first host after the client keeps out a second port and a second client on purpose.
	g.addRule(g.line[1], g.hookOf(1), "west", "", "dport 81", "drop")
	g.addRule(g.line[1], g.hookOf(1), "west", g.addr(0, 9), "dport 80", "drop")
	url := "http://" + g.byVersion(g.addr(last-1, 2), "["+g.addr(last-1, 2)+"]")
	s := scenario{
		probe:  curl("client", "-m 1.5 "+url),
		closed: []probe{curl("client", "-m 0.5 "+url+":81"), curl("client", "-m 0.5 --interface "+g.addr(0, 9)+" "+url)},
	}
	g.workstation.SSH(g.captured...)
	if result := g.try(s.probe); result.Status != 0 {
		g.t.Fatalf("the network does not work even without a fault: %v", result)
	}
	stillWorks := func() bool { return g.run(curl("client", "-m 0.5 "+url)).Status == 0 }
	for faults := 1 + g.IntN(3); faults > 0 || stillWorks(); faults-- {
		for !pick(g, g.dropRequest, g.dropRequest, g.dropReply, g.denyByDefault, g.stopForwarding, g.breakRoute,
			g.dropOnBridge)() {
			continue // That kind of fault does not fit this network.
		}
	}
	return s
}

func (g *generator) buildLine() {
	names := slices.Concat([]string{"client"}, []string{"r1", "r2", "r3"}[:pick(g, 0, 1, 1, 2, 2, 3)], []string{"server"})
	for _, name := range names {
		g.line = append(g.line, g.host(name))
	}
	last, length := len(names)-1, g.byVersion("/24", "/64")
	for link := range last {
		west, east := g.line[link], g.line[link+1]
		if link == last-1 && g.IntN(4) == 0 {
			g.bridge = g.host("hypervisor")
			br0 := g.bridge.Bridge("br0")
			br0.PlugAt("uplink", west, "east")
			br0.PlugAt("vnet0", east, "west")
			g.bridge.Sh("sysctl -qw net.bridge.bridge-nf-call-ip{,6}tables=1")
		} else {
			lab.Cable(west, "east", east, "west")
		}
		west.Address("east", g.addr(link, 1)+length)
		east.Address("west", g.addr(link, 2)+length)
	}
	g.line[0].Address("east", g.addr(0, 9)+length+g.byVersion("", " preferred_lft 0"))
	for i, h := range g.line {
		script := "sysctl -qw net.ipv6.conf.all.forwarding=1"
		for link := range last {
			if link < i-1 {
				script += fmt.Sprintf("; ip route add %s via %s", g.subnet(link), g.addr(i-1, 1))
			} else if link > i {
				script += fmt.Sprintf("; ip route add %s via %s", g.subnet(link), g.addr(i, 2))
			}
		}
		h.Sh(script)
	}
}

// sh runs a command and logs it, so that a failed test shows how its network was built.
func (g *generator) sh(h *lab.Host, format string, args ...any) {
	g.t.Logf("built on %s: %s", h.Name, fmt.Sprintf(format, args...))
	h.Shf(format, args...)
}

func (g *generator) tool(h *lab.Host) string {
	if g.tools[h] == "" {
		g.tools[h] = pick(g, "-nft", "-nft", "-legacy", "nft", "nft")
	}
	return g.tools[h]
}

func (g *generator) iptables(h *lab.Host) string {
	return g.byVersion("iptables", "ip6tables") + "-" + strings.TrimPrefix(g.tool(h), "-")
}

// hookOf returns the hook at which a host of the line filters the request.
func (g *generator) hookOf(i int) string {
	switch {
	case i == 0:
		return "output"
	case i == len(g.line)-1 && !g.container:
		return "input"
	}
	return "forward"
}

// addRule adds a rule for TCP with the host's own tool, directly or in a chain of its own. Only the verdict must be given.
func (g *generator) addRule(h *lab.Host, hook, in, src, port, verdict string) {
	with := func(label, value string) string {
		if value == "" {
			return ""
		}
		return " " + label + value
	}
	own := fmt.Sprint("own", g.IntN(1000))
	if g.tool(h) == "nft" {
		rule := "meta l4proto tcp" + with("iifname ", in) + with(g.byVersion("ip", "ip6")+" saddr ", src) + with("tcp ", port) +
			pick(g, " ", " counter ") + verdict
		script := g.nftChain(hook, "") + "; add rule inet site " + hook + " " + rule
		if g.IntN(3) == 0 {
			script = g.nftChain(hook, "") + fmt.Sprintf("; add chain inet site %s; add rule inet site %[1]s %s", own, rule) +
				"; add rule inet site " + hook + " jump " + own
		}
		g.sh(h, "nft '%s'", script)
		return
	}
	tool, chain := g.iptables(h), strings.ToUpper(hook)
	if hook == "prerouting" {
		tool += pick(g, " -t raw", " -t mangle")
	}
	if g.IntN(3) == 0 {
		g.sh(h, "%s -N %s; %[1]s -A %[3]s -j %[2]s", tool, own, chain)
		chain = own
	}
	g.sh(h, "%s -A %s -p tcp%s%s%s -j %s", tool, chain, with("-i ", in), with("-s ", src), with("--", port),
		strings.ToUpper(verdict))
}

func (g *generator) nftChain(hook, policy string) string {
	return fmt.Sprintf("add table inet site; add chain inet site %s { type filter hook %[1]s priority 0; %s}", hook, policy)
}

func (g *generator) dropRequest() bool {
	i := g.IntN(len(g.line))
	hook, verdict := g.hookOf(i), pick(g, "drop", "drop", "reject")
	if i > 1 && g.IntN(4) == 0 {
		hook, verdict = "prerouting", "drop"
	}
	if i > 0 && g.IntN(3) == 0 {
		g.addRule(g.line[i], hook, "west", "", "", verdict)
	} else {
		g.addRule(g.line[i], hook, "", "", "dport 80", verdict)
	}
	return true
}

func (g *generator) dropReply() bool {
	i := g.IntN(len(g.line))
	hook := map[string]string{"output": "input", "forward": "forward", "input": "output"}[g.hookOf(i)]
	g.addRule(g.line[i], hook, "", "", "sport 80", "drop")
	return true
}

// denyByDefault sets a policy of drop, with or without a rule for replies. It keeps ssh and neighbour discovery open.
func (g *generator) denyByDefault() bool {
	i := 1 + g.IntN(len(g.line)-1)
	h, hook, stateful := g.line[i], g.hookOf(i), g.IntN(3) > 0
	if g.tool(h) == "nft" {
		rules := "iifname mgmt0 accept; insert rule inet site " + hook + " meta l4proto icmpv6 accept"
		if stateful {
			rules += "; insert rule inet site " + hook + " ct state established,related accept"
		}
		g.sh(h, "nft '%s; insert rule inet site %s %s'", g.nftChain(hook, "policy drop;"), hook, rules)
		return true
	}
	tool, chain := g.iptables(h), strings.ToUpper(hook)
	g.sh(h, "%s -I %s -i mgmt0 -j ACCEPT; %[1]s -I %[2]s -p 58 -j ACCEPT; %[1]s -P %[2]s DROP", tool, chain)
	if stateful {
		g.sh(h, "%s -I %s -m conntrack --ctstate ESTABLISHED,RELATED -j ACCEPT", tool, chain)
	}
	return true
}

func (g *generator) stopForwarding() bool {
	i := g.IntN(len(g.line))
	if g.hookOf(i) != "forward" {
		return false
	}
	g.sh(g.line[i], "sysctl -qw %s=0", g.byVersion("net.ipv4.ip_forward", "net.ipv6.conf.all.forwarding"))
	return true
}

// breakRoute takes away a host's route to the server or to the client, or hides it behind one that discards packets.
func (g *generator) breakRoute() bool {
	i, link, end := g.IntN(len(g.line)), 0, 1
	if g.IntN(2) == 0 {
		link, end = len(g.line)-2, 2
	}
	if link == i || link == i-1 {
		return false
	}
	ip := g.byVersion("ip", "ip -6")
	g.sh(g.line[i], "%s || :", pick(g,
		ip+" route del "+g.subnet(link),
		ip+" route add "+pick(g, "blackhole ", "unreachable ", "prohibit ")+g.addr(link, end),
		ip+" rule add priority 100 to "+g.subnet(link)+pick(g, " prohibit", " blackhole")))
	return true
}

func (g *generator) dropOnBridge() bool {
	if g.bridge == nil {
		return false
	}
	ip := g.byVersion("ip", "ip6")
	g.sh(g.bridge, "%s", pick(g,
		fmt.Sprintf("ebtables-nft -A FORWARD -p %s --%[1]s-proto tcp --%[1]s-%s 80 -j DROP", ip, pick(g, "dport", "sport")),
		"nft 'add table bridge site; add chain bridge site carried { type filter hook forward priority 0; }; "+
			"add rule bridge site carried tcp dport 80 drop'",
		g.iptables(g.bridge)+" -A FORWARD -p tcp -j DROP"))
	return true
}
