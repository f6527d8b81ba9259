package diagnose

import (
	"slices"

	"synpath/capture"
	"synpath/capture/cluster"
	"synpath/correlate"
)

var _ = onPath(podAddressLeaks)

func podAddressLeaks(s *story) {
	if s.cause == nil || !s.path.Outcome.Failed() || !s.knowsPods() {
		return
	}
	exit := s.clusterExit()
	if exit == nil || !s.lossFitsLeak() && !s.libvirtStopsLeak(exit) || s.podsAreRouted() {
		return
	}
	pod, dst := exit.src.Addr, lastOf(exit.hops).Dst.Addr
	node, sender := exit.machine, exit.Name
	if exit.isPastNode() {
		node, sender = nil, "A node"
	}
	s.supersede(&claim{key: key{code: "missing-snat", on: node}, write: func(d *draft) {
		pods := s.networkOf(pod.IP())
		d.brief = "leaves with the pod's address"
		d.summarize("%s sends the traffic of %s out of the cluster to %s with no SNAT, and no reply finds its way back.", sender, s.label(pod), dst)
		d.observe("The request passed %s with the source %s, in the pod range %s.", place(lastOf(exit.hops).Point), pod, pods)
		d.advise("Have the network plug-in masquerade %s (flannel: --ip-masq; Calico: natOutgoing), or route that range to the nodes from the outside.", pods)
		if node == nil {
			return
		}
		if exit.hasRules() {
			d.observe("No NAT rule on %s matches it.", exit.Name)
		}
		d.prescribe(node, shell(iptables(pod.IP())+" -t nat -A POSTROUTING -s", pods)+shell(" ! -d", pods, "-j", "MASQUERADE"),
			"Until the rules are reloaded, masquerade it.")
	}})
}

// isPastNode reports whether a pod's request is first seen on a host that is not its node, such as the nodes' router.
func (l *leg) isPastNode() bool {
	if node := l.story.nodeOfPod(l.src.Addr.IP()); node != nil && l.story.byNode[node] != l.machine {
		return l.hasLinks()
	}
	return l.hasRules() && !l.isNode() && !l.leadsToPods(l.in)
}

// clusterExit returns the first leg of a pod's request that left its node, untranslated, for a place outside the cluster,
// or nil.
func (s *story) clusterExit() *leg {
	last := &s.path.Hops[len(s.path.Hops)-1]
	first := s.requestLegs()[0]
	if !s.isPod(first.src.Addr) || !s.isOutside(last.Dst.Addr) || slices.ContainsFunc(s.path.Rewrites, s.hidesPod) {
		return nil
	}
	out := first.out
	if src, _ := first.final(); first.leavesUnseen() && src.Addr == first.src.Addr {
		out = first.wayOut().Iface
	} else if first.left == nil {
		return nil
	}
	if first.isOuter() || first.handedToPod() || first.headsForPod() || isPluginIface(out) || !first.isNode() && first.arrived == nil {
		return nil
	}
	// Routes show only some of the pod range.
	if dst := last.Dst.Addr; s.cluster == nil && s.ranges(cluster.PodRange)[0].Source == inferredFromRoutes && !isPublic(dst.IP()) && s.owner(dst) == nil {
		return nil
	}
	// Without a list of nodes, a neighbour may be one, and needs no SNAT.
	if near, _ := first.subnetOf(last.Dst.Addr.IP()); s.cluster == nil && near != nil && s.holder(last.Dst.Addr.IP()) == nil && s.gatewayOf(last.Dst.Addr.IP()) == nil {
		return nil
	}
	return first
}

// hidesPod reports whether a rewrite spares the outside a route to the pod. A router's NAT does not spare that router.
func (s *story) hidesPod(r correlate.Rewrite) bool {
	on, end := s.placeOf(&r), s.cause.leg
	needsRoute := on != nil && on != s.requestLegs()[0].machine && !on.isNode() && end != nil && end.isReply && end.machine == on
	return changesSource(&r) && !needsRoute
}

func (a *atlas) isOutside(addr capture.Addr) bool {
	ip, m := addr.IP(), a.owner(addr)
	return ip.IsGlobalUnicast() && a.cluster.NodeAt(ip) == nil && (m == nil || !m.isNode()) &&
		a.rangeOf(cluster.PodRange, ip) == nil && a.rangeOf(cluster.ServiceRange, ip) == nil && len(a.serviceNames(ip)) == 0
}

// lossFitsLeak reports whether the flow ended as one does whose source is unknown outside.
func (s *story) lossFitsLeak() bool {
	c := s.cause
	switch {
	case s.path.Outcome != correlate.NoReply && s.path.Outcome != correlate.ReplyLost, c.leg != nil && c.leg.isNode() && c.leg.left == nil && !c.leg.leavesUnseen():
		return false
	case c.code == "no-route", c.code == arpUnanswered:
		return c.leg != nil && c.leg.isReply
	}
	return c.vague || c.code == "rp-filter" || c.code == "asymmetric-route"
}

// libvirtStopsLeak reports whether the hypervisor turns the pod's address away, and would let its node's out.
func (s *story) libvirtStopsLeak(exit *leg) bool {
	l, way := s.cause.leg, exit.wayOut()
	return l != nil && way != nil && l.blocker() != nil && l.blocker().Owner() == "libvirt" && l.wouldAdmit(way.Src)
}

// podsAreRouted reports whether some pod reached the outside with its own address, as it does under BGP or in a VPC.
func (a *atlas) podsAreRouted() bool {
	if a.routedPods == nil {
		a.routedPods = new(slices.ContainsFunc(a.paths, func(p *correlate.Path) bool {
			last := &p.Hops[len(p.Hops)-1]
			return p.Outcome == correlate.OK && last.Src == p.Origin.Src && a.isPod(last.Src.Addr) && a.isOutside(last.Dst.Addr) && a.owner(last.Dst.Addr) == nil
		}))
	}
	return *a.routedPods
}
