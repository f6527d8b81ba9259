package diagnose

import (
	"net/netip"

	"synpath/capture"
	"synpath/capture/packet"
	"synpath/diagnose/firewall"
	"synpath/diagnose/routing"
)

// filteredNDP finds the rule behind a neighbour's silence, or returns nil. Unlike ARP, NDP meets the IP firewall, so a
// policy of drop that makes no exception for it cuts a host off. The question may be nil.
func (a *atlas) filteredNDP(asker *machine, target capture.Addr, question *capture.Neighbour) *claim {
	ip := target.IP()
	if !ip.Is6() {
		return nil
	}
	var way routing.Hop
	if hops := asker.router().Lookup(routing.Packet{Dst: ip}).Hops; len(hops) == 1 {
		way = hops[0]
	}
	if question != nil {
		way.Src = question.Sender.IP()
	}
	if peer := a.holder(ip); peer != nil && peer != asker && a.mayHaveHeard(peer, target) {
		if e := peer.stopsNDP(peer.State.Holder(ip).Name, way.Src, solicitedNode(ip), packet.ICMP6Solicitation); e != nil {
			return a.blameNDP(peer, asker, target, "question", *e)
		}
	}
	look := a.neighbours().lookups[lookupKey{asker, target}]
	if way.Iface != "" && (look != nil && len(look.answers) > 0 || !asker.wouldSee(way.Iface)) {
		if e := asker.stopsNDP(way.Iface, ip, way.Src, packet.ICMP6Advertisement); e != nil {
			return a.blameNDP(asker, asker, target, "answer", *e)
		}
	}
	return nil
}

func (m *machine) stopsNDP(in string, from, to netip.Addr, kind uint8) *firewall.Event {
	return m.stopsICMP(in, from, to, firewall.Packet{ICMPType: kind, TTL: 255, Conn: firewall.Conn{Untracked: true}})
}

// mayHaveHeard reports whether a host's capture leaves it open that it was asked for an address and did not answer.
func (a *atlas) mayHaveHeard(m *machine, target capture.Addr) bool {
	if look := a.neighbours().lookups[lookupKey{m, target}]; look != nil {
		return len(look.answers) == 0
	}
	return !m.seesEverything() || !a.neighbours().heard[m]
}

func solicitedNode(addr netip.Addr) netip.Addr {
	group, own := netip.MustParseAddr("ff02::1:ff00:0").As16(), addr.As16()
	copy(group[13:], own[13:])
	return netip.AddrFrom16(group)
}

func (a *atlas) blameNDP(on, asker *machine, target capture.Addr, message string, e firewall.Event) *claim {
	return &claim{key: key{"firewall-drop", on, e.Rule}, severity: Error, write: func(d *draft) {
		in := e.Packet.In
		d.Rule, d.brief = ruleOf(e), "NDP is dropped on "+on.Name
		d.summarize("On %s, %s drops IPv6 neighbour discovery, so %s cannot find %s.", on.Name, culprit(e), asker.Name, a.label(target))
		d.observe("Walked through the saved rules of %s, the NDP %s meets this one on its way in by %s.", on.Name, message, in)
		d.advise("Accept ICMPv6 types 133 to 136 in the firewall of %s. IPv6 needs them where IPv4 has ARP, and conntrack does not track them.", on.Name)
		admit := func(kind uint8) string {
			return e.Bypass(firewall.Class{Proto: packet.ProtoICMPv6, ICMPType: kind, In: in})
		}
		d.prescribe(on, allOf(admit(packet.ICMP6Solicitation), admit(packet.ICMP6Advertisement)), "Until the rules are reloaded, admit NDP on %s.", in)
	}}
}
