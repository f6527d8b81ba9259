package cause

import (
	"net/netip"

	"synpath/capture"
	"synpath/capture/packet"
	"synpath/correlate"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/firewall"
	"synpath/diagnose/fix"
	"synpath/diagnose/forward"
	"synpath/diagnose/topology"
	"synpath/internal/phrase"
)

// mtuBlackhole finds a connection whose large packets vanish, on a narrow link or at a rule that tests their size.
func mtuBlackhole(t *forward.Trace) *finding.Candidate {
	if v := t.End.Visit; t.End.Kind == forward.Filtered && t.Outcome() == correlate.Stalled && passesSmallPackets(v) {
		e := *t.End.Rule
		return finding.AtEnd(t, finding.MTUBlackhole, e.Rule, func(f *finding.Finding) {
			f.Summarize("On %s, %s %s %s.", v.Name, describe.RuleName(e), describe.Stops(e), describe.Packet(v))
			describe.Stop(f, t)
			f.AddEvidence("It stops a packet of %d bytes and passes small ones, so the connection opens and then stalls.",
				v.Segment)
			fix.Unblock(f, v, e)
		})
	}
	if t.End.Kind != forward.TooLarge {
		return nil
	}
	c := finding.AtEnd(t, finding.MTUBlackhole, nil, func(f *finding.Finding) { describeBlackhole(f, t) })
	if icmp := t.Path.ICMP; icmp != nil && icmp.MTU > 0 && icmp.At.Dir == packet.Out {
		c.On = t.At(icmp.At)
	} else if at := t.Path.Stall.Reached; at != nil {
		c.On = t.At(at)
	}
	return c
}

func passesSmallPackets(v *forward.Visit) bool {
	return len(v.Carrying(forward.SmallPacket, len(v.Hops)-1).Firewall().Stops()) == 0
}

func describeBlackhole(f *finding.Finding, t *forward.Trace) {
	stall, icmp := t.Path.Stall, t.Path.ICMP
	f.SetBrief("too large for the path")
	describe.Stall(f, t)
	if stall.SmallPass || stall.Passed > 0 {
		f.AddEvidence("Smaller packets in the same direction got through.")
	}
	fits := narrowestMTU(f, t)
	if icmp != nil && icmp.MTU > 0 {
		if f.Basis, fits = forward.Seen, int(icmp.MTU); icmp.AboutOuter {
			fits -= t.TunnelOverhead()
		}
		f.Summarize("The path carries only %d bytes, and the sender keeps resending larger packets, so %s stalls.",
			icmp.MTU, describe.Flow(t))
		f.AddEvidence("%s sends %s, first seen on %s, and the sender does not act on it.",
			describe.Addr(t.Network, icmp.From), describe.ICMP(icmp), icmp.At.Host.Name)
		f.AddAdvice("Check that the sender accepts those ICMP errors, in its firewall and on the way to it, "+
			"or lower its MTU to %d.", fits)
		admitTooBig(f, t)
	} else {
		f.Summarize("Large packets vanish where small ones pass, so %s stalls: "+
			"a link on the way has a smaller MTU than its ends assume.",
			describe.Flow(t))
		fix.OverlayMTU(f, t)
		sendTooBig(f, t.End.Visit)
	}
	clampMSS(f, t, fits)
}

// narrowestMTU names the saved route or link that is too narrow for the segment, and returns what it carries, or 0.
func narrowestMTU(f *finding.Finding, t *forward.Trace) (fits int) {
	if v := t.End.Visit; v != nil {
		if route := v.Route().Route; route != nil && route.MTU > 0 && route.MTU < v.Segment {
			f.AddEvidence("%s forwards it by the route %q.", v.Name, route)
			return route.MTU
		}
	}
	var at *capture.Point
	stall := t.Path.Stall
	for _, hop := range t.Path.Hops {
		link := t.At(hop.Point).State.Link(hop.Iface)
		if link == nil || link.MTU == 0 {
			continue
		}
		room := link.MTU
		if hop.Tunnel.Kind != packet.NoTunnel {
			room -= t.TunnelOverhead()
		}
		missedHere := stall.Missed != nil && stall.Missed.Host == hop.Host && stall.Missed.Iface == hop.Iface
		if room < stall.Size+stall.Overhead && (at == nil || room < fits || room == fits && missedHere) {
			at, fits = hop.Point, room
		}
	}
	// A segment that offload has yet to cut up is larger than every link.
	if mss := int(t.Path.Hops[0].MSS); at == nil || mss > 0 && fits >= mss+headersOf(netip.IPv4Unspecified()) {
		return 0
	}
	f.AddEvidence("%s of %s has an MTU of %d.", at.Iface, at.Host.Name, t.At(at).State.Link(at.Iface).MTU)
	return fits
}

