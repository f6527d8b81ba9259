package cause

import (
	"net/netip"
	"slices"

	"synpath/capture/cluster"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/firewall"
	"synpath/diagnose/forward"
	"synpath/diagnose/topology"
	"synpath/internal/netfacts"
	"synpath/internal/phrase"
)

// tunnelMissesNode finds an outer packet that fails because it is sent to an address that the pod's node does not have, as
// after a node has changed its address or the plug-in has picked the wrong interface.
func tunnelMissesNode(t *forward.Trace) *finding.Candidate {
	sender := t.End.Visit
	if !t.End.Failed() || sender == nil || !sender.IsOuter() {
		return nil
	}
	for sender.Previous != nil && sender.Previous.IsOuter() {
		sender = sender.Previous
	}
	remote, meant := sender.Tunnel.Dst.IP(), t.OfNode(t.NodeOfPod(sender.Dst.Addr.IP()))
	if sender.Entry != firewall.Sent || meant == nil || meant == sender.Namespace || !meant.HasLinks() {
		return nil
	}
	if t.Cluster.NodeAt(remote) != nil || netfacts.IsPublic(remote) {
		return nil
	}
	if meant.Holds(remote) {
		return tunnelUsesOtherLink(t, sender, meant)
	}
	return finding.New(finding.TunnelBlocked, finding.Error, sender.Namespace, remote, func(f *finding.Finding) {
		f.Summarize("%s sends the overlay's packets for the pods of %s to %s, which is not an address of that node.",
			sender.Name, meant.Name, describe.IP(t.Network, remote))
		describe.LastSeen(f, t.End.Visit)
		f.AddAdvice("Restart the network plug-in on %s, so that it announces its address anew, "+
			"and check that it picks the right interface (flannel: --iface).", meant.Name)
		f.AddCheck(sender.Namespace, phrase.F("bridge fdb show"), "Check where the tunnel device sends each node's frames.")
	})
}

// tunnelUsesOtherLink is for an address that the far node has, but not as its InternalIP. That is often meant, so it counts
// only if the packet never got there, and the sender has no link to that address's subnet.
func tunnelUsesOtherLink(t *forward.Trace, sender *forward.Visit, meant *topology.Namespace) *finding.Candidate {
	remote := sender.Tunnel.Dst.IP()
	isLost := t.End.Kind == forward.LostInUnderlay || t.End.IsPlaceOnly() || t.End.HasNoRoute() ||
		t.End.Kind == forward.NoNeighbour
	if !isLost || t.End.Visit.Namespace == meant || len(meant.Node.Addrs) == 0 {
		return nil
	}
	if link, _ := sender.SubnetOf(remote); link != nil && t.End.Kind != forward.NoNeighbour {
		return nil
	}
	return finding.New(finding.TunnelBlocked, finding.Error, meant, remote, func(f *finding.Finding) {
		f.Summarize("%s announces %s, on its %s, as its end of the overlay, and the packets of %s do not get there.",
			meant.Name, remote, meant.State.Holder(remote).Name, sender.Name)
		describe.LastSeen(f, t.End.Visit)
		f.AddEvidence("The node's InternalIP is %s.", meant.Node.Addrs[0])
		adviseOverlayInterface(f)
	})
}

func adviseOverlayInterface(f *finding.Finding) {
	f.AddAdvice("Have the network plug-in use the interface that joins the nodes " +
		"(flannel: --iface; k3s: --flannel-iface; Calico: nodeAddressAutodetection).")
}

// wrongTunnelEnds finds the nodes that announce an address for the overlay which the others are unlikely to reach.
func wrongTunnelEnds(n *topology.Network) (found []*finding.Candidate) {
	if n.Cluster == nil {
		return nil
	}
	announcers, someUseOwn := map[netip.Addr]*cluster.Node{}, false
	for i := range n.Cluster.Nodes {
		node := &n.Cluster.Nodes[i]
		announcers[tunnelEnd(n, node)] = node
		someUseOwn = someUseOwn || slices.Contains(node.Addrs, tunnelEnd(n, node))
	}
	for i := range n.Cluster.Nodes {
		node := &n.Cluster.Nodes[i]
		addr, ns := tunnelEnd(n, node), n.OfNode(node)
		// Behind a cloud's NAT, a node announces a public address that is on none of its links.
		isOdd := len(node.Addrs) > 0 && !slices.Contains(node.Addrs, addr) && !netfacts.IsPublic(addr)
		var summary phrase.Text
		switch other := announcers[addr]; {
		case !addr.IsValid():
			continue
		case other != node:
			summary = phrase.F("%s and %s both announce %s as their end of the overlay.", node.Name, other.Name, addr)
		case isOdd && someUseOwn && !onSharedSubnet(n, ns, addr):
			summary = phrase.F("%s announces %s as its end of the overlay, and not its InternalIP %s as other nodes do.",
				node.Name, addr, node.Addrs[0])
		default:
			continue
		}
		found = append(found, finding.New(finding.TunnelBlocked, finding.Warning, ns, addr, func(f *finding.Finding) {
			f.Summary = summary
			adviseOverlayInterface(f)
		}))
	}
	return found
}

// tunnelEnd returns the address that a node announces or, failing that, the one that flannel's device has.
func tunnelEnd(n *topology.Network, node *cluster.Node) netip.Addr {
	if ns := n.OfNode(node); ns != nil && !node.TunnelAddr.IsValid() {
		if link := ns.State.Link("flannel.1"); link != nil && link.Tunnel != nil {
			return link.Tunnel.Local
		}
	}
	return node.TunnelAddr
}

// onSharedSubnet reports whether a node holds an address, and another host has a link to its subnet. The node may be nil.
func onSharedSubnet(n *topology.Network, node *topology.Namespace, addr netip.Addr) bool {
	return (node == nil || node.Holds(addr)) && slices.ContainsFunc(n.Namespaces, func(other *topology.Namespace) bool {
		link, _ := other.SubnetOf(addr)
		return other != node && link != nil
	})
}
