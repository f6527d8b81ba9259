package capture

import (
	"math"
	"slices"

	"synpath/capture/packet"
)

// Datagrams that are kept of each UDP conversation at each place, so that memory follows conversations, not packets.
const (
	keptDatagrams      = 4
	keptNamedDatagrams = 16
)

type datagramKey struct {
	tap      uint32
	src, dst Addr
	ports    [2]uint16
	dir      packet.Direction
	ttl      uint8
	tunnel   uint16
}

// fillSighting fills an empty sighting with what every kind of sighting has. h is p's own header, or the one that it quotes.
func (r *Recorder) fillSighting(s *Sighting, time int64, p *packet.Packet, h *packet.Header, kind Kind, key uint32) *Sighting {
	r.kept++
	if !r.tap.Saw(kind) {
		r.tap.kinds.Or(1 << kind)
	}
	r.share.TwoWay = r.share.TwoWay || kind.Role() != Request
	return r.describe(s, time, p, h, kind, key)
}

func (r *Recorder) describe(s *Sighting, time int64, p *packet.Packet, h *packet.Header, kind Kind, key uint32) *Sighting {
	s.Src, s.Dst, s.Point = r.addrs.of(h.Src), r.addrs.of(h.Dst), r.point(p)
	s.Time, s.Key, s.Kind, s.OuterSrcPort = time, key, kind, p.Tunnel.SrcPort
	s.SrcPort, s.DstPort, s.Known, s.TTL = h.SrcPort, h.DstPort, h.Known, h.TTL
	s.ID, s.Length = h.ID, uint16(min(h.Length, math.MaxUint16))
	return s
}

func (r *Recorder) addKeyed(time int64, p *packet.Packet, class Class, role Role, key uint32) *Sighting {
	return r.fillSighting(r.shards.next(), time, p, &p.Header, KindOf(class, role), key)
}

func (r *Recorder) addKeyless(time int64, p *packet.Packet, class Class, role Role) {
	r.keyless = append(r.keyless, *r.fillSighting(&Sighting{}, time, p, &p.Header, KindOf(class, role), 0))
}

func (r *Recorder) addTCP(time int64, p *packet.Packet) {
	if p.Flags&packet.RST != 0 {
		r.addReset(time, p)
	}
	switch flags := p.Flags & (packet.SYN | packet.ACK | packet.RST); {
	case flags == packet.ACK:
		r.addSegment(time, p)
	case flags == packet.RST|packet.ACK:
		r.addTCPReply(time, p, Reset)
	case flags == packet.RST && p.Known.Has(packet.HasSeq):
		r.addKeyed(time, p, TCP, Reset, p.Seq-1)
	case flags == packet.SYN|packet.ACK:
		r.addTCPReply(time, p, Answer)
	case flags != packet.SYN:
	case !p.Known.Has(packet.HasSeq):
		r.addKeyless(time, p, TCP, Request)
	default:
		s := r.addKeyed(time, p, TCP, Request, p.Seq)
		s.Stamp, s.MSS = p.TSval, p.MSS
		if p.Payload > 0 {
			r.fastOpen[p.Seq+p.Payload] = p.Seq
		}
		if r.streams.used > 0 {
			key, side := r.streamKey(p)
			r.streams.reopen(key, side, p.Seq, time)
		}
	}
}

func (r *Recorder) addTCPReply(time int64, p *packet.Packet, role Role) {
	if !p.Known.Has(packet.HasAck) {
		if role == Answer {
			r.addKeyless(time, p, TCP, role)
		}
		return
	}
	key := p.Ack - 1
	if len(r.fastOpen) > 0 {
		if seq, ok := r.fastOpen[key]; ok {
			key = seq
		}
	}
	s := r.addKeyed(time, p, TCP, role, key)
	s.Stamp, s.Serial, s.MSS = p.TSval, p.Seq, p.MSS
}

