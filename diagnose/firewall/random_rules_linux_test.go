package firewall

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
)

// What random rules and packets are made of. The last address has no route.
var (
	remoteAddrs = []string{"10.0.0.2", "10.0.0.3", "10.0.1.2", "10.0.2.2", "10.0.2.3", "10.1.0.5", "10.2.0.5", "10.2.7.5"}
	dstAddrs    = append([]string{"10.0.0.1", "10.0.1.1", "10.0.2.1"}, append(slices.Clone(remoteAddrs), "10.9.0.9")...)
	networks    = []string{"10.0.0.0/24", "10.0.2.0/24", "10.0.0.0/16", "10.2.0.0/16", "10.0.0.2/31", "10.0.0.0/8"}
	dstPorts    = []uint16{22, 53, 80, 443, 8080}
)

// generator writes random rule sets for one IP version. Every rule has a counter, and a comment that says what it is
// sure to do if it matches: "stop", "nat" or "other". The first rule of each hook's chain, "guard", lets through the
// kernel's own packets, which it knows by their TTL.
type generator struct {
	*rand.Rand
	v6 bool
}

func pick[T any](g generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g generator) byVersion(v4, v6 string) string {
	if g.v6 {
		return v6
	}
	return v4
}

// expand fills in the placeholders of a rule.
func (g generator) expand(text string) string {
	fillers := map[string]func() string{
		"addr":   func() string { return inVersion(pick(g, dstAddrs...), g.v6) },
		"remote": func() string { return inVersion(pick(g, remoteAddrs...), g.v6) },
		"at": func() string {
			return g.byVersion("", "[") + inVersion(pick(g, dstAddrs...), g.v6) + g.byVersion("", "]")
		},
		"net":    func() string { return inVersion(pick(g, networks...), g.v6) },
		"subnet": func() string { return inVersion("10.0.1.0/24", g.v6) },
		"range": func() string {
			return inVersion("10.0.0.2", g.v6) + "-" + inVersion(pick(g, "10.0.0.3", "10.0.2.2"), g.v6)
		},
		"pair":   func() string { return inVersion("10.0.0.2", g.v6) + "-" + inVersion("10.0.0.3", g.v6) },
		"sparse": func() string { return g.byVersion("255.255.0.255", "ffff:ffff::ffff") },
		"port":   func() string { return fmt.Sprint(pick(g, dstPorts...)) },
		"l4":     func() string { return pick(g, "tcp", "udp") },
		"icmp":   func() string { return g.byVersion("icmp", "icmpv6") },
		"ip":     func() string { return g.byVersion("ip", "ip6") },
		"notip":  func() string { return g.byVersion("ip6 saddr != ::5", "ip saddr != 1.2.3.4") },
		"ttl":    func() string { return g.byVersion("ip ttl", "ip6 hoplimit") },
		"hl":     func() string { return g.byVersion("-m ttl --ttl", "-m hl --hl") },
		"hops":   func() string { return fmt.Sprint(10 + g.IntN(4)) },
		"mark":   func() string { return fmt.Sprint(g.IntN(4)) },
		"mask":   func() string { return fmt.Sprint(1 + g.IntN(3)) },
		"iface":  func() string { return pick(g, "e0", "e1", "br0", "lo") },
		"bport":  func() string { return pick(g, "p0", "p1") },
		"dir":    func() string { return pick(g, "src", "dst") },
		"end":    func() string { return pick(g, "saddr", "daddr") },
		"!":      func() string { return pick(g, "", "", "!") },
		"!=":     func() string { return pick(g, "", "", "!=") },
	}
	for {
		before, rest, found := strings.Cut(text, "<<")
		if !found {
			return text
		}
		name, after, _ := strings.Cut(rest, ">>")
		text = before + fillers[name]() + after
	}
}

// matches picks one match from each of a few groups.
func (g generator) matches(groups [][]string, atLeast int) string {
	var picked []string
	for _, i := range g.Perm(len(groups))[:atLeast+g.IntN(3)] {
		picked = append(picked, pick(g, groups[i]...))
	}
	return strings.Join(picked, " ")
}

