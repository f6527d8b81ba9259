package correlate

import (
	"cmp"
	"slices"

	"synpath/capture"
	"synpath/capture/packet"
	"synpath/internal/netfacts"
)

// hostVisit is one pass through a host. A hypervisor may be visited more than once.
type hostVisit struct {
	hops []pendingHop
}

func (v hostVisit) entry() *pendingHop { return &v.hops[0] }
func (v hostVisit) exit() *pendingHop  { return &v.hops[len(v.hops)-1] }

// order puts hops, which are grouped by host, in the order that the packet took. Time is trusted within a host only;
// the hosts' visits are merged by the evidence that precedence weighs.
func (b *builder) order(hops []pendingHop, isReply bool) {
	if len(hops) < 2 {
		return
	}
	if len(hops) == 2 && hops[0].host != hops[1].host {
		b.orderPair(hops, isReply)
		return
	}
	guessed := b.flow.Guessed
	if b.mergeVisits(hops, isReply); !keepLegsTogether(hops) {
		return
	}
	if splitAroundHairpins(b.unordered) {
		b.flow.Guessed = guessed
		copy(hops, b.unordered)
		b.mergeVisits(hops, isReply)
		keepLegsTogether(hops)
	}
}

// orderPair spares the commonest shape of a large capture, one place on each of two hosts, the general merge.
func (b *builder) orderPair(hops []pendingHop, isReply bool) {
	weight := b.precedence(hostVisit{hops[1:]}, hostVisit{hops[:1]}, isReply)
	if weight < 0 {
		hops[0], hops[1] = hops[1], hops[0]
	}
	b.flow.Guessed = b.flow.Guessed || !isReply && max(weight, -weight) <= guessWeight
}

// mergeVisits leaves each host's hops, in their order, in b.unordered.
func (b *builder) mergeVisits(hops []pendingHop, isReply bool) {
	b.unordered, b.remaining = append(b.unordered[:0], hops...), b.remaining[:0]
	for rest := b.unordered; len(rest) > 0; {
		size := onFirstHost(rest)
		if size > 1 {
			slices.SortStableFunc(rest[:size], b.compareOnHost)
		}
		b.remaining, rest = append(b.remaining, rest[:size]), rest[size:]
	}
	hops = hops[:0]
	for len(b.remaining) > 0 {
		first := b.earliest(isReply)
		next := firstVisit(b.remaining[first]).hops
		hops = append(hops, next...)
		if b.remaining[first] = b.remaining[first][len(next):]; len(b.remaining[first]) == 0 {
			b.remaining = slices.Delete(b.remaining, first, first+1)
		}
	}
}

// splitAroundHairpins finds the rewrites that two captures without directions both show, as do a bridge and the guest
// that sends the packet back over it. The host that saw the two forms further apart was visited before and after.
func splitAroundHairpins(hops []pendingHop) (split bool) {
	rewritesAt := func(i int) bool {
		from, to := &hops[i], &hops[i+1]
		return from.host == to.host && from.tuple != to.tuple && from.hasReference && to.hasReference
	}
	for i := range len(hops) - 1 {
		if hops[i].dir != packet.NoDirection || !rewritesAt(i) {
			continue
		}
		for j := range len(hops) - 1 {
			if rewritesAt(j) && hops[j].tuple == hops[i].tuple && hops[j+1].tuple == hops[i+1].tuple &&
				(hops[j].dir != packet.NoDirection || hops[j+1].Time-hops[j].Time < hops[i+1].Time-hops[i].Time) {
				hops[i].endsVisit, split = true, true
			}
		}
	}
	return split
}

// earliest picks the host whose next visit has the weakest evidence against its being first. A knock-out would not do:
// two visits may be ordered only by way of a third.
func (b *builder) earliest(isReply bool) (first int) {
	const mostWeighed = 16
	hosts := b.remaining
	if len(hosts) == 1 {
		return 0
	}
	for i := 1; len(hosts) > mostWeighed && i < len(hosts); i++ {
		if b.precedence(firstVisit(hosts[i]), firstVisit(hosts[first]), isReply) < 0 {
			first = i
		}
	}
	if len(hosts) > mostWeighed {
		return first
	}
	var against [mostWeighed]int
	for i := range hosts {
		for j := range i {
			weight := b.precedence(firstVisit(hosts[i]), firstVisit(hosts[j]), isReply)
			against[i], against[j] = max(against[i], weight), max(against[j], -weight)
		}
	}
	first = slices.Index(against[:], slices.Min(against[:len(hosts)]))
	for i := range hosts {
		b.flow.Guessed = b.flow.Guessed || !isReply && i != first && against[i] <= guessWeight
	}
	return first
}

// mayEndElsewhere reports whether only a guess puts some visit before the request's last.
func (b *builder) mayEndElsewhere() bool {
	var visits []hostVisit
	for rest := b.request; len(rest) > 0; {
		visits = append(visits, firstVisit(rest[:onFirstHost(rest)]))
		rest = rest[len(visits[len(visits)-1].hops):]
	}
	last := visits[len(visits)-1]
	return slices.ContainsFunc(visits, func(v hostVisit) bool {
		return v.entry().host != last.entry().host && b.precedence(v, last, false) >= -guessWeight
	})
}

