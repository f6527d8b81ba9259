package correlate

import (
	"synpath/capture"
	"synpath/capture/packet"
)

// Index is a Locator that holds a copy of every selected flow.
type Index struct {
	// Matches are the selected flows, in the order of EachFlow.
	Matches []*Match

	locator *Locator
}

// Match is one selected flow.
type Match struct {
	Number int // from 1, in the order of EachFlow
	Flow   *Flow
	Path   *Path
	// Next is the connection that a proxy seems to have opened on behalf of this one, or nil.
	Next *Match
}

// Index builds the index.
func (r *Result) Index() *Index {
	x, keeper := &Index{}, r.newBuilder()
	x.locator = r.Locator(func(f *Flow, path *Path) {
		x.Matches = append(x.Matches, &Match{Number: len(x.Matches) + 1, Flow: keeper.keep(f, &Flow{}), Path: path})
	})
	if len(r.handoffs) == 0 {
		return x
	}
	byRef := map[flowRef]*Match{}
	for i, flow := range x.locator.flows {
		byRef[flow.ref] = x.Matches[i]
	}
	for from, to := range r.handoffs {
		if match := byRef[from]; match != nil {
			match.Next = byRef[to.next]
		}
	}
	return x
}

// Find is Locator.Find, and returns nil for no flow.
func (x *Index) Find(host *capture.Host, time int64, p *packet.Packet) (match *Match, back bool) {
	number, back := x.locator.Find(host, time, p)
	if number == 0 {
		return nil, false
	}
	return x.Matches[number-1], back
}
