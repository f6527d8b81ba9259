package forward

import (
	"net/netip"

	"synpath/diagnose/firewall"
	"synpath/diagnose/routing"
	"synpath/diagnose/topology"
)

// routes answers the questions of the firewall walk from the routes of a namespace.
type routes struct{ *topology.Namespace }

func (n routes) Route(q firewall.RouteQuery) firewall.Route {
	if q.In != "" && q.Dst.Addr().IsLinkLocalMulticast() {
		return firewall.Route{Type: firewall.Multicast}
	}
	decision := n.Router().Lookup(routing.Packet{
		Src: q.Src.Addr(), Dst: q.Dst.Addr(), In: q.In, Proto: q.Proto, SrcPort: q.Src.Port(), DstPort: q.Dst.Port(),
		Mark: q.Mark, MarkKnown: routing.WholeMark,
	})
	var route firewall.Route
	switch decision.Verdict {
	case routing.Send:
		route.Type = firewall.Unicast
	case routing.Local:
		route.Type = firewall.Local
	case routing.Broadcast:
		route.Type = firewall.Broadcast
	case routing.NoRoute, routing.Unreachable:
		route.Type = firewall.Unreachable
	case routing.Prohibit:
		route.Type = firewall.Prohibit
	case routing.Blackhole:
		route.Type = firewall.Blackhole
	}
	for _, hop := range decision.Hops {
		route.Ifaces = append(route.Ifaces, hop.Iface)
	}
	return route
}

func (n routes) AddrType(addr netip.Addr, iface string) firewall.AddrType {
	switch n.Router().AddrType(addr, iface) {
	case "local":
		return firewall.Local
	case "unicast":
		return firewall.Unicast
	case "broadcast":
		return firewall.Broadcast
	case "anycast":
		return firewall.Anycast
	case "multicast":
		return firewall.Multicast
	}
	return firewall.UnknownType
}

func (n routes) Address(iface string, toward netip.Addr) netip.Addr {
	way := routing.Hop{Iface: iface}
	for _, hop := range n.WaysTo(toward) {
		if hop.Iface == iface {
			way = hop
		}
	}
	return n.Router().Masquerade(way, toward)
}
