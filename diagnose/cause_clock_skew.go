package diagnose

import (
	"cmp"
	"slices"
	"time"

	"synpath/capture"
	"synpath/correlate"
)

var _ = onRun(clocksApart)

const noticeableSkew = 100 * time.Millisecond

type skew struct {
	host, reference string
	offset          time.Duration
}

func clocksApart(q *inquiry) {
	skews := q.matchedSkews()
	if len(skews) == 0 {
		skews = q.measuredSkews()
	}
	if len(skews) == 0 {
		return
	}
	slices.SortStableFunc(skews, func(a, b skew) int { return cmp.Compare(b.offset.Abs(), a.offset.Abs()) })
	q.report(key{code: "clock-skew"}, Info, func(d *draft) {
		d.Basis = Seen
		d.summarize("The hosts' clocks are up to %s apart.", spread(skews).Round(time.Millisecond))
		for _, s := range skews[:min(len(skews), maxNamedHosts)] {
			way := "ahead of"
			if s.offset < 0 {
				way = "behind"
			}
			d.observe("%s is %s %s %s.", s.host, s.offset.Abs().Round(time.Millisecond), way, s.reference)
		}
		d.advise("synpath allows for it, but logs and certificates do not: run chrony or systemd-timesyncd on every host.")
	})
}

// spread returns the gap between the fastest and the slowest clock that are related to the first one's reference.
func spread(skews []skew) time.Duration {
	var slowest, fastest time.Duration
	for _, s := range skews {
		if s.reference == skews[0].reference {
			slowest, fastest = min(slowest, s.offset), max(fastest, s.offset)
		}
	}
	return fastest - slowest
}

func (q *inquiry) matchedSkews() (skews []skew) {
	// Text shows local time, and may show none: only whole timestamps can be compared.
	tellsTime := func(h *capture.Host) bool {
		return !slices.ContainsFunc(h.Sources, func(s *capture.Source) bool { return s.Clock == capture.ElapsedClock || s.Clock == capture.NoClock })
	}
	for i, clock := range q.result.Clocks {
		h := q.Hosts[i]
		if !clock.Known || clock.Reference == nil || !tellsTime(h) || !tellsTime(clock.Reference) {
			continue
		}
		offset := correlate.WithoutTimeZone(clock.Offset, h, clock.Reference)
		if offset.Abs()-clock.Margin > noticeableSkew {
			skews = append(skews, skew{h.Name, clock.Reference.Name, offset})
		}
	}
	return skews
}

// measuredSkews compares the offsets from the workstation that a live run measured.
func (q *inquiry) measuredSkews() (skews []skew) {
	if q.Run == nil {
		return nil
	}
	var first *capture.RunHost
	for i, h := range q.Run.Hosts {
		switch {
		case h.ClockError == 0:
		case first == nil:
			first = &q.Run.Hosts[i]
		case time.Duration(h.ClockOffset-first.ClockOffset).Abs()-time.Duration(h.ClockError+first.ClockError) > noticeableSkew:
			skews = append(skews, skew{h.Name, first.Name, time.Duration(h.ClockOffset - first.ClockOffset)})
		}
	}
	return skews
}