func (g generator) ipsets() string {
	family := g.byVersion("inet", "inet6")
	lines := []string{
		"create ips hash:ip family " + family, "create nets hash:net family " + family,
		"create services hash:ip,port family " + family, "create pairs hash:ip,port,ip family " + family,
		"create netifs hash:net,iface family " + family, "create ports bitmap:port range 0-65535", "create both list:set",
		"add both ips", "add both nets", "add nets <<net>>", "add nets <<addr>> nomatch", "add nets <<subnet>> nomatch",
	}
	for range 4 {
		lines = append(lines, "add ips <<addr>>", "add services <<addr>>,<<l4>>:<<port>>",
			"add services <<addr>>,<<l4>>:<<port>>",
			"add pairs <<addr>>,<<l4>>:<<port>>,<<remote>>", "add netifs <<net>>,<<iface>>", "add ports <<port>>")
	}
	return g.expand(strings.Join(lines, "\n") + "\n")
}

func iptablesMatchGroups(table string, hook Hook) [][]string {
	groups := [][]string{
		{"<<!>> -s <<net>>", "<<!>> -s <<remote>>", "-s <<remote>>/<<sparse>>"},
		{"<<!>> -d <<net>>", "<<!>> -d <<addr>>"},
		{"-m iprange <<!>> --<<dir>>-range <<range>>"},
		{"-m mark <<!>> --mark <<mark>>/<<mask>>", "-m mark <<!>> --mark <<mark>>", "-m connmark <<!>> --mark <<mark>>/<<mask>>"},
		{
			"-m conntrack <<!>> --ctstate NEW", "-m conntrack <<!>> --ctstate RELATED,ESTABLISHED",
			"-m state <<!>> --state INVALID,UNTRACKED",
			"-m conntrack <<!>> --ctstate DNAT", "-m conntrack <<!>> --ctstate SNAT,INVALID",
			"-m conntrack <<!>> --ctorigdst <<net>>",
			"-m conntrack <<!>> --ctstate UNTRACKED <<!>> --ctorigdstport <<port>>", "-m conntrack --ctdir REPLY",
			"-m conntrack <<!>> --ctreplsrc <<net>>", "-m conntrack <<!>> --ctstatus CONFIRMED",
		},
		{"-m addrtype <<!>> --<<dir>>-type LOCAL"},
		{
			"-m set <<!>> --match-set ips <<dir>>", "-m set <<!>> --match-set nets <<dir>>",
			"-m set <<!>> --match-set services dst,dst",
			"-m set <<!>> --match-set pairs dst,dst,src", "-m set <<!>> --match-set ports <<dir>>",
			"-m set <<!>> --match-set both <<dir>>",
			"-m set <<!>> --match-set netifs <<dir>>,<<dir>>",
		},
		{"-m length <<!>> --length 60:90", "<<hl>>-eq <<hops>>", "<<hl>>-lt <<hops>>", "<<hl>>-gt <<hops>>"},
		{"-m physdev <<!>> --physdev-in <<bport>>", "-m physdev <<!>> --physdev-is-in"},
	}
	if hook <= Forward {
		groups = append(groups, []string{
			"<<!>> -i <<iface>>", "<<!>> -i e+", "-m mac <<!>> --mac-source " + nearMAC.String(),
			"-m addrtype <<!>> --dst-type LOCAL --limit-iface-in", "-m pkttype <<!>> --pkt-type unicast",
		})
	}
	if hook >= Forward {
		groups = append(groups, []string{"<<!>> -o <<iface>>", "<<!>> -o e+"})
	}
	if hook == Forward || hook == Postrouting {
		groups = append(groups, []string{"-m physdev <<!>> --physdev-is-bridged", "-m physdev <<!>> --physdev-out <<bport>>"})
	}
	if hook == Prerouting && table != "nat" {
		groups = append(groups, []string{"-m rpfilter", "-m rpfilter --invert --validmark", "-m rpfilter --loose --invert"})
	}
	return groups
}

type randomTarget struct{ text, kind string }

