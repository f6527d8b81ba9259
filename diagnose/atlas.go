package diagnose

import (
	"fmt"
	"net/netip"
	"slices"

	"synpath/capture"
	"synpath/capture/cluster"
	"synpath/capture/host"
	"synpath/capture/packet"
	"synpath/correlate"
)

// atlas knows what an address is and where it lives. Its indexes are built when they are first needed.
type atlas struct {
	machines []*machine     // by Host.Index
	cluster  *cluster.State // nil if there is none, or if it is not these hosts'
	flags    capture.Ranges
	notices  []capture.Notice
	// hasState means that some host's state was saved.
	hasState bool

	paths    []*correlate.Path
	messages []capture.Neighbour

	byNode      map[*cluster.Node]*machine
	shares      map[netip.Prefix]*cluster.Node // of the pod range
	shareSizes  []int
	hypervisors map[lookupKey][]hypervisor
	holders     map[netip.Addr]*machine
	gateways    map[netip.Addr][]string
	residents   map[capture.Addr]*machine
	arp         *neighbourhood
	record      *trackRecord
	pools       map[cluster.RangeKind][]cluster.Range
	proxy       *proxyRules

	routedPods, podsRoutedByNodes *bool
}

func newAtlas(evidence *capture.Evidence, result *correlate.Result, flags capture.Ranges) *atlas {
	a := &atlas{cluster: evidence.Cluster, flags: flags, paths: result.Paths, messages: evidence.Neighbours}
	a.byNode, a.hypervisors = map[*cluster.Node]*machine{}, map[lookupKey][]hypervisor{}
	for _, h := range evidence.Hosts {
		m := &machine{Host: h, node: a.cluster.NodeOf(h.Name, h.State)}
		if a.machines = append(a.machines, m); m.node != nil {
			a.byNode[m.node] = m
		}
		a.hasState = a.hasState || h.State != nil
	}
	if a.clusterIsForeign() {
		var nodes []string
		for _, node := range a.cluster.Nodes {
			nodes = append(nodes, node.Name)
		}
		a.cluster = nil
		a.notices = append(a.notices, capture.Notice{Text: fmt.Sprintf(
			"the cluster's nodes (%s) are not these hosts, so nothing is named after it", some(nodes, maxNamedHosts))})
	}
	return a
}

// clusterIsForeign reports whether the cluster has nothing to do with the hosts. One that is no node, such as a
// hypervisor or a client, belongs with it if a node's address shows in its flows or on its bridge.
func (a *atlas) clusterIsForeign() bool {
	if a.cluster == nil || len(a.cluster.Nodes) == 0 || len(a.machines) == 0 ||
		slices.ContainsFunc(a.machines, func(m *machine) bool { return m.node != nil }) {
		return false
	}
	if slices.ContainsFunc(a.machines, func(m *machine) bool { return m.hasLinks() && m.runsKubeProxy() }) {
		return true
	}
	isNode := func(addr capture.Addr) bool { return a.cluster.NodeAt(addr.IP()) != nil }
	for _, path := range a.paths {
		for _, hop := range path.Hops {
			if isNode(hop.Src.Addr) || isNode(hop.Dst.Addr) || isNode(hop.Tunnel.Dst) {
				return false
			}
		}
	}
	return !slices.ContainsFunc(a.messages, func(n capture.Neighbour) bool { return isNode(n.Sender) })
}

// holder returns the one host whose saved links have an address, or nil.
func (a *atlas) holder(addr netip.Addr) *machine {
	if a.holders == nil {
		a.holders = map[netip.Addr]*machine{}
		a.eachLink(func(m *machine, link *host.Link) {
			for _, own := range link.Addrs {
				if earlier, taken := a.holders[own.Addr()]; taken && earlier != m {
					a.holders[own.Addr()] = nil
				} else if m.holds(own.Addr()) && !own.Addr().IsLoopback() {
					a.holders[own.Addr()] = m
				}
			}
		})
	}
	return a.holders[addr]
}

func (a *atlas) eachLink(visit func(*machine, *host.Link)) {
	for _, m := range a.machines {
		for i := range m.links() {
			visit(m, &m.State.Links[i])
		}
	}
}

// gatewayOf returns the names of the hosts whose default route goes by an address.
func (a *atlas) gatewayOf(addr netip.Addr) []string {
	if a.gateways == nil {
		a.gateways = map[netip.Addr][]string{}
		for _, m := range a.machines {
			for _, hop := range m.defaultHops() {
				if !slices.Contains(a.gateways[hop.Gateway], m.Name) && hop.Gateway.IsValid() {
					a.gateways[hop.Gateway] = append(a.gateways[hop.Gateway], m.Name)
				}
			}
		}
	}
	return a.gateways[addr]
}

func (m *machine) defaultHops() (hops []host.Nexthop) {
	if m.State != nil {
		for _, route := range m.State.Routes {
			if route.Dst.Bits() == 0 {
				hops = append(hops, route.Nexthops...)
			}
		}
	}
	return hops
}

