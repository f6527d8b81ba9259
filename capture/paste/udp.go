package paste

import (
	"net/netip"
	"slices"
	"strings"

	"synpath/capture/packet"
)

func (p *parser) udp(h *packet.Header) parseResult {
	switch {
	case p.take("VXLAN") || p.take("OTV"):
		return p.vxlan(h)
	case p.take("Geneve"):
		return p.geneve(h)
	case (h.SrcPort == packet.DNSPort || h.DstPort == packet.DNSPort) && isDigit(p.rest[0]):
		return p.dns(h)
	}
	p.setKind(packet.UDP)
	if !p.take("UDP,") {
		return p.unknownProtocol()
	}
	p.isToolOutput = true
	if slices.Contains(packet.VXLANPorts, h.DstPort) && !p.quoting {
		p.form = undecodedTunnel
	}
	p.take("bad")
	var ended bool
	h.Payload, ended = p.field("length")
	return completeIf(ended)
}

// dns reads "6120+ [1au] A? example.org. (32)" or "6120* 1/0/0 A 192.0.2.8 (48)". Only -vv repeats a reply's question.
func (p *parser) dns(h *packet.Header) parseResult {
	id, _ := p.number()
	h.DNSID, h.Known, p.isToolOutput = uint16(id), h.Known|packet.HasDNSID, true
	p.setKind(packet.DNS)
	p.skip("+%*-|$")
	result := tooShort
	p.Answer = packet.DNSAnswer{}
	for word := p.word(); word != ""; word = p.word() {
		code, isCode := dnsCodes[strings.TrimRight(word, "*-|$")]
		switch {
		case isCode && result == tooShort:
			p.Answer.Code, h.DNSReply = code, true
		case h.DNSReply && p.dnsRecord(word):
		case word == "ns:" || word == "ar:": // the other sections' addresses are those of name servers
			if at := strings.LastIndexByte(p.rest, '('); at >= 0 {
				p.rest = p.rest[at:]
			}
		case word[0] == '(' && strings.HasSuffix(word, ")") && isNumber(word[1:len(word)-1]):
			size, _ := leadingNumber(word[1:])
			h.Payload = uint32(size)
			return complete
		case strings.HasPrefix(word, "[|"):
			h.DNSReply = h.DNSReply || result == tooShort && h.DstPort != packet.DNSPort
			return complete
		case isRecordCounts(word) || word == "q:":
			h.DNSReply, p.Answer.Empty, result = true, strings.HasPrefix(word, "0/"), partial
		case strings.HasSuffix(word, "?") && p.Question == nil:
			if result = partial; !p.quoting {
				p.dnsQuestion = append(p.dnsQuestion[:0], strings.TrimSuffix(p.operand(), ".")...)
				p.Question, p.QuestionType = p.dnsQuestion, questionType(strings.TrimSuffix(word, "?"))
			}
		}
	}
	return result
}

// dnsRecord reads the value of an answer's record, if word is the type of one that is kept.
func (p *parser) dnsRecord(word string) bool {
	switch word {
	case "A", "AAAA":
		if addr, err := netip.ParseAddr(strings.TrimSuffix(p.word(), ",")); err == nil {
			p.Answer.Addrs = append(p.Answer.Addrs, addr)
		}
	case "CNAME":
		p.Answer.CNAME = []byte(strings.TrimRight(p.operand(), ".,"))
	default:
		return false
	}
	return true
}

var dnsCodes = map[string]packet.DNSCode{
	"FormErr": packet.FormErr, "ServFail": packet.ServFail, "NXDomain": packet.NXDomain, "NotImp": packet.NotImp,
	"Refused": packet.Refused,
}

// isRecordCounts reports whether word starts with a DNS reply's answer/authority/additional counts.
func isRecordCounts(word string) bool {
	c := cursor{word}
	for range 2 {
		if _, ok := c.number(); !ok || !c.take("/") {
			return false
		}
	}
	_, ok := c.number()
	return ok
}

func questionType(name string) uint16 {
	switch name {
	case "A":
		return 1
	case "NS":
		return 2
	case "CNAME":
		return 5
	case "SOA":
		return 6
	case "PTR":
		return 12
	case "HINFO":
		return 13
	case "MX":
		return 15
	case "TXT":
		return 16
	case "AAAA":
		return 28
	case "SRV":
		return 33
	case "NAPTR":
		return 35
	case "DS":
		return 43
	case "DNSKEY":
		return 48
	case "SVCB":
		return 64
	case "HTTPS":
		return 65
	case "ANY":
		return 255
	}
	number, _ := leadingNumber(strings.TrimPrefix(name, "Type"))
	return uint16(number)
}
