package correlate

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"synpath/capture"
	"synpath/capture/packet"
)

// network is a simulated chain of hosts. The first is the client and the last the server:
//
//	client ── router or bridge ── router or bridge ── server
//	          each may NAT, renumber, drop, or go uncaptured
type network struct {
	random *rand.Rand
	hosts  []*simHost
	now    int64
	flows  int
}

const firstPort = 20001

type simHost struct {
	name   string
	offset int64 // of its clock
	// bridges leaves the TTL alone.
	bridges, snats, dnats, randomPorts, renumbers bool
	// blind has no capture, and undirected has one with neither interfaces nor directions.
	blind, undirected bool
	seen              []simPacket
}

type simPacket struct {
	time int64
	packet.Packet
}

// simFlow says how one flow is sent, and where it is lost.
type simFlow struct {
	kind           packet.Kind // TCP, DNS or EchoRequest
	key            uint32
	stamps, ids    bool
	dropAt         int // the host that drops the request; 0 for none
	dropReplyAt    int
	refused        bool
	rejectAt       int
	ackedAndStalls bool
}

// truth is what the analysis must find.
type truth struct {
	Hosts    []string
	Rewrites []string
	Outcome  Outcome
	Attempts int
}

func newNetwork(random *rand.Rand, length int) *network {
	n := &network{random: random, now: 1_800_000_000e9}
	for _, name := range random.Perm(length) {
		n.hosts = append(n.hosts, &simHost{name: fmt.Sprint("host-", name),
			offset: random.Int64N(int64(2*time.Hour)) - int64(time.Hour)})
	}
	return n
}

func address(a, b, c, d int) netip.Addr {
	return netip.AddrFrom4([4]byte{byte(a), byte(b), byte(c), byte(d)})
}

func (n *network) see(at int, iface string, dir packet.Direction, kind packet.Kind, h, quote packet.Header) {
	host := n.hosts[at]
	n.now += 5_000 + n.random.Int64N(20_000)
	p := packet.Packet{Kind: kind, Header: h, Quote: quote, Question: []byte("example.test"), QuestionType: 1}
	if !host.undirected {
		p.IfName, p.Dir = []byte(iface), dir
		if dir == packet.In && host.bridges {
			p.Dir = packet.Transit
		}
	}
	host.seen = append(host.seen, simPacket{n.now + host.offset, p})
}

// legs returns the request as it arrives at each host.
func (n *network) legs(f simFlow) []packet.Header {
	n.flows++
	h := packet.Header{
		Src: address(10, 0, 0, 2+n.random.IntN(3)), Dst: address(10, 96, 0, 10), SrcPort: uint16(firstPort - 1 + n.flows),
		DstPort: 80,
		Known:   packet.HasTTL | packet.HasID | packet.HasPorts, TTL: 64, Length: 60,
	}
	switch f.kind {
	case packet.TCP:
		h.Proto, h.Flags, h.Seq, h.Known = packet.ProtoTCP, packet.SYN, f.key, h.Known|packet.HasSeq|packet.HasFlags
	case packet.DNS:
		h.Proto, h.DstPort, h.DNSID, h.Known = packet.ProtoUDP, 53, uint16(f.key), h.Known|packet.HasDNSID
	default:
		h.Proto, h.ICMPType, h.EchoID, h.SrcPort, h.DstPort = packet.ProtoICMP, packet.ICMPEchoRequest, h.SrcPort, 0, 0
		h.Known |= packet.HasEcho
	}
	legs := []packet.Header{h, h}
	for i, host := range n.hosts[1 : len(n.hosts)-1] {
		if host.snats {
			h.Src = address(172, 16, i, 7)
		}
		if host.snats && host.randomPorts && f.kind == packet.EchoRequest {
			h.EchoID = uint16(40000 + 1000*i + n.flows)
		} else if host.snats && host.randomPorts {
			h.SrcPort = uint16(40000 + 1000*i + n.flows)
		}
		if host.dnats {
			h.Dst = address(10, 244, i, 9)
		}
		if host.renumbers && f.kind == packet.TCP {
			h.Seq = n.random.Uint32()
		}
		if !host.bridges {
			h.TTL--
		}
		legs = append(legs, h)
	}
	return legs
}

