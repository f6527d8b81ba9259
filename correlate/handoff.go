package correlate

import (
	"cmp"
	"maps"
	"slices"
	"sort"
)

// A proxy ends one connection and opens another, and no field ties the two. They are linked where a program opens a
// connection just after nearly each one that it accepts on some port, and sooner than chance would explain.
const (
	handoffWindow  = 250_000 // microseconds: long enough for a TLS handshake and a request
	handoffShare   = 0.8     // of the accepted connections must be followed by an opened one
	handoffChance  = 0.1     // is the longest gap, as a share of the usual time between the program's connections
	fewConnections = 4       // so few opened connections have no usual rate
	minHandoffs    = 3       // accepted connections are needed where the program opens more than a few
)

// handoff is the flow that was opened on behalf of another.
type handoff struct {
	next flowRef
	// shape is equal for the hand-offs of one listener that ended alike.
	shape uint64
}

// linkHandoffs pairs the connections that a program accepted on each port with those that it opened next, in order.
// began is when its host's capture began.
func (b *builder) linkHandoffs(p *program, began int64, found map[flowRef]handoff) {
	inOrder := func(x, y connectionEnd) int { return cmp.Or(cmp.Compare(x.stamp, y.stamp), cmp.Compare(x.ref, y.ref)) }
	slices.SortFunc(p.opened, inOrder)
	rare, taken := toRareServers(p.opened), map[flowRef]bool{}
	for _, port := range slices.Sorted(maps.Keys(p.accepted)) {
		accepted, opened, window := p.accepted[port], p.opened, p.window
		if len(accepted) < minHandoffs {
			if opened, window = rare, handoffWindow; len(rare) > fewConnections {
				continue
			}
		}
		slices.SortFunc(accepted, inOrder)
		pairs := map[flowRef]handoff{}
		for _, in := range accepted {
			next := opened[sort.Search(len(opened), func(i int) bool { return opened[i].micros() >= in.micros() }):]
			next = next[:sort.Search(min(len(next), maxCompared),
				func(i int) bool { return next[i].micros() > in.micros()+window })]
			if h, ok := b.successor(in, next, began, taken); ok {
				pairs[in.flow()], taken[h.next] = h, true
			}
		}
		convinced := float64(len(pairs)) >= handoffShare*float64(len(accepted))
		for ref, h := range pairs {
			if taken[h.next] = convinced; convinced {
				found[ref] = h
			}
		}
	}
}

// toRareServers leaves out the servers that a program calls all the time. A listener that accepted only a connection or
// two did not cause those calls.
func toRareServers(opened []connectionEnd) []connectionEnd {
	calls := map[uint16]int{}
	for _, end := range opened {
		calls[end.label()]++
	}
	return slices.DeleteFunc(slices.Clone(opened), func(end connectionEnd) bool { return calls[end.label()] > fewConnections })
}

// successor picks the first free connection that began while an accepted one was open, and does not call its client back.
func (b *builder) successor(in connectionEnd, opened []connectionEnd, began int64, taken map[flowRef]bool) (handoff, bool) {
	if len(opened) == 0 {
		return handoff{}, false
	}
	f := b.build(in.flow())
	last := f.Hops[len(f.Hops)-1]
	stream, _ := b.streamAfter(&b.request[len(b.request)-1])
	for _, out := range opened {
		if stream != nil && stream.Closed() != 0 && began+out.micros()*1000 > stream.Closed() {
			break
		}
		if taken[out.flow()] || out.ref == in.ref {
			continue
		}
		next := b.build(out.flow())
		if peer := next.Hops[0].Dst.Addr; peer != last.Src.Addr || peer.IP().IsLoopback() {
			listener := mix(uint64(last.Dst.Addr), uint64(last.Dst.Port)<<32)
			return handoff{out.flow(), mix(listener, uint64(next.Outcome)<<8|uint64(next.Fault))}, true
		}
	}
	return handoff{}, false
}
