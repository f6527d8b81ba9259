package diagnose

import (
	"net/netip"

	"synpath/capture/packet"
	"synpath/diagnose/firewall"
)

// stopsICMP returns the rule that is certain to stop an ICMP message which a flow depends on, or nil. The message comes
// in by an interface, or is the host's own if that is "".
func (m *machine) stopsICMP(in string, from, to netip.Addr, message firewall.Packet) *firewall.Event {
	if !m.hasRules() || !from.IsValid() || !to.IsValid() {
		return nil
	}
	message.Src, message.Dst, message.Proto, message.HasICMP = netip.AddrPortFrom(from, 0), netip.AddrPortFrom(to, 0), packet.ProtoICMP, true
	if to.Is6() {
		message.Proto = packet.ProtoICMPv6
	}
	trip := firewall.Trip{Packet: message, In: in, Network: network{m}}
	if in == "" {
		trip.Entry = firewall.Sent
	}
	return certainStop(m.rules().Walk(trip))
}
