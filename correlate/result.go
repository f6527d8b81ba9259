package correlate

import (
	"net/netip"
	"time"

	"synpath/capture"
)

// Options select the flows to report, after matching. A flow must pass every option that is set.
type Options struct {
	Ranges     capture.Ranges // some hop is aimed at one of them
	Addrs      []netip.Prefix // some hop is from or to one of them
	Ports      []uint16       // some hop is from or to one of them
	FailedOnly bool
	// Keep is a further test. It may be called from several goroutines, and must not retain the flow.
	Keep func(*Flow) bool
}

// Result is what the sightings add up to.
type Result struct {
	Paths     []*Path // failures first, then the most flows first
	Flows     int
	Rewritten int // flows with an address or port rewritten
	Outcomes  [outcomeCount]int
	LeftOut   int // flows that Options did not select
	Notices   []capture.Notice
	Clocks    []Clock // by Host.Index
}

// Correlate matches the evidence's sightings into flows, and groups the selected ones into paths.
func Correlate(evidence *capture.Evidence, options Options) *Result {
	return &Result{}
}

// EachFlow matches the flows again, and calls visit for each selected one with its path. The order is the same in
// every run, and the flow is valid only during the call.
func (r *Result) EachFlow(visit func(*Flow, *Path) error) error { return nil }

// Delay returns the time from one hop to another, and whether the clocks allow one.
func (r *Result) Delay(from, to *Hop) (time.Duration, bool) { return 0, false }
