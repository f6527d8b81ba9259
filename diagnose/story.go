package diagnose

import (
	"fmt"
	"slices"

	"synpath/capture"
	"synpath/correlate"
	"synpath/diagnose/routing"
)

// story is the examination of one path, or of a packet that no capture saw.
type story struct {
	*inquiry
	// path is nil for a traced command's socket that sent nothing, and for a made-up packet. Then start is set.
	path  *correlate.Path
	start *leg
	// purpose is what a made-up packet stands for, such as "pod-to-pod traffic".
	purpose string

	// end is why the packet went no further. cause is the finding for that, unless a root cause has replaced it.
	end, cause *claim
	remarks    []*claim

	request, reply []*leg // see requestLegs and replyLegs
}

func (s *story) examine() {
	switch {
	case s.path.Outcome.Failed():
		s.end = s.explainFailure()
	case s.path.Outcome == correlate.Unknown && s.hasState:
		s.end = s.explainUnknown()
	}
	s.cause = s.end
	for _, check := range pathChecks {
		check(s)
	}
	s.setStrayApart()
}

// explainUnknown is for a capture that ended too soon to tell, where the state may leave no doubt. A query or a ping that
// is sent only once often is a quiet host's last packet, so for those the counters and the host's own reply count too.
func (s *story) explainUnknown() *claim {
	if len(s.path.ReplyHops) > 0 {
		if s.path.Reply != correlate.Answer {
			return nil
		}
		return lastOf(s.replyLegs()).ask(atNamedRule, atDelivery)
	}
	l := s.lastLeg()
	if c := l.ask(atNamedRule, atDelivery); c != nil || s.path.Proto == correlate.TCP || l.left != nil || !l.walkable() {
		return c
	}
	if l.isOuter() || l.route().Verdict != routing.Local {
		return l.ask(atCounters, atSuspicion)
	}
	if reply := l.localReply(); reply != nil {
		return reply.ask(atNamedRule, atDelivery)
	}
	return nil
}

func (s *story) explainFailure() *claim {
	for _, cause := range flowCauses {
		if c := cause(s); c != nil {
			return c
		}
	}
	last := s.lastLeg()
	c, reached := s.follow(last)
	switch {
	case c != nil:
		return c
	case s.path.Lookalike != nil:
		return mayBeSplit(last)
	case s.path.EndGuessed:
		return lostOnSomeHost(last)
	case s.turnedAway():
		return unexplainedRefusal(last)
	case last.left != nil && !last.handedToPod() && !last.neverWrapped():
		return lostBetweenHosts(last)
	}
	return lostInHost(last, reached)
}

// turnedAway reports whether the request drew a RST or an ICMP error.
func (s *story) turnedAway() bool {
	return s.path != nil && (s.path.Outcome == correlate.Refused || s.path.Outcome == correlate.Rejected)
}

// lastLeg returns the leg on which the packet that decided the outcome was last seen.
func (s *story) lastLeg() *leg {
	p := s.path
	if p.Outcome == correlate.ReplyLost && len(p.ReplyHops) > 0 {
		return lastOf(s.replyLegs())
	}
	legs := s.requestLegs()
	if at := s.refusedAt(); at != nil {
		for i := len(legs) - 1; i >= 0; i-- {
			if legs[i].Host == at.Host {
				return legs[i]
			}
		}
	}
	return lastOf(legs)
}

// refusedAt returns where the RST or ICMP error that the request drew first appears, or nil.
func (s *story) refusedAt() *capture.Point {
	switch {
	case !s.turnedAway():
		return nil
	case s.path.Outcome == correlate.Rejected && s.path.ICMP != nil:
		return s.path.ICMP.At
	case len(s.path.ReplyHops) > 0:
		return s.path.ReplyHops[0].Point
	}
	return nil
}

// maxUnseenLegs bounds the way of a packet that is followed by saved state alone.
const maxUnseenLegs = 12

// follow asks why the packet ended on a leg, and then on those that the saved state says come next, as far as no capture
// would have shown them. It returns the cause, if there is one, and the leg that it got to.
func (s *story) follow(l *leg) (*claim, *leg) {
	var legs []*leg
	for ; l != nil && len(legs) < maxUnseenLegs; l = l.onward() {
		legs = append(legs, l)
		if c := l.ask(atNamedRule, atCounters); c != nil {
			return c, l
		}
	}
	for _, l := range legs {
		if c := l.ask(atCounters, stageCount); c != nil {
			return c, l
		}
	}
	return nil, lastOf(legs)
}

func (l *leg) ask(from, to stage) *claim {
	for _, causes := range legCauses[from:to] {
		for _, cause := range causes {
			if c := cause(l); c != nil {
				return c
			}
		}
	}
	return nil
}

// note adds a claim that is not the cause of a failure. A fault in a rewrite replaces what was merely remarked about it.
func (s *story) note(c *claim) {
	if c.rewrite != nil && c.severity != Info {
		s.remarks = slices.DeleteFunc(s.remarks, func(old *claim) bool { return old.rewrite == c.rewrite && old.severity == Info })
	}
	s.remarks = append(s.remarks, c)
}

// supersede makes root the cause of the failure. What ended the packet stays as a warning, if that says anything.
func (s *story) supersede(root *claim) {
	if old := s.cause; old != nil && !old.vague {
		write := old.write
		old.severity, old.write = Warning, func(d *draft) {
			d.advise("Put %s right first: this follows from it.", root.code)
			write(d)
		}
		s.note(old)
	}
	root.severity, s.cause = Error, root
}

func (s *story) claims() []*claim {
	if s.cause == nil {
		return s.remarks
	}
	return append([]*claim{s.cause}, s.remarks...)
}

// draft writes a claim out, with what the story as a whole adds to it. The story may be nil.
func (s *story) draft(c *claim) *draft {
	d := c.draft()
	if s == nil {
		return d
	}
	if c.leg != nil {
		c.leg.noteKernelDrop(d)
	}
	if c == s.cause {
		s.noteStrayService(d)
		s.noteRedirection(d)
		s.noteTunnelSNAT(d)
	}
	if s.purpose != "" {
		d.Basis = Predicted
		d.Evidence = append([]string{fmt.Sprintf("Predicted for %s, from a made-up packet: %s.", s.purpose, s.title())}, d.Evidence...)
	}
	return d
}

// ends returns the request's addresses as its socket sent it.
func (s *story) ends() (src, dst capture.Endpoint) {
	if s.path == nil {
		return s.start.src, s.start.dst
	}
	return s.path.Origin.Src, s.path.Origin.Dst
}

// server returns where the request was aimed after its last rewrite.
func (s *story) server() capture.Endpoint {
	_, dst := s.ends()
	if s.path != nil {
		for _, r := range s.path.Rewrites {
			if r.Field == correlate.Dst {
				dst = r.To
			}
		}
	}
	return dst
}

func (s *story) proto() correlate.Proto {
	if s.path == nil {
		return s.start.proto
	}
	return s.path.Proto
}

func (s *story) target() target {
	if s.purpose != "" {
		return target{purpose: s.purpose}
	}
	src, _ := s.ends()
	return target{proto: s.proto(), src: src.Addr, dst: s.server()}
}

func (s *story) title() string {
	src, dst := s.ends()
	return fmt.Sprintf("%s from %s to %s", protoName(s.proto()), src.Addr, dst)
}

func lastOf[T any](all []T) T { return all[len(all)-1] }
