package firewall

import (
	"math"
	"net/netip"
)

// walker is the state of one walk that its branches share.
type walker struct {
	Trip
	ruleset *Ruleset
	record  *walkRecord
	v6      bool
	// usesIPVS stays set after Trip.IPVS is applied and cleared.
	usesIPVS bool

	hook   Hook
	atPort bool // the hook is a bridge's or its port's, whose rules see ports as the interfaces

	ended         []branch
	ruledOut      []branch // cut short, as they disagree with what was seen
	forked        bool
	countersReset map[*table]bool // whose counters were reset
	work          int
	events        int
}

// walkRecord is what the events of one walk keep of it, so that a fix can be worked out later.
type walkRecord struct {
	ruleset *Ruleset
	network Network
	entered []*chain
}

// Walk follows a packet through the host.
func (rs *Ruleset) Walk(trip Trip) Result {
	w := &walker{Trip: trip, ruleset: rs, usesIPVS: trip.IPVS.IsValid()}
	w.record = &walkRecord{ruleset: rs, network: trip.Network}
	for _, end := range []*netip.AddrPort{&w.Src, &w.Dst, &w.Seen.Src, &w.Seen.Dst} {
		w.v6 = w.v6 || end.Addr().Is6()
	}
	if branches := w.start(); w.Entry == Sent {
		w.send(branches)
	} else {
		w.receive(branches)
	}
	if w.work > maxWork || len(w.ended) == 0 {
		return Result{Incomplete: true}
	}
	result := w.applyEvidence()
	result.Partial = rs.partial
	return result
}

func (w *walker) start() []branch {
	s := packetState{src: w.Src, dst: w.Dst, ttl: w.TTL, in: noIface, out: noIface, inPort: noIface, outPort: noIface}
	if s.mark.bits = w.Mark; w.MarkUnknown {
		s.mark = mark{unknownBits: math.MaxUint32}
	}
	if w.Conn.Untracked {
		s.tracking = untracked
	}
	states := []ConnState{w.Conn.State}
	if w.Conn.State >= UnknownState {
		states, w.forked = []ConnState{New, Established, Related, Invalid}, true
	}
	branches := make([]branch, len(states))
	for i, conn := range states {
		br := &branches[i]
		br.packetState, br.conn = s, conn
		if conn != New {
			br.connMark.unknownBits = math.MaxUint32
			br.dnat = natStatus(w.Conn.Original.Dst, w.Conn.Reply.Src)
			br.snat = natStatus(w.Conn.Original.Src, w.Conn.Reply.Dst)
		}
	}
	return branches
}

func (w *walker) receive(branches []branch) {
	for i := range branches {
		branches[i].in = w.In
	}
	byPort, direct := branches, []branch(nil)
	if w.Entry != Bridged && w.InPort == "" {
		byPort, direct = w.splitByBridge(branches, func(br *branch) string { return br.in })
	}
	direct = w.runIP(Prerouting, w.runHook(deviceHooks, Ingress, false, direct))
	w.routeReceived(append(direct, w.enterBridge(byPort)...))
}

// routeOf returns a branch's route. Where it was seen to leave counts for more than the saved routes.
func (w *walker) routeOf(br *branch, received bool) Route {
	asSeen := w.Seen.Out != "" && w.fitsDst(br) && !w.IPVS.IsValid()
	if asSeen && w.Seen.Out != loopback && w.addrType(br.dst.Addr(), "") != Local {
		return Route{Type: Unicast, Ifaces: []string{w.Seen.Out}}
	}
	query := RouteQuery{Src: br.src, Dst: br.dst, Mark: br.mark.bits}
	if received {
		query.In = br.in
	} else if br.dst.Addr().IsLoopback() {
		return Route{Type: Local}
	}
	return w.route(query)
}

