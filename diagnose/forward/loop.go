package forward

import (
	"slices"

	"synpath/capture/packet"
	"synpath/correlate"
	"synpath/diagnose/firewall"
)

// ordinaryTTL is the least that a packet starts with, unless it is a traceroute's. Those run out of hops with no loop.
const ordinaryTTL = 60

func seenLoop(t *Trace) *End {
	p, first := t.Path, &t.Path.Hops[0]
	if p.Loops || t.returnsToSender() {
		return &End{Kind: Loop, Visit: t.lastSeenVisitOfLoop()}
	}
	if p.ICMP.IsTimeExceeded() && p.ICMP.Code == 0 && first.HasTTL && first.TTL >= ordinaryTTL && t.TTLCutAt() == 0 {
		return &End{Kind: Loop}
	}
	return nil
}

func lowTTL(t *Trace) *End {
	first := &t.Path.Hops[0]
	startsLow := first.HasTTL && first.TTL < correlate.LowestUsualTTL
	if !t.Rejection().IsTimeExceeded() || !startsLow && t.TTLCutAt() == 0 {
		return nil
	}
	return &End{Kind: LowTTL, Visit: t.lastSeenVisit()}
}

func (t *Trace) lastSeenVisitOfLoop() *Visit {
	if t.Outcome() == correlate.ReplyLost && len(t.Reply) > 0 {
		return Last(t.Reply)
	}
	return Last(t.Request)
}

// returnsToSender reports whether routers handed the request back to the host that it started on, unchanged. A loop then
// ends after one round, since a host takes in no packet from its own address.
func (t *Trace) returnsToSender() bool {
	first, last := t.Path.Hops[0], Last(t.Path.Hops)
	cameBack := first.Host == last.Host && first.Dir == packet.Out && last.Dir == packet.In
	isOwn := Last(t.Request).Entry == firewall.Received && t.Request[0].Holds(first.Src.Addr.IP())
	wasRouted := first.Src == last.Src && first.Dst == last.Dst && first.HasTTL && last.HasTTL && last.TTL < first.TTL
	return t.Outcome() == correlate.NoReply && cameBack && wasRouted && isOwn
}

// TTLCutAt returns the index of the request's sighting by which the TTL has lost more than routing takes, or 0. A loop cannot
// lie between two sightings, since the packet would not have come out of it.
func (t *Trace) TTLCutAt() int {
	for i := 1; i < len(t.Path.Hops); i++ {
		before, after := &t.Path.Hops[i-1], &t.Path.Hops[i]
		lost := int(before.TTL) - int(after.TTL)
		if before.HasTTL && after.HasTTL && (lost > correlate.LongestPath || lost > 1 && t.sameVisit(before, after)) {
			return i
		}
	}
	return 0
}

// LoopVisits returns the visits of a loop that was seen or predicted, without those that only lead to it.
func (t *Trace) LoopVisits() []*Visit {
	last, visits := t.End.Visit, t.Request
	if last.IsReply {
		visits = t.Reply
	}
	first := slices.IndexFunc(visits, func(v *Visit) bool {
		comesAgain := v.predicted() && v.Namespace == last.Namespace && v.Packet == last.Packet
		return comesAgain || slices.ContainsFunc(v.Hops, func(hop correlate.Hop) bool { return hop.Loops })
	})
	return visits[max(first, 0):]
}
