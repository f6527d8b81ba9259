package cause

import (
	"fmt"
	"net/netip"
	"slices"

	"synpath/capture/cluster"
	"synpath/capture/host"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/fix"
	"synpath/diagnose/forward"
	"synpath/diagnose/topology"
	"synpath/internal/netfacts"
	"synpath/internal/phrase"
)

const (
	kubeadmDefault             = "kubeadm's default"
	takenForOwn    phrase.Word = "Traffic for a machine on that network is taken for the cluster's own, " +
		"and is misrouted or not masqueraded."
)

// overlappingRanges compares the cluster's ranges with each other, and with the hosts' own networks.
func overlappingRanges(n *topology.Network) (found []*finding.Candidate) {
	configured := func(kind cluster.RangeKind) []cluster.Range {
		return slices.DeleteFunc(slices.Clone(n.Ranges(kind)), func(r cluster.Range) bool {
			return r.Source == topology.FromRoutes
		})
	}
	pods, services, balancers := configured(cluster.PodRange), configured(cluster.ServiceRange), configured(cluster.LBRange)
	if len(pods)+len(services)+len(balancers) == 0 {
		return nil
	}
	if len(services) == 0 && len(n.Namespaces) == 0 && n.Cluster == nil { // The user is planning a cluster.
		services = []cluster.Range{cluster.RangeOf(cluster.ServiceRange, cluster.KubeadmServices, kubeadmDefault)}
	}
	lans := n.HostRanges()
	taken := slices.Concat(pods, services, balancers, lans)
	for _, pair := range [][2][]cluster.Range{{pods, services}, {pods, lans}, {services, lans}, {balancers, pods},
		{balancers, services}} {
		for _, a := range pair[0] {
			for _, b := range pair[1] {
				if a.Overlaps(b) {
					found = append(found, overlap(n, a, b, taken))
				}
			}
		}
	}
	for _, pool := range balancers {
		found = append(found, poolHoldsHost(n, pool))
	}
	for ns, link := range n.Links() {
		found = append(found, bridgeCoversPods(n, ns, link))
	}
	return found
}

// rangeCoversServer finds a failed request to a machine outside the cluster whose address lies in one of its ranges.
func rangeCoversServer(t *forward.Trace) *finding.Candidate {
	if !t.End.Failed() || t.Cluster == nil || !t.FirstOnHost().IsNode() {
		return nil
	}
	server := t.Server().Addr.IP()
	holder, r := t.Holder(server), t.ClusterRangeOf(server)
	if holder == nil || holder.Inner != nil || holder.IsNode() || t.NodeOfPod(server) != nil {
		return nil
	}
	if r == nil || r.Node != "" || len(t.Cluster.Prefixes(r.Kind)) == 0 {
		return nil
	}
	severity := finding.Warning
	if t.End.Kind == forward.Filtered && t.End.Rule.Owner() == "kube-proxy" { // It takes the address for a cluster IP.
		severity = finding.Error
	}
	return finding.New(finding.CIDROverlap, severity, nil, [2]any{*r, topology.HostRange}, func(f *finding.Finding) {
		f.Basis = forward.Seen
		f.Summarize("%s covers %s, the address of %s, which is not part of the cluster.", rangeName(*r), server, holder.Name)
		f.AddEvidence("%s", takenForOwn)
		adviseFreeRange(f, *r, slices.Concat(t.Ranges(cluster.PodRange), t.Ranges(cluster.ServiceRange),
			t.Ranges(cluster.LBRange), t.HostRanges()))
	})
}

func rangeName(r cluster.Range) phrase.Text {
	return phrase.F("the %s range %s", phrase.Word(r.Kind), r)
}

func overlap(n *topology.Network, a, b cluster.Range, taken []cluster.Range) *finding.Candidate {
	// In a VPC the pods take their addresses from the hosts' subnet, and a flag then only says which flows to select.
	inVPC := n.Cluster != nil && len(n.Cluster.Pods) > 0 && n.Cluster.Prefixes(cluster.PodRange) == nil
	if a.Kind == cluster.PodRange && b.Kind == topology.HostRange && inVPC {
		return nil
	}
	starved, severity := n.NodesWithoutPodCIDR(), finding.Warning
	podsInServices := a.Kind == cluster.PodRange && b.Kind == cluster.ServiceRange
	if mayNotWork := len(n.Result.Paths) == 0 && b.Source != kubeadmDefault; podsInServices && (starved != nil || mayNotWork) {
		severity = finding.Error
	}
	return finding.New(finding.CIDROverlap, severity, nil, [2]any{a, b.Kind}, func(f *finding.Finding) {
		f.Basis = forward.Seen
		f.Summarize("%s overlaps %s.", rangeName(a), rangeName(b))
		if a.Source == b.Source {
			f.AddEvidence("Both come from %s.", a.Source)
		} else {
			f.AddEvidence("The first comes from %s, and the second from %s.", a.Source, b.Source)
		}
		switch {
		case podsInServices && b.Contains(a.First) && b.Contains(a.Last):
			f.AddEvidence("The controller manager hands out no part of the Service range, " +
				"so no node gets a podCIDR (CIDRNotAvailable), " +
				"and the network plug-in cannot start.")
		case podsInServices:
			f.AddEvidence("A pod and a Service can get the same address, " +
				"and the controller manager hands no node the part that they share.")
		case b.Kind == topology.HostRange:
			f.AddEvidence("%s", takenForOwn)
		}
		if podsInServices && starved != nil {
			f.AddEvidence("%s without a podCIDR: %s.", describe.Count(len(starved), "node"), describe.List(starved))
		}
		adviseFreeRange(f, a, taken)
	})
}

