package forward

import (
	"net/netip"

	"synpath/capture/packet"
	"synpath/diagnose/firewall"
	"synpath/diagnose/routing"
)

// RoutedTo returns the destinations that routing may see, which is after DNAT. There are several where a rule picks one at
// random, and none where it cannot be told.
func (v *Visit) RoutedTo() (all []netip.AddrPort) {
	p := v.firewallPacket()
	switch {
	case v.IsReply && p.Conn.Original.Src.IsValid():
		return []netip.AddrPort{p.Conn.Original.Src}
	case p.Conn.Reply.Src.IsValid():
		return []netip.AddrPort{p.Conn.Reply.Src}
	case v.seen().Dst.IsValid():
		return []netip.AddrPort{v.seen().Dst}
	}
	for _, e := range v.Firewall().DstRewrites() {
		if !e.To.Addr().IsValid() {
			return nil
		}
		all = append(all, e.To)
	}
	if all != nil {
		return all
	}
	if v.State.VirtualService(p.Proto, p.Dst) == nil {
		return []netip.AddrPort{p.Dst}
	}
	if backend := v.ipvsBackend(p); backend.IsValid() {
		return []netip.AddrPort{backend}
	}
	return nil
}

// notRouted is the decision for a packet that crosses a bridge, or where there are no routes to ask.
var notRouted = &routing.Decision{}

// Route returns the routing decision.
func (v *Visit) Route() *routing.Decision {
	if v.decided != nil {
		return v.decided
	}
	v.decided = notRouted
	if !v.isModelled() || v.Entry == firewall.Bridged || v.mayBeBridged() {
		return v.decided
	}
	decide := v.Router().Route
	if v.In == "" && v.Entry != firewall.Sent {
		decide = v.Router().Lookup // The checks of the source need the real interface.
	}
	for i, dst := range v.RoutedTo() {
		if decision := decide(v.RoutingPacket(dst)); i == 0 {
			v.decided = &decision
		} else if decision.Verdict != v.decided.Verdict {
			v.decided = notRouted
			break
		}
	}
	return v.decided
}

// RoutingPacket returns the visit in the router's terms, for one of RoutedTo. A check can change it, and ask the router again.
func (v *Visit) RoutingPacket(dst netip.AddrPort) routing.Packet {
	src, _ := v.Wire()
	p := routing.Packet{Src: src.Addr.IP(), SrcPort: src.Port, Dst: dst.Addr(), DstPort: dst.Port(), In: v.InIface(),
		Proto: v.wireProto()}
	if p.Src.IsUnspecified() {
		p.Src = netip.Addr{}
	}
	if walk := v.Firewall(); !walk.Incomplete && !walk.Final.MarkUnknown {
		p.Mark, p.MarkKnown = walk.Final.Mark, routing.WholeMark
	}
	return p
}

func (v *Visit) mayBeBridged() bool {
	return !v.HasLinks() && len(v.Hops) > 0 && (Last(v.Hops).Dir == packet.Transit || Last(v.Hops).Dir == packet.NoDirection)
}

// WayOut returns the one way by which routing sends the packet, or nil.
func (v *Visit) WayOut() *routing.Hop {
	if route := v.Route(); route.Verdict == routing.Send && len(route.Hops) == 1 && len(v.RoutedTo()) == 1 {
		return &route.Hops[0]
	}
	return nil
}

// NextHop returns the neighbour that the packet is sent to, or an invalid address.
func (v *Visit) NextHop() netip.Addr {
	switch way := v.WayOut(); {
	case way == nil:
		return netip.Addr{}
	case way.Gateway.IsValid():
		return way.Gateway
	}
	return v.RoutedTo()[0].Addr()
}

// routingDrop returns the decision by which routing drops the packet, or nil.
func (v *Visit) routingDrop() *routing.Decision {
	if v.Out != "" || !v.Route().Verdict.Drops() || !v.couldHaveEnded() {
		return nil
	}
	return v.Route()
}

func unrouted(v *Visit) *End {
	drop := v.routingDrop()
	if drop == nil && v.DropReason() == "IP_RPFILTER" {
		drop = &routing.Decision{Verdict: routing.RPFilter}
	}
	return v.unroutedBy(drop)
}

// unroutedBy returns nil for no decision, and for a martian packet of a kind that no setting would let in.
func (v *Visit) unroutedBy(drop *routing.Decision) *End {
	if drop == nil || drop.Verdict == routing.Martian && !v.Holds(v.Source()) && !v.RoutedTo()[0].Addr().IsLoopback() {
		return nil
	}
	return &End{Kind: Unrouted, Visit: v, Route: drop}
}

// martianByDefault goes by the kernel's defaults where accept_local or route_localnet was not saved.
func martianByDefault(v *Visit) *End {
	candidates := v.Route().Candidates
	vanished := v.Left == nil && !v.Trace.WasRefused() && v.SeesEverything()
	if !vanished || len(candidates) == 0 || candidates[0].Verdict != routing.Martian {
		return nil
	}
	return v.unroutedBy(&candidates[0])
}

// reportedUnreachable takes a router's word that it has no route, unless the quoted packet shows that a rule is speaking.
// A router lowers the TTL once it has found a route, and before its forwarding rules see the packet.
func reportedUnreachable(v *Visit) *End {
	const linuxTTL = 64
	icmp, seen, isHere := v.Trace.Rejection(), v.Left, v.SentRefusal()
	if isHere {
		seen = v.Arrived
	}
	if !icmp.IsNetUnreachable() || v.IsOuter() || isHere && v.Route().Verdict != routing.Undecided {
		return nil
	}
	if seen == nil || !seen.HasTTL || icmp.QuotedTTL == 0 || icmp.QuotedTTL > seen.TTL || icmp.From == seen.Dst.Addr {
		return nil
	}
	lowered := seen.TTL - icmp.QuotedTTL
	// From further away, the routers that the error passed on its way back must account for all that the TTL has lost.
	fitsWayBack := icmp.TTL > 0 && icmp.TTL <= linuxTTL && lowered == linuxTTL-icmp.TTL
	switch {
	case isHere && lowered > 0:
		return &End{Kind: RejectedAfterRoute, Visit: v}
	case lowered == 0 || fitsWayBack:
		return &End{Kind: ReportedUnreachable, Visit: v}
	}
	return nil
}
