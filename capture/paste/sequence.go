package paste

import (
	"encoding/binary"
	"hash/maphash"
	"net/netip"

	"synpath/capture/packet"
)

// sequences undoes tcpdump's relative sequence numbers for one run.
//
// tcpdump prints a segment with no ACK flag, a SYN-ACK, and the first segment that it sees of a connection as they
// are. Unless it was given -S, it counts all later numbers of that connection from the last two kinds. Where a paste
// lacks that line, the numbers stay relative and are not marked as known. They still agree with each other, so a stall
// shows.
type sequences map[connection]numbering

// connection is a hash of two endpoints, the same in both directions.
type connection uint64

func connectionOf(h *packet.Header) (key connection, from int) {
	src, dst := hashEndpoint(h.Src, h.SrcPort), hashEndpoint(h.Dst, h.DstPort)
	if src > dst {
		from = 1
	}
	return connection(src + dst), from
}

var seed = maphash.MakeSeed()

func hashEndpoint(ip netip.Addr, port uint16) uint64 {
	octets := ip.As16()
	high, low := binary.BigEndian.Uint64(octets[:]), binary.BigEndian.Uint64(octets[8:])
	if name := ip.Zone(); name != "" {
		high = maphash.String(seed, name)
	}
	return mix(mix(mix(high)+low) + uint64(port))
}

func mix(value uint64) uint64 {
	value *= 0x9e3779b97f4a7c15
	value = (value ^ value>>32) * 0xff51afd7ed558ccd
	return value ^ value>>32
}

type numbering struct {
	// base is what each side's numbers count from, and 0 where that is unknown. Before the first ACK it is the SYN's.
	base [2]uint32
	// again is the number of a later SYN on the same ports. tcpdump counts its RST from the old base.
	again uint32
	state numberingState
}

type numberingState uint8

const (
	noAckYet numberingState = iota
	undecided
	relative
	absolute
)

func (s sequences) restore(h *packet.Header) {
	if !h.Known.Has(packet.HasFlags) || h.Flags&(packet.SYN|packet.ACK) == 0 {
		return
	}
	key, from := connectionOf(h)
	before := s[key]
	n := before
	if n.read(h, from); n != before {
		s[key] = n
	}
	if n.state != relative || h.Flags&packet.ACK == 0 {
		return
	}
	if h.Known.Has(packet.HasSeq) {
		h.Seq += n.base[from]
	}
	if h.Known.Has(packet.HasAck) {
		h.Ack += n.base[1-from]
	}
	// A RST that answers a SYN starts from 0 in truth.
	if n.base[from] == 0 && h.Flags&packet.RST == 0 {
		h.Known &^= packet.HasSeq
	}
	if n.base[1-from] == 0 {
		h.Known &^= packet.HasAck
	}
}

func (n *numbering) read(h *packet.Header, from int) {
	const small = 1 << 16
	to, hasSeq, hasAck := 1-from, h.Known.Has(packet.HasSeq), h.Known.Has(packet.HasAck)
	looksRelative := h.Seq < small && h.Ack < small && (h.Ack == 1 || h.Ack != n.base[to]+1)
	switch {
	case h.Flags&packet.ACK == 0:
		if n.state == noAckYet {
			n.base[from] = h.Seq
		} else {
			n.again = h.Seq
		}
	case h.Flags&packet.SYN == 0 && n.state == noAckYet && looksRelative:
		n.state = relative // the line that they count from was left out
	case h.Flags&packet.SYN != 0 || n.state == noAckYet:
		if hasSeq {
			n.base[from] = h.Seq
		} else if n.base[from] != 0 { // a bare ACK shows no number, and follows the SYN
			n.base[from]++
		}
		if n.state = undecided; hasAck {
			n.base[to] = h.Ack - 1
		}
	case n.state == undecided && hasAck && n.again != 0 && h.Ack == n.again+1:
		n.state = absolute
	case n.state == undecided && hasAck && n.again != 0 && h.Ack+n.base[to] == n.again+1:
		n.state = relative
	case n.state == undecided && hasAck && n.base[to] != 0:
		n.state = numberedLike(h.Ack, n.base[to])
	case n.state == undecided && hasSeq && n.base[from] != 0:
		n.state = numberedLike(h.Seq, n.base[from])
	}
}

func numberedLike(number, base uint32) numberingState {
	if min(number-base, base-number) < min(number, -number) {
		return absolute
	}
	return relative
}
