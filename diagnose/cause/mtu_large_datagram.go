package cause

import (
	"synpath/correlate"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/fix"
	"synpath/diagnose/forward"
)

// largeDatagramLost finds a large ping or UDP request that is lost on a way which a small one passes.
func largeDatagramLost(t *forward.Trace) *finding.Candidate {
	if t.Proto == correlate.TCP || t.End.Kind != forward.LeftHost && t.End.Kind != forward.LostInside {
		return nil
	}
	size := t.Path.Hops[0].Length
	if size <= forward.SafeMTU {
		return nil
	}
	passes := t.SmallestAnswered(t.Path)
	if passes == 0 || passes > forward.SafeMTU {
		return nil
	}
	return finding.AtEnd(t, finding.MTUBlackhole, nil, func(f *finding.Finding) {
		f.Summarize("Large packets vanish where small ones pass: %s is lost at %d bytes, and answered at %d.",
			describe.Flow(t), size, passes)
		describe.LastSeen(f, t.End.Visit)
		fix.OverlayMTU(f, t)
	})
}
