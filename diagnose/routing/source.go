package routing

import (
	"cmp"
	"iter"
	"net/netip"
	"slices"

	"synpath/capture/host"
)

// Masquerade returns the source that MASQUERADE gives to a packet for dst that leaves by hop, or an invalid address.
func (r *Router) Masquerade(hop Hop, dst netip.Addr) netip.Addr {
	if dst.Is6() {
		return r.source6(hop.Iface, dst)
	}
	return r.source4(hop.Iface, cmp.Or(hop.Gateway, dst), host.ScopeGlobal)
}

// usable yields the addresses of one family that a link can send from.
func usable(link *host.Link, ipv6 bool) iter.Seq2[netip.Prefix, host.AddrInfo] {
	return func(yield func(netip.Prefix, host.AddrInfo) bool) {
		for i, prefix := range link.Addrs {
			var info host.AddrInfo
			switch {
			case i < len(link.AddrInfo):
				info = link.AddrInfo[i]
			case prefix.Addr().IsLoopback():
				info.Scope = host.ScopeHost
			}
			if prefix.Addr().Is6() == ipv6 && !info.Secondary && !info.Tentative && !yield(prefix, info) {
				return
			}
		}
	}
}

// source4 follows the kernel's inet_select_addr. It prefers an address in the subnet of near, which may be invalid.
func (r *Router) source4(iface string, near netip.Addr, scope host.Scope) (source netip.Addr) {
	link := r.state.Link(iface)
	if link == nil {
		return source
	}
	for prefix, info := range usable(link, false) {
		switch {
		case info.Scope > scope:
		case !near.Is4() || prefix.Contains(near):
			return prefix.Addr()
		default:
			source = cmp.Or(source, prefix.Addr())
		}
	}
	for i := 0; i < len(r.state.Links) && !source.IsValid(); i++ {
		for prefix, info := range usable(&r.state.Links[i], false) {
			if info.Scope != host.ScopeLink && info.Scope <= scope {
				return prefix.Addr()
			}
		}
	}
	return source
}

// preferTemporaryAddrs is the value of use_tempaddr from which the kernel prefers temporary addresses as sources.
const preferTemporaryAddrs = 2

// source6 follows RFC 6724 as the kernel does, with its default labels.
func (r *Router) source6(iface string, dst netip.Addr) netip.Addr {
	privacy, known := r.state.Sysctl(host.IfaceSysctl(iface, "use_tempaddr", true))
	source := r.bestSource6(iface, dst, privacy >= preferTemporaryAddrs)
	if !known && source != r.bestSource6(iface, dst, true) {
		return netip.Addr{}
	}
	return source
}

func (r *Router) bestSource6(iface string, dst netip.Addr, preferTemporary bool) (source netip.Addr) {
	var best [7]int
	for i := range r.state.Links {
		link := &r.state.Links[i]
		if dst.IsLinkLocalUnicast() && link.Name != iface {
			continue
		}
		for prefix, info := range usable(link, true) {
			addr := prefix.Addr()
			score := [len(best)]int{
				points(addr == dst), scopeFit(addr, dst), points(!info.Deprecated), points(link.Name == iface),
				points(label(addr) == label(dst)), points(info.Temporary == preferTemporary), sharedBits(prefix, dst),
			}
			if !source.IsValid() || slices.Compare(score[:], best[:]) > 0 {
				source, best = addr, score
			}
		}
	}
	return source
}

func points(good bool) int {
	if good {
		return 1
	}
	return 0
}

// scopeFit is highest for the smallest scope that reaches dst, then for the largest that does not.
func scopeFit(source, dst netip.Addr) int {
	const link, global = 2, 14
	scope := func(addr netip.Addr) int {
		if addr.IsLinkLocalUnicast() || addr.IsLoopback() {
			return link
		}
		return global
	}
	if scope(source) < scope(dst) {
		return scope(source) - 128
	}
	return -scope(source)
}

// label is the address's label in the default policy table of RFC 6724.
func label(addr netip.Addr) string {
	switch b := addr.As16(); {
	case addr.IsLoopback():
		return "loopback"
	case addr.IsPrivate():
		return "unique local"
	case [2]byte(b[:]) == [2]byte{0x20, 0x02}:
		return "6to4"
	case [4]byte(b[:]) == [4]byte{0x20, 0x01, 0, 0}:
		return "Teredo"
	}
	return "global"
}

// sharedBits counts the leading bits that dst has in common with an address, up to its subnet's length.
func sharedBits(prefix netip.Prefix, dst netip.Addr) int {
	bits := prefix.Bits()
	for bits > 0 && !netip.PrefixFrom(prefix.Addr(), bits).Contains(dst) {
		bits--
	}
	return bits
}
