package forward

import (
	"net/netip"
	"slices"

	"synpath/capture/host"
	"synpath/capture/packet"
	"synpath/correlate"
	"synpath/diagnose/firewall"
	"synpath/diagnose/topology"
)

// A predicted request has the length of a Linux SYN, and a TTL that is a few routers from its start.
const predictedLength, predictedTTL = 60, 62

// isModelled reports whether the saved state can say anything about the packet.
func (v *Visit) isModelled() bool {
	_, dst := v.Wire()
	return v.State != nil && dst.Addr.IP().IsValid() && !v.Misaddressed() && !v.IsOnlyParent()
}

// notWalked is the result where there are no rules to walk.
var notWalked = &firewall.Result{Incomplete: true}

// Firewall returns what the rules do to the packet, with no assumption that they stop it.
func (v *Visit) Firewall() *firewall.Result {
	if v.walked == nil {
		if v.walked = notWalked; v.isModelled() {
			v.walked = new(v.Rules().Walk(v.Trip()))
		}
	}
	return v.walked
}

// Trip returns the visit in the firewall's terms. A check can change it, and ask the rules again.
func (v *Visit) Trip() firewall.Trip {
	trip := firewall.Trip{Packet: v.firewallPacket(), Entry: v.Entry, In: v.InIface(), Network: routes{v.Namespace},
		Seen: v.seen()}
	if v.State.Bridge(v.In) != nil {
		trip.InPort = v.In
	}
	if v.Left != nil && v.State.Bridge(v.Left.Iface) != nil {
		trip.OutPort = v.Left.Iface
	}
	trip.BridgeNetfilter, _ = v.State.BridgeFilters(trip.In, trip.Dst.Addr().Is6())
	isListed := v.State.VirtualService(trip.Proto, trip.Dst) != nil ||
		v.State.VirtualService(trip.Proto, trip.Conn.Original.Dst) != nil
	if isListed || v.ipvsBackend(trip.Packet).IsValid() { // The saved table can lack a service: see snapshot.saveIPVS.
		if trip.IPVS = trip.Seen.Dst; !trip.IPVS.IsValid() {
			trip.IPVS = v.ipvsBackend(trip.Packet)
		}
	} else if v.predicted() && v.IsFirst() {
		trip.Seen.Dst = v.natBackend(trip)
	}
	return trip
}

// ipvsBackend returns the backend that IPVS noted for a packet, which alone tells of one that went no further. For a
// predicted packet, it picks one.
func (v *Visit) ipvsBackend(p firewall.Packet) netip.AddrPort {
	if virtual := v.State.VirtualService(p.Proto, p.Dst); virtual != nil && v.predicted() {
		var backends []netip.AddrPort
		for _, backend := range virtual.Backends {
			if backend.Weight > 0 {
				backends = append(backends, backend.Addr)
			}
		}
		return v.pick(backends)
	}
	isIts := func(c host.IPVSConnection) bool { return c.Proto == p.Proto && c.Client == p.Src && c.Virtual == p.Dst }
	if i := slices.IndexFunc(v.State.IPVSConns, isIts); i >= 0 {
		return v.State.IPVSConns[i].Backend
	}
	return netip.AddrPort{}
}

// natBackend picks a destination for a predicted packet, where the rules choose one at random. It is zero if they do not.
func (v *Visit) natBackend(trip firewall.Trip) netip.AddrPort {
	var backends []netip.AddrPort
	for _, e := range v.Rules().Walk(trip).DstRewrites() {
		backends = append(backends, e.To)
	}
	if len(backends) < 2 {
		return netip.AddrPort{}
	}
	return v.pick(backends)
}

// pick returns the backend that the replayed packet was given, or else the first.
func (v *Visit) pick(backends []netip.AddrPort) netip.AddrPort {
	if twin := v.twin(); twin != nil && len(twin.RoutedTo()) == 1 && slices.Contains(backends, twin.RoutedTo()[0]) {
		return twin.RoutedTo()[0]
	}
	if len(backends) == 0 {
		return netip.AddrPort{}
	}
	return backends[0]
}

