package paste

import (
	"net/netip"
	"strings"
	"time"

	"synpath/capture/packet"
)

// This file reads the rows of Wireshark's packet list, as they are copied or exported, and of tshark's output:
//
//	3 6.118204 10.31.7.14 → 10.31.5.200 TCP 76 50114 → 80 [SYN] Seq=0 Win=29200 Len=0 MSS=1460 TSval=88410020 TSecr=0

// listRow is a row, split into Wireshark's usual columns.
type listRow struct {
	frame                    uint32 // 0 if the column is missing
	stamp                    stamp
	src, dst, protocol, info string
}

// columnMarks takes out what CSV and Markdown tables put between columns, and mends an arrow in another encoding.
var columnMarks = strings.NewReplacer(`","`, " ", `";"`, " ", `"`, "", "|", " ", `\342\206\222`, "→", "ΓåÆ", "→", "â†'", "→")

// usualColumns are No., Time, Source, Destination, Protocol, Length and Info.
const usualColumns = 7

func splitRow(text string) (row listRow, ok bool) {
	if text = strings.TrimLeft(text, quoteMarks+`"`); text == "" || !isDigit(text[0]) {
		return row, false
	}
	// The frame's number looks like an editor's or grep's line number, which may come before it.
	frame, digits := leadingNumber(text)
	if digits < len(text) && oneOf(text[digits], ",;") && strings.Count(text, text[digits:digits+1]) >= usualColumns-1 {
		text = strings.Replace(text, text[digits:digits+1], " ", usualColumns-1) // CSV, as a spreadsheet saves it
	}
	if unnumbered := unquoted(text); len(unnumbered) < len(text) {
		row.frame, text = uint32(frame), unnumbered
	}
	c := cursor{columnMarks.Replace(text)}
	word := c.word()
	if frame, digits = leadingNumber(word); digits == len(word) {
		row.frame, word = uint32(frame), c.word()
	}
	if row.stamp, ok = rowTime(word, &c); !ok {
		return row, false
	}
	row.src = c.word()
	if row.dst = c.word(); row.dst == "→" || row.dst == "->" {
		row.dst = c.word()
	}
	if row.protocol = row.dst; row.protocol != "ARP" { // on Linux's "any", ARP has no destination
		for row.protocol = c.word(); isNumber(row.protocol); { // people add columns for the ports
			row.protocol = c.word()
		}
	}
	// The length comes next, except before version 1.6, where a port may: "TCP 40312 > http".
	if ahead := c; isNumber(ahead.word()) && !ahead.take(">") {
		c = ahead
	}
	row.info = strings.TrimLeft(c.rest, " ")
	hasProtocol := row.protocol != "" && isAlnum(row.protocol[0]) && strings.ToLower(row.protocol) != row.protocol
	return row, hasProtocol && !strings.HasPrefix(row.src, "IP") && !strings.HasPrefix(row.protocol, "IP6") &&
		row.protocol != "IP" && !strings.HasPrefix(row.protocol, "ARP,")
}

// rowTime reads seconds, a time of day, or a date and a time of day. Some locales write a decimal comma.
func rowTime(word string, c *cursor) (stamp, bool) {
	date := ""
	if len(word) == len(time.DateOnly) && word[4] == '-' {
		date, word = word+" ", c.word()
	}
	word = strings.Replace(word, ",", ".", 1)
	if nanos, size := timeOfDay(word); size == len(word) && size > 0 {
		found, _ := dated(date, nanos)
		return found, true
	}
	seconds, digits := leadingNumber(word)
	nanos, decimals := fraction(word[digits:])
	found := stamp{kind: uptimeStamp, nanos: seconds*int64(time.Second) + nanos}
	if digits == len("1741681815") {
		found.kind = unixStamp
	}
	return found, digits > 0 && decimals > 0 && digits+decimals == len(word) && seconds < 1<<33
}

// readListed reads a row of a packet list.
func (r *reader) readListed(lines []line) bool {
	first, p := &lines[0], &r.parser
	inList := r.run != nil && r.run.list != nil
	if first.stamp.kind != noStamp && first.margin == "" && r.run != nil && r.run.packets > 0 && !inList {
		return false // one more line of tcpdump's
	}
	row, ok := splitRow(first.whole)
	if !ok {
		return false
	}
	p.Packet, p.lines, p.used = packet.Packet{}, lines, 1
	for ; row.protocol == "TCP" && p.used < len(lines) && isRestOfRow(row.info, lines[p.used].whole); p.used++ {
		row.info += strings.TrimLeft(lines[p.used].whole, quoteMarks)
	}
	known := p.listedInfo(&row)
	isBrokenTCP := row.protocol == "TCP" || strings.Contains(row.info, " Win=")
	if _, err := netip.ParseAddr(row.src); !known && (isBrokenTCP || !inList && err != nil) {
		return false
	}
	if r.enterSection(first); r.run != nil && r.run.packets > 0 && (r.run.list == nil || row.frame < r.run.list.lastFrame) {
		r.run = nil
	}
	run := r.runFor(row.stamp, first.number)
	if run.list == nil {
		run.list = newPacketList(len(r.runs))
	}
	if run.list.lastFrame = row.frame; row.stamp.kind == uptimeStamp {
		row.stamp.nanos = run.list.time(row.stamp.nanos)
	}
	r.setSighting(run, row.stamp, nil)
	if run.list.complete(&p.Packet, &row, r.sighting.Time); r.finder != nil {
		r.finder.add(&r.sighting, "")
	}
	return true
}

