package firewall

import (
	"math"
	"net/netip"
)

// walker is the state of one walk that its ways share.
type walker struct {
	Trip
	plan *plan
	v6   bool
	// usesIPVS stays set after Trip.IPVS is applied and cleared.
	usesIPVS bool

	hook   Hook
	atPort bool // the hook is a bridge's or its port's, whose rules see ports as the interfaces

	ended      []way
	ruledOut   []way // cut short, as they disagree with what was seen
	forked     bool
	distrusted map[*table]bool // whose counters were reset
	work       int
	events     int
}

// Walk follows a packet through the host.
func (rs *Ruleset) Walk(trip Trip) Result {
	w := &walker{Trip: trip, plan: rs.plan, usesIPVS: trip.IPVS.IsValid()}
	for _, end := range []*netip.AddrPort{&w.Src, &w.Dst, &w.Seen.Src, &w.Seen.Dst} {
		w.v6 = w.v6 || end.Addr().Is6()
	}
	if ways := w.start(); w.Entry == Sent {
		w.send(ways)
	} else {
		w.receive(ways)
	}
	if w.work > maxWork || len(w.ended) == 0 {
		return Result{Incomplete: true}
	}
	result := w.settle()
	result.Partial = rs.partial
	return result
}

func (w *walker) start() []way {
	s := state{src: w.Src, dst: w.Dst, ttl: w.TTL, in: noIface, out: noIface, inPort: noIface, outPort: noIface}
	if s.mark.bits = w.Mark; w.MarkUnknown {
		s.mark = mark{vague: math.MaxUint32}
	}
	if w.Conn.Untracked {
		s.tracking = untracked
	}
	states := []ConnState{w.Conn.State}
	if w.Conn.State >= UnknownState {
		states, w.forked = []ConnState{New, Established, Related, Invalid}, true
	}
	ways := make([]way, len(states))
	for i, conn := range states {
		y := &ways[i]
		y.state, y.conn = s, conn
		if conn != New {
			y.connMark.vague = math.MaxUint32
			y.dnat = natStatus(w.Conn.Original.Dst, w.Conn.Reply.Src)
			y.snat = natStatus(w.Conn.Original.Src, w.Conn.Reply.Dst)
		}
	}
	return ways
}

func (w *walker) receive(ways []way) {
	for i := range ways {
		ways[i].in = w.In
	}
	byPort, direct := ways, []way(nil)
	if w.Entry != Bridged && w.InPort == "" {
		byPort, direct = w.splitByBridge(ways, func(y *way) string { return y.in })
	}
	direct = w.runIP(Prerouting, w.runHook(deviceLayer, Ingress, false, direct))
	w.routeReceived(append(direct, w.enterBridge(byPort)...))
}

// routeOf returns a way's route. Where it was seen to leave counts for more than the saved routes.
func (w *walker) routeOf(y *way, received bool) Route {
	asSeen := w.Seen.Out != "" && w.fitsDst(y) && !w.IPVS.IsValid()
	if asSeen && w.Seen.Out != loopback && w.addrType(y.dst.Addr(), "") != Local {
		return Route{Type: Unicast, Ifaces: []string{w.Seen.Out}}
	}
	query := RouteQuery{Src: y.src, Dst: y.dst, Mark: y.mark.bits}
	if received {
		query.In = y.in
	} else if y.dst.Addr().IsLoopback() {
		return Route{Type: Local}
	}
	return w.route(query)
}

// routeAll sorts ways by their routes, sets the interface of those that go out, and ends those that have none.
func (w *walker) routeAll(ways []way, received bool) (local, outward []way) {
	for _, y := range ways {
		route := w.routeOf(&y, received)
		switch route.Type {
		case UnknownType:
			local, w.forked = append(local, y), true
			y.out = ""
			outward = append(outward, y)
		case Local, Anycast:
			local = append(local, y)
		case Unicast, Broadcast, Multicast:
			if received && route.Type != Unicast {
				local = append(local, y)
				continue
			}
			if len(route.Ifaces) == 0 {
				route.Ifaces = []string{""}
			}
			w.forked = w.forked || len(route.Ifaces) > 1
			for _, y.out = range route.Ifaces {
				outward = append(outward, y)
			}
		default:
			w.end(y, Unrouted)
		}
	}
	return local, outward
}

