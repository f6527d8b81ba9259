package routing

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"synpath/capture/host"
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
			return Decision{Verdict: verdictOf(rule.Action), Rule: rule, Why: "it matches the policy rule " + rule.String()}
		case !f.allTables && !slices.Contains([]string{"local", "main", "default"}, rule.Table):
			return undecided("the routes of table " + rule.Table + " were not saved")
		default:
			if route := a.consult(f, rule, p); route != nil {
				return a.follow(rule, route, p)
			}
		}
	}
	return Decision{Verdict: NoRoute, Why: "there is no route to " + p.Dst.String()}
}

// consult returns the route that a rule's table gives, or nil to go on to the next rule.
func (a *attempt) consult(f *family, rule *host.Rule, p Packet) *host.Route {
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
	if !verdictOf(route.Type).Drops() && (route.Dst.Bits() < rule.MinPrefixLen || a.inGroup(route, rule.SuppressGroup)) {
		return nil
	}
	return route
}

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
		outside(rule.SrcPorts, p.SrcPort), outside(rule.DstPorts, p.DstPort),
		slices.Contains(rule.Other, "l3mdev"): // prepare turns away packets in a VRF
		return false
	}
	var unknown string
	switch {
	case rule.MarkMask&^p.MarkKnown != 0:
		unknown = "mark"
	case rule.Proto != 0 && p.Proto == 0:
		unknown = "protocol"
	case rule.SrcPorts.Last != 0 && p.SrcPort == 0, rule.DstPorts.Last != 0 && p.DstPort == 0:
		unknown = "port"
	case len(rule.Other) > 0:
		unknown = rule.Other[0]
	default:
		return true
	}
	return a.guess(fmt.Sprintf("the policy rule %s depends on the packet's %s", rule, unknown))
}

func outside(ports host.PortRange, port uint16) bool {
	return ports.Last != 0 && port != 0 && (port < ports.First || port > ports.Last)
}
