package diagnose

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"synpath/capture/cluster"
	"synpath/capture/host"
	"synpath/internal/starts"
)

var (
	_ = onRun(overlappingRanges)
	_ = onPath(rangeCoversServer)
)

const hostRange cluster.RangeKind = "host"

const kubeadmDefault = "kubeadm's default"

func overlappingRanges(q *inquiry) {
	if q.cluster == nil && !q.doctor && len(q.flags.Pod)+len(q.flags.Service)+len(q.flags.LB) == 0 {
		return
	}
	pods, services, balancers := q.configured(cluster.PodRange), q.configured(cluster.ServiceRange), q.configured(cluster.LBRange)
	if q.doctor && len(services) == 0 && len(q.machines) == 0 && q.cluster == nil {
		services = []cluster.Range{cluster.RangeOf(cluster.ServiceRange, cluster.KubeadmServices, kubeadmDefault)}
	}
	lans := q.hostRanges()
	taken := slices.Concat(pods, services, balancers, lans)
	for _, pair := range [][2][]cluster.Range{{pods, services}, {pods, lans}, {services, lans}, {balancers, pods}, {balancers, services}} {
		for _, a := range pair[0] {
			for _, b := range pair[1] {
				if a.Overlaps(b) {
					q.reportOverlap(a, b, taken)
				}
			}
		}
	}
	for _, pool := range balancers {
		q.checkPoolForHosts(pool)
	}
	q.eachLink(q.checkBridgeForPods)
}

// rangeCoversServer finds a failed request to a machine outside the cluster whose address lies in one of its ranges.
func rangeCoversServer(s *story) {
	if s.cause == nil || s.cluster == nil {
		return
	}
	server := s.server().Addr.IP()
	m, r := s.holder(server), cmp.Or(s.rangeOf(cluster.PodRange, server), s.rangeOf(cluster.ServiceRange, server))
	if m == nil || r == nil || m.isNode() || s.nodeOfPod(server) != nil || r.Node != "" || len(s.cluster.Prefixes(r.Kind)) == 0 || !s.requestLegs()[0].isNode() {
		return
	}
	s.note(&claim{key: overlapKey(*r, hostRange), severity: Warning, write: func(d *draft) {
		d.Basis = Seen
		d.summarize("The %s range %s covers %s, the address of %s, which is not part of the cluster.", r.Kind, r, server, m.Name)
		d.observe(takenForOwn)
		taken := slices.Concat(s.ranges(cluster.PodRange), s.ranges(cluster.ServiceRange), s.ranges(cluster.LBRange), s.hostRanges())
		adviseFreeRange(d, *r, taken)
	}})
}

const takenForOwn = "Traffic for a machine on that network is taken for the cluster's own, and is misrouted or not masqueraded."

func overlapKey(r cluster.Range, with cluster.RangeKind) key {
	return key{code: "cidr-overlap", detail: [2]any{r, with}}
}

// checkBridgeForPods finds a node's Docker or libvirt network that covers the pods of another node.
func (q *inquiry) checkBridgeForPods(m *machine, link *host.Link) {
	if m.node == nil || link.Down || !isContainerBridge(link) {
		return
	}
	for _, own := range link.Addrs {
		subnet := cluster.RangeOf(hostRange, own.Masked(), "")
		i := slices.IndexFunc(q.cluster.Ranges, func(r cluster.Range) bool { return r.Node != "" && r.Node != m.node.Name && r.Overlaps(subnet) })
		// Some plug-ins put the node's own pods on Docker's bridge.
		if i < 0 || len(m.podRoutes()) == 0 || slices.ContainsFunc(m.node.PodCIDRs, func(share netip.Prefix) bool { return share.Contains(own.Addr()) }) {
			continue
		}
		q.report(key{"cidr-overlap", m, subnet}, Warning, func(d *draft) {
			share := q.cluster.Ranges[i]
			d.Basis = Seen
			d.summarize("The network %s of %s on %s overlaps %s, the pods of %s.", subnet, link.Name, m.Name, share, share.Node)
			adviseMoveBridge(d, link)
		})
	}
}

// configured returns the ranges of a kind, less those that were only guessed from routes.
func (a *atlas) configured(kind cluster.RangeKind) []cluster.Range {
	return slices.DeleteFunc(slices.Clone(a.ranges(kind)), func(r cluster.Range) bool { return r.Source == inferredFromRoutes })
}

// lanSubnets returns a link's subnets, if it joins the host to other machines and is not the pod network's own.
func (m *machine) lanSubnets(link *host.Link) (subnets []netip.Prefix) {
	if link.Loopback || link.Down || link.Tunnel != nil || link.Kind == "dummy" || isPluginIface(link.Name) || host.IsPodBridge(link.Name) || m.isPodLink(link.Name) ||
		starts.WithAny(link.Name, "kube-", "ovn-k8s", "br-", "virbr") && !m.isUplink(link) {
		return nil
	}
	isNodeLink := m.node != nil && slices.ContainsFunc(link.Addrs, func(own netip.Prefix) bool { return slices.Contains(m.node.Addrs, own.Addr()) })
	if !isNodeLink && !m.isUplink(link) && !starts.WithAny(link.Name, "en", "eth", "bond", "wl") {
		return nil
	}
	for _, own := range link.Addrs {
		if own.Addr().IsGlobalUnicast() && !own.IsSingleIP() {
			subnets = append(subnets, own.Masked())
		}
	}
	return subnets
}

func (m *machine) isUplink(link *host.Link) bool {
	return slices.ContainsFunc(m.defaultHops(), func(hop host.Nexthop) bool { return hop.Iface == link.Name })
}

