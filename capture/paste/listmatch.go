package paste

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	"synpath/capture/packet"
	"synpath/internal/netfacts"
	"synpath/internal/phrase"
)

// packetList adds to the rows of one list what Wireshark leaves out, so that they can be matched with other hosts'.
type packetList struct {
	lastFrame uint32
	// start is added to times that count from the list's first packet, so that two lists never seem to share a clock.
	start int64
	// The Time column may also show the time since the row before. It does if it has ever gone back.
	last, sum   int64
	deltas      bool
	connections map[connection]listedConnection
	// waiting holds each address's last requests that have had no answer, since an ICMP error's row quotes nothing.
	waiting map[netip.Addr][]waitingRequest
	// withoutTimestamp counts the SYNs that only their port identifies. hiddenResends counts the rows of a protocol
	// above TCP that Wireshark calls retransmissions: they show no ports or numbers.
	withoutTimestamp, hiddenResends int
	hidesData                       bool
}

type listedConnection struct {
	client netip.AddrPort
	// base stands in for the SYN's sequence number. It is 0 if Wireshark shows the real numbers.
	base     uint32
	answered bool
}

type waitingRequest struct {
	header packet.Header
	time   int64
}

func newPacketList(runs int) *packetList {
	return &packetList{
		start: int64(runs-1) * int64(time.Hour), connections: map[connection]listedConnection{},
		waiting: map[netip.Addr][]waitingRequest{},
	}
}

// time turns the seconds in a row's Time column into a time that keeps the rows in their order.
func (l *packetList) time(shown int64) int64 {
	const reordering = int64(10 * time.Millisecond) // between the processors of one host
	l.sum += shown
	if l.deltas = l.deltas || shown < l.last-reordering; l.deltas {
		shown = l.sum
	}
	l.last = max(shown, l.last)
	return l.start + l.last
}

func (l *packetList) complete(p *packet.Packet, row *listRow, now int64) {
	switch p.Kind {
	case packet.TCP:
		l.number(&p.Header)
		if p.Flags&(packet.SYN|packet.ACK|packet.RST) == packet.SYN {
			l.wait(&p.Header, now)
		} else {
			l.answer(&p.Header)
		}
	case packet.DNS, packet.UDP, packet.EchoRequest, packet.EchoReply:
		if l.answer(&p.Header); !p.DNSReply && p.Kind != packet.EchoReply {
			l.wait(&p.Header, now)
		}
	case packet.ICMPError:
		l.quote(p, now)
	case packet.Other:
		if strings.Contains(row.info, "Retransmission]") {
			l.hiddenResends++
		}
		l.hidesData = l.hidesData || l.isConnected(p)
	}
}

// number makes relative numbers count from a stand-in for the SYN's, which every host derives alike: from the first
// SYN's TCP timestamp or, if it has none, from its source port. The server's own numbers stay relative.
func (l *packetList) number(h *packet.Header) {
	key, _ := connectionOf(h)
	c, known := l.connections[key]
	src := netip.AddrPortFrom(h.Src, h.SrcPort)
	switch flags := h.Flags & (packet.SYN | packet.ACK); {
	case flags == packet.SYN && h.Seq != 0:
		c = listedConnection{client: src}
	case flags == packet.SYN && h.Known.Has(packet.HasTSval) && (!known || c.answered):
		c = listedConnection{client: src, base: uint32(mix(uint64(h.TSval)+1<<32)) | 1}
	case flags == packet.SYN && !known:
		c = listedConnection{client: src, base: uint32(mix(uint64(h.SrcPort))) | 1}
		l.withoutTimestamp++
	case !known:
		return
	case h.Flags&packet.SYN == 0 && src == c.client:
		c.answered = true // so a later SYN on these ports opens a new connection
	}
	l.connections[key] = c
	switch hasAck := h.Flags&packet.ACK != 0; {
	case c.base == 0 && hasAck:
		h.Known |= packet.HasSeq | packet.HasAck
	case c.base == 0:
		h.Known |= packet.HasSeq
	case src == c.client:
		h.Seq, h.Known = h.Seq+c.base, h.Known|packet.HasSeq|packet.StandInSeq
	case hasAck:
		h.Ack, h.Known = h.Ack+c.base, h.Known|packet.HasAck|packet.StandInSeq
	}
}