// routeAll sorts branches by their routes, sets the interface of those that go out, and ends those that have none.
func (w *walker) routeAll(branches []branch, received bool) (local, outward []branch) {
	for _, br := range branches {
		route := w.routeOf(&br, received)
		switch route.Type {
		case UnknownType:
			local, w.forked = append(local, br), true
			br.out = ""
			outward = append(outward, br)
		case Local, Anycast:
			local = append(local, br)
		case Unicast, Broadcast, Multicast:
			if received && route.Type != Unicast {
				local = append(local, br)
				continue
			}
			if len(route.Ifaces) == 0 {
				route.Ifaces = []string{""}
			}
			w.forked = w.forked || len(route.Ifaces) > 1
			for _, br.out = range route.Ifaces {
				outward = append(outward, br)
			}
		default:
			w.end(br, Unrouted)
		}
	}
	return local, outward
}

func (w *walker) routeReceived(branches []branch) {
	local, outward := w.routeAll(branches, true)
	w.deliver(local)
	var forwarded []branch
	for _, br := range outward {
		if br.ttl == 1 {
			w.end(br, Unrouted)
			continue
		}
		br.ttl = max(br.ttl, 1) - 1
		forwarded = append(forwarded, br)
	}
	w.transmit(w.runIP(Forward, forwarded))
}

func (w *walker) deliver(branches []branch) {
	if !w.IPVS.IsValid() || w.Entry == Sent {
		w.endAll(w.runIP(Input, branches), Delivered)
		return
	}
	// IPVS takes the packet just ahead of input's source NAT, and sends it on as the host's own.
	for i := range branches {
		branches[i].srcDone = true
	}
	branches = w.runIP(Input, branches)
	for i := range branches {
		branches[i].srcDone, branches[i].in = false, noIface
	}
	w.balance(branches)
}

func (w *walker) balance(branches []branch) {
	for i := range branches {
		branches[i].dst, branches[i].dnat = w.IPVS, yes
	}
	w.IPVS = netip.AddrPort{}
	w.send(branches)
}

// send takes the host's own packets out. Output's rules see the interface of the first route, even after a DNAT.
func (w *walker) send(branches []branch) {
	branches = w.runIP(Output, w.routeSent(branches))
	if w.IPVS.IsValid() {
		w.balance(branches)
		return
	}
	var kept, changed []branch
	for _, br := range branches {
		if br.dst.Addr() == w.Dst.Addr() && br.mark == (mark{bits: w.Mark}) {
			kept = append(kept, br)
		} else {
			changed = append(changed, br)
		}
	}
	w.transmit(merge(append(kept, w.routeSent(changed)...)))
}

func (w *walker) routeSent(branches []branch) []branch {
	local, outward := w.routeAll(branches, false)
	for i := range local {
		local[i].out = loopback
	}
	return append(local, outward...)
}

func (w *walker) transmit(branches []branch) {
	branches = w.runHook(deviceHooks, Egress, false, w.runIP(Postrouting, branches))
	looped, branches := partition(branches, func(br *branch) bool { return br.out == loopback })
	for i := range looped {
		looped[i].in, looped[i].out = loopback, noIface
	}
	w.endAll(w.runIP(Input, w.runIP(Prerouting, w.runHook(deviceHooks, Ingress, false, looped))), Delivered)

	byPort, direct := branches, []branch(nil)
	if w.OutPort == "" || w.Network != nil {
		byPort, direct = w.splitByBridge(branches, func(br *branch) string { return br.out })
	}
	w.endAll(direct, Left)
	for i := range byPort {
		byPort[i].outPort = w.OutPort
	}
	w.leaveBridge(w.runBridge(Output, byPort))
}

func (w *walker) end(br branch, fate Fate) {
	br.fate = fate
	w.ended = append(w.ended, br)
}

func (w *walker) endAll(branches []branch, fate Fate) {
	for _, br := range branches {
		w.end(br, fate)
	}
}

// inIface is the input interface as the current hook's rules see it.
func (w *walker) inIface(s *packetState) string {
	switch {
	case w.hook == Output || w.hook == Egress || (w.hook == Postrouting && (s.bridged || w.atPort)):
		return noIface
	case w.atPort:
		return s.inPort
	}
	return s.in
}

func (w *walker) outIface(s *packetState) string {
	if w.atPort {
		return s.outPort
	}
	return s.out
}
