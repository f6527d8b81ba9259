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

	*scene
	options  Options
	shards   [capture.ShardCount]shard
	transits transits
	timed    []bool // by Host.Index
	tallies  tallies
	paths    []Path
	handoffs map[runRef]runRef
	// lookalikes is nil unless some flow has a Lookalike.
	lookalikes map[runRef]seen
}

// survey is one goroutine's share of a pass over all flows.
type survey struct {
	builder
	tallies            tallies
	uncounted          []tally
	transits           transits
	prints             [][]synPrint // a list for each shard
	printPool          slab.Pool[synPrint]
	guessed            []runRef
	halves             []half
	room               int // for the halves of this shard
	outcomes           [outcomeCount]int
	rewritten, leftOut int
}

// Correlate matches the evidence's sightings into flows, and groups the selected ones into paths. It leaves the
// evidence as it is.
func Correlate(evidence *capture.Evidence, options Options) *Result {
	r := &Result{scene: newScene(evidence, options.Ranges), options: options}
	for _, host := range evidence.Hosts {
		r.timed = append(r.timed, !slices.ContainsFunc(host.Sources, func(s *capture.Source) bool { return s.Clock == capture.NoClock }))
	}
	adopted := r.adoptOrphans()
	withUDP := len(evidence.UDPPorts) > 0
	for i := range r.shards {
		r.shards[i].chunks = slices.Concat(evidence.Sightings.Shards[i].Chunks, adopted[i].Chunks)
	}
	for _, chunk := range adopted[capture.ShardOf(0)].Chunks {
		withUDP = withUDP || slices.ContainsFunc(chunk, func(s capture.Sighting) bool { return s.Kind.Class() == capture.UDP })
	}

	// Each shard is surveyed while matching has it in the cache. Only flows that were split need further passes.
	matchers := make([]matcher, r.workers())
	surveys := r.surveyAll(func(worker int, sh *shard) {
		matchers[worker].scene, matchers[worker].withUDP = r.scene, withUDP
		matchers[worker].divide(sh)
	})
	var prints [][]synPrint
	for _, s := range surveys {
		prints = append(prints, s.prints...)
	}
	if r.joinRandomised(prints) {
		surveys = r.surveyAll(func(int, *shard) {})
	}
	r.sum(r.mend(surveys))
	if count := len(r.tallies.index); options.MaxPaths > 0 && count > options.MaxPaths {
		r.ExcessPaths = count
		return r
	}
	r.buildPaths()
	r.findHandoffs()
	return r
}

// mend joins halves, and surveys again while it finds some: each join may relate two more clocks.
func (r *Result) mend(surveys []*survey) []*survey {
	const mostRounds = 3
	r.setClocks(surveys)
	for range mostRounds {
		var halves []half
		for _, s := range surveys {
			halves = append(halves, s.halves...)
		}
		doubted := r.lookalikes != nil
		joined := r.joinHalves(halves)
		if joined || doubted || r.lookalikes != nil {
			surveys = r.surveyAll(func(int, *shard) {})
			r.setClocks(surveys)
		}
		if !joined {
			break
		}
	}
	return surveys
}

func (r *Result) setClocks(surveys []*survey) {
	r.transits = make(transits, len(r.Hosts))
	for _, s := range surveys {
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

func (r *Result) surveyAll(prepare func(worker int, sh *shard)) []*survey {
	surveys := make([]*survey, r.workers())
	for i := range surveys {
		surveys[i] = &survey{builder: builder{Result: r}, transits: make(transits, len(r.Hosts))}
	}
	r.inParallel(len(r.shards), func(worker, i int) {
		prepare(worker, &r.shards[i])
		s := surveys[worker]
		s.prints = append(s.prints, s.printPool.Chunk(len(r.shards[i].ends)*17/16))
		earlier := len(s.halves)
		s.room = mostHalves
		for run := range r.shards[i].ends {
			s.add(runRef{uint32(i), uint32(run)})
		}
		if s.room < 0 {
			s.halves = s.halves[:earlier]
		}
	})
	return surveys
}

func (s *survey) add(ref runRef) {
	f := s.build(ref)
	if f == nil {
		return
	}
	prints := &s.prints[len(s.prints)-1]
	*prints = appendPrints(*prints, s.run, ref)
	if s.mayBeHalf() {
		if s.room -= int(points(s.large, 1)); s.room >= 0 {
			s.halves = s.appendHalves(s.halves, ref)
		}
	}
	if f.Guessed { // the other flows may yet give the clocks' offsets
		s.guessed = append(s.guessed, ref)
		return
	}
	s.transits.sample(s.scene, s.request)
	s.transits.sample(s.scene, s.reply)
	s.count(f, ref)
}

func (s *survey) count(f *Flow, ref runRef) {
	if !s.options.selects(f) {
		s.leftOut++
		return
	}
	s.outcomes[f.Outcome]++
	if slices.ContainsFunc(f.Rewrites, func(r Rewrite) bool { return r.Field != Seq }) {
		s.rewritten++
	}
	shape, exact := s.shapes(f)
	s.uncounted = append(s.uncounted, tally{shape: shape, exact: exact, example: ref, time: f.Hops[0].Time, id: tieBreak(f), count: 1, outcome: f.Outcome, question: f.question})
	if len(s.uncounted) == 256 {
		s.flush()
	}
}

func (s *survey) flush() {
	s.tallies.addAll(s.uncounted)
	s.uncounted = s.uncounted[:0]
}

func (r *Result) sum(surveys []*survey) {
	r.inParallel(len(surveys), func(_, i int) {
		s := surveys[i]
		s.clocks = r.Clocks
		s.buildEach(s.guessed, func(i int, f *Flow) { s.count(f, s.guessed[i]) })
		s.flush()
	})
	r.tallies = surveys[0].tallies
	namesDiffer := false
	for i, s := range surveys {
		for j := 0; i > 0 && j < len(s.tallies.chunks); j++ {
			r.tallies.addAll(s.tallies.chunks[j])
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
	if number := r.tallies.index[shape]; number > 0 {
		return r.tallies.at(number - 1).path, true
	}
	return 0, false
}
