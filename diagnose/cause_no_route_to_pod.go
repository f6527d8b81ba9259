package diagnose

import (
	"net/netip"
	"slices"

	"synpath/capture"
	"synpath/capture/host"
	"synpath/correlate"
)

var (
	_ = onLeg(atRouting, wouldStray)
	_ = onPath(strayedFromPodNetwork)
)

// takesDefaultRouteToPod reports whether a node sends a packet for another node's pod to its default gateway.
func (l *leg) takesDefaultRouteToPod() bool {
	route := l.route().Route
	return !l.isOuter() && l.wayOut() != nil && route != nil && route.Dst.Bits() == 0 &&
		l.story.isPod(capture.AddrOf(l.routedTo()[0].Addr())) && (l.isNode() || len(l.podRoutes()) > 0)
}

// nodesRoutePods reports whether a node is meant to have a route for each other node's pods, as it is if any has one. In
// a cloud, the gateway may have them instead.
func (a *atlas) nodesRoutePods() bool {
	if a.podsRoutedByNodes == nil {
		isOverlay := func(link host.Link) bool {
			return link.Tunnel != nil && isPluginIface(link.Name) && len(link.Addrs) > 0
		}
		leadsToPeer := func(r host.Route) bool {
			return len(r.Nexthops) > 0 && r.Nexthops[0].Gateway.IsValid() && r.Dst.Bits() > 0 && a.podPrefix(r.Dst.Addr()).IsValid()
		}
		a.podsRoutedByNodes = new(slices.ContainsFunc(a.machines, func(m *machine) bool {
			return len(m.podRoutes()) > 0 && (slices.ContainsFunc(m.links(), isOverlay) || slices.ContainsFunc(m.State.Routes, leadsToPeer))
		}))
	}
	return *a.podsRoutedByNodes
}

func strayedFromPodNetwork(s *story) {
	c := s.cause
	if c == nil || !s.hasState || !c.vague && c.code != "no-route" && c.code != "asymmetric-route" {
		return
	}
	for _, l := range slices.Concat(s.requestLegs(), s.replyLegs()) {
		if l.left == nil || !l.takesDefaultRouteToPod() || !s.nodesRoutePods() {
			continue
		}
		if home := s.resident(l.left.Dst.Addr); home == nil || !crosses(l.hopsAfter(), home.Host) {
			c.vague = true
			s.supersede(l.blameStray())
			return
		}
	}
}

func (l *leg) hopsAfter() []correlate.Hop {
	if l.isReply {
		return l.story.path.ReplyHops[l.first+len(l.hops):]
	}
	return l.story.path.Hops[l.first+len(l.hops):]
}

func wouldStray(l *leg) *claim {
	if l.story.doctor && l.takesDefaultRouteToPod() && l.story.nodesRoutePods() {
		return l.blameStray()
	}
	return nil
}

// blameStaleBridge finds a pod that nobody routes because its node's bridge lies outside the node's podCIDR, or returns nil.
func (l *leg) blameStaleBridge() *claim {
	pod := l.routedTo()[0].Addr()
	for _, m := range l.story.machines {
		bridge, subnet := m.subnetOf(pod)
		if bridge == nil || !host.IsPodBridge(bridge.Name) || m.node == nil {
			continue
		}
		i := slices.IndexFunc(m.node.PodCIDRs, func(share netip.Prefix) bool { return share.Addr().Is6() == pod.Is6() })
		if i < 0 || m.node.PodCIDRs[i].Overlaps(subnet) {
			continue
		}
		return &claim{key: key{"no-route", m, bridge}, severity: Error, leg: l, write: func(d *draft) {
			d.summarize("%s of %s has the subnet %s, but the node's podCIDR is %s, so %s has no route to the pods on it.", bridge.Name, m.Name, subnet, m.node.PodCIDRs[i], l.Name)
			d.observe("A node that joins the cluster again gets a new podCIDR, and keeps its old bridge.")
			d.advise("Drain %s, delete %s there, and restart the network plug-in, so that its pods get new addresses.", m.Name, bridge.Name)
		}}
	}
	return nil
}

func (l *leg) blameStray() *claim {
	if c := l.blameStaleBridge(); c != nil {
		return c
	}
	return l.blame("no-route", "pods", func(d *draft) {
		dst := l.routedTo()[0].Addr()
		d.brief = "no route to the pod"
		d.summarize("%s has no route to %s, so %s leaves the pod network by the default route.", l.Name, l.story.label(capture.AddrOf(dst)), l.what())
		d.observe("It takes the route %q.", l.route().Route)
		if node := l.story.nodeOfPod(dst); node != nil && node == l.node {
			if l.story.cluster.PodAt(dst) == nil {
				d.advise("The address is in this node's own share, and no pod has it. See where the client gets it from.")
				return
			}
			d.advise("The pod is this node's own, so its bridge has lost its address or the pod its route. Recreate the pods of %s.", l.Name)
			return
		}
		if c := l.story.cluster; c != nil && len(c.Pods) > 0 && l.story.nodeOfPod(dst) == nil {
			d.observe("No pod has that address, and it is in no node's share of the pod range.")
			d.advise("If a machine outside the cluster has it, the pod range overlaps that network: move one of the two. If not, see where the client gets it from.")
			return
		}
		if i := slices.IndexFunc(l.links(), func(link host.Link) bool { return link.Down && isPluginIface(link.Name) && len(link.Addrs) > 0 }); i >= 0 {
			d.observe("Its %s is down, and a link's routes go with it.", l.links()[i].Name)
		}
		l.adviseRestartPlugin(d)
	})
}

func (m *machine) adviseRestartPlugin(d *draft) {
	d.advise("The network plug-in adds a route for each other node's pods. Restart it on %s, and read its log on both nodes.", m.Name)
}
