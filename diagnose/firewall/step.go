package firewall

import "synpath/capture/packet"

func (t test) run(p *pass, y *way) bool {
	result := t(p.walker, &y.state)
	if result != yes {
		p.next = append(p.next, *y)
	}
	p.forked = p.forked || result == maybe
	return result != no
}

// count stands where the kernel counts a packet.
type count struct{}

func (count) run(p *pass, y *way) bool {
	if !p.Seen.Counted || p.distrusted[p.rule.chain.table] || !p.rule.stoodStill() {
		return true
	}
	if p.forked {
		y.uncounted = true
		return true
	}
	// The packet surely matched, so the table's counters were reset, as kube-proxy's are at every sync.
	if p.distrusted == nil {
		p.distrusted = map[*table]bool{}
	}
	p.distrusted[p.rule.chain.table] = true
	return true
}

// verdict is a statement that needs no argument.
type verdict uint8

const (
	accept verdict = iota
	drop
	leaveChain
	nextRule
	queue
	unreadable
)

func (v verdict) run(p *pass, y *way) bool {
	switch v {
	case accept:
		p.accepted = append(p.accepted, *y)
	case drop:
		p.record(y, Event{Kind: Drop})
		p.end(*y, Dropped)
	case leaveChain:
		p.returned = append(p.returned, *y)
	case nextRule:
		p.next = append(p.next, *y)
	case queue:
		p.mayStop(*y, Queue)
	case unreadable:
		p.next = append(p.next, *y)
		if p.via != nil {
			p.returned = append(p.returned, *y)
		}
		p.mayStop(*y, Unreadable)
	}
	return false
}

func (p *pass) mayStop(y way, kind Kind) {
	p.forked = true
	p.accepted = append(p.accepted, y)
	p.record(&y, Event{Kind: kind})
	p.end(y, Dropped)
}

type jump struct {
	to     *chain
	isGoto bool
}

func (j jump) run(p *pass, y *way) bool {
	p.jumps = append(p.jumps, pendingJump{j, p.rule, *y})
	return false
}

func (t *table) jumpTo(name string, isGoto bool) step {
	if to := t.chains[name]; to != nil {
		return jump{to, isGoto}
	}
	return unreadable
}

// reject has an answer for each IP version. A zero Answer is unknown.
type reject struct{ v4, v6 Answer }

const (
	icmpUnreachable   = 3
	icmpv6Unreachable = 1
)

func icmpReject(v4, v6 uint8) reject {
	return reject{Answer{Type: icmpUnreachable, Code: v4}, Answer{Type: icmpv6Unreachable, Code: v6}}
}

var (
	resetReject           = reject{Answer{Reset: true}, Answer{Reset: true}}
	netUnreachableReject  = icmpReject(0, 0)
	hostUnreachableReject = icmpReject(1, 3)
	portUnreachableReject = icmpReject(3, 4)
	prohibitedReject      = icmpReject(13, 1)
)

func (r reject) answer(v6 bool) Answer {
	if v6 {
		return r.v6
	}
	return r.v4
}

func (r reject) run(p *pass, y *way) bool {
	y.answer = r.answer(p.v6)
	p.record(y, Event{Kind: Reject, Answer: y.answer})
	p.end(*y, Rejected)
	return false
}

// effect is a statement that changes the packet and lets it go on.
type effect func(p *pass, y *way)

func (e effect) run(p *pass, y *way) bool {
	e(p, y)
	return true
}

// assign stores a field's reading. As in nftables, the rule ends if the packet has no such field.
type assign struct {
	from  field
	store func(p *pass, y *way, r reading)
}

func (a assign) run(p *pass, y *way) bool {
	r := a.from(p.walker, &y.state)
	if r.absent {
		return nextRule.run(p, y)
	}
	a.store(p, y, r)
	return true
}

func storeMark(p *pass, y *way, r reading) {
	if m := markOf(r); m != y.mark {
		y.mark = m
		p.record(y, Event{Kind: SetMark})
	}
}

func storeConnMark(p *pass, y *way, r reading) {
	if hasConn(p.walker, &y.state) != no {
		y.connMark = markOf(r)
	}
}

func storeTTL(_ *pass, y *way, r reading) {
	if y.ttl = uint8(r.lo); r.vague != 0 {
		y.ttl = 0
	}
}

func noTrack(p *pass, y *way) {
	if y.tracking == notTrackedYet {
		y.tracking = untracked
		p.record(y, Event{Kind: NoTrack})
	}
}

func divert(p *pass, y *way) { p.record(y, Event{Kind: TProxy}) }

func hasPorts(proto uint8) bool {
	return proto == packet.ProtoTCP || proto == packet.ProtoUDP || proto == protoSCTP
}
