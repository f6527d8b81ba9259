package paste

import (
	"strings"

	"synpath/capture/packet"
)

// icmpPhrase is how tcpdump words an ICMP code.
type icmpPhrase struct {
	phrase string
	code   uint8
}

// The words after "unreachable", by the word before the address. A phrase comes before those that it starts with.
var (
	hostUnreachable = []icmpPhrase{
		{"- admin prohibited filter", 13}, {"- admin prohibited", 10}, {"- unknown", 7}, {"- tos prohibited", 12},
		{"- host precedence violation", 14}, {"- precedence cutoff", 15}, {"", 1},
	}
	netUnreachable   = []icmpPhrase{{"- admin prohibited", 9}, {"- unknown", 6}, {"- tos prohibited", 11}, {"", 0}}
	otherUnreachable = []icmpPhrase{
		{"- need to frag", packet.ICMPNeedsFragmentation}, {"- source route failed", 5}, {"- source host isolated", 8},
	}
	unreachable6 = []icmpPhrase{
		{"unreachable route", 0}, {"unreachable prohibited", 1}, {"beyond scope", 2}, {"unreachable address", 3},
		{"unreachable port", 4},
	}
)

func (p *parser) code(h *packet.Header, phrases []icmpPhrase) bool {
	for _, w := range phrases {
		if p.take(w.phrase) {
			h.ICMPCode = w.code
			return true
		}
	}
	return false
}

// icmp reads on from "ICMP".
func (p *parser) icmp(h *packet.Header) parseResult {
	p.isToolOutput, p.innermost = true, true
	message, _, _ := strings.Cut(p.rest, ",")
	switch {
	case p.take("echo request"):
		return p.echo(h, packet.ICMPEchoRequest)
	case p.take("echo reply"):
		return p.echo(h, packet.ICMPEchoReply)
	case p.quoting:
		return complete
	case p.take("time exceeded"):
		p.icmpError(packet.ICMPTimeExceeded)
	case p.take("ip reassembly time exceeded"):
		p.icmpError(packet.ICMPTimeExceeded)
		h.ICMPCode = 1
	case p.take("parameter problem"):
		p.icmpError(packet.ICMPBadParameter)
	case strings.Contains(message, "unreachable"):
		p.icmpError(packet.ICMPUnreachable)
		if !p.unreachable(h) {
			return tooShort
		}
	default:
		p.setKind(packet.Other)
		return completeIf(p.find("length"))
	}
	if _, ended := p.lengthField(); !ended {
		return partial
	}
	return p.quotedPacket()
}

func (p *parser) lengthField() (uint32, bool) {
	if !p.find("length") {
		return 0, false
	}
	return p.number()
}

// icmpError starts an error. Whatever else it quotes, that packet came from where the error goes.
func (p *parser) icmpError(icmpType uint8) {
	p.ICMPType, p.Quote = icmpType, packet.Header{Src: p.Dst}
	p.setKind(packet.ICMPError)
}

func (p *parser) unreachable(h *packet.Header) bool {
	const protocolCode, portCode = 2, 3
	phrases, word := otherUnreachable, p.operand()
	switch word {
	case "host":
		phrases, word = hostUnreachable, p.operand()
	case "net":
		phrases, word = netUnreachable, p.operand()
	}
	p.Quote.Dst = p.names.address(word)
	if proto, ok := p.field("protocol"); ok {
		p.Quote.Proto, h.ICMPCode = uint8(proto), protocolCode
	}
	if p.quotedPort() {
		h.ICMPCode = portCode
	}
	if !p.take("unreachable") {
		return false
	}
	if code, ok := p.field("- #"); ok {
		h.ICMPCode = uint8(code)
	} else if h.ICMPCode == 0 && !p.code(h, phrases) {
		return false
	}
	if mtu, ok := p.field("(mtu"); ok && p.take(")") {
		h.MTU = uint16(mtu)
	}
	return true
}

// quotedPort reads "tcp port 80".
func (p *parser) quotedPort() bool {
	switch {
	case p.take("tcp"):
		p.Quote.Proto = packet.ProtoTCP
	case p.take("udp"):
		p.Quote.Proto = packet.ProtoUDP
	}
	if !p.take("port") {
		return false
	}
	port := strings.TrimSuffix(p.word(), ",")
	setPort(&p.Quote, &p.Quote.DstPort, packet.HasDstPort, port)
	return port != ""
}

