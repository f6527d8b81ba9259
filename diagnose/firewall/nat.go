package firewall

import (
	"net/netip"
	"slices"
)

// rewrite is a NAT statement.
type rewrite struct {
	kind Kind
	// addrs and ports are nil where the statement names none, and everything where it is not understood.
	addrs, ports *span
	random       bool
	netmap       bool // addrs is a network, within which the packet keeps its host bits
}

// netmapRewrite is iptables' NETMAP, whose hook decides which end it rewrites.
type netmapRewrite struct{ addrs *span }

func (n netmapRewrite) run(p *pass, y *way) bool {
	kind := SNAT
	if p.hook == Prerouting || p.hook == Output {
		kind = DNAT
	}
	return rewrite{kind: kind, addrs: n.addrs, netmap: true}.run(p, y)
}

func (r rewrite) run(p *pass, y *way) bool {
	end, seen, status, done, wrong := &y.src, p.Seen.Src, &y.snat, &y.srcDone, &y.wrongSrc
	if r.kind == DNAT || r.kind == Redirect {
		end, seen, status, done, wrong = &y.dst, p.Seen.Dst, &y.dnat, &y.dstDone, &y.wrongDst
	}
	addr, port := r.addr(p, &y.state, end.Addr()), r.port(p, end.Port())
	if seen.Addr().IsValid() && addr != seen.Addr() {
		if r.couldGive(p, addr, end.Addr(), seen.Addr()) {
			addr = seen.Addr()
		} else {
			*wrong = true
		}
	}
	// Any source port gives way if it is taken.
	if (port == 0 || end == &y.src) && !*wrong && seen.Port() != 0 {
		if r.ports == nil || r.ports.contains(number(seen.Port())) == yes {
			port = seen.Port()
		} else {
			*wrong = true
		}
	}
	to := netip.AddrPortFrom(addr, port)
	event := Event{Kind: r.kind, To: to}
	if r.ports != nil && *r.ports != everything {
		event.Ports = [2]uint16{uint16(r.ports.first.lo), uint16(r.ports.last.lo)}
	}
	p.record(y, event)
	*status = truthOf(to != *end)
	mayKeepAddr := !addr.IsValid() && (r.addrs == nil || r.addrs.contains(addrReading(end.Addr())) != no)
	if mayKeepAddr || (addr == end.Addr() && port == 0 && hasPorts(p.Proto)) {
		*status = maybe
	}
	*end, *done = to, true
	return accept.run(p, y)
}

// addr returns the new address, or the zero Addr if it cannot be told.
func (r rewrite) addr(p *pass, s *state, old netip.Addr) netip.Addr {
	switch {
	case r.kind == Masquerade && p.v6 && p.addrType(s.dst.Addr(), "") == Local:
		return s.dst.Addr() // the first rule of IPv6's source selection
	case r.kind == Masquerade:
		return p.address(s.out, s.dst.Addr())
	case r.kind == Redirect && p.hook == Output && p.v6:
		return netip.IPv6Loopback()
	case r.kind == Redirect && p.hook == Output:
		return netip.AddrFrom4([4]byte{127, 0, 0, 1})
	case r.kind == Redirect:
		return p.address(s.in, netip.Addr{})
	case r.addrs == nil:
		return old
	case r.addrs.isPoint():
		return r.addrs.first.addr(p.v6)
	case r.netmap && old.IsValid() && *r.addrs != everything:
		network := reading{value: r.addrs.first}
		hostMask := network.xor(reading{value: r.addrs.last})
		return addrReading(old).and(hostMask).or(network).addr(p.v6)
	}
	return netip.Addr{}
}

func (w *walker) address(iface string, toward netip.Addr) netip.Addr {
	if iface == "" || w.Network == nil {
		return netip.Addr{}
	}
	return w.Network.Address(iface, toward)
}

