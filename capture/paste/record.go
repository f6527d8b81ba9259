package paste

import (
	"strings"

	"synpath/capture"
	"synpath/capture/packet"
)

// parseResult is how far a packet's text could be read.
type parseResult uint8

const (
	invalid  parseResult = iota // it is no packet, however it goes on
	tooShort                    // it ends before it says enough
	partial                     // it says enough, but its end is missing
	complete
)

// parser reads the lines of one packet.
//
// Nothing marks a wrapped line, so it reads the first line alone and, for as long as the packet's end is missing,
// joins on the next line and starts again. Where tcpdump itself breaks a line, it reads on without starting again.
type parser struct {
	cursor
	packet.Packet
	log       capture.KernelLog
	logHeader logHeader

	lines  []line
	used   int  // of lines
	joined bool // the cursor is in several lines joined
	// innermost is set once no further IP packet can follow in this one's text.
	innermost bool
	// isToolOutput is set once the text has shown something that only tcpdump prints.
	isToolOutput bool
	// form is why a packet could not be read, if that is known.
	form    form
	quoting bool
	depth   int
	sum     checksum

	names                  namedAddresses
	ifaceName, dnsQuestion []byte
}

// read reads the packet that starts on the first of lines, in one of the two grammars.
func (p *parser) read(lines []line, text string, grammar func(*parser) parseResult) parseResult {
	p.lines = lines
	for joined := 1; ; joined++ {
		p.Packet, p.rest, p.used, p.joined = packet.Packet{}, text, joined, joined > 1
		p.innermost, p.isToolOutput, p.form, p.quoting, p.depth, p.sum = false, false, unknownForm, false, 0, checksum{}
		result := grammar(p)
		if result == invalid || result == complete && !p.endsMidValue() {
			return result
		}
		next, ok := p.continuation(joined, p.innermost && joined >= p.used)
		if !ok || len(text) > maxRecordLen {
			return result
		}
		text = join(text, next)
	}
}

// endsMidValue reports whether the last number or address goes on in the next line.
func (p *parser) endsMidValue() bool {
	if p.rest != "" || p.used == len(p.lines) || p.lines[p.used].stamp.kind != noStamp {
		return false
	}
	next, _ := p.continuation(p.used, true)
	value, _, _ := strings.Cut(next, ",")
	return value != "" && strings.Trim(value, "0123456789abcdef:") == ""
}

// nextLine moves on to the next line if this one is used up, and reports whether there is text to read.
func (p *parser) nextLine() bool {
	if p.skipSpaces(); p.rest != "" {
		return true
	}
	next, ok := p.continuation(p.used, false)
	if ok {
		p.rest, p.used, p.joined = next, p.used+1, false
	}
	return ok
}

// skipRemark passes over what a user wrote at the end of a line that tcpdump is known to have ended.
func (p *parser) skipRemark() {
	if p.skipSpaces(); p.joined || p.rest == "" || startsPacket(p.rest) || strings.HasSuffix(p.rest, " >") {
		return
	}
	// A single word with a digit or a dot may be the start of an address, in a paste whose lines were run together.
	if strings.Contains(p.rest, " ") || !strings.ContainsAny(p.rest, "0123456789.") {
		p.rest = ""
	}
}

// continuation returns the text of lines[i], unless that line starts something else.
func (p *parser) continuation(i int, innermost bool) (string, bool) {
	if i == len(p.lines) {
		return "", false
	}
	first, next := &p.lines[0], &p.lines[i]
	text := withoutMargin(next.whole, marginOf(first), next.number-first.number)
	switch {
	case next.stamp.kind != noStamp && len(text) >= len(next.whole)-len(next.margin):
	case strings.Contains(text, "tcpdump"), isBanner(text):
	case isLogLine(text) && (p.isToolOutput || hasLogHeader(text)), innermost && startsPacket(text):
	default:
		return text, true
	}
	return "", false
}

// header is where the IP packet being read goes.
func (p *parser) header() *packet.Header {
	if p.quoting {
		return &p.Quote
	}
	return &p.Header
}

// setKind notes that the innermost packet is reached.
func (p *parser) setKind(kind packet.Kind) {
	if p.innermost = true; !p.quoting {
		p.Kind = kind
	}
}

// completeIf returns the progress of a packet that says enough.
func completeIf(ended bool) parseResult {
	if ended {
		return complete
	}
	return partial
}

// startsPacket reports whether a line with no timestamp may be the first of a packet.
func startsPacket(text string) bool {
	text = unquoted(text)
	if strings.Contains(text, " > ") {
		return true
	}
	c := cursor{text}
	for range 3 { // an interface and a direction may come first
		switch c.word() {
		case "IP", "IP6", "ARP,", "ifindex", "ethertype":
			return true
		}
	}
	return false
}
