package firewall

import (
	goflag "flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"synpath/capture/host"
	"synpath/capture/packet"
)

var (
	ruleSets = goflag.Int("rulesets", 1, "random rule sets for each back end and IP version in TestKernelAgrees")
	seed     = goflag.Uint64("seed", 1, "of the first of them")
)

const probesPerRuleSet = 24

// backend is a branch to load random rules, and the tools that show them.
type backend struct {
	name  string
	tools []string
	load  func(r *kernelFixture, g generator)
}

func backends() []backend {
	restore := func(r *kernelFixture, g generator, tool string, tables ...string) {
		r.host.Feed(g.iptables(tables...), r.tool(tool+"-restore"))
	}
	return []backend{
		{"legacy", []string{"legacy-save"}, func(r *kernelFixture,
			g generator) {
			restore(r, g, "legacy", "raw", "mangle", "nat", "filter")
		}},
		{"iptables-nft", []string{"nft-save"},
			func(r *kernelFixture, g generator) { restore(r, g, "nft", "raw", "mangle", "nat", "filter") }},
		{"nftables", []string{"nft"}, func(r *kernelFixture, g generator) {
			r.host.Feed(g.nftTable("inet")+g.nftTable(pick(g, g.byVersion("ip", "ip6"), "bridge", "bridge", "netdev")), "nft",
				"-f", "-")
		}},
		{"mixed", []string{"nft-save", "legacy-save", "nft"}, func(r *kernelFixture, g generator) {
			restore(r, g, "legacy", "nat", "filter")
			restore(r, g, "nft", "nat", "filter")
			r.host.Feed(g.nftTable(pick(g, "inet", "bridge")), "nft", "-f", "-")
		}},
	}
}

// tally counts packets, and those of which a walk leaves the verdict or a rule at maybe.
type tally struct {
	packets, maybeByRules, maybeWithEvidence, rewritten int
	fates                                               map[Fate]int
}

// TestKernelAgrees loads random rules, sends random packets and their replies, and compares each walk with what became
// of the packet and with the counters that it moved. For a long run: go test -run KernelAgrees -v -rulesets 20
func TestKernelAgrees(t *testing.T) {
	total := tally{fates: map[Fate]int{}}
	for b, backend := range backends() {
		for version, v6 := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s/ipv%d", backend.name, 4+2*version), func(t *testing.T) {
				r := newKernelFixture(t, v6)
				for n := range uint64(*ruleSets) {
					g := generator{rand.New(rand.NewPCG(*seed+n, uint64(2*b+version))), v6}
					if (&trial{kernelFixture: r, backend: backend, tally: &total}).run(g); t.Failed() {
						t.Fatalf("with -seed %d", *seed+n)
					}
				}
			})
		}
	}
	t.Logf("%d packets %v, %d rewritten; left at maybe: %d by the rules alone, %d with what was seen and the counters",
		total.packets, total.fates, total.rewritten, total.maybeByRules, total.maybeWithEvidence)
}

// trial is one rule set.
type trial struct {
	*kernelFixture
	*tally
	backend backend
	ipsets  []byte
	last    host.FirewallDump
}

func (tr *trial) run(g generator) {
	bridgeNetfilter := g.IntN(4) > 0
	tr.flush()
	tr.host.Shf("sysctl -qw net.bridge.bridge-nf-call-ip{,6}tables=%d", map[bool]int{true: 1}[bridgeNetfilter])
	// The kernel frees old rules, and so the sets that they use, a little later.
	tr.host.Await("ipset flush; ipset destroy")
	tr.host.Feed(g.ipsets(), "ipset", "-exist", "restore")
	tr.backend.load(tr.kernelFixture, g)
	tr.ipsets, tr.last = tr.dump("ipset").IPSet, tr.dump(tr.backend.tools...)

	for i := 0; i < probesPerRuleSet && !tr.t.Failed(); i++ {
		trip := tr.randomProbe(g)
		trip.BridgeNetfilter = bridgeNetfilter
		o, result := tr.judge(trip)
		isTracked := len(result.Of(NoTrack)) == 0 && (bridgeNetfilter || trip.Entry != Bridged)
		if reply, ok := replyTo(trip, o); ok && isTracked && !tr.t.Failed() {
			tr.judge(reply)
		}
	}
}

func (tr *trial) randomProbe(g generator) Trip {
	entry, cable, src := Received, pick(g, "e0", "e1", "p0"), pick(g, remoteAddrs...)
	switch g.IntN(4) {
	case 0:
		entry, cable = Bridged, "p0"
	case 1:
		entry, cable, src = Sent, "", pick(g, "10.0.0.1", "10.0.2.1")
	}
	trip := tr.probe(entry, cable, src, pick(g, dstAddrs...),
		pick(g, packet.ProtoTCP, packet.ProtoTCP, packet.ProtoUDP, packet.ProtoUDP, tr.icmp()), pick(g, dstPorts...))
	trip.TTL, trip.Length = uint8(10+g.IntN(4)), pick[uint16](g, 64, 80, 120)
	if entry == Sent {
		trip.Mark = g.Uint32N(3)
	} else if cable != "p0" {
		trip.SrcMAC = pick(g, nearMAC, farMAC)
	}
	return trip
}

