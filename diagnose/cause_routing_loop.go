package diagnose

import (
	"slices"

	"synpath/capture/packet"
	"synpath/correlate"
	"synpath/diagnose/firewall"
	"synpath/diagnose/routing"
)

var _ = onFlow(routingLoop)

// A packet that starts with less than this may be a traceroute's, and runs out of hops with no loop.
const ordinaryTTL = 60

func routingLoop(s *story) *claim {
	p := s.path
	expired := p.ICMP.IsTimeExceeded() && p.ICMP.Code == 0 && p.Hops[0].HasTTL && p.Hops[0].TTL >= ordinaryTTL && ttlCutAt(p.Hops) == 0
	loops := p.Loops || s.returnsToSender()
	if !loops && !expired {
		return nil
	}
	legs := s.requestLegs()
	if p.Outcome == correlate.ReplyLost && len(p.ReplyHops) > 0 {
		legs = s.replyLegs()
	}
	last := lastOf(legs)
	c := &claim{key: key{code: "routing-loop"}, severity: Error}
	if loops {
		c.on = loopCulprit(withinLoop(legs)).machine
	} else {
		c.detail = p.ICMP.From
	}
	c.write = func(d *draft) {
		_, dst := last.final()
		d.brief = "goes round in a loop"
		d.summarize("Packets to %s go round in a routing loop until their TTL runs out.", s.label(dst.Addr))
		if loops {
			d.Basis = Seen
		}
		switch {
		case p.Loops && p.Hops[0].HasTTL:
			d.observe("One packet passed the same place again with a lower TTL.")
		case p.Loops:
			d.observe("One packet passed the same place again and again, within moments.")
		case loops:
			d.summarize("Packets to %s go round in a routing loop, back to %s, which sent them.", s.label(dst.Addr), last.Name)
		default:
			d.observe("No capture shows the loop itself. A rule that sets a low TTL beyond %s is rarer, and looks the same.", last.Name)
		}
		if p.ICMP.IsTimeExceeded() {
			d.observe("%s answered with ICMP time exceeded.", s.label(p.ICMP.From))
		}
		var told []*machine
		for _, l := range withinLoop(legs) {
			if route := l.route(); loops && l.arrived != nil && route.Verdict == routing.Send && !slices.Contains(told, l.machine) {
				told = append(told, l.machine)
				d.observe("%s sends it on by its route %q.", l.Name, route.Route)
			}
		}
		if names := s.serviceNames(dst.Addr.IP()); len(names) > 0 && s.serviceAt(s.proto(), dst).name == "" {
			d.advise("The address is that of service %s, and the nodes take only that Service's own ports for it. Test it on one of those.", names[0])
			return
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

// returnsToSender reports whether routers handed the request back to the host that it started on, unchanged. A loop
// then ends after one round, since a host takes in no packet from its own address.
func (s *story) returnsToSender() bool {
	first, last := &s.path.Hops[0], &s.path.Hops[len(s.path.Hops)-1]
	return s.path.Outcome == correlate.NoReply && first.Host == last.Host && first.Dir == packet.Out && last.Dir == packet.In &&
		first.Src == last.Src && first.Dst == last.Dst && first.HasTTL && last.HasTTL && last.TTL < first.TTL &&
		first.Host.State.Owns(first.Src.Addr.IP()) && lastOf(s.requestLegs()).entry == firewall.Received
}

// ttlCutAt returns the index of the sighting by which the TTL has lost more than routing takes, or 0. A loop cannot lie
// between two sightings, since the packet would not have come out of it.
func ttlCutAt(hops []correlate.Hop) int {
	for i := 1; i < len(hops); i++ {
		before, after := &hops[i-1], &hops[i]
		if lost := int(before.TTL) - int(after.TTL); before.HasTTL && after.HasTTL && (lost > correlate.LongestPath || lost > 1 && sameLeg(before, after)) {
			return i
		}
	}
	return 0
}

// withinLoop leaves out the legs that only lead to the loop.
func withinLoop(legs []*leg) []*leg {
	first := slices.IndexFunc(legs, func(l *leg) bool {
		return slices.ContainsFunc(l.hops, func(hop correlate.Hop) bool { return hop.Loops })
	})
	return legs[max(first, 0):]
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
