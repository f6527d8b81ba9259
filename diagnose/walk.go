package diagnose

import (
	"net/netip"

	"synpath/capture"
	"synpath/capture/host"
	"synpath/capture/packet"
	"synpath/correlate"
	"synpath/diagnose/firewall"
	"synpath/diagnose/routing"
)

// walkable reports whether the host's state can say anything about the packet.
func (l *leg) walkable() bool {
	_, dst := l.wire()
	return l.State != nil && dst.Addr.IP().IsValid() && !l.misaddressed()
}

// walk returns what the host's rules do to the packet, with no assumption that they stop it.
func (l *leg) walk() *firewall.Result {
	if l.walked == nil {
		l.walked = &firewall.Result{Incomplete: true}
		if l.walkable() {
			*l.walked = l.rules().Walk(l.trip())
		}
	}
	return l.walked
}

func (l *leg) trip() firewall.Trip {
	t := firewall.Trip{Packet: l.packet(), Entry: l.entry, In: l.inIface(), Network: network{l.machine}, Seen: l.seen()}
	if l.State.Bridge(l.in) != nil {
		t.InPort = l.in
	}
	if l.left != nil && l.State.Bridge(l.left.Iface) != nil {
		t.OutPort = l.left.Iface
	}
	t.BridgeNetfilter, _ = l.State.BridgeFilters(t.In, t.Dst.Addr().Is6())
	if l.State.VirtualService(t.Proto, t.Dst) != nil || l.State.VirtualService(t.Proto, t.Conn.Original.Dst) != nil {
		if t.IPVS = t.Seen.Dst; !t.IPVS.IsValid() {
			t.IPVS = l.balancedTo(t.Packet)
		}
	}
	return t
}

// balancedTo returns the backend that IPVS noted for a packet, which alone tells of one that went no further.
func (l *leg) balancedTo(p firewall.Packet) netip.AddrPort {
	for _, c := range l.State.IPVSConns {
		if c.Proto == p.Proto && c.Client == p.Src && c.Virtual == p.Dst {
			return c.Backend
		}
	}
	return netip.AddrPort{}
}

// inIface returns the receiving interface as the IP stack sees it. Where no capture shows it, the route to the source
// tells it for a pod's packet.
func (l *leg) inIface() string {
	if l.in != "" || l.entry == firewall.Sent {
		return l.stackIface(l.in)
	}
	src, _ := l.wire()
	if hops := l.router().Lookup(routing.Packet{Dst: src.Addr.IP()}).Hops; len(hops) == 1 {
		return hops[0].Iface
	}
	return ""
}

func (l *leg) packet() firewall.Packet {
	src, dst := l.wire()
	p := firewall.Packet{Src: src.AddrPort(), Dst: dst.AddrPort(), Proto: l.wireProto()}
	if l.arrived != nil {
		p.SrcMAC = l.arrived.SrcMAC
	}
	if l.isOuter() {
		return l.outerPacket(p)
	}
	if len(l.hops) > 0 {
		p.Length = l.hops[0].Length
	} else if l.story.doctor {
		p.Length, p.TTL = 60, 62
	}
	if l.arrived != nil && l.arrived.HasTTL {
		p.TTL = l.arrived.TTL
	}
	switch {
	case l.segment > 0:
		p.TCPFlags, p.Length = packet.PSH|packet.ACK, uint16(min(l.segment, 0xffff))
	case l.proto == correlate.TCP && l.isReply:
		p.TCPFlags = packet.SYN | packet.ACK
	case l.proto == correlate.TCP:
		p.TCPFlags = packet.SYN
	case l.proto == correlate.ICMPEcho:
		p.HasICMP, p.ICMPType = true, echoType(p.Proto, l.isReply)
	}
	p.Conn = l.conn()
	return p
}

