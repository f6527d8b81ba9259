package diagnose

import (
	"slices"

	"synpath/capture/packet"
	"synpath/correlate"
	"synpath/diagnose/firewall"
)

const connectionReset = "connection-reset"

var _ = onPath(resetBeforeAnswer)

// resetBeforeAnswer says who reset a connection that had opened. Its outcome is ok, so nothing else asks.
func resetBeforeAnswer(s *story) {
	cutoff := s.path.Cutoff
	if cutoff == nil {
		return
	}
	legs := s.requestLegs()
	l := legs[slices.IndexFunc(legs, func(l *leg) bool { return cutoff.Hop < l.first+len(l.hops) })]
	r := reset{leg: l, Cutoff: cutoff}
	if c := r.blameRule(); c != nil {
		s.note(c)
		return
	}
	c := &claim{key: key{connectionReset, l.machine, s.server()}, severity: Warning, write: r.describe}
	switch {
	case s.path.Next != nil && s.path.Next.Outcome.Failed(): // The proxy's own connection has a finding.
		c.severity = Info
	case cutoff.Request == 0 && !s.commandFailed() && !r.forgedHere() && r.otherTTL() == 0:
		c.severity = Info
	}
	s.note(c)
}

// reset is a cutoff, on the request's leg where it first appears.
type reset struct {
	*leg
	*correlate.Cutoff
}

// madeHere reports whether the host sent the reset without having received it.
func (r reset) madeHere() bool {
	return r.At.Dir == packet.Out && (r.left == nil || r.At.Iface != r.left.Iface || r.left.Iface == r.in)
}

// forgedHere reports whether that host only passes the connection on.
func (r reset) forgedHere() bool {
	return r.madeHere() && r.arrived != nil && r.left != nil && r.seesEverything()
}

// otherTTL returns the TTL of the server's SYN-ACK at the same place, if the reset has another, and else 0.
func (r reset) otherTTL() uint8 {
	for _, answer := range r.story.path.ReplyHops {
		if samePlace(answer.Point, r.At) && answer.HasTTL && r.TTL != 0 && answer.TTL != r.TTL {
			return answer.TTL
		}
	}
	return 0
}

// segment returns the leg of the client's packet that drew the reset.
func (r reset) segment() *leg {
	const bareACK = 52
	return r.carrying(max(r.Request, bareACK), 0)
}

// rejectingRules returns the host's rules that may answer the client's segment with a reset.
func (r reset) rejectingRules(segment *leg) []firewall.Event {
	if !r.madeHere() || r.isOuter() || r.arrived == nil {
		return nil
	}
	return slices.DeleteFunc(segment.walk().Stops(), func(e firewall.Event) bool {
		counter := e.Rule.Counter()
		return e.Kind != firewall.Reject || !e.Answer.Reset || counter.Known && counter.Packets == 0
	})
}

func (r reset) blameRule() *claim {
	segment := r.segment()
	rules := r.rejectingRules(segment)
	// On the server, its program may have sent the reset, whatever a rule that only may match does to others.
	if len(rules) != 1 || !rules[0].Certain && r.left == nil && !rules[0].Rule.Counter().Delta {
		return nil
	}
	segment.convicted = &rules[0]
	c := segment.ask(atNamedRule, atRouting)
	c.also(func(d *draft) {
		d.observe("The connection had opened, and %s reset it before any answer came.", r.Name)
	})
	return c
}

func (r reset) describe(d *draft) {
	s, server := r.story, r.story.server()
	d.Basis = Seen
	if r.Request > 0 {
		d.observe("The handshake worked and the client sent data. No data came back, only a reset, first seen at %s.", place(r.At))
	} else {
		d.observe("The handshake worked, and a reset followed at once, first seen at %s.", place(r.At))
	}
	switch {
	case r.forgedHere():
		d.summarize("%s resets %s after the handshake, in the name of the server.", r.Name, s.title())
		d.observe("%s only passes this connection on, and received no such reset.", r.Name)
		d.advise("Look on %s for a firewall or IPS that reads the data, or that sees only one direction of the connection.", r.Name)
	case r.madeHere() && r.left == nil:
		d.summarize("%s accepts %s, and resets it before any answer.", r.Name, s.title())
		r.adviseOnServer(d)
	case r.handedToPod() && r.At.Iface == r.left.Iface:
		d.summarize("%s accepts the connection to port %d, and resets it before any answer.", s.label(server.Addr), server.Port)
		r.adviseOnServer(d)
	default:
		r.describeFromBeyond(d)
		return
	}
	r.listSuspects(d, r.rejectingRules(r.segment()))
	if r.State == nil && r.madeHere() {
		s.captureNext(d, "", "If a firewall rule sends it, a capture with the hosts' state names the rule.")
	}
}

func (r reset) adviseOnServer(d *draft) {
	d.advise("Read the log of the program on %s. A proxy with no backend, an access list, a connection limit, "+
		"or the wrong protocol for the port ends this way.", r.story.server())
}

// describeFromBeyond is for a reset that the host only received, or whose direction its capture does not show.
func (r reset) describeFromBeyond(d *draft) {
	s := r.story
	d.summarize("%s is reset after the handshake, by the server or by something that answers in its name.", capital(s.title()))
	forged := false
	if last := lastOf(s.requestLegs()); last.machine != r.machine && s.blindness(last.machine, r.left) == "" {
		d.observe("The capture on %s, nearer to the server, has the handshake and lacks the reset.", last.Name)
		forged = last.seesEverything()
	}
	if ttl := r.otherTTL(); ttl != 0 {
		d.observe("Its TTL is %d where that of the server's SYN-ACK was %d, which points to another sender.", r.TTL, ttl)
	}
	if forged {
		d.summarize("Something beyond %s resets %s after the handshake, in the name of the server.", r.Name, s.title())
		d.advise("Look on the way for a firewall or IPS that reads the data, or that sees only one direction of the connection.")
	} else {
		r.adviseOnServer(d)
	}
	if r.left != nil && (r.nextAddress() != r.left.Dst.Addr || !forged) {
		s.captureAt(d, r.nextAddress())
	}
}
