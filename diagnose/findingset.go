package diagnose

import (
	"maps"
	"slices"

	"synpath/capture"
	"synpath/correlate"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/forward"
	"synpath/diagnose/topology"
	"synpath/internal/phrase"
)

// Past these many findings of one code, in all or on one host, the rest share one finding: nobody reads more.
const (
	maxPlaces      = 32
	maxMinorPlaces = 5 // for remarks, and for findings that give only a place
	maxPerHost     = 8
	// maxTargets is the number of clients or destinations of one finding that get their own commands.
	maxTargets = 4
)

// findingSet merges candidates into findings.
type findingSet struct {
	entries map[finding.Key]*entry
	order   []*entry
	opened  map[finding.Key]int // findings so far, under the key of the rest
}

type entry struct {
	*finding.Finding
	key     finding.Key
	targets []target
	// traces has one for each of the first few pairs of ends. The plan is made for these.
	traces        []*forward.Trace
	hasMoreTraces bool
	// isConsequence means that another finding explains it, on every trace.
	isConsequence bool
	// folded has the place of each finding that shares this entry, if it is the one for the rest.
	folded []*topology.Namespace
}

// target is the two ends of a flow, or else the purpose of a sample packet.
type target struct {
	proto   correlate.Proto
	src     capture.Addr
	dst     capture.Endpoint
	purpose string
}

// theRest is the detail of the finding that takes whatever is past a limit.
type theRest struct{ onHost bool }

// add enters findings that are about no one flow. It skips nil.
func (s *findingSet) add(candidates ...*finding.Candidate) {
	for _, c := range candidates {
		if c != nil {
			s.addTrace(nil, []result{{Candidate: c}}, phrase.Text{})
		}
	}
}

// addTrace enters what the causes made of a trace. See result.write for the other arguments.
func (s *findingSet) addTrace(t *forward.Trace, results []result, purpose phrase.Text) {
	for _, r := range results {
		e := s.entries[r.Key]
		if e == nil {
			e = s.open(r, t, purpose)
		}
		if r.Severity != e.Severity && r.Severity.Rank() < e.Severity.Rank() {
			e.Severity = r.Severity
		}
		if t != nil && t.Path != nil && (len(e.Paths) == 0 || forward.Last(e.Paths) != t.Path) {
			e.Paths = append(e.Paths, t.Path)
		}
		if e.isConsequence = e.isConsequence && r.followsFrom != ""; t != nil {
			e.keep(t)
		}
		if r.PerTarget && e.folded == nil && len(e.targets) < maxTargets {
			e.addTarget(r, t, purpose)
		}
	}
}

func (s *findingSet) open(r result, t *forward.Trace, purpose phrase.Text) *entry {
	if s.entries == nil {
		s.entries, s.opened = map[finding.Key]*entry{}, map[finding.Key]int{}
	}
	anywhere, here := finding.Key{Code: r.Code, Detail: theRest{}}, finding.Key{Code: r.Code, On: r.On,
		Detail: theRest{onHost: true}}
	limit := maxPlaces
	if r.Code.IsPlaceOnly() || r.Severity == finding.Info {
		limit = maxMinorPlaces
	}
	under := r.Key
	if s.opened[here] >= maxPerHost {
		under = here
	} else if s.opened[anywhere] >= limit {
		under = anywhere
	}
	e := s.entries[under]
	if e == nil {
		e = &entry{Finding: r.write(t, purpose), key: r.Key, isConsequence: r.followsFrom != ""}
		s.order, s.entries[under] = append(s.order, e), e
		s.opened[anywhere]++
		s.opened[here]++
	}
	if under != r.Key {
		s.entries[r.Key], e.folded = e, append(e.folded, r.On)
	}
	return e
}

func (e *entry) keep(t *forward.Trace) {
	sameEnds := func(old *forward.Trace) bool {
		return old.Proto == t.Proto && old.Src.Addr == t.Src.Addr && old.Server() == t.Server()
	}
	switch {
	case e.hasMoreTraces || slices.ContainsFunc(e.traces, sameEnds):
	case len(e.traces) < maxTargets:
		e.traces = append(e.traces, t)
	default:
		e.hasMoreTraces = true
	}
}

// addTarget adds the commands that a further client or destination of the same finding needs.
func (e *entry) addTarget(r result, t *forward.Trace, purpose phrase.Text) {
	next := target{purpose: purpose.String()}
	if purpose.IsZero() {
		next, purpose = target{proto: t.Proto, src: t.Src.Addr, dst: t.Server()}, describe.Flow(t)
	}
	if slices.Contains(e.targets, next) {
		return
	}
	if e.targets = append(e.targets, next); len(e.targets) == 1 {
		return
	}
	e.AddEvidence("The same happens to %s.", purpose)
	for _, fix := range r.Finding().Fixes {
		isSame := func(old finding.Fix) bool { return old.Command.String() == fix.Command.String() }
		if !fix.Command.IsZero() && !slices.ContainsFunc(e.Fixes, isSame) {
			e.Fixes = append(e.Fixes, fix)
		}
	}
}

func (s *findingSet) findingOf(key finding.Key) *finding.Finding {
	if e := s.entries[key]; e != nil {
		return e.Finding
	}
	return nil
}

func (s *findingSet) sorted() []*finding.Finding {
	findings := make([]*finding.Finding, len(s.order))
	for i, e := range s.order {
		if len(e.folded) > 1 {
			e.nameFolded()
		}
		findings[i] = e.Finding
	}
	slices.SortStableFunc(findings, func(a, b *finding.Finding) int { return a.Severity.Rank() - b.Severity.Rank() })
	return findings
}

func (e *entry) nameFolded() {
	hosts := map[string]bool{}
	for _, ns := range e.folded {
		if ns != nil {
			hosts[ns.Host.Name] = true
		}
	}
	if len(hosts) > 1 {
		e.Host = ""
		e.AddEvidence("They are on %s.", describe.List(slices.Sorted(maps.Keys(hosts))))
	}
	e.Summarize("%d more of this kind, such as: %s", len(e.folded), e.Summary)
}
