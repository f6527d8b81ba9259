package correlate

import (
	"cmp"
	"slices"
	"sort"

	"synpath/capture"
	"synpath/capture/packet"
)

// Locator finds the selected flow that a packet belongs to, its later segments and the errors about it included. Flows are
// numbered from 1, in the order of EachFlow. It is not safe for concurrent use.
type Locator struct {
	flows []locatedFlow
	// latest has each conversation's last use, and earlier the others, by time.
	latest  map[conversation]tupleUse
	earlier map[conversation][]tupleUse
	errors  map[errorKey]uint32

	builder *builder
	recent  [1 << 12]Match
}

type locatedFlow struct {
	ref  flowRef
	path uint32
}

// conversation is both directions between two endpoints, on one host, which takes the place of the key's tap.
type conversation struct {
	capture.StreamKey
	classAndID uint64 // with no padding, the key hashes as plain memory
}

// tupleUse is one flow's use of a conversation, until the next begins. Its number is 0 if the flow is not selected.
type tupleUse struct {
	since      int64
	number     uint32
	clientSide uint8
}

type errorKey struct {
	host     uint32
	from, to capture.Addr
	time     int64
}

func conversationOf(host uint32, t tuple, class capture.Class, key uint32) (c conversation, side int) {
	c.classAndID = uint64(class) << 32
	c.StreamKey, side = capture.StreamKeyOf(host, t.source(), t.destination())
	if class == capture.DNS {
		c.classAndID |= uint64(uint16(key))
	}
	return c, side
}

// Locator builds a Locator, and shows each selected flow to visit on the way.
func (r *Result) Locator(visit func(*Flow, *Path)) *Locator {
	x := &Locator{
		flows: make([]locatedFlow, 0, r.Flows), latest: make(map[conversation]tupleUse, 2*r.Flows),
		earlier: map[conversation][]tupleUse{}, errors: map[errorKey]uint32{}, builder: r.newBuilder(),
	}
	refs := r.inOrder()
	x.builder.buildEach(refs, func(i int, f *Flow) {
		if path, selected := r.pathIndex(f); selected {
			x.flows = append(x.flows, locatedFlow{refs[i], path})
			x.add(uint32(len(x.flows)))
			visit(f, &r.paths[path])
		} else if f != nil {
			x.add(0)
		}
	})
	for _, uses := range x.earlier {
		slices.SortFunc(uses, func(a, b tupleUse) int { return cmp.Compare(a.since, b.since) })
	}
	return x
}

// add enters the sightings of the flow that has just been built.
func (x *Locator) add(number uint32) {
	b := x.builder
	for direction, sightings := range [...][]placedSighting{b.requests, b.answers, b.resets} {
		for _, s := range sightings {
			c, side := conversationOf(s.host, tupleOf(s.Sighting), s.Kind.Class(), s.Key)
			last, known := x.latest[c]
			if last.number == number {
				continue
			}
			next := tupleUse{s.Time, number, uint8(side ^ min(direction, 1))}
			if known && next.since < last.since {
				last, next = next, last
			}
			if x.latest[c] = next; known {
				x.earlier[c] = append(x.earlier[c], last)
			}
		}
	}
	for _, s := range b.icmpErrors {
		if e := &b.errors[s.Serial]; number != 0 {
			x.errors[errorKey{s.host, e.From, e.To, s.Time}] = number
		}
	}
}

// Find returns the number of the flow of a packet that a host saw at a time on its own clock, or 0. back is true of packets
// from the server, and of ICMP errors.
func (x *Locator) Find(host *capture.Host, time int64, p *packet.Packet) (number int, back bool) {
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
		return int(x.errors[errorKey{uint32(host.Index), t.src, t.dst, time}]), true
	default:
		return 0, false
	}
	c, side := conversationOf(uint32(host.Index), t, class, uint32(p.DNSID))
	found, ok := x.latest[c]
	if ok && found.since > time {
		earlier := x.earlier[c]
		next := sort.Search(len(earlier), func(i int) bool { return earlier[i].since > time })
		if ok = next > 0; ok {
			found = earlier[next-1]
		}
	}
	if !ok {
		return 0, false
	}
	return int(found.number), int(found.clientSide) != side
}

// Match returns a flow by its number. It is valid until the next call.
func (x *Locator) Match(number int) *Match {
	recent := &x.recent[number%len(x.recent)]
	if recent.Number != number {
		flow := x.flows[number-1]
		recent.Number, recent.Path = number, &x.builder.paths[flow.path]
		recent.Flow = x.builder.build(flow.ref).cloneInto(cmp.Or(recent.Flow, &Flow{}))
	}
	return recent
}