func (g generator) iptablesTargets(table string, hook Hook) []randomTarget {
	targets := []randomTarget{
		{"-j ACCEPT", "other"}, {"-j RETURN", "other"}, {"-j MARK --set-xmark <<mark>>/<<mask>>", "other"},
		{"-j MARK --or-mark <<mask>>", "other"}, {"-j CONNMARK --save-mark", "other"},
		{"-j CONNMARK --set-mark <<mark>>/<<mask>>", "other"},
		{"-j CONNMARK --restore-mark --nfmask <<mask>> --ctmask <<mask>>", "other"}, {"", "other"},
	}
	add := func(kind string, texts ...string) {
		for _, text := range texts {
			targets = append(targets, randomTarget{text, kind})
		}
	}
	switch {
	case table == "nat" && (hook == Prerouting || hook == Output):
		add("nat", "-j DNAT --to-destination <<addr>>", "-j DNAT --to-destination <<pair>>",
			"-p <<l4>> -j DNAT --to-destination <<at>>:<<port>>",
			"-p <<l4>> -j DNAT --to-destination :<<port>>", "-p <<l4>> -j REDIRECT --to-ports <<port>>",
			"-d <<subnet>> -j NETMAP --to "+inVersion("10.0.0.0/24", g.v6))
	case table == "nat" && hook == Postrouting:
		add("nat", "-j MASQUERADE", "-j MASQUERADE --random-fully", "-p <<l4>> -j MASQUERADE --to-ports 50000-59999")
		fallthrough
	case table == "nat":
		add("nat", "-j SNAT --to-source <<remote>>", "-p <<l4>> -j SNAT --to-source <<at>>:50000-59999")
	case table == "filter":
		add("stop", "-j DROP", "-j REJECT", "-p tcp -j REJECT --reject-with tcp-reset",
			"-j REJECT --reject-with "+g.byVersion("icmp-host-prohibited", "icmp6-adm-prohibited"))
	case table == "raw":
		add("other", "-j CT --notrack")
		fallthrough
	default:
		add("stop", "-j DROP")
	}
	return targets
}

func (g generator) iptablesRule(table string, hook Hook, later []string) string {
	target := pick(g, g.iptablesTargets(table, hook)...)
	atLeast := 1
	if len(later) > 0 && g.IntN(3) == 0 {
		target, atLeast = randomTarget{pick(g, "-j ", "-j ", "-g ") + pick(g, later...), "other"}, 0
	}
	if target.kind == "stop" && table != "filter" {
		atLeast = 2
	}
	groups := iptablesMatchGroups(table, hook)
	if strings.Contains(target.text, "-d ") {
		groups = slices.Delete(groups, 1, 2)
	}
	if !strings.Contains(target.text, "-p ") {
		groups = append(groups, []string{
			"<<!>> -p <<l4>>", "-p <<l4>> <<!>> --dport <<port>>", "-p <<l4>> <<!>> --dport 50:500",
			"-p <<l4>> <<!>> --sport 1024:65535",
			"-p <<l4>> -m multiport <<!>> --dports <<port>>,400:500", "-p <<l4>> -m multiport <<!>> --ports <<port>>,8000:9000",
			"-p tcp <<!>> --syn", "-p tcp <<!>> --tcp-flags SYN,ACK SYN,ACK", "-p <<icmp>> <<!>> --<<icmp>>-type echo-request",
		})
	}
	matches := g.matches(groups, atLeast)
	if g.IntN(25) == 0 {
		matches += pick(g, " -m statistic --mode random --probability 0.5", " -m limit --limit 3/min --limit-burst 2",
			` -m u32 --u32 "0&1=0"`)
	}
	return fmt.Sprintf("%s -m comment --comment %s %s", matches, target.kind, target.text)
}

// iptables writes input for iptables-restore.
func (g generator) iptables(tables ...string) string {
	hooks := map[string][]Hook{
		"raw": {Prerouting, Output}, "mangle": {Prerouting, Input, Forward, Output, Postrouting},
		"nat": {Prerouting, Input, Output, Postrouting}, "filter": {Input, Forward, Output},
	}
	var text strings.Builder
	for _, table := range tables {
		var rules []string
		fmt.Fprintf(&text, "*%s\n", table)
		for _, hook := range hooks[table] {
			base, policy := strings.ToUpper(hook.String()), "ACCEPT"
			if table == "filter" && g.IntN(5) == 0 {
				policy = "DROP"
			}
			chains := []string{base, base + "-a", base + "-b"}
			fmt.Fprintf(&text, ":%s %s\n:%s -\n:%s -\n", base, policy, chains[1], chains[2])
			rules = append(rules, "-A "+base+" <<hl>>-gt 40 -m comment --comment guard -j ACCEPT",
				"-A "+base+" <<hl>>-lt 5 -m comment --comment guard -j ACCEPT")
			for i, chain := range chains {
				for range pick(g, 0, 1, 2, 3, 4, 4, 18) {
					rules = append(rules, "-A "+chain+" "+g.iptablesRule(table, hook, chains[i+1:]))
				}
			}
		}
		if table == "filter" {
			rules = append(rules, "-A OUTPUT -m conntrack --ctstate NEW")
		}
		text.WriteString(g.expand(strings.Join(rules, "\n")) + "\nCOMMIT\n")
	}
	return text.String()
}

