package firewall

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"synpath/capture/host"
	"synpath/capture/packet"
)

// TestBypassWorks builds a fault, applies the printed command, and checks that it lets the packet pass untouched, and
// not one from another source. The model must agree, and the undo must leave the rules as they were.
func TestBypassWorks(t *testing.T) {
	const nftChain = "nft add table %[1]s t; nft 'add chain %[1]s t base { type %[2]s hook %[3]s priority 0; policy %[4]s; " +
		"}'; nft add chain %[1]s t own; nft add rule %[1]s t base jump own; nft add rule %[1]s t own %[5]s"
	for _, v6 := range []bool{false, true} {
		r := newKernelFixture(t, v6)
		r.host.Sh("sysctl -qw net.bridge.bridge-nf-call-ip{,6}tables=1")
		legacy, nft := r.tool("legacy"), r.tool("nft")
		listRules := "nft --stateless list ruleset 2>/dev/null; ebtables-nft -L 2>&1 || :; " +
			legacy + " -S; " + legacy + " -t nat -S"
		ebtablesMatch := map[bool]string{false: "-p ip --ip-proto tcp --ip-dport 80",
			true: "-p ip6 --ip6-proto tcp --ip6-dport 80"}[v6]
		for _, test := range []struct {
			fault string
			entry Entry
			dst   string
			proto uint8
		}{
			{legacy + " -P FORWARD DROP", Received, "10.0.1.2", packet.ProtoTCP},
			{legacy + " -t nat -A POSTROUTING -j MASQUERADE", Bridged, "10.2.0.5", packet.ProtoTCP},
			{legacy + " -A INPUT; " + nft + " -N own; " + nft + " -A own -j REJECT; " + nft + " -A INPUT -j own", Received,
				"10.0.0.1", packet.ProtoUDP},
			{legacy + " -A INPUT; " + nft + " -t raw -A PREROUTING -j DROP", Received, "10.0.1.2", r.icmp()},
			{fmt.Sprintf(nftChain, "inet", "filter", "forward", "accept", "reject"), Received, "10.0.1.2", packet.ProtoUDP},
			{fmt.Sprintf(nftChain, "inet", "filter", "input", "drop", "counter"), Received, "10.0.0.1", r.icmp()},
			{fmt.Sprintf(nftChain, "inet", "nat", "postrouting", "accept", "masquerade"), Received, "10.0.1.2", packet.ProtoTCP},
			{fmt.Sprintf(nftChain, "bridge", "filter", "forward", "accept", "drop"), Bridged, "10.0.2.3", packet.ProtoTCP},
			{"ebtables-nft -A FORWARD " + ebtablesMatch + " -j DROP", Bridged, "10.0.2.3", packet.ProtoTCP},
			{"ebtables-nft -N own -P DROP; ebtables-nft -A FORWARD -i p0 -j own", Bridged, "10.0.2.3", packet.ProtoUDP},
			{nft + " -A FORWARD -p udp -j DROP; " + nft + " -P FORWARD DROP", Received, "10.0.1.2", packet.ProtoTCP},
			{nft + " -A FORWARD -p udp -j DROP; " + nft + ` -A FORWARD -m comment --comment "it's $HOME" -j DROP`, Received,
				"10.0.1.2", packet.ProtoTCP},
			{fmt.Sprintf(nftChain, "inet", "filter", "forward", "accept",
				"udp dport 9 drop; nft add rule inet t own iifname br0 drop"), Received, "10.0.1.2", packet.ProtoTCP},
		} {
			r.flush()
			r.host.Sh(test.fault)
			probeFrom := func(src string) Trip {
				trip := r.probe(test.entry, "p0", src, test.dst, test.proto, 80)
				trip.BridgeNetfilter = true
				return trip
			}
			passes := func(src string) bool {
				trip := probeFrom(src)
				return r.send(trip).Src.Addr() == trip.Src.Addr()
			}
			rules := parse(t, r.dump("nft-save", "legacy-save", "nft", "ebtables"), host.FirewallDump{})
			events := rules.Walk(probeFrom("10.0.2.2")).Events
			if len(events) != 1 || passes("10.0.2.2") {
				t.Fatalf("%s: no fault, or not one event: %+v", test.fault, events)
			}
			class := events[0].Class()
			class.In, class.Out = events[0].Packet.In, events[0].Packet.Out
			before, change := r.host.Sh(listRules), events[0].Exempt(class)
			if r.host.Sh(change.Command.String()); !passes("10.0.2.2") || passes("10.0.2.9") {
				t.Errorf("%s: %s is too narrow or too wide", test.fault, change.Command)
			}
			edited := change.Edit(rules)
			if len(edited.Walk(probeFrom("10.0.2.2")).Events) != 0 || len(edited.Walk(probeFrom("10.0.2.9")).Events) != 1 {
				t.Errorf("%s: the model does not do what %s does", test.fault, change.Command)
			}
			if len(rules.Walk(probeFrom("10.0.2.2")).Events) != 1 {
				t.Errorf("%s: the edit changed the original", test.fault)
			}
			undo := func(change Change) {
				if r.host.Sh(change.Undo.String()); r.host.Sh(listRules) != before {
					t.Errorf("%s: %s does not undo %s", test.fault, change.Undo, change.Command)
				}
			}
			undo(change)
			replies := events[0].Exempt(class.Replies())
			r.host.Sh(replies.Command.String())
			undo(replies)
			if deletion := events[0].Delete(); !deletion.IsZero() {
				if r.host.Sh(deletion.Command.String()); !passes("10.0.2.9") ||
					len(deletion.Edit(rules).Walk(probeFrom("10.0.2.9")).Events) > 0 {
					t.Errorf("%s: %s does not delete it", test.fault, deletion.Command)
				}
				undo(deletion)
			}
		}
	}
}

// TestNFTTextLoads gives nft the text of each random rule, and expects the same rule back.
func TestNFTTextLoads(t *testing.T) {
	for version, v6 := range []bool{false, true} {
		r := newKernelFixture(t, v6)
		g := generator{rand.New(rand.NewPCG(*seed, uint64(version))), v6}
		r.host.Feed(g.nftTable("inet")+g.nftTable(g.byVersion("ip", "ip6"))+g.nftTable("bridge"), "nft", "-f", "-")
		before := r.host.Sh("nft --stateless list ruleset")
		var script strings.Builder
		for _, table := range parse(t, r.dump("nft"), host.FirewallDump{}).tables {
			for _, c := range table.ordered {
				fmt.Fprintln(&script, "flush chain", table.family, table.name, c.name)
				for _, rule := range c.compiled() {
					fmt.Fprintln(&script, "add rule", rule.Family, rule.Table, rule.Chain, rule.Text())
				}
			}
		}
		r.host.Feed(script.String(), "nft", "-f", "-")
		if diff := cmp.Diff(before, r.host.Sh("nft --stateless list ruleset")); diff != "" || script.Len() == 0 {
			t.Error(diff)
		}
	}
}
