package topology

import (
	"cmp"
	"net/netip"
	"slices"

	"synpath/capture"
	"synpath/capture/host"
	"synpath/capture/packet"
	"synpath/internal/netfacts"
)

// Hypervisor is a host, and the bridge on it that a guest is plugged into.
type Hypervisor struct {
	*Namespace
	Bridge *host.Link
}

// HypervisorsBetween returns those whose bridges a frame crosses from a sender to its neighbour, in order.
func (n *Network) HypervisorsBetween(sender *Namespace, neighbour netip.Addr) []Hypervisor {
	key := lookupKey{sender.Index, capture.AddrOf(neighbour)}
	between, known := n.hypervisors[key]
	if known {
		return between
	}
	add := func(guest *Namespace, link *host.Link) {
		h := n.hypervisorOf(guest, link, neighbour)
		if h.Namespace != nil && h.Namespace != sender && !h.Holds(neighbour) && !slices.Contains(between, h) {
			between = append(between, h)
		}
	}
	if own, _ := sender.SubnetOf(neighbour); own != nil {
		add(sender, own)
		if peer := n.HolderNear(sender, neighbour); peer != nil && peer != sender {
			for _, h := range n.bridgesBetween(sender, own, peer, peer.State.Holder(neighbour)) {
				if !slices.Contains(between, h) {
					between = append(between, h)
				}
			}
			add(peer, peer.State.Holder(neighbour))
		}
	}
	n.hypervisors[key] = between
	return between
}

// bridgesBetween returns the bridges of other hosts that lie between two hosts' links, by the MACs that they have learned:
// the two are behind different ports, or one is behind a guest's port. Such a bridge need not have an address.
func (n *Network) bridgesBetween(a *Namespace, aLink *host.Link, b *Namespace, bLink *host.Link) (found []Hypervisor) {
	if a.Inner != nil || b.Inner != nil { // Containers on different hosts often have the same MAC.
		return nil
	}
	for _, ns := range n.Namespaces {
		if ns == a || ns == b || ns.Inner != nil || ns.State == nil {
			continue
		}
		aPort, bPort := ns.portThatLearned(aLink.MAC), ns.portThatLearned(bLink.MAC)
		port := cmp.Or(aPort, bPort)
		areApart := aPort != "" && bPort != "" && ns.State.Bridge(aPort) == ns.State.Bridge(bPort)
		leadsToGuest := (aPort == "" || bPort == "") && netfacts.IfaceIs(port, netfacts.GuestPort)
		if aPort != bPort && (areApart || leadsToGuest) {
			found = append(found, Hypervisor{ns, ns.State.Bridge(port)})
		}
	}
	return found
}

// portThatLearned returns the bridge port behind which a MAC was last heard, or "".
func (ns *Namespace) portThatLearned(mac packet.MAC) string {
	for _, entry := range ns.State.FDB {
		if entry.MAC == mac && entry.State != "permanent" && ns.State.Bridge(entry.Iface) != nil {
			return entry.Iface
		}
	}
	return ""
}

// hypervisorOf finds the bridge behind a guest's link to the subnet of an address. The result is zero if there is none.
func (n *Network) hypervisorOf(guest *Namespace, link *host.Link, addr netip.Addr) (found Hypervisor) {
	if ns, port := n.OtherEnd(guest, link); ns != nil && ns.State.Bridge(port.Name) != nil {
		return Hypervisor{ns, ns.State.Bridge(port.Name)}
	} else if ns != nil || link.Kind == "bridge" {
		return found
	}
	for _, ns := range n.Namespaces {
		if ns == guest {
			continue
		}
		if bridge, _ := ns.SubnetOf(addr); bridge != nil && bridge.Kind == "bridge" && ns.hasGuest(bridge, link) {
			found = Hypervisor{ns, bridge}
		} else if port := ns.FindLink(func(port *host.Link) bool { return isLibvirtPortOf(port, link) }); port != nil {
			if bridge := ns.State.Bridge(port.Name); bridge != nil {
				return Hypervisor{ns, bridge}
			}
		}
	}
	return found
}

// isLibvirtPortOf goes by the MAC that libvirt gives a port: its guest's, with fe for the first byte.
func isLibvirtPortOf(port, guest *host.Link) bool {
	return port.MAC[0] == 0xfe && port.MAC != guest.MAC && slices.Equal(port.MAC[1:], guest.MAC[1:])
}

// hasGuest reports whether a link on a bridge's subnet must be behind one of the bridge's ports. That is so if a port is
// known to lead to it, or if the bridge has no uplink.
func (ns *Namespace) hasGuest(bridge, guest *host.Link) bool {
	leadsToGuest := func(port *host.Link) bool {
		return port.Master == bridge.Name && (areVethEnds(port, guest) || isLibvirtPortOf(port, guest))
	}
	isOwn := func(addr netip.Prefix) bool { return ns.Holds(addr.Addr()) }
	return ns.FindLink(leadsToGuest) != nil || ns.Uplink(bridge) == nil && !slices.ContainsFunc(guest.Addrs, isOwn)
}
