package topology

import (
	"cmp"
	"net/netip"
	"slices"

	"synpath/capture/cluster"
)

// HostRange is the kind of the hosts' own networks.
const HostRange cluster.RangeKind = "host"

// The sources of the ranges that the hosts' state shows.
const (
	FromKubeProxy = "kube-proxy's rules"
	FromRoutes    = "the hosts' routes"
)

// Ranges returns the ranges of a kind: those of the flags and of the cluster, or else what the hosts' state shows.
func (n *Network) Ranges(kind cluster.RangeKind) []cluster.Range { return n.ranges()[kind] }

func (n *Network) indexRanges() map[cluster.RangeKind][]cluster.Range {
	ranges := map[cluster.RangeKind][]cluster.Range{}
	add := func(kind cluster.RangeKind, prefixes []netip.Prefix, source string) {
		for _, prefix := range prefixes {
			ranges[kind] = append(ranges[kind], cluster.RangeOf(kind, prefix, source))
		}
	}
	add(cluster.PodRange, n.Flags.Pod, "--pod-cidr")
	add(cluster.ServiceRange, n.Flags.Service, "--service-cidr")
	add(cluster.LBRange, n.Flags.LB, "--lb-cidr")
	if n.Cluster != nil {
		for _, r := range n.Cluster.Ranges {
			ranges[r.Kind] = append(ranges[r.Kind], r)
		}
	}
	if ranges[cluster.ServiceRange] == nil {
		add(cluster.ServiceRange, n.kubeProxy().ServiceCIDRs, FromKubeProxy)
	}
	if ranges[cluster.PodRange] == nil {
		add(cluster.PodRange, n.kubeProxy().PodCIDRs, FromKubeProxy)
	}
	if ranges[cluster.PodRange] == nil {
		for _, ns := range n.Namespaces {
			add(cluster.PodRange, ns.PodRoutes(), FromRoutes)
		}
	}
	for kind, all := range ranges {
		ranges[kind] = outermost(all)
	}
	return ranges
}

// outermost sorts ranges, and leaves out those that lie inside another.
func outermost(all []cluster.Range) (outer []cluster.Range) {
	slices.SortStableFunc(all, func(x, y cluster.Range) int { return cmp.Or(x.First.Compare(y.First), y.Last.Compare(x.Last)) })
	for _, r := range all {
		if len(outer) == 0 || !outer[len(outer)-1].Contains(r.Last) {
			outer = append(outer, r)
		}
	}
	return outer
}

// RangeOf returns the widest range of a kind that holds an address, or nil.
func (n *Network) RangeOf(kind cluster.RangeKind, addr netip.Addr) *cluster.Range {
	all := n.Ranges(kind)
	i, _ := slices.BinarySearchFunc(all, addr, func(r cluster.Range, addr netip.Addr) int { return r.Last.Compare(addr) })
	if i == len(all) || !all[i].Contains(addr) {
		return nil
	}
	return &all[i]
}

// HostRanges returns the nodes' own networks: their subnets where those were saved, and else their addresses.
func (n *Network) HostRanges() (ranges []cluster.Range) {
	for ns, link := range n.Links() {
		if ns.Node != nil || n.Cluster == nil {
			for _, subnet := range ns.LANSubnets(link) {
				ranges = append(ranges, cluster.RangeOf(HostRange, subnet, ns.Host.Name+"'s "+link.Name))
			}
		}
	}
	if n.Cluster != nil {
		for _, node := range n.Cluster.Nodes {
			if len(node.Addrs) > 0 && n.ClusterRangeOf(node.Addrs[0]) != nil {
				addr := node.Addrs[0]
				ranges = append(ranges, cluster.Range{Kind: HostRange, First: addr, Last: addr, Source: "node " + node.Name})
			}
		}
	}
	return outermost(ranges)
}

// ClusterRangeOf returns the pod or Service range that holds an address, or nil.
func (n *Network) ClusterRangeOf(addr netip.Addr) *cluster.Range {
	return cmp.Or(n.RangeOf(cluster.PodRange, addr), n.RangeOf(cluster.ServiceRange, addr))
}
