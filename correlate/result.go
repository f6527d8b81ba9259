package correlate

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"synpath/capture"
	"synpath/internal/slab"
)

// Result is what the sightings add up to.
type Result struct {
	Paths     []*Path // failures first, then the most flows first
	Flows     int
	Rewritten int // flows with an address or port rewritten
	Outcomes  [outcomeCount]int
	LeftOut   int // flows that Options did not select
	// ExcessPaths counts the paths if they are more than Options.MaxPaths. The Result then has none, and is of no use.
	ExcessPaths int
	Clocks      []Clock // by Host.Index
	Notices     []capture.Notice

	*evidenceIndex
	options  Options
	shards   [capture.ShardCount]shard
	transits transitTimes
	timed    []bool // by Host.Index
	counts   pathCounts
	paths    []Path
	handoffs map[flowRef]flowRef
	// lookalikes is nil unless some flow has a Lookalike.
	lookalikes map[flowRef]placedSighting
}

// flowCounter is one goroutine's share of a pass over all flows.
type flowCounter struct {
	builder
	counts             pathCounts
	uncounted          []pathCount
	transits           transitTimes
	fingerprints       [][]synFingerprint // a list for each shard
	fingerprintPool    slab.Pool[synFingerprint]
	guessed            []flowRef
	partials           []partialFlow
	room               int // for the parts of this shard
	outcomes           [outcomeCount]int
	rewritten, leftOut int
}

// Correlate matches the evidence's sightings into flows, and groups the selected ones into paths. It leaves the
// evidence as it is.
func Correlate(evidence *capture.Evidence, options Options) *Result {
	r := &Result{evidenceIndex: indexEvidence(evidence, options.Ranges), options: options}
	for _, host := range evidence.Hosts {
		hasNoClock := func(s *capture.Source) bool { return s.Clock == capture.NoClock }
		r.timed = append(r.timed, !slices.ContainsFunc(host.Sources, hasNoClock))
	}
	keyed := r.keyOrphans()
	withUDP := len(evidence.UDPPorts) > 0
	for i := range r.shards {
		r.shards[i].chunks = slices.Concat(evidence.Sightings.Shards[i].Chunks, keyed[i].Chunks)
	}
	for _, chunk := range keyed[capture.ShardOf(0)].Chunks {
		withUDP = withUDP || slices.ContainsFunc(chunk, func(s capture.Sighting) bool { return s.Kind.Class() == capture.UDP })
	}

	// Each shard's flows are counted while matching has it in the cache. Only flows that were split need further passes.
	matchers := make([]matcher, r.workers())
	counters := r.countFlows(func(worker int, sh *shard) {
		matchers[worker].evidenceIndex, matchers[worker].withUDP = r.evidenceIndex, withUDP
		matchers[worker].findFlows(sh)
	})
	var fingerprints [][]synFingerprint
	for _, s := range counters {
		fingerprints = append(fingerprints, s.fingerprints...)
	}
	if r.joinRandomised(fingerprints) {
		counters = r.countFlows(func(int, *shard) {})
	}
	r.mergeCounts(r.joinPartialFlows(counters))
	if count := len(r.counts.index); options.MaxPaths > 0 && count > options.MaxPaths {
		r.ExcessPaths = count
		return r
	}
	r.buildPaths()
	r.findHandoffs()
	return r
}

// joinPartialFlows works in rounds, because each join may relate two more clocks, and so allow further joins.
func (r *Result) joinPartialFlows(counters []*flowCounter) []*flowCounter {
	const mostRounds = 3
	r.setClocks(counters)
	for range mostRounds {
		var partials []partialFlow
		for _, s := range counters {
			partials = append(partials, s.partials...)
		}
		doubted := r.lookalikes != nil
		joined := r.joinUniqueMatches(partials)
		if joined || doubted || r.lookalikes != nil {
			counters = r.countFlows(func(int, *shard) {})
			r.setClocks(counters)
		}
		if !joined {
			break
		}
	}
	return counters
}

func (r *Result) setClocks(counters []*flowCounter) {
	r.transits = make(transitTimes, len(r.Hosts))
	for _, s := range counters {
		r.transits.merge(s.transits)
	}
	r.Clocks = r.transits.clocks(r.Hosts)
}

func (r *Result) workers() int {
	if r.large {
		return runtime.GOMAXPROCS(0)
	}
	return 1
}