func (r *Recorder) addEcho(time int64, p *packet.Packet) {
	role := Request
	if p.Kind == packet.EchoReply {
		role = Answer
	}
	r.addKeyed(time, p, Ping, role, 0).setEcho(&p.Header, role)
}

func (s *Sighting) setEcho(h *packet.Header, role Role) {
	s.Serial, s.SrcPort, s.DstPort = uint32(h.EchoSeq), h.EchoID, 0
	if role == Answer {
		s.SrcPort, s.DstPort = 0, h.EchoID
	}
	if h.Known.Has(packet.HasEcho) {
		s.Known |= packet.HasPorts
	}
}

func (r *Recorder) addDatagram(time int64, p *packet.Packet) {
	if r.log != 0 && p.DstPort == packet.DNSPort {
		r.addKeyless(time, p, DNS, Request)
		return
	} else if r.log != 0 && p.SrcPort == packet.DNSPort {
		r.addKeyless(time, p, DNS, Answer)
		return
	}
	limit, named := uint8(keptDatagrams), r.collector.UDPPorts
	if slices.Contains(named, p.SrcPort) {
		r.share.TwoWay, limit = true, keptNamedDatagrams
	} else if slices.Contains(named, p.DstPort) {
		limit = keptNamedDatagrams
	}
	ports := [2]uint16{p.SrcPort, p.DstPort}
	key := datagramKey{r.tap.ID, r.addrs.of(p.Src), r.addrs.of(p.Dst), ports, p.Dir, p.TTL, p.Tunnel.DstPort}
	if kept := r.datagrams[key]; kept < limit {
		r.datagrams[key] = kept + 1
		r.addKeyed(time, p, UDP, Request, 0)
	}
}

func isRequest(h *packet.Header) bool {
	switch h.Proto {
	case packet.ProtoTCP:
		return h.Flags&(packet.SYN|packet.ACK) == packet.SYN
	case packet.ProtoUDP:
		return h.DstPort == packet.DNSPort || h.Known.Has(packet.HasDNSID) && !h.DNSReply
	}
	return h.Known.Has(packet.HasEcho) && packet.ICMPKind(h.Proto, h.ICMPType) == packet.EchoRequest
}

func (r *Recorder) addError(time int64, p *packet.Packet) {
	quote := &p.Quote
	if !quote.Dst.IsValid() && !p.Dst.IsValid() {
		return
	}
	e := ErrorSighting{
		From: r.addrs.of(p.Src), To: r.addrs.of(p.Dst), OwnID: p.ID, OwnKnown: p.Known, OwnTTL: p.TTL, MTU: p.MTU,
		Type: p.ICMPType, Code: p.ICMPCode, V6: p.Proto == packet.ProtoICMPv6, AboutOuter: p.QuoteInTunnel,
		QuotesRequest: isRequest(quote),
	}
	r.fillSighting(&e.Sighting, time, p, quote, KindOf(TCP, Error), quote.Seq)
	if !quote.Src.IsValid() {
		e.Src = e.To // an error goes to the sender of the packet that it is about
	}
	looksLikeDNS := quote.DstPort == packet.DNSPort || quote.SrcPort == packet.DNSPort || quote.Known.Has(packet.HasDNSID)
	switch {
	case quote.Proto == packet.ProtoTCP:
	case quote.Proto == packet.ProtoUDP && looksLikeDNS:
		e.Kind, e.Key = KindOf(DNS, Error), uint32(quote.DNSID)
	case quote.Proto == packet.ProtoUDP:
		e.Kind = KindOf(UDP, Error)
	case quote.Proto == packet.ProtoICMP || quote.Proto == packet.ProtoICMPv6:
		e.Kind = KindOf(Ping, Error)
		if packet.ICMPKind(quote.Proto, quote.ICMPType) == packet.EchoReply {
			e.setEcho(quote, Answer)
		} else {
			e.setEcho(quote, Request)
		}
	case quote.Proto == 0:
		e.AnyClass = true
	default:
		return
	}
	r.errors = append(r.errors, e)
}
