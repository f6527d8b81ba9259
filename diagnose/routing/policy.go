package routing

import (
	"cmp"
	"net/netip"
	"slices"

	"synpath/capture/host"
	"synpath/internal/phrase"
)

// lookup runs a packet through the policy rules.
func (a *attempt) lookup(p Packet) Decision {
	f := a.family(p.Dst)
	for i := 0; i < len(f.rules); i++ {
		switch rule := &f.rules[i]; {
		case a.selects(rule, p) == rule.Not, rule.Action == "nop":
		case rule.Action == "goto": // With no rule at its target, it does nothing.
			i += max(slices.IndexFunc(f.rules[i+1:], func(r host.Rule) bool { return r.Priority == rule.Goto }), 0)
		case rule.Action != "lookup":
			return Decision{Verdict: verdictOf(rule.Action), Rule: rule, Reason: phrase.F("it matches the policy rule %s", rule)}
		case !f.allTables && !isStandardTable(rule.Table):
			return undecided(phrase.F("the routes of table %s were not saved", rule.Table))
		default:
			if route := a.routeByRule(f, rule, p); route != nil {
				return a.decisionFor(rule, route, p)
			}
		}
	}
	return Decision{Verdict: NoRoute, Reason: phrase.F("there is no route to %s", p.Dst)}
}

// routeByRule returns the route that a rule's table gives, or nil to go on to the next rule.
func (a *attempt) routeByRule(f *family, rule *host.Rule, p Packet) *host.Route {
	route := a.best(f.tables[rule.Table], p)
	if route == nil || route.Type == "throw" {
		return nil
	}
	if p.Dst.Is4() && rule.Table == "local" && !f.hasOwnRules() && !route.Dst.IsSingleIP() {
		// The kernel keeps the local and main tables as one until a rule is first added.
		if main := a.best(f.tables["main"], p); main != nil && main.Dst.Bits() > route.Dst.Bits() &&
			a.guess("a route of the main table lies inside a local one") {
			return nil
		}
	}
	if verdictOf(route.Type).Drops() { // The kernel never suppresses such a route.
		return route
	}
	if route.Dst.Bits() < rule.MinPrefixLen || a.inGroup(route, rule.SuppressGroup) {
		return nil
	}
	return route
}

func isStandardTable(name string) bool { return name == "local" || name == "main" || name == "default" }

// hasOwnRules reports whether IPv4 has more than its three default rules.
func (f *family) hasOwnRules() bool { return len(f.rules) > 3 }

func (a *attempt) inGroup(route *host.Route, group string) bool {
	if group == "" || len(route.Nexthops) == 0 {
		return false
	}
	if link := a.state.Link(route.Nexthops[0].Iface); link != nil && link.Group != "" && len(route.Nexthops) == 1 {
		return link.Group == group
	}
	return a.guess("a policy rule depends on a link's group")
}

func (a *attempt) selects(rule *host.Rule, p Packet) bool {
	if p.Dst.Is4() {
		p.Src = cmp.Or(p.Src, netip.IPv4Unspecified())
	}
	switch {
	case rule.From.IsValid() && !rule.From.Contains(p.Src),
		rule.To.IsValid() && !rule.To.Contains(p.Dst),
		rule.In != "" && rule.In != cmp.Or(p.In, "lo"),
		rule.Out != "" && rule.Out != p.Out,
		(rule.Mark^p.Mark)&rule.MarkMask&p.MarkKnown != 0,
		rule.Proto != 0 && p.Proto != 0 && rule.Proto != p.Proto,
		excludesPort(rule.SrcPorts, p.SrcPort), excludesPort(rule.DstPorts, p.DstPort),
		slices.Contains(rule.Other, "l3mdev"): // packets in a VRF never get here: see prepare
		return false
	}
	var unknown phrase.Text
	switch {
	case rule.MarkMask&^p.MarkKnown != 0:
		unknown = phrase.F("mark")
	case rule.Proto != 0 && p.Proto == 0:
		unknown = phrase.F("protocol")
	case rule.SrcPorts.Last != 0 && p.SrcPort == 0, rule.DstPorts.Last != 0 && p.DstPort == 0:
		unknown = phrase.F("port")
	case len(rule.Other) > 0:
		unknown = phrase.Value(rule.Other[0])
	default:
		return true
	}
	return a.guess("the policy rule %s depends on the packet's %s", rule, unknown)
}

func excludesPort(ports host.PortRange, port uint16) bool {
	return ports.Last != 0 && port != 0 && (port < ports.First || port > ports.Last)
}