// send simulates a flow. A request that gets no reply is sent three times.
func (n *network) send(f simFlow) truth {
	legs, last := n.legs(f), len(n.hosts)-1
	want := truth{Outcome: OK, Attempts: 1}
	reached := last
	switch {
	case f.dropAt > 0:
		want.Outcome, want.Attempts, reached = NoReply, 3, f.dropAt
	case f.rejectAt > 0:
		want.Outcome, reached = Rejected, f.rejectAt
	case f.dropReplyAt > 0:
		want.Outcome, want.Attempts = ReplyLost, 3
	case f.refused:
		want.Outcome = Refused
	case f.ackedAndStalls:
		want.Outcome = Stalled
	}
	id, stamp, serverSeq := uint16(1+n.random.IntN(60000)), 1<<20+n.random.Uint32N(1<<31), n.random.Uint32()
	for attempt := range want.Attempts {
		for i := range legs {
			legs[i].EchoSeq = uint16(attempt + 1)
			if f.ids {
				legs[i].ID = id + uint16(attempt)
			}
			if f.stamps && f.kind == packet.TCP {
				legs[i].TSval, legs[i].Known = stamp+1000*uint32(attempt), legs[i].Known|packet.HasTSval
			}
		}
		n.forward(reached, func(i int) (packet.Kind, packet.Header, packet.Header) { return f.kind, legs[i], packet.Header{} })
		if f.dropAt == 0 {
			n.answer(f, legs, reached, serverSeq, uint16(attempt+1))
		}
		n.now += int64(time.Second)
	}
	if f.ackedAndStalls {
		n.stall(legs, serverSeq)
	}
	n.describe(&want, legs, reached)
	return want
}

type packetAt func(leg int) (kind packet.Kind, header, quote packet.Header)

func (n *network) forward(reached int, at packetAt) {
	for i := 0; i <= reached; i++ {
		if i > 0 {
			kind, h, quote := at(i)
			n.see(i, "left", packet.In, kind, h, quote)
		}
		if i < reached {
			kind, h, quote := at(i + 1)
			n.see(i, "right", packet.Out, kind, h, quote)
		}
	}
}

func (n *network) back(from, reached int, at packetAt) {
	ttl := uint8(64)
	for i := from; i >= reached; i-- {
		if i < from {
			kind, h, quote := at(i + 1)
			h.TTL = ttl
			n.see(i, "right", packet.In, kind, h, quote)
			if !n.hosts[i].bridges {
				ttl--
			}
		}
		if i > reached {
			kind, h, quote := at(i)
			h.TTL = ttl
			n.see(i, "left", packet.Out, kind, h, quote)
		}
	}
}

func mirror(request packet.Header) packet.Header {
	h := request
	h.Src, h.Dst, h.SrcPort, h.DstPort = h.Dst, h.Src, h.DstPort, h.SrcPort
	h.Ack, h.Known, h.DNSReply = request.Seq+1, h.Known&^packet.HasTSval|packet.HasAck, true
	return h
}

func (n *network) answer(f simFlow, legs []packet.Header, from int, serverSeq uint32, id uint16) {
	n.back(from, f.dropReplyAt, func(i int) (packet.Kind, packet.Header, packet.Header) {
		h, kind := mirror(legs[i]), f.kind
		h.ID, h.Seq, h.Flags = id, serverSeq, packet.SYN|packet.ACK
		switch {
		case f.rejectAt > 0:
			quote := legs[i]
			quote.Known &^= packet.HasDNSID | packet.HasTSval // only eight bytes are quoted
			return packet.ICMPError, packet.Header{
				Src: address(192, 168, 0, from), Dst: h.Dst, Proto: packet.ProtoICMP, ID: id, Known: packet.HasTTL | packet.HasID,
				ICMPType: packet.ICMPUnreachable, ICMPCode: 13,
			}, quote
		case f.refused:
			h.Seq, h.Flags = 0, packet.RST|packet.ACK
		case kind == packet.EchoRequest:
			kind = packet.EchoReply
		}
		return kind, h, packet.Header{}
	})
}

