package cause

import (
	"cmp"

	"synpath/capture"
	"synpath/capture/packet"
	"synpath/correlate"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/forward"
	"synpath/internal/phrase"
)

// unexplained reports a failure that has no known cause, and that is no plain loss.
func unexplained(t *forward.Trace) (c *finding.Candidate) {
	switch v := t.End.Visit; t.End.Kind {
	case forward.Refused:
		c = finding.AtEnd(t, finding.Unexplained, t.Refusal(), func(f *finding.Finding) { describeRefusal(f, v) })
	case forward.MayBeSplit:
		c = finding.AtEnd(t, finding.Unexplained, [2]*capture.Host{v.Host, t.Path.Lookalike.Host}, func(f *finding.Finding) {
			describeSplit(f, v)
		})
		c.On = nil
	case forward.Stalled:
		c = finding.AtEnd(t, finding.Unexplained, correlate.Stalled, func(f *finding.Finding) {
			f.Basis = forward.Seen
			f.SetBrief("stops getting through")
			f.Summarize("%s connects and then stalls, and the size of its packets does not account for that.", describe.Flow(t))
			describe.Stall(f, t)
			f.AddEvidence("A firewall that forgot the connection or sees only one direction of it, or a peer that went away, " +
				"looks like this.")
			describe.CaptureNext(f, t, "", "Capture on both ends and the hosts between, with their state.")
		})
		if at := t.Path.Stall.Reached; at != nil {
			c.On = t.At(at)
		}
	}
	return c
}

func describeSplit(f *finding.Finding, v *forward.Visit) {
	t, other := v.Trace, v.Trace.Path.Lookalike
	f.SetBrief("may be the flow that %s sees from %s", other.Host.Name, other.Src)
	f.Summarize("%s fails, and the captures cannot tell where.", describe.Flow(t))
	describe.LastSeen(f, v)
	f.AddEvidence("It may be the same request as the one that %s sees from %s to %s, which is listed as a flow of its own.",
		other.Host.Name, other.Src, other.Dst)
	f.AddEvidence("Too few of their fields agree to be sure: a firewall may change the IP id and the sequence number, " +
		"and text without -v omits fields.")
	f.AddNext("If a firewall, NAT or resolver lies between the two, go by the other flow.")
	describe.CaptureNext(f, t, other.Host.Name, "Capture on both sides at once, and on the host between if it is yours.")
}

func describeRefusal(f *finding.Finding, v *forward.Visit) {
	t, icmp := v.Trace, v.Trace.Rejection()
	what, from := describe.Packet(v), t.Server().Addr
	if v.IsOuter() && !v.SentRefusal() {
		what = describe.Flow(t)
	}
	if icmp != nil {
		from = icmp.From
	}
	sender := describe.Addr(t.Network, from)
	isHere := v.SentRefusal() && t.RefusedAt().Dir != packet.NoDirection && !v.LeavesUnseen()
	if f.Basis, f.Brief = forward.Seen, describe.Refusal(t); isHere {
		f.Summarize("%s answers %s with %s.", v.Name, what, f.Brief)
	} else {
		f.Summarize("%s gets %s, first seen on %s, in the name of %s.", what, f.Brief, v.Name, sender)
	}
	describe.LastSeen(f, v)
	if icmp != nil && icmp.MTU > 0 {
		f.AddEvidence("The packet is larger than a link on the way carries, and may not be fragmented. " +
			"TCP adapts to such an error by itself.")
		f.AddAdvice("Send packets of at most %d bytes, or raise the MTU of the next link after %s.", icmp.MTU, sender)
		return
	}
	f.AddEvidence("%s", sendersOf(t))
	if _, dst := v.Final(); icmp.IsNetUnreachable() && (!isHere || v.State == nil) {
		f.AddNext("On %s, run ip route get %s. If that finds no route, add one. If it finds one, look for the rule.",
			sender, cmp.Or(dst, t.Server()).Addr)
	}
	switch {
	case isHere && v.State != nil:
		describe.DeadEnd(f, v)
	case isHere:
		describe.CaptureNext(f, t, "", "Capture with the hosts' state, which decides between them.")
	case v.HandedToPod():
		f.AddNext("It came from the pod's own network namespace, whose rules were not saved: look there.")
	case v.Left == nil:
		describe.CaptureNext(f, t, "", "Capture on all interfaces, with the hosts' state.")
	default:
		adviseFindSender(f, v, from)
	}
}

// adviseFindSender says where to look for the sender of a refusal that came from beyond the visit.
func adviseFindSender(f *finding.Finding, v *forward.Visit, from capture.Addr) {
	t, named := v.Trace, v.Trace.Resident(from)
	if named != nil && !forward.Passes(t.Request, named) && t.CoverageGap(named, v.Left) == nil && named.SeesEverything() {
		f.AddEvidence("%s was captured and never saw the request, so something on the way answers in its name.", named.Name)
		if v.NextAddress() == from {
			f.AddNext("Look for a firewall or a bridge with rules between %s and %s, or for a second machine with that address.",
				v.Name, named.Name)
			return
		}
		from = v.NextAddress()
	}
	describe.CaptureAt(f, t, from)
}

// sendersOf says what can send the refusal that a request got.
func sendersOf(t *forward.Trace) phrase.Word {
	switch icmp := t.Rejection(); {
	case t.Outcome() == correlate.Refused:
		return "A reset comes from a port that nothing listens on, or from a firewall on the way that answers in its name."
	case icmp.IsPortUnreachable() && t.Proto == correlate.UDP:
		return "That comes from a port that nothing listens on, from a reject rule, or from a Service with no endpoints."
	case icmp.IsPortUnreachable():
		return "A closed TCP port sends a reset instead, so this is a reject rule, " +
			"such as kube-proxy's for a Service with no endpoints."
	case icmp.IsNetUnreachable():
		return "That comes from a router with no route to the destination, or, less often, from a reject rule."
	case icmp.IsHostUnreachable():
		return "That comes from a router whose next hop does not answer, from an unreachable route, or from a reject rule."
	case icmp.IsTimeExceeded():
		return "That comes from a routing loop, or from a low TTL, which the program, a rule or the host's default may set."
	}
	return "That comes from a reject rule, such as firewalld's, or from a route that prohibits the destination."
}
