package packet

// Frame is a captured packet that lies in a buffer with others.
type Frame struct {
	Time       int64 // Unix nanoseconds
	Start, End uint32
	WireLen    uint32
	Dir        Direction // if the file tells it
}

// Segment is what matters of a TCP packet from after the handshake.
type Segment struct {
	Time int64
	// Src and Dst are each an IPv4 address above a port. In IPv6, Src is IsV6 above its port, and V6At locates the two
	// addresses in the buffer.
	Src, Dst uint64
	V6At     uint32
	Seq, Ack uint32
	Payload  uint32
	IfIndex  uint32
	Overhead uint8 // bytes of IP and TCP header
	Flags    TCPFlags
	// Relative means that Seq and Ack count from the handshake, as in text.
	Relative bool
}

// IsV6 is a bit of Segment.Src.
const IsV6 = 1 << 48

// Skim reads frames for as long as they are ordinary segments, which are nearly all of a busy capture, and returns how
// many were. It agrees with Decode, in a fifth of the time, and leaves to it whatever is unusual.
func (d *Decoder) Skim(link LinkType, buffer []byte, frames []Frame, into []Segment) int {
	linkLen, typeAt := skimmable(link)
	if linkLen == 0 {
		return 0
	}
	count := 0
	for count < len(frames) {
		f, s := &frames[count], &into[count]
		at := int(f.Start) + linkLen
		if at+40 > int(f.End) {
			break
		}
		taken, etherType := 0, be.Uint16(buffer[at-linkLen+typeAt:at])
		if etherType == etherIPv4 && buffer[at+9] == ProtoTCP {
			if TCPFlags(buffer[at+33])&SYN != 0 { // or it has IP options, which Decode takes too
				break
			}
			taken = skimPlain(buffer, linkLen, typeAt, frames[count:], into[count:])
		} else if d.skimLayers(etherType, buffer[:f.End], at, s) {
			s.Time, s.IfIndex, taken = f.Time, 0, 1
		}
		if count += taken; taken == 0 {
			break
		}
	}
	for i := 0; i < count && link != LinkEthernet; i++ {
		into[i].IfIndex = cookedIndex(link, buffer[frames[i].Start:])
	}
	return count
}

// skimPlain is Skim for TCP straight over IPv4. It calls nothing, so that all it needs stays in registers.
func skimPlain(buffer []byte, linkLen, typeAt int, frames []Frame, into []Segment) int {
	into = into[:len(frames)]
	for i := range frames {
		at, kindAt := int(frames[i].Start)+linkLen, int(frames[i].Start)+typeAt
		if int(frames[i].End) < at+40 {
			return i
		}
		ip := (*[40]byte)(buffer[at : at+40])
		if be.Uint16(buffer[kindAt:kindAt+2]) != etherIPv4 || !isPlainIPv4(ip) || ip[9] != ProtoTCP {
			return i
		}
		s, tcp := &into[i], (*[20]byte)(ip[20:])
		s.Time, s.IfIndex = frames[i].Time, 0
		s.readEnds(be.Uint64(ip[12:]), tcp)
		if !s.readTCP(tcp, 20, uint32(be.Uint16(ip[2:]))) {
			return i
		}
	}
	return len(frames)
}

// skimmable returns the length of a link's header and the place of its EtherType, or 0 for a rare link.
func skimmable(link LinkType) (length, typeAt int) {
	switch link {
	case LinkEthernet:
		return 14, 12
	case LinkCooked:
		return 16, 14
	case LinkCooked2:
		return 20, 0
	}
	return 0, 0
}

// isPlainIPv4 rules out options and later fragments.
func isPlainIPv4(ip *[40]byte) bool { return be.Uint64(ip[:])&0xff00_0000_0000_1fff == 0x45<<56 }

// skimLayers goes through a VLAN tag, one VXLAN or IP-in-IP tunnel, and IPv6.
func (d *Decoder) skimLayers(etherType uint16, frame []byte, at int, s *Segment) bool {
	if etherType == etherVLAN {
		etherType, at = be.Uint16(frame[at+2:at+4]), at+4
	}
	for inTunnel := false; at+40 <= len(frame); inTunnel = true {
		var proto uint8
		var addrs uint64
		var length, size uint32
		switch ip := (*[40]byte)(frame[at : at+40]); {
		case etherType == etherIPv4 && isPlainIPv4(ip):
			proto, length, size = ip[9], uint32(be.Uint16(ip[2:])), 20
			addrs = be.Uint64(ip[12:])
		case etherType == etherIPv6 && ip[0]>>4 == 6:
			proto, length, size, s.V6At = ip[6], uint32(be.Uint16(ip[4:]))+40, 40, uint32(at+8)
		}
		if at += int(size); length < size+20 || at+20 > len(frame) {
			return false
		}
		switch next := (*[20]byte)(frame[at : at+20]); {
		case proto == ProtoTCP:
			if s.readEnds(addrs, next); etherType == etherIPv6 {
				s.Src |= IsV6
			}
			return s.readTCP(next, size, length)
		case inTunnel:
			return false
		case proto == ProtoIPIP:
		case proto != ProtoUDP || be.Uint16(next[:]) == DNSPort || be.Uint16(next[2:]) == DNSPort:
			return false
		case d.isVXLAN(be.Uint16(next[2:])) && next[8]&vniValid != 0 && at+30 <= len(frame):
			etherType, at = be.Uint16(frame[at+28:at+30]), at+30
		default:
			return false
		}
	}
	return false
}

func (s *Segment) readEnds(addrs uint64, tcp *[20]byte) {
	s.Src, s.Dst = addrs>>32<<16|uint64(be.Uint16(tcp[:])), addrs<<32>>16|uint64(be.Uint16(tcp[2:]))
}

// readTCP reports whether the segment is an ordinary one.
func (s *Segment) readTCP(tcp *[20]byte, ipSize, ipLength uint32) bool {
	numbers, overhead := be.Uint64(tcp[4:]), ipSize+uint32(tcp[12]>>4)*4
	s.Seq, s.Ack, s.Flags = uint32(numbers>>32), uint32(numbers), TCPFlags(tcp[13])
	s.Payload, s.Overhead = ipLength-overhead, uint8(overhead)
	return s.Flags&(SYN|RST|ACK) == ACK && tcp[12] >= 5<<4 && overhead <= ipLength
}
