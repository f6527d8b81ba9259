package correlate

import (
	"math"
	"slices"
	"time"

	"synpath/capture"
)

// transitTimes holds, for each ordered pair of hosts, the least time that a packet seemed to take from one to the other:
// the real transit plus the offset between their clocks. The two directions together bound that offset.
type transitTimes [][]int64

const noTransit = math.MaxInt64

func (t transitTimes) add(from, to uint32, took int64) {
	if t[from] == nil {
		t[from] = make([]int64, len(t))
		for i := range t[from] {
			t[from][i] = noTransit
		}
	}
	t[from][to] = min(t[from][to], took)
}

func (t transitTimes) least(from, to uint32) int64 {
	if t[from] == nil {
		return noTransit
	}
	return t[from][to]
}

func (t transitTimes) merge(other transitTimes) {
	for from, row := range other {
		for to, took := range row {
			if took != noTransit {
				t.add(uint32(from), uint32(to), took)
			}
		}
	}
}

// transit is the time that one packet seemed to take between two hosts.
type transit struct {
	from, to uint32
	took     int64
}

// addAll works in one tight loop, so that the waits for the table's memory overlap.
func (t transitTimes) addAll(transits []transit) {
	for _, one := range transits {
		t.add(one.from, one.to, one.took)
	}
}

func (s *evidenceIndex) appendTransits(transits []transit, hops []pendingHop) []transit {
	for i := 1; i < len(hops); i++ {
		from, to := &hops[i-1], &hops[i]
		id := packetID(from.Sighting)
		samePacket := id == packetID(to.Sighting) && (id != 0 || from.attempts == to.attempts)
		if samePacket && from.host != to.host && s.taps[from.tap].timed && s.taps[to.tap].timed {
			transits = append(transits, transit{from.host, to.host, to.Time - from.Time})
		}
	}
	return transits
}

// WithoutTimeZone takes out of the gap between two hosts' times what their zones may account for. Only text has local
// times, and every zone is a whole number of quarter hours from UTC.
func WithoutTimeZone(gap time.Duration, a, b *capture.Host) time.Duration {
	isLocal := func(s *capture.Source) bool { return s.Clock == capture.DayClock }
	if slices.ContainsFunc(a.Sources, isLocal) || slices.ContainsFunc(b.Sources, isLocal) {
		return gap - gap.Round(15*time.Minute)
	}
	return gap
}

// rawGap is how much later one sighting is than another, if their hosts' clocks are right.
func rawGap(at, from *pointInfo, nanos int64) time.Duration {
	return WithoutTimeZone(time.Duration(nanos), at.point.Host, from.point.Host)
}

// between returns b's clock relative to a's, if any packet passed between them.
func (t transitTimes) between(a, b uint32) Clock {
	// With one direction only, a gap that a network could explain is taken for transit.
	const plausibleTransit = 500 * time.Millisecond
	out, back := time.Duration(t.least(a, b)), time.Duration(t.least(b, a))
	switch {
	case out == noTransit && back == noTransit:
		return Clock{}
	case out != noTransit && back != noTransit:
		return Clock{Known: true, Offset: out/2 - back/2, Margin: (out/2 + back/2).Abs()}
	}
	clock := Clock{Known: true, OneWay: true, Margin: plausibleTransit}
	if gap := min(out, back); gap < 0 || gap > plausibleTransit {
		if clock.Offset = out; out == noTransit {
			clock.Offset = -back
		}
	}
	return clock
}

// clocks relates each host to the first that it is connected with, along the chain of hosts with the least margin.
func (t transitTimes) clocks(hosts []*capture.Host) []Clock {
	clocks, settled := make([]Clock, len(hosts)), make([]bool, len(hosts))
	for range hosts {
		next := -1
		for i := range clocks {
			if !settled[i] && (next < 0 || clocks[i].Known && (!clocks[next].Known || clocks[i].Margin < clocks[next].Margin)) {
				next = i
			}
		}
		settled[next] = true
		via := &clocks[next]
		for i := range clocks {
			direct := t.between(uint32(next), uint32(i))
			if settled[i] || !direct.Known {
				continue
			}
			if !via.Known {
				*via = Clock{Known: true, Reference: hosts[next]}
			}
			if margin := via.Margin + direct.Margin; !clocks[i].Known || margin < clocks[i].Margin {
				clocks[i] = Clock{
					Known: true, OneWay: via.OneWay || direct.OneWay, Reference: via.Reference,
					Offset: via.Offset + direct.Offset, Margin: margin,
				}
			}
		}
	}
	return clocks
}

// offsetBetween returns how far one host's clock is ahead of another's, if packets both ways have shown that.
func offsetBetween(clocks []Clock, from, to uint32) (offset, margin time.Duration, known bool) {
	a, b := &clocks[from], &clocks[to]
	if !a.Known || !b.Known || a.OneWay || b.OneWay || a.Reference != b.Reference {
		return 0, 0, false
	}
	return b.Offset - a.Offset, a.Margin + b.Margin, true
}

// Delay returns the time from one hop to another, and whether the clocks allow one. Between two hosts it assumes that
// the quickest packets took as long in each direction.
func (r *Result) Delay(from, to *Hop) (time.Duration, bool) {
	delay := time.Duration(to.Time - from.Time)
	if from.packet != to.packet || !r.timed[from.host] {
		return 0, false
	}
	if from.host == to.host {
		return delay, delay >= 0
	}
	clock := r.transits.between(from.host, to.host)
	return max(delay-clock.Offset, 0), clock.Known && !clock.OneWay
}
