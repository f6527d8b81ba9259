package cause

import (
	"cmp"
	"net/netip"
	"slices"

	"synpath/capture"
	"synpath/capture/host"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/firewall"
	"synpath/diagnose/fix"
	"synpath/diagnose/forward"
	"synpath/diagnose/routing"
	"synpath/diagnose/topology"
	"synpath/internal/netfacts"
	"synpath/internal/phrase"
)

// noRoute finds a packet that has no route, or that a route or a policy rule discards.
func noRoute(t *forward.Trace) *finding.Candidate {
	switch end, v := &t.End, t.End.Visit; {
	case end.Kind == forward.ReportedUnreachable:
		return routerSaysNoRoute(v)
	case end.DroppedBy(routing.Martian) && !v.Holds(v.Source()):
		return finding.AtEnd(t, finding.NoRoute, v.RoutedTo()[0].Addr(), func(f *finding.Finding) {
			describeLoopback(f, v, end.Route)
		})
	case end.Kind == forward.NeverSeen && t.Socket.Errno == "ENETUNREACH":
		return finding.AtEnd(t, finding.NoRoute, t.Socket.Errno, func(f *finding.Finding) { describe.NeverSeen(f, t) })
	case !end.HasNoRoute():
		return nil
	case end.Route.Route != nil:
		return finding.AtEnd(t, finding.NoRoute, end.Route.Route, func(f *finding.Finding) {
			describeDiscardRoute(f, v, end.Route.Route)
		})
	default:
		c := finding.AtEnd(t, finding.NoRoute, v.RoutedTo()[0].Addr().Is6(), func(f *finding.Finding) {
			describeNoRoute(f, v, end.Route)
		})
		c.PerTarget = true
		return c
	}
}

func describeDiscardRoute(f *finding.Finding, v *forward.Visit, route *host.Route) {
	dst := v.RoutedTo()[0].Addr()
	f.SetBrief("%s", route)
	f.Summarize("%s discards %s by its route %q.", v.Name, describe.Packet(v), route)
	describe.LastSeen(f, v)
	if v.Trace.PodPrefix(dst).IsValid() && v.IsNode() {
		f.AddEvidence("Calico and others add such a route for a node's own share of the pod range, and one more for each pod.")
		f.AddCheck(nil, describe.FindPod(dst), "Check whether a pod still has this address.")
		return
	}
	f.AddAdvice("Remove that route where it is configured, or add a more specific one to %s.", dst)
	f.AddFix(fix.DeleteRoute(v.Namespace, route), "Until it is added again, delete the route.")
}

func describeNoRoute(f *finding.Finding, v *forward.Visit, drop *routing.Decision) {
	t, dst := v.Trace, v.RoutedTo()[0].Addr()
	f.SetBrief("no route to %s", dst)
	describe.LastSeen(f, v)
	if drop.Verdict != routing.NoRoute && drop.Rule != nil {
		f.Summarize("%s discards %s by its policy rule %q.", v.Name, describe.Packet(v), drop.Rule)
		f.AddAdvice("Remove that rule where it is configured, or put one for %s ahead of it.", dst)
		f.AddFix(fix.DeleteRule(v.Namespace, dst, drop.Rule), "Until it is added again, delete the policy rule.")
		return
	}
	f.Summarize("%s has no route to %s, and so cannot send %s.", v.Name, describe.IP(t.Network, dst), describe.Packet(v))
	if v.IsReply {
		fix.ReturnAddress(f, t)
	}
	if v.Entry == firewall.Sent && t.IsClusterIP(dst) {
		f.AddEvidence("A socket needs a route to a cluster IP before kube-proxy's rules see its packet. Any route will do.")
	}
	if node := t.NodeOfPod(dst); node != nil && v.IsNode() {
		f.AddAdvice("The network plug-in should route the pods of %s: check that it runs on both nodes, and read its log.",
			node.Name)
	} else {
		f.AddAdvice("Add a route to %s, or a default route, to the network configuration of %s.", dst, v.Name)
	}
	gateway := gatewayToward(v, dst)
	missing := netfacts.Single(dst)
	if subnet := t.SubnetAround(dst); subnet.IsValid() && t.Holder(gateway) != t.Holder(dst) {
		missing = subnet // The same router leads to the whole subnet.
	}
	f.AddFix(fix.RouteRange(v.Namespace, missing, gateway), "Until the next boot, route %s by %s.",
		missing, describe.IP(t.Network, gateway))
}

