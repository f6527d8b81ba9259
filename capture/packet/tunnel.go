package packet

import "net/netip"

// enterTunnel notes outer as a tunnel's header, and reports whether to decode what it carries.
func (d *Decoder) enterTunnel(outer *Header, kind TunnelKind, vni uint32) bool {
	switch {
	case d.quoting:
	// ERSPAN only carries a mirror to the capturing host: a tunnel inside it is the one that the packet really took.
	case d.Tunnel.Kind == NoTunnel || d.Tunnel.Kind == ERSPAN:
		d.Tunnel = Tunnel{
			Kind: kind, Src: outer.Src, Dst: outer.Dst, SrcPort: outer.SrcPort, DstPort: outer.DstPort,
			VNI: vni, Length: outer.Length,
		}
	}
	d.QuoteInTunnel = d.quoting
	d.depth++
	return d.depth <= maxTunnelDepth
}

// udpTunnel decodes the datagram whose UDP header is at at, if it is VXLAN or Geneve.
func (d *Decoder) udpTunnel(h *Header, at int) bool {
	const vxlanGPEPort, nextIPv4, nextIPv6 = 4790, 1, 2
	b := d.frame[at+8:]
	if len(b) < 8 {
		return false
	}
	var kind TunnelKind
	inner, etherType := at+16, uint16(etherBridging)
	switch {
	case d.isVXLAN(h.DstPort) && b[0]&vniValid != 0:
		kind = VXLAN
	case h.DstPort == vxlanGPEPort && b[0]&vniValid != 0:
		if kind = VXLAN; b[3] == nextIPv4 || b[3] == nextIPv6 {
			etherType = etherIPv4
		}
	case h.DstPort == GenevePort && b[0]>>6 == 0:
		kind, inner, etherType = Geneve, inner+int(b[0]&0x3f)*4, be.Uint16(b[2:])
	default:
		return false
	}
	outermost, size := d.depth == 0 && !d.quoting, int(h.Payload)+8
	if !d.enterTunnel(h, kind, be.Uint32(b[4:])>>8) {
		return true
	}
	d.tunnelled(etherType, inner)
	// Data segments are not summed: they are most of a capture, and never become sightings.
	if outermost && d.Kind != Other && d.Kind != UDP && (d.Kind != TCP || d.Flags&SYN != 0) && at+size <= len(d.frame) {
		d.Tunnel.BadChecksum = d.badOuterChecksum(d.frame[at : at+size])
	}
	return true
}

func (d *Decoder) tunnelled(etherType uint16, at int) {
	if etherType == etherBridging {
		d.innerEthernet(at)
	} else {
		d.network(etherType, at)
	}
}

func (d *Decoder) gre(h *Header, at int) {
	const hasChecksum, hasKey, hasSequence = 0x80, 0x20, 0x10
	b := d.frame[at:]
	if version := b[1] & 7; version != 0 {
		return
	}
	size, key := 4, uint32(0)
	if b[0]&hasChecksum != 0 {
		size += 4
	}
	if b[0]&hasKey != 0 && size+4 <= len(b) {
		size, key = size+4, be.Uint32(b[size:])
	}
	if b[0]&hasSequence != 0 {
		size += 4
	}
	kind, etherType := GRE, be.Uint16(b[2:])
	switch {
	case etherType == etherERSPAN2:
		kind, etherType = ERSPAN, etherBridging
		if b[0]&hasSequence != 0 { // type I has neither a sequence number nor a header
			size += 8
		}
	case etherType == etherERSPAN3 && size+12 <= len(b):
		kind, etherType = ERSPAN, etherBridging
		size += 12 + 8*int(b[size+11]&1)
	}
	if d.enterTunnel(h, kind, key) {
		d.tunnelled(etherType, at+size)
	}
}

// badOuterChecksum checks a whole UDP datagram. Offload leaves a checksum holding only its pseudo-header's sum, and
// the kernel computes the outer one as though an unfinished inner one were finished: neither is corruption.
func (d *Decoder) badOuterChecksum(datagram []byte) bool {
	stored := be.Uint16(datagram[6:])
	pseudo := PseudoChecksum(d.Tunnel.Src, d.Tunnel.Dst, ProtoUDP, len(datagram))
	if stored == 0 || stored == pseudo || fold(uint32(pseudo)+sum(datagram)) == 0xffff {
		return false
	}
	return !d.innerUnfinished()
}

func (d *Decoder) innerUnfinished() bool {
	checksumAt := d.transportAt + 6
	if d.Proto == ProtoTCP {
		checksumAt = d.transportAt + 16
	}
	return (d.Proto == ProtoTCP || d.Proto == ProtoUDP) && checksumAt+2 <= len(d.frame) &&
		be.Uint16(d.frame[checksumAt:]) == PseudoChecksum(d.Src, d.Dst, d.Proto, d.transportLen)
}

// PseudoChecksum is the sum of a TCP or UDP pseudo-header, which offload leaves in the checksum field.
func PseudoChecksum(src, dst netip.Addr, proto uint8, length int) uint16 {
	from, to := src.As16(), dst.As16()
	skip := 16 - src.BitLen()/8
	return fold(sum(from[skip:]) + sum(to[skip:]) + uint32(proto) + uint32(length))
}

func sum(b []byte) (total uint32) {
	for ; len(b) >= 2; b = b[2:] {
		total += uint32(be.Uint16(b))
	}
	if len(b) == 1 {
		total += uint32(b[0]) << 8
	}
	return uint32(fold(total))
}

func fold(total uint32) uint16 {
	for total > 0xffff {
		total = total>>16 + total&0xffff
	}
	return uint16(total)
}
