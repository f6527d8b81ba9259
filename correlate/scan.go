package correlate

// manyScanned is the most addresses and ports that one source can try once each, with the same result, and still get a
// path for each. More are a scan, whose flows share one path. A destination that was tried again keeps its own.
const manyScanned = 5000

// scanOf returns what a flow has in common with the others of a scan, or 0 if it cannot be part of one.
func scanOf(f *Flow, coarseShape uint64) uint64 {
	if f.Outcome == OK || f.Outcome == Stalled || f.Attempts > 1 {
		return 0
	}
	return mix(coarseShape, uint64(f.Origin.Src.Addr)) | 1
}

// mergeScans gives each scan one count, to which the shapes of all its flows lead.
func (ts *pathCounts) mergeScans() {
	if ts.size <= manyScanned {
		return
	}
	tried, found := map[uint64]int{}, false
	for i := range ts.size {
		if t := ts.at(i); t.scan != 0 && t.count == 1 {
			tried[t.scan]++
			found = found || tried[t.scan] > manyScanned
		}
	}
	if !found {
		return
	}
	moved, scans, kept := make([]uint32, ts.size), map[uint64]uint32{}, uint32(0)
	for i := range ts.size {
		t := *ts.at(i)
		isScanned := t.count == 1 && tried[t.scan] > manyScanned
		if number := scans[t.scan]; isScanned && number > 0 {
			ts.at(number - 1).add(&t)
			moved[i] = number
			continue
		}
		*ts.at(kept) = t
		kept++
		if moved[i] = kept; isScanned {
			scans[t.scan] = kept
		}
	}
	ts.size, ts.moved = kept, moved
}

// find returns the count that a shape belongs to, or nil.
func (ts *pathCounts) find(shape uint64) *pathCount {
	number := ts.index[shape]
	if number == 0 {
		return nil
	}
	if ts.moved != nil {
		number = ts.moved[number-1]
	}
	return ts.at(number - 1)
}
