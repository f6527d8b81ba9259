package paste

import (
	"strings"

	"synpath/capture/packet"
)

// maxLinkWords is how many words may come before a packet's addresses. Two VLAN tags in a cooked frame make about 20.
const maxLinkWords = 24

// frame reads a frame from its link layer on. What comes before the addresses differs with the link type, the flags and
// the version, so it takes the pieces that it knows in any order and passes over the rest.
func (p *parser) frame() parseResult {
	link := &p.Link
	if p.depth > 0 || p.quoting {
		link = new(packet.Link) // a tunnelled frame's MACs mean nothing at the capture point
	}
	h := packet.Header{}
	for previous, words := "", 0; words < maxLinkWords; words++ {
		if p.skip(", "); p.rest == "" {
			return tooShort
		}
		if p.rest[0] == '(' {
			if result := p.parenthesis(&h, link); result != complete {
				return result
			}
			continue
		}
		if p.macs(link) {
			continue
		}
		word := p.operand()
		if p.arrow() {
			if p.isLinkDestination() {
				continue
			}
			return p.ip(&h, word)
		}
		if result, ends := p.notIP(word); ends {
			return result
		}
		p.linkWord(word, previous, link)
		previous = word
	}
	return invalid
}

// macs reads "SOURCE > DESTINATION", or the source alone of a cooked capture.
func (p *parser) macs(link *packet.Link) (ok bool) {
	source, ok := p.mac()
	if !ok {
		return false
	}
	link.SrcMAC, p.isToolOutput = source, true
	if !p.take(">") {
		return true
	}
	if link.DstMAC, ok = p.mac(); !ok && p.word() == "Broadcast," {
		link.DstMAC = packet.MAC{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}
	}
	return true
}

// isLinkDestination consumes the second of two MACs that /etc/ethers named, or that the user replaced.
func (p *parser) isLinkDestination() bool {
	ahead := p.cursor
	if _, isMAC := ahead.mac(); isMAC || strings.HasSuffix(ahead.operand(), ",") || ahead.take("(oui") {
		p.cursor = ahead
		return true
	}
	return false
}

func (p *parser) linkWord(word, previous string, link *packet.Link) {
	switch word {
	case "IP", "IP6", "ethertype", "truncated-ip", "truncated-ip6":
		p.isToolOutput = true
	case "length", "p":
		p.number()
		p.skip(":")
	case "ifindex":
		link.IfIndex, _ = p.number()
	case "vlan":
		if tag, _ := p.number(); link.VLAN == 0 {
			link.VLAN = uint16(tag)
		}
	default:
		dir, isDirection := direction(word)
		if !isDirection || link.Dir != packet.NoDirection {
			return
		}
		if link.Dir = dir; p.depth == 0 && !p.quoting {
			p.setIface(previous)
		}
	}
}

func direction(word string) (packet.Direction, bool) {
	switch word {
	case "In", "B", "M":
		return packet.In, true
	case "P":
		return packet.Transit, true
	case "Out":
		return packet.Out, true
	}
	return packet.NoDirection, false
}

func (p *parser) setIface(name string) {
	// tcpdump prints ? for an interface that has gone. A number is the line's.
	if name != "" && name != "?" && !isNumber(name) {
		p.ifaceName = append(p.ifaceName[:0], name...)
		p.IfName = p.ifaceName
	}
}

// parenthesis reads the IP header that -v prints, the metadata that macOS prints with -k, or a remark.
func (p *parser) parenthesis(h *packet.Header, link *packet.Link) parseResult {
	end := closingParenthesis(p.rest)
	if end < 0 {
		return tooShort
	}
	inside := cursor{p.rest[1:end]}
	p.rest = p.rest[end+1:]
	switch {
	case ipv4Header(inside, h):
		p.isToolOutput = true
		p.skipRemark()
		p.nextLine()
	case ipv6Header(inside, h):
		p.isToolOutput = true
	case p.depth == 0 && !p.quoting && strings.Contains(inside.rest, ", "):
		for item := range strings.SplitSeq(inside.rest, ", ") {
			switch item {
			case "in":
				link.Dir = packet.In
			case "out":
				link.Dir = packet.Out
			}
		}
		if name, _, _ := strings.Cut(inside.rest, ","); link.Dir != packet.NoDirection && !strings.Contains(name, " ") {
			p.setIface(name)
		}
	}
	return complete
}

func closingParenthesis(s string) int {
	for from, depth := 0, 0; ; {
		size := strings.IndexByte(s[from:], ')')
		if size < 0 {
			return -1
		}
		if depth += strings.Count(s[from:from+size], "(") - 1; depth == 0 {
			return from + size
		}
		from += size + 1
	}
}

// notIP reads on from a word that shows that no IP addresses follow.
func (p *parser) notIP(word string) (result parseResult, ends bool) {
	switch strings.TrimRight(word, ",:") {
	case "ARP":
		p.isToolOutput = true
		return p.arp(), true
	case "STP", "LLDP", "LACPv1", "CDPv1", "CDPv2", "DTPv1", "VTPv1", "UDLDv1", "EAPOL", "EAP", "RARP", "Reverse", "IS-IS",
		"Loopback", "Realtek", "RRCP", "PTPv2", "CFMv0", "802.3", "Unknown", "LLC", "SNAP":
		if p.isToolOutput || p.lines[0].stamp.kind != noStamp {
			p.setKind(packet.Other)
			return complete, true
		}
	case "Unnumbered", "Supervisory", "Information", "IPX", "NBF": // LLC's words, which a log may have too
		if p.isToolOutput {
			p.setKind(packet.Other)
			return complete, true
		}
	case "bad-len":
		if length, ok := p.number(); ok && length == 0 && !p.quoting {
			p.form = offloadedSegment
		}
		return invalid, true
	}
	return invalid, false
}

func (p *parser) arp() parseResult {
	p.Header = packet.Header{}
	if p.find("who-has") {
		p.innermost = true
		p.Dst = p.names.address(p.operand())
		if !p.find("tell") {
			return tooShort
		}
		sender := p.operand()
		if sender == "" {
			return tooShort
		}
		p.Src = p.names.address(strings.TrimSuffix(sender, ","))
		p.Neighbour = packet.NeighbourMessage{Target: p.Dst}
		p.setKind(packet.Neighbour)
		return completeIf(strings.HasSuffix(sender, ","))
	}
	if !p.find("Reply ") {
		p.Kind = packet.Other
		return partial
	}
	p.innermost = true
	p.Src = p.names.address(p.operand())
	if !p.take("is-at") {
		return tooShort
	}
	mac, _ := p.mac()
	p.Neighbour = packet.NeighbourMessage{Answer: true, Target: p.Src, MAC: mac}
	p.setKind(packet.Neighbour)
	return completeIf(p.find("length"))
}