// hostRanges returns the nodes' own networks: their subnets where those were saved, and else their addresses.
func (a *atlas) hostRanges() (ranges []cluster.Range) {
	add := func(prefix netip.Prefix, source string) {
		ranges = append(ranges, cluster.RangeOf(hostRange, prefix, source))
	}
	a.eachLink(func(m *machine, link *host.Link) {
		if m.node != nil || a.cluster == nil {
			for _, subnet := range m.lanSubnets(link) {
				add(subnet, link.Name+" of "+m.Name)
			}
		}
	})
	if a.cluster != nil {
		for _, node := range a.cluster.Nodes {
			if len(node.Addrs) > 0 && cmp.Or(a.rangeOf(cluster.PodRange, node.Addrs[0]), a.rangeOf(cluster.ServiceRange, node.Addrs[0])) != nil {
				add(alone(node.Addrs[0]), "node "+node.Name)
			}
		}
	}
	return outermost(ranges)
}

func (q *inquiry) reportOverlap(a, b cluster.Range, taken []cluster.Range) {
	// In a VPC the pods take their addresses from the hosts' subnet, and a flag then only says which flows to select.
	if a.Kind == cluster.PodRange && b.Kind == hostRange && q.cluster != nil && len(q.cluster.Pods) > 0 && q.cluster.Prefixes(cluster.PodRange) == nil {
		return
	}
	starved := q.starvedNodes()
	podsInServices := a.Kind == cluster.PodRange && b.Kind == cluster.ServiceRange
	severity := Warning
	if podsInServices && (len(starved) > 0 || q.doctor && b.Source != kubeadmDefault) {
		severity = Error
	}
	q.report(overlapKey(a, b.Kind), severity, func(d *draft) {
		d.Basis = Seen
		d.summarize("The %s range %s overlaps the %s range %s.", a.Kind, a, b.Kind, b)
		if a.Source == b.Source {
			d.observe("Both come from %s.", a.Source)
		} else {
			d.observe("The first comes from %s, and the second from %s.", a.Source, b.Source)
		}
		switch {
		case podsInServices && b.Contains(a.First) && b.Contains(a.Last):
			d.observe("The controller manager hands out no part of the Service range, so no node gets a podCIDR (CIDRNotAvailable), and the network plug-in cannot start.")
		case podsInServices:
			d.observe("A pod and a Service can get the same address, and the controller manager hands no node the part that they share.")
		case b.Kind == hostRange:
			d.observe(takenForOwn)
		}
		if podsInServices && len(starved) > 0 {
			d.observe("%s without a podCIDR: %s.", capital(plural(len(starved), "node")), some(starved, maxNamedHosts))
		}
		adviseFreeRange(d, a, taken)
	})
}

func adviseFreeRange(d *draft, r cluster.Range, taken []cluster.Range) {
	free := freeRange(r, taken)
	switch {
	case r.Kind == cluster.LBRange || !free.IsValid():
		d.advise("Move the %s range to addresses that nothing else uses.", r.Kind)
	case r.Kind == cluster.PodRange:
		d.advise("Use a free pod range such as %s: kubeadm init --pod-network-cidr=%[1]s, and the same in the network plug-in's configuration. "+
			"On a running cluster, each node has to join again.", free)
	default:
		d.advise("Use a free Service range such as %s: kubeadm init --service-cidr=%[1]s.", free)
	}
}

// freeRange returns a private range that overlaps none of those taken, or the zero Prefix.
func freeRange(like cluster.Range, taken []cluster.Range) netip.Prefix {
	pattern := "10.%d.0.0/16"
	switch {
	case like.First.Is6() && like.Kind == cluster.PodRange:
		pattern = "fd00:10:%d::/56"
	case like.First.Is6():
		pattern = "fd00:10:%d::/112"
	}
	var candidates []netip.Prefix
	for i := range 256 {
		candidates = append(candidates, netip.MustParsePrefix(fmt.Sprintf(pattern, (244+256-i)%256)))
	}
	for second := byte(20); second < 32 && like.First.Is4(); second++ {
		candidates = append(candidates, netip.PrefixFrom(netip.AddrFrom4([4]byte{172, second}), 16))
	}
	for _, candidate := range candidates {
		if !slices.ContainsFunc(taken, cluster.RangeOf(like.Kind, candidate, "").Overlaps) {
			return candidate
		}
	}
	return netip.Prefix{}
}

// checkPoolForHosts finds a load-balancer pool that holds a machine's own address. One inside the hosts' subnet is normal.
func (q *inquiry) checkPoolForHosts(pool cluster.Range) {
	var held []string
	if q.cluster != nil {
		for _, node := range q.cluster.Nodes {
			if i := slices.IndexFunc(node.Addrs, pool.Contains); i >= 0 {
				held = append(held, fmt.Sprintf("%s (node %s)", node.Addrs[i], node.Name))
			}
		}
	} else {
		q.eachLink(func(m *machine, link *host.Link) {
			for _, own := range link.Addrs {
				if len(m.lanSubnets(link)) > 0 && !own.IsSingleIP() && pool.Contains(own.Addr()) {
					held = append(held, fmt.Sprintf("%s (%s)", own.Addr(), m.Name))
				}
			}
		})
	}
	if len(held) == 0 {
		return
	}
	q.report(key{code: "cidr-overlap", detail: pool}, Warning, func(d *draft) {
		d.Basis = Seen
		d.summarize("The load-balancer range %s holds a host's own address: %s.", pool, some(held, 3))
		d.observe("The range comes from %s. A Service that gets such an address takes over that host's traffic.", pool.Source)
		d.advise("Narrow the pool to addresses that no machine has and that DHCP does not hand out.")
	})
}
