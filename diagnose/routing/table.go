package routing

import (
	"cmp"
	"iter"
	"net/netip"
	"slices"

	"synpath/capture/host"
	"synpath/internal/phrase"
)

type table struct {
	routes  map[netip.Prefix][]*host.Route // the preferred one first
	lengths []int                          // of the prefixes, ascending
}

func (t *table) add(route *host.Route) {
	if at, found := slices.BinarySearch(t.lengths, route.Dst.Bits()); !found {
		t.lengths = slices.Insert(t.lengths, at, route.Dst.Bits())
	}
	samePrefix := t.routes[route.Dst]
	at := len(samePrefix)
	for at > 0 && rank(route, samePrefix[at-1]) < 0 {
		at--
	}
	t.routes[route.Dst] = slices.Insert(samePrefix, at, route)
}

// rank orders the routes to one prefix.
func rank(a, b *host.Route) int {
	return cmp.Or(cmp.Compare(b.From.Bits(), a.From.Bits()), cmp.Compare(b.TOS, a.TOS),
		cmp.Compare(a.Metric, b.Metric), cmp.Compare(b.Pref, a.Pref))
}

// matches yields the routes of each prefix that holds addr, the longest first.
func (t *table) matches(addr netip.Addr) iter.Seq[[]*host.Route] {
	return func(yield func([]*host.Route) bool) {
		if t == nil {
			return
		}
		for _, bits := range slices.Backward(t.lengths) {
			prefix, _ := addr.Prefix(bits)
			if routes := t.routes[prefix]; routes != nil && !yield(routes) {
				return
			}
		}
	}
}

// best returns a table's route for a packet, or nil.
func (a *attempt) best(t *table, p Packet) *host.Route {
	var lastResort *host.Route
	for routes := range t.matches(p.Dst) {
		for i, route := range routes {
			switch {
			case !a.applies(route, p):
			case a.routerFailed(route) && a.guess("an IPv6 router does not answer, so the kernel may try another route"):
				lastResort = cmp.Or(lastResort, route)
			case a.hasEqualRoute(route, routes[i+1:], p) && a.guess("several routes are equally good"):
			default:
				return route
			}
		}
	}
	return lastResort
}

func (a *attempt) applies(route *host.Route, p Packet) bool {
	switch {
	case route.From.IsValid() && !route.From.Contains(p.Src):
		return false
	case route.TOS != "" && !a.guess("a route depends on the packet's type of service"):
		return false
	}
	return len(route.Nexthops) == 0 || verdictOf(route.Type).Drops() || len(liveNexthops(route, p)) > 0
}

func liveNexthops(route *host.Route, p Packet) (live []host.Nexthop) {
	out := p.Out
	if p.Dst.Is6() && p.Dst.IsLinkLocalUnicast() {
		out = cmp.Or(out, p.In)
	}
	for _, hop := range route.Nexthops {
		if !hop.Dead && (out == "" || hop.Iface == out) {
			live = append(live, hop)
		}
	}
	return live
}

func (a *attempt) routerFailed(route *host.Route) bool {
	if !route.Dst.Addr().Is6() || len(route.Nexthops) != 1 || !route.Nexthops[0].Gateway.IsValid() {
		return false
	}
	neighbour := a.state.Neighbour(route.Nexthops[0].Gateway, route.Nexthops[0].Iface)
	return neighbour != nil && neighbour.State == "FAILED"
}

// hasEqualRoute reports whether the kernel may prefer a later route by the state of its gateway. For IPv4 it does so only
// among default routes, for the host's own packets.
func (a *attempt) hasEqualRoute(route *host.Route, later []*host.Route, p Packet) bool {
	if p.Dst.Is4() && (route.Dst.Bits() != 0 || p.In != "") || route.Type == "local" {
		return false
	}
	return slices.ContainsFunc(later, func(other *host.Route) bool { return rank(route, other) == 0 && a.applies(other, p) })
}

// verdictOf takes a route's type or a rule's action.
func verdictOf(kind string) Verdict {
	switch kind {
	case "unicast", "":
		return Send
	case "local", "anycast":
		return Local
	case "broadcast":
		return Broadcast
	case "unreachable":
		return Unreachable
	case "prohibit":
		return Prohibit
	case "blackhole":
		return Blackhole
	case "throw":
		return NoRoute
	}
	return Undecided
}

func (a *attempt) decisionFor(rule *host.Rule, route *host.Route, p Packet) Decision {
	d := Decision{Verdict: verdictOf(route.Type), Rule: rule, Route: route}
	switch {
	case d.Verdict == Undecided || d.Verdict.Drops():
		d.Reason = phrase.F("it matches the route %s", route)
	case d.Verdict == Send && len(route.Nexthops) == 0:
		d.Verdict, d.Reason = Undecided, phrase.F("the next hop of the route %s was not saved", route)
	case d.Verdict == Send:
		for _, next := range liveNexthops(route, p) {
			d.Hops = append(d.Hops, a.hop(route, next, p.Dst))
		}
	}
	return d
}

func (r *Router) hop(route *host.Route, next host.Nexthop, dst netip.Addr) Hop {
	hop := Hop{Iface: next.Iface, Gateway: next.Gateway, Src: route.Src, MTU: route.MTU}
	switch {
	case hop.Src.IsValid():
	case dst.Is4():
		hop.Src = r.source4(next.Iface, next.Gateway, route.Scope)
	default:
		hop.Src = r.source6(next.Iface, dst)
	}
	if hop.MTU == 0 && dst.Is6() {
		hop.MTU, _ = r.state.Sysctl(host.IfaceSysctl(next.Iface, "mtu", true))
	}
	if link := r.state.Link(next.Iface); hop.MTU == 0 && link != nil {
		hop.MTU = link.MTU
	}
	return hop
}
