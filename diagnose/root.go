package diagnose

import (
	"slices"

	"synpath/diagnose/cause"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/forward"
	"synpath/internal/phrase"
)

// result is what one cause made of a trace.
type result struct {
	*finding.Candidate
	by *cause.Cause
	// followsFrom is the code of the root cause, if that explains this one.
	followsFrom finding.Code
}

// examine asks every cause about a trace. The root cause is the error that no other finding explains, and comes first.
func examine(t *forward.Trace) []result {
	var all []result
	for i := range cause.All {
		if c := &cause.All[i]; c.Check != nil {
			if candidate := c.Check(t); candidate != nil {
				all = append(all, result{Candidate: candidate, by: c})
			}
		}
	}
	if len(all) < 2 {
		return all
	}
	kept := slices.DeleteFunc(slices.Clone(all), func(r result) bool {
		return slices.ContainsFunc(all, func(other result) bool { return other.replaces(r) })
	})
	if slices.ContainsFunc(kept, func(r result) bool { return r.Severity == finding.Error && !r.Code.IsPlaceOnly() }) {
		kept = slices.DeleteFunc(kept, func(r result) bool { return r.Code.IsPlaceOnly() })
	}
	for i := range kept {
		if root := slices.IndexFunc(kept, func(other result) bool { return other.explains(kept[i]) }); root >= 0 {
			kept[i].Severity, kept[i].followsFrom = finding.Warning, kept[root].Code
		}
	}
	slices.SortStableFunc(kept, func(a, b result) int { return a.Severity.Rank() - b.Severity.Rank() })
	return kept
}

func (r result) replaces(other result) bool { return r.by != other.by && other.isIn(r.by.Replaces) }

func (r result) explains(other result) bool {
	return r.by != other.by && r.Severity == finding.Error && other.Severity == finding.Error && other.isIn(r.by.Explains)
}

func (r result) isIn(codes []finding.Code) bool {
	return slices.Contains(codes, r.Code) || r.AtEnd && slices.Contains(codes, cause.TheEnd)
}

// write returns the finding, with what the trace as a whole adds to it. The trace is nil for a survey's. The purpose says
// what a sample packet stands for.
func (r result) write(t *forward.Trace, purpose phrase.Text) *finding.Finding {
	f := r.Finding()
	if r.followsFrom != "" {
		first := finding.Fix{Text: phrase.F("Fix %s first: this follows from it.", phrase.Word(r.followsFrom))}
		f.Fixes = slices.Insert(f.Fixes, 0, first)
	}
	if t == nil {
		return f
	}
	if r.AtEnd {
		describe.End(f, t)
	}
	if t.Basis == forward.Predicted {
		f.Basis = forward.Predicted
	}
	if !purpose.IsZero() {
		f.Evidence = slices.Insert(f.Evidence, 0, phrase.F("Predicted for %s, from a sample packet: %s.",
			purpose, describe.Flow(t)))
	}
	return f
}
