package topology

import (
	"net/netip"
	"slices"
	"strings"

	"synpath/capture"
	"synpath/capture/cluster"
	"synpath/capture/host"
	"synpath/correlate"
	"synpath/internal/netfacts"
)

// IsNode reports whether the namespace is that of a cluster's node.
func (ns *Namespace) IsNode() bool { return ns.Node != nil || ns.RunsKubeProxy() }

// CarriesPods reports whether the saved state shows a node, even one with no kube-proxy and no saved cluster.
func (ns *Namespace) CarriesPods() bool {
	return ns.HasLinks() && (ns.IsNode() || len(ns.PodRoutes()) > 0)
}

// PodRoutes returns the destinations that are routed by a network plug-in's interfaces.
func (ns *Namespace) PodRoutes() (prefixes []netip.Prefix) {
	for _, route := range ns.Routes() {
		isSpecific := route.Dst.Bits() > 0 && route.Dst.Addr().IsGlobalUnicast()
		isPlain := isSpecific && route.Type == "unicast" && len(route.Nexthops) == 1
		if isPlain && netfacts.IfaceIs(route.Nexthops[0].Iface, netfacts.PluginLink) {
			prefixes = append(prefixes, route.Dst)
		}
	}
	return prefixes
}

// IsPod reports whether an address is a pod's, and not one that a node keeps for itself in the pod range.
func (n *Network) IsPod(addr capture.Addr) bool {
	ip := addr.IP()
	if n.Cluster.PodAt(ip) != nil {
		return true
	}
	if n.RangeOf(cluster.PodRange, ip) == nil {
		return false
	}
	return n.Owner(addr) == nil && n.Cluster.NodeAt(ip) == nil && n.ServiceNames(ip) == nil
}

// IsOutside reports whether an address is no part of the cluster.
func (n *Network) IsOutside(addr capture.Addr) bool {
	ip, owner := addr.IP(), n.Owner(addr)
	isNode := n.Cluster.NodeAt(ip) != nil || owner != nil && owner.IsNode()
	return ip.IsGlobalUnicast() && !isNode && n.ClusterRangeOf(ip) == nil && n.ServiceNames(ip) == nil
}

// PodPrefix returns the pod range around an address, or the zero Prefix.
func (n *Network) PodPrefix(addr netip.Addr) netip.Prefix {
	if r := n.RangeOf(cluster.PodRange, addr); r != nil {
		for _, prefix := range r.Prefixes() {
			if prefix.Contains(addr) {
				return prefix
			}
		}
	}
	return netip.Prefix{}
}

// NetworkOf returns the pod range for a pod, whose address does not last, and else the address alone.
func (n *Network) NetworkOf(addr netip.Addr) netip.Prefix {
	if prefix := n.PodPrefix(addr); prefix.IsValid() {
		return prefix
	}
	return netfacts.Single(addr)
}

// PodFamilies returns, for each IP version that pods use, whether it is IPv6.
func (n *Network) PodFamilies() (is6 []bool) {
	for _, r := range n.Ranges(cluster.PodRange) {
		is6 = append(is6, r.First.Is6())
	}
	if is6 == nil {
		return []bool{false}
	}
	return slices.Compact(is6)
}

// podShares are the parts of the pod range that the nodes have been given.
type podShares struct {
	nodes   map[netip.Prefix]*cluster.Node
	lengths []int
}

// NodeOfPod returns the node that has the pod at an address, or whose share of the pod range holds it, or nil.
func (n *Network) NodeOfPod(addr netip.Addr) *cluster.Node {
	if n.Cluster == nil {
		return nil
	}
	if pod := n.Cluster.PodAt(addr); pod != nil {
		return n.Cluster.Node(pod.Node)
	}
	shares := n.shares()
	for _, bits := range shares.lengths {
		if share, err := addr.Prefix(bits); err == nil && shares.nodes[share] != nil {
			return shares.nodes[share]
		}
	}
	return nil
}

func (n *Network) indexShares() podShares {
	shares := podShares{nodes: map[netip.Prefix]*cluster.Node{}}
	for _, r := range n.Cluster.Ranges {
		// Where Cilium hands out shares, those come first, and the nodes' podCIDRs go unused.
		if share := r.Prefixes()[0]; r.Node != "" && shares.nodes[share] == nil {
			shares.nodes[share] = n.Cluster.Node(r.Node)
			if !slices.Contains(shares.lengths, share.Bits()) {
				shares.lengths = append(shares.lengths, share.Bits())
			}
		}
	}
	return shares
}

// NodesWithoutPodCIDR returns the nodes that need a podCIDR and have none. Calico, Cilium and the clouds' plug-ins do
// without.
func (n *Network) NodesWithoutPodCIDR() (names []string) {
	if n.Cluster == nil {
		return nil
	}
	allocates := func(node cluster.Node) bool { return len(node.PodCIDRs) > 0 || node.CIDRNotAvailable }
	isFlannels := func(r cluster.Range) bool { return strings.Contains(r.Source, "flannel") }
	needed := slices.ContainsFunc(n.Cluster.Nodes, allocates) || slices.ContainsFunc(n.Cluster.Ranges, isFlannels)
	for _, node := range n.Cluster.Nodes {
		if needed && len(node.PodCIDRs) == 0 {
			names = append(names, node.Name)
		}
	}
	return names
}

// PodsAreRouted reports whether some pod reached the outside with its own address, as it does under BGP or in a VPC.
func (n *Network) PodsAreRouted() bool { return n.podsAreRouted() }

func (n *Network) somePodGotOut() bool {
	return slices.ContainsFunc(n.Result.Paths, func(p *correlate.Path) bool {
		last := &p.Hops[len(p.Hops)-1]
		keptItsSource := p.Outcome == correlate.OK && last.Src == p.Origin.Src
		return keptItsSource && n.IsPod(last.Src.Addr) && n.IsOutside(last.Dst.Addr) && n.Owner(last.Dst.Addr) == nil
	})
}

// NodesRoutePods reports whether a node is meant to have a route for each other node's pods, as it is if any has one. In
// a cloud, the gateway may have them instead.
func (n *Network) NodesRoutePods() bool { return n.nodesRoutePods() }

func (n *Network) someNodeRoutesPods() bool {
	isOverlay := func(link *host.Link) bool {
		return link.Tunnel != nil && netfacts.IfaceIs(link.Name, netfacts.PluginLink) && len(link.Addrs) > 0
	}
	leadsToPeer := func(r host.Route) bool {
		return len(r.Nexthops) > 0 && r.Nexthops[0].Gateway.IsValid() && r.Dst.Bits() > 0 && n.PodPrefix(r.Dst.Addr()).IsValid()
	}
	return slices.ContainsFunc(n.Namespaces, func(ns *Namespace) bool {
		return len(ns.PodRoutes()) > 0 && (ns.FindLink(isOverlay) != nil || slices.ContainsFunc(ns.Routes(), leadsToPeer))
	})
}
