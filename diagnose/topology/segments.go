package topology

import (
	"net/netip"
	"slices"

	"synpath/capture/host"
	"synpath/capture/packet"
	"synpath/internal/netfacts"
)

// Port is a link, and the namespace that has it.
type Port struct {
	*Namespace
	Link *host.Link
}

// SameSegment reports whether links on two hosts are known to share a layer-2 network. Equal subnets alone do not show that:
// every Docker host has 172.17.0.0/16, and every VirtualBox guest 10.0.2.0/24.
func (n *Network) SameSegment(a, b Port) bool {
	switch {
	case a.Host == b.Host || !a.Link.JoinsSegment() || !b.Link.JoinsSegment():
		return false
	case a.Link.Kind != "macvlan" && a.Link.MAC == b.Link.MAC && slices.Equal(a.Link.Addrs, b.Link.Addrs):
		return false // It is one machine that was saved twice, or clones that are kept apart.
	case a.Link.Tunnel != nil || b.Link.Tunnel != nil:
		return a.sendsInto(b) || b.sendsInto(a)
	case !a.leavesHost() || !b.leavesHost():
		return false
	}
	areNeighbours := hasAddressApart(a.Link, b.Link) || hasAddressApart(b.Link, a.Link)
	return areNeighbours || a.knows(b.Link.MAC) || b.knows(a.Link.MAC) || n.haveCommonNeighbour(a, b) || n.haveCommonRouter(a, b)
}

// sendsInto reports whether a VXLAN device has another one's host among its far ends.
func (p Port) sendsInto(other Port) bool {
	own, far := p.Link.Tunnel, other.Link.Tunnel
	if own == nil || far == nil || own.Kind != far.Kind || own.VNI != far.VNI || own.Port != far.Port {
		return false
	}
	leadsThere := func(e host.FDBEntry) bool { return e.Iface == p.Link.Name && other.Holds(e.Remote) }
	routesThere := func(e host.Neighbour) bool { return e.Iface == p.Link.Name && other.State.Holder(e.Addr) == other.Link }
	return slices.ContainsFunc(p.State.FDB, leadsThere) || slices.ContainsFunc(p.State.Neighbours, routesThere)
}

// leavesHost is false for the links of a host's own containers and guests, and for a bridge that has no other ports.
func (p Port) leavesHost() bool {
	const ownNetwork = netfacts.PodBridge | netfacts.LocalNetwork | netfacts.PluginLink
	if p.Inner != nil || netfacts.IfaceIs(p.Link.Name, ownNetwork) || p.IsPodLink(p.Link.Name) {
		return false
	}
	return p.Link.Kind != "bridge" || p.Uplink(p.Link) != nil
}

// Uplink returns a port of a bridge that does not lead to a guest, or nil.
func (ns *Namespace) Uplink(bridge *host.Link) *host.Link {
	return ns.FindLink(func(port *host.Link) bool {
		return port.Master == bridge.Name && !netfacts.IfaceIs(port.Name, netfacts.GuestPort) && port.Name != bridge.Name+"-nic"
	})
}

// hasAddressApart reports whether a link has an IPv4 address that another lacks, in one of that other's subnets. Guests
// behind separate NATs make up their IPv6 addresses in one and the same subnet.
func hasAddressApart(a, b *host.Link) bool {
	return slices.ContainsFunc(a.Addrs, func(own netip.Prefix) bool {
		sameSubnet := func(other netip.Prefix) bool { return other.Masked() == own.Masked() }
		return own.Addr().Is4() && !slices.Contains(b.Addrs, own) && slices.ContainsFunc(b.Addrs, sameSubnet)
	})
}

func (p Port) knows(mac packet.MAC) bool {
	return slices.ContainsFunc(p.State.Neighbours, func(e host.Neighbour) bool { return e.Iface == p.Link.Name && e.MAC == mac })
}

func (n *Network) haveCommonNeighbour(a, b Port) bool {
	return slices.ContainsFunc(a.State.Neighbours, func(e host.Neighbour) bool {
		third := n.Holder(e.Addr)
		isUnique := isBurnedIn(e.MAC) || third != nil && third.HasMAC(e.MAC)
		return e.Iface == a.Link.Name && e.MAC != packet.MAC{} && isUnique && b.knows(e.MAC)
	})
}

// haveCommonRouter reports whether both links have the same gateway, and just one saved host has that address.
func (n *Network) haveCommonRouter(a, b Port) bool {
	return slices.ContainsFunc(a.DefaultHops(), func(hop host.Nexthop) bool {
		isSame := func(other host.Nexthop) bool { return other.Iface == b.Link.Name && other.Gateway == hop.Gateway }
		return hop.Iface == a.Link.Name && n.Holder(hop.Gateway) != nil && slices.ContainsFunc(b.DefaultHops(), isSame)
	})
}

// isBurnedIn is false for the MACs that software makes up, which repeat from one network to the next: the local ones, and
// those of VRRP and HSRP.
func isBurnedIn(mac packet.MAC) bool {
	const localBit = 2
	return mac[0]&localBit == 0 && [2]byte(mac[:]) != [2]byte{}
}

// maxTwins bounds the links that are compared in pairs because they share a MAC or an address.
const maxTwins = 64

// Twins returns the first of some links that shares a segment with others, and those others. It returns nil if none does.
func (n *Network) Twins(ports []Port) []Port {
	ports = ports[:min(len(ports), maxTwins)]
	for i, first := range ports {
		twins := []Port{first}
		for _, other := range ports[i+1:] {
			if n.SameSegment(first, other) {
				twins = append(twins, other)
			}
		}
		if len(twins) > 1 {
			return twins
		}
	}
	return nil
}

// WireGuardWithKey returns the saved WireGuard interface that has a public key, and its namespace. Otherwise both are nil.
func (n *Network) WireGuardWithKey(publicKey string) (*Namespace, *host.WireGuard) {
	for _, ns := range n.Namespaces {
		for i := 0; ns.State != nil && i < len(ns.State.WireGuard); i++ {
			if device := &ns.State.WireGuard[i]; device.PublicKey == publicKey {
				return ns, device
			}
		}
	}
	return nil, nil
}

// IsVacant reports whether nobody has an address on one of a namespace's links: it got no answer for it, or the link is a
// bridge whose every port leads to a saved namespace.
func (n *Network) IsVacant(ns *Namespace, addr netip.Addr) bool {
	link, _ := ns.SubnetOf(addr)
	isNear := func(holder *Namespace) bool { return holder.Host == ns.Host || holder.Inner == nil }
	if link == nil || slices.ContainsFunc(n.Holders(addr), isNear) {
		return false
	}
	if entry := ns.State.Neighbour(addr, link.Name); entry != nil && entry.State == "FAILED" {
		return true
	}
	leadsElsewhere := func(port *host.Link) bool {
		other, _ := n.OtherEnd(ns, port)
		return port.Master == link.Name && other == nil
	}
	return link.Kind == "bridge" && ns.FindLink(leadsElsewhere) == nil
}
