package diagnose

import (
	"net/netip"
	"slices"

	"synpath/capture/host"
	"synpath/capture/packet"
	"synpath/correlate"
)

const netfilterDrop = "NETFILTER_DROP"

// reasonsOf lists the kernel's drop reasons that bear a finding out.
func reasonsOf(code string) []string {
	switch code {
	case "rp-filter":
		return []string{"IP_RPFILTER", "IP_LOCAL_SOURCE", "IP_INVALID_SOURCE", netfilterDrop}
	case "forwarding-off":
		return []string{"IP_INADDRERRORS"}
	case "no-route":
		return []string{"IP_INNOROUTES", "IP_OUTNOROUTES"}
	case "arp-unanswered":
		return []string{"NEIGH_FAILED", "NEIGH_QUEUEFULL"}
	case "port-closed":
		return []string{"NO_SOCKET"}
	case "tunnel-checksum":
		return []string{"UDP_CSUM", "SKB_CSUM"}
	case "mtu-blackhole":
		return []string{"PKT_TOO_BIG"}
	case "firewall-drop", "firewall-reject", "tunnel-blocked", "no-endpoints", "no-local-endpoint", "asymmetric-route":
		return []string{netfilterDrop}
	}
	return nil
}

// dropReason returns the reason that the host's kernel gave for dropping the packet, or "".
func (l *leg) dropReason() string {
	if l.State == nil || len(l.State.Drops) == 0 {
		return ""
	}
	clients := []netip.AddrPort{l.src.AddrPort()}
	if l.isReply {
		clients = []netip.AddrPort{l.dst.AddrPort(), l.conn().Original.Src}
	}
	for _, client := range clients {
		for _, drop := range l.dropsOf(l.withPingID(client)) {
			if l.isPacketOf(drop, l.withPingID(client)) {
				return drop.Reason
			}
		}
	}
	return ""
}

func (l *leg) withPingID(client netip.AddrPort) netip.AddrPort {
	if l.proto == correlate.ICMPEcho && l.story.path != nil {
		return netip.AddrPortFrom(client.Addr(), uint16(l.story.path.ID))
	}
	return client
}

func (l *leg) isPacketOf(drop *host.Drop, client netip.AddrPort) bool {
	isHandshake := drop.Proto != packet.ProtoTCP || drop.Flags&packet.SYN != 0
	return (drop.Outer.Kind != "") == l.isOuter() && (drop.Dst == client) == l.isReply && isHandshake == (l.segment == 0) &&
		(drop.Proto == uint8(l.proto) || l.proto == correlate.ICMPEcho && drop.Proto == packet.ProtoICMPv6) &&
		drop.Reason != "NOT_SPECIFIED"
}

func (m *machine) dropsOf(end netip.AddrPort) []*host.Drop {
	if m.drops == nil {
		m.drops = map[netip.AddrPort][]*host.Drop{}
		for i := range m.State.Drops {
			drop := &m.State.Drops[i]
			m.drops[drop.Src] = append(m.drops[drop.Src], drop)
			m.drops[drop.Dst] = append(m.drops[drop.Dst], drop)
		}
	}
	return m.drops[end]
}

func (l *leg) noteKernelDrop(d *draft) {
	reason := l.dropReason()
	if reason == "" {
		return
	}
	d.observe("The kernel of %s recorded the drop, with the reason %s.", l.Name, reason)
	if slices.Contains(reasonsOf(d.Code), reason) {
		d.Basis = Seen
	}
}

// observeGrowth says so if one of the host's counters rose during the capture.
func (m *machine) observeGrowth(d *draft, counter string) bool {
	rise, _ := m.State.Growth(counter)
	if rise > 0 {
		d.observe("The counter %s on %s rose by %d during the capture.", counter, m.Name, rise)
	}
	return rise > 0
}