// owner returns the host that is known to have an address as its own, or nil.
func (a *atlas) owner(addr capture.Addr) *machine {
	if m := a.holder(addr.IP()); m != nil {
		return m
	}
	if node := a.cluster.NodeAt(addr.IP()); node != nil {
		return a.byNode[node]
	}
	return a.neighbours().askers[addr]
}

// resident returns the host on which, or behind which, an address lives, or nil.
func (a *atlas) resident(addr capture.Addr) *machine {
	if m := a.owner(addr); m != nil {
		return m
	}
	if node := a.nodeOfPod(addr.IP()); node != nil {
		return a.byNode[node]
	}
	if by := a.neighbours().answerers[addr]; len(by) == 1 {
		return by[0]
	}
	if a.residents == nil {
		a.indexResidents()
	}
	return a.residents[addr]
}

// indexResidents learns from the flows that worked between two hosts where their ends are, and from any where
// its tunnels start.
func (a *atlas) indexResidents() {
	const enough = 1 << 14 // of the busiest paths
	a.residents = map[capture.Addr]*machine{}
	for _, path := range a.paths[:min(len(a.paths), enough)] {
		a.noteTunnelEnds(path.Hops)
		a.noteTunnelEnds(path.ReplyHops)
	}
	read := 0
	for _, path := range a.paths {
		if path.Outcome != correlate.OK || path.Guessed {
			continue
		}
		if first, last := &path.Hops[0], &path.Hops[len(path.Hops)-1]; first.Host != last.Host {
			if last.Dir != packet.Out || a.machines[last.Host.Index].isPodLink(last.Iface) {
				a.residents[last.Dst.Addr] = a.machines[last.Host.Index]
			}
			if !first.Dir.Received() || a.machines[first.Host.Index].isPodLink(first.Iface) {
				a.residents[first.Src.Addr] = a.machines[first.Host.Index]
			}
		}
		if read++; read == enough {
			return
		}
	}
}

// noteTunnelEnds learns that a host which wraps a packet has the outer source address.
func (a *atlas) noteTunnelEnds(hops []correlate.Hop) {
	for i := 1; i < len(hops); i++ {
		if inner, outer := &hops[i-1], &hops[i]; inner.Host == outer.Host && inner.Tunnel.Kind == packet.NoTunnel &&
			outer.Tunnel.Kind != packet.NoTunnel && outer.Dir == packet.Out {
			a.residents[outer.Tunnel.Src] = a.machines[outer.Host.Index]
		}
	}
}

// nodeOfPod returns the node that has the pod at an address, or whose share of the pod range holds it, or nil.
func (a *atlas) nodeOfPod(addr netip.Addr) *cluster.Node {
	if a.cluster == nil {
		return nil
	}
	if pod := a.cluster.PodAt(addr); pod != nil {
		return a.cluster.Node(pod.Node)
	}
	if a.shares == nil {
		a.indexShares()
	}
	for _, bits := range a.shareSizes {
		if share, err := addr.Prefix(bits); err == nil && a.shares[share] != nil {
			return a.shares[share]
		}
	}
	return nil
}

func (a *atlas) indexShares() {
	a.shares = map[netip.Prefix]*cluster.Node{}
	for _, r := range a.cluster.Ranges {
		// Where Cilium hands out shares, those come first, and the nodes' podCIDRs go unused.
		if share := r.Prefixes()[0]; r.Node != "" && a.shares[share] == nil {
			if a.shares[share] = a.cluster.Node(r.Node); !slices.Contains(a.shareSizes, share.Bits()) {
				a.shareSizes = append(a.shareSizes, share.Bits())
			}
		}
	}
}

func (a *atlas) name(addr capture.Addr) string {
	ip := addr.IP()
	if !ip.IsValid() || addr == 0 {
		return ""
	}
	if pod := a.cluster.PodAt(ip); pod != nil {
		return fmt.Sprintf("pod %s on %s", pod, pod.Node)
	}
	if m := a.holder(ip); m != nil {
		return m.Name + "'s " + m.State.Holder(ip).Name
	}
	if node := a.cluster.NodeAt(ip); node != nil {
		return "node " + node.Name
	}
	if names := a.serviceNames(ip); len(names) > 0 {
		return "service " + some(names, 2)
	}
	if hosts := a.gatewayOf(ip); len(hosts) > 0 {
		return "the gateway of " + some(hosts, 3)
	}
	if m := a.neighbours().askers[addr]; m != nil {
		return m.Name
	}
	if node := a.nodeOfPod(ip); node != nil {
		return "a pod address of " + node.Name
	}
	for _, kind := range []cluster.RangeKind{cluster.PodRange, cluster.ServiceRange, cluster.LBRange} {
		if a.rangeOf(kind, ip) != nil {
			return fmt.Sprintf("a %s address", kind)
		}
	}
	return ""
}

// label returns an address, with its name if it has one.
func (a *atlas) label(addr capture.Addr) string {
	if name := a.name(addr); name != "" {
		return fmt.Sprintf("%s (%s)", addr, name)
	}
	return addr.String()
}
