package correlate

import (
	"slices"

	"synpath/capture"
	"synpath/internal/phrase"
	"synpath/internal/slab"
)

// flowCounter is one goroutine's share of a pass over all flows. It counts them by path, and notes what is needed to
// join flows and to relate them to each other.
type flowCounter struct {
	builder
	counts             pathCounts
	batch              []pathCount // not yet added to counts
	outcomes           [outcomeCount]int
	rewritten, leftOut int
	// guessed flows are counted last, when the other flows have given the clocks' offsets.
	guessed []flowRef
	// groupSizes counts healthy flows by their group. undecided holds a group's first flows, until its size is known.
	groupSizes map[healthyGroup]int
	undecided  []groupedCount

	transits        transitTimes
	newTransits     []transit       // of the current shard
	fingerprints    [][]fingerprint // a list for each shard
	fingerprintPool slab.Pool[fingerprint]
	joinable        []joinable
	ends            []hostEnds // by Host.Index
	endPool         slab.Pool[connectionEnd]
	queries         []queryRecord
	failedIPv6      []flowRef
}

// countFlows builds every flow once. prepare, unless it is nil, is called for each shard first.
func (r *Result) countFlows(prepare func(worker int, sh *shard)) []*flowCounter {
	counters := make([]*flowCounter, r.workers())
	for i := range counters {
		counters[i] = &flowCounter{
			builder: builder{Result: r}, transits: make(transitTimes, len(r.Hosts)),
			groupSizes: map[healthyGroup]int{}, ends: make([]hostEnds, len(r.Hosts)),
		}
	}
	r.inParallel(len(r.shards), func(worker, i int) {
		if prepare != nil {
			prepare(worker, &r.shards[i])
		}
		c := counters[worker]
		c.fingerprints = append(c.fingerprints, c.fingerprintPool.Chunk(len(r.shards[i].ends)*17/16))
		for index := range r.shards[i].ends {
			c.add(flowRef{uint32(i), uint32(index)})
		}
		c.transits.addAll(c.newTransits)
		c.newTransits = c.newTransits[:0]
	})
	return counters
}

func (c *flowCounter) add(ref flowRef) {
	f := c.build(ref)
	if f == nil {
		return
	}
	if !f.MidStream {
		fingerprints := &c.fingerprints[len(c.fingerprints)-1]
		*fingerprints = appendFingerprints(*fingerprints, c.all, ref)
		c.noteJoinable(ref)
	}
	if f.Guessed {
		c.guessed = append(c.guessed, ref)
		return
	}
	c.newTransits = c.appendTransits(c.appendTransits(c.newTransits, c.request), c.reply)
	c.count(f, ref)
}

func (c *flowCounter) count(f *Flow, ref flowRef) {
	if !c.related {
		c.noteEnds(f, ref)
		if f.question != 0 {
			c.noteQuery(f, ref)
		} else if mayFallBack(f) {
			c.failedIPv6 = append(c.failedIPv6, ref)
		}
	}
	if !c.options.selects(f) {
		c.leftOut++
		return
	}
	c.outcomes[f.Outcome]++
	if slices.ContainsFunc(f.Rewrites, func(r Rewrite) bool { return r.Field != Seq }) {
		c.rewritten++
	}
	coarse, exact := shapesOf(f)
	one := pathCount{
		shape: exact, exact: exact, scan: scanOf(f, coarse), example: ref, time: f.Hops[0].Time, id: tieBreak(f), count: 1,
		outcome: f.Outcome, question: f.question, failed: f.Failed(), negative: f.answer != 0 && !c.isUseful(f.answer),
	}
	if group, healthy := groupOf(f); healthy {
		one.shape = coarse
		if !group.isLarge(c.groupSizes[group]) {
			c.groupSizes[group]++
			c.undecided = append(c.undecided, groupedCount{one, group})
			return
		}
	}
	if c.batch = append(c.batch, one); len(c.batch) == countChunkLen {
		c.counts.addAll(c.batch)
		c.batch = c.batch[:0]
	}
}

// mergeCounts finishes a pass, and adds up what its goroutines counted.
func (r *Result) mergeCounts(counters []*flowCounter) {
	r.inParallel(len(counters), func(_, i int) {
		c := counters[i]
		c.clocks = r.Clocks
		c.buildEach(c.guessed, func(i int, f *Flow) { c.count(f, c.guessed[i]) })
		c.counts.addAll(c.batch)
	})
	r.counts, r.groupSizes, r.Notices = counters[0].counts, map[healthyGroup]int{}, nil
	r.Flows, r.Rewritten, r.LeftOut, r.Outcomes = 0, 0, 0, [outcomeCount]int{}
	for i, c := range counters {
		for j := 0; i > 0 && j < len(c.counts.chunks); j++ {
			r.counts.addAll(c.counts.chunks[j])
		}
		for group, size := range c.groupSizes {
			r.groupSizes[group] += size
		}
		for outcome, count := range c.outcomes {
			r.Outcomes[outcome] += count
			r.Flows += count
		}
		r.Rewritten, r.LeftOut = r.Rewritten+c.rewritten, r.LeftOut+c.leftOut
	}
	for _, c := range counters {
		for _, one := range c.undecided {
			if !one.group.isLarge(r.groupSizes[one.group]) {
				one.shape = one.exact
			}
			r.counts.add(&one.pathCount)
		}
	}
	if slices.ContainsFunc(counters, func(c *flowCounter) bool { return c.namesDiffer }) {
		r.Notices = append(r.Notices, capture.NewNotice("",
			phrase.F("one host's text has a name where another's has an address, "+
				"so a rewrite between them would not show: run tcpdump with -nn on both")))
	}
}

// healthyGroup is a set of flows that worked at once, and that the same NAT address or proxy served. It is 0 for those
// that nothing changed. A large group's flows share paths, whatever their own addresses are.
type healthyGroup uint64

type groupedCount struct {
	pathCount
	group healthyGroup
}

// Above these numbers of flows, a path for each pair of addresses is more than anyone reads.
const (
	manyPlainFlows  = 5000
	manyServedFlows = 1000
)

func (g healthyGroup) isLarge(flows int) bool {
	return flows > manyPlainFlows || g != 0 && flows > manyServedFlows
}

func groupOf(f *Flow) (group healthyGroup, healthy bool) {
	hash := f.handoff
	for i := range f.Rewrites {
		switch r := &f.Rewrites[i]; r.Field {
		case Src:
			hash = mix(hash, uint64(r.To.Addr)<<8|1)
		case Dst:
			hash = mix(hash, uint64(r.From.Addr)<<8|2)
		}
	}
	return healthyGroup(hash), f.Outcome == OK && f.Attempts == 1 && f.Cutoff == nil && f.Fault == NoFault && f.Loss == nil
}
