package paste

import (
	"cmp"
	"strings"

	"synpath/capture/packet"
	"synpath/internal/starts"
)

// laterFragment stands in Header.Proto for a fragment that has no transport header. No protocol has this number.
const laterFragment = 255

// ipv4Header reads "tos 0x0, ttl 64, id 1, offset 0, flags [DF], proto TCP (6), length 60".
func ipv4Header(c cursor, h *packet.Header) bool {
	if !c.take("tos") {
		return false
	}
	if c.find("ttl") {
		ttl, _ := c.number()
		h.TTL = uint8(ttl)
	}
	h.Known |= packet.HasTTL // tcpdump leaves out a TTL of 0
	if id, ok := c.field("id"); ok {
		h.ID, h.Known = uint16(id), h.Known|packet.HasID
	}
	offset, _ := c.field("offset")
	h.DontFragment = strings.Contains(c.rest, "DF")
	if c.find("(") {
		proto, _ := c.number()
		h.Proto = uint8(proto)
	}
	if c.find("length") {
		h.Length, _ = c.number()
	}
	if offset > 0 {
		h.Proto = laterFragment
	}
	return true
}

// ipv6Header reads "class 0x10, flowlabel 0x5a1c3, hlim 64, next-header TCP (6) payload length: 40".
func ipv6Header(c cursor, h *packet.Header) bool {
	var label uint32
	if c.take("class") {
		c.find(",")
	}
	if c.take("flowlabel") {
		label, _ = c.hex()
	}
	hops, ok := c.field("hlim")
	if !ok {
		return false
	}
	h.TTL, h.ID, h.DontFragment = uint8(hops), uint16(label), true
	h.Known |= packet.HasTTL | packet.HasID
	if c.find("(") {
		proto, _ := c.number()
		h.Proto = uint8(proto)
	}
	if c.find("length") {
		c.skip(":")
		payload, _ := c.number()
		h.Length = payload + ipv6HeaderLen
	}
	return true
}

const ipv4HeaderLen, ipv6HeaderLen = 20, 40

// endpointTexts is the text of a packet's source and destination. Only the protocol tells whether they end in ports.
type endpointTexts struct{ src, dst string }

// ip reads on from the > between a packet's addresses. verbose holds what -v printed before them.
func (p *parser) ip(verbose *packet.Header, src string) parseResult {
	at := endpointTexts{src, p.operand()}
	if !strings.HasSuffix(at.dst, ":") && !p.take(":") {
		if p.rest == "" {
			return tooShort
		}
		return invalid
	}
	at.dst = strings.TrimSuffix(at.dst, ":")
	if at.dst == "" {
		return invalid
	}
	h := p.header()
	*h = *verbose
	if h.Proto == laterFragment {
		return p.other(h, at)
	}
	if at = p.extensionHeaders(at); h.Proto == laterFragment {
		p.addresses(h, at, laterFragment)
		p.setKind(packet.Other)
		return complete
	}
	if p.take("Flags [") {
		p.isToolOutput = true
		p.endpoints(h, at, packet.ProtoTCP)
		return p.tcp(h)
	}
	if p.take("[|tcp]") { // the snapshot, or an ICMP error, cut the header short
		if !p.quoting {
			p.form = cutHeader
			return invalid
		}
		p.endpoints(h, at, packet.ProtoTCP)
		return complete
	}
	if !p.checksumRemark() {
		return tooShort
	}
	switch {
	case p.take("ICMP6"):
		return p.icmp6(p.addresses(h, at, packet.ProtoICMPv6))
	case p.take("ICMP"):
		return p.icmp(p.addresses(h, at, packet.ProtoICMP))
	case p.take("GREv0"):
		return p.gre(p.addresses(h, at, packet.ProtoGRE))
	case p.carriesIP(h):
		return p.tunnelled(p.addresses(h, at, packet.ProtoIPIP), packet.IPIP, 0)
	case p.rest == "" || strings.HasPrefix("Flags [", p.rest):
		return tooShort
	}
	if p.isMalformedTCP() {
		p.endpoints(h, at, packet.ProtoTCP)
		p.setKind(packet.Other)
		return complete
	}
	if p.form = tcpForm(p.rest); p.form != unknownForm {
		return invalid
	}
	looksLikeUDP := h.Proto == 0 && hasPort(at.src) && hasPort(at.dst) && !starts.WithAny(p.rest, "sctp", "DCCP")
	if h.Proto == packet.ProtoUDP || looksLikeUDP || starts.WithAny(p.rest, "UDP,", "VXLAN", "OTV", "Geneve") {
		p.endpoints(h, at, packet.ProtoUDP)
		return p.udp(h)
	}
	return p.other(h, at)
}