// stall completes the handshake, then has the server's full segment vanish as it leaves.
func (n *network) stall(legs []packet.Header, serverSeq uint32) {
	last := len(n.hosts) - 1
	n.forward(last, func(i int) (packet.Kind, packet.Header, packet.Header) {
		h := legs[i]
		h.Flags, h.Seq, h.Ack, h.Known = packet.ACK, h.Seq+1, serverSeq+1, h.Known|packet.HasAck
		return packet.TCP, h, packet.Header{}
	})
	for range 4 {
		h := mirror(legs[last])
		h.Flags, h.Seq, h.Payload, h.Length = packet.ACK, serverSeq+1, 1448, 1500
		n.see(last, "left", packet.Out, packet.TCP, h, packet.Header{})
		n.now += int64(300 * time.Millisecond)
	}
}

func (n *network) describe(want *truth, legs []packet.Header, reached int) {
	var before packet.Header
	beforeHost := ""
	pass := func(host string, h packet.Header) {
		if beforeHost != "" && h.Dst != before.Dst {
			want.Rewrites = append(want.Rewrites, fmt.Sprint("dst ", before.Dst, " ", h.Dst, " ", beforeHost, ">", host))
		}
		if beforeHost != "" && h.Src != before.Src {
			want.Rewrites = append(want.Rewrites, fmt.Sprint("src ", before.Src, " ", h.Src, " ", beforeHost, ">", host))
		}
		if beforeHost != "" && h.Seq != before.Seq {
			want.Rewrites = append(want.Rewrites, fmt.Sprint("seq ", before.Seq, " ", h.Seq, " ", beforeHost, ">", host))
		}
		before, beforeHost = h, host
	}
	for i, host := range n.hosts[:reached+1] {
		if host.blind {
			continue
		}
		want.Hosts = append(want.Hosts, host.name)
		pass(host.name, legs[i])
		if i < reached {
			pass(host.name, legs[i+1])
		}
	}
}

// evidence records the hosts' captures, in a random order of hosts.
func (n *network) evidence() *capture.Evidence {
	collector := capture.NewCollector()
	recorder := collector.NewRecorder()
	for _, i := range n.random.Perm(len(n.hosts)) {
		host := n.hosts[i]
		if host.blind {
			continue
		}
		recorder.Use(collector.AddSource(&capture.Source{Host: collector.Host(host.name)}))
		for _, p := range host.seen {
			recorder.Add(p.time, &p.Packet)
		}
		recorder.Add(n.now+host.offset, &packet.Packet{})
	}
	recorder.Close()
	return collector.Evidence()
}

func truthOf(f *Flow) truth {
	got := truth{Outcome: f.Outcome, Attempts: f.Attempts}
	for _, hop := range f.Hops {
		got.Hosts = append(got.Hosts, hop.Host.Name)
	}
	got.Hosts = slices.Compact(got.Hosts)
	for _, r := range f.Rewrites {
		from, to := r.From.Addr.String(), r.To.Addr.String()
		if r.Field == Seq {
			from, to = fmt.Sprint(r.FromSeq), fmt.Sprint(r.ToSeq)
		}
		got.Rewrites = append(got.Rewrites, fmt.Sprint(r.Field, " ", from, " ", to, " ", r.After.Name, ">", r.Before.Name))
	}
	return got
}

func flowsOf(result *Result) (flows []*Flow) {
	for _, match := range result.Index().Matches {
		flows = append(flows, match.Flow)
	}
	return flows
}
