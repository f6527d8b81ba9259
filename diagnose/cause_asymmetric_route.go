package diagnose

import (
	"slices"

	"synpath/correlate"
	"synpath/diagnose/firewall"
)

var (
	_ = onLeg(atNamedRule, droppedAsInvalid)
	_ = onLeg(atSuspicion, replyWentAstray)
	_ = onPath(replyStrayedToDeadEnd)
)

// droppedAsInvalid finds a stateful firewall that sees only one direction of the connection.
func droppedAsInvalid(l *leg) *claim {
	if l.isOuter() || !l.isReply && l.segment == 0 || l.story.path == nil {
		return nil
	}
	e := l.blocker()
	if e == nil || l.untrackedBy() != nil {
		return nil
	}
	trip := l.trip()
	if trip.Conn.State == firewall.Established || trip.Conn.State == firewall.UnknownState {
		return nil
	}
	trip.Conn = firewall.Conn{State: firewall.Established, IsReply: l.isReply}
	if certainStop(l.rules().Walk(trip)) != nil {
		return nil
	}
	return l.blame("asymmetric-route", e.Rule, func(d *draft) {
		missed := "request"
		if !l.isReply {
			missed = "reply"
		}
		does, _ := stopVerb(*e)
		d.summarize("%s %s %s because the %s takes another way, so that its conntrack knows of no such connection.", l.Name, does, l.what(), missed)
		l.describeStop(d, *e)
		l.story.observeBothWays(d)
		l.story.adviseSymmetry(d)
		if dnat := l.skippedDNAT(); dnat != nil {
			dnat.adviseMasqueradeDNAT(d, l.dst.Addr.IP(), l.source())
			return
		}
		d.prescribe(l.machine, e.Bypass(l.classOf(*e)), "Or, until the rules are reloaded, let this traffic pass whatever its state.")
	})
}

// skippedDNAT returns the host that would have to restore the reply's source, if the leg hands the reply straight to the
// client instead. Past the rule, it would then still be of no use.
func (l *leg) skippedDNAT() *machine {
	s := l.story
	if _, asked := s.ends(); !l.isReply || l.src == asked || l.nextHop() != l.dst.Addr.IP() {
		return nil
	}
	for i := range s.path.Rewrites {
		r := &s.path.Rewrites[i]
		if on := s.placeOf(r); r.Field == correlate.Dst && on != nil && !on.holds(l.dst.Addr.IP()) && !crosses(s.path.ReplyHops, on.Host) {
			return on
		}
	}
	return nil
}

// replyWentAstray finds a reply that its server routes away from the host that brought the request, and that is seen no more.
func replyWentAstray(l *leg) *claim {
	if !l.isReply || l.isOuter() || l.left == nil || l.story.path == nil {
		return nil
	}
	request, next := l.request(), l.nextHop()
	if request == nil || request.arrived == nil || !next.IsValid() || l.handedToPod() {
		return nil
	}
	sender, via := request.senderAddress(), l.story.holder(next)
	otherLink := request.in != "" && l.out != "" && l.out != request.inIface()
	if !otherLink && (!sender.IsValid() || next == sender || via != nil && via.holds(sender) || next == l.left.Dst.Addr.IP()) {
		return nil
	}
	if via != nil && crosses(l.story.path.Hops, via.Host) {
		return nil
	}
	return l.blame("asymmetric-route", next, func(d *draft) {
		d.brief = "leaves by another way than the request came"
		d.summarize("%s sends %s by another way than the request came, and it never arrives.", l.Name, l.what())
		d.observe("The request came in by %s. The reply leaves by the route %q.", request.inIface(), l.route().Route)
		l.observeEnd(d)
		d.observe("A stateful firewall, NAT or source check on that way would drop a reply whose request it never saw.")
		l.story.observeReturnAddress(d)
		l.story.adviseSymmetry(d)
		if sender.IsValid() {
			client := l.routedTo()[0].Addr()
			d.prescribe(l.machine, routeVia(client, sender), "Until the next boot, send the replies back the same way.")
		}
	})
}

// replyStrayedToDeadEnd names the host that sent the reply to a router which the request never passed, and which has no
// route for it.
func replyStrayedToDeadEnd(s *story) {
	c := s.cause
	if c == nil || c != s.end || c.code != "no-route" || c.leg == nil || c.leg.previous == nil || crosses(s.path.Hops, c.leg.Host) {
		return
	}
	// A node that lacks a route to a pod gets a finding that says so.
	if astray := replyWentAstray(c.leg.previous); astray != nil && !c.leg.previous.takesDefaultRouteToPod() {
		astray.severity = Warning
		s.note(astray)
	}
}

func hostsOf(hops []correlate.Hop) (names []string) {
	for _, hop := range hops {
		names = append(names, hop.Host.Name)
	}
	return slices.Compact(names)
}

func (s *story) observeBothWays(d *draft) {
	d.observe("The request was seen on %s, and the reply on %s.", some(hostsOf(s.path.Hops), 8), some(hostsOf(s.path.ReplyHops), 8))
}

func (s *story) adviseSymmetry(d *draft) {
	src, _ := s.ends()
	d.advise("Route both directions between %s and %s through the same hosts, with a route or a policy rule on the side that strays.", src.Addr, s.server().Addr)
}
