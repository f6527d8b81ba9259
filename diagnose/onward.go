package diagnose

import (
	"net/netip"
	"slices"

	"synpath/capture"
	"synpath/capture/host"
	"synpath/capture/packet"
	"synpath/correlate"
	"synpath/diagnose/firewall"
	"synpath/diagnose/routing"
)

const dnsPort = 53

// onward returns the leg that the saved state says comes next. It returns nil if that cannot be told, or if a capture
// would have shown the packet there and did not.
func (l *leg) onward() *leg {
	if !l.walkable() {
		return nil
	}
	if l.entry == firewall.Bridged {
		return l.acrossBridge()
	}
	if l.left == nil && l.route().Verdict == routing.Local {
		if l.isOuter() {
			return l.unwrapped()
		}
		return l.localReply()
	}
	if l.headsForPod() && l.story.holder(l.nextHop()) == nil {
		return l.podReply()
	}
	way := l.wayOut()
	if way == nil || l.left == nil && l.wouldShow(way.Iface) {
		return nil
	}
	if link := l.State.Link(way.Iface); link != nil && link.Tunnel != nil && !l.isOuter() {
		return l.wrapped(link)
	}
	return l.onWire(l)
}

// wouldShow reports whether the host's capture would hold the leg's packet on an interface.
func (l *leg) wouldShow(iface string) bool {
	hidden := l.isOuter() && l.story.Run == nil && l.lastSeen() != nil && l.lastSeen().Tunnel.Kind == packet.NoTunnel && !l.seesTunnels()
	return l.wouldSee(iface) && !hidden && !l.leftFollowedPorts()
}

// leftFollowedPorts reports whether NAT gave a DNS query a port on which it is not known for one, and so not seen again.
func (l *leg) leftFollowedPorts() bool {
	p := l.story.path
	return p != nil && p.Proto == correlate.UDP && !l.isReply && lastOf(p.Hops).Dst.Port == dnsPort && l.story.server().Port != dnsPort
}

// next returns a leg on a host for the packet as it ends this one, or nil if its addresses cannot be told.
func (l *leg) next(on *machine, entry firewall.Entry, in string) *leg {
	src, dst := l.final()
	if src.Addr == 0 || dst.Addr == 0 {
		return nil
	}
	return &leg{
		machine: on, story: l.story, previous: l, isReply: l.isReply, segment: l.segment,
		proto: l.proto, src: src, dst: dst, tunnel: l.tunnel, entry: entry, in: in,
	}
}

// receivingTunnel returns the device that takes an outer packet, or nil.
func (l *leg) receivingTunnel() *host.Link {
	for i, link := range l.State.Links {
		t := link.Tunnel
		if t != nil && !link.Down && t.Kind == l.tunnel.Kind && t.Port == l.tunnel.Port && (t.External || t.VNI == l.tunnel.VNI) {
			return &l.State.Links[i]
		}
	}
	return nil
}

func (l *leg) unwrapped() *leg {
	device := l.receivingTunnel()
	if device == nil || l.wouldSee(device.Name) || device.Master != "" {
		return nil
	}
	inner := l.next(l.machine, firewall.Received, device.Name)
	if inner != nil {
		inner.tunnel = capture.Tunnel{}
	}
	return inner
}

func (l *leg) wrapped(device *host.Link) *leg {
	t := device.Tunnel
	remote := l.tunnelEnd(t)
	ways := l.router().Lookup(routing.Packet{Dst: remote}).Hops
	local := t.Local
	if !local.IsValid() && len(ways) > 0 {
		local = ways[0].Src
	}
	outer := l.next(l.machine, firewall.Sent, "")
	if outer == nil || !remote.IsValid() || !local.IsValid() {
		return nil
	}
	outer.tunnel = capture.Tunnel{Kind: t.Kind, Port: t.Port, VNI: t.VNI, Src: capture.AddrOf(local), Dst: capture.AddrOf(remote)}
	return outer
}

