package topology

import (
	"maps"
	"net/netip"
	"slices"

	"synpath/capture/packet"
	"synpath/internal/netfacts"
)

// PortsWithMAC returns the saved links that have a MAC and join a layer-2 network.
func (n *Network) PortsWithMAC(mac packet.MAC) []Port { return n.portsByMAC()[mac] }

func (n *Network) indexPortsByMAC() map[packet.MAC][]Port {
	ports := map[packet.MAC][]Port{}
	for ns, link := range n.Links() {
		if port := (Port{ns, link}); link.JoinsSegment() && (link.Tunnel != nil || port.leavesHost()) {
			ports[link.MAC] = append(ports[link.MAC], port)
		}
	}
	return ports
}

// SharesAddress reports whether the link has a global address too.
func (p Port) SharesAddress(addr netip.Prefix) bool {
	return addr.Addr().IsGlobalUnicast() && slices.Contains(p.Link.Addrs, addr)
}

// SharedRange is a part of the pod range that several nodes hand out.
type SharedRange struct {
	Range netip.Prefix
	Nodes []string
}

// SharedPodRanges compares the subnets of the nodes' pod bridges, and the podCIDRs that are in use.
func (n *Network) SharedPodRanges() []SharedRange { return n.sharedRanges() }

func (n *Network) findSharedRanges() (shared []SharedRange) {
	nodes := map[netip.Prefix][]string{}
	add := func(share netip.Prefix, name string) {
		if !slices.Contains(nodes[share], name) {
			nodes[share] = append(nodes[share], name)
		}
	}
	for ns, link := range n.Links() {
		// Weave's bridge spans all nodes. Two hosts that are not known to be of one cluster may be of two.
		isOwn := link.Kind == "bridge" && netfacts.IfaceIs(link.Name, netfacts.PluginLink) && link.Name != "weave"
		for _, own := range link.Addrs {
			if isOwn && ns.Node != nil && !link.NoCarrier && own.Addr().IsGlobalUnicast() {
				add(own.Masked(), ns.Node.Name)
			}
		}
	}
	for i := 0; n.Cluster != nil && i < len(n.Cluster.Nodes); i++ {
		for _, share := range n.Cluster.Nodes[i].PodCIDRs {
			add(share, n.Cluster.Nodes[i].Name)
		}
	}
	for _, share := range slices.SortedFunc(maps.Keys(nodes), netip.Prefix.Compare) {
		if len(nodes[share]) > 1 {
			shared = append(shared, SharedRange{share, nodes[share]})
		}
	}
	return shared
}
