package firewall

import (
	"net/netip"
	"slices"
)

const loopback = "lo"

func (w *walker) addrType(addr netip.Addr, iface string) AddrType {
	switch {
	case addr.IsMulticast():
		return Multicast
	case addr.IsLoopback() && iface == "":
		return Local
	case !addr.IsValid() || w.Network == nil:
		return UnknownType
	}
	return w.Network.AddrType(addr, iface)
}

func (w *walker) route(q RouteQuery) Route {
	if !q.Dst.Addr().IsValid() || w.Network == nil {
		return Route{}
	}
	q.Proto = w.Proto
	return w.Network.Route(q)
}

func (w *walker) isBridge(iface string) truth {
	switch {
	case iface == loopback:
		return no
	case iface == "" || w.Network == nil:
		return maybe
	}
	return truthOf(w.Network.IsBridge(iface))
}

// fibQuery is a rule's question to the routing table: iptables' addrtype and rpfilter, or nftables' fib.
type fibQuery struct {
	ofDst, withMark bool
	onIn, onOut     bool // the answer is limited to that interface
}

func (q fibQuery) iface(w *walker, s *packetState) (name string, known bool) {
	switch {
	case q.onIn:
		name = w.inIface(s)
	case q.onOut:
		name = w.outIface(s)
	default:
		return "", true
	}
	if name == noIface {
		return "", true
	}
	return name, name != ""
}

func (q fibQuery) ends(s *packetState) (subject, other netip.AddrPort) {
	if q.ofDst {
		return s.dst, s.src
	}
	return s.src, s.dst
}

func (q fibQuery) addrType(w *walker, s *packetState) fieldValue {
	subject, _ := q.ends(s)
	iface, known := q.iface(w, s)
	t := w.addrType(subject.Addr(), iface)
	if !known && t != Unicast {
		return unknown
	}
	return nonZero(uint8(t))
}

// routeType is nftables' "fib type", which for IPv6 also tells whether there is a route.
func (q fibQuery) routeType(w *walker, s *packetState) fieldValue {
	t := q.addrType(w, s)
	if !w.v6 || t != number(uint8(Unicast)) {
		return t
	}
	if q.onIn || q.onOut {
		// Kernels differ on the address of another interface.
		if q.onIn, q.onOut = false, false; q.addrType(w, s) != t {
			return unknown
		}
	}
	if route := q.lookUp(w, s); route.Type != UnknownType && route.Type != Local {
		return number(uint8(route.Type))
	}
	return t
}

func (q fibQuery) lookUp(w *walker, s *packetState) Route {
	subject, other := q.ends(s)
	query := RouteQuery{Src: netip.AddrPortFrom(other.Addr(), 0), Dst: netip.AddrPortFrom(subject.Addr(), 0)}
	if !q.withMark {
		return w.route(query)
	}
	query.Mark = s.mark.bits
	route := w.route(query)
	if s.mark.unknownBits != 0 {
		query.Mark |= s.mark.unknownBits
		if alternative := w.route(query); alternative.Type != route.Type || !slices.Equal(alternative.Ifaces, route.Ifaces) {
			return Route{}
		}
	}
	return route
}

// routeIface reads the interface of the route, which has the empty name if there is none.
func (q fibQuery) routeIface(w *walker, s *packetState) fieldValue {
	subject, _ := q.ends(s)
	needsNoRoute := s.in == loopback || subject.Addr().IsUnspecified() || (w.v6 && subject.Addr().IsLinkLocalUnicast())
	if w.hook == Prerouting && needsNoRoute {
		return nameField(s.in)
	}
	iface, known := q.iface(w, s)
	switch route := q.lookUp(w, s); {
	case route.Type == UnknownType || route.Type == Local || !known:
		return unknown
	case route.Type != Unicast:
		return fieldValue{}
	case iface != "" && slices.Contains(route.Ifaces, iface):
		return nameField(iface)
	case iface != "":
		return fieldValue{}
	case len(route.Ifaces) == 1:
		return nameField(route.Ifaces[0])
	}
	return unknown
}
