package firewall

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"synpath/capture/host"
	"synpath/capture/packet"
)

// summary gives a result's fates, then a line for each event. A candidate ends in "?".
func summary(r Result) string {
	lines := []string{strings.Trim(fmt.Sprintf("%v", r.Fates), "[]")}
	if r.Contradicted {
		lines[0] += ", contradicted"
	}
	for _, e := range r.Events {
		line := fmt.Sprintf("%v %s: %s", e.Kind, strings.Join(e.Chains(), " > "), e.Rule.Text())
		if !e.Certain {
			line += " ?"
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, "\n")
}

// saved writes a table as iptables-save does. Rules may jump to any chain that has a rule.
func saved(table string, lines ...string) string {
	head := "*" + table + "\n"
	for _, chain := range []string{"PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING"} {
		head += ":" + chain + " ACCEPT [0:0]\n"
	}
	return head + strings.Join(lines, "\n") + "\nCOMMIT\n"
}

func parse(t testing.TB, now, before host.FirewallDump) *Ruleset {
	t.Helper()
	rs, notices := Parse(now, before)
	if len(notices) > 0 {
		t.Fatalf("notices: %q", notices)
	}
	return rs
}

func iptables(text string) host.FirewallDump { return host.FirewallDump{IPTables: []byte(text)} }

func at(text string) netip.AddrPort { return netip.MustParseAddrPort(text) }

// synTo is a SYN that the test host receives on e0.
func synTo(dst string) Trip {
	return Trip{In: "e0", Network: testNetwork{}, Packet: Packet{
		Src: at("10.0.0.2:40000"), Dst: at(dst), Proto: packet.ProtoTCP, TCPFlags: packet.SYN, TTL: 64, Length: 60,
	}}
}

func (trip Trip) seen(seen Seen) Trip {
	trip.Seen = seen
	return trip
}

func (trip Trip) but(change func(*Trip)) Trip {
	change(&trip)
	return trip
}

func TestWalk(t *testing.T) {
	forwarded := synTo("10.0.1.2:80")
	balanced := saved("nat",
		"-A PREROUTING -m statistic --mode random --probability 0.5 -j DNAT --to-destination 10.0.1.2:81",
		"-A PREROUTING -j DNAT --to-destination 10.0.1.3:81")
	limits := func(first, second int) string {
		return saved("filter",
			fmt.Sprintf("[%d:0] -A FORWARD -m limit --limit 1/s -j DROP", first),
			fmt.Sprintf("[%d:0] -A FORWARD -m recent --rcheck --name x -j DROP", second))
	}
	rejects := saved("filter", "-A FORWARD -m quota --quota 1 -j REJECT --reject-with tcp-reset",
		"-A FORWARD -j REJECT --reject-with icmp-host-prohibited")

	for _, test := range []struct {
		name               string
		now, before, ipset string
		trip               Trip
		want               string
	}{
		{name: "endpoints stay candidates", now: balanced, trip: synTo("10.96.0.1:80"), want: `left
DNAT PREROUTING: -m statistic --mode random --probability 0.5 -j DNAT --to-destination 10.0.1.2:81 ?
DNAT PREROUTING: -j DNAT --to-destination 10.0.1.3:81 ?`},
		{name: "the address seen picks the endpoint", now: balanced,
			trip: synTo("10.96.0.1:80").seen(Seen{Dst: at("10.0.1.3:81")}), want: `left
DNAT PREROUTING: -j DNAT --to-destination 10.0.1.3:81`},
		{name: "no rule is blamed for another's rewrite", now: balanced,
			trip: synTo("10.96.0.1:80").seen(Seen{Dst: at("10.0.1.9:81")}), want: "left, contradicted"},
		{
			name: "nor for a masquerade that did not happen", now: saved("nat", "-A POSTROUTING -j MASQUERADE"),
			trip: forwarded.seen(Seen{Fate: Left, Src: forwarded.Src}), want: "left, contradicted",
		},
		{
			name: "nor for a drop that did not happen", now: saved("filter", "-A FORWARD -j DROP"),
			trip: forwarded.seen(Seen{Fate: Left}), want: "dropped, contradicted",
		},
		{name: "silence leaves two drops", now: limits(1, 1), trip: forwarded.seen(Seen{Fate: Dropped, Counted: true}),
			want: `dropped
drop FORWARD: -m limit --limit 1/s -j DROP ?
drop FORWARD: -m recent --rcheck --name x -j DROP ?`},
		{name: "the counter that moved decides", now: limits(7, 3), before: limits(7, 1),
			trip: forwarded.seen(Seen{Fate: Dropped, Counted: true}), want: `dropped
drop FORWARD: -m recent --rcheck --name x -j DROP`},
		{name: "counters that stood still clear both", now: limits(7, 3), before: limits(7, 3),
			trip: forwarded.seen(Seen{Fate: Dropped, Counted: true}), want: "left, contradicted"},
		{name: "counters that fell decide nothing", now: limits(0, 3), before: limits(7, 1),
			trip: forwarded.seen(Seen{Fate: Dropped, Counted: true}), want: `dropped
drop FORWARD: -m limit --limit 1/s -j DROP ?
drop FORWARD: -m recent --rcheck --name x -j DROP ?`},
		{name: "counters say nothing of a made-up packet", now: limits(0, 0), trip: forwarded, want: `left dropped
drop FORWARD: -m limit --limit 1/s -j DROP ?
drop FORWARD: -m recent --rcheck --name x -j DROP ?`},
		{name: "the ICMP code picks the reject", now: rejects,
			trip: forwarded.seen(Seen{Fate: Rejected, Answer: Answer{Type: 3, Code: 10}}), want: `rejected
reject FORWARD: -j REJECT --reject-with icmp-host-prohibited`},
		{
			name: "a closed port sends a reset too",
			now:  saved("filter", "-A INPUT -m time --timestart 08:00 -j REJECT --reject-with tcp-reset"),
			trip: synTo("10.0.0.1:80").seen(Seen{Fate: Rejected, Answer: Answer{Reset: true}}), want: `delivered rejected
reject INPUT: -m time --timestart 08:00 -j REJECT --reject-with tcp-reset ?`,
		},
		{name: "ways that meet again are certain", now: saved("filter", "-A FORWARD -m limit --limit 1/s -j LOG --log-prefix --x",
			"-A FORWARD -j DROP"), trip: forwarded, want: `dropped
drop FORWARD: -j DROP`},
		{name: "a match may follow the target", now: saved("filter", "-A FORWARD -j DROP -p tcp --dport 22"), trip: forwarded,
			want: "left"},
		{name: "a chain may have a module's name", now: saved("filter", "-A FORWARD -m mark --mark 1 -j mark", "-A mark -j DROP"),
			trip: forwarded, want: "left"},
		{name: "an unknown target may drop", now: saved("filter", "-A FORWARD -j CHAOS --tarpit"), trip: forwarded,
			want: `left dropped
unreadable FORWARD: -j CHAOS --tarpit ?`},
		{name: "so may a queue", now: saved("filter", "-A FORWARD -j NFQUEUE --queue-num 1"),
			trip: forwarded.seen(Seen{Fate: Dropped}), want: `dropped
queue FORWARD: -j NFQUEUE --queue-num 1 ?`},
		{name: "a set that was not saved is maybe", now: saved("filter", "-A FORWARD -m set --match-set bad src -j DROP"),
			trip: forwarded, want: `left dropped
drop FORWARD: -m set --match-set bad src -j DROP ?`},
		{
			name: "so is one that rules add to", ipset: "create bad hash:ip\n", trip: forwarded,
			now: saved("filter", "-A INPUT -j SET --add-set bad src", "-A FORWARD -m set --match-set bad src -j DROP"),
			want: `left dropped
drop FORWARD: -m set --match-set bad src -j DROP ?`,
		},
		{
			name: "an unknown port is maybe", now: saved("filter", "-A FORWARD -p tcp --sport 22 -j DROP"),
			trip: forwarded.but(func(t *Trip) { t.Src = at("10.0.0.2:0") }), want: `left dropped
drop FORWARD: -p tcp --sport 22 -j DROP ?`,
		},
		{
			name: "bits that a rule sets in an unknown mark are known",
			trip: forwarded.but(func(t *Trip) { t.MarkUnknown = true }),
			now: saved("filter", "-A FORWARD -j MARK --set-xmark 0x10/0x30", "-A FORWARD -m mark --mark 0x20/0x20 -j DROP",
				"-A FORWARD -m mark --mark 0x10/0x10 -j REJECT"), want: `rejected
mark FORWARD: -j MARK --set-xmark 0x10/0x30
reject FORWARD: -m mark --mark 0x10/0x10 -j REJECT`,
		},
		{
			name: "with no routes, input and forward both remain", now: saved("filter", "-A INPUT -j DROP"),
			trip: forwarded.but(func(t *Trip) { t.Network = nil }), want: `left dropped
drop INPUT: -j DROP ?`,
		},
		{
			name: "an unknown state is maybe", now: saved("filter", "-A FORWARD -m state --state INVALID -j DROP"),
			trip: forwarded.but(func(t *Trip) { t.Conn.State = UnknownState }), want: `left dropped
drop FORWARD: -m state --state INVALID -j DROP ?`,
		},
		{
			name:  "IPVS rewrites, and a rule masquerades",
			ipset: "create KUBE-CLUSTER-IP hash:ip,port family inet\nadd KUBE-CLUSTER-IP 10.0.1.1,tcp:80\n",
			now: saved("nat", "-A PREROUTING -m set --match-set KUBE-CLUSTER-IP dst,dst -j MARK --set-xmark 0x4000/0x4000",
				"-A OUTPUT -j DNAT --to-destination 10.9.9.9", "-A POSTROUTING -o e1 -m mark --mark 0x4000/0x4000 -j MASQUERADE"),
			trip: synTo("10.0.1.1:80").but(func(t *Trip) { t.IPVS = at("10.2.0.5:81") }).seen(Seen{Fate: Left,
				Src: at("10.0.1.1:9"), Dst: at("10.2.0.5:81")}), want: `left
mark PREROUTING: -m set --match-set KUBE-CLUSTER-IP dst,dst -j MARK --set-xmark 0x4000/0x4000
masquerade POSTROUTING: -o e1 -m mark --mark 0x4000/0x4000 -j MASQUERADE`,
		},
	} {
		t.Run(test.name, func(t *testing.T) {
			now := host.FirewallDump{IPTables: []byte(test.now), IPSet: []byte(test.ipset)}
			if diff := cmp.Diff(test.want, summary(parse(t, now, iptables(test.before)).Walk(test.trip))); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func TestSettledTellsEvidenceFromRules(t *testing.T) {
	rs := parse(t, iptables(saved("nat", "-A PREROUTING -j DNAT --to-destination 10.0.1.2")+saved("filter",
		"-A FORWARD -m limit -j DROP")), host.FirewallDump{})
	events := rs.Walk(synTo("10.96.0.1:80").seen(Seen{Fate: Dropped})).Events
	if len(events) != 2 || events[0].Settled || !events[1].Settled {
		t.Errorf("want only the drop settled, got %+v", events)
	}
}

func TestWalkGivesUp(t *testing.T) {
	var doubling []string
	for i := range 40 {
		doubling = append(doubling, strings.Repeat(fmt.Sprintf("-A c%d -j c%d\n", i, i+1), 2))
	}
	var marks []string
	for bit := range 32 {
		marks = append(marks, fmt.Sprintf("-A FORWARD -m limit -j MARK --or-mark %d", uint32(1)<<bit))
	}
	for name, rules := range map[string][]string{
		"loop":           {"-A FORWARD -j a", "-A a -j b", "-A b -g a"},
		"doubling jumps": append(doubling, "-A c40", "-A FORWARD -j c0"),
		"doubling ways":  marks,
	} {
		if r := parse(t, iptables(saved("filter", rules...)), host.FirewallDump{}).Walk(synTo("10.0.1.2:80")); !r.Incomplete ||
			r.Fate != Undecided {
			t.Errorf("%s: got %s", name, summary(r))
		}
	}
}
