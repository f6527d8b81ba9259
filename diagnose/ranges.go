package diagnose

import (
	"cmp"
	"net/netip"
	"slices"

	"synpath/capture"
	"synpath/capture/cluster"
	"synpath/internal/starts"
)

// ranges returns the ranges of a kind: those of the flags and of the cluster, or else what the hosts' state shows.
func (a *atlas) ranges(kind cluster.RangeKind) []cluster.Range {
	if a.pools == nil {
		a.pools = map[cluster.RangeKind][]cluster.Range{}
		a.addRanges(cluster.PodRange, a.flags.Pod, "--pod-cidr")
		a.addRanges(cluster.ServiceRange, a.flags.Service, "--service-cidr")
		a.addRanges(cluster.LBRange, a.flags.LB, "--lb-cidr")
		if a.cluster != nil {
			for _, r := range a.cluster.Ranges {
				a.pools[r.Kind] = append(a.pools[r.Kind], r)
			}
		}
		if a.pools[cluster.PodRange] == nil && a.hasState {
			a.inferPodRanges()
		}
		if a.pools[cluster.ServiceRange] == nil && a.hasState {
			a.addRanges(cluster.ServiceRange, a.kubeProxy().ServiceCIDRs, inferredFromRules)
		}
		for kind, all := range a.pools {
			a.pools[kind] = outermost(all)
		}
	}
	return a.pools[kind]
}

func (a *atlas) addRanges(kind cluster.RangeKind, prefixes []netip.Prefix, source string) {
	for _, prefix := range prefixes {
		a.pools[kind] = append(a.pools[kind], cluster.RangeOf(kind, prefix, source))
	}
}

// outermost sorts ranges, and leaves out those that lie inside another.
func outermost(all []cluster.Range) (outer []cluster.Range) {
	slices.SortStableFunc(all, func(x, y cluster.Range) int { return cmp.Or(x.First.Compare(y.First), y.Last.Compare(x.Last)) })
	for _, r := range all {
		if len(outer) == 0 || !lastOf(outer).Contains(r.Last) {
			outer = append(outer, r)
		}
	}
	return outer
}

const inferredFromRules, inferredFromRoutes = "kube-proxy's rules", "the hosts' routes"

func (a *atlas) inferPodRanges() {
	a.addRanges(cluster.PodRange, a.kubeProxy().PodCIDRs, inferredFromRules)
	if a.pools[cluster.PodRange] != nil {
		return
	}
	for _, m := range a.machines {
		a.addRanges(cluster.PodRange, m.podRoutes(), inferredFromRoutes)
	}
}

// podRoutes returns the destinations that a host routes by a network plug-in's interfaces.
func (m *machine) podRoutes() (prefixes []netip.Prefix) {
	if m.State == nil {
		return nil
	}
	for _, route := range m.State.Routes {
		if route.Type == "unicast" && len(route.Nexthops) == 1 && isPluginIface(route.Nexthops[0].Iface) &&
			route.Dst.Bits() > 0 && route.Dst.Addr().IsGlobalUnicast() {
			prefixes = append(prefixes, route.Dst)
		}
	}
	return prefixes
}

func isPluginIface(name string) bool {
	return name == "cni0" || name == "weave" || name == "tunl0" ||
		starts.WithAny(name, "flannel", "cali", "vxlan.calico", "vxlan-v6.calico", "cilium_", "kube-bridge", "antrea-gw", "cbr")
}

// rangeOf returns the widest range of a kind that holds an address, or nil.
func (a *atlas) rangeOf(kind cluster.RangeKind, addr netip.Addr) *cluster.Range {
	all := a.ranges(kind)
	i, _ := slices.BinarySearchFunc(all, addr, func(r cluster.Range, addr netip.Addr) int { return r.Last.Compare(addr) })
	if i == len(all) || !all[i].Contains(addr) {
		return nil
	}
	return &all[i]
}

// isPod reports whether an address is a pod's, and not one that a node keeps for itself in the pod range.
func (a *atlas) isPod(addr capture.Addr) bool {
	ip := addr.IP()
	if a.cluster.PodAt(ip) != nil {
		return true
	}
	return a.rangeOf(cluster.PodRange, ip) != nil && a.owner(addr) == nil && a.cluster.NodeAt(ip) == nil && len(a.serviceNames(ip)) == 0
}

// knowsPods reports whether any address could be told for a pod's.
func (a *atlas) knowsPods() bool { return a.cluster != nil || len(a.ranges(cluster.PodRange)) > 0 }

// podPrefix returns the pod range around an address, or the zero Prefix.
func (a *atlas) podPrefix(addr netip.Addr) netip.Prefix {
	if r := a.rangeOf(cluster.PodRange, addr); r != nil {
		for _, prefix := range r.Prefixes() {
			if prefix.Contains(addr) {
				return prefix
			}
		}
	}
	return netip.Prefix{}
}

// networkOf returns the addresses that a fix for this one should cover: the pod range for a pod, whose address does not
// last, and else the address alone.
func (a *atlas) networkOf(addr netip.Addr) netip.Prefix {
	if prefix := a.podPrefix(addr); prefix.IsValid() {
		return prefix
	}
	return alone(addr)
}

// subnetAround returns the subnet that a host's state gives for an address, or the zero Prefix.
func (a *atlas) subnetAround(addr netip.Addr) netip.Prefix {
	if m := a.holder(addr); m != nil {
		_, subnet := m.subnetOf(addr)
		return subnet
	}
	return netip.Prefix{}
}
