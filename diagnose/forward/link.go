package forward

import (
	"slices"

	"synpath/capture/host"
	"synpath/capture/packet"
	"synpath/diagnose/firewall"
)

// Misaddressed reports whether the frame was meant for another machine's MAC, and no bridge took it there.
func (v *Visit) Misaddressed() bool {
	if v.Arrived == nil || len(v.Hops) > 1 {
		return false
	}
	link, to := v.State.Link(v.In), v.Arrived.DstMAC
	if link == nil || link.Master != "" || link.Kind == "bridge" {
		return false
	}
	unwrappedForAnother := link.Tunnel != nil && to != (packet.MAC{}) && to != link.MAC
	isChild := func(other *host.Link) bool { return other.Parent == v.In }
	return (v.Arrived.Dir == packet.Transit || unwrappedForAnother) && v.FindLink(isChild) == nil
}

// FrameSender returns the visit that chose the MAC which the packet arrives with, or nil. Those between only passed the
// frame on, or overheard it.
func (v *Visit) FrameSender() *Visit {
	for earlier := v.Previous; earlier != nil; earlier = earlier.Previous {
		routed := earlier.Entry != firewall.Bridged && !earlier.Misaddressed()
		if routed && earlier.Namespace != v.Namespace && earlier.IsOuter() == v.IsOuter() {
			return earlier
		}
	}
	return nil
}

// ReachedWrongHost reports whether the frame was taken in here, although its sender meant it for another saved namespace.
func (v *Visit) ReachedWrongHost() bool {
	sender := v.FrameSender()
	if sender == nil || v.Arrived == nil || v.Entry != firewall.Received || !v.HasLinks() {
		return false
	}
	next := sender.NextHop()
	link, _ := v.SubnetOf(next)
	meant := v.Trace.HolderNear(sender.Namespace, next)
	return meant != nil && meant != v.Namespace && link != nil && link.Name == v.InIface() && !Passes(v.Later(), meant)
}

// misdelivered ends a packet that a stale neighbour entry sent to another host. What that host does with it is no fault.
func misdelivered(v *Visit) *End {
	if !v.ReachedWrongHost() {
		return nil
	}
	if entry := v.FrameSender().staleNeighbour(); entry != nil {
		return &End{Kind: WrongMAC, Visit: v.FrameSender(), Neighbour: entry}
	}
	return nil
}

// wrongMAC ends a packet that is sent to a MAC which its next hop does not have.
func wrongMAC(v *Visit) *End {
	sender := v
	switch {
	case v.Misaddressed() && !v.SentRefusal():
		sender = v.FrameSender()
	case v.Left == nil && !v.predicted(), v.Trace.WasRefused():
		return nil
	}
	if sender == nil {
		return nil
	}
	// An entry that the kernel learnt heals by itself, so it says nothing about a later packet.
	if entry := sender.staleNeighbour(); entry != nil && (!v.predicted() || entry.State == "PERMANENT") {
		return &End{Kind: WrongMAC, Visit: sender, Neighbour: entry}
	}
	return nil
}

// arpOff finds an Ethernet link with the flag NOARP. For a neighbour with no fixed entry, the kernel then puts the link's own
// MAC on the frame. Tunnels and ipvlan have that flag by nature, and some clouds deliver by address alone. So it counts only
// if the neighbour's capture would have shown the packet.
func arpOff(v *Visit) *End {
	link := v.State.Link(v.Out)
	if v.Left == nil || v.Trace.WasRefused() || link == nil || !link.NoARP || link.Kind != "" && link.Kind != "veth" {
		return nil
	}
	peer, entry := v.Trace.HolderNear(v.Namespace, v.NextHop()), v.State.Neighbour(v.NextHop(), link.Name)
	isFixed := entry != nil && entry.State == "PERMANENT"
	if link.MAC == (packet.MAC{}) || isFixed || peer == nil || !peer.SeesEverything() || peer.HasMAC(link.MAC) {
		return nil
	}
	return &End{Kind: ARPOff, Visit: v}
}

