package diagnose

import (
	"net/netip"
	"slices"

	"synpath/capture"
	"synpath/capture/packet"
	"synpath/correlate"
	"synpath/diagnose/firewall"
	"synpath/diagnose/routing"
)

const bridgeSNAT = "bridge-snat"

var (
	_ = onPath(rewrittenInBridge)
	_ = onLeg(atDelivery, wouldBeRewrittenInBridge)
)

// bridged is a source rewrite that happened to a packet that was not being routed.
type bridged struct {
	*story
	rewrite       *correlate.Rewrite
	before, after *correlate.Hop // the sightings around it
	on            *machine       // nil if unknown
}

func rewrittenInBridge(s *story) {
	for i := range s.path.Rewrites {
		r := &s.path.Rewrites[i]
		if !changesSource(r) || r.Hop == 0 || r.Hop == len(s.path.Hops) {
			continue
		}
		b := bridged{story: s, rewrite: r}
		if b.before, b.after = s.around(r); b.before.Dst != b.after.Dst || !b.looksBridged() {
			continue
		}
		b.claim()
	}
}

func (b bridged) claim() {
	r := b.rewrite
	if b.on = b.placeOf(r); b.on == nil {
		b.on = b.owner(r.To.Addr)
	}
	c := &claim{key: key{bridgeSNAT, b.on, r.To.Addr}, severity: Warning, rewrite: r, write: b.describe}
	if b.causedLoss() || b.causedBlock() {
		b.supersede(c)
	} else {
		b.note(c)
	}
}

// changesSource reports whether a rewrite gave the packet another source address. A name in the place of a number may be
// the same address.
func changesSource(r *correlate.Rewrite) bool {
	return r.Field == correlate.Src && r.From.Addr != r.To.Addr && r.From.Addr.IP().IsValid() == r.To.Addr.IP().IsValid()
}

// around returns the sightings on either side of a rewrite: on one host, its first and last of the packet.
func (s *story) around(r *correlate.Rewrite) (before, after *correlate.Hop) {
	hops, first, last := s.path.Hops, r.Hop-1, r.Hop
	if hops[first].Host == hops[last].Host {
		for first > 0 && sameLeg(&hops[first-1], &hops[first]) {
			first--
		}
		for last+1 < len(hops) && sameLeg(&hops[last], &hops[last+1]) {
			last++
		}
	}
	return &hops[first], &hops[last]
}

func (b bridged) looksBridged() bool {
	switch before, after := b.before, b.after; {
	case b.bridgedByMAC():
		return true
	case b.hasTTL() && before.TTL != after.TTL, before.Tunnel.Kind != packet.NoTunnel, after.Tunnel.Kind != packet.NoTunnel:
		return false
	case before.Host == after.Host:
		return b.bridgedOnHost()
	case b.rewrite.After == b.rewrite.Before:
		// Only conntrack places it.
		link := b.rewrite.After.State.Holder(b.rewrite.To.Addr.IP())
		return link != nil && link.Kind == "bridge" && b.bridgedBetweenHosts()
	}
	return b.bridgedBetweenHosts()
}

// bridgedByMAC reports whether the rewriter got the packet in a frame for another machine, and is not seen to send it on.
// The next capture may then lie behind a router.
func (b bridged) bridgedByMAC() bool {
	l, _ := b.rewriter(b.rewrite)
	return l != nil && l.entry == firewall.Bridged && l.left == nil && l.arrived.DstMAC != (packet.MAC{})
}

func (b bridged) hasTTL() bool { return b.before.HasTTL && b.after.HasTTL }

func (b bridged) oldSubnet() netip.Prefix {
	old := b.before.Src.Addr.IP()
	if subnet := b.subnetAround(old); subnet.IsValid() {
		return subnet
	}
	return likelySubnet(old)
}

// subnet returns that of the old source, if the new one is in it too, and else the zero Prefix.
func (b bridged) subnet() netip.Prefix {
	if subnet := b.oldSubnet(); subnet.Contains(b.after.Src.Addr.IP()) {
		return subnet
	}
	return netip.Prefix{}
}

