package correlate

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"synpath/capture"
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
	options    Options
	shards     [capture.ShardCount]shard
	transits   transitTimes
	timed      []bool  // by Host.Index
	began      []int64 // when each host's captures began
	counts     pathCounts
	paths      []Path
	groupSizes map[healthyGroup]int
	// related means that the fields below it are set.
	related       bool
	handoffs      map[flowRef]handoff
	queries       []queryRecord // by search and time
	dnsNotes      map[flowRef]dnsNote
	answersByAddr func() map[hostAddr][]int
	fellBack      map[flowRef]bool
	// lookalikes is nil unless some flow has a Lookalike.
	lookalikes map[flowRef]placedSighting
}

// Correlate matches the evidence's sightings into flows, and groups the selected ones into paths. It leaves the
// evidence as it is.
func Correlate(evidence *capture.Evidence, options Options) *Result {
	r := &Result{evidenceIndex: indexEvidence(evidence, options.Ranges), options: options}
	for _, host := range evidence.Hosts {
		hasNoClock := func(s *capture.Source) bool { return s.Clock == capture.NoClock }
		r.timed = append(r.timed, !slices.ContainsFunc(host.Sources, hasNoClock))
		r.began = append(r.began, 0)
		if len(host.Sources) > 0 {
			r.began[host.Index] = host.Sources[0].First
		}
	}
	keyed := r.keyOrphans()
	r.keyBrokenSegments(keyed)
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
	if r.joinRandomised(counters) {
		counters = r.countFlows(nil)
	}
	counters = r.joinPartialFlows(counters)
	r.mergeCounts(counters)
	if r.relate(counters) {
		r.mergeCounts(r.countFlows(nil))
	}
	r.counts.mergeScans()
	if count := int(r.counts.size); options.MaxPaths > 0 && count > options.MaxPaths {
		r.ExcessPaths = count
		return r
	}
	r.buildPaths()
	r.countToServers()
	return r
}

// relate finds what flows tell of each other, and reports whether that changes any flow.
func (r *Result) relate(counters []*flowCounter) bool {
	var failedIPv6 []flowRef
	for _, c := range counters {
		r.queries, failedIPv6 = append(r.queries, c.queries...), append(failedIPv6, c.failedIPv6...)
	}
	r.handoffs = r.findHandoffs(counters)
	r.judgeQueries()
	r.answersByAddr, r.related = sync.OnceValue(r.indexAnswers), true
	r.fellBack = r.findFallbacks(failedIPv6)
	return len(r.handoffs)+len(r.dnsNotes)+len(r.fellBack) > 0
}

// joinPartialFlows works in rounds, because each join may relate two more clocks, and so allow further joins.
func (r *Result) joinPartialFlows(counters []*flowCounter) []*flowCounter {
	const mostRounds = 3
	r.setClocks(counters)
	for range mostRounds {
		doubted := r.lookalikes != nil
		joined := r.joinUniqueMatches(r.partialFlows(counters))
		if joined || doubted || r.lookalikes != nil {
			counters = r.countFlows(nil)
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
	const sightingsPerWorker = 20_000 // fewer take less time than a goroutine's own tables do
	return min(1+r.total/sightingsPerWorker, runtime.GOMAXPROCS(0))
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

func (r *Result) newBuilder() *builder { return &builder{Result: r, clocks: r.Clocks, detailed: true} }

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
	coarse, shape := shapesOf(f)
	if group, healthy := groupOf(f); healthy && group.isLarge(r.groupSizes[group]) {
		shape = coarse
	}
	if count := r.counts.find(shape); count != nil {
		return count.path, true
	}
	return 0, false
}