// bridgeCoversPods finds a node's Docker or libvirt network that covers the pods of another node.
func bridgeCoversPods(n *topology.Network, ns *topology.Namespace, link *host.Link) *finding.Candidate {
	if ns.Node == nil || link.Down || !netfacts.IfaceIs(link.Name, netfacts.LocalNetwork) || len(ns.PodRoutes()) == 0 {
		return nil
	}
	for _, own := range link.Addrs {
		subnet := cluster.RangeOf(topology.HostRange, own.Masked(), "")
		i := slices.IndexFunc(n.Cluster.Ranges, func(r cluster.Range) bool {
			return r.Node != "" && r.Node != ns.Node.Name && r.Overlaps(subnet)
		})
		// Some plug-ins put the node's own pods on Docker's bridge.
		if i < 0 || slices.ContainsFunc(ns.Node.PodCIDRs, func(share netip.Prefix) bool { return share.Contains(own.Addr()) }) {
			continue
		}
		return finding.New(finding.CIDROverlap, finding.Warning, ns, subnet, func(f *finding.Finding) {
			share := n.Cluster.Ranges[i]
			f.Basis = forward.Seen
			f.Summarize("The network %s of %s on %s overlaps %s, the pods of %s.", subnet, link.Name, ns.Name, share, share.Node)
			fix.MoveBridge(f, link)
		})
	}
	return nil
}

// poolHoldsHost finds a load-balancer pool that holds a machine's own address. One inside the hosts' subnet is normal.
func poolHoldsHost(n *topology.Network, pool cluster.Range) *finding.Candidate {
	var held []phrase.Text
	if n.Cluster != nil {
		for _, node := range n.Cluster.Nodes {
			if i := slices.IndexFunc(node.Addrs, pool.Contains); i >= 0 {
				held = append(held, phrase.F("%s (node %s)", node.Addrs[i], node.Name))
			}
		}
	} else {
		for ns, link := range n.Links() {
			for _, own := range link.Addrs {
				if !own.IsSingleIP() && pool.Contains(own.Addr()) && ns.LANSubnets(link) != nil {
					held = append(held, phrase.F("%s (%s)", own.Addr(), ns.Name))
				}
			}
		}
	}
	if held == nil {
		return nil
	}
	return finding.New(finding.CIDROverlap, finding.Warning, nil, pool, func(f *finding.Finding) {
		f.Basis = forward.Seen
		f.Summarize("The load-balancer range %s holds a host's own address: %s.", pool, describe.List(held))
		f.AddEvidence("The range comes from %s. A Service that gets such an address takes over that host's traffic.", pool.Source)
		f.AddAdvice("Narrow the pool to addresses that no machine has and that DHCP does not hand out.")
	})
}

func adviseFreeRange(f *finding.Finding, r cluster.Range, taken []cluster.Range) {
	switch free := freeRange(r, taken); {
	case r.Kind == cluster.LBRange || !free.IsValid():
		f.AddAdvice("Move the %s range to addresses that nothing else uses.", phrase.Word(r.Kind))
	case r.Kind == cluster.PodRange:
		f.AddAdvice("Use a free pod range such as %s: kubeadm init --pod-network-cidr=%[1]s, "+
			"and the same in the network plug-in's "+
			"configuration. On a running cluster, each node has to join again.", free)
	default:
		f.AddAdvice("Use a free Service range such as %s: kubeadm init --service-cidr=%[1]s.", free)
	}
}

// freeRange returns a private range that overlaps none of those taken, or the zero Prefix. It tries the usual 244 first.
func freeRange(like cluster.Range, taken []cluster.Range) netip.Prefix {
	pattern := "10.%d.0.0/16"
	if like.First.Is6() && like.Kind == cluster.PodRange {
		pattern = "fd00:10:%d::/56"
	} else if like.First.Is6() {
		pattern = "fd00:10:%d::/112"
	}
	var choices []netip.Prefix
	for i := range 256 {
		choices = append(choices, netip.MustParsePrefix(fmt.Sprintf(pattern, uint8(244-i))))
	}
	for second := byte(20); second < 32 && like.First.Is4(); second++ {
		choices = append(choices, netip.PrefixFrom(netip.AddrFrom4([4]byte{172, second}), 16))
	}
	for _, choice := range choices {
		if !slices.ContainsFunc(taken, cluster.RangeOf(like.Kind, choice, "").Overlaps) {
			return choice
		}
	}
	return netip.Prefix{}
}
