package diagnose

import (
	"synpath/capture"
	"synpath/correlate"
)

// trackRecord is how the flows between the same ends fared.
type trackRecord struct {
	// smallestAnswered has the length of the smallest request that worked, or 0 if the capture gives none.
	smallestAnswered map[target]uint16
	// onAndOff are the addresses where one client's requests to one port both worked and failed.
	onAndOff map[capture.Addr]bool
}

func endsOf(p *correlate.Path) target {
	return target{proto: p.Proto, src: p.Origin.Src.Addr, dst: p.Origin.Dst}
}

func (a *atlas) trackRecord() *trackRecord {
	if a.record != nil {
		return a.record
	}
	a.record = &trackRecord{map[target]uint16{}, map[capture.Addr]bool{}}
	for _, p := range a.paths {
		if size, seen := a.record.smallestAnswered[endsOf(p)]; p.Outcome == correlate.OK && (!seen || p.Hops[0].Length < size) {
			a.record.smallestAnswered[endsOf(p)] = p.Hops[0].Length
		}
	}
	for _, p := range a.paths {
		if _, worked := a.record.smallestAnswered[endsOf(p)]; worked && p.Outcome.Failed() {
			a.record.onAndOff[p.Origin.Dst.Addr] = true
		}
	}
	return a.record
}
