package forward

import (
	"net/netip"

	"synpath/diagnose/firewall"
	"synpath/diagnose/topology"
)

// ProtoVRRP is the IP protocol with which routers agree on who holds a shared address.
const ProtoVRRP = 112

// StopsVRRP returns the rule that keeps a host from hearing a neighbour's VRRP about a shared address, or nil.
func StopsVRRP(on, from topology.Port, shared netip.Addr) *firewall.Event {
	const vrrpTTL = 255
	group := netip.MustParseAddr("224.0.0.18")
	for _, own := range from.Link.Addrs {
		if src := own.Addr(); on.HasRules() && shared.Is4() && src.Is4() && src != shared {
			p := firewall.Packet{Src: netip.AddrPortFrom(src, 0), Dst: netip.AddrPortFrom(group, 0), Proto: ProtoVRRP,
				TTL: vrrpTTL}
			return CertainStop(on.Rules().Walk(firewall.Trip{Packet: p, In: on.Link.Name,
				Network: multicastIn{routes{on.Namespace}}}))
		}
	}
	return nil
}

// multicastIn is the routing of a host that has joined the packet's group.
type multicastIn struct{ firewall.Network }

func (multicastIn) Route(firewall.RouteQuery) firewall.Route {
	return firewall.Route{Type: firewall.Multicast}
}
