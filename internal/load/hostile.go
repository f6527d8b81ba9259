package load

// These patterns would cost quadratic time in an analysis that compared like packets pair by pair.

// bareSYN has no timestamp and an IP ID of 0, so that little but its addresses tells it from another.
func (n *network) bareSYN(from, to *host) segment {
	return segment{
		from: from, to: to, src: n.endpoint(from.pod(2), 40_000), dst: n.endpoint(to.pod(100), 80),
		seq: n.random.Uint32(), flags: flagSYN, ttl: 64,
	}
}

// cross records a segment on the link between its two hosts, in both captures.
func (n *network) cross(s *segment) {
	n.record(s.from, s)
	n.record(s.to, s)
}

func (n *network) scan(scanner, target *host) {
	const ports = 1<<16 - 1
	probe := n.bareSYN(scanner, target)
	for i := range n.Flows {
		probe.dst = n.endpoint(target.pod(100+i/ports), 1+i%ports)
		n.cross(&probe)
		n.cross(&segment{from: target, to: scanner, src: probe.dst, dst: probe.src, ack: probe.seq + 1, flags: flagRST | flagACK,
			ttl: 64})
	}
	n.totals.Flows, n.totals.Failed = n.Flows, n.Flows
}

func (n *network) routingLoop(a, b *host) {
	for i := range n.Flows {
		s := n.bareSYN(a, b)
		s.src = n.endpoint(s.src.Addr(), 1024+i%64_000)
		for s.ttl = 255; s.ttl > 0; s.ttl-- {
			n.cross(&s)
			s.from, s.to = s.to, s.from
		}
	}
	n.totals.Flows, n.totals.Failed = n.Flows, n.Flows
}

func (n *network) bridgeLoop(a, b *host) {
	s := n.bareSYN(a, b)
	for range n.Flows {
		n.cross(&s)
	}
	n.totals.Flows, n.totals.Failed = 1, 1
}
