package agent

import (
	"encoding/binary"
	"net/netip"
	"sync/atomic"

	"synpath/capture"
	"synpath/capture/host"
	"synpath/capture/packet"
)

// Clients remembers the client's end of each captured flow, by which its conntrack entries and drops are told from
// the rest: that end survives a DNAT. It is safe for concurrent use, and forgets at random when it fills.
type Clients struct {
	buckets [1 << bucketBits][4]atomic.Uint32
}

const bucketBits = 16

// AddPacket notes the flow of a packet that opens or answers one.
func (c *Clients) AddPacket(p *packet.Packet) {
	switch syn := p.Kind == packet.TCP && p.Flags&packet.SYN != 0; {
	case syn && p.Flags&packet.ACK != 0, p.Kind == packet.DNS && p.DNSReply:
		c.add(p.Proto, p.Dst, p.DstPort)
	case syn, p.Kind == packet.DNS, p.Kind == packet.UDP:
		c.add(p.Proto, p.Src, p.SrcPort)
	case p.Kind == packet.EchoRequest:
		c.add(p.Proto, p.Src, p.EchoID)
	case p.Kind == packet.EchoReply:
		c.add(p.Proto, p.Dst, p.EchoID)
	}
}

// AddSocket notes a command's socket, whose packets may die before any capture point.
func (c *Clients) AddSocket(socket capture.Socket) {
	c.add(host.ProtoNumber(socket.Proto), netip.IPv6Unspecified(), socket.Local.Port())
}

// HasConnection reports whether a conntrack entry is a noted flow's.
func (c *Clients) HasConnection(entry *host.Connection) bool {
	return c.has(entry.Proto, entry.Original.Src) || c.has(entry.Proto, entry.Reply.Dst)
}

// HasDrop reports whether a dropped packet was a noted flow's.
func (c *Clients) HasDrop(drop *host.Drop) bool {
	return c.has(drop.Proto, drop.Src) || c.has(drop.Proto, drop.Dst)
}

func (c *Clients) add(proto uint8, addr netip.Addr, port uint16) {
	bucket, mark := c.place(proto, addr, port)
	for i := range bucket {
		if held := bucket[i].Load(); held == mark || held == 0 && bucket[i].CompareAndSwap(0, mark) {
			return
		}
	}
	bucket[mark>>30].Store(mark)
}

func (c *Clients) has(proto uint8, end netip.AddrPort) bool {
	for _, addr := range [...]netip.Addr{end.Addr(), netip.IPv6Unspecified()} {
		bucket, mark := c.place(proto, addr, end.Port())
		for i := range bucket {
			if bucket[i].Load() == mark {
				return true
			}
		}
	}
	return false
}

// place hashes an end into its bucket, and the mark that stands for it there.
func (c *Clients) place(proto uint8, addr netip.Addr, port uint16) (*[4]atomic.Uint32, uint32) {
	octets, hash := addr.As16(), uint64(0)
	for _, word := range [...]uint64{binary.LittleEndian.Uint64(octets[:]), binary.LittleEndian.Uint64(octets[8:]), uint64(packet.PlainProto(proto))<<16 | uint64(port), 0} {
		hash = (hash ^ word) * 0x9e3779b97f4a7c15
		hash ^= hash >> 32
	}
	return &c.buckets[hash>>(64-bucketBits)], uint32(hash) | 1
}
