package forward

import (
	"net/netip"
	"slices"

	"synpath/capture"
	"synpath/capture/host"
	"synpath/capture/packet"
	"synpath/correlate"
	"synpath/diagnose/firewall"
	"synpath/diagnose/routing"
	"synpath/diagnose/topology"
	"synpath/internal/netfacts"
)

// onward returns the visit that comes next by the saved state. It returns nil if that cannot be told, or if a capture would
// have shown the packet there and did not.
func (v *Visit) onward() *Visit {
	// The state does not show a bridge that is no guest's, but the captures of a replayed flow may.
	if next := v.nextAsBefore(); next != nil && next.Entry == firewall.Bridged {
		return next
	}
	if next := v.onwardByState(); next != nil {
		return next
	}
	return v.acrossGap()
}

func (v *Visit) onwardByState() *Visit {
	if child, link := v.sublinkAhead(); child != nil {
		return v.arrivingUnseen(child, link.Name)
	}
	if inner, end := v.leftFor(); inner != nil {
		return v.arrivingUnseen(inner, end.Name)
	}
	switch {
	case !v.isModelled():
		return nil
	case v.Entry == firewall.Bridged:
		return v.acrossBridge()
	case v.Left == nil && v.Route().Verdict == routing.Local && v.IsOuter():
		return v.unwrapped()
	case v.Left == nil && v.Route().Verdict == routing.Local:
		return v.localReply()
	case v.HeadsForPod() && v.Trace.HolderNear(v.Namespace, v.NextHop()) == nil:
		return v.unseenReply(firewall.Received, v.WayOut().Iface) // A pod that was not saved is taken to answer.
	}
	way := v.WayOut()
	if way == nil || v.Left == nil && v.wouldShow(way.Iface) {
		return nil
	}
	if next, encrypted := v.throughVPN(); encrypted {
		return next
	}
	if link := v.State.Link(way.Iface); link != nil && link.Tunnel != nil && !v.IsOuter() {
		return v.wrapped(link.Tunnel)
	}
	return v.onWire(v)
}

// leftFor returns the saved pod or container that the packet was seen to leave for, and the link that takes it in, or nil.
func (v *Visit) leftFor() (*topology.Namespace, *host.Link) {
	if v.Left == nil {
		return nil, nil
	}
	// A bridge that does not know a MAC sends the frame to every port, so the last one need not be the right one.
	_, dst := v.Wire()
	inner, end := v.Trace.OtherEnd(v.Namespace, v.State.Link(v.Left.Iface))
	if inner == nil || inner.Inner == nil || !inner.Holds(v.Left.Dst.Addr.IP()) && !inner.Holds(dst.Addr.IP()) {
		return nil, nil
	}
	return inner, end
}

// wouldShow reports whether the capture here would hold this very packet on an interface.
func (v *Visit) wouldShow(iface string) bool {
	t, seen := v.Trace, v.LastSeen()
	// A filter on the flow's port hides the packet once it is wrapped.
	hidden := v.IsOuter() && t.Run == nil && seen != nil && !seen.IsOuter() && !t.SeesTunnels(v.Namespace)
	return v.WouldSee(iface) && !hidden && !v.LeftDNSPort()
}

// LeftDNSPort reports whether NAT gave a DNS query another port. The captures do not know it for a query after that.
func (v *Visit) LeftDNSPort() bool {
	t := v.Trace
	return t.Path != nil && t.Proto == correlate.UDP && !v.IsReply &&
		Last(t.Path.Hops).Dst.Port == netfacts.DNSPort && t.Server().Port != netfacts.DNSPort
}

// next returns a visit of the packet as it ends this one, or nil if its addresses cannot be told.
func (v *Visit) next(ns *topology.Namespace, entry firewall.Entry, in string) *Visit {
	next := &Visit{Namespace: ns, Trace: v.Trace, Previous: v, Packet: v.Packet, Entry: entry, In: in}
	if next.Src, next.Dst = v.Final(); next.Src.Addr == 0 || next.Dst.Addr == 0 {
		return nil
	}
	if final := v.Firewall().Final; v.IsOuter() && v.predicted() && final.Src.Addr().IsValid() && final.Dst.Addr().IsValid() {
		next.Tunnel.Src, next.Tunnel.Dst = capture.AddrOf(final.Src.Addr()), capture.AddrOf(final.Dst.Addr())
	}
	return next
}

