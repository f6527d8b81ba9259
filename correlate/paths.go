package correlate

import (
	"cmp"
	"slices"

	"synpath/capture"
	"synpath/internal/slab"
)

// pathCount counts the flows of one shape.
type pathCount struct {
	shape                 uint64
	exact                 uint64 // the example's shape with all its addresses
	scan                  uint64 // see scanOf
	example               flowRef
	time                  int64
	id                    uint64 // orders flows of the same time
	count                 int
	question              uint32 // the example's Stamp
	mixed, otherQuestions bool
	failed, negative      bool // negative is about a DNS answer
	outcome               Outcome
	path                  uint32 // its index in Result.paths
}

// add keeps the earliest flow as the example. In a search list, that is the earliest that got an address.
func (t *pathCount) add(more *pathCount) {
	count, mixed := t.count+more.count, t.mixed || more.mixed || t.exact != more.exact
	otherQuestions := t.otherQuestions || more.otherQuestions || t.question != more.question
	earlier := more.time < t.time || more.time == t.time && more.id < t.id
	if t.negative && !more.negative || t.negative == more.negative && earlier {
		*t = *more
	}
	t.count, t.mixed, t.otherQuestions = count, mixed, otherQuestions
}

// pathCounts is a set of shapes. It holds no pointers, since there may be a million.
type pathCounts struct {
	index      map[uint64]uint32 // 1 + a position in chunks
	size       uint32            // of chunks
	moved      []uint32          // where mergeScans moved each position of index, if it did
	prefetched int               // keeps the compiler from dropping addAll's loads
	chunks     [][]pathCount
	pool       slab.Pool[pathCount]
}

const countChunkLen = slab.ChunkLen

func (ts *pathCounts) at(i uint32) *pathCount { return &ts.chunks[i/countChunkLen][i%countChunkLen] }

// addAll looks every shape up before it changes any count, so that the waits for memory overlap.
func (ts *pathCounts) addAll(more []pathCount) {
	for i := range more {
		more[i].path = ts.index[more[i].shape]
	}
	for i := range more {
		if number := more[i].path; number > 0 {
			ts.prefetched += ts.at(number - 1).count
		}
	}
	for i := range more {
		ts.add(&more[i])
	}
}

func (ts *pathCounts) add(t *pathCount) {
	if number := ts.index[t.shape]; number > 0 {
		ts.at(number - 1).add(t)
		return
	}
	if ts.index == nil {
		ts.index = map[uint64]uint32{}
	}
	slab.Append(&ts.pool, &ts.chunks, *t)
	ts.size++
	ts.index[t.shape] = ts.size
}

func tieBreak(f *Flow) uint64 {
	return uint64(f.ID)<<32 | uint64(f.Hops[0].Src.Port)<<16 | uint64(f.Hops[0].Dst.Port)
}

// shapesOf returns two hashes of what the flows of one path share. The exact one covers every address. The coarse one, for
// the flows of a large healthyGroup, covers only their places and the subnets of their rewrites.
func shapesOf(f *Flow) (shape, exact uint64) {
	traits := uint64(f.Proto) | uint64(f.Outcome)<<8 | uint64(f.Reply)<<12 | uint64(f.Fault)<<24 | uint64(len(f.Hops))<<32
	for i, trait := range [...]bool{f.WrongReply, f.Loops, f.Attempts > 1, f.Stall != nil && f.Stall.FromServer, f.FellBack} {
		traits |= uint64(scoreIf(trait, 1)) << (16 + i)
	}
	shape = mix(f.handoff, traits)
	if e := f.ICMP; e != nil {
		shape = mix(shape, uint64(e.From)<<32|uint64(e.Type)<<24|uint64(e.Code)<<16|uint64(e.MTU))
	}
	if f.Lookalike != nil {
		shape = mix(shape, uint64(f.Lookalike.host)+1)
	}
	if c := f.Cutoff; c != nil {
		shape = mix(shape, uint64(1+c.Hop)<<1|uint64(min(c.Request, 1)))
	}
	if f.Fault != NoFault || f.Loss != nil || f.Stall != nil || f.Failover != nil {
		shape = mix(shape, troubleOf(f))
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
		shape = mix(shape, uint64(r.Field)<<16|uint64(r.Hop)<<1|uint64(scoreIf(r.From.Addr == r.To.Addr, 1)))
		shape = mix(mix(shape, subnetOf(r.From.Addr)<<32|subnetOf(r.To.Addr)), subnetOf(f.Hops[len(f.Hops)-1].Dst.Addr))
		exact = mix(exact, uint64(r.To.Addr))
	}
	return shape, mix(exact, shape)
}

