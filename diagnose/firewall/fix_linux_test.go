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
// not one from another source.
func TestBypassWorks(t *testing.T) {
	const nftChain = "nft add table %[1]s t; nft 'add chain %[1]s t base { type %[2]s hook %[3]s priority 0; policy %[4]s; " +
		"}'; nft add chain %[1]s t own; nft add rule %[1]s t base jump own; nft add rule %[1]s t own %[5]s"
	for _, v6 := range []bool{false, true} {
		r := newKernelFixture(t, v6)
		r.host.Sh("sysctl -qw net.bridge.bridge-nf-call-ip{,6}tables=1")
		legacy, nft := r.tool("legacy"), r.tool("nft")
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
			events := parse(t, r.dump("nft-save", "legacy-save", "nft"), host.FirewallDump{}).Walk(probeFrom("10.0.2.2")).Events
			if len(events) != 1 || passes("10.0.2.2") {
				t.Fatalf("%s: no fault, or not one event: %+v", test.fault, events)
			}
			class := events[0].Class()
			class.In, class.Out = events[0].Packet.In, events[0].Packet.Out
			command := events[0].Bypass(class)
			if r.host.Sh(command); !passes("10.0.2.2") || passes("10.0.2.9") {
				t.Errorf("%s: %s is too narrow or too wide", test.fault, command)
			}
			r.host.Sh(events[0].Bypass(class.Replies()))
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
