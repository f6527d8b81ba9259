// Package packet decodes the headers of one captured frame, through any tunnels, without allocating.
package packet

import (
	"net"
	"net/netip"
)

// Packet is one decoded frame. It is meant to be reused: its slices are valid until the next Decode.
type Packet struct {
	Kind Kind
	Link
	// Tunnel is the outermost encapsulation. Header is always the innermost packet's.
	Tunnel Tunnel
	Header

	// Quote is the packet that an ICMPError is about. If that packet was a tunnel's and enough of it was quoted,
	// Quote is the inner packet and QuoteInTunnel is set.
	Quote         Header
	QuoteInTunnel bool

	// Question is the dotted name, with no final dot, of a DNS message's first question. It may be empty.
	Question     []byte
	QuestionType uint16
	// Answer is valid for a DNS response. The AnswersLen bytes after HeaderLen hold its addresses and CNAMEs, and no more.
	Answer     DNSAnswer
	AnswersLen int

	// Neighbour is valid for the Kind of that name. Header.Src is then the sender's own address.
	Neighbour NeighbourMessage

	// HeaderLen counts the frame's leading bytes that hold no application payload but a DNS question.
	HeaderLen int
}

// Kind says which of a Packet's fields are valid.
type Kind uint8

// The kinds of packet. Later fragments and unknown protocols are Other.
const (
	Other Kind = iota
	TCP
	UDP
	DNS // over UDP, to or from DNSPort or one of BackendDNSPorts
	EchoRequest
	EchoReply
	ICMPError
	Neighbour // ARP, or an NDP solicitation or advertisement
)

// Link is what the link layer tells. Zero values mean unknown.
type Link struct {
	Dir            Direction
	SrcMAC, DstMAC MAC
	VLAN           uint16 // the outermost tag
	IfIndex        uint32
	IfName         []byte
}

// Direction is a packet's direction as seen from the capturing host.
type Direction uint8

// The directions. Transit is received too, but was addressed to another machine's MAC, as on a bridge port.
const (
	NoDirection Direction = iota
	In
	Transit
	Out
)

// Received reports whether the packet came into the host.
func (d Direction) Received() bool { return d == In || d == Transit }

// String returns "in", "out", or "" when the direction is unknown.
func (d Direction) String() string { return [...]string{"", "in", "in", "out"}[d] }

// MAC is an Ethernet address. The zero MAC means unknown.
type MAC [6]byte

func (m MAC) String() string { return net.HardwareAddr(m[:]).String() }

// Header holds an IP packet's network and transport headers.
type Header struct {
	Src, Dst         netip.Addr // see Named
	SrcPort, DstPort uint16
	Known            Fields
	Proto            uint8
	TTL              uint8
	ID               uint16 // IPv4's identification, or the low bits of IPv6's flow label
	DontFragment     bool
	Flags            TCPFlags
	MSS              uint16 // 0 if absent
	Length           uint32 // of the whole IP packet on the wire; 0 if unknown
	Payload          uint32 // length of the TCP or UDP payload on the wire
	Seq, Ack         uint32
	TSval            uint32

	DNSID    uint16
	DNSReply bool

	ICMPType, ICMPCode uint8
	EchoID, EchoSeq    uint16
	MTU                uint16 // of a "fragmentation needed" or "packet too big"
}

// Fields is the set of optional Header fields that hold a value. Text and ICMP quotes lack many.
type Fields uint16

// The optional fields.
const (
	HasTTL Fields = 1 << iota
	HasID
	HasSrcPort
	HasDstPort
	HasFlags
	HasSeq // absolute, as is Ack
	HasAck
	HasTSval
	HasDNSID
	HasEcho // EchoID and EchoSeq

	HasPorts = HasSrcPort | HasDstPort

	// MidStream marks the sighting of a later segment that stands in for its connection's SYN.
	MidStream Fields = 1 << 14
)

// Has reports whether all the given fields are in the set.
func (f Fields) Has(all Fields) bool { return f&all == all }

// TCPFlags is the flags byte of a TCP header.
type TCPFlags uint8

// The TCP flags.
const (
	FIN TCPFlags = 1 << iota
	SYN
	RST
	PSH
	ACK
)

// IP protocol numbers.
const (
	ProtoICMP   = 1
	ProtoIPIP   = 4
	ProtoTCP    = 6
	ProtoUDP    = 17
	ProtoIPv6   = 41
	ProtoGRE    = 47
	ProtoICMPv6 = 58
)

// PlainProto lets ICMP stand for ICMPv6 too, as flows and sockets do.
func PlainProto(proto uint8) uint8 {
	if proto == ProtoICMPv6 {
		return ProtoICMP
	}
	return proto
}

// Tunnel is the outer packet of an encapsulation.
type Tunnel struct {
	Kind             TunnelKind
	Src, Dst         netip.Addr
	SrcPort, DstPort uint16 // for tunnels over UDP
	VNI              uint32
	Length           uint32 // of the outer IP packet; 0 if unknown
	// BadChecksum means that the outer UDP checksum is wrong, and not merely left unfinished by offload.
	BadChecksum bool
}

// TunnelKind names an encapsulation.
type TunnelKind uint8

// The encapsulations.
const (
	NoTunnel TunnelKind = iota
	VXLAN
	Geneve
	IPIP // IPv4 or IPv6 in either
	GRE
	ERSPAN
)

func (k TunnelKind) String() string {
	return [...]string{"", "vxlan", "geneve", "ipip", "gre", "erspan"}[k]
}

// NeighbourMessage asks for, or tells, the MAC of an address.
type NeighbourMessage struct {
	Answer bool
	Target netip.Addr // the address asked for, or answered for
	MAC    MAC        // of Target, in an answer
}

// Named returns a stand-in for an address of which pasted text gives only a name. It keeps the name as its zone.
func Named(name string) netip.Addr { return netip.IPv6Unspecified().WithZone(name) }