// onFirstHost counts the hops before the host changes.
func onFirstHost(hops []pendingHop) int {
	size := 1
	for size < len(hops) && hops[size].host == hops[0].host {
		size++
	}
	return size
}

// compareOnHost goes by time, unless the two were timed by different attempts.
func (s *evidenceIndex) compareOnHost(a, b pendingHop) int {
	byTTL := 0
	if (a.Known & b.Known).Has(packet.HasTTL) {
		byTTL = cmp.Compare(b.TTL, a.TTL)
	}
	switch {
	case byTTL == 0 && a.Time == b.Time:
		return s.compareAcrossFiles(&a, &b)
	case byTTL != 0 && a.dir == packet.NoDirection && max(a.TTL, b.TTL)-min(a.TTL, b.TTL) <= LongestPath:
		return byTTL // the file may be merged from those of two hosts, with two clocks
	case a.hasReference && b.hasReference:
		return cmp.Or(cmp.Compare(a.Time, b.Time), byTTL)
	}
	return cmp.Or(byTTL, cmp.Compare(a.Time, b.Time))
}

// compareAcrossFiles orders sightings of one instant, as a received packet keeps its timestamp on its way up the stack.
// Those of one file stay in its order.
func (s *evidenceIndex) compareAcrossFiles(a, b *pendingHop) int {
	if x, y := s.Sightings.Taps[a.tap].Sources, s.Sightings.Taps[b.tap].Sources; len(x) == 0 || len(y) == 0 || x[0] == y[0] {
		return 0
	}
	return cmp.Or(depthInStack(a)-depthInStack(b), cmp.Compare(a.point.Iface, b.point.Iface))
}

// depthInStack rises along a packet's way: wrapped, by a port, by a bridge, and out again in the opposite order.
func depthInStack(st *pendingHop) int {
	const wrapped, port, bridge, sent = 0, 1, 2, 5
	depth := port
	if st.tunnelled {
		depth = wrapped
	} else if isBridge(st.point) {
		depth = bridge
	}
	if st.dir == packet.Out {
		return sent - depth
	}
	return depth
}

func firstVisit(hops []pendingHop) hostVisit {
	size := 1
	for size < len(hops) && !hops[size-1].endsVisit && (hops[size-1].dir != packet.Out || !hops[size].dir.Received()) {
		size++
	}
	return hostVisit{hops[:size]}
}

// keepLegsTogether corrects an order in which a rewrite would be undone and done again, as when one capture without
// directions holds two visits.
func keepLegsTogether(hops []pendingHop) (changed bool) {
	for i := 2; i < len(hops); i++ {
		if hops[i].tuple == hops[i-1].tuple {
			continue
		}
		for j := i - 2; j >= 0; j-- {
			if hops[j].tuple == hops[i].tuple {
				moved := hops[i]
				copy(hops[j+2:i+1], hops[j+1:i])
				hops[j+1], changed = moved, true
				break
			}
		}
	}
	return changed
}

// withoutBridgeCopies drops the copy that a promiscuous bridge gives its host after it has passed a frame from port to port.
// The host discards that copy, and the frame goes on.
func withoutBridgeCopies(hops []pendingHop) []pendingHop {
	for i := len(hops) - 1; i > 0; i-- {
		st := &hops[i]
		passedOn := func(o pendingHop) bool {
			samePacket := o.TTL == st.TTL && o.tuple == st.tuple && o.tunnelled == st.tunnelled
			return samePacket && o.stack == st.stack && o.dir == packet.Out
		}
		if st.dir == packet.Transit && slices.ContainsFunc(hops[:i], passedOn) && isBridge(st.point) {
			hops = slices.Delete(hops, i, i+1)
		}
	}
	return hops
}

func isBridge(point *capture.Point) bool {
	link := point.State().Link(point.Iface)
	return link != nil && link.Kind == "bridge" || netfacts.IfaceIs(point.Iface, netfacts.PodBridge)
}

// withoutFloodedCopies drops a host that merely overheard a frame which a switch flooded to every port: the frame went no
// further there, and arrived just the same at the host that it was for.
func withoutFloodedCopies(hops []pendingHop) []pendingHop {
	hops = withoutBridgeCopies(hops)
	startsHost := func(i int) bool { return i == 0 || i == len(hops) || hops[i-1].host != hops[i].host }
	for i := 0; i < len(hops); i++ {
		st := &hops[i]
		if st.dir != packet.Transit || !startsHost(i) || !startsHost(i+1) {
			continue
		}
		same := func(o *pendingHop) bool { return o.TTL == st.TTL && o.tuple == st.tuple && o.tunnelled == st.tunnelled }
		for j := range hops {
			taken := &hops[j]
			if taken.dir == packet.In && startsHost(j) && same(taken) && slices.ContainsFunc(hops, func(sent pendingHop) bool {
				return sent.dir == packet.Out && sent.host != taken.host && same(&sent)
			}) {
				hops, i = slices.Delete(hops, i, i+1), i-1
				break
			}
		}
	}
	return hops
}