// isRestOfRow reports whether a line goes on with a TCP row that was wrapped.
func isRestOfRow(info, next string) bool {
	if _, isRow := splitRow(next); isRow || len(info) > maxRecordLen || strings.Contains(info, "TSecr=") {
		return false
	}
	return containsAny(next, "Seq=", "Win=", "Len=", "MSS=", "val=", "ecr=", "cr=", "WS=") || !strings.Contains(info, "Seq=")
}

// listedInfo reads the Info column, and reports whether it is of a kind that it knows.
func (p *parser) listedInfo(row *listRow) bool {
	p.Src, p.Dst, p.rest = p.names.address(row.src), p.names.address(row.dst), row.info
	switch row.protocol {
	case "TCP":
		return p.listedTCP()
	case "UDP":
		p.Kind, p.Proto = packet.UDP, packet.ProtoUDP
		ports, _, _ := strings.Cut(p.rest, "Len=")
		if !p.listedPorts(strings.ReplaceAll(ports, " ", "")) {
			p.Kind = packet.Other
		}
		p.Payload = p.labelled("Len=")
		return p.Kind == packet.UDP
	case "DNS":
		return p.listedDNS()
	case "ICMP", "ICMPv6":
		return p.listedICMP(row.protocol == "ICMPv6")
	case "ARP":
		return p.listedARP(row)
	}
	return false
}

// labelled returns the number after a label, or 0.
func (p *parser) labelled(label string) uint32 {
	c := p.cursor
	if !c.find(label) {
		return 0
	}
	n, _ := c.number()
	return n
}

// listedTCP reads "[TCP Retransmission] 50114 → 80 [SYN] Seq=0 …". Spaces do not count, since wrapping loses them.
func (p *parser) listedTCP() bool {
	before, numbers, found := strings.Cut(strings.ReplaceAll(p.rest, " ", ""), "]Seq=")
	flagsAt := strings.LastIndexByte(before, '[')
	if !found || flagsAt < 0 || !p.listedPorts(before[strings.LastIndexByte(before[:flagsAt], ']')+1:flagsAt]) {
		return false
	}
	for flag := range strings.SplitSeq(before[flagsAt+1:], ",") {
		p.Flags |= loggedFlag(flag)
	}
	p.Kind, p.Proto, p.Known, p.rest = packet.TCP, packet.ProtoTCP, p.Known|packet.HasFlags, numbers
	p.Seq, _ = p.number()
	p.Ack, p.Payload = p.labelled("Ack="), p.labelled("Len=")
	if p.Flags&packet.SYN != 0 {
		p.MSS = uint16(p.labelled("MSS="))
		if containsAny(p.rest, "TSecr=", "TSER=") { // else the value may be cut short
			p.TSval, p.Known = p.labelled("TSval=")+p.labelled("TSV="), p.Known|packet.HasTSval
		}
	}
	return true
}

// listedPorts reads "50114→80", "50114>http" or "50114→http(80)".
func (p *parser) listedPorts(text string) bool {
	src, dst, found := strings.Cut(strings.NewReplacer("->", ">", "→", ">").Replace(text), ">")
	number := func(port string) string { return strings.TrimSuffix(port[strings.IndexByte(port, '(')+1:], ")") }
	setPort(&p.Header, &p.SrcPort, packet.HasSrcPort, number(src))
	setPort(&p.Header, &p.DstPort, packet.HasDstPort, number(dst))
	return found
}

