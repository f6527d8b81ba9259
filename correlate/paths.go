package correlate

import (
	"cmp"
	"slices"

	"synpath/capture"
)

// tally counts the flows of one shape.
type tally struct {
	shape   uint64
	exact   uint64 // the example's shape with all its addresses
	example runRef
	time    int64
	id      uint64 // orders flows of the same time
	count   int
	mixed   bool
}

// add keeps the earliest flow as the example.
func (t *tally) add(more *tally) {
	count, mixed := t.count+more.count, t.mixed || more.mixed || t.exact != more.exact
	if more.time < t.time || more.time == t.time && more.id < t.id {
		*t = *more
	}
	t.count, t.mixed = count, mixed
}

// tallies is a set of shapes. It holds no pointers, since there may be a million.
type tallies struct {
	index map[uint64]uint32
	list  []tally
}

func (ts *tallies) add(t *tally) {
	if i, known := ts.index[t.shape]; known {
		ts.list[i].add(t)
		return
	}
	if ts.index == nil {
		ts.index = map[uint64]uint32{}
	}
	ts.index[t.shape], ts.list = uint32(len(ts.list)), append(ts.list, *t)
}

func tieBreak(f *Flow) uint64 {
	return uint64(f.ID)<<32 | uint64(f.Hops[0].Src.Port)<<16 | uint64(f.Hops[0].Dst.Port)
}

// shapes returns a hash of what the flows of one path share, and one that also covers every address. They differ only
// for a flow that worked at once in a large capture: there, its places and the networks of its rewrites are enough.
func (s *scene) shapes(f *Flow) (shape, exact uint64) {
	traits := uint64(f.Proto) | uint64(f.Outcome)<<8 | uint64(f.Reply)<<12 | uint64(len(f.Hops))<<32
	for i, trait := range [...]bool{f.WrongReply, f.Loops, f.Attempts > 1, f.Stall != nil && f.Stall.FromServer} {
		traits |= uint64(points(trait, 1)) << (16 + i)
	}
	shape = mix(0, traits)
	if e := f.ICMP; e != nil {
		shape = mix(shape, uint64(e.From)<<32|uint64(e.Type)<<24|uint64(e.Code)<<16|uint64(e.MTU))
	}
	exact = mix(uint64(f.Origin.Src.Addr), uint64(f.Origin.Dst.Addr)<<32|uint64(f.Origin.Dst.Port))
	for i := range f.Hops {
		hop := &f.Hops[i]
		shape = mix(shape, uint64(hop.place)<<1|uint64(min(hop.BadChecksums, 1)))
		exact = mix(mix(exact, uint64(hop.Src.Addr)<<32|uint64(hop.Dst.Addr)), uint64(hop.Dst.Port))
	}
	for i := range f.ReplyHops {
		hop := &f.ReplyHops[i]
		shape = mix(shape, uint64(hop.place)<<1|uint64(min(hop.BadChecksums, 1)))
		exact = mix(exact, uint64(hop.Src.Addr)<<32|uint64(hop.Dst.Addr))
	}
	for i := range f.Rewrites {
		r := &f.Rewrites[i]
		shape = mix(shape, uint64(r.Field)<<16|uint64(r.Hop)<<1|uint64(points(r.From.Addr == r.To.Addr, 1)))
		shape = mix(mix(shape, subnetOf(r.From.Addr)<<32|subnetOf(r.To.Addr)), subnetOf(f.Hops[len(f.Hops)-1].Dst.Addr))
		exact = mix(exact, uint64(r.To.Addr))
	}
	if exact = mix(exact, shape); s.large && f.Outcome == OK && f.Attempts == 1 {
		return shape, exact
	}
	return exact, exact
}

// subnetOf stands for an address's /24, or its /64.
func subnetOf(addr capture.Addr) uint64 {
	ip := addr.IP()
	if !ip.Is6() {
		return uint64(addr >> 8)
	}
	hash, octets := uint64(0), ip.As16()
	for _, octet := range octets[:8] {
		hash = hash<<8 | uint64(octet)
	}
	return mix(0, hash) >> 32
}

// sortPaths puts failures first, then the most flows, then the earliest. It sorts keys, as paths are many and scattered.
func sortPaths(paths []Path, tallies []tally) []*Path {
	type key struct {
		rank  uint64
		time  int64
		index int
	}
	keys := make([]key, len(paths))
	for i := range paths {
		group := uint64(2)
		if outcome := paths[i].Outcome; outcome.Failed() {
			group = 0
		} else if outcome == Unknown {
			group = 1
		}
		keys[i] = key{group<<40 | (1<<40 - 1 - uint64(paths[i].Count)), tallies[i].time, i}
	}
	slices.SortFunc(keys, func(a, b key) int {
		switch {
		case a.rank != b.rank:
			return cmp.Compare(a.rank, b.rank)
		case a.time != b.time:
			return cmp.Compare(a.time, b.time)
		}
		return compareFlows(&paths[a.index].Flow, &paths[b.index].Flow)
	})
	sorted := make([]*Path, len(paths))
	for i, k := range keys {
		sorted[i] = &paths[k.index]
	}
	return sorted
}

func compareFlows(a, b *Flow) int {
	x, y := &a.Hops[0], &b.Hops[0]
	return cmp.Or(cmp.Compare(tieBreak(a), tieBreak(b)), cmp.Compare(x.host, y.host), x.Src.Addr.Compare(y.Src.Addr), x.Dst.Addr.Compare(y.Dst.Addr))
}
