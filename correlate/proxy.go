package correlate

import (
	"cmp"
	"maps"
	"math/bits"

	"synpath/capture"
	"synpath/capture/packet"
	"synpath/internal/slab"
)

// Linking hand-offs means building flows again. So every connection first leaves a small record with the program that
// opened it and the one that accepted it, and only the programs whose records look like a proxy's are examined.

// connectionEnd is a connection that a program accepted or opened.
type connectionEnd struct {
	// stamp holds a label in its low 16 bits, and above it the microseconds since the host's capture began. The label is
	// the port that accepted the connection, or a hash of where it was opened to.
	stamp int64
	// program stands for whatever uses this address on the host. It is 0 for all of the host's own sockets.
	program capture.Addr
	ref     uint32 // a flowRef's index, above its shard
}

func (e connectionEnd) micros() int64 { return e.stamp >> 16 }
func (e connectionEnd) label() uint16 { return uint16(e.stamp) }
func (e connectionEnd) flow() flowRef {
	return flowRef{e.ref % capture.ShardCount, e.ref / capture.ShardCount}
}

// hostEnds are the connections of one host, in chunks.
type hostEnds struct{ accepted, opened [][]connectionEnd }

// noteEnds gives the flow that has just been built to the programs that opened and accepted it.
func (c *flowCounter) noteEnds(f *Flow, ref flowRef) {
	const sshPort = 22 // what follows a login is a command, not a hand-off
	first, last := &f.Hops[0], &f.Hops[len(f.Hops)-1]
	if f.Proto != TCP || f.MidStream || !c.timed[first.host] {
		return
	}
	add := func(chunks *[][]connectionEnd, hop *Hop, time int64, program capture.Addr, label uint16) {
		stamp := (time-c.began[hop.host])/1000<<16 | int64(label)
		slab.Append(&c.endPool, chunks, connectionEnd{stamp, program, ref.index*capture.ShardCount + ref.shard})
	}
	server := uint16(mix(uint64(f.Origin.Dst.Addr), uint64(f.Origin.Dst.Port)<<32))
	add(&c.ends[first.host].opened, first, first.Time, c.programAt(&c.request[0], f.Origin.Src.Addr, packet.Out), server)
	if f.Reply == Answer && f.ReplyHops[0].host == last.host && last.Dst.Port != sshPort {
		program := c.programAt(&c.request[len(c.request)-1], last.Dst.Addr, packet.In)
		add(&c.ends[last.host].accepted, last, f.ReplyHops[0].Time, program, last.Dst.Port)
	}
}

// programAt finds the program behind an address at a hop. A packet of the host's own sockets has the given direction there.
func (s *evidenceIndex) programAt(at *pendingHop, addr capture.Addr, own packet.Direction) capture.Addr {
	if at.stack != at.host { // In a pod, a sidecar accepts on the loopback and connects from the pod's address.
		return cmp.Or(s.stacks[at.stack].addr, addr)
	}
	host := s.Hosts[at.host]
	if at.dir == own || at.loopback || at.dir == packet.NoDirection && host.State != nil && s.owners()[addr] == host {
		return 0
	}
	return addr
}

// findHandoffs links the connections that proxies accepted to those that they opened.
func (r *Result) findHandoffs(counters []*flowCounter) map[flowRef]handoff {
	found := make([]map[flowRef]handoff, len(r.Hosts))
	r.inParallel(len(r.Hosts), func(_, host int) {
		var ends hostEnds
		for _, c := range counters {
			ends.accepted, ends.opened = append(ends.accepted, c.ends[host].accepted...),
				append(ends.opened, c.ends[host].opened...)
		}
		found[host] = map[flowRef]handoff{}
		for _, p := range likelyProxies(ends) {
			(&builder{Result: r, clocks: r.Clocks}).linkHandoffs(p, r.began[host], found[host])
		}
	})
	all := map[flowRef]handoff{}
	for _, some := range found {
		maps.Copy(all, some)
	}
	return all
}

// program is what one program on a host did. Its times are in microseconds.
type program struct {
	count       int // of the connections that it opened
	first, last int64
	window      int64
	// Only a likely proxy has these. accepted is by port.
	accepted map[uint16][]connectionEnd
	opened   []connectionEnd
}

// slot names the piece of time, a window long or more, in which something happened to a program.
func (p *program) slot(addr capture.Addr, micros int64) uint64 {
	return mix(uint64(addr)<<32, uint64(micros>>bits.Len64(uint64(p.window))))
}

// likelyProxies returns the programs that may have opened a connection soon after most that they accepted on some port.
func likelyProxies(ends hostEnds) (proxies []*program) {
	programs, total := openingPrograms(ends.opened)
	slots := newBitset(16 * total)
	for end := range slab.All(ends.opened) {
		slots.add(programs[end.program].slot(end.program, end.micros()))
	}
	type listener struct {
		*program
		accepted, followed int
	}
	keyOf := func(end connectionEnd) uint64 { return uint64(end.program)<<16 | uint64(end.label()) }
	listeners := map[uint64]*listener{}
	for end := range slab.All(ends.accepted) {
		l := listeners[keyOf(end)]
		if l == nil {
			l = &listener{program: programs[end.program]}
			listeners[keyOf(end)] = l
		}
		if l.accepted++; l.program != nil {
			followed := slots.has(l.slot(end.program, end.micros())) || slots.has(l.slot(end.program, end.micros()+l.window))
			l.followed += int(scoreIf(followed, 1))
		}
	}
	maps.DeleteFunc(listeners, func(_ uint64, l *listener) bool {
		return l.program == nil || l.accepted >= minHandoffs && float64(l.followed) < handoffShare*float64(l.accepted)
	})
	if len(listeners) == 0 {
		return nil
	}
	for end := range slab.All(ends.accepted) {
		if l := listeners[keyOf(end)]; l != nil {
			if l.program.accepted == nil {
				l.program.accepted, proxies = map[uint16][]connectionEnd{}, append(proxies, l.program)
			}
			l.program.accepted[end.label()] = append(l.program.accepted[end.label()], end)
		}
	}
	for end := range slab.All(ends.opened) {
		if p := programs[end.program]; p.accepted != nil {
			p.opened = append(p.opened, end)
		}
	}
	return proxies
}

// openingPrograms finds each program's window: how soon it must open a connection for that to be no accident.
func openingPrograms(opened [][]connectionEnd) (programs map[capture.Addr]*program, total int) {
	programs = map[capture.Addr]*program{}
	for end := range slab.All(opened) {
		p := programs[end.program]
		if p == nil {
			p = &program{first: end.micros(), last: end.micros(), window: handoffWindow}
			programs[end.program] = p
		}
		p.count, p.first, p.last = p.count+1, min(p.first, end.micros()), max(p.last, end.micros())
	}
	for _, p := range programs {
		if total += p.count; p.count > fewConnections {
			p.window = min(handoffWindow, int64(handoffChance*float64(p.last-p.first)/float64(p.count-1)))
		}
	}
	return programs, total
}
