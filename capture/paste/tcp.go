package paste

import (
	"strings"

	"synpath/capture/packet"
)

// tcp reads on from "Flags [".
func (p *parser) tcp(h *packet.Header) parseResult {
	p.innermost = true
	letters, rest, closed := strings.Cut(p.rest, "]")
	if !closed {
		return tooShort
	}
	p.rest, h.Flags, h.Known = rest, tcpFlags(letters), h.Known|packet.HasFlags
	p.setKind(packet.TCP)
	if p.skip(", "); p.take("cksum") {
		p.sum.stored, _ = p.hex()
		p.sum.wrong = p.take("(incorrect")
		p.find(",")
	}
	if p.skip(", "); p.take("seq") {
		p.wholeNumber(h, &h.Seq, packet.HasSeq)
		if p.take(":") {
			if end, ok := p.number(); ok && strings.HasPrefix(p.rest, ",") {
				h.Payload = end - h.Seq
			}
		}
	}
	if p.skip(", "); p.take("ack") {
		p.wholeNumber(h, &h.Ack, packet.HasAck)
	}
	options, after, ended := strings.Cut(p.rest, "length")
	if h.Flags&packet.SYN != 0 {
		synOptions(options, h)
	}
	p.rest = after
	return completeIf(ended || strings.Contains(options, "[|tcp]"))
}

func tcpFlags(letters string) (flags packet.TCPFlags) {
	const inBitOrder = "FSRP.UEW"
	if letters == "none" {
		return 0
	}
	for i := range len(letters) {
		if bit := strings.IndexByte(inBitOrder, letters[i]); bit >= 0 {
			flags |= 1 << bit
		}
	}
	return flags
}

// wholeNumber reads a sequence number, unless the end of the line or an ellipsis may have taken digits from it.
func (p *parser) wholeNumber(h *packet.Header, value *uint32, field packet.Fields) {
	const tenDigits = 1_000_000_000
	if n, ok := p.number(); ok && (n >= tenDigits || p.rest != "" && oneOf(p.rest[0], ",:")) {
		*value, h.Known = n, h.Known|field
	}
}

func synOptions(options string, h *packet.Header) {
	if c := (cursor{options}); c.find("mss") {
		if mss, ok := c.number(); ok && (c.take(",") || c.take("]")) {
			h.MSS = uint16(mss)
		}
	}
	if c := (cursor{options}); c.find("TS") && c.take("val") {
		if value, ok := c.number(); ok && c.take("ecr") {
			h.TSval, h.Known = value, h.Known|packet.HasTSval
		}
	}
}