// localReply returns the visit of the reply that the namespace makes: its socket's, or a closed TCP port's reset.
func (v *Visit) localReply() *Visit {
	listener, _ := v.State.Listening(uint8(v.Proto), v.RoutedTo()[0])
	if v.Entry == firewall.Sent || listener == nil && v.Proto == correlate.UDP && !v.Trace.isSample {
		return nil
	}
	return v.unseenReply(firewall.Sent, "")
}

func (v *Visit) unseenReply(entry firewall.Entry, in string) *Visit {
	if !v.IsFirst() || v.Trace.WasRefused() {
		return nil
	}
	reply := v.next(v.Namespace, entry, in)
	if reply != nil {
		reply.IsReply, reply.Src, reply.Dst = true, reply.Dst, reply.Src
	}
	return reply
}

// onWire returns the next visit on the way to the neighbour that a sender has handed the packet to. That is on a hypervisor
// which lies between and was not captured, or on the neighbour.
func (v *Visit) onWire(sender *Visit) *Visit {
	neighbour := sender.NextHop()
	between := v.Trace.HypervisorsBetween(sender.Namespace, neighbour)
	passed := slices.IndexFunc(between, func(h topology.Hypervisor) bool { return h.Namespace == v.Namespace })
	for _, h := range between[passed+1:] {
		if v.predicted() || !h.SeesEverything() {
			return v.next(h.Namespace, firewall.Bridged, h.Bridge.Name)
		}
	}
	// A routed veth delivers to its other end, whatever address the sender uses for it.
	if peer, end := v.Trace.OtherEnd(sender.Namespace, sender.State.Link(sender.OutIface())); peer != nil && end.Master == "" {
		return v.arrivingUnseen(peer, end.Name)
	}
	return v.toNeighbour(neighbour)
}

func (v *Visit) acrossBridge() *Visit {
	sender := v.Previous
	for sender != nil && sender.Entry == firewall.Bridged {
		sender = sender.Previous
	}
	switch {
	case v.Left == nil && v.SeesEverything():
		return nil
	case sender == nil && v.predicted():
		return v.toNeighbour(v.Dst.Addr.IP())
	case sender == nil:
		return nil
	case v.IsOuter() && !sender.IsOuter(): // The sender's next hop is one inside the overlay.
		return v.toNeighbour(v.Tunnel.Dst.IP())
	}
	return v.onWire(sender)
}

func (v *Visit) toNeighbour(neighbour netip.Addr) *Visit {
	peer := v.Trace.HolderNear(v.Namespace, neighbour)
	if peer == nil || peer == v.Namespace {
		return nil
	}
	if sibling := v.Trace.siblingToward(peer, v); sibling != nil {
		return v.arrivingUnseen(peer, sibling.Name)
	}
	return v.arrivingUnseen(peer, peer.State.Holder(neighbour).Name)
}

func (v *Visit) arrivingUnseen(ns *topology.Namespace, iface string) *Visit {
	if next := v.next(ns, firewall.Received, iface); next != nil && !next.wouldShow(iface) {
		return next
	}
	return nil
}

// wireProto returns the IP protocol that the rules and routes see.
func (v *Visit) wireProto() uint8 {
	is6 := v.Dst.Addr.IP().Is6()
	switch {
	case v.Tunnel.Kind == packet.IPIP && is6:
		return packet.ProtoIPv6
	case v.Tunnel.Kind == packet.IPIP:
		return packet.ProtoIPIP
	case v.Tunnel.Kind == packet.GRE, v.Tunnel.Kind == packet.ERSPAN:
		return packet.ProtoGRE
	case v.IsOuter():
		return packet.ProtoUDP
	case v.Proto == correlate.ICMPEcho && is6:
		return packet.ProtoICMPv6
	}
	return uint8(v.Proto)
}
