package diagnose

import (
	"net/netip"

	"synpath/capture/packet"
	"synpath/diagnose/firewall"
	"synpath/diagnose/routing"
)

// routedTo returns the destinations that routing may see, which is after DNAT. There are several where a rule picks one
// at random, and none where it cannot be told.
func (l *leg) routedTo() []netip.AddrPort {
	_, dst := l.wire()
	if c := l.packet().Conn; c.Original.Src.IsValid() && l.isReply {
		return []netip.AddrPort{c.Original.Src}
	} else if c.Reply.Src.IsValid() {
		return []netip.AddrPort{c.Reply.Src}
	}
	if seen := l.seen().Dst; seen.IsValid() {
		return []netip.AddrPort{seen}
	}
	rewrites := l.walk().DstRewrites()
	if len(rewrites) == 0 {
		if l.State.VirtualService(l.wireProto(), dst.AddrPort()) != nil {
			if backend := l.balancedTo(l.packet()); backend.IsValid() {
				return []netip.AddrPort{backend}
			}
			return nil
		}
		return []netip.AddrPort{dst.AddrPort()}
	}
	var all []netip.AddrPort
	for _, e := range rewrites {
		if !e.To.Addr().IsValid() {
			return nil
		}
		all = append(all, e.To)
	}
	return all
}

// route returns the host's routing decision. It is Undecided for a packet that crosses a bridge.
func (l *leg) route() *routing.Decision {
	if l.decided != nil {
		return l.decided
	}
	l.decided = &routing.Decision{}
	mayBeBridged := !l.hasLinks() && len(l.hops) > 0 && (lastOf(l.hops).Dir == packet.Transit || lastOf(l.hops).Dir == packet.NoDirection)
	if !l.walkable() || l.entry == firewall.Bridged || mayBeBridged {
		return l.decided
	}
	src, _ := l.wire()
	p := routing.Packet{Src: src.Addr.IP(), SrcPort: src.Port, In: l.inIface(), Proto: l.wireProto()}
	if p.Src.IsUnspecified() {
		p.Src = netip.Addr{}
	}
	if walk := l.walk(); !walk.Incomplete && !walk.Final.MarkUnknown {
		p.Mark, p.MarkKnown = walk.Final.Mark, routing.WholeMark
	}
	decide := l.router().Route
	if l.in == "" && l.entry != firewall.Sent {
		decide = l.router().Lookup
	}
	for i, dst := range l.routedTo() {
		p.Dst, p.DstPort = dst.Addr(), dst.Port()
		if decision := decide(p); i == 0 {
			*l.decided = decision
		} else if decision.Verdict != l.decided.Verdict {
			*l.decided = routing.Decision{}
			break
		}
	}
	return l.decided
}

// wayOut returns the one way by which routing sends the packet, or nil.
func (l *leg) wayOut() *routing.Hop {
	if hops := l.route().Hops; l.route().Verdict == routing.Send && len(hops) == 1 && len(l.routedTo()) == 1 {
		return &hops[0]
	}
	return nil
}

// nextHop returns the neighbour that the host sends the packet to, or an invalid address.
func (l *leg) nextHop() netip.Addr {
	switch way := l.wayOut(); {
	case way == nil:
		return netip.Addr{}
	case way.Gateway.IsValid():
		return way.Gateway
	}
	return l.routedTo()[0].Addr()
}

// routingDrop returns the decision by which routing drops the packet, or nil.
func (l *leg) routingDrop() *routing.Decision {
	if l.left != nil || l.out != "" || !l.route().Verdict.Drops() || !l.couldHaveEnded() {
		return nil
	}
	return l.route()
}
