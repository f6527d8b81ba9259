package paste

import (
	"strings"

	"synpath/capture"
	"synpath/capture/packet"
)

// maxLogHeaderLines is how many lines a LOG line may be wrapped over before its first fields.
const maxLogHeaderLines = 4

// isLogLine reports whether text holds the start of what netfilter's LOG and TRACE print.
func isLogLine(text string) bool { return logFieldsAt(text) >= 0 }

// logFieldsAt returns the index of "IN=eth0 OUT=", or -1.
func logFieldsAt(text string) int {
	out := strings.Index(text, "OUT=")
	if out < 0 {
		return -1
	}
	return strings.LastIndex(text[:out], "IN=")
}

// logged reads a LOG or TRACE line.
func (p *parser) logged() parseResult {
	at := logFieldsAt(p.rest)
	switch {
	case at < 0 && p.used < maxLogHeaderLines:
		return tooShort
	case at < 0:
		return invalid
	}
	p.logHeader, p.rest, p.isToolOutput = readLogHeader(p.rest[:at]), p.rest[at:], true
	p.log = capture.KernelLog{Prefix: p.logHeader.message, Verdict: verdict(p.logHeader.message)}
	fields, quoted := p.rest, ""
	if at := strings.Index(fields, "[SRC="); at >= 0 {
		fields, quoted = fields[:at], fields[at+1:]
	}
	result := p.loggedFields(fields, &p.Header)
	p.rest = ""
	if p.log.In != "" {
		p.Dir = packet.In
		p.setIface(p.log.In)
	} else {
		p.Dir = packet.Out
		p.setIface(p.log.Out)
	}
	if p.Kind != packet.ICMPError {
		return result
	}
	p.Quote.Src, p.quoting = p.Dst, true
	p.loggedFields(quoted, &p.Quote)
	return completeIf(p.MTU != 0) // nothing else marks the end
}

func (p *parser) loggedFields(fields string, h *packet.Header) parseResult {
	const udpHeaderLen = 8
	c, ended, laterFragment, knownProto := cursor{fields}, false, false, false
	for word := c.word(); word != ""; word = c.word() {
		key, value, _ := strings.Cut(word, "=")
		number, digits := leadingNumber(value)
		switch {
		case strings.HasPrefix(word, "FRAG:"):
			offset, _ := leadingNumber(word[len("FRAG:"):])
			laterFragment = offset > 0
		case key == "PROTO":
			h.Proto, knownProto = loggedProto(value)
		case key == "MTU":
			p.MTU = uint16(number)
		case value == "":
			h.DontFragment = h.DontFragment || word == "DF"
			h.Flags |= loggedFlag(word)
		case !knownProto:
			p.loggedNetworkField(h, key, value)
		case digits == 0:
		case key == "LEN":
			h.Payload, ended = uint32(max(number-udpHeaderLen, 0)), true
		case key == "URGP":
			ended = true
		default:
			loggedTransportField(h, key, uint32(number))
		}
	}
	if !knownProto || !h.Src.IsValid() || !h.Dst.IsValid() {
		return tooShort
	}
	if laterFragment {
		p.setKind(packet.Other)
		return complete
	}
	return p.loggedKind(h, ended, strings.Contains(fields, "CODE="))
}

func (p *parser) loggedKind(h *packet.Header, ended, hasCode bool) parseResult {
	switch h.Proto {
	case packet.ProtoTCP:
		if h.Flags&packet.ACK == 0 {
			h.Known &^= packet.HasAck
		}
		if h.Flags == 0 && !ended {
			return tooShort
		}
		h.Known |= packet.HasFlags
		p.setKind(packet.TCP)
	case packet.ProtoUDP:
		if !h.Known.Has(packet.HasDstPort) {
			return tooShort
		}
		p.setKind(packet.UDP)
	case packet.ProtoICMP, packet.ProtoICMPv6:
		if !hasCode {
			return tooShort
		}
		kind := packet.ICMPKind(h.Proto, h.ICMPType)
		if kind == packet.Neighbour { // the line does not give its target
			kind = packet.Other
		}
		ended = h.Known.Has(packet.HasEcho)
		p.setKind(kind)
	}
	return completeIf(ended)
}

func (p *parser) loggedNetworkField(h *packet.Header, key, value string) {
	number, _ := leadingNumber(value)
	switch key {
	case "IN":
		p.log.In = value
	case "OUT":
		p.log.Out = value
	case "MAC":
		if len(value) >= 2*macLen+len(":") && len(value) <= 2*macLen+len("::08:00:45:00:00:3c") {
			p.DstMAC, _ = leadingMAC(value)
			p.SrcMAC, _ = leadingMAC(value[macLen+1:])
		}
	case "MACSRC":
		p.SrcMAC, _ = leadingMAC(value)
	case "MACDST":
		p.DstMAC, _ = leadingMAC(value)
	case "SRC":
		h.Src = p.names.address(value)
		h.DontFragment = isIPv6(h.Src)
	case "DST":
		h.Dst = p.names.address(value)
	case "LEN":
		h.Length = uint32(number)
	case "TTL", "HOPLIMIT":
		h.TTL, h.Known = uint8(number), h.Known|packet.HasTTL
	case "ID", "FLOWLBL":
		h.ID, h.Known = uint16(number), h.Known|packet.HasID
	}
}

func loggedTransportField(h *packet.Header, key string, number uint32) {
	switch key {
	case "SPT":
		h.SrcPort, h.Known = uint16(number), h.Known|packet.HasSrcPort
	case "DPT":
		h.DstPort, h.Known = uint16(number), h.Known|packet.HasDstPort
	case "ACK":
		h.Ack, h.Known = number, h.Known|packet.HasAck
	case "TYPE":
		h.ICMPType = uint8(number)
	case "CODE":
		h.ICMPCode = uint8(number)
	case "ID":
		h.EchoID = uint16(number)
	case "SEQ":
		if h.Proto == packet.ProtoTCP {
			h.Seq, h.Known = number, h.Known|packet.HasSeq
		} else {
			h.EchoSeq, h.Known = uint16(number), h.Known|packet.HasEcho
		}
	}
}

func loggedProto(name string) (proto uint8, known bool) {
	switch name {
	case "TCP":
		return packet.ProtoTCP, true
	case "UDP":
		return packet.ProtoUDP, true
	case "ICMP":
		return packet.ProtoICMP, true
	case "ICMPv6":
		return packet.ProtoICMPv6, true
	case "ESP", "AH", "UDPLITE":
		return 0, true
	}
	number, digits := leadingNumber(name)
	return uint8(number), digits > 0
}

func loggedFlag(word string) packet.TCPFlags {
	for bit, name := range [...]string{"FIN", "SYN", "RST", "PSH", "ACK", "URG", "ECE", "CWR"} {
		if word == name {
			return 1 << bit
		}
	}
	return 0
}
