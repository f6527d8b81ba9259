package diagnose

import (
	"net/netip"

	"synpath/diagnose/firewall"
	"synpath/diagnose/routing"
)

// network answers the firewall walk's questions from a host's routes.
type network struct{ *machine }

func (n network) Route(q firewall.RouteQuery) firewall.Route {
	if q.In != "" && q.Dst.Addr().IsLinkLocalMulticast() {
		return firewall.Route{Type: firewall.Multicast}
	}
	decision := n.router().Lookup(routing.Packet{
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

func (n network) AddrType(addr netip.Addr, iface string) firewall.AddrType {
	switch n.router().AddrType(addr, iface) {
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

func (n network) Address(iface string, toward netip.Addr) netip.Addr {
	way := routing.Hop{Iface: iface}
	for _, hop := range n.router().Lookup(routing.Packet{Dst: toward}).Hops {
		if hop.Iface == iface {
			way = hop
		}
	}
	return n.router().Masquerade(way, toward)
}

func (n network) IsBridge(iface string) bool { return n.isBridge(iface) }