func nftMatchGroups(family string, hook Hook) [][]string {
	groups := [][]string{
		{"<<ip>> <<end>> <<!=>> <<net>>", "<<ip>> <<end>> <<!=>> <<addr>>", "<<ip>> <<end>> <<!=>> <<range>>",
			"<<ip>> saddr & <<sparse>> != <<remote>>"},
		{"<<ip>> daddr <<addr>>", "<<ip>> <<end>> <<!=>> { <<subnet>>, <<pair>> }", "<<ip>> <<end>> <<!=>> @addrs",
			"<<ip>> <<end>> > <<addr>>"},
		{
			"<<l4>> dport <<!=>> <<port>>", "<<l4>> dport <<!=>> { 22, 400-500 }", "meta l4proto <<!=>> <<l4>>",
			"<<l4>> dport >= <<port>>",
			"meta l4proto { tcp, udp } th dport <<!=>> <<port>>", "<<l4>> sport < 1024", "tcp flags syn",
			"tcp flags & (syn | ack) == syn",
			"tcp flags != syn / syn,ack,rst", "tcp flags { syn | ack, rst }", "tcp flags ! ack",
			"<<icmp>> type <<!=>> echo-request",
			"<<ip>> daddr . meta l4proto . th dport <<!=>> @services", "<<ip>> daddr . <<l4>> dport <<!=>> { <<net>> . 50-500 }",
		},
		{"meta mark <<!=>> <<mark>>", "meta mark & <<mask>> == <<mask>>", "meta mark & <<mask>> != 0",
			"meta mark <<!=>> { 1, 2 }"},
		{"<<ttl>> <<!=>> <<hops>>", "<<ttl>> <= <<hops>>", "<<ip>> length <<!=>> 30-70", "meta length > 70"},
		{`iifname <<!=>> "<<iface>>"`, `iifname <<!=>> "e*"`, `iifname <<!=>> { "<<bport>>", "e1" }`, `iif <<!=>> "<<iface>>"`},
		{`oifname <<!=>> "<<iface>>"`, `oifname <<!=>> "p*"`, `oif <<!=>> "<<bport>>"`},
	}
	if family == "bridge" || family == "netdev" {
		return append(groups, []string{"ether saddr <<!=>> " + nearMAC.String(), "ether type <<ip>>"})
	}
	groups = append(groups, []string{
		"ct state new", "ct state established,related", "ct state != new", "ct state { invalid, untracked }", "ct status dnat",
		"ct status & snat == 0", "ct mark <<!=>> <<mark>>", "ct direction reply", "ct original <<ip>> daddr <<!=>> <<net>>",
	}, []string{"fib <<end>> type <<!=>> local"})
	if hook == Prerouting {
		groups = append(groups, []string{"fib saddr . iif oif missing", "fib saddr . mark . iif oif != 0",
			`fib saddr oifname "<<iface>>"`, "fib daddr . iif type local"})
	}
	return groups
}

func nftTargets(family, kind string, hook Hook) []randomTarget {
	var targets []randomTarget
	add := func(kind string, texts ...string) {
		for _, text := range texts {
			targets = append(targets, randomTarget{text, kind})
		}
	}
	add("other", "accept", "return", "meta mark set <<mark>>", "meta mark set meta mark ^ <<mask>>",
		"meta mark set meta mark & 1 | 2",
		"meta mark set <<ip>> daddr map { <<net>> : <<mark>> }", "<<ip>> daddr vmap @verdicts")
	add("stop", "drop")
	switch {
	case family == "bridge" || family == "netdev":
	case kind == "nat" && (hook == Prerouting || hook == Output):
		add("nat", "dnat <<ip>> to <<addr>>", "meta l4proto <<l4>> dnat <<ip>> to <<at>>:<<port>>",
			"meta l4proto <<l4>> redirect to :<<port>>",
			"dnat <<ip>> to numgen random mod 2 map { 0 : <<addr>>, 1 : <<remote>> }")
		add("other", "meta l4proto <<l4>> dnat <<ip>> to th dport map @backends")
	case kind == "nat" && hook == Postrouting:
		add("nat", "masquerade", "masquerade fully-random")
		fallthrough
	case kind == "nat":
		add("nat", "snat <<ip>> to <<remote>>", "meta l4proto <<l4>> snat <<ip>> to <<at>>:50000-59999")
	case hook == Prerouting || hook == Postrouting:
		add("other", "notrack", "ct mark set meta mark", "meta mark set ct mark")
	default:
		add("stop", "reject", "meta l4proto tcp reject with tcp reset", "reject with <<icmp>> admin-prohibited")
	}
	return targets
}