// staleNeighbour returns the entry by which the packet is sent to another MAC than its next hop has, or nil.
func (v *Visit) staleNeighbour() *host.Neighbour {
	next := v.NextHop()
	entry := v.State.Neighbour(next, v.OutIface())
	if entry == nil || entry.MAC == (packet.MAC{}) || entry.State == "REACHABLE" {
		return nil
	}
	peer := v.Trace.HolderNear(v.Namespace, next)
	knowsMAC := peer != nil && peer.State.Holder(next).MAC != packet.MAC{}
	if !knowsMAC || peer.HasMAC(entry.MAC) || v.Trace.MACOwner(entry.MAC) == peer {
		return nil
	}
	// In a cloud, or under proxy ARP, one MAC answers for every neighbour.
	sharesMAC := func(other host.Neighbour) bool {
		isAnother := other.Addr != next && other.Addr.BitLen() == next.BitLen() && !other.Addr.IsLinkLocalUnicast()
		return isAnother && other.MAC == entry.MAC
	}
	if slices.ContainsFunc(v.State.Neighbours, sharesMAC) {
		return nil
	}
	return entry
}

// IsBlocked reports whether spanning tree keeps a bridge port from forwarding.
func IsBlocked(port *host.Link) bool {
	return slices.Contains([]string{"blocking", "listening", "learning"}, port.PortState)
}

// IsolatedFrom returns the ports that a bridge passes nothing to from one of its ports.
func (v *Visit) IsolatedFrom(port *host.Link) (names []string) {
	for _, other := range v.Links() {
		if port.Isolated && other.Isolated && other.Master == port.Master && other.Name != port.Name {
			names = append(names, other.Name)
		}
	}
	return names
}

// ClosedPort returns the one port of the packet's bridge that has a carrier and does not forward, or nil.
func (v *Visit) ClosedPort() (closed *host.Link) {
	for i, port := range v.Links() {
		isClosed := IsBlocked(&port) || port.PortState == "disabled" && !port.Down && !port.NoCarrier
		if port.Master != v.InIface() || !isClosed {
			continue
		} else if closed != nil {
			return nil
		}
		closed = &v.State.Links[i]
	}
	return closed
}

// wayOutClosed ends a frame that vanishes in a bridge which has a closed port. The destination is likely to be behind that.
func wayOutClosed(v *Visit) *End {
	vanished := v.Entry == firewall.Bridged && v.Left == nil && v.SeesEverything() && !v.Trace.WasRefused()
	if !vanished || len(v.Firewall().Stops()) > 0 || v.ClosedPort() == nil {
		return nil
	}
	return &End{Kind: BridgePortClosed, Visit: v}
}

func bridgePortClosed(v *Visit) *End {
	port := v.State.Link(v.In)
	if v.Entry != firewall.Bridged || v.Left != nil || v.Trace.WasRefused() || port == nil || port.PortState == "" {
		return nil
	}
	if IsBlocked(port) || v.IsolatedFrom(port) != nil && v.SeesEverything() && v.DropReason() != NetfilterDrop {
		return &End{Kind: BridgePortClosed, Visit: v}
	}
	return nil
}

// hairpin ends a request that NAT sends back to the pod that it came from.
func hairpin(v *Visit) *End {
	if !v.IsFirst() || v.Trace.Socket != nil || v.Trace.WasRefused() || v.Dst.Addr == v.Src.Addr || v.Holds(v.Source()) {
		return nil
	}
	to := v.RoutedTo()
	wasSeenToReturn := !v.predicted() && v.Trace.Server().Addr == v.Src.Addr // A prediction lists its rewrites only at its end.
	if !wasSeenToReturn && (len(to) != 1 || !v.Source().IsValid() || to[0].Addr() != v.Source()) {
		return nil
	}
	switch bridge := v.State.Bridge(v.In); {
	case v.Left != nil && v.Left.Iface == v.In:
		if v.Left.Src.Addr == v.Left.Dst.Addr {
			return &End{Kind: HairpinWithoutSNAT, Visit: v}
		}
	case bridge != nil && !v.State.Link(v.In).Hairpin, !v.HasLinks() && v.SeesEverything():
		return &End{Kind: NoHairpin, Visit: v}
	}
	return nil
}
