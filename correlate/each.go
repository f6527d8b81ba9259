package correlate

import (
	"cmp"
	"math"
	"slices"
)

// inOrder lists every flow by the corrected time of its earliest sighting.
func (r *Result) inOrder() []flowRef {
	type timed struct {
		time int64
		id   uint64
		flowRef
	}
	var starts [len(r.shards) + 1]int
	for i := range r.shards {
		starts[i+1] = starts[i] + len(r.shards[i].ends)
	}
	all := make([]timed, starts[len(r.shards)])
	r.inParallel(len(r.shards), func(_, i int) {
		var run []placedSighting
		for number := range r.shards[i].ends {
			t := timed{time: math.MaxInt64, flowRef: flowRef{uint32(i), uint32(number)}}
			run = r.appendSightings(run[:0], t.flowRef)
			for _, s := range run {
				if time := s.Time - int64(r.Clocks[s.host].Offset); time < t.time {
					t.time, t.id = time, uint64(s.Key)<<32|uint64(s.SrcPort)<<16|uint64(s.DstPort)
				}
			}
			all[starts[i]+number] = t
		}
	})
	slices.SortFunc(all, func(a, b timed) int {
		if a.time != b.time {
			return cmp.Compare(a.time, b.time)
		}
		return cmp.Or(cmp.Compare(a.id, b.id), cmp.Compare(a.index, b.index))
	})
	refs := make([]flowRef, len(all))
	for i := range all {
		refs[i] = all[i].flowRef
	}
	return refs
}

// EachFlow calls visit for each selected flow with its path, earliest first. The flow is valid only during the call.
func (r *Result) EachFlow(visit func(*Flow, *Path) error) error {
	const batchLen, batches = 256, 4
	type built struct {
		flow Flow
		path *Path
	}
	// One goroutine builds the next flows while the caller's is busy with the last.
	free, full, stop := make(chan []built, batches), make(chan []built, batches), make(chan struct{})
	defer close(stop)
	go func() {
		defer close(full)
		b := r.newBuilder()
		for refs := range slices.Chunk(r.inOrder(), batchLen) {
			var batch []built
			select {
			case batch = <-free:
			default:
				batch = make([]built, 0, len(refs))
			}
			b.buildEach(refs, func(_ int, f *Flow) {
				if path := r.pathOf(f); path != nil {
					batch = batch[:len(batch)+1]
					f.cloneInto(&batch[len(batch)-1].flow)
					batch[len(batch)-1].path = path
				}
			})
			select {
			case full <- batch:
			case <-stop:
				return
			}
		}
	}()
	for batch := range full {
		for i := range batch {
			if err := visit(&batch[i].flow, batch[i].path); err != nil {
				return err
			}
		}
		select {
		case free <- batch[:0]:
		default:
		}
	}
	return nil
}
