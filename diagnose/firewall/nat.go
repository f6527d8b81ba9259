package firewall

import (
	"net/netip"
	"slices"
)

// rewrite is a NAT statement.
type rewrite struct {
	kind Kind
	// addrs and ports are nil where the statement names none, and everything where it is not understood.
	addrs, ports *valueRange
	random       bool
	netmap       bool // addrs is a network, within which the packet keeps its host bits
}

// netmapRewrite is iptables' NETMAP, whose hook decides which end it rewrites.
type netmapRewrite struct{ addrs *valueRange }

func (n netmapRewrite) run(p *chainRun, br *branch) bool {
	kind := SNAT
	if p.hook == Prerouting || p.hook == Output {
		kind = DNAT
	}
	return rewrite{kind: kind, addrs: n.addrs, netmap: true}.run(p, br)
}

func (r rewrite) run(p *chainRun, br *branch) bool {
	end, seen, status, done, wrong := &br.src, p.Seen.Src, &br.snat, &br.srcDone, &br.wrongSrc
	if r.kind == DNAT || r.kind == Redirect {
		end, seen, status, done, wrong = &br.dst, p.Seen.Dst, &br.dnat, &br.dstDone, &br.wrongDst
	}
	addr, port := r.addr(p, &br.packetState, end.Addr()), r.port(p, end.Port())
	if seen.Addr().IsValid() && addr != seen.Addr() {
		if r.couldGive(p, addr, end.Addr(), seen.Addr()) {
			addr = seen.Addr()
		} else {
			*wrong = true
		}
	}
	// The kernel picks another source port if the wanted one is taken, so any port that was seen fits.
	if (port == 0 || end == &br.src) && !*wrong && seen.Port() != 0 {
		if r.ports == nil || r.ports.contains(number(seen.Port())) == yes {
			port = seen.Port()
		} else {
			*wrong = true
		}
	}
	to := netip.AddrPortFrom(addr, port)
	event := Event{Kind: r.kind, To: to}
	if r.ports != nil && *r.ports != anyValue {
		event.Ports = [2]uint16{uint16(r.ports.first.lo), uint16(r.ports.last.lo)}
	}
	p.addEvent(br, event)
	*status = truthOf(to != *end)
	mayKeepAddr := !addr.IsValid() && (r.addrs == nil || r.addrs.contains(addrField(end.Addr())) != no)
	if mayKeepAddr || (addr == end.Addr() && port == 0 && hasPorts(p.Proto)) {
		*status = maybe
	}
	*end, *done = to, true
	return accept.run(p, br)
}

// addr returns the new address, or the zero Addr if it cannot be told.
func (r rewrite) addr(p *chainRun, s *packetState, old netip.Addr) netip.Addr {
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
	case r.netmap && old.IsValid() && *r.addrs != anyValue:
		network := fieldValue{value: r.addrs.first}
		hostMask := network.xor(fieldValue{value: r.addrs.last})
		return addrField(old).and(hostMask).or(network).addr(p.v6)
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
func (r rewrite) couldGive(p *chainRun, expected, old, seen netip.Addr) bool {
	if r.kind == Masquerade || r.kind == Redirect {
		// The kernel may choose any of the host's addresses, so each of them fits.
		t := p.addrType(seen, "")
		if seen == old {
			return !expected.IsValid() && (t == Local || (t == UnknownType && (p.Entry == Sent || r.kind == Redirect)))
		}
		return t == Local || t == UnknownType
	}
	return !expected.IsValid() && (r.addrs == nil || r.addrs.contains(addrField(seen)) == yes)
}

// port returns the new port, or 0 if it cannot be told.
func (r rewrite) port(p *chainRun, old uint16) uint16 {
	switch {
	case p.Proto != 0 && !hasPorts(p.Proto):
		return old
	case r.ports != nil && r.ports.isPoint():
		return uint16(r.ports.first.lo)
	case r.random || (r.ports != nil && (*r.ports == anyValue || r.ports.contains(number(old)) != yes)):
		return 0
	}
	return old
}

// translate is the kernel's NAT hook. A connection's first packet meets the nat chains until one rewrites it. Later
// packets follow the connection's tuples.
func (w *walker) translate(chains []hookEntry, branches []branch) []branch {
	ofDst := w.hook == Prerouting || w.hook == Output
	for i := range branches {
		if br := &branches[i]; br.tracking == tracked && (br.conn == Established || br.conn == Related) {
			w.followTuples(&br.packetState, ofDst)
		}
	}
	branches = w.runEntries(chains, branches)
	for i := range branches {
		if br := &branches[i]; br.tracking == tracked {
			br.dstDone, br.srcDone = br.dstDone || ofDst, br.srcDone || !ofDst
		}
	}
	if w.hook == Output {
		branches = w.endUnroutable(branches)
	}
	dstIsFinal := ofDst && !w.IPVS.IsValid()
	if dstIsFinal && len(branches) > 1 && slices.ContainsFunc(branches, func(br branch) bool { return w.fitsDst(&br) }) {
		// Ending the others here keeps the rest of the walk cheap for a Service with many endpoints.
		var misfits []branch
		branches, misfits = partition(branches, w.fitsDst)
		w.ruledOut = append(w.ruledOut, misfits...)
	}
	return merge(branches)
}

// endUnroutable ends the branches whose new destination has no route. Output and br_netfilter look for one at once, ahead
// of their hook's later chains.
func (w *walker) endUnroutable(branches []branch) []branch {
	return slices.DeleteFunc(branches, func(br branch) bool {
		lost := br.dst.Addr() != w.Dst.Addr() && w.routeOf(&br, w.hook != Output).Type >= Blackhole
		if lost {
			w.end(br, Unrouted)
		}
		return lost
	})
}

func (w *walker) runNATChain(c *chain, branches []branch) []branch {
	fresh, rest := partition(branches, func(br *branch) bool {
		done := br.srcDone
		if w.hook == Prerouting || w.hook == Output {
			done = br.dstDone
		}
		return br.tracking == tracked && br.conn == New && !done
	})
	if len(fresh) == 0 {
		return branches
	}
	return append(rest, w.runBase(c, fresh)...)
}

func (w *walker) followTuples(s *packetState, ofDst bool) {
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