// bridgedBetweenHosts tells a bridge from the firewalls, and the NAT of clouds, that route without lowering the TTL.
// Their new source is on another network, which for a bridge holds only where a guest has forwarded a pod's packet, or
// where sender and receiver are neighbours.
func (b bridged) bridgedBetweenHosts() bool {
	if !b.hasTTL() {
		return b.staysOnSubnet()
	}
	now, dst := b.after.Src.Addr.IP(), b.after.Dst.Addr.IP()
	forwarded := b.rewrite.Hop > 1 && b.path.Hops[b.rewrite.Hop-2].Host == b.before.Host
	return b.subnet().IsValid() || b.oldSubnet().Contains(dst) || forwarded && now.IsValid() && !isPublic(now) && !isPublic(dst)
}

func (b bridged) bridgedOnHost() bool {
	before, after := b.before, b.after
	if before.Dir == packet.Out || after.Dir.Received() || before.Iface == "lo" {
		return false
	}
	// A packet that is routed shows on the bridge too, between its two ports.
	portToPort := before.Dir == packet.Transit && before == &b.path.Hops[b.rewrite.Hop-1] && after == &b.path.Hops[b.rewrite.Hop]
	switch state := before.Host.State; {
	case state.Link(before.Iface) != nil:
		bridge := state.Bridge(before.Iface)
		return bridge != nil && bridge == state.Bridge(after.Iface) && (b.hasTTL() || portToPort)
	case b.hasTTL():
		return before.Dir == packet.Transit || b.subnet().IsValid()
	}
	return portToPort && before.Iface != after.Iface || before.Dir != packet.In && b.staysOnSubnet()
}

// staysOnSubnet reports whether the old source, the new one and the receiver are on one subnet, so that no router lies
// between. A later masquerade gives the receiver's address away.
func (b bridged) staysOnSubnet() bool {
	subnet := b.subnet()
	return subnet.Contains(b.after.Dst.Addr.IP()) || slices.ContainsFunc(b.path.Rewrites, func(r correlate.Rewrite) bool {
		return changesSource(&r) && r.Hop > b.rewrite.Hop && subnet.Contains(r.To.Addr.IP())
	})
}

func isPublic(addr netip.Addr) bool {
	isShared := addr.Is4() && addr.As4()[0] == 100 && addr.As4()[1]&0xc0 == 64
	return addr.IsGlobalUnicast() && !addr.IsPrivate() && !isShared
}

// causedBlock reports whether a rule stops the request that would have let the old source pass.
func (b bridged) causedBlock() bool {
	return b.end != nil && b.end.leg != nil && b.end.leg.src.Addr == b.rewrite.To.Addr && b.end.leg.wouldAdmit(b.rewrite.From.Addr.IP())
}

// causedLoss reports whether the reply died because it had to go to the new source.
func (b bridged) causedLoss() bool {
	if c := b.end; c != nil && c.leg != nil && c.leg.isReply && len(c.leg.hops) == 0 && !c.vague {
		return c.leg.dst.Addr == b.rewrite.To.Addr && (c.code == arpUnanswered || c.code == "no-route" || c.code == "rp-filter")
	}
	if b.path.Outcome != correlate.ReplyLost || b.cause == nil || len(b.path.ReplyHops) == 0 || b.path.WrongReply {
		return false
	}
	last := lastOf(b.path.ReplyHops)
	return last.Dst.Addr == b.rewrite.To.Addr && (last.Dir != packet.In || b.on == nil || last.Host == b.on.Host)
}

// wouldBeRewrittenInBridge is the same finding for a made-up packet.
func wouldBeRewrittenInBridge(l *leg) *claim {
	if !l.story.doctor || l.entry != firewall.Bridged {
		return nil
	}
	events := l.walk().SrcRewrites()
	if len(events) != 1 || !events[0].Certain {
		return nil
	}
	to := capture.AddrOf(events[0].To.Addr())
	c := l.blame(bridgeSNAT, to, func(d *draft) {
		src, dst := l.wire()
		d.summarize("%s rewrites the source %s to %s inside the bridge %s, on the way to %s.", l.Name, src.Addr, to, l.in, l.story.label(dst.Addr))
		l.story.adviseBridge(d, l, l.describeBridgeRule(d), src.Addr.IP(), dst.Addr.IP())
	})
	if l.routesReplyBack() {
		c.severity = Warning
	}
	return c
}

// routesReplyBack reports whether a host that masquerades a bridged packet also forwards the reply, which comes to it.
func (l *leg) routesReplyBack() bool {
	src, dst := l.wire()
	return l.router().Route(routing.Packet{Src: dst.Addr.IP(), Dst: src.Addr.IP(), In: l.inIface()}).Verdict == routing.Send
}
