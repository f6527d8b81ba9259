package correlate

import (
	"cmp"
	"math/bits"
	"slices"
	"sort"

	"synpath/capture"
	"synpath/capture/packet"
	"synpath/internal/slab"
)

// Locator finds the selected flow that a packet belongs to, its later segments and the errors about it included. Flows are
// numbered from 1, in the order of EachFlow. Any number of goroutines may call Find, while one calls Match.
type Locator struct {
	flows []locatedFlow
	// latest has each conversation's last use, and earlier the others, by time.
	latest  useTable
	earlier map[conversation][]tupleUse
	errors  map[errorKey]uint32

	builder *builder
	// recent holds the flows that were built last. Packets come in the order of their flows, so those up to the number
	// builtAhead are built a batch at a time, which is quicker.
	recent     [1 << 12]Match
	builtAhead int
}

type locatedFlow struct {
	ref  flowRef
	path uint32
}

// conversation stands for both directions between two endpoints on one host. It is a hash, and never 0. With 64 bits,
// two of the millions in a capture are as good as never equal.
type conversation uint64

// tupleUse is one flow's use of a conversation, until the next begins. Its number is 0 if the flow is not selected.
type tupleUse struct {
	since      int64
	number     uint32
	clientSide uint8
}

// useTable is a hash table with open addressing. A Go map takes three times the memory and the time.
type useTable struct {
	slots []useSlot
	used  int
}

type useSlot struct {
	conversation
	tupleUse
}

func newUseTable(entries int) useTable {
	return useTable{slots: slab.Make[useSlot](entries + entries/4 + 16)}
}

// slot returns a conversation's slot, or the empty one where it belongs.
func (t *useTable) slot(c conversation) *useSlot {
	at, _ := bits.Mul64(uint64(c), uint64(len(t.slots)))
	for t.slots[at].conversation != c && t.slots[at].conversation != 0 {
		if at++; at == uint64(len(t.slots)) {
			at = 0
		}
	}
	return &t.slots[at]
}

// makeRoom keeps a seventh of the slots empty, so that searches stay short.
func (t *useTable) makeRoom() {
	if t.used < len(t.slots)-len(t.slots)/7-1 {
		return
	}
	old := t.slots
	t.slots = slab.Make[useSlot](2 * len(old))
	for _, slot := range old {
		if slot.conversation != 0 {
			*t.slot(slot.conversation) = slot
		}
	}
}

type errorKey struct {
	host     uint32
	from, to capture.Addr
	time     int64
}

func conversationOf(host uint32, t tuple, class capture.Class, key uint32) (c conversation, side int) {
	low, high := uint64(t.src)<<16|uint64(t.srcPort), uint64(t.dst)<<16|uint64(t.dstPort)
	if low > high {
		low, high, side = high, low, 1
	}
	if class == capture.DNS {
		high |= uint64(key) << 48
	}
	return conversation(mix(mix(mix(uint64(host)<<8|uint64(class), 0), low), high) | 1), side
}

// Locator builds a Locator, and shows each selected flow to visit on the way.
func (r *Result) Locator(visit func(*Flow, *Path)) *Locator {
	const usualHosts = 2 // that see a flow
	refs := r.inOrder()
	x := &Locator{
		flows: make([]locatedFlow, 0, r.Flows), latest: newUseTable(usualHosts * len(refs)),
		earlier: map[conversation][]tupleUse{}, errors: map[errorKey]uint32{}, builder: r.newBuilder(),
	}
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
			slot := x.latest.slot(c)
			last, known := slot.tupleUse, slot.conversation != 0
			if last.number == number {
				continue
			}
			next := tupleUse{s.Time, number, uint8(side ^ min(direction, 1))}
			if known && next.since < last.since {
				last, next = next, last
			}
			if *slot = (useSlot{c, next}); known {
				x.earlier[c] = append(x.earlier[c], last)
			} else {
				x.latest.used++
				x.latest.makeRoom()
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
	slot := x.latest.slot(c)
	found, ok := slot.tupleUse, slot.conversation != 0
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
	const batch = 256
	recent := &x.recent[number%len(x.recent)]
	if recent.Number == number {
		return recent
	}
	last := number
	if number > x.builtAhead {
		last = min(number+batch, len(x.flows))
		x.builtAhead = last
	}
	refs := make([]flowRef, 0, batch+1)
	for _, flow := range x.flows[number-1 : last] {
		refs = append(refs, flow.ref)
	}
	x.builder.buildEach(refs, func(i int, f *Flow) {
		match := &x.recent[(number+i)%len(x.recent)]
		if match.Flow == nil {
			match.Flow = &Flow{}
		}
		match.Number, match.Path = number+i, &x.builder.paths[x.flows[number+i-1].path]
		f.cloneInto(match.Flow)
	})
	return recent
}
