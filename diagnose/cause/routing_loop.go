package cause

import (
	"cmp"

	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/firewall"
	"synpath/diagnose/forward"
	"synpath/diagnose/routing"
	"synpath/diagnose/topology"
	"synpath/internal/phrase"
)

func routingLoop(t *forward.Trace) *finding.Candidate {
	if t.End.Kind != forward.Loop {
		return nil
	}
	if t.End.Visit == nil {
		return finding.AtEnd(t, finding.RoutingLoop, t.Path.ICMP.From, func(f *finding.Finding) { describeLoop(f, t, nil) })
	}
	culprit := widestRoute(t.LoopVisits())
	c := finding.AtEnd(t, finding.RoutingLoop, nil, func(f *finding.Finding) { describeLoop(f, t, culprit) })
	c.On = culprit
	return c
}

// widestRoute returns the host that forwards by the widest route, which is most often the one that lacks a better.
func widestRoute(loop []*forward.Visit) *topology.Namespace {
	found, bits := forward.Last(loop), 128
	for _, v := range loop {
		if route := v.Route().Route; v.Entry == firewall.Received && route != nil && route.Dst.Bits() <= bits {
			found, bits = v, route.Dst.Bits()
		}
	}
	return found.Namespace
}

// describeLoop takes the host to blame, which is nil if no capture shows the loop.
func describeLoop(f *finding.Finding, t *forward.Trace, culprit *topology.Namespace) {
	last := cmp.Or(t.End.Visit, forward.Last(t.Request))
	_, dst := last.Final()
	target := describe.Addr(t.Network, dst.Addr)
	f.SetBrief("goes round in a loop")
	f.Summarize("Packets to %s go round in a routing loop until their TTL runs out.", target)
	switch p := t.Path; {
	case p == nil:
	case culprit == nil:
		f.SetBrief("its TTL runs out further on")
		f.Summarize("The TTL of packets to %s runs out beyond %s, most likely in a routing loop.", target, last.Name)
		f.AddEvidence("No capture shows the loop itself, so synpath cannot tell it from a rule that sets a low TTL, " +
			"which is rarer.")
	case !p.Loops:
		f.Summarize("Packets to %s go round in a routing loop, back to %s, which sent them.", target, last.Name)
	case p.Hops[0].HasTTL:
		f.AddEvidence("One packet passed the same place again with a lower TTL.")
	default:
		f.AddEvidence("One packet passed the same place again and again, within moments.")
	}
	if t.Path != nil && t.Path.ICMP.IsTimeExceeded() {
		f.AddEvidence("%s answered with ICMP time exceeded.", describe.Addr(t.Network, t.Path.ICMP.From))
	}
	if culprit != nil {
		f.Basis = t.Basis
		var told []*forward.Visit
		for _, v := range t.LoopVisits() {
			if v.Entry == firewall.Received && v.Route().Verdict == routing.Send && !forward.Passes(told, v.Namespace) {
				told = append(told, v)
				f.AddEvidence("%s sends it on by its route %q.", v.Name, v.Route().Route)
			}
		}
	}
	if names := t.ServiceNames(dst.Addr.IP()); names != nil && t.ServiceAt(t.Proto, dst).Name == "" {
		f.AddAdvice("The address is that of service %s, and the nodes take only that Service's own ports for it. "+
			"Test it on one of those.", names[0])
		return
	}
	f.AddAdvice("One host in the loop lacks a route to %s and hands the packet back, or another points at the wrong neighbour. "+
		"Add the missing route or correct the wrong one.", dst.Addr)
	if culprit != nil {
		f.AddCheck(culprit, phrase.Command("ip route get %s", dst.Addr), "Check where %s sends it.", culprit.Name)
	} else {
		f.AddCheck(t.Request[0].Namespace, phrase.Command("traceroute -n %s", dst.Addr),
			"The routers that repeat in this list make the loop.")
	}
}
