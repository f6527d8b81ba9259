package load

import (
	"encoding/binary"
	"net/netip"
)

const (
	flagFIN = 1 << 0
	flagSYN = 1 << 1
	flagRST = 1 << 2
	flagACK = 1 << 4

	protoTCP  = 6
	protoUDP  = 17
	vxlanPort = 8472
)

var be = binary.BigEndian

// A segment is a TCP packet on its way between two hosts. TCP and UDP checksums are left at zero.
type segment struct {
	from, to  *host
	src, dst  netip.AddrPort
	seq, ack  uint32
	stamp     uint32 // 0 for no TCP options
	payload   int
	id        uint16
	ttl       byte
	flags     byte
	tunnelled bool
}

func (s *segment) appendFrame(b []byte, cooked, outgoing bool) []byte {
	outermost := s.src.Addr()
	if s.tunnelled {
		outermost = s.from.address()
	}
	if cooked {
		b = s.appendCooked(b, outermost, outgoing)
	} else {
		b = s.appendEthernet(b, outermost)
	}
	if !s.tunnelled {
		return s.appendIP(b, s.src.Addr(), s.dst.Addr(), protoTCP, s.ttl, s.appendTCP)
	}
	return s.appendIP(b, outermost, s.to.address(), protoUDP, 64, s.appendVXLAN)
}

func etherType(address netip.Addr) uint16 {
	if address.Is6() {
		return 0x86dd
	}
	return 0x0800
}

func (s *segment) appendEthernet(b []byte, source netip.Addr) []byte {
	from, to := s.from.mac(), s.to.mac()
	return be.AppendUint16(append(append(b, to[:]...), from[:]...), etherType(source))
}

func (s *segment) appendCooked(b []byte, source netip.Addr, outgoing bool) []byte {
	const interfaceIndex, hardwareEthernet = 2, 1
	var packetType byte
	if outgoing {
		packetType = 4
	}
	from := s.from.mac()
	b = append(be.AppendUint16(b, etherType(source)), 0, 0, 0, 0, 0, interfaceIndex, 0, hardwareEthernet, packetType,
		byte(len(from)))
	return append(append(b, from[:]...), 0, 0)
}

func (s *segment) appendIP(b []byte, src, dst netip.Addr, proto, ttl byte, appendBody func([]byte) []byte) []byte {
	start := len(b)
	if src.Is6() {
		from, to := src.As16(), dst.As16()
		b = appendBody(append(append(append(b, 0x60, 0, 0, 0, 0, 0, proto, ttl), from[:]...), to[:]...))
		be.PutUint16(b[start+4:], uint16(len(b)-start-40))
		return b
	}
	const dontFragment = 0x40
	from, to := src.As4(), dst.As4()
	b = append(b, 0x45, 0, 0, 0, byte(s.id>>8), byte(s.id), dontFragment, 0, ttl, proto, 0, 0)
	b = appendBody(append(append(b, from[:]...), to[:]...))
	be.PutUint16(b[start+2:], uint16(len(b)-start))
	be.PutUint16(b[start+10:], checksum(b[start:start+20]))
	return b
}

func checksum(header []byte) uint16 {
	var sum uint32
	for i := 0; i < len(header); i += 2 {
		sum += uint32(be.Uint16(header[i:]))
	}
	sum = sum>>16 + sum&0xffff
	return ^uint16(sum + sum>>16)
}

func (s *segment) appendVXLAN(b []byte) []byte {
	start := len(b)
	b = be.AppendUint16(be.AppendUint16(b, 0xc000|(s.src.Port()^s.dst.Port())), vxlanPort)
	b = append(b, 0, 0, 0, 0, 8, 0, 0, 0, 0, 0, 1, 0) // length and checksum, then the header of network 1
	b = s.appendIP(s.appendEthernet(b, s.src.Addr()), s.src.Addr(), s.dst.Addr(), protoTCP, s.ttl, s.appendTCP)
	be.PutUint16(b[start+4:], uint16(len(b)-start))
	return b
}

func (s *segment) appendTCP(b []byte) []byte {
	start := len(b)
	b = be.AppendUint16(be.AppendUint16(b, s.src.Port()), s.dst.Port())
	b = be.AppendUint32(be.AppendUint32(b, s.seq), s.ack)
	b = append(b, 0, s.flags, 0xfa, 0xf0, 0, 0, 0, 0)
	if s.stamp != 0 {
		if s.flags&flagSYN != 0 {
			b = append(b, 2, 4, 0x05, 0xb4, 1, 3, 3, 7, 4, 2) // MSS 1460, window scale 7, SACK permitted
		} else {
			b = append(b, 1, 1)
		}
		b = be.AppendUint32(be.AppendUint32(append(b, 8, 10), s.stamp), 0)
	}
	b[start+12] = byte((len(b) - start) / 4 << 4)
	return append(b, make([]byte, s.payload)...)
}
