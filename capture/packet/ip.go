package packet

import "net/netip"

// header is where the IP packet being decoded goes.
func (d *Decoder) header() *Header {
	if d.quoting {
		return &d.Quote
	}
	return &d.Header
}

func (d *Decoder) setKind(kind Kind) {
	if !d.quoting {
		d.Kind = kind
	}
}

func (d *Decoder) ip(at int) {
	if at+20 > len(d.frame) {
		return
	}
	switch d.frame[at] >> 4 {
	case 4:
		d.ipv4(at)
	case 6:
		d.ipv6(at)
	}
}

func (d *Decoder) ipv4(at int) {
	b := d.frame[at:]
	size := int(b[0]&15) * 4
	if size < 20 || size > len(b) {
		return
	}
	h := d.header()
	*h = Header{}
	h.Src, h.Dst = netip.AddrFrom4([4]byte(b[12:16])), netip.AddrFrom4([4]byte(b[16:20]))
	h.Known, h.Proto, h.TTL, h.ID, h.DontFragment = HasTTL|HasID, b[9], b[8], be.Uint16(b[4:]), b[6]&0x40 != 0
	h.Length = uint32(be.Uint16(b[2:]))
	if h.Length == 0 { // segmentation offload leaves it empty
		h.Length = uint32(len(b) + d.missing)
	}
	d.HeaderLen = at + size
	if offset := be.Uint16(b[6:]) & 0x1fff; offset == 0 {
		d.transport(h, at+size, int(h.Length)-size)
	}
}

func (d *Decoder) ipv6(at int) {
	const hopByHop, routing, fragment, authentication, destination = 0, 43, 44, 51, 60
	b := d.frame[at:]
	if len(b) < 40 {
		return
	}
	h := d.header()
	*h = Header{
		Src: netip.AddrFrom16([16]byte(b[8:24])), Dst: netip.AddrFrom16([16]byte(b[24:40])),
		Known: HasTTL | HasID, Proto: b[6], TTL: b[7], ID: be.Uint16(b[2:]), DontFragment: true,
		Length: uint32(be.Uint16(b[4:])) + 40,
	}
	if h.Length == 40 { // a jumbogram, or segmentation offload
		h.Length = uint32(len(b) + d.missing)
	}
	d.HeaderLen = at + 40
	for size := 40; size+8 <= len(b); {
		next := b[size:]
		switch h.Proto {
		case hopByHop, routing, destination:
			size += (int(next[1]) + 1) * 8
		case authentication:
			size += (int(next[1]) + 2) * 4
		case fragment:
			if be.Uint16(next[2:])>>3 != 0 {
				return
			}
			size += 8
		default:
			d.transport(h, at+size, int(h.Length)-size)
			return
		}
		h.Proto = next[0]
	}
}

// transport decodes what follows the IP header: length bytes on the wire.
func (d *Decoder) transport(h *Header, at, length int) {
	if at+4 > len(d.frame) || length < 0 {
		return
	}
	d.transportAt, d.transportLen = at, length
	switch h.Proto {
	case ProtoTCP:
		d.tcp(h, at, length)
	case ProtoUDP:
		d.udp(h, at)
	case ProtoICMP, ProtoICMPv6:
		d.icmp(h, at)
	case ProtoIPIP, ProtoIPv6:
		if d.enterTunnel(h, IPIP, 0) {
			d.ip(at)
		}
	case ProtoGRE:
		d.gre(h, at)
	}
}

func (d *Decoder) arp(at int) {
	const request, reply = 1, 2
	b := d.frame[at:]
	if d.quoting || len(b) < 28 || be.Uint16(b[2:]) != etherIPv4 || b[4] != 6 || b[5] != 4 {
		return
	}
	d.Header = Header{Src: netip.AddrFrom4([4]byte(b[14:18])), Dst: netip.AddrFrom4([4]byte(b[24:28]))}
	switch be.Uint16(b[6:]) {
	case request:
		d.Neighbour = NeighbourMessage{Target: d.Dst}
	case reply:
		d.Neighbour = NeighbourMessage{Answer: true, Target: d.Src, MAC: MAC(b[8:14])}
	default:
		return
	}
	d.Kind, d.HeaderLen = Neighbour, at+28
}
