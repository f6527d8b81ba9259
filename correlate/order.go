package correlate

import (
	"cmp"
	"slices"

	"synpath/capture/host"
	"synpath/capture/packet"
)

// visit is one pass through a host. A hypervisor may be visited more than once.
type visit struct {
	steps []step
}

func (v visit) entry() *step { return &v.steps[0] }
func (v visit) exit() *step  { return &v.steps[len(v.steps)-1] }

// order puts steps, which are grouped by host, in the order that the packet took. Time is trusted within a host only;
// the hosts' visits are merged by the evidence that precedence weighs.
func (b *builder) order(steps []step, isReply bool) {
	if len(steps) < 2 {
		return
	}
	if len(steps) == 2 && steps[0].host != steps[1].host {
		b.orderPair(steps, isReply)
		return
	}
	guessed := b.flow.Guessed
	if b.mergeVisits(steps, isReply); !keepLegsTogether(steps) {
		return
	}
	if splitAroundHairpins(b.unordered) {
		b.flow.Guessed = guessed
		copy(steps, b.unordered)
		b.mergeVisits(steps, isReply)
		keepLegsTogether(steps)
	}
}

// orderPair spares the commonest shape of a large capture, one place on each of two hosts, the general merge.
func (b *builder) orderPair(steps []step, isReply bool) {
	weight := b.precedence(visit{steps[1:]}, visit{steps[:1]}, isReply)
	if weight < 0 {
		steps[0], steps[1] = steps[1], steps[0]
	}
	b.flow.Guessed = b.flow.Guessed || !isReply && max(weight, -weight) <= guessWeight
}

// mergeVisits leaves each host's steps, in their order, in b.unordered.
func (b *builder) mergeVisits(steps []step, isReply bool) {
	b.unordered, b.remaining = append(b.unordered[:0], steps...), b.remaining[:0]
	for rest := b.unordered; len(rest) > 0; {
		size := onFirstHost(rest)
		if size > 1 {
			slices.SortStableFunc(rest[:size], b.compareOnHost)
		}
		b.remaining, rest = append(b.remaining, rest[:size]), rest[size:]
	}
	steps = steps[:0]
	for len(b.remaining) > 0 {
		first := b.earliest(isReply)
		next := firstVisit(b.remaining[first]).steps
		steps = append(steps, next...)
		if b.remaining[first] = b.remaining[first][len(next):]; len(b.remaining[first]) == 0 {
			b.remaining = slices.Delete(b.remaining, first, first+1)
		}
	}
}

// splitAroundHairpins finds the rewrites that two captures without directions both show, as do a bridge and the guest
// that sends the packet back over it. The host that saw the two forms further apart was visited before and after.
func splitAroundHairpins(steps []step) (split bool) {
	rewritesAt := func(i int) bool {
		return steps[i].host == steps[i+1].host && steps[i].tuple != steps[i+1].tuple && steps[i].hasReference && steps[i+1].hasReference
	}
	for i := range len(steps) - 1 {
		if steps[i].dir != packet.NoDirection || !rewritesAt(i) {
			continue
		}
		for j := range len(steps) - 1 {
			if rewritesAt(j) && steps[j].tuple == steps[i].tuple && steps[j+1].tuple == steps[i+1].tuple &&
				(steps[j].dir != packet.NoDirection || steps[j+1].Time-steps[j].Time < steps[i+1].Time-steps[i].Time) {
				steps[i].endsVisit, split = true, true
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
	var visits []visit
	for rest := b.request; len(rest) > 0; {
		visits = append(visits, firstVisit(rest[:onFirstHost(rest)]))
		rest = rest[len(visits[len(visits)-1].steps):]
	}
	last := visits[len(visits)-1]
	return slices.ContainsFunc(visits, func(v visit) bool {
		return v.entry().host != last.entry().host && b.precedence(v, last, false) >= -guessWeight
	})
}

// onFirstHost counts the steps before the host changes.
func onFirstHost(steps []step) int {
	size := 1
	for size < len(steps) && steps[size].host == steps[0].host {
		size++
	}
	return size
}

// compareOnHost goes by time, unless the two were timed by different attempts.
func (s *scene) compareOnHost(a, b step) int {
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
func (s *scene) compareAcrossFiles(a, b *step) int {
	if x, y := s.Sightings.Taps[a.tap].Sources, s.Sightings.Taps[b.tap].Sources; len(x) == 0 || len(y) == 0 || x[0] == y[0] {
		return 0
	}
	return cmp.Or(depthInStack(a)-depthInStack(b), cmp.Compare(a.point.Iface, b.point.Iface))
}

// depthInStack rises along a packet's way: wrapped, by a port, by a bridge, and out again in the opposite order.
func depthInStack(st *step) int {
	const wrapped, port, bridge, sent = 0, 1, 2, 5
	depth := port
	if link := st.point.Host.State.Link(st.point.Iface); st.tunnelled {
		depth = wrapped
	} else if link != nil && link.Kind == "bridge" || host.IsPodBridge(st.point.Iface) {
		depth = bridge
	}
	if st.dir == packet.Out {
		return sent - depth
	}
	return depth
}

func firstVisit(steps []step) visit {
	size := 1
	for size < len(steps) && !steps[size-1].endsVisit && (steps[size-1].dir != packet.Out || !steps[size].dir.Received()) {
		size++
	}
	return visit{steps[:size]}
}

// keepLegsTogether mends an order in which a rewrite would be undone and done again, as when one capture without
// directions holds two visits.
func keepLegsTogether(steps []step) (mended bool) {
	for i := 2; i < len(steps); i++ {
		if steps[i].tuple == steps[i-1].tuple {
			continue
		}
		for j := i - 2; j >= 0; j-- {
			if steps[j].tuple == steps[i].tuple {
				moved := steps[i]
				copy(steps[j+2:i+1], steps[j+1:i])
				steps[j+1], mended = moved, true
				break
			}
		}
	}
	return mended
}

// withoutBystanders drops a host that merely overheard a frame which a switch flooded to every port: the frame went no
// further there, and arrived just the same at the host that it was for.
func withoutBystanders(steps []step) []step {
	startsHost := func(i int) bool { return i == 0 || i == len(steps) || steps[i-1].host != steps[i].host }
	for i := 0; i < len(steps); i++ {
		st := &steps[i]
		if st.dir != packet.Transit || !startsHost(i) || !startsHost(i+1) {
			continue
		}
		same := func(o *step) bool { return o.TTL == st.TTL && o.tuple == st.tuple && o.tunnelled == st.tunnelled }
		for j := range steps {
			taken := &steps[j]
			if taken.dir == packet.In && startsHost(j) && same(taken) && slices.ContainsFunc(steps, func(sent step) bool {
				return sent.dir == packet.Out && sent.host != taken.host && same(&sent)
			}) {
				steps, i = slices.Delete(steps, i, i+1), i-1
				break
			}
		}
	}
	return steps
}