// replyTo turns a packet round. A delivered SYN gets no reply, as the kernel has reset its connection.
func replyTo(request Trip, o outcome) (Trip, bool) {
	reply := request
	reply.Src, reply.Dst, reply.Mark = o.Dst, o.Src, 0
	reply.Conn = Conn{State: Established, IsReply: true, Original: host.Tuple{Src: request.Src, Dst: request.Dst},
		Reply: host.Tuple{Src: o.Dst, Dst: o.Src}}
	if request.Proto == packet.ProtoTCP {
		reply.TCPFlags |= packet.ACK
	}
	isRemote := func(a host.Tuple) bool { return testNetwork{}.AddrType(a.Src.Addr(), "") != Local }
	switch {
	case request.HasICMP:
		return reply, false
	case o.Fate == Delivered:
		reply.Entry = Sent
		reply.enterBy("")
		return reply, request.Proto == packet.ProtoUDP && request.Entry != Sent
	case o.Fate != Left:
		return reply, false
	}
	reply.Entry, reply.SrcMAC = Received, o.dstMAC
	reply.enterBy(o.cable)
	if o.srcMAC != hostMAC {
		// A reply that br_netfilter translates is sent to a neighbour anew, unless a rule keeps it from conntrack.
		if reply.Entry, reply.OutPort = Bridged, ""; o.Src.Addr() == request.Src.Addr() {
			reply.OutPort = "p0"
		}
	}
	return reply, isRemote(reply.Conn.Reply)
}

// judge sends a packet, and walks it twice: blind, and with the evidence.
func (tr *trial) judge(trip Trip) (outcome, Result) {
	o := tr.send(trip)
	before, now := tr.last, tr.dump(tr.backend.tools...)
	tr.last, now.IPSet = now, tr.ipsets
	rs, notices := Parse(now, before)
	if len(notices) > 0 {
		tr.t.Fatal(notices)
	}
	counted, reached := instrument(rs)

	blind := rs.Walk(trip)
	faults := disagreements(blind, o, counted)
	for _, r := range counted {
		if !reached[r] && r.Comment() != "guard" {
			faults = append(faults, "the walk never matched "+describe(r))
		}
	}
	trip.Seen, trip.Seen.Counted = o.Seen, true
	settled := rs.Walk(trip)
	if faults = append(faults, disagreements(settled, o, counted)...); len(faults) > 0 {
		var moved []string
		for _, r := range counted {
			moved = append(moved, describe(r))
		}
		tr.t.Errorf("%s\ntrip: %v\ncounted:\n%s\nblind: %s\nsettled: %s", strings.Join(faults, "\n"), trip,
			strings.Join(moved, "\n"), summary(blind), summary(settled))
	}
	tr.packets++
	tr.fates[o.Fate]++
	tr.maybeByRules += maybes(blind)
	tr.maybeWithEvidence += maybes(settled)
	tr.rewritten += min(1, len(settled.Of(DNAT, Redirect, SNAT, Masquerade)))
	return o, blind
}

// instrument returns the rules whose counters moved, and makes walks note each rule that they match.
func instrument(rs *Ruleset) (counted []*Rule, reached map[*Rule]bool) {
	reached = map[*Rule]bool{}
	for _, t := range rs.tables {
		for _, c := range t.ordered {
			for _, r := range c.compiled() {
				if r.Counter().Packets > 0 {
					counted = append(counted, r)
				}
				if at := slices.IndexFunc(r.instructions, func(s instruction) bool { _, ok := s.(count); return ok }); at >= 0 {
					r.instructions = slices.Insert(r.instructions, at,
						instruction(effect(func(*chainRun, *branch) { reached[r] = true })))
				}
			}
		}
	}
	return counted, reached
}

func describe(r *Rule) string {
	return fmt.Sprintf("%s %s %s %s %d: %s", r.Backend, r.Family, r.Table, r.Chain, r.Position, r.Text())
}

func maybes(r Result) int {
	if r.Fate == Undecided || slices.ContainsFunc(r.Events, func(e Event) bool { return !e.Certain && e.Kind <= Unreadable }) {
		return 1
	}
	return 0
}

func disagreements(r Result, o outcome, counted []*Rule) (faults []string) {
	fault := func(format string, args ...any) { faults = append(faults, fmt.Sprintf(format, args...)) }
	possible := map[Fate][]Fate{Dropped: {Dropped, Rejected, Unrouted}, Rejected: {Rejected, Unrouted}, Left: {Left},
		Delivered: {Delivered}}[o.Fate]
	if r.Contradicted || !slices.ContainsFunc(r.Fates, func(f Fate) bool { return slices.Contains(possible, f) }) {
		fault("the packet was %v", o.Fate)
	}
	if !fitsEnd(r.Final.Dst, o.Dst, true) || !fitsEnd(r.Final.Src, o.Src, false) {
		fault("the packet ended as %v > %v", o.Src, o.Dst)
	}
	for _, rule := range counted {
		named := slices.ContainsFunc(r.Events, func(e Event) bool { return e.Rule == rule && e.Kind <= Reject })
		if kind := rule.Comment(); !named && (kind == "stop" || kind == "nat") {
			fault("no event for %s", describe(rule))
		}
	}
	for _, e := range r.Events {
		if c := e.Rule.Counter(); e.Certain && c.Known && c.Packets == 0 {
			fault("wrongly certain of %s", describe(e.Rule))
		}
		if e.Certain && e.Kind == Reject && o.Fate == Rejected && e.Answer != o.Answer {
			fault("the answer was %+v", o.Answer)
		}
	}
	return faults
}
