package forward

import (
	"net/netip"
	"slices"

	"synpath/capture"
	"synpath/capture/packet"
	"synpath/correlate"
	"synpath/diagnose/firewall"
	"synpath/diagnose/routing"
)

// seenVisits groups the sightings of a request or a reply into visits.
func (t *Trace) seenVisits(hops []correlate.Hop, isReply bool) (visits []*Visit) {
	var previous *Visit
	for first := 0; first < len(hops); {
		end := first + 1
		for end < len(hops) && t.sameVisit(&hops[end-1], &hops[end]) {
			end++
		}
		hop := &hops[first]
		v := &Visit{
			Namespace: t.At(hop.Point), Trace: t, Previous: previous, Hops: hops[first:end], firstHop: first,
			Packet: Packet{Proto: t.Proto, Src: hop.Src, Dst: hop.Dst, Tunnel: hop.Tunnel, IsReply: isReply},
		}
		v.placeHops()
		v.Entry = v.seenEntry()
		visits, previous, first = append(visits, v), v, end
	}
	return visits
}

func (t *Trace) sameVisit(a, b *correlate.Hop) bool {
	cameBack := a.Dir == packet.Out && b.Dir.Received() && a.Iface != "lo"
	return t.At(a.Point) == t.At(b.Point) && a.Tunnel.Kind == b.Tunnel.Kind && !cameBack
}

// SamePlace reports whether two sightings are on one interface, and go the same way through it.
func SamePlace(a, b *capture.Point) bool {
	sameLink := a.Host == b.Host && a.Namespace == b.Namespace && a.Iface == b.Iface
	return sameLink && a.Dir.Received() == b.Dir.Received() && a.Tunnel.Kind == b.Tunnel.Kind
}

// placeHops works out which sightings are the way in and the way out.
func (v *Visit) placeHops() {
	first, last := &v.Hops[0], &v.Hops[len(v.Hops)-1]
	if first.Iface == "lo" || v.Unsent() {
		return
	}
	if first.Dir.Received() || first.Dir == packet.NoDirection && v.seemsReceived() {
		v.Arrived, v.In = first, first.Iface
	}
	if last == v.Arrived || last.Dir.Received() || last.Log != nil {
		return
	}
	v.Out = v.StackIface(last.Iface)
	// A packet that is routed back into the bridge that it came from shows on the bridge before it meets FORWARD.
	if !v.IsBridge(last.Iface) || !v.CapturesAllIfaces() {
		v.Left = last
	}
}

// seemsReceived settles the direction of the first sighting where the capture does not give it.
func (v *Visit) seemsReceived() bool {
	t, iface, seenTwice := v.Trace, v.StackIface(v.Hops[0].Iface), len(v.Hops) > 1
	src, dst := v.Wire()
	switch {
	case v.Holds(dst.Addr.IP()):
		return true
	case v.Holds(src.Addr.IP()):
		return false
	case v.followsOnSameHost():
		link := v.State.Link(v.Hops[0].Iface)
		return v.Previous.IsOuter() && (seenTwice || link != nil && link.Tunnel != nil && !v.IsOuter())
	case v.HasLinks() && iface != "":
		decision := v.Router().Lookup(routing.Packet{Dst: dst.Addr.IP()})
		return seenTwice || v.IsBridge(iface) && v.Previous != nil || !decision.Leaves(iface)
	case v.Previous != nil:
		return !t.FacesInternet(&v.Hops[len(v.Hops)-1])
	}
	return seenTwice || !v.IsReply && t.Resident(dst.Addr) == v.Namespace && t.Resident(src.Addr) != v.Namespace
}

func (v *Visit) seenEntry() firewall.Entry {
	src := v.Src
	if !v.IsReply {
		src = v.Trace.Src
	}
	switch {
	case v.Arrived != nil && v.crossesBridge():
		return firewall.Bridged
	case v.Arrived != nil:
		return firewall.Received
	case v.Hops[0].Iface == "lo", v.Unsent(), v.IsOuter() && v.followsOnSameHost():
		return firewall.Sent
	case v.Previous != nil:
		return firewall.Received
	case v.IsOuter(), !v.HasLinks(), v.State.Holder(src.Addr.IP()) != nil:
		return firewall.Sent
	}
	return firewall.Received
}

// crossesBridge reports whether the packet came into a bridge in a frame that is addressed to another machine.
func (v *Visit) crossesBridge() bool {
	bridge := v.State.Bridge(v.In)
	if v.IsBridge(v.In) {
		bridge = v.State.Link(v.In)
	}
	_, dst := v.Wire()
	if bridge == nil || v.State.Holder(dst.Addr.IP()) != nil {
		return false
	}
	onBridge := slices.IndexFunc(v.Hops, func(hop correlate.Hop) bool { return hop.Iface == bridge.Name })
	switch {
	case v.Arrived.DstMAC != packet.MAC{}:
		return !v.HasMAC(v.Arrived.DstMAC)
	case onBridge >= 0:
		return v.Hops[onBridge].Dir == packet.Transit
	case v.Out != "" && (v.Out != bridge.Name || v.Left == nil):
		return false
	case v.Left != nil && v.Left.HasTTL && v.Arrived.HasTTL:
		return v.Left.TTL == v.Arrived.TTL
	case v.Previous != nil && v.Previous.NextHop().IsValid():
		return !v.Holds(v.Previous.NextHop())
	case v.Arrived.Dir == packet.Transit && v.WouldSee(bridge.Name) && !v.LeadsToPods(bridge.Name):
		// A frame for this host would show on the bridge as well, unless a Service's DNAT leaves it without a route.
		return true
	}
	link, _ := v.SubnetOf(dst.Addr.IP())
	hasAddress := slices.ContainsFunc(bridge.Addrs, func(own netip.Prefix) bool { return own.Addr().IsGlobalUnicast() })
	return link == bridge || !hasAddress
}

// Carrying returns the visit of a later segment of the connection, which gets as far as one of this visit's hops.
func (v *Visit) Carrying(length, lastHop int) *Visit {
	data := *v
	data.Segment, data.Hops, data.Left, data.Out = length, v.Hops[:lastHop+1], nil, ""
	data.walked, data.decided = nil, nil
	return &data
}