func (v *Visit) firewallPacket() firewall.Packet {
	src, dst := v.Wire()
	p := firewall.Packet{Src: src.AddrPort(), Dst: dst.AddrPort(), Proto: v.wireProto(), Mark: v.wireGuardMark()}
	if v.Arrived != nil {
		p.SrcMAC = v.Arrived.SrcMAC
	}
	if v.IsOuter() {
		// Over UDP, each direction is a connection of its own.
		if v.IsReply && p.Proto != packet.ProtoUDP {
			p.Conn = firewall.Conn{State: firewall.Established, IsReply: true}
		}
		if v.Entry == firewall.Sent && v.followsOnSameHost() {
			inner := v.Previous.Firewall().Final
			p.Mark, p.MarkUnknown = inner.Mark, inner.MarkUnknown
		}
		return p
	}
	if len(v.Hops) > 0 {
		p.Length = v.Hops[0].Length
	} else if v.predicted() {
		p.Length, p.TTL = predictedLength, predictedTTL
	}
	if v.Arrived != nil && v.Arrived.HasTTL {
		p.TTL = v.Arrived.TTL
	}
	switch {
	case v.Segment > 0:
		p.TCPFlags, p.Length = packet.PSH|packet.ACK, uint16(min(v.Segment, 0xffff))
	case v.Proto == correlate.TCP && v.IsReply:
		p.TCPFlags = packet.SYN | packet.ACK
	case v.Proto == correlate.TCP:
		p.TCPFlags = packet.SYN
	case v.Proto == correlate.ICMPEcho:
		p.HasICMP, p.ICMPType = true, echoType(p.Proto, v.IsReply)
	}
	p.Conn = v.Conn()
	return p
}

func echoType(proto uint8, isReply bool) uint8 {
	switch {
	case proto == packet.ProtoICMPv6 && isReply:
		return packet.ICMP6EchoReply
	case proto == packet.ProtoICMPv6:
		return packet.ICMP6EchoRequest
	case isReply:
		return packet.ICMPEchoReply
	}
	return packet.ICMPEchoRequest
}

// seen returns what the packet is known to have done on the visit.
func (v *Visit) seen() firewall.Seen {
	seen := firewall.Seen{Out: v.Out}
	if v.Left != nil {
		seen.Fate = firewall.Left
	}
	if v.IsOuter() || v.IsReply || v.Trace.Path == nil {
		return seen
	}
	if v.Left != nil {
		seen.Src, seen.Dst = v.Left.Src.AddrPort(), v.Left.Dst.AddrPort()
	}
	for i := range v.Trace.Path.Rewrites {
		switch r := &v.Trace.Path.Rewrites[i]; {
		case !v.made(r):
		case r.Field == correlate.Dst:
			seen.Dst = r.To.AddrPort()
		case r.Field == correlate.Src:
			seen.Src = r.To.AddrPort()
		}
	}
	return seen
}

// StopsICMP returns the rule that is certain to stop an ICMP message which a flow depends on, or nil. The message comes in
// by an interface, or is the namespace's own if that is "".
func StopsICMP(ns *topology.Namespace, in string, from, to netip.Addr, message firewall.Packet) *firewall.Event {
	if !ns.HasRules() || !from.IsValid() || !to.IsValid() {
		return nil
	}
	message.Src, message.Dst = netip.AddrPortFrom(from, 0), netip.AddrPortFrom(to, 0)
	if message.Proto, message.HasICMP = packet.ProtoICMP, true; to.Is6() {
		message.Proto = packet.ProtoICMPv6
	}
	trip := firewall.Trip{Packet: message, In: in, Network: routes{ns}}
	if in == "" {
		trip.Entry = firewall.Sent
	}
	return CertainStop(ns.Rules().Walk(trip))
}

// CertainStop returns the drop or reject that ends every way of a walk, or nil.
func CertainStop(walk firewall.Result) *firewall.Event {
	stops := walk.Stops()
	if i := slices.IndexFunc(stops, func(e firewall.Event) bool { return e.Certain }); i >= 0 {
		return &stops[i]
	}
	return nil
}

// OnlyCertain returns the one event, if there is just one and every way has it. Otherwise it returns nil.
func OnlyCertain(events []firewall.Event) *firewall.Event {
	if len(events) != 1 || !events[0].Certain {
		return nil
	}
	return &events[0]
}
