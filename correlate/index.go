package correlate

import (
	"cmp"
	"slices"

	"synpath/capture"
	"synpath/capture/packet"
)

// Index finds the selected flow that a packet belongs to, its later segments and the errors about it included.
type Index struct {
	// Matches are the selected flows, in the order of EachFlow.
	Matches []*Match

	conversations map[conversation][]tenancy
	errors        map[errorKey]*Match
}

// Match is one selected flow.
type Match struct {
	Number int // from 1, in the order of EachFlow
	Flow   *Flow
	Path   *Path
	// Next is the connection that a proxy seems to have opened on behalf of this one, or nil.
	Next *Match
}

// conversation is both directions between two endpoints, on one host, which takes the place of the key's tap.
type conversation struct {
	capture.StreamKey
	class capture.Class
	dnsID uint16
}

// tenancy is one flow's use of a conversation, until the next begins. Its match is nil if the flow is not selected.
type tenancy struct {
	since      int64
	match      *Match
	clientSide int
}

type errorKey struct {
	host     uint32
	from, to capture.Addr
	time     int64
}

func conversationOf(host uint32, t tuple, class capture.Class, key uint32) (c conversation, side int) {
	c.class = class
	c.StreamKey, side = capture.StreamKeyOf(host, t.source(), t.destination())
	if class == capture.DNS {
		c.dnsID = uint16(key)
	}
	return c, side
}

// Index builds the index. It holds a copy of every selected flow.
func (r *Result) Index() *Index {
	x := &Index{conversations: make(map[conversation][]tenancy, r.Flows), errors: map[errorKey]*Match{}}
	b, byRef := r.newBuilder(), map[runRef]*Match{}
	refs := r.inOrder()
	b.buildEach(refs, func(i int, f *Flow) {
		var match *Match
		if path := r.pathOf(f); path != nil {
			match = &Match{Number: len(x.Matches) + 1, Flow: b.keep(f, &Flow{}), Path: path}
			x.Matches = append(x.Matches, match)
			if len(r.handoffs) > 0 {
				byRef[refs[i]] = match
			}
		}
		if f != nil {
			x.add(b, match)
		}
	})
	for from, to := range r.handoffs {
		if match := byRef[from]; match != nil {
			match.Next = byRef[to]
		}
	}
	for _, tenancies := range x.conversations {
		slices.SortFunc(tenancies, func(a, b tenancy) int { return cmp.Compare(a.since, b.since) })
	}
	return x
}

// add enters the sightings of the flow that b has just built.
func (x *Index) add(b *builder, match *Match) {
	for direction, sightings := range [...][]seen{b.requests, b.answers, b.resets} {
		for _, s := range sightings {
			c, side := conversationOf(s.host, tupleOf(s.Sighting), s.Kind.Class(), s.Key)
			tenancies := x.conversations[c]
			if len(tenancies) == 0 && match == nil || len(tenancies) > 0 && tenancies[len(tenancies)-1].match == match {
				continue
			}
			x.conversations[c] = append(tenancies, tenancy{s.Time, match, side ^ min(direction, 1)})
		}
	}
	for _, s := range b.failures {
		if e := &b.errors[s.Serial]; match != nil {
			x.errors[errorKey{s.host, e.From, e.To, s.Time}] = match
		}
	}
}

// Find returns the flow of a packet that a host saw at a time on its own clock, or nil. back is true of packets from
// the server, and of ICMP errors.
func (x *Index) Find(host *capture.Host, time int64, p *packet.Packet) (match *Match, back bool) {
	t := tuple{capture.AddrOf(p.Src), capture.AddrOf(p.Dst), p.SrcPort, p.DstPort}
	var class capture.Class
	switch p.Kind {
	case packet.TCP:
		class = capture.TCP
	case packet.DNS:
		class = capture.DNS
	case packet.UDP:
		class = capture.UDP
	case packet.EchoRequest:
		class, t.srcPort = capture.Ping, p.EchoID
	case packet.EchoReply:
		class, t.dstPort = capture.Ping, p.EchoID
	case packet.ICMPError:
		return x.errors[errorKey{uint32(host.Index), t.src, t.dst, time}], true
	default:
		return nil, false
	}
	c, side := conversationOf(uint32(host.Index), t, class, uint32(p.DNSID))
	tenancies := x.conversations[c]
	next, _ := slices.BinarySearchFunc(tenancies, time, func(t tenancy, time int64) int { return cmp.Or(cmp.Compare(t.since, time), -1) })
	if next == 0 {
		return nil, false
	}
	return tenancies[next-1].match, tenancies[next-1].clientSide != side
}
