package diagnose

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"synpath/capture"
	"synpath/capture/packet"
	"synpath/correlate"
	"synpath/diagnose/firewall"
	"synpath/diagnose/routing"
)

var _ = onFlow(stalled)

const (
	mtuBlackhole = "mtu-blackhole"
	// No link in use is too narrow for a packet below smallPacket. Nearly all carry safeMTU, IPv6's minimum.
	smallPacket, safeMTU = 576, 1280
)

// stalled explains a connection whose data stopped getting through.
func stalled(s *story) *claim {
	stall := s.path.Stall
	if s.path.Outcome != correlate.Stalled || stall == nil {
		return nil
	}
	l := s.stalledLeg()
	tooBig := s.path.ICMP != nil && s.path.ICMP.MTU > 0
	if l != nil && !tooBig {
		if c := l.ask(atNamedRule, atRouting); c != nil {
			return l.blameSize(c)
		}
	}
	size := stall.Size + stall.Overhead
	if !tooBig && (stall.Passed >= stall.Size || size <= smallPacket || !stall.SmallPass && size <= safeMTU) {
		return unexplainedStall(s)
	}
	var on *machine
	if tooBig && !s.path.ICMP.At.Dir.Received() && s.path.ICMP.At.Dir != packet.NoDirection {
		on = s.machines[s.path.ICMP.At.Host.Index]
	} else if stall.Reached != nil {
		on = s.machines[stall.Reached.Host.Index]
	}
	return &claim{key: key{code: mtuBlackhole, on: on}, severity: Error, write: s.describeBlackhole}
}

// blameSize turns a claim against a rule into a black hole, if the rule lets a small segment pass.
func (l *leg) blameSize(c *claim) *claim {
	small := *l
	small.segment, small.walked = smallPacket, nil
	if len(small.walk().Stops()) > 0 {
		return c
	}
	c.code = mtuBlackhole
	c.also(func(d *draft) {
		d.observe("It stops a packet of %d bytes and passes small ones, so the connection opens and then stalls.", l.segment)
	})
	return c
}

// stalledLeg returns the leg on which the resent segment was last seen, or nil.
func (s *story) stalledLeg() *leg {
	stall, legs := s.path.Stall, s.requestLegs()
	if stall.Reached == nil {
		return nil
	}
	reached := *stall.Reached
	if stall.FromServer { // The place is one of the request's, which the server's data passes the other way.
		legs = s.replyLegs()
		if reached.Dir == packet.Out {
			reached.Dir = packet.In
		} else if reached.Dir.Received() {
			reached.Dir = packet.Out
		}
	}
	for _, l := range legs {
		at := slices.IndexFunc(l.hops, func(hop correlate.Hop) bool { return samePlace(hop.Point, &reached) })
		if at < 0 || l.isOuter() || l.arrived == nil || reached.Dir == packet.Out && reached.Iface != l.in {
			continue
		}
		if reached.Dir == packet.Out { // Segments are counted by interface, so on one arm, in and out look alike.
			at = 0
		}
		return l.carrying(stall.Size+stall.Overhead, at)
	}
	return nil
}

func samePlace(a, b *capture.Point) bool {
	return a.Host == b.Host && a.Iface == b.Iface && a.Dir.Received() == b.Dir.Received() && a.Tunnel.Kind == b.Tunnel.Kind
}

func (s *story) observeStall(d *draft) {
	stall, sender := s.path.Stall, "client"
	if stall.FromServer {
		sender = "server"
	}
	d.observe("The %s resent a segment of %d bytes %s, and it was never acknowledged.", sender, stall.Size, plural(stall.Resends, "time"))
	switch {
	case stall.Reached != nil && stall.Missed != nil:
		d.observe("It reached %s, and not %s.", place(stall.Reached), place(stall.Missed))
	case stall.Reached != nil:
		d.observe("It was last seen at %s.", place(stall.Reached))
	}
}

func (s *story) describeBlackhole(d *draft) {
	stall, icmp := s.path.Stall, s.path.ICMP
	d.brief = "too large for the path"
	s.observeStall(d)
	if stall.SmallPass || stall.Passed > 0 {
		d.observe("Smaller packets in the same direction got through.")
	}
	fits := s.observeNarrowRoute(d)
	if fits == 0 {
		fits = s.observeNarrowLink(d)
	}
	if icmp != nil && icmp.MTU > 0 {
		d.Basis, fits = Seen, int(icmp.MTU)
		if icmp.AboutOuter {
			fits -= s.tunnelOverhead()
		}
		d.summarize("The path carries only %d bytes, and the sender keeps resending larger packets, so %s stalls.", icmp.MTU, s.title())
		d.observe("%s sends %s, first seen on %s, and the sender does not act on it.", s.label(icmp.From), ICMPName(icmp), icmp.At.Host.Name)
		d.advise("See that the sender accepts those ICMP errors, in its firewall and on the way to it, or lower its MTU to %d.", fits)
		s.adviseAdmitTooBig(d)
	} else {
		d.summarize("Large packets vanish where small ones pass, so %s stalls: a link on the way has a smaller MTU than its ends assume.", s.title())
		s.adviseOnMTU(d)
		s.adviseSendTooBig(d)
	}
	s.adviseClamp(d, fits)
}

func (s *story) adviseOnMTU(d *draft) {
	if overhead := s.tunnelOverhead(); overhead > 0 {
		d.advise("Set the MTU of the pods or guests on the overlay to %d bytes less than the narrowest link between the nodes carries, or raise that link's MTU.", overhead)
	} else {
		d.advise("Give every link on the path the same MTU, and let the ICMP errors through that say a packet is too big.")
	}
}