// quotedPacket reads the packet that -v prints below an error.
func (p *parser) quotedPacket() parseResult {
	if p.take("(wrong icmp cksum") {
		p.find("!)")
	}
	if p.skipRemark(); !p.Known.Has(packet.HasTTL) || !p.nextLine() {
		return complete
	}
	summary, sum := p.Quote, p.sum
	p.quoting, p.innermost = true, false
	result := p.frame()
	if p.quoting, p.sum = false, sum; result < partial {
		p.Quote, p.QuoteInTunnel = summary, false
		return partial
	}
	return result
}

func (p *parser) echo(h *packet.Header, icmpType uint8) parseResult {
	id, _ := p.field("id") // versions before 4.99 print none for IPv6
	seq, ok := p.field("seq")
	if !ok {
		return tooShort
	}
	h.ICMPType, h.EchoID, h.EchoSeq, h.Known = icmpType, uint16(id), uint16(seq), h.Known|packet.HasEcho
	p.setKind(packet.ICMPKind(h.Proto, icmpType))
	return complete
}

// icmp6 reads on from "ICMP6". With -v, these messages end in no length.
func (p *parser) icmp6(h *packet.Header) parseResult {
	p.isToolOutput, p.innermost = true, true
	switch p.skip(", "); {
	case p.take("echo request"):
		return p.echo(h, packet.ICMP6EchoRequest)
	case p.take("echo reply"):
		return p.echo(h, packet.ICMP6EchoReply)
	case p.quoting:
		return complete
	case p.take("neighbor solicitation"):
		return p.ndp(packet.ICMP6Solicitation, "who has")
	case p.take("neighbor advertisement"):
		return p.ndp(packet.ICMP6Advertisement, "tgt is")
	case p.take("destination unreachable"):
		return p.unreachable6(h)
	case p.take("packet too big"):
		p.icmpError(packet.ICMP6TooBig)
		mtu, ok := p.field("mtu")
		h.MTU = uint16(mtu)
		return completeIf(ok)
	case p.take("time exceeded in-transit"):
		p.icmpError(packet.ICMP6TimeExceeded)
		if p.take("(reassembly)") {
			h.ICMPCode = 1
		} else if p.take("for") {
			p.Quote.Dst = p.names.address(strings.TrimSuffix(p.operand(), ","))
		}
		return completeIf(h.ICMPCode != 0 || p.Quote.Dst.IsValid())
	case p.take("parameter problem"):
		p.icmpError(packet.ICMP6BadParameter)
		return complete
	}
	p.setKind(packet.Other)
	return completeIf(p.find("length"))
}

func (p *parser) unreachable6(h *packet.Header) parseResult {
	const portCode = 4
	p.icmpError(packet.ICMP6Unreachable)
	p.field("length")
	if code, ok := p.field("unknown unreach code ("); ok {
		h.ICMPCode = uint8(code)
		return completeIf(p.take(")"))
	}
	if p.skip(", "); !p.code(h, unreachable6) {
		return tooShort
	}
	p.skip(", ")
	p.Quote.Dst = p.names.address(strings.TrimSuffix(p.operand(), ","))
	return completeIf(p.Quote.Dst.IsValid() && (h.ICMPCode != portCode || p.quotedPort()))
}

func (p *parser) ndp(icmpType uint8, label string) parseResult {
	p.field("length")
	if p.skip(", "); !p.take(label) {
		return tooShort
	}
	target := p.operand()
	if target == "" {
		return tooShort
	}
	p.ICMPType = icmpType
	p.Neighbour = packet.NeighbourMessage{Target: p.names.address(strings.TrimSuffix(target, ","))}
	p.setKind(packet.Neighbour)
	if icmpType == packet.ICMP6Solicitation {
		return complete
	}
	p.Neighbour.Answer, p.Neighbour.MAC = true, p.SrcMAC
	if !p.Known.Has(packet.HasTTL) {
		return complete
	}
	// With -v, the answer's MAC is on a line of its own.
	if !p.find("link-address") || !p.find("):") {
		return partial
	}
	mac, ok := p.mac()
	if ok {
		p.Neighbour.MAC = mac
	}
	return completeIf(ok)
}
