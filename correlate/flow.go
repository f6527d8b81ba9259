// Package correlate matches sightings into flows: their hops in order, rewrites, outcomes and clocks. It does no I/O.
package correlate

import (
	"time"

	"synpath/capture"
)

// Flow is one TCP connection attempt, one DNS query or other UDP request, or one ping run.
type Flow struct {
	Proto    Proto
	Outcome  Outcome
	HasID    bool
	ID       uint32 // the sequence number, DNS id or ping id, at the first hop
	Attempts int
	Question string // of a DNS query, such as "A example.org"

	// Hops is the request's path, in order, each place once. It is never empty.
	Hops []Hop
	// Origin is the request as its socket sent it. It differs from the first hop where conntrack shows a rewrite ahead
	// of every capture point.
	Origin struct{ Src, Dst capture.Endpoint }
	// Rewrites are the request's, in order.
	Rewrites []Rewrite

	// ReplyHops is the path of the SYN-ACK, RST, answer or ICMP error, from where it was first seen.
	ReplyHops []Hop
	Reply     ReplyKind
	// ICMP is the error that the flow got, even if that did not decide the outcome.
	ICMP *ICMP
	// WrongReply means that the reply came back to where the request started, with addresses that the client does not
	// expect: those of the last of ReplyHops.
	WrongReply bool
	// Loops means that one packet passed the same place again with a lower TTL.
	Loops bool
	// Unsent means that the request never reached a capture point, and is known only from the ICMP error that its own
	// host sent itself. Its one hop has no interface.
	Unsent bool
	// Guessed means that nothing but the clocks, or the names of the hosts, ordered some of the hops.
	Guessed bool
	// EndGuessed means that a request which got no reply may have been last on another of its hosts.
	EndGuessed bool
	Stall      *Stall // set if Outcome is Stalled
	// Lookalike is a hop of another flow that may be this very request, too changed to be matched. The failure may then
	// lie beyond the place where this flow was last seen. Only its Point, Src and Dst are set.
	Lookalike *Hop
	Cutoff    *Cutoff // nil unless Outcome is OK

	// MidStream means that the connection began before the captures, and broke during them. Hops are then those of the
	// segment that was stuck or got a reset, and its sender stands for the client.
	MidStream bool
	Fault     Fault
	// FellBack means that the flow failed over IPv6, and that its client went on over IPv4.
	FellBack bool
	Loss     *Loss // nil unless Outcome is OK
	// Ending and Timing are nil unless some capture holds the connection's later segments.
	Ending *Ending
	Timing *Timing
	Lookup *Lookup // nil if no capture shows where the client got the address
	// Answer is a DNS query's response. If that is a BadDNSAnswer, Tried has all the names that the client asked for.
	Answer   *capture.DNSAnswer
	Tried    []string
	Failover *Failover

	question, answer uint32 // the numbers of Question and Answer
	handoff          uint64 // its handoff's shape, or 0
}

// Hop is one place that a packet passed.
type Hop struct {
	*capture.Point // never nil
	Src, Dst       capture.Endpoint
	HasTTL         bool
	TTL            uint8
	MSS            uint16 // 0 if absent
	OuterSrcPort   uint16 // in a UDP tunnel
	Length         uint16 // of the inner IP packet; 0 if unknown
	// Seen counts the attempts seen here. BadChecksums counts those whose outer checksum was bad.
	Seen, BadChecksums int
	// Time is when it was first seen, in nanoseconds on its own host's clock. See Result.Clocks.
	Time int64
	// Loops means that one packet passed here again and again.
	Loops bool

	packet uint32 // equal for hops whose Time is of the same attempt
	place  uint32
	host   uint32
}

// Rewrite is a change of the request between two places.
type Rewrite struct {
	Field    Field
	From, To capture.Endpoint // for Src and Dst; only the port may differ
	FromSeq  uint32           // for Seq
	ToSeq    uint32
	// After last saw the old value and Before first saw the new one. They are equal where it happened on that host.
	After, Before *capture.Host
	// Hop indexes the first of Flow.Hops that has the new value. It is len(Hops) if none has.
	Hop int
	// FromConntrack means that the host's conntrack table showed or placed it, where packets alone do not.
	FromConntrack bool
}