// troubleOf hashes what went wrong after the request, and where.
func troubleOf(f *Flow) (hash uint64) {
	if f.Fault == BadDNSAnswer {
		hash = mix(uint64(f.answer), 1)
	} else if f.Fault != NoFault {
		hash = mix(uint64(f.Ending.Hop)<<8, uint64(scoreIf(f.Ending.ByServer, 1)+scoreIf(f.Ending.Forged, 2)))
	}
	if f.Loss != nil {
		hash = mix(hash, uint64(f.Loss.place)<<8|uint64(scoreIf(f.Loss.Back, 1)+scoreIf(f.Loss.Data, 2)))
	}
	if f.Failover != nil {
		hash = mix(hash, uint64(f.Failover.Server))
	}
	return mix(hash, uint64(scoreIf(f.Stall != nil && f.Stall.Idle > 0, 1)))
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

// rank is a shape's place among the paths: failures first, then the most flows, then the earliest.
type rank struct {
	weight uint64
	time   int64
	index  uint32
}

func (a rank) compare(b rank) int {
	if a.weight != b.weight {
		return cmp.Compare(a.weight, b.weight)
	}
	return cmp.Compare(a.time, b.time)
}

func (ts *pathCounts) ranked() []rank {
	ranks := slab.Make[rank](int(ts.size))
	for i := range uint32(len(ranks)) {
		t, group := ts.at(i), uint64(2)
		if t.failed {
			group = 0
		} else if t.outcome == Unknown {
			group = 1
		}
		ranks[i] = rank{group<<40 | (1<<40 - 1 - uint64(t.count)), t.time, i}
	}
	slices.SortFunc(ranks, rank.compare)
	return ranks
}

// buildPaths builds each path's example again, which is cheaper than copying every flow that might have become one. They
// lie in memory in the order in which they will be read.
func (r *Result) buildPaths() {
	const batch = 256
	ranks, builders := r.counts.ranked(), make([]*builder, r.workers())
	for i := range builders {
		builders[i] = r.newBuilder()
	}
	r.paths, r.Paths = slab.Make[Path](len(ranks)), make([]*Path, len(ranks))
	r.inParallel((len(ranks)+batch-1)/batch, func(worker, number int) {
		first := number * batch
		var examples [batch]flowRef
		some := ranks[first:min(first+batch, len(ranks))]
		for i := range some {
			t, path := r.counts.at(some[i].index), &r.paths[first+i]
			examples[i], t.path, r.Paths[first+i] = t.example, uint32(first+i), path
			path.Count, path.Mixed, path.OtherQuestions = t.count, t.mixed, t.otherQuestions
		}
		b := builders[worker]
		b.buildEach(examples[:len(some)], func(i int, f *Flow) { b.keep(f, &r.paths[first+i].Flow) })
	})
	for i := 0; i < len(ranks) && len(r.handoffs) > 0; i++ {
		if h, ok := r.handoffs[r.counts.at(ranks[i].index).example]; ok {
			if next := r.pathOf(builders[0].build(h.next)); next != &r.paths[i] {
				r.paths[i].Next = next
			}
		}
	}
	for start, end := 0, 1; start < len(ranks); end++ {
		if end == len(ranks) || ranks[start].compare(ranks[end]) != 0 {
			slices.SortFunc(r.Paths[start:end], func(a, b *Path) int { return compareFlows(&a.Flow, &b.Flow) })
			for ; start < end; start++ {
				r.Paths[start].Number = start + 1
			}
		}
	}
}

func compareFlows(a, b *Flow) int {
	x, y := &a.Hops[0], &b.Hops[0]
	return cmp.Or(cmp.Compare(tieBreak(a), tieBreak(b)), cmp.Compare(x.host, y.host), x.Src.Addr.Compare(y.Src.Addr),
		x.Dst.Addr.Compare(y.Dst.Addr))
}
