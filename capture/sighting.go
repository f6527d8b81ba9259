package capture

import "synpath/capture/packet"

// Sighting is one packet of a handshake, query or ping at one place. It holds no pointers, so millions cost the garbage
// collector nothing.
type Sighting struct {
	Time     int64 // nanoseconds on the host's clock
	Src, Dst Addr
	// Key is what a request and its replies share at every hop: the SYN's sequence number, or the DNS id. It is 0 for
	// ping and other UDP.
	Key uint32
	// Stamp is a TCP packet's TSval, or a DNS question's number in Sightings.Question; 0 if there is none.
	Stamp uint32
	// Serial is a TCP reply's own sequence number, a ping's, or a DNS response's number in Sightings.Answer.
	Serial uint32
	Point  uint32 // see Sightings.Point
	// A ping's id is the request's SrcPort and the reply's DstPort.
	SrcPort, DstPort uint16
	ID               uint16
	Length           uint16
	MSS              uint16
	OuterSrcPort     uint16
	Known            packet.Fields
	Kind             Kind
	TTL              uint8
}

// Source returns the packet's source.
func (s *Sighting) Source() Endpoint { return Endpoint{s.Src, s.SrcPort} }

// Destination returns the packet's destination.
func (s *Sighting) Destination() Endpoint { return Endpoint{s.Dst, s.DstPort} }

// Kind is a Class and a Role.
type Kind uint8

// Class is the protocol of an exchange.
type Class uint8

// The classes. Every UDP datagram is recorded as a Request: only matching can tell which are answers.
const (
	TCP Class = iota
	DNS
	Ping
	UDP
)

// Role is a packet's part in an exchange.
type Role uint8

// The roles.
const (
	Request Role = iota
	Answer
	// Reset is a server's RST to a SYN if it has an ACK, and a client's to a SYN-ACK if not.
	Reset
	// Error is an ICMP error. Its addresses and ports are those of the packet that it quotes.
	Error
)

// KindOf joins a class and a role.
func KindOf(class Class, role Role) Kind { return Kind(class)<<2 | Kind(role) }

// Class returns the protocol.
func (k Kind) Class() Class { return Class(k >> 2) }

// Role returns the packet's part in its exchange.
func (k Kind) Role() Role { return Role(k & 3) }

// ErrorSighting is an ICMP error. Its Sighting describes the quoted packet, but for Time, Point and OuterSrcPort.
type ErrorSighting struct {
	Sighting
	From, To   Addr
	OwnID      uint16
	MTU        uint16
	OwnKnown   packet.Fields
	OwnTTL     uint8
	Type, Code uint8
	V6         bool
	// AnyClass means that the quote does not show its protocol. AboutOuter means that the packet was in a tunnel.
	AnyClass, AboutOuter bool
	// QuotesRequest means that the quote shows a SYN, a DNS query or a ping.
	QuotesRequest bool
}

// Sightings is every packet that matching needs.
type Sightings struct {
	// Shards divide the sightings by ShardOf, so that each can be matched alone, in a processor's cache.
	Shards [ShardCount]Shard
	// Keyless are those whose Key is unknown, as in most kernel log lines.
	Keyless []Sighting
	Errors  []ErrorSighting
	Streams [][]Stream
	Resets  []ResetSighting
	// Segments are those of each SegmentLog, in no order.
	Segments [][]Sighting
	Taps     []*Tap

	points    []*PlacedPoint
	questions internTable[string]
	answers   internTable[DNSAnswer]
}

// Point returns the point that a Sighting refers to.
func (s *Sightings) Point(id uint32) *PlacedPoint { return s.points[id] }

// Points counts the points.
func (s *Sightings) Points() int { return len(s.points) }

// PlacedPoint is a Point with the numbers that say which other points are at the same place.
type PlacedPoint struct {
	Point
	Tap *Tap
	// Place is equal for points that differ only in MAC addresses or BadChecksum.
	Place uint32
}
