package load

import "net/netip"

const (
	concurrent  = 100  // connections open at once, whose packets interleave
	fullSegment = 1448 // payload of a 1,500-byte packet
	client      = 0
	server      = 1
)

// A connection is a download in progress. Its arrays are indexed by client and server.
type connection struct {
	hosts   [2]*host
	ends    [2]netip.AddrPort
	seenAs  netip.AddrPort // the client's endpoint on the server's host
	seq     [2]uint32
	id      [2]uint16
	clock   [2]uint32
	sent    int
	dropped bool
}

// converse plays all the connections, a packet at a time.
func (n *network) converse() {
	open := make([]connection, min(concurrent, n.Flows))
	for i := range open {
		open[i] = n.connect()
	}
	for len(open) > 0 {
		c := &open[n.random.IntN(len(open))]
		switch {
		case n.step(c):
		case n.totals.Flows < n.Flows:
			*c = n.connect()
		default:
			*c, open = open[len(open)-1], open[:len(open)-1]
		}
	}
}

func (n *network) connect() (c connection) {
	r, number := n.random, n.totals.Flows
	n.totals.Flows++
	from := r.IntN(len(n.hosts))
	to := (from + 1 + r.IntN(max(len(n.hosts)-1, 1))) % len(n.hosts)
	c.hosts = [2]*host{n.hosts[from], n.hosts[to]}

	source, target, port := c.hosts[client].pod(2+r.IntN(25)), c.hosts[server].pod(100+r.IntN(25)),
		[...]int{80, 443, 6379}[r.IntN(3)]
	if n.Pattern == DistinctPaths {
		source, target, port = offset("11.0.0.0", number), offset("100.0.0.0", number), 1+number%30_000
	}
	c.ends = [2]netip.AddrPort{n.endpoint(source, 32768+number%28_231), n.endpoint(target, port)}
	c.seenAs = c.ends[client]
	switch fate := r.IntN(100); {
	case fate == 0:
		c.dropped = true
		n.totals.Failed++
	case fate <= 10:
		c.seenAs = n.endpoint(offset("192.168.122.1", 0), 1024+n.totals.Rewritten%64_000)
		n.totals.Rewritten++
	}
	for side := range 2 {
		c.seq[side], c.id[side], c.clock[side] = r.Uint32(), uint16(r.Uint32()), r.Uint32()
	}
	return c
}

// step sends the connection's next packet, and reports whether it has more.
func (n *network) step(c *connection) bool {
	c.sent++
	switch after := c.sent - 2; {
	case c.sent == 1:
		n.send(c, client, flagSYN, 0)
		return !c.dropped
	case c.sent == 2:
		n.send(c, server, flagSYN|flagACK, 0)
		return n.Segments > 0
	case after >= n.Segments:
		n.send(c, client, flagACK, 0)
		n.send(c, client, flagFIN|flagACK, 0)
		n.send(c, server, flagFIN|flagACK, 0)
		n.send(c, client, flagACK, 0)
		return false
	case after%3 == 1:
		n.send(c, client, flagACK, 0)
	default:
		n.send(c, server, flagACK, fullSegment)
	}
	return true
}

// send records one segment as it leaves its sender's host and as it reaches the other.
func (n *network) send(c *connection, sender int, flags byte, payload int) {
	receiver := 1 - sender
	s := segment{
		from: c.hosts[sender], to: c.hosts[receiver], id: c.id[sender], ttl: 64,
		seq: c.seq[sender], flags: flags, stamp: c.clock[sender] + uint32(n.now.UnixMilli()), payload: payload,
	}
	if flags&flagACK != 0 {
		s.ack = c.seq[receiver]
	}
	see := func(side int, translated, tunnelled bool) {
		ends := c.ends
		if translated {
			ends[client] = c.seenAs
		}
		s.src, s.dst, s.tunnelled = ends[sender], ends[receiver], tunnelled
		n.record(c.hosts[side], &s)
	}
	// The rewrite lies just past the first place on the client's host.
	see(sender, sender == server, false)
	s.ttl--
	if n.VXLAN {
		see(sender, true, true)
	}
	if c.dropped {
		return
	}
	if n.VXLAN {
		see(receiver, true, true)
		s.ttl--
	}
	see(receiver, receiver == server, false)

	c.id[sender]++
	c.seq[sender] += uint32(payload)
	if flags&(flagSYN|flagFIN) != 0 {
		c.seq[sender]++
	}
}