// isMalformedTCP knows "tcp 77 [bad hdr length 0 - too short, < 20]", which starts as a line of tcpdump -q does.
func (p *parser) isMalformedTCP() bool {
	ahead := p.cursor
	_, isTCP := ahead.field("tcp")
	return isTCP && ahead.take("[bad hdr length")
}

func (p *parser) carriesIP(h *packet.Header) bool {
	ahead := p.cursor
	switch word := ahead.operand(); {
	case h.Proto == packet.ProtoIPIP, h.Proto == packet.ProtoIPv6, word == "IP", word == "IP6":
		return true
	default: // -e leaves out the word IP
		return ahead.arrow()
	}
}

// extensionHeaders passes over those of IPv6. After them, tcpdump prints the ports apart from the addresses.
func (p *parser) extensionHeaders(at endpointTexts) endpointTexts {
	found := false
	for p.skipSpaces(); starts.WithAny(p.rest, "HBH", "DSTOPT", "frag (", "RT6", "srcrt"); p.skipSpaces() {
		found = true
		if p.word() == "frag" && fragmentOffset(p.cursor) > 0 {
			p.header().Proto = laterFragment
			return at
		}
		for p.skipSpaces(); strings.HasPrefix(p.rest, "("); p.skipSpaces() {
			p.rest = p.rest[cmp.Or(closingParenthesis(p.rest)+1, len(p.rest)):]
		}
	}
	if ahead := p.cursor; found {
		if srcPort := ahead.word(); ahead.take(">") {
			at = endpointTexts{at.src + "." + srcPort, at.dst + "." + strings.TrimSuffix(ahead.word(), ":")}
			p.cursor, p.header().Proto = ahead, 0
		}
	}
	return at
}

// fragmentOffset reads "(1448|61)", or with -v "(0x28403c0b:1448|61)".
func fragmentOffset(c cursor) uint32 {
	c.take("(")
	c.hex()
	c.take(":")
	offset, _ := c.number()
	return offset
}

func (p *parser) other(h *packet.Header, at endpointTexts) parseResult {
	p.addresses(h, at, h.Proto)
	p.setKind(packet.Other)
	return p.unknownProtocol()
}

// unknownProtocol judges text whose end cannot be known. A few letters may be the start of a name that was wrapped.
func (p *parser) unknownProtocol() parseResult {
	p.skipSpaces()
	p.innermost = len(p.rest) > len("VXLAN, flags") && strings.Contains(p.rest, " ")
	return completeIf(p.innermost)
}

func (p *parser) addresses(h *packet.Header, at endpointTexts, proto uint8) *packet.Header {
	h.Src, h.Dst, h.Proto = p.names.address(at.src), p.names.address(at.dst), proto
	h.DontFragment = h.DontFragment || isIPv6(h.Src)
	return h
}

func (p *parser) endpoints(h *packet.Header, at endpointTexts, proto uint8) {
	var srcPort, dstPort string
	at.src, srcPort = splitPort(at.src)
	at.dst, dstPort = splitPort(at.dst)
	p.addresses(h, at, proto)
	setPort(h, &h.SrcPort, packet.HasSrcPort, srcPort)
	setPort(h, &h.DstPort, packet.HasDstPort, dstPort)
}
