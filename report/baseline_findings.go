package report

import (
	"cmp"
	"slices"

	"synpath/capture"
	"synpath/correlate"
	found "synpath/diagnose/finding"
	"synpath/internal/phrase"
)

// fault is what makes findings of two captures the same.
type findingKey struct{ code, host string }

func (e *comparedSide) faults() map[findingKey][]*correlate.Path {
	faults := map[findingKey][]*correlate.Path{}
	for _, f := range e.Diagnosis.Findings {
		if key := (findingKey{string(f.Code), f.Host}); f.Severity != found.Info {
			faults[key] = append(faults[key], f.Paths...)
		}
	}
	return faults
}

func compareFindings(old, now *comparedSide) (changes []change) {
	note := func(f findingKey, kind, state keyword) {
		text := phrase.F("%s on %s %s", keyword(f.code), f.host, state)
		if f.host == "" {
			text = phrase.F("%s %s", keyword(f.code), state)
		}
		changes = append(changes, change{Kind: kind, Code: keyword(f.code), Host: f.host, Text: text})
	}
	before, after := old.faults(), now.faults()
	for f, paths := range before {
		if _, remains := after[f]; remains {
			note(f, changeRemains, "is still there.")
		} else if retested(f, paths, old, now) {
			note(f, changeGone, "is gone.")
		} else {
			note(f, changeUntested, "does not show, but this capture could not have shown it.")
		}
	}
	for f := range after {
		if _, known := before[f]; !known {
			note(f, changeNew, "is not in the baseline.")
		}
	}
	slices.SortFunc(changes, func(a, b change) int { return cmp.Or(cmp.Compare(a.Code, b.Code), cmp.Compare(a.Host, b.Host)) })
	return changes
}

// retested reports whether a fault's absence means anything: there is as much evidence of its host as there was, and one
// of the connections that it hit now works, or at least gets as far as that host.
func retested(f findingKey, paths []*correlate.Path, old, now *comparedSide) bool {
	if was := old.host(f.host); was != nil {
		if is := now.host(f.host); is == nil || is.State == nil && was.State != nil {
			return false
		}
	}
	if len(paths) == 0 {
		return old.Evidence.Cluster == nil || now.Evidence.Cluster != nil
	}
	return slices.ContainsFunc(paths, func(p *correlate.Path) bool {
		again := now.connections[old.connection(&p.Flow)]
		is, fails := again.outcomes()
		return is != "" && !now.lacksLaterSegments(p) && (!fails || again.passes(f.host))
	})
}

func (e *comparedSide) host(name string) *capture.Host {
	byName := func(h *capture.Host, name string) int { return cmp.Compare(h.Name, name) }
	at, found := slices.BinarySearchFunc(e.Evidence.Hosts, name, byName)
	if !found {
		return nil
	}
	return e.Evidence.Hosts[at]
}