// inParallel calls do once for each number below count.
func (r *Result) inParallel(count int, do func(worker, i int)) {
	var next atomic.Int64
	work := func(worker int) {
		for i := int(next.Add(1)) - 1; i < count; i = int(next.Add(1)) - 1 {
			do(worker, i)
		}
	}
	var running sync.WaitGroup
	for worker := 1; worker < r.workers(); worker++ {
		running.Go(func() { work(worker) })
	}
	work(0)
	running.Wait()
}

func (r *Result) countFlows(prepare func(worker int, sh *shard)) []*flowCounter {
	counters := make([]*flowCounter, r.workers())
	for i := range counters {
		counters[i] = &flowCounter{builder: builder{Result: r}, transits: make(transitTimes, len(r.Hosts))}
	}
	r.inParallel(len(r.shards), func(worker, i int) {
		prepare(worker, &r.shards[i])
		s := counters[worker]
		s.fingerprints = append(s.fingerprints, s.fingerprintPool.Chunk(len(r.shards[i].ends)*17/16))
		earlier := len(s.partials)
		s.room = maxPartialFlows
		for run := range r.shards[i].ends {
			s.add(flowRef{uint32(i), uint32(run)})
		}
		if s.room < 0 {
			s.partials = s.partials[:earlier]
		}
	})
	return counters
}

func (s *flowCounter) add(ref flowRef) {
	f := s.build(ref)
	if f == nil {
		return
	}
	fingerprints := &s.fingerprints[len(s.fingerprints)-1]
	*fingerprints = appendFingerprints(*fingerprints, s.all, ref)
	if s.mayBePartial() {
		if s.room -= int(scoreIf(s.large, 1)); s.room >= 0 {
			s.partials = s.appendPartial(s.partials, ref)
		}
	}
	if f.Guessed { // the other flows may yet give the clocks' offsets
		s.guessed = append(s.guessed, ref)
		return
	}
	s.transits.sample(s.evidenceIndex, s.request)
	s.transits.sample(s.evidenceIndex, s.reply)
	s.count(f, ref)
}

func (s *flowCounter) count(f *Flow, ref flowRef) {
	if !s.options.selects(f) {
		s.leftOut++
		return
	}
	s.outcomes[f.Outcome]++
	if slices.ContainsFunc(f.Rewrites, func(r Rewrite) bool { return r.Field != Seq }) {
		s.rewritten++
	}
	shape, exact := s.shapes(f)
	s.uncounted = append(s.uncounted, pathCount{
		shape: shape, exact: exact, example: ref, time: f.Hops[0].Time, id: tieBreak(f), count: 1,
		outcome: f.Outcome, question: f.question,
	})
	if len(s.uncounted) == 256 {
		s.flush()
	}
}

func (s *flowCounter) flush() {
	s.counts.addAll(s.uncounted)
	s.uncounted = s.uncounted[:0]
}

func (r *Result) mergeCounts(counters []*flowCounter) {
	r.inParallel(len(counters), func(_, i int) {
		s := counters[i]
		s.clocks = r.Clocks
		s.buildEach(s.guessed, func(i int, f *Flow) { s.count(f, s.guessed[i]) })
		s.flush()
	})
	r.counts = counters[0].counts
	namesDiffer := false
	for i, s := range counters {
		for j := 0; i > 0 && j < len(s.counts.chunks); j++ {
			r.counts.addAll(s.counts.chunks[j])
		}
		for outcome, count := range s.outcomes {
			r.Outcomes[outcome] += count
			r.Flows += count
		}
		r.Rewritten, r.LeftOut, namesDiffer = r.Rewritten+s.rewritten, r.LeftOut+s.leftOut, namesDiffer || s.namesDiffer
	}
	if namesDiffer {
		r.Notices = append(r.Notices, capture.Notice{Text: "one host's text has a name where another's has an address, " +
			"so a rewrite between them would not show: run tcpdump with -nn on both"})
	}
}

func (r *Result) newBuilder() *builder { return &builder{Result: r, clocks: r.Clocks} }

// pathOf returns the path of a flow, or nil if it is not selected.
func (r *Result) pathOf(f *Flow) *Path {
	if index, selected := r.pathIndex(f); selected {
		return &r.paths[index]
	}
	return nil
}

func (r *Result) pathIndex(f *Flow) (index uint32, selected bool) {
	if f == nil || !r.options.selects(f) {
		return 0, false
	}
	shape, _ := r.shapes(f)
	if number := r.counts.index[shape]; number > 0 {
		return r.counts.at(number - 1).path, true
	}
	return 0, false
}