func (w *walker) routeReceived(ways []way) {
	local, outward := w.routeAll(ways, true)
	w.deliver(local)
	var forwarded []way
	for _, y := range outward {
		if y.ttl == 1 {
			w.end(y, Unrouted)
			continue
		}
		y.ttl = max(y.ttl, 1) - 1
		forwarded = append(forwarded, y)
	}
	w.transmit(w.runIP(Forward, forwarded))
}

func (w *walker) deliver(ways []way) {
	if !w.IPVS.IsValid() || w.Entry == Sent {
		w.endAll(w.runIP(Input, ways), Delivered)
		return
	}
	// IPVS takes the packet just ahead of input's source NAT, and sends it on as the host's own.
	for i := range ways {
		ways[i].srcDone = true
	}
	ways = w.runIP(Input, ways)
	for i := range ways {
		ways[i].srcDone, ways[i].in = false, noIface
	}
	w.balance(ways)
}

func (w *walker) balance(ways []way) {
	for i := range ways {
		ways[i].dst, ways[i].dnat = w.IPVS, yes
	}
	w.IPVS = netip.AddrPort{}
	w.send(ways)
}

// send takes the host's own packets out. Output's rules see the interface of the first route, even after a DNAT.
func (w *walker) send(ways []way) {
	ways = w.runIP(Output, w.routeSent(ways))
	if w.IPVS.IsValid() {
		w.balance(ways)
		return
	}
	var kept, changed []way
	for _, y := range ways {
		if y.dst.Addr() == w.Dst.Addr() && y.mark == (mark{bits: w.Mark}) {
			kept = append(kept, y)
		} else {
			changed = append(changed, y)
		}
	}
	w.transmit(merge(append(kept, w.routeSent(changed)...)))
}

func (w *walker) routeSent(ways []way) []way {
	local, outward := w.routeAll(ways, false)
	for i := range local {
		local[i].out = loopback
	}
	return append(local, outward...)
}

func (w *walker) transmit(ways []way) {
	ways = w.runHook(deviceLayer, Egress, false, w.runIP(Postrouting, ways))
	looped, ways := partition(ways, func(y *way) bool { return y.out == loopback })
	for i := range looped {
		looped[i].in, looped[i].out = loopback, noIface
	}
	w.endAll(w.runIP(Input, w.runIP(Prerouting, w.runHook(deviceLayer, Ingress, false, looped))), Delivered)

	byPort, direct := ways, []way(nil)
	if w.OutPort == "" || w.Network != nil {
		byPort, direct = w.splitByBridge(ways, func(y *way) string { return y.out })
	}
	w.endAll(direct, Left)
	for i := range byPort {
		byPort[i].outPort = w.OutPort
	}
	w.leaveBridge(w.runBridge(Output, byPort))
}

func (w *walker) end(y way, fate Fate) {
	y.fate = fate
	w.ended = append(w.ended, y)
}

func (w *walker) endAll(ways []way, fate Fate) {
	for _, y := range ways {
		w.end(y, fate)
	}
}

// inIface is the input interface as the current hook's rules see it.
func (w *walker) inIface(s *state) string {
	switch {
	case w.hook == Output || w.hook == Egress || (w.hook == Postrouting && (s.bridged || w.atPort)):
		return noIface
	case w.atPort:
		return s.inPort
	}
	return s.in
}

func (w *walker) outIface(s *state) string {
	if w.atPort {
		return s.outPort
	}
	return s.out
}
