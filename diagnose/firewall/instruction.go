package firewall

import "synpath/capture/packet"

func (t matcher) run(p *chainRun, br *branch) bool {
	result := t(p.walker, &br.packetState)
	if result != yes {
		p.next = append(p.next, *br)
	}
	p.forked = p.forked || result == maybe
	return result != no
}

// count stands where the kernel counts a packet.
type count struct{}

func (count) run(p *chainRun, br *branch) bool {
	if !p.Seen.Counted || p.countersReset[p.rule.chain.table] || !p.rule.counterUnchanged() {
		return true
	}
	if p.forked {
		br.contradictsCounter = true
		return true
	}
	// The packet surely matched, so the table's counters were reset, as kube-proxy's are at every sync.
	if p.countersReset == nil {
		p.countersReset = map[*table]bool{}
	}
	p.countersReset[p.rule.chain.table] = true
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

func (v verdict) run(p *chainRun, br *branch) bool {
	switch v {
	case accept:
		p.accepted = append(p.accepted, *br)
	case drop:
		p.addEvent(br, Event{Kind: Drop})
		p.end(*br, Dropped)
	case leaveChain:
		p.returned = append(p.returned, *br)
	case nextRule:
		p.next = append(p.next, *br)
	case queue:
		p.mayDrop(*br, Queue)
	case unreadable:
		p.next = append(p.next, *br)
		if p.via != nil {
			p.returned = append(p.returned, *br)
		}
		p.mayDrop(*br, Unreadable)
	}
	return false
}

func (p *chainRun) mayDrop(br branch, kind Kind) {
	p.forked = true
	p.accepted = append(p.accepted, br)
	p.addEvent(&br, Event{Kind: kind})
	p.end(br, Dropped)
}

type jump struct {
	to     *chain
	isGoto bool
}

func (j jump) run(p *chainRun, br *branch) bool {
	p.jumps = append(p.jumps, pendingJump{j, p.rule, *br})
	return false
}

func (t *table) jumpTo(name string, isGoto bool) instruction {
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

func (r reject) run(p *chainRun, br *branch) bool {
	br.answer = r.answer(p.v6)
	p.addEvent(br, Event{Kind: Reject, Answer: br.answer})
	p.end(*br, Rejected)
	return false
}

// effect is a statement that changes the packet and lets it go on.
type effect func(p *chainRun, br *branch)

func (e effect) run(p *chainRun, br *branch) bool {
	e(p, br)
	return true
}

// assign stores a field's value. As in nftables, the rule ends if the packet has no such field.
type assign struct {
	from  field
	store func(p *chainRun, br *branch, r fieldValue)
}

func (a assign) run(p *chainRun, br *branch) bool {
	r := a.from(p.walker, &br.packetState)
	if r.absent {
		return nextRule.run(p, br)
	}
	a.store(p, br, r)
	return true
}

func storeMark(p *chainRun, br *branch, r fieldValue) {
	if m := markOf(r); m != br.mark {
		br.mark = m
		p.addEvent(br, Event{Kind: SetMark})
	}
}

func storeConnMark(p *chainRun, br *branch, r fieldValue) {
	if hasConn(p.walker, &br.packetState) != no {
		br.connMark = markOf(r)
	}
}

func storeTTL(_ *chainRun, br *branch, r fieldValue) {
	if br.ttl = uint8(r.lo); r.unknownBits != 0 {
		br.ttl = 0
	}
}

func noTrack(p *chainRun, br *branch) {
	if br.tracking == notTrackedYet && !br.hasZone {
		br.tracking = untracked
		p.addEvent(br, Event{Kind: NoTrack})
	}
}

func divert(p *chainRun, br *branch) { p.addEvent(br, Event{Kind: TProxy}) }

func hasPorts(proto uint8) bool {
	return proto == packet.ProtoTCP || proto == packet.ProtoUDP || proto == protoSCTP
}
