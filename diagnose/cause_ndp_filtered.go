package diagnose

import (
	"net/netip"

	"synpath/capture"
	"synpath/capture/packet"
	"synpath/diagnose/firewall"
)

// filteredNDP finds the rule behind a neighbour's silence. Unlike ARP, NDP meets the IP firewall, so a policy of drop
// that makes no exception for it cuts a host off.
func (l *leg) filteredNDP(target capture.Addr, question *capture.Neighbour) *claim {
	way, peer := l.wayOut(), l.story.holder(target.IP())
	if !target.IP().Is6() || way == nil {
		return nil
	}
	asker := way.Src
	if question != nil {
		asker = question.Sender.IP()
	}
	if peer != nil && peer != l.machine && l.story.mayHaveHeard(peer, target) {
		if c := l.blameNDP(peer, peer.State.Holder(target.IP()).Name, asker, solicitedNode(target.IP()), packet.ICMP6Solicitation, target); c != nil {
			return c
		}
	}
	if look := l.story.neighbours().lookups[lookupKey{l.machine, target}]; look == nil || len(look.answers) == 0 {
		return nil
	}
	return l.blameNDP(l.machine, way.Iface, target.IP(), asker, packet.ICMP6Advertisement, target)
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

func (l *leg) blameNDP(on *machine, in string, from, to netip.Addr, kind uint8, target capture.Addr) *claim {
	e := on.stopsICMP(in, from, to, firewall.Packet{ICMPType: kind, TTL: 255, Conn: firewall.Conn{Untracked: true}})
	if e == nil {
		return nil
	}
	return &claim{key: key{"firewall-drop", on, e.Rule}, severity: Error, write: func(d *draft) {
		d.Rule, d.brief = ruleOf(*e), "NDP is dropped on "+on.Name
		d.summarize("On %s, %s drops IPv6 neighbour discovery, so %s cannot find %s.", on.Name, culprit(*e), l.Name, l.story.label(target))
		d.observe("Walked through the saved rules of %s, ICMPv6 type %d meets this one on its way in by %s.", on.Name, kind, in)
		l.observeCounter(d, e.Rule)
		d.observe("So %s cannot send %s.", l.Name, l.what())
		d.advise("Accept ICMPv6 types 133 to 136 in the firewall of %s. IPv6 needs them where IPv4 has ARP, and conntrack does not track them.", on.Name)
		admit := func(kind uint8) string {
			return e.Bypass(firewall.Class{Proto: packet.ProtoICMPv6, ICMPType: kind, In: in})
		}
		d.prescribe(on, allOf(admit(packet.ICMP6Solicitation), admit(packet.ICMP6Advertisement)), "Until the rules are reloaded, admit NDP on %s.", in)
	}}
}
