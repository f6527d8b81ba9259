package diagnose

import (
	"cmp"

	"synpath/capture"
	"synpath/capture/packet"
	"synpath/correlate"
)

// These are not enlisted: they are what is left when no cause applies.

const unexplained = "unexplained"

// unexplainedRefusal is for a request that drew a RST or an ICMP error, and was last seen on the leg.
func unexplainedRefusal(l *leg) *claim {
	s := l.story
	c := l.blame(unexplained, s.answer(), func(d *draft) {
		d.Basis, d.brief = Seen, s.refusal()
		what := l.what()
		if l.isOuter() && !l.answered() {
			what = s.title()
		}
		from := s.server().Addr
		if s.path.Outcome == correlate.Rejected && s.path.ICMP != nil {
			from = s.path.ICMP.From
		}
		isHere := l.answered() && s.refusedAt().Dir != packet.NoDirection && !l.leavesUnseen()
		if isHere {
			d.summarize("%s answers %s with %s.", l.Name, what, s.refusal())
		} else {
			d.summarize("%s draws %s, first seen on %s, in the name of %s.", capital(what), s.refusal(), l.Name, s.label(from))
		}
		l.observeEnd(d)
		if i := ttlCutAt(s.path.Hops); i > 0 && s.path.ICMP.IsTimeExceeded() {
			describeTTLCut(d, &s.path.Hops[i-1], &s.path.Hops[i])
			return
		}
		if first := &s.path.Hops[0]; s.path.ICMP.IsTimeExceeded() && first.HasTTL && first.TTL < correlate.LowestUsualTTL {
			d.observe("Its TTL is only %d where it is first seen, at %s, which is too little for the way.", first.TTL, place(first.Point))
			d.advise("See what sets it on the sender: the program, a rule, a route's hoplimit, or the default of the host.")
			return
		}
		if icmp := s.path.ICMP; icmp != nil && icmp.MTU > 0 {
			d.observe("The packet is larger than a link on the way carries, and may not be fragmented. TCP adapts to such an error by itself.")
			d.advise("Send packets of at most %d bytes, or raise the MTU of the next link after %s.", icmp.MTU, s.label(from))
			return
		}
		d.observe("%s", s.refusalCauses())
		if _, dst := l.final(); s.path.ICMP.IsNetUnreachable() && (!isHere || l.State == nil) {
			d.advise("On %s, run ip route get %s. If that finds no route, add one. If it finds one, look for the rule.", s.label(from), cmp.Or(dst, s.server()).Addr)
		}
		switch {
		case isHere && l.State != nil:
			l.describeDeadEnd(d)
		case isHere:
			s.captureNext(d, "", "Capture with the hosts' state, which decides between them.")
		case l.handedToPod():
			d.advise("It came from the pod's own network namespace, whose rules were not saved: look there.")
		case l.left == nil:
			s.captureNext(d, "", "Capture on all interfaces, with the hosts' state.")
		default:
			l.adviseFindRefuser(d, from)
		}
	})
	c.vague = true
	return c
}

func describeTTLCut(d *draft, before, after *correlate.Hop) {
	where := "on " + after.Host.Name
	if before.Host == after.Host {
		d.observe("%s lowers its TTL to %d, which is too little for the way.", after.Host.Name, after.TTL)
	} else {
		where = "between " + before.Host.Name + " and " + after.Host.Name
		d.observe("Its TTL falls from %d to %d %s, which is more than routing takes.", before.TTL, after.TTL, where)
	}
	d.advise("Look %s for a rule that sets the TTL, and raise or remove it.", where)
}

// adviseFindRefuser says where to look for the sender of a refusal that came from beyond the leg.
func (l *leg) adviseFindRefuser(d *draft, from capture.Addr) {
	s := l.story
	if named := s.resident(from); named != nil && !crosses(s.path.Hops, named.Host) && s.blindness(named, l.left) == "" && named.seesEverything() {
		d.observe("%s was captured and never saw the request, so something on the way answers in its name.", named.Name)
		if next := l.nextAddress(); next != from {
			from = next
		} else {
			d.advise("Look for a firewall or a bridge with rules between %s and %s, or for a second machine with that address.", l.Name, named.Name)
			return
		}
	}
	s.captureAt(d, from)
}

func (s *story) refusalCauses() string {
	switch icmp := s.path.ICMP; {
	case s.path.Outcome == correlate.Refused:
		return "A reset comes from a port that nothing listens on, or from a firewall on the way that answers in its name."
	case icmp.IsPortUnreachable() && s.path.Proto == correlate.UDP:
		return "That comes from a port that nothing listens on, from a reject rule, or from a Service with no endpoints."
	case icmp.IsPortUnreachable():
		return "A closed TCP port sends a reset instead, so this is a reject rule, such as kube-proxy's for a Service with no endpoints."
	case icmp.IsNetUnreachable():
		return "That comes from a router with no route to the destination, or, less often, from a reject rule."
	case icmp.IsHostUnreachable():
		return "That comes from a router whose next hop does not answer, from an unreachable route, or from a reject rule."
	case icmp.IsTimeExceeded():
		return "That comes from a routing loop, or from a low TTL, which the program, a rule or the host's default may set."
	}
	return "That comes from a reject rule, such as firewalld's, or from a route that prohibits the destination."
}

func unexplainedStall(s *story) *claim {
	c := &claim{key: key{code: unexplained, detail: correlate.Stalled}, severity: Error, vague: true, write: func(d *draft) {
		d.Basis, d.brief = Seen, "stops getting through"
		d.summarize("%s connects and then stalls, and the size of its packets does not account for that.", capital(s.title()))
		s.observeStall(d)
		d.observe("A firewall that forgot the connection or sees only one direction of it, or a peer that went away, looks like this.")
		s.captureNext(d, "", "Capture on both ends and the hosts between, with their state.")
	}}
	if at := s.path.Stall.Reached; at != nil {
		c.on = s.machines[at.Host.Index]
	}
	return c
}
