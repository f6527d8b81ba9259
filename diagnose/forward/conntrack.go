package forward

import (
	"net/netip"
	"slices"

	"synpath/capture"
	"synpath/capture/host"
	"synpath/correlate"
	"synpath/diagnose/firewall"
)

// Conn returns what conntrack makes of the packet.
func (v *Visit) Conn() firewall.Conn {
	if !v.IsReply && v.Segment == 0 {
		return firewall.Conn{}
	}
	c := firewall.Conn{State: firewall.Established, IsReply: v.IsReply}
	request := v.Request()
	if request != nil && request.IsFirst() && !request.Firewall().Incomplete {
		c.Zone = &request.Firewall().Final.Zone
	}
	switch entry := v.ConntrackEntry(); {
	case entry != nil:
		c.Original, c.Reply = entry.Original, entry.Reply
	case v.IsReply && v.UntrackedBy() != nil:
		return v.unknownConn()
	case request != nil:
		src, dst := request.Final()
		c.Original = host.Tuple{Src: request.untranslated(request.Src), Dst: request.untranslated(request.Dst)}
		c.Reply = host.Tuple{Src: dst.AddrPort(), Dst: src.AddrPort()}
	case v.SeesEverything(), v.predicted() && !v.Trace.HasGap():
		return v.unknownConn()
	default:
		c.State = firewall.UnknownState
	}
	if v.missedHandshake() {
		c.State = firewall.Invalid
	}
	return c
}

// untranslated undoes a rewrite that the host made ahead of its capture.
func (v *Visit) untranslated(end capture.Endpoint) netip.AddrPort {
	if len(v.Hops) > 0 {
		for _, r := range v.Trace.Path.Rewrites {
			if r.After == v.Host && r.Before == v.Host && r.Hop == v.firstHop && r.To == end {
				return r.From.AddrPort()
			}
		}
	}
	return end.AddrPort()
}

// unknownConn is what conntrack makes of a later packet whose request it never saw.
func (v *Visit) unknownConn() firewall.Conn {
	if v.Proto == correlate.UDP {
		return firewall.Conn{}
	}
	return firewall.Conn{State: firewall.Invalid}
}

// UntrackedBy returns the rule that kept the flow's request from conntrack here, or nil.
func (v *Visit) UntrackedBy() *firewall.Event {
	if request := v.Request(); request != nil && request.IsFirst() {
		return OnlyCertain(request.Firewall().Of(firewall.NoTrack))
	}
	return nil
}

// missedHandshake reports whether the client's data meets a host that saw its SYN and never the answer.
func (v *Visit) missedHandshake() bool {
	if v.Segment == 0 || v.IsReply || v.Trace.Path != nil && v.Trace.Path.MidStream {
		return false
	}
	if entry := v.ConntrackEntry(); entry != nil {
		return entry.Unreplied
	}
	return v.SeesEverything() && !Passes(v.Trace.Reply, v.Namespace)
}

// ConntrackEntry returns the flow's saved entry, or nil. A predicted flow is a new one, and has none.
func (v *Visit) ConntrackEntry() *host.Connection {
	if v.predicted() {
		return nil
	}
	tuple := host.Tuple{Src: v.Src.AddrPort(), Dst: v.Dst.AddrPort()}
	client := tuple.Src
	if v.IsReply {
		client = tuple.Dst
	}
	for _, c := range v.Connections(client) {
		if c.Proto == uint8(v.Proto) && (v.IsReply && c.Reply == tuple || !v.IsReply && c.Original == tuple) {
			return c
		}
	}
	return nil
}

// mayLackEntry reports whether conntrack may have dropped the request because it could not make an entry for it.
func (v *Visit) mayLackEntry() bool {
	if v.IsReply || v.predicted() || v.Trace.WasRefused() || !v.firewallMayStop() {
		return false
	}
	return v.IsOuter() || v.ConntrackEntry() == nil
}

func conntrackFull(v *Visit) *End {
	if !v.mayLackEntry() || !v.ConntrackOverflowed() {
		return nil
	}
	return &End{Kind: ConntrackFull, Visit: v}
}

func noNATPort(v *Visit) *End {
	if v.IsOuter() || !v.mayLackEntry() {
		return nil
	}
	clashes, _ := v.State.Growth(host.ConntrackInsertFailed)
	for _, e := range v.Firewall().SrcRewrites() {
		if e.Certain && (clashes > 0 || v.PortsAllTaken(e)) {
			return &End{Kind: NoNATPort, Visit: v, Rule: &e}
		}
	}
	return nil
}

// PortsAllTaken reports whether other connections to the same server hold every port that a NAT rule gives out.
func (v *Visit) PortsAllTaken(e firewall.Event) bool {
	for port := int(e.Ports[0]); port <= int(e.Ports[1]); port++ {
		reply := host.Tuple{Src: e.Packet.Dst, Dst: netip.AddrPortFrom(e.To.Addr(), uint16(port))}
		holdsPort := func(c *host.Connection) bool { return c.Proto == uint8(v.Proto) && c.Reply == reply }
		if !slices.ContainsFunc(v.Connections(reply.Dst), holdsPort) {
			return false
		}
	}
	return true
}