// gatewayToward returns a neighbour that is known to lead to dst, or an invalid address.
func gatewayToward(v *forward.Visit, dst netip.Addr) (gateway netip.Addr) {
	t := v.Trace
	if request := v.Request(); v.IsReply && request != nil && request.Source() == dst && request.SenderAddress().IsValid() {
		return request.SenderAddress()
	}
	if router := routerOnWayBack(v, dst); router.IsValid() {
		return router
	}
	// Otherwise it must be clear which link to use. A management network joins all hosts, and would take the traffic past
	// their firewalls.
	links := map[*host.Link]bool{}
	for ns, link := range t.Links() {
		for _, theirs := range link.Addrs {
			at := theirs.Addr()
			near, _ := v.SubnetOf(at)
			usable := at.Is4() == dst.Is4() && at.IsGlobalUnicast() && !v.Holds(at)
			if near == nil || near.Down || !usable || !leadsTo(t, ns, link, dst) {
				continue
			}
			isNodeAddress := ns.Node != nil && slices.Contains(ns.Node.Addrs, at) && t.Resident(capture.AddrOf(dst)) == ns
			if ns.State.Holder(dst) == link || isNodeAddress || isGatewayOf(v.Namespace, at) {
				return at
			}
			gateway, links[near] = cmp.Or(gateway, at), true
		}
	}
	if len(links) > 1 {
		return netip.Addr{}
	}
	return gateway
}

// leadsTo reports whether a neighbour has an address, or sends on what comes in for it by a link.
func leadsTo(t *forward.Trace, ns *topology.Namespace, in *host.Link, dst netip.Addr) bool {
	route := ns.Router().Lookup(routing.Packet{Dst: dst})
	hasOwnRoute := route.Verdict == routing.Send && route.Route != nil && route.Route.Dst.Bits() > 0 && !route.Leaves(in.Name)
	return hasOwnRoute || ns.Holds(dst) || t.IsPod(capture.AddrOf(dst)) && t.Resident(capture.AddrOf(dst)) == ns
}

func isGatewayOf(ns *topology.Namespace, addr netip.Addr) bool {
	return slices.ContainsFunc(ns.Routes(), func(route host.Route) bool {
		return slices.ContainsFunc(route.Nexthops, func(hop host.Nexthop) bool { return hop.Gateway == addr })
	})
}

// maxRouters bounds a walk along routes, which may make a loop.
const maxRouters = 16

// routerOnWayBack follows the routes from the holder of dst back to the packet's source. It returns the address of the
// neighbour that would hand such a packet to this host, or an invalid address.
func routerOnWayBack(v *forward.Visit, dst netip.Addr) netip.Addr {
	back := v.Source()
	at := v.Trace.Holder(dst)
	for range maxRouters {
		if at == nil {
			break
		}
		if !back.IsValid() || back.IsUnspecified() { // A socket with no route has no source address yet.
			back = addressReachedFrom(at, v.Namespace, dst)
		}
		ways := at.WaysTo(back)
		if len(ways) != 1 {
			break
		}
		if at = v.Trace.HolderNear(at, cmp.Or(ways[0].Gateway, back)); at == v.Namespace {
			return ways[0].Src
		}
	}
	return netip.Addr{}
}

// addressReachedFrom returns an address of a host to which another one would send from a given address, or an invalid one.
func addressReachedFrom(sender, to *topology.Namespace, from netip.Addr) netip.Addr {
	for _, link := range to.Links() {
		for _, own := range link.Addrs {
			if ways := sender.WaysTo(own.Addr()); own.Addr().IsGlobalUnicast() && len(ways) == 1 && ways[0].Src == from {
				return own.Addr()
			}
		}
	}
	return netip.Addr{}
}

func describeLoopback(f *finding.Finding, v *forward.Visit, drop *routing.Decision) {
	in, dst := v.InIface(), v.RoutedTo()[0].Addr()
	f.SetBrief("%s is not routed from %s", dst, in)
	f.Summarize("%s rewrites %s to %s, and does not route a packet from %s to a loopback address.",
		v.Name, describe.Packet(v), dst, in)
	describe.LastSeen(f, v)
	describe.DefaultSysctl(f, v.Namespace, drop.Sysctl)
	if events := v.Firewall().DstRewrites(); len(events) == 1 {
		f.Rule = describe.Rule(events[0])
	}
	f.AddAdvice("Have the program listen on an address of %s, and rewrite to that.", in)
	if dst.Is4() {
		f.AddFix(fix.Sysctl(v.Namespace, drop.Sysctl, 1),
			"Or, until the next boot, allow it. Neighbours on %s can then reach all that listens on 127.0.0.1.", in)
	}
}

func routerSaysNoRoute(v *forward.Visit) *finding.Candidate {
	t, from := v.Trace, v.Trace.Rejection().From
	router := v.Namespace
	if !v.SentRefusal() {
		router = t.Owner(from)
	}
	c := finding.AtEnd(t, finding.NoRoute, from, func(f *finding.Finding) {
		name, dst := describe.Addr(t.Network, from), v.Dst.Addr
		if router != nil {
			name = router.Name
		}
		if v.Left != nil {
			dst = v.Left.Dst.Addr
		}
		f.SetBrief("%s from %s", describe.Refusal(t), from)
		f.Summarize("%s says that it has no route to %s.", name, dst)
		describe.LastSeen(f, v)
		f.AddEvidence("The request got %s from %s. The TTL that it quotes shows that routing sent it, and no forwarding rule.",
			describe.Refusal(t), from)
		f.AddAdvice("Give that router a route to %s, or send this traffic another way.", dst)
		if router != nil {
			f.AddCheck(router, phrase.Command("ip route get %s", dst), "Check what it does with the address.")
		}
	})
	c.On = router
	return c
}
