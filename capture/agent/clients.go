package agent

import (
	"encoding/binary"
	"net/netip"
	"sync/atomic"

	"synpath/capture/host"
	"synpath/capture/packet"
)

// Clients remembers the client's end of each captured flow. That end survives a DNAT, so it identifies the flow's
// conntrack entries and drops. When the table is full, it forgets at random. It is safe for concurrent use, except that
// only one goroutine may call AddPacket and Settle.
type Clients struct {
	buckets [1 << bucketBits][4]atomic.Uint32
	pending []clientEnd
}

// clientEnd is the hash of a protocol, an address and a port.
type clientEnd uint64

const (
	bucketBits = 16
	maxPending = 512
)

// AddPacket notes the flow of a packet that opens or answers one. That takes effect by the next Settle.
func (c *Clients) AddPacket(p *packet.Packet) {
	if end, ok := clientOf(p); ok {
		if c.pending = append(c.pending, end); len(c.pending) == maxPending {
			c.Settle()
		}
	}
}

// clientOf returns false for a packet that neither opens nor answers a flow.
func clientOf(p *packet.Packet) (clientEnd, bool) {
	addr, port := &p.Src, p.SrcPort
	switch syn := p.Kind == packet.TCP && p.Flags&packet.SYN != 0; {
	case syn && p.Flags&packet.ACK != 0, p.Kind == packet.DNS && p.DNSReply:
		addr, port = &p.Dst, p.DstPort
	case syn, p.Kind == packet.DNS, p.Kind == packet.UDP:
	case p.Kind == packet.EchoRequest:
		port = p.EchoID
	case p.Kind == packet.EchoReply:
		addr, port = &p.Dst, p.EchoID
	default:
		return 0, false
	}
	return hashEnd(p.Proto, *addr, port), true
}

// Settle enters the pending flows. Each bucket is a cache miss, so they are first read in a loop that lets the
// processor wait for many at once.
func (c *Clients) Settle() {
	for _, end := range c.pending {
		c.bucket(end)[0].Load()
	}
	for _, end := range c.pending {
		c.add(end)
	}
	c.pending = c.pending[:0]
}

// AddSocket notes a command's socket, whose packets may die before any capture point.
func (c *Clients) AddSocket(socket host.CommandSocket) {
	c.add(hashEnd(host.ProtoNumber(socket.Proto), netip.IPv6Unspecified(), socket.Local.Port()))
}

// HasConnection reports whether a conntrack entry is a noted flow's.
func (c *Clients) HasConnection(entry *host.Connection) bool {
	return c.has(entry.Proto, entry.Original.Src) || c.has(entry.Proto, entry.Reply.Dst)
}

// HasDrop reports whether a dropped packet was a noted flow's.
func (c *Clients) HasDrop(drop *host.Drop) bool {
	return c.has(drop.Proto, drop.Src) || c.has(drop.Proto, drop.Dst)
}

func (c *Clients) add(end clientEnd) {
	bucket, mark := c.bucket(end), end.mark()
	for i := range bucket {
		if held := bucket[i].Load(); held == mark || held == 0 && bucket[i].CompareAndSwap(0, mark) {
			return
		}
	}
	bucket[mark>>30].Store(mark)
}

func (c *Clients) has(proto uint8, at netip.AddrPort) bool {
	for _, addr := range [...]netip.Addr{at.Addr(), netip.IPv6Unspecified()} {
		end := hashEnd(proto, addr, at.Port())
		bucket := c.bucket(end)
		for i := range bucket {
			if bucket[i].Load() == end.mark() {
				return true
			}
		}
	}
	return false
}

func (c *Clients) bucket(end clientEnd) *[4]atomic.Uint32 { return &c.buckets[end>>(64-bucketBits)] }

// mark is what a bucket stores for the end. It is never 0, which means a free slot.
func (e clientEnd) mark() uint32 { return uint32(e) | 1 }

func hashEnd(proto uint8, addr netip.Addr, port uint16) clientEnd {
	var hash uint64
	if addr.Unmap().Is4() {
		octets := addr.As4()
		hash = uint64(binary.BigEndian.Uint32(octets[:])) << 32
	} else {
		octets := addr.As16()
		hash = mix(mix(^binary.BigEndian.Uint64(octets[:])) ^ binary.BigEndian.Uint64(octets[8:]))
	}
	return clientEnd(mix(mix(hash ^ uint64(packet.PlainProto(proto))<<16 ^ uint64(port))))
}

func mix(word uint64) uint64 {
	word *= 0x9e3779b97f4a7c15
	return word ^ word>>32
}
