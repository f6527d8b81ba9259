package routing

import (
	"maps"
	"slices"

	"synpath/capture/host"
)

// Alternatives returns how each table other than the chosen one would send a packet, where that is by another link or
// gateway. The most specific route comes first. A decision's Rule is the first that leads to its table, or nil.
func (r *Router) Alternatives(p Packet, chosen *Decision) (found []Decision) {
	if reason := r.prepare(&p); !reason.IsZero() {
		return nil
	}
	f := r.family(p.Dst)
	for _, name := range slices.Sorted(maps.Keys(f.tables)) {
		d := r.decide(func(a *attempt) Decision {
			if route := a.best(f.tables[name], p); route != nil {
				return a.decisionFor(f.firstRuleTo(name), route, p)
			}
			return Decision{Verdict: NoRoute}
		})
		if d.Verdict == Send && !slices.EqualFunc(d.Hops, chosen.Hops, sameWay) {
			found = append(found, d)
		}
	}
	slices.SortStableFunc(found, func(a, b Decision) int { return b.Route.Dst.Bits() - a.Route.Dst.Bits() })
	return found
}

func sameWay(a, b Hop) bool { return a.Iface == b.Iface && a.Gateway == b.Gateway }

func (f *family) firstRuleTo(table string) *host.Rule {
	for i := range f.rules {
		if rule := &f.rules[i]; rule.Action == "lookup" && rule.Table == table && rule.MinPrefixLen == 0 {
			return rule
		}
	}
	return nil
}

// ByPolicy reports whether a rule other than the kernel's default ones made the decision.
func (d *Decision) ByPolicy() bool {
	if d.Rule == nil {
		return false
	}
	plain := host.Rule{Priority: d.Rule.Priority, Action: "lookup", Table: d.Rule.Table}
	return !isStandardTable(d.Rule.Table) || d.Rule.String() != plain.String()
}