// listedDNS reads "Standard query 0x7429 A example.org". The list does not show the client's port.
func (p *parser) listedDNS() bool {
	if !p.find("Standard query") {
		return false
	}
	p.DNSReply = p.take("response")
	id, ok := p.hex()
	if !ok {
		return false
	}
	p.Kind, p.Proto, p.DNSID, p.Known = packet.DNS, packet.ProtoUDP, uint16(id), packet.HasDNSID
	if p.DNSReply {
		p.SrcPort, p.Known = packet.DNSPort, p.Known|packet.HasSrcPort
	} else {
		p.DstPort, p.Known = packet.DNSPort, p.Known|packet.HasDstPort
	}
	p.Answer = packet.DNSAnswer{}
	for name, code := range listedDNSCodes {
		if p.take(name) {
			p.Answer.Code, p.Answer.Empty = code, true
		}
	}
	for word := p.word(); word != ""; word = p.word() {
		if p.QuestionType = questionType(word); p.QuestionType != 0 {
			p.dnsQuestion = append(p.dnsQuestion[:0], p.word()...)
			p.Question = p.dnsQuestion
			break
		}
	}
	for p.DNSReply && p.dnsRecord(p.word()) { // the answers come first
	}
	return true
}

// listedDNSCodes are Wireshark's names of response codes.
var listedDNSCodes = map[string]packet.DNSCode{
	"Format error": packet.FormErr, "Server failure": packet.ServFail, "No such name": packet.NXDomain,
	"Not implemented": packet.NotImp, "Refused": packet.Refused,
}

// listedErrors are Wireshark's names of ICMP errors.
var listedErrors = []struct {
	name           string
	v6             bool
	icmpType, code uint8
}{
	{"Network unreachable", false, packet.ICMPUnreachable, 0}, {"Host unreachable", false, packet.ICMPUnreachable, 1},
	{"Protocol unreachable", false, packet.ICMPUnreachable, 2}, {"Port unreachable", false, packet.ICMPUnreachable, 3},
	{"Network administratively prohibited", false, packet.ICMPUnreachable, 9},
	{"Host administratively prohibited", false, packet.ICMPUnreachable, 10},
	{"Communication administratively filtered", false, packet.ICMPUnreachable, 13},
	{"exceeded in transit", false, packet.ICMPTimeExceeded, 0}, {"exceeded in transit", true, packet.ICMP6TimeExceeded, 0},
	{"No route to destination", true, packet.ICMP6Unreachable, 0},
	{"Administratively prohibited", true, packet.ICMP6Unreachable, 1},
	{"Address unreachable", true, packet.ICMP6Unreachable, 3}, {"Port unreachable", true, packet.ICMP6Unreachable, 4},
}

// listedICMP reads "Echo (ping) request id=0x00b6, seq=1/256, ttl=64" or "Destination unreachable (Port unreachable)".
func (p *parser) listedICMP(v6 bool) bool {
	request, reply := uint8(packet.ICMPEchoRequest), uint8(packet.ICMPEchoReply)
	if p.Proto = packet.ProtoICMP; v6 {
		p.Proto, request, reply = packet.ProtoICMPv6, packet.ICMP6EchoRequest, packet.ICMP6EchoReply
	}
	if p.take("Echo (ping)") {
		if p.ICMPType = reply; p.take("request") {
			p.ICMPType = request
		}
		p.find("id=")
		id, ok := p.hex()
		if !ok || !strings.Contains(p.rest, "seq=") {
			return false
		}
		p.Kind, p.Known = packet.ICMPKind(p.Proto, p.ICMPType), packet.HasEcho
		p.EchoID, p.EchoSeq = uint16(id), uint16(p.labelled("seq="))
		if p.TTL = uint8(p.labelled("ttl=") + p.labelled("hop limit=")); p.TTL != 0 {
			p.Known |= packet.HasTTL
		}
		return true
	}
	for _, known := range listedErrors {
		if known.v6 == v6 && strings.Contains(strings.ToLower(p.rest), strings.ToLower(known.name)) {
			p.icmpError(known.icmpType)
			p.ICMPCode = known.code
			return true
		}
	}
	return false
}

// listedARP reads "Who has 10.0.0.1? Tell 10.0.0.5" or "10.0.0.1 is at 52:54:00:1a:00:01".
func (p *parser) listedARP(row *listRow) bool {
	p.Header = packet.Header{}
	p.SrcMAC, _ = leadingMAC(row.src)
	if p.take("Who has") {
		p.Dst, _ = parseIPv4(strings.TrimSuffix(p.word(), "?"))
		if p.take("Tell") {
			p.Src, _ = parseIPv4(p.word())
		}
		p.Neighbour = packet.NeighbourMessage{Target: p.Dst}
	} else if p.Src, _ = parseIPv4(p.word()); p.take("is at") {
		mac, _ := p.mac()
		p.Neighbour = packet.NeighbourMessage{Answer: true, Target: p.Src, MAC: mac}
	}
	if p.Src.IsValid() && p.Neighbour.Target.IsValid() {
		p.Kind = packet.Neighbour
	}
	return p.Kind == packet.Neighbour
}
