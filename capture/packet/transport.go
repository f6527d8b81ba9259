package packet

import (
	"net/netip"
	"slices"
)

// DNSPort is the UDP port on which datagrams are read as DNS.
const DNSPort = 53

// BackendDNSPorts are where the DNS pods of OpenShift, Gardener and others listen, behind a Service's port 53. Istio
// redirects a pod's queries to 15053.
var BackendDNSPorts = []uint16{1053, 5353, 8053, 15053}

func (d *Decoder) tcp(h *Header, at, length int) {
	b := d.frame[at:]
	if len(b) < 8 {
		return
	}
	h.SrcPort, h.DstPort, h.Seq = be.Uint16(b), be.Uint16(b[2:]), be.Uint32(b[4:])
	h.Known |= HasPorts | HasSeq
	d.HeaderLen = at + 8
	if len(b) < 14 {
		return
	}
	size := int(b[12]>>4) * 4
	if size < 20 {
		return
	}
	h.Ack, h.Flags, h.Payload = be.Uint32(b[8:]), TCPFlags(b[13]), uint32(max(length-size, 0))
	h.Known |= HasFlags
	if h.Flags&ACK != 0 {
		h.Known |= HasAck
	}
	size = min(size, len(b))
	d.HeaderLen = at + size
	d.setKind(TCP)
	if h.Flags&SYN != 0 && size > 20 {
		h.synOptions(b[20:size])
	}
}

func (h *Header) synOptions(b []byte) {
	const end, nop, mss, timestamps = 0, 1, 2, 8
	const linuxOrder = 0x0204_0000_0402_080a // MSS, SACK permitted, timestamps: most SYNs need no loop
	if len(b) >= 12 && be.Uint64(b)&^0xffff_0000_0000 == linuxOrder {
		h.MSS, h.TSval, h.Known = be.Uint16(b[2:]), be.Uint32(b[8:]), h.Known|HasTSval
		return
	}
	for len(b) >= 4 && b[0] != end {
		size := int(b[1])
		switch {
		case b[0] == nop:
			size = 1
		case size < 2:
			return
		case b[0] == mss && size == 4:
			h.MSS = be.Uint16(b[2:])
		case b[0] == timestamps && size == 10 && len(b) >= 6:
			h.TSval = be.Uint32(b[2:])
			h.Known |= HasTSval
		}
		b = b[min(size, len(b)):]
	}
}

func (d *Decoder) udp(h *Header, at int) {
	b := d.frame[at:]
	if len(b) < 8 {
		return
	}
	h.SrcPort, h.DstPort, h.Payload = be.Uint16(b), be.Uint16(b[2:]), uint32(max(be.Uint16(b[4:]), 8)-8)
	h.Known |= HasPorts
	d.HeaderLen = at + 8
	// A client's random port may equal a tunnel's, so DNS comes first.
	if (h.SrcPort == DNSPort || h.DstPort == DNSPort) && d.dns(h, at+8) || d.udpTunnel(h, at) ||
		isBackendDNS(h, b[8:]) && d.dns(h, at+8) {
		return
	}
	d.setKind(UDP)
}

// dockerResolver is where Docker answers DNS inside a container. A rule there turns port 53 into a random one.
var dockerResolver = netip.AddrFrom4([4]byte{127, 0, 0, 11})

// isBackendDNS is strict, since such a port may be any client's, and multicast DNS expects no answer from its destination.
func isBackendDNS(h *Header, message []byte) bool {
	const isReply, opcode = 0x80, 0x78
	isOneQuery := len(message) >= 6 && message[2]&opcode == 0 && be.Uint16(message[4:]) == 1
	if !isOneQuery || h.SrcPort == h.DstPort || h.Dst.IsMulticast() {
		return false
	}
	if message[2]&isReply != 0 {
		return slices.Contains(BackendDNSPorts, h.SrcPort)
	}
	return slices.Contains(BackendDNSPorts, h.DstPort) || h.Dst == dockerResolver
}