func (l *leg) outerPacket(p firewall.Packet) firewall.Packet {
	// Over UDP, each direction is a connection of its own.
	if l.isReply && p.Proto != packet.ProtoUDP {
		p.Conn = firewall.Conn{State: firewall.Established, IsReply: true}
	}
	if inner := l.previous; l.entry == firewall.Sent && inner != nil && inner.machine == l.machine {
		p.Mark, p.MarkUnknown = inner.walk().Final.Mark, inner.walk().Final.MarkUnknown
	}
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

func (l *leg) wireProto() uint8 {
	is6 := l.dst.Addr.IP().Is6()
	switch {
	case l.tunnel.Kind == packet.IPIP && is6:
		return packet.ProtoIPv6
	case l.tunnel.Kind == packet.IPIP:
		return packet.ProtoIPIP
	case l.tunnel.Kind == packet.GRE, l.tunnel.Kind == packet.ERSPAN:
		return packet.ProtoGRE
	case l.isOuter():
		return packet.ProtoUDP
	case l.proto == correlate.ICMPEcho && is6:
		return packet.ProtoICMPv6
	}
	return uint8(l.proto)
}

// seen returns what the packet is known to have done on the leg.
func (l *leg) seen() firewall.Seen {
	seen := firewall.Seen{Out: l.out}
	if l.left != nil {
		seen.Fate = firewall.Left
	}
	if l.isOuter() || l.isReply || l.story.path == nil {
		return seen
	}
	if l.left != nil {
		seen.Src, seen.Dst = l.left.Src.AddrPort(), l.left.Dst.AddrPort()
	}
	for i := range l.story.path.Rewrites {
		switch r := &l.story.path.Rewrites[i]; {
		case !l.made(r):
		case r.Field == correlate.Dst:
			seen.Dst = r.To.AddrPort()
		case r.Field == correlate.Src:
			seen.Src = r.To.AddrPort()
		}
	}
	return seen
}

// made reports whether a rewrite happened on the leg.
func (l *leg) made(r *correlate.Rewrite) bool {
	from := l.dst
	if r.Field == correlate.Src {
		from = l.src
	}
	return r.After == l.Host && r.Before == l.Host && !l.isOuter() && r.From == from
}

// conn returns what the host's conntrack makes of the packet.
func (l *leg) conn() firewall.Conn {
	if !l.isReply && l.segment == 0 {
		return firewall.Conn{}
	}
	c := firewall.Conn{State: firewall.Established, IsReply: l.isReply}
	request := l.request()
	switch tracked := l.tracking(); {
	case tracked != nil:
		c.Original, c.Reply = tracked.Original, tracked.Reply
	case l.isReply && l.untrackedBy() != nil:
		return l.strayConn()
	case request != nil:
		src, dst := request.final()
		c.Original = host.Tuple{Src: request.untranslated(request.src), Dst: request.untranslated(request.dst)}
		c.Reply = host.Tuple{Src: dst.AddrPort(), Dst: src.AddrPort()}
	case !l.seesEverything():
		c.State = firewall.UnknownState
	default:
		return l.strayConn()
	}
	if l.missedHandshake() {
		c.State = firewall.Invalid
	}
	return c
}

// untranslated undoes a rewrite that the host made ahead of its capture.
func (l *leg) untranslated(end capture.Endpoint) netip.AddrPort {
	if p := l.story.path; p != nil && len(l.hops) > 0 {
		for _, r := range p.Rewrites {
			if r.After == l.Host && r.Before == l.Host && r.Hop == l.first && r.To == end {
				return r.From.AddrPort()
			}
		}
	}
	return end.AddrPort()
}

// strayConn is what conntrack makes of a later packet whose request it never saw.
func (l *leg) strayConn() firewall.Conn {
	if l.proto == correlate.UDP {
		return firewall.Conn{}
	}
	return firewall.Conn{State: firewall.Invalid}
}

// untrackedBy returns the rule that kept the flow's request from the host's conntrack, or nil.
func (l *leg) untrackedBy() *firewall.Event {
	if request := l.request(); request != nil && request.segment == 0 && !request.isOuter() {
		if events := request.walk().Of(firewall.NoTrack); len(events) == 1 && events[0].Certain {
			return &events[0]
		}
	}
	return nil
}

// missedHandshake reports whether the client's data meets a host that saw its SYN and never the answer.
func (l *leg) missedHandshake() bool {
	if l.segment == 0 || l.isReply {
		return false
	}
	if tracked := l.tracking(); tracked != nil {
		return tracked.Unreplied
	}
	return l.seesEverything() && !crosses(l.story.path.ReplyHops, l.Host)
}

// tracking returns the flow's conntrack entry on the host, or nil.
func (l *leg) tracking() *host.Connection {
	src, dst := l.src.AddrPort(), l.dst.AddrPort()
	client := src
	if l.isReply {
		client = dst
	}
	for _, c := range l.connections(client) {
		if c.Proto == uint8(l.proto) && (l.isReply && c.Reply == host.Tuple{Src: src, Dst: dst} || !l.isReply && c.Original == host.Tuple{Src: src, Dst: dst}) {
			return c
		}
	}
	return nil
}

// request returns the request's leg on the same host, or nil.
func (l *leg) request() *leg {
	for earlier := l; earlier != nil; earlier = earlier.previous {
		if !earlier.isReply && !earlier.isOuter() && earlier.machine == l.machine {
			return earlier
		}
	}
	var found *leg
	for _, request := range l.story.requestLegs() {
		if request.machine == l.machine && (found == nil || !request.isOuter()) {
			found = request
		}
	}
	return found
}

// final returns the flow's own packet's addresses after the leg's NAT. A part that cannot be told is zero.
func (l *leg) final() (src, dst capture.Endpoint) {
	switch {
	case l.left != nil:
		return l.left.Src, l.left.Dst
	case l.isOuter() || l.walk().Incomplete:
		return l.src, l.dst
	}
	return capture.EndpointOf(l.walk().Final.Src), capture.EndpointOf(l.walk().Final.Dst)
}

// couldHaveEnded reports whether the leg can be where the packet ended: a RST or an ICMP error comes from that place.
func (l *leg) couldHaveEnded() bool {
	return l.left == nil && (!l.story.turnedAway() || l.answered() || l.answeredUnseen())
}

// answeredUnseen reports whether the ICMP error that the request drew has the address of a host that no capture shows it on.
func (l *leg) answeredUnseen() bool {
	p := l.story.path
	return len(l.hops) == 0 && p.Outcome == correlate.Rejected && p.ICMP != nil && p.ICMP.AboutOuter == l.isOuter() &&
		p.ICMP.At.Host != l.Host && l.holds(p.ICMP.From.IP())
}

// answered reports whether the RST or ICMP error that the request drew came from this host's own network stack.
func (l *leg) answered() bool {
	at := l.story.refusedAt()
	if at == nil || at.Host != l.Host || l.left != nil {
		return false
	}
	aboutOuter := l.story.path.Outcome == correlate.Rejected && l.story.path.ICMP != nil && l.story.path.ICMP.AboutOuter
	return aboutOuter == l.isOuter() && (!at.Dir.Received() || at.Iface == "lo")
}

func crosses(hops []correlate.Hop, h *capture.Host) bool {
	for i := range hops {
		if hops[i].Host == h {
			return true
		}
	}
	return false
}