// headersOf returns the bytes of the IP and TCP headers, without options, for the IP version of an address.
func headersOf(version netip.Addr) int { return forward.Overhead(packet.IPIP, version) + 20 }

// admitTooBig names the rule that keeps the ICMP errors from the sender, on its own host or on one between.
func admitTooBig(f *finding.Finding, t *forward.Trace) {
	icmp, visits := t.Path.ICMP, t.Request
	if t.Path.Stall.FromServer {
		visits = t.Reply
	}
	message := firewall.Packet{ICMPType: icmp.Type, ICMPCode: icmp.Code, Conn: firewall.Conn{State: firewall.Related}}
	for _, v := range visits {
		if v.Host == icmp.At.Host && icmp.At.Dir == packet.Out {
			return
		}
		if v.IsOuter() || v.Out == "" || v.Entry == firewall.Bridged {
			continue
		}
		if e := forward.StopsICMP(v.Namespace, v.Out, icmp.From.IP(), v.Source(), message); e != nil {
			f.AddEvidence("On %s, %s stops those errors.", v.Name, describe.RuleName(*e))
			admitICMP(f, v, *e, message)
			return
		}
	}
}

// sendTooBig names the rule that keeps a router from telling the sender that the segment does not fit. The visit may be nil.
func sendTooBig(f *finding.Finding, v *forward.Visit) {
	if v == nil || v.WayOut() == nil {
		return
	}
	back := v.WaysTo(v.Source())
	if mtu := v.WayOut().MTU; len(back) != 1 || mtu == 0 || mtu >= v.Segment {
		return
	}
	message := firewall.Packet{ICMPType: packet.ICMPUnreachable, ICMPCode: packet.ICMPNeedsFragmentation}
	if message.Conn.State = firewall.Related; v.Source().Is6() {
		message.ICMPType, message.ICMPCode = packet.ICMP6TooBig, 0
	}
	if e := forward.StopsICMP(v.Namespace, "", back[0].Src, v.Source(), message); e != nil {
		f.AddEvidence("%s would tell the sender so by ICMP, but %s stops that error.", v.Name, describe.RuleName(*e))
		admitICMP(f, v, *e, message)
	}
}

func admitICMP(f *finding.Finding, v *forward.Visit, e firewall.Event, message firewall.Packet) {
	class, router := e.Class(), e.Packet.Src.Addr()
	class.ICMPType, f.Rule = message.ICMPType, describe.Rule(e)
	admit := fix.Bypass(v.Namespace, e, class)
	// The sender makes its segments smaller once the error gets past every host on the way back to it.
	admit.Proof = func(n *topology.Network) bool {
		direction := v.Trace.Request
		if v.IsReply {
			direction = v.Trace.Reply
		}
		for _, hop := range direction {
			isRouter, in := hop.Holds(router), hop.Out
			if isRouter {
				in = ""
			}
			if (isRouter || in != "") && forward.StopsICMP(n.Same(hop.Namespace), in, router, hop.Source(), message) != nil {
				return false
			}
			if isRouter {
				break
			}
		}
		return true
	}
	f.AddFix(admit, "Until the rules are reloaded, admit the ICMP errors from %s.", router)
}

// clampMSS lowers the MSS in the handshake packet that the stalled sender goes by.
func clampMSS(f *finding.Finding, t *forward.Trace, fits int) {
	visits, side := t.Reply, phrase.Word("-s")
	if t.Path.Stall.FromServer {
		visits, side = t.Request, "-d"
	}
	if len(visits) == 0 || visits[0].IsOuter() {
		return
	}
	v := visits[0]
	server := v.Src.Addr.IP()
	if _, dst := v.Final(); !v.IsReply {
		server = dst.Addr.IP()
	}
	if !server.IsValid() {
		return
	}
	why := phrase.F("to fit %d bytes", fits)
	if fits == 0 {
		fits, why = forward.SafeMTU-t.TunnelOverhead(), phrase.F("to a size that nearly every path carries")
	}
	rule := phrase.Command("%s %s -p tcp --tcp-flags SYN,RST SYN -j TCPMSS --set-mss %d", side, server, fits-headersOf(server))
	f.AddFix(fix.Postrouting(v.Namespace, server, "mangle", rule),
		"Until the rules are reloaded, hold new connections' segments %s.", why)
}
