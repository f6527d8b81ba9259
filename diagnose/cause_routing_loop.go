package diagnose

import (
	"slices"

	"synpath/correlate"
	"synpath/diagnose/routing"
)

var _ = onFlow(routingLoop)

// A packet that starts with less than this may be a traceroute's, and runs out of hops with no loop.
const ordinaryTTL = 60

func routingLoop(s *story) *claim {
	p := s.path
	expired := isTimeExceeded(p.ICMP) && p.ICMP.Code == 0 && p.Hops[0].HasTTL && p.Hops[0].TTL >= ordinaryTTL && ttlCutAt(p.Hops) == nil
	if !p.Loops && !expired {
		return nil
	}
	legs := s.requestLegs()
	if p.Outcome == correlate.ReplyLost && len(p.ReplyHops) > 0 {
		legs = s.replyLegs()
	}
	last := lastOf(legs)
	c := &claim{key: key{code: "routing-loop"}, severity: Error}
	if p.Loops {
		c.on = loopCulprit(legs).machine
	} else {
		c.detail = p.ICMP.From
	}
	c.write = func(d *draft) {
		_, dst := last.final()
		d.brief = "goes round in a loop"
		d.summarize("Packets to %s go round in a routing loop until their TTL runs out.", s.label(dst.Addr))
		if p.Loops {
			d.Basis = Seen
			d.observe("One packet passed the same place again with a lower TTL.")
		}
		if isTimeExceeded(p.ICMP) {
			d.observe("%s answered with ICMP time exceeded.", s.label(p.ICMP.From))
		}
		var told []*machine
		for _, l := range legs {
			if route := l.route(); p.Loops && l.arrived != nil && route.Verdict == routing.Send && !slices.Contains(told, l.machine) {
				told = append(told, l.machine)
				d.observe("%s sends it on by its route %q.", l.Name, route.Route)
			}
		}
		d.advise("One host in the loop lacks a route to %s and hands the packet back, or another points at the wrong neighbour. "+
			"Add the missing route or correct the wrong one.", dst.Addr)
		if c.on != nil {
			d.prescribe(c.on, shell("ip route get", dst.Addr), "See where %s sends it.", c.on.Name)
		} else {
			d.prescribe(legs[0].machine, shell("traceroute -n", dst.Addr), "The routers that repeat in this list make the loop.")
		}
	}
	return c
}

// ttlCutAt returns the sighting at which one host has taken more from the TTL than routing does, or nil.
func ttlCutAt(hops []correlate.Hop) *correlate.Hop {
	for i := 1; i < len(hops); i++ {
		if in, out := &hops[i-1], &hops[i]; sameLeg(in, out) && in.HasTTL && out.HasTTL && int(in.TTL)-int(out.TTL) > 1 {
			return out
		}
	}
	return nil
}

// loopCulprit returns the leg that forwards by the widest route, which is most often the one that lacks a better.
func loopCulprit(legs []*leg) *leg {
	culprit, bits := lastOf(legs), 129
	for _, l := range legs {
		if route := l.route().Route; l.arrived != nil && route != nil && route.Dst.Bits() <= bits {
			culprit, bits = l, route.Dst.Bits()
		}
	}
	return culprit
}