func (g generator) nftRule(family, kind string, hook Hook, later []string) string {
	target, atLeast := pick(g, nftTargets(family, kind, hook)...), 1
	if len(later) > 0 && g.IntN(3) == 0 {
		form := pick(g, "jump %s", "jump %s", "goto %s", "meta mark vmap { 0 : jump %s, 1 : accept, 2 : continue }",
			"numgen random mod 2 vmap { 0 : goto %s, 1 : return }")
		target, atLeast = randomTarget{fmt.Sprintf(form, pick(g, later...)), "other"}, 0
	}
	if target.kind == "stop" {
		atLeast = 2
	}
	groups := nftMatchGroups(family, hook)
	if strings.Contains(target.text, "l4proto") {
		groups = slices.Delete(groups, 2, 3)
	}
	matches := g.matches(groups, atLeast)
	if rest, found := strings.CutPrefix(target.text, "meta l4proto "); found {
		proto, action, _ := strings.Cut(rest, " ")
		matches, target.text = matches+" meta l4proto "+proto, action
	}
	if family == "inet" && g.IntN(30) == 0 {
		matches, target = "<<notip>>", randomTarget{"drop", "stop"}
	}
	if g.IntN(25) == 0 {
		matches += pick(g, " limit rate 3/minute burst 2 packets", " numgen inc mod 2 == 0")
	}
	return fmt.Sprintf("%s counter %s comment %q", matches, target.text, target.kind)
}

// nftTable writes a table for nft -f.
func (g generator) nftTable(family string) string {
	addrType := g.byVersion("ipv4_addr", "ipv6_addr")
	lines := []string{
		"table " + family + " generated {",
		"set addrs { type " + addrType + "; flags interval; auto-merge; elements = { <<addr>>, <<net>> }; }",
		"set services { type " + addrType + " . inet_proto . inet_service; elements = { <<addr>> . tcp . <<port>>, <<addr>> " +
			". udp . <<port>> }; }",
		"map verdicts { type " + addrType + " : verdict; flags interval; elements = { <<pair>> : accept, " + inVersion("10.2.7.5",
			g.v6) + " : drop }; }",
		"map backends { type inet_service : " + addrType + " . inet_service; elements = { 22 : <<addr>> . <<port>>, 80 : " +
			"<<addr>> . 8080 }; }",
	}
	for n := range pick(g, 3, 5, 7) {
		kind, hook, device := "filter", Hook(g.IntN(int(Ingress))), ""
		switch {
		case family == "netdev":
			hook, device = Ingress, fmt.Sprintf("device %q", pick(g, "e0", "p0", "br0"))
		case family != "bridge" && hook != Forward && g.IntN(2) == 0:
			kind = "nat"
		}
		priority := pick(g, -310, -160, -110, -100, -10, 0, 10, 110)
		if kind == "nat" {
			priority = max(priority, -160)
		}
		base := fmt.Sprintf("%s-%d", hook, n)
		chains := []string{base, base + "-a", base + "-b"}
		for i, chain := range slices.Backward(chains) {
			lines = append(lines, "chain "+chain+" {")
			if i == 0 {
				lines = append(lines, fmt.Sprintf("type %s hook %s %s priority %d; policy %s;", kind, hook, device, priority,
					pick(g, "accept", "accept", "accept", "accept", "accept", "accept", "accept", "drop")),
					"<<ttl>> != 5-40 accept")
			}
			for range pick(g, 0, 1, 2, 3, 4, 4, 18) {
				lines = append(lines, g.nftRule(family, kind, hook, chains[i+1:]))
			}
			lines = append(lines, "}")
		}
	}
	if family != "bridge" && family != "netdev" {
		lines = append(lines, "chain track { ct state new; }")
	}
	return g.expand(strings.Join(lines, "\n") + "\n}\n")
}
