package forward

import (
	"slices"

	"synpath/capture/packet"
	"synpath/correlate"
	"synpath/diagnose/firewall"
)

const (
	// SmallPacket is a size in bytes that no link in use is too narrow for.
	SmallPacket = 576
	// SafeMTU is IPv6's minimum, which nearly every link carries.
	SafeMTU = 1280
	// bareACK is the size of a segment with TCP timestamps and no data.
	bareACK = 52
)

// stalled ends a connection whose data stopped getting through.
func stalled(t *Trace) *End {
	stall := t.Path.Stall
	if t.Outcome() != correlate.Stalled || stall == nil {
		return nil
	}
	v := t.stalledVisit()
	if icmp := t.Path.ICMP; icmp != nil && icmp.MTU > 0 {
		return &End{Kind: TooLarge, Visit: v}
	}
	if v != nil {
		if end := filtered(v); end != nil {
			return end
		}
		// A rule that tests the payload or counts bytes only may match. The kernel must bear it out, since size can stop
		// data too.
		if end := filteredBySuspect(v); end != nil && v.DropReason() == NetfilterDrop && len(v.Suspects()) > 0 {
			return end
		}
	}
	size := stall.Size + stall.Overhead
	if stall.Passed >= stall.Size || size <= SmallPacket || !stall.SmallPass && size <= SafeMTU {
		return &End{Kind: Stalled, Visit: v}
	}
	return &End{Kind: TooLarge, Visit: v}
}

// stalledVisit returns the visit on which the resent segment was last seen, or nil.
func (t *Trace) stalledVisit() *Visit {
	stall, visits := t.Path.Stall, t.Request
	if stall.Reached == nil {
		return nil
	}
	reached := *stall.Reached
	if stall.FromServer { // The place is one of the request's, which the server's data passes the other way.
		visits = t.Reply
		if reached.Dir == packet.Out {
			reached.Dir = packet.In
		} else if reached.Dir.Received() {
			reached.Dir = packet.Out
		}
	}
	for _, v := range visits {
		at := slices.IndexFunc(v.Hops, func(hop correlate.Hop) bool { return SamePlace(hop.Point, &reached) })
		if at < 0 || v.IsOuter() || v.Arrived == nil || reached.Dir == packet.Out && reached.Iface != v.In {
			continue
		}
		if reached.Dir == packet.Out { // Segments are counted by interface, so with a single link, in and out look alike.
			at = 0
		}
		return v.Carrying(stall.Size+stall.Overhead, at)
	}
	return nil
}

// resetEnd finds where a connection that had opened was reset. The end's visit is the request's, unless a rule did it.
func (t *Trace) resetEnd() *End {
	cutoff := t.Path.Cutoff
	v := t.Request[slices.IndexFunc(t.Request, func(v *Visit) bool { return cutoff.Hop < v.firstHop+len(v.Hops) })]
	// On the server, its program may have sent the reset, whatever a rule that only may match does to others.
	if rules := v.ResettingRules(); len(rules) == 1 && (rules[0].Certain || v.Left != nil || rules[0].Rule.Counter().Delta) {
		return &End{Kind: Filtered, Visit: v.resetSegment(), Rule: &rules[0]}
	}
	return &End{Kind: Reset, Visit: v}
}

// resetSegment returns the visit of the client's packet that got the reset.
func (v *Visit) resetSegment() *Visit {
	return v.Carrying(max(v.Trace.Path.Cutoff.Request, bareACK), 0)
}

// SentReset reports whether the reset left this namespace without having come in.
func (v *Visit) SentReset() bool {
	at := v.Trace.Path.Cutoff.At
	return at.Dir == packet.Out && (v.Left == nil || at.Iface != v.Left.Iface || v.Left.Iface == v.In)
}

// ResettingRules returns the rules here that may answer the client's segment with a reset.
func (v *Visit) ResettingRules() []firewall.Event {
	if !v.SentReset() || v.IsOuter() || v.Arrived == nil {
		return nil
	}
	return slices.DeleteFunc(v.resetSegment().Firewall().Stops(), func(e firewall.Event) bool {
		return e.Kind != firewall.Reject || !e.Answer.Reset || !mayHaveMatched(e.Rule)
	})
}
