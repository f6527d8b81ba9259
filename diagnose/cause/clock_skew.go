package cause

import (
	"cmp"
	"slices"
	"time"

	"synpath/capture"
	"synpath/correlate"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/forward"
	"synpath/diagnose/topology"
	"synpath/internal/phrase"
)

// noticeableSkew is far more than NTP leaves, and enough to put the logs of two hosts out of order.
const noticeableSkew = 100 * time.Millisecond

type skew struct {
	host, reference string
	offset          time.Duration
}

func clocksApart(n *topology.Network) []*finding.Candidate {
	skews := matchedSkews(n)
	if skews == nil && n.Run != nil {
		skews = measuredSkews(n.Run.Hosts)
	}
	if skews == nil {
		return nil
	}
	slices.SortStableFunc(skews, func(a, b skew) int { return cmp.Compare(b.offset.Abs(), a.offset.Abs()) })
	return []*finding.Candidate{finding.New(finding.ClockSkew, finding.Info, nil, nil, func(f *finding.Finding) {
		f.Basis = forward.Seen
		f.Summarize("The hosts' clocks are up to %s apart.", spread(skews).Round(time.Millisecond))
		for _, s := range skews[:min(len(skews), describe.MaxListed)] {
			way := phrase.Word("ahead of")
			if s.offset < 0 {
				way = "behind"
			}
			f.AddEvidence("%s is %s %s %s.", s.host, s.offset.Abs().Round(time.Millisecond), way, s.reference)
		}
		f.AddAdvice("synpath allows for it, but logs and certificates do not: run chrony or systemd-timesyncd on every host.")
	})}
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

// matchedSkews compares the times at which the hosts saw the same packets.
func matchedSkews(n *topology.Network) (skews []skew) {
	// Pasted text may count time from its first packet, or show none.
	isRelative := func(s *capture.Source) bool { return s.Clock == capture.ElapsedClock || s.Clock == capture.NoClock }
	for i, clock := range n.Result.Clocks {
		h := n.Namespaces[i].Host
		isRelated := clock.Known && clock.Reference != nil
		if !isRelated || slices.ContainsFunc(slices.Concat(h.Sources, clock.Reference.Sources), isRelative) {
			continue
		}
		if offset := correlate.WithoutTimeZone(clock.Offset, h, clock.Reference); offset.Abs()-clock.Margin > noticeableSkew {
			skews = append(skews, skew{h.Name, clock.Reference.Name, offset})
		}
	}
	return skews
}

// measuredSkews compares the offsets from the workstation that a live run measured.
func measuredSkews(hosts []capture.RunHost) (skews []skew) {
	hosts = slices.DeleteFunc(slices.Clone(hosts), func(h capture.RunHost) bool { return h.ClockError == 0 })
	for _, h := range hosts {
		offset, margin := time.Duration(h.ClockOffset-hosts[0].ClockOffset), time.Duration(h.ClockError+hosts[0].ClockError)
		if offset.Abs()-margin > noticeableSkew {
			skews = append(skews, skew{h.Name, hosts[0].Name, offset})
		}
	}
	return skews
}
