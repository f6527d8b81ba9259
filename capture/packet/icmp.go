package packet

import "net/netip"

// ICMP and ICMPv6 types.
const (
	ICMPEchoReply      = 0
	ICMPUnreachable    = 3
	ICMPEchoRequest    = 8
	ICMPTimeExceeded   = 11
	ICMPBadParameter   = 12
	ICMP6Unreachable   = 1
	ICMP6TooBig        = 2
	ICMP6TimeExceeded  = 3
	ICMP6BadParameter  = 4
	ICMP6EchoRequest   = 128
	ICMP6EchoReply     = 129
	ICMP6Solicitation  = 135
	ICMP6Advertisement = 136
)

// ICMPNeedsFragmentation is the code of the ICMPUnreachable that carries an MTU.
const ICMPNeedsFragmentation = 4

// ICMPKind classifies a message of ProtoICMP or ProtoICMPv6 by its type.
func ICMPKind(proto, icmpType uint8) Kind {
	if proto == ProtoICMPv6 {
		return icmp6Kinds[icmpType]
	}
	return icmpKinds[icmpType]
}

var (
	icmpKinds = [256]Kind{
		ICMPEchoRequest: EchoRequest, ICMPEchoReply: EchoReply,
		ICMPUnreachable: ICMPError, ICMPTimeExceeded: ICMPError, ICMPBadParameter: ICMPError,
	}
	icmp6Kinds = [256]Kind{
		ICMP6EchoRequest: EchoRequest, ICMP6EchoReply: EchoReply, ICMP6Solicitation: Neighbour, ICMP6Advertisement: Neighbour,
		ICMP6Unreachable: ICMPError, ICMP6TooBig: ICMPError, ICMP6TimeExceeded: ICMPError, ICMP6BadParameter: ICMPError,
	}
)

func (d *Decoder) icmp(h *Header, at int) {
	b := d.frame[at:]
	if len(b) < 8 {
		return
	}
	h.ICMPType, h.ICMPCode = b[0], b[1]
	d.HeaderLen = at + 8
	switch kind := ICMPKind(h.Proto, h.ICMPType); {
	case kind == EchoRequest || kind == EchoReply:
		h.EchoID, h.EchoSeq = be.Uint16(b[4:]), be.Uint16(b[6:])
		h.Known |= HasEcho
		d.setKind(kind)
	case d.quoting:
	case kind == ICMPError:
		if h.Proto == ProtoICMPv6 && h.ICMPType == ICMP6TooBig ||
			h.Proto == ProtoICMP && h.ICMPType == ICMPUnreachable && h.ICMPCode == ICMPNeedsFragmentation {
			h.MTU = be.Uint16(b[6:])
		}
		d.Kind, d.Quote, d.QuoteInTunnel, d.quoting = ICMPError, Header{}, false, true
		d.ip(at + 8)
		d.quoting = false
	case kind == Neighbour:
		d.ndp(at)
	}
}

func (d *Decoder) ndp(at int) {
	const fixedLen, sourceMAC, targetMAC = 24, 1, 2
	b := d.frame[at:]
	if len(b) < fixedLen {
		return
	}
	d.Kind, d.HeaderLen = Neighbour, at+fixedLen
	d.Neighbour = NeighbourMessage{Answer: b[0] == ICMP6Advertisement, Target: netip.AddrFrom16([16]byte(b[8:24]))}
	mac := d.SrcMAC
	if option := b[fixedLen:]; len(option) >= 8 && (option[0] == sourceMAC || option[0] == targetMAC) && option[1] == 1 {
		mac, d.HeaderLen = MAC(option[2:8]), d.HeaderLen+8
	}
	if d.Neighbour.Answer {
		d.Neighbour.MAC = mac
	}
}
