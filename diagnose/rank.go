package diagnose

import (
	"slices"

	"synpath/capture/packet"
	"synpath/correlate"
)

// A path's rank says how likely it is to be the one that the user came for. The lowest comes first.
const (
	failedFromKnownClient = iota // a captured host or a known pod
	failedRepeatedly
	failedOnce
	notFailed
	fromStranger
	rankCount
)

// Ranked returns the paths with those that the user most likely cares about first, and strangers last.
func (d *Diagnosis) Ranked(paths []*correlate.Path) []*correlate.Path {
	var byRank [rankCount][]*correlate.Path
	for _, p := range paths {
		rank := d.rankOf(p)
		byRank[rank] = append(byRank[rank], p)
	}
	return slices.Concat(byRank[:]...)
}

func (d *Diagnosis) rankOf(p *correlate.Path) int {
	switch {
	case d.strangers[p]:
		return fromStranger
	case !p.Failed():
		return notFailed
	}
	first, last := &p.Hops[0], &p.Hops[len(p.Hops)-1]
	mayStartThere := first.Dir == packet.Out || first.Dir == packet.NoDirection && first.Host != last.Host
	switch {
	case mayStartThere || d.network != nil && isKnownClient(d.network, p):
		return failedFromKnownClient
	case p.Attempts > 1 || p.Count > 1 && !p.Mixed:
		return failedRepeatedly
	}
	return failedOnce
}
