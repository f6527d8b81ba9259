package fix

import (
	"net/netip"
	"slices"
	"strings"

	"synpath/capture/host"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/forward"
	"synpath/diagnose/topology"
	"synpath/internal/netfacts"
	"synpath/internal/phrase"
)

// Route sends what is for one address to a router, until the next boot. It has no command if the router is invalid.
func Route(ns *topology.Namespace, dst, router netip.Addr) finding.Fix {
	return RouteRange(ns, netfacts.Single(dst), router)
}

// RouteRange is Route for a range of addresses.
func RouteRange(ns *topology.Namespace, dst netip.Prefix, router netip.Addr) finding.Fix {
	if !router.IsValid() {
		return finding.Fix{}
	}
	ip := describe.IPCommand(dst.Addr())
	command := phrase.Command("%s route replace %s via %s", ip, dst, router)
	link, _ := ns.SubnetOf(router)
	if link == nil {
		return finding.Run(ns, command)
	}
	added := host.Route{Type: "unicast", Dst: dst, Table: "main", Nexthops: []host.Nexthop{{Iface: link.Name, Gateway: router}}}
	if dst.Addr().Is6() {
		added.Metric = defaultIPv6Metric
	}
	isReplaced := func(r host.Route) bool { return r.Dst == dst && r.Table == "main" && r.Metric == added.Metric }
	undo := phrase.Command("%s route del %s via %s", ip, dst, router)
	if old := slices.IndexFunc(ns.Routes(), isReplaced); old >= 0 {
		undo = phrase.F("%s route replace %s", ip, routeWords(&ns.Routes()[old]))
	}
	return Change(ns, command, undo, topology.Edit{State: func(s *host.State) {
		s.Routes = append(slices.DeleteFunc(s.Routes, isReplaced), added)
	}})
}

// defaultIPv6Metric is the metric of an IPv6 route that was added with none.
const defaultIPv6Metric = 1024

// shellWords quotes each word of what ip prints.
func shellWords(text string) phrase.Text {
	var words []phrase.Text
	for word := range strings.FieldsSeq(text) {
		words = append(words, phrase.Command("%s", word))
	}
	return phrase.Join(" ", words...)
}

func routeWords(route *host.Route) phrase.Text {
	if route.Protocol == "" || route.Protocol == "boot" {
		return shellWords(route.String())
	}
	// Everything else must stand ahead of a multipath route's next hops.
	return phrase.Command("proto %s %s", route.Protocol, shellWords(route.String()))
}

// DeleteRoute removes a route that discards packets.
func DeleteRoute(ns *topology.Namespace, route *host.Route) finding.Fix {
	ip, text := describe.IPCommand(route.Dst.Addr()), route.String()
	fix := Change(ns, phrase.Command("%s route del %s %s table %s", ip, route.Type, route.Dst, route.Table),
		phrase.F("%s route add %s", ip, routeWords(route)), topology.Edit{State: func(s *host.State) {
			s.Routes = slices.DeleteFunc(s.Routes, func(r host.Route) bool { return r.Dst == route.Dst && r.String() == text })
		}})
	if !route.Dst.IsSingleIP() {
		fix.SideEffect = phrase.F("The rest of %s is then routed too.", route.Dst)
	}
	return fix
}

// DeleteRule removes a routing policy rule. It names the whole rule, since several may have one priority.
func DeleteRule(ns *topology.Namespace, version netip.Addr, rule *host.Rule) finding.Fix {
	text := rule.String()
	words := phrase.F("priority %d %s", rule.Priority, shellWords(text[strings.Index(text, ":")+1:]))
	ip, isIt := describe.IPCommand(version), func(r host.Rule) bool { return r.String() == text }
	fix := Change(ns, phrase.F("%s rule del %s", ip, words), phrase.F("%s rule add %s", ip, words),
		topology.Edit{State: func(s *host.State) {
			if version.Is6() {
				s.Rules6 = slices.DeleteFunc(s.Rules6, isIt)
			} else {
				s.Rules = slices.DeleteFunc(s.Rules, isIt)
			}
		}})
	fix.SideEffect = phrase.F("All else that the rule matches is then routed too.")
	return fix
}

// Symmetry advises sending a flow and its replies the same way.
func Symmetry(f *finding.Finding, t *forward.Trace) {
	f.AddAdvice("Route both directions between %s and %s through the same hosts, "+
		"with a route or a policy rule on the side that strays.",
		t.Src.Addr, t.Server().Addr)
}

// MoveBridge advises another subnet for a network of containers or guests.
func MoveBridge(f *finding.Finding, bridge *host.Link) {
	f.AddAdvice("Move the network of %s to a range that nothing else uses (Docker: bip and default-address-pools).", bridge.Name)
}

// OverlayMTU advises how to give every link on a flow's way room for its packets.
func OverlayMTU(f *finding.Finding, t *forward.Trace) {
	if overhead := t.TunnelOverhead(); overhead > 0 {
		f.AddAdvice("Set the MTU of the pods or guests on the overlay to %d bytes less than the narrowest link between the "+
			"nodes "+
			"carries, or raise that link's MTU.", overhead)
	} else {
		f.AddAdvice("Give every link on the path the same MTU, and let the ICMP errors through that say a packet is too big.")
	}
}
