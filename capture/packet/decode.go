package packet

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"slices"
)

var be, le = binary.BigEndian, binary.LittleEndian

const (
	etherIPv4     = 0x0800
	etherARP      = 0x0806
	etherERSPAN3  = 0x22eb
	etherBridging = 0x6558
	etherVLAN     = 0x8100
	etherIPv6     = 0x86dd
	etherMPLS     = 0x8847
	etherMPLSCast = 0x8848
	etherPPPoE    = 0x8864
	etherQinQ     = 0x88a8
	etherERSPAN2  = 0x88be
	etherOldQinQ  = 0x9100

	hardwareLoopback = 772
	maxTunnelDepth   = 8
	vniValid         = 8 // in VXLAN's flags
)

// VXLANPorts are the UDP ports always read as VXLAN: IANA's, flannel's and Weave's.
var VXLANPorts = []uint16{4789, 8472, 6784}

// LoopbackIndex is the interface index of lo, in every Linux network namespace.
const LoopbackIndex = 1

// GenevePort is Geneve's UDP port.
const GenevePort = 6081

// Decoder decodes frames into its Packet. The zero value is ready to use.
type Decoder struct {
	Packet
	// ExtraVXLANPorts are read as VXLAN besides VXLANPorts.
	ExtraVXLANPorts []uint16

	frame   []byte
	missing int // bytes that the snapshot cut off
	depth   int
	quoting bool
	// transportAt and transportLen locate the innermost TCP or UDP packet.
	transportAt, transportLen int
	name, alias               [255]byte
	addrs                     [MaxDNSAddrs]netip.Addr
}

// Decode reads a frame that was wireLen bytes long before the snapshot cut it. Whatever is malformed or cut too
// short gets the Kind Other.
func (d *Decoder) Decode(link LinkType, frame []byte, wireLen int) *Packet {
	d.Kind, d.Link, d.HeaderLen = Other, Link{}, 0
	if d.Tunnel.Kind != NoTunnel {
		d.Tunnel = Tunnel{}
	}
	d.frame, d.missing, d.depth = frame, max(wireLen-len(frame), 0), 0
	d.link(link, 0)
	return &d.Packet
}

func (d *Decoder) link(link LinkType, at int) {
	b := d.frame[at:]
	switch link {
	case LinkEthernet:
		if len(b) >= 14 {
			d.DstMAC, d.SrcMAC = MAC(b[:6]), MAC(b[6:12])
			d.network(be.Uint16(b[12:]), at+14)
		}
	case LinkCooked2:
		if len(b) >= 20 {
			d.IfIndex = cookedIndex(link, b)
			d.cooked(uint16(b[10]), uint16(b[11]), b[12:18])
			d.network(be.Uint16(b), at+20)
		}
	case LinkCooked:
		if len(b) >= 16 {
			d.IfIndex = cookedIndex(link, b)
			d.cooked(be.Uint16(b), be.Uint16(b[4:]), b[6:12])
			d.network(be.Uint16(b[14:]), at+16)
		}
	case LinkNull, LinkLoop:
		d.ip(at + 4)
	case LinkRaw, LinkRawLegacy, LinkRawOpenBSD, LinkIPv4, LinkIPv6:
		d.ip(at)
	case LinkNFLOG:
		d.nflog(at)
	case LinkPktap, LinkPktapApple:
		d.pktap(at)
	}
}

// cookedIndex returns the interface's index. The first version of the header tells only the loopback's.
func cookedIndex(link LinkType, header []byte) uint32 {
	switch {
	case link == LinkCooked2:
		return be.Uint32(header[4:])
	case be.Uint16(header[2:]) == hardwareLoopback:
		return LoopbackIndex
	}
	return 0
}

func (d *Decoder) cooked(packetType, addressLen uint16, address []byte) {
	const otherHost, outgoing = 3, 4
	switch packetType {
	case otherHost:
		d.Dir = Transit
	case outgoing:
		d.Dir = Out
	default:
		d.Dir = In
	}
	if addressLen == 6 {
		d.SrcMAC = MAC(address)
	}
}

// nflog walks the attributes, whose lengths and types are in the byte order of the machine that captured.
func (d *Decoder) nflog(at int) {
	const inDevice, outDevice, payload = 4, 5, 9
	for at += 4; at+4 <= len(d.frame); {
		b := d.frame[at:]
		size, kind := int(le.Uint16(b)), le.Uint16(b[2:])
		if kind&0xff == 0 {
			size, kind = int(be.Uint16(b)), be.Uint16(b[2:])
		}
		switch {
		case size < 4:
			return
		case kind == payload:
			d.ip(at + 4)
			return
		case kind == inDevice && len(b) >= 8:
			d.IfIndex, d.Dir = be.Uint32(b[4:]), In
		case kind == outDevice && len(b) >= 8:
			d.IfIndex, d.Dir = be.Uint32(b[4:]), Out
		}
		at += (size + 3) &^ 3
	}
}

func (d *Decoder) pktap(at int) {
	const fixedLen, flagIn, flagOut = 40, 1, 2
	b := d.frame[at:]
	if len(b) < fixedLen {
		return
	}
	size, inner := le.Uint32(b), LinkType(le.Uint32(b[8:]))
	if size < fixedLen || uint64(size) > uint64(len(b)) || inner == LinkPktap || inner == LinkPktapApple {
		return
	}
	d.IfName, _, _ = bytes.Cut(b[12:36], []byte{0})
	if flags := le.Uint32(b[36:]); flags&flagIn != 0 {
		d.Dir = In
	} else if flags&flagOut != 0 {
		d.Dir = Out
	}
	d.link(inner, at+int(size))
}

// network strips VLAN, MPLS and PPPoE headers, and decodes what they carry.
func (d *Decoder) network(etherType uint16, at int) {
	for at <= len(d.frame) {
		b := d.frame[at:]
		d.HeaderLen = at
		switch {
		case etherType == etherIPv4 || etherType == etherIPv6:
			d.ip(at)
		case etherType == etherARP:
			d.arp(at)
		case len(b) < 4:
		case etherType == etherVLAN || etherType == etherQinQ || etherType == etherOldQinQ:
			if d.VLAN == 0 && d.depth == 0 {
				d.VLAN = be.Uint16(b) & 0xfff
			}
			etherType, at = be.Uint16(b[2:]), at+4
			continue
		case etherType == etherMPLS || etherType == etherMPLSCast:
			if bottom := b[2]&1 != 0; bottom {
				etherType = etherIPv4
			}
			at += 4
			continue
		case etherType == etherPPPoE && len(b) >= 8:
			if ppp := be.Uint16(b[6:]); ppp == 0x21 || ppp == 0x57 {
				d.ip(at + 8)
			}
		}
		return
	}
}

// innerEthernet decodes a tunnelled frame. Its MACs mean nothing at the capture point, so they are not kept.
func (d *Decoder) innerEthernet(at int) {
	if at+14 <= len(d.frame) {
		d.network(be.Uint16(d.frame[at+12:]), at+14)
	}
}

func (d *Decoder) isVXLAN(port uint16) bool {
	return slices.Contains(VXLANPorts, port) || slices.Contains(d.ExtraVXLANPorts, port)
}