// Field is what a Rewrite changed.
type Field uint8

// The fields.
const (
	Dst Field = iota
	Src
	Seq
)

func (f Field) String() string { return [...]string{"dst", "src", "seq"}[f] }

// ICMP is an error message about a flow's packet.
type ICMP struct {
	At         *capture.Point // where it first appears; a NAT may change its source later
	From       capture.Addr   // its source there
	V6         bool
	Type, Code uint8
	MTU        uint16
	// TTL is its own, and QuotedTTL that of the packet when it got the error. Either is 0 if unknown.
	TTL, QuotedTTL uint8
	AboutReply     bool // it quotes a packet from the server
	AboutOuter     bool // it quotes the tunnel packet that carried the flow's
}

// Stall describes data that was resent and never acknowledged.
type Stall struct {
	FromServer bool
	Size       int // payload bytes of the resent segment
	Overhead   int // bytes of IP and TCP header on it
	Resends    int
	// Passed is the largest payload in the same direction that did get through, or 0.
	Passed int
	// SmallPass means that later, smaller packets in that direction got through while the segment did not.
	SmallPass bool
	// Reached is the last place on its way that saw the segment. Missed is the next, which saw the connection but not
	// the segment; nil if there is none.
	Reached, Missed *capture.Point
	// Idle is the pause that the segment ended, or 0. Since then the other side has sent nothing.
	Idle time.Duration
}

// Proto is a flow's protocol, by its IPv4 number.
type Proto uint8

// The protocols. ICMPEcho stands for ICMPv6 too.
const (
	ICMPEcho Proto = 1
	TCP      Proto = 6
	UDP      Proto = 17
)

func (p Proto) String() string { return [...]string{ICMPEcho: "icmp", TCP: "tcp", UDP: "udp"}[p] }

// ReplyKind is what came back.
type ReplyKind uint8

// The kinds of reply.
const (
	NoReplySeen ReplyKind = iota
	Answer                // SYN-ACK, DNS or UDP answer, echo reply
	Reset
	ICMPError
)

// Outcome is how a flow ended.
type Outcome uint8

// The outcomes.
const (
	Unknown   Outcome = iota // the captures cannot tell
	OK                       // a usable reply reached the client
	Refused                  // it got a RST
	Rejected                 // it got an ICMP error
	ReplyLost                // it was answered, but no usable reply reached the client
	NoReply                  // no answer anywhere, though it was repeated or the capture ran on
	Stalled                  // connected, then data was resent and never acknowledged
	outcomeCount
)

func (o Outcome) String() string {
	return [...]string{"unknown", "ok", "refused", "rejected", "reply_lost", "no_reply", "stalled"}[o]
}

// Failed reports whether the flow is known not to have worked.
func (o Outcome) Failed() bool { return o > OK }

// Path is the flows of one shape: the same places, addresses, destination ports, rewrites and outcome.
type Path struct {
	Flow       // the earliest of them
	Number int // from 1, in the order of Result.Paths
	Count  int // of flows
	// Mixed means that the flows' addresses and ports differ from the example's. Only flows that worked at once, and
	// those of a scan, are grouped so, and only where they are very many.
	Mixed bool
	// OtherQuestions means that some of the flows ask another DNS question than the example.
	OtherQuestions bool
	// ToServer counts all flows to the same address and port, on any path. It is set only with a Loss or a Fault.
	ToServer int
	// Next is the path of the connection that a proxy seems to have opened on behalf of this one, or nil. For a DNS query
	// that failed, it is that of the query which its server sent on.
	Next *Path
}

// Clock relates a host's clock to the first host's that shares packets with it.
type Clock struct {
	// Known means that matched packets give an offset. Offset is then how far the host's clock is ahead of Reference's,
	// give or take Margin.
	Known bool
	// OneWay means that packets were matched in one direction only, so Offset includes their time in transit.
	OneWay         bool
	Reference      *capture.Host
	Offset, Margin time.Duration
}