// couldGive reports whether the statement may have given an address that was seen, and was not the one expected.
func (r rewrite) couldGive(p *pass, expected, old, seen netip.Addr) bool {
	if r.kind == Masquerade || r.kind == Redirect {
		// The kernel's choice among an interface's addresses is not worth a contradiction.
		t := p.addrType(seen, "")
		if seen == old {
			return !expected.IsValid() && (t == Local || (t == UnknownType && (p.Entry == Sent || r.kind == Redirect)))
		}
		return t == Local || t == UnknownType
	}
	return !expected.IsValid() && (r.addrs == nil || r.addrs.contains(addrReading(seen)) == yes)
}

// port returns the new port, or 0 if it cannot be told.
func (r rewrite) port(p *pass, old uint16) uint16 {
	switch {
	case p.Proto != 0 && !hasPorts(p.Proto):
		return old
	case r.ports != nil && r.ports.isPoint():
		return uint16(r.ports.first.lo)
	case r.random || (r.ports != nil && (*r.ports == everything || r.ports.contains(number(old)) != yes)):
		return 0
	}
	return old
}

// translate is the kernel's NAT hook. A connection's first packet meets the nat chains until one rewrites it. Later
// packets follow the connection's tuples.
func (w *walker) translate(chains []unit, ways []way) []way {
	ofDst := w.hook == Prerouting || w.hook == Output
	for i := range ways {
		if y := &ways[i]; y.tracking == tracked && (y.conn == Established || y.conn == Related) {
			w.followTuples(&y.state, ofDst)
		}
	}
	ways = w.runUnits(chains, ways)
	for i := range ways {
		if y := &ways[i]; y.tracking == tracked {
			y.dstDone, y.srcDone = y.dstDone || ofDst, y.srcDone || !ofDst
		}
	}
	if w.hook == Output {
		ways = w.endUnroutable(ways)
	}
	if ofDst && !w.IPVS.IsValid() && len(ways) > 1 && slices.ContainsFunc(ways, func(y way) bool { return w.fitsDst(&y) }) {
		// Ending the others here keeps the rest of the walk cheap for a Service with many endpoints.
		var misfits []way
		ways, misfits = partition(ways, w.fitsDst)
		w.ruledOut = append(w.ruledOut, misfits...)
	}
	return merge(ways)
}

// endUnroutable ends the ways whose new destination has no route. Output and br_netfilter look for one at once, ahead
// of their hook's later chains.
func (w *walker) endUnroutable(ways []way) []way {
	return slices.DeleteFunc(ways, func(y way) bool {
		lost := y.dst.Addr() != w.Dst.Addr() && w.routeOf(&y, w.hook != Output).Type >= Blackhole
		if lost {
			w.end(y, Unrouted)
		}
		return lost
	})
}

func (w *walker) runNATChain(c *chain, ways []way) []way {
	fresh, rest := partition(ways, func(y *way) bool {
		done := y.srcDone
		if w.hook == Prerouting || w.hook == Output {
			done = y.dstDone
		}
		return y.tracking == tracked && y.conn == New && !done
	})
	if len(fresh) == 0 {
		return ways
	}
	return append(rest, w.runBase(c, fresh)...)
}

func (w *walker) followTuples(s *state, ofDst bool) {
	own, opposite := w.Conn.Original, w.Conn.Reply
	if w.Conn.IsReply {
		own, opposite = opposite, own
	}
	end, from, to := &s.src, own.Src, opposite.Dst
	if ofDst {
		end, from, to = &s.dst, own.Dst, opposite.Src
	}
	if end.Addr() != from.Addr() || !to.Addr().IsValid() {
		return
	}
	port := end.Port()
	if port == from.Port() && port != 0 {
		port = to.Port()
	}
	*end = netip.AddrPortFrom(to.Addr(), port)
}

// natStatus tells from two ends of a connection's tuples whether it was rewritten.
func natStatus(before, after netip.AddrPort) truth {
	if !before.Addr().IsValid() || !after.Addr().IsValid() {
		return maybe
	}
	return truthOf(before != after)
}
