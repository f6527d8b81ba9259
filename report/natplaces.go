package report

import (
	"cmp"
	"iter"
	"slices"

	"synpath/correlate"
	"synpath/internal/phrase"
)

// natPlace is the rewriting of one of the addresses, at a place.
type natPlace struct {
	field         keyword
	after, before string
}

func (t natPlace) phrase() phrase.Text {
	kind := keyword("DNAT")
	if t.field == eventSrc {
		kind = "SNAT"
	}
	if t.after == t.before {
		return phrase.F("%s on %s", kind, t.after)
	}
	return phrase.F("%s between %s and %s", kind, t.after, t.before)
}

// natPlaces passes over rewrites of a port alone.
func natPlaces(p *correlate.Path) iter.Seq[natPlace] {
	return func(yield func(natPlace) bool) {
		for i := range p.Rewrites {
			r := &p.Rewrites[i]
			if r.From.Addr != r.To.Addr && !yield(natPlace{keyword(r.Field.String()), r.After.Name, r.Before.Name}) {
				return
			}
		}
	}
}

// busiestRewrites returns the places that rewrite the most flows, up to a limit, and counts the rest.
func busiestRewrites(paths []*correlate.Path, limit int) (busiest []rewritePlace, more int) {
	flows := map[natPlace]int{}
	for _, p := range paths {
		for t := range natPlaces(p) {
			flows[t] += p.Count
		}
	}
	byFlows := func(a, b rewritePlace) int {
		if a.Flows != b.Flows {
			return b.Flows - a.Flows
		}
		return cmp.Or(cmp.Compare(a.After, b.After), cmp.Compare(a.Before, b.Before), cmp.Compare(a.Field, b.Field))
	}
	busiest = []rewritePlace{}
	for t, n := range flows {
		place := rewritePlace{t.field, t.after, t.before, n}
		if len(busiest) < limit {
			if busiest = append(busiest, place); len(busiest) == min(limit, len(flows)) {
				slices.SortFunc(busiest, byFlows)
			}
		} else if byFlows(place, busiest[limit-1]) < 0 {
			at, _ := slices.BinarySearchFunc(busiest, place, byFlows)
			busiest = slices.Insert(busiest[:limit-1], at, place)
		}
	}
	return busiest, len(flows) - len(busiest)
}