// tunnelEnd returns the far end of the tunnel that the packet is sent into, or an invalid address.
func (l *leg) tunnelEnd(t *host.Tunnel) netip.Addr {
	next := l.nextHop()
	switch {
	case t.Remote.IsValid():
		return t.Remote
	case t.Kind == packet.IPIP:
		return next
	}
	if wrapper := l.requestWrapper(); wrapper != nil {
		return wrapper.tunnel.Src.IP()
	}
	if peer := l.story.holder(next); peer != nil {
		if far := peer.State.Holder(next).Tunnel; far != nil && far.Local.IsValid() {
			return far.Local
		}
	}
	if node := l.story.nodeOfPod(l.routedTo()[0].Addr()); node != nil && len(node.Addrs) > 0 {
		return node.Addrs[0]
	}
	return netip.Addr{}
}

// requestWrapper returns the leg of the outer packet that brought the request, if the reply goes back into the same
// tunnel device, or nil.
func (l *leg) requestWrapper() *leg {
	if !l.isReply {
		return nil
	}
	request, out := l.request(), l.out
	if way := l.wayOut(); out == "" && way != nil {
		out = way.Iface
	}
	if request == nil || out == "" || request.in != out || request.previous == nil || !request.previous.isOuter() || request.previous.machine != l.machine {
		return nil
	}
	return request.previous
}

// localReply returns the leg of the reply that the host makes: its socket's, or a closed TCP port's reset.
func (l *leg) localReply() *leg {
	if l.entry == firewall.Sent {
		return nil
	}
	if listener, _ := l.State.Listening(uint8(l.proto), l.routedTo()[0]); listener == nil && l.proto == correlate.UDP {
		return nil
	}
	return l.unseenReply(firewall.Sent, "")
}

// podReply returns the leg of the reply that a pod would send back through its node.
func (l *leg) podReply() *leg { return l.unseenReply(firewall.Received, l.wayOut().Iface) }

func (l *leg) unseenReply(entry firewall.Entry, in string) *leg {
	if l.isReply || l.segment > 0 || l.story.turnedAway() || l.story.doctor {
		return nil
	}
	reply := l.next(l.machine, entry, in)
	if reply != nil {
		reply.isReply, reply.src, reply.dst = true, reply.dst, reply.src
	}
	return reply
}

// onWire returns the packet's next leg on the way to the neighbour that a sender has handed it to: on a hypervisor that
// lies between and was not captured, or on the neighbour.
func (l *leg) onWire(sender *leg) *leg {
	neighbour := sender.nextHop()
	between := l.story.hypervisorsBetween(sender.machine, neighbour)
	passed := slices.IndexFunc(between, func(h hypervisor) bool { return h.machine == l.machine })
	for _, h := range between[passed+1:] {
		if !h.seesEverything() {
			return l.next(h.machine, firewall.Bridged, h.bridge.Name)
		}
	}
	return l.toNeighbour(neighbour)
}

func (l *leg) acrossBridge() *leg {
	sender := l.previous
	for sender != nil && sender.entry == firewall.Bridged {
		sender = sender.previous
	}
	if sender == nil || l.left == nil && l.seesEverything() {
		return nil
	}
	if l.isOuter() && !sender.isOuter() { // the sender's next hop is one inside the overlay
		return l.toNeighbour(l.tunnel.Dst.IP())
	}
	return l.onWire(sender)
}

func (l *leg) toNeighbour(neighbour netip.Addr) *leg {
	peer := l.story.holder(neighbour)
	if peer == nil || peer == l.machine {
		return nil
	}
	iface := peer.State.Holder(neighbour).Name
	if next := l.next(peer, firewall.Received, iface); next != nil && !next.wouldShow(iface) {
		return next
	}
	return nil
}

// source returns the address that the packet comes from, as the host sees it.
func (l *leg) source() netip.Addr {
	src, _ := l.wire()
	return src.Addr.IP()
}

// senderAddress returns the address, on the link that the packet came in by, of the host that sent it there. It is
// invalid if that host is unknown.
func (l *leg) senderAddress() netip.Addr {
	link := l.State.Link(l.inIface())
	for earlier := l.previous; earlier != nil && link != nil; earlier = earlier.previous {
		if earlier.machine == l.machine || earlier.entry == firewall.Bridged {
			continue
		}
		if out := earlier.State.Link(earlier.out); out != nil {
			for _, theirs := range out.Addrs {
				if near, _ := l.subnetOf(theirs.Addr()); near == link && theirs.Addr().Is4() == l.source().Is4() && theirs.Addr().IsGlobalUnicast() {
					return theirs.Addr()
				}
			}
		}
		break
	}
	return netip.Addr{}
}