func overheadOf(kind packet.TunnelKind, outer netip.Addr) int {
	header := map[packet.TunnelKind]int{packet.VXLAN: 30, packet.Geneve: 30, packet.GRE: 4}[kind]
	if outer.Is6() {
		return 40 + header
	}
	return 20 + header
}

func (s *story) tunnelOverhead() int {
	for _, hop := range s.path.Hops {
		if hop.Tunnel.Kind != packet.NoTunnel {
			return overheadOf(hop.Tunnel.Kind, hop.Tunnel.Dst.IP())
		}
	}
	return 0
}

// observeNarrowRoute names the route whose own MTU stops the segment, and returns that, or 0.
func (s *story) observeNarrowRoute(d *draft) int {
	l := s.stalledLeg()
	if l == nil {
		return 0
	}
	route := l.route().Route
	if route == nil || route.MTU == 0 || route.MTU >= l.segment {
		return 0
	}
	d.observe("%s forwards it by the route %q.", l.Name, route)
	return route.MTU
}

// observeNarrowLink names the saved link on the path that is too narrow for the segment, and returns what it carries, or 0.
func (s *story) observeNarrowLink(d *draft) (fits int) {
	var at *correlate.Hop
	size := s.path.Stall.Size + s.path.Stall.Overhead
	for i, hop := range s.path.Hops {
		if link := hop.Host.State.Link(hop.Iface); link != nil && link.MTU > 0 {
			room := link.MTU
			if hop.Tunnel.Kind != packet.NoTunnel {
				room -= s.tunnelOverhead()
			}
			if room < size && (at == nil || room < fits || room == fits && s.missedAt(hop.Point)) {
				at, fits = &s.path.Hops[i], room
			}
		}
	}
	// A segment that offload has yet to cut up is larger than every link.
	if at == nil || fits >= int(s.path.Hops[0].MSS)+40 && s.path.Hops[0].MSS > 0 {
		return 0
	}
	d.observe("%s of %s has an MTU of %d.", at.Iface, at.Host.Name, at.Host.State.Link(at.Iface).MTU)
	return fits
}

func (s *story) missedAt(at *capture.Point) bool {
	missed := s.path.Stall.Missed
	return missed != nil && missed.Host == at.Host && missed.Iface == at.Iface
}

// adviseAdmitTooBig names the rule that keeps those errors from the sender, on its own host or on one between.
func (s *story) adviseAdmitTooBig(d *draft) {
	icmp, legs := s.path.ICMP, s.requestLegs()
	if s.path.Stall.FromServer {
		legs = s.replyLegs()
	}
	message := firewall.Packet{ICMPType: icmp.Type, ICMPCode: icmp.Code, Conn: firewall.Conn{State: firewall.Related}}
	for _, l := range legs {
		if l.Host == icmp.At.Host && !icmp.At.Dir.Received() && icmp.At.Dir != packet.NoDirection {
			return
		}
		if l.isOuter() || l.out == "" || l.entry == firewall.Bridged {
			continue
		}
		if e := l.stopsICMP(l.out, icmp.From.IP(), l.source(), message); e != nil {
			d.observe("On %s, %s stops those errors.", l.Name, culprit(*e))
			l.adviseAdmitICMP(d, *e, icmp.Type)
			return
		}
	}
}

// adviseSendTooBig names the rule that keeps a router from telling the sender that the segment does not fit.
func (s *story) adviseSendTooBig(d *draft) {
	l := s.stalledLeg()
	if l == nil || l.wayOut() == nil {
		return
	}
	link, route := l.State.Link(l.wayOut().Iface), l.route().Route
	back := l.router().Lookup(routing.Packet{Dst: l.source()}).Hops
	if link == nil || route == nil || len(back) != 1 || cmp.Or(route.MTU, link.MTU) >= l.segment {
		return
	}
	message := firewall.Packet{ICMPType: packet.ICMPUnreachable, ICMPCode: packet.ICMPNeedsFragmentation, Conn: firewall.Conn{State: firewall.Related}}
	if l.source().Is6() {
		message.ICMPType, message.ICMPCode = packet.ICMP6TooBig, 0
	}
	if e := l.stopsICMP("", back[0].Src, l.source(), message); e != nil {
		d.observe("%s would tell the sender so by ICMP, but %s stops that error.", l.Name, culprit(*e))
		l.adviseAdmitICMP(d, *e, message.ICMPType)
	}
}

func (m *machine) adviseAdmitICMP(d *draft, e firewall.Event, icmpType uint8) {
	class := e.Class()
	class.ICMPType, d.Rule = icmpType, ruleOf(e)
	d.prescribe(m, e.Bypass(class), "Until the rules are reloaded, admit them from %s.", e.Packet.Src.Addr())
}

// adviseClamp lowers the MSS in the handshake packet that the stalled sender goes by.
func (s *story) adviseClamp(d *draft, fits int) {
	legs, side := s.replyLegs(), "-s"
	if s.path.Stall.FromServer {
		legs, side = s.requestLegs(), "-d"
	}
	if len(legs) == 0 || legs[0].isOuter() {
		return
	}
	l := legs[0]
	server, _ := l.wire()
	if !l.isReply {
		_, server = l.final()
	}
	if !server.Addr.IP().IsValid() {
		return
	}
	why := fmt.Sprintf("to fit %d bytes", fits)
	if fits == 0 {
		fits, why = safeMTU-s.tunnelOverhead(), "to a size that nearly every path carries"
	}
	mss := fits - overheadOf(packet.IPIP, server.Addr.IP()) - 20
	d.prescribe(l.machine, shell(iptables(server.Addr.IP())+" -t mangle -I POSTROUTING", side, server.Addr)+
		fmt.Sprintf(" -p tcp --tcp-flags SYN,RST SYN -j TCPMSS --set-mss %d", mss), "Until the rules are reloaded, hold new connections' segments %s.", why)
}