// isConnected reports whether a row of another protocol may be the data of a TCP connection in the list.
func (l *packetList) isConnected(p *packet.Packet) bool {
	return len(l.connections) > 0 && p.Proto == 0 && p.Src.IsGlobalUnicast() && p.Dst.IsGlobalUnicast()
}

func isSameRequest(a, b *packet.Header) bool {
	return a.Proto == b.Proto && a.Seq == b.Seq && a.SrcPort == b.SrcPort && a.DNSID == b.DNSID && a.EchoID == b.EchoID
}

func (l *packetList) wait(h *packet.Header, now int64) {
	const mostWaiting = 8
	waiting := slices.DeleteFunc(l.waiting[h.Src], func(w waitingRequest) bool { return isSameRequest(&w.header, h) })
	l.waiting[h.Src] = append(waiting[max(len(waiting)-mostWaiting, 0):], waitingRequest{*h, now})
}

func (l *packetList) answer(h *packet.Header) {
	if waiting := l.waiting[h.Dst]; len(waiting) > 0 {
		l.waiting[h.Dst] = slices.DeleteFunc(waiting, func(w waitingRequest) bool {
			return w.header.Proto == h.Proto && w.header.SrcPort == h.DstPort && w.header.DNSID == h.DNSID &&
				w.header.EchoID == h.EchoID
		})
	}
}

// quote takes an error to be about the one request that its receiver has just sent or, failing that, the one that it
// has sent within the time that ARP may take. If there are several, the error stays without a flow.
func (l *packetList) quote(p *packet.Packet, now int64) {
	const justSent = 20 * time.Millisecond // an error from the same site takes less
	for _, window := range []time.Duration{justSent, netfacts.LongestARPWait} {
		recent := slices.DeleteFunc(slices.Clone(l.waiting[p.Dst]),
			func(w waitingRequest) bool { return now-w.time > int64(window) })
		if len(recent) == 1 {
			p.Quote = recent[0].header
			p.Quote.Known &^= packet.HasTTL
			return
		}
	}
	p.Kind = packet.Other
}

// remarks say where the list shows too little.
func (l *packetList) remarks(line int) (remarks []phrase.Text) {
	const advice = phrase.Word("Give the capture file itself, or the output of `tcpdump -nn -v -r FILE`")
	if l.withoutTimestamp > 0 {
		remarks = append(remarks, phrase.F("the packet list at line %d shows no TCP timestamp or real sequence number for %d of "+
			"its connections. Only their source ports can be matched, which is too little where a NAT changes those. %s",
			line, l.withoutTimestamp, advice))
	}
	if l.hiddenResends > 0 {
		remarks = append(remarks, phrase.F("the packet list at line %d has retransmissions that show no ports (%d), so a "+
			"connection that stalls there seems to work. %s", line, l.hiddenResends, advice))
	}
	return remarks
}

// readTsharkArguments is readArguments for tshark.
func (c *command) readTsharkArguments(rest arguments) bool {
	for word := rest.next(); word != ""; word = rest.next() {
		switch word {
		case "-i":
			c.iface = rest.next()
		case "-r":
			c.file = rest.next()
		case "-w":
			c.saves = true
		case "-f":
			for len(rest) > 0 && !oneOf(rest[0][0], "-|>") {
				c.filter = strings.TrimSpace(c.filter + " " + rest.next())
			}
		case "-Y", "-R": // a display filter on addresses and ports keeps both directions
			c.filtered = c.filtered || containsAny(strings.Join(rest, " "), ".src", ".dst", ".flags", ".analysis", "request")
		case "|":
			c.readPipeline(rest)
			return true
		}
	}
	return true
}
