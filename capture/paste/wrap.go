package paste

import "strings"

// quoteMarks are what mail, Markdown, tables and diffs put before a line.
const quoteMarks = " >|+│"

// marginOf returns what precedes tcpdump's own text in a packet's first line.
func marginOf(l *line) string {
	if l.stamp.kind != noStamp {
		return l.margin
	}
	return l.whole[:len(l.whole)-len(unquoted(l.whole))]
}

// unquoted strips quote marks and a line number.
func unquoted(text string) string {
	text = strings.TrimLeft(text, quoteMarks)
	_, digits := leadingNumber(text)
	rest := text[digits:]
	if digits == 0 || rest == "" {
		return text
	}
	first, _, _ := strings.Cut(rest, " ")
	_, timeLen := timeOfDay(text)
	// A colon may also follow the first digits of a time, a MAC or an IPv6 address.
	colonEndsNumber := rest[0] == ':' && timeLen == 0 && strings.Count(first, ":") <= 2 && !strings.Contains(first, "::")
	if first == "" || first == "." || rest[0] == '|' || colonEndsNumber {
		return strings.TrimLeft(rest[1:], quoteMarks)
	}
	return text
}

// withoutMargin strips from a packet's later line a margin like that of the first, which is so many lines above.
func withoutMargin(text, margin string, above int) string {
	want, got := cursor{margin}, cursor{text}
	// A bare number could be the packet's own, unless it counts the lines.
	counts := strings.IndexFunc(margin, func(r rune) bool { return r < 0x80 && isLetter(byte(r)) }) < 0
	for want.skipSpaces(); want.rest != ""; want.skipSpaces() {
		if first, isNumber := want.number(); isNumber {
			if later, ok := got.number(); !ok || counts && later != first+uint32(above) {
				return strings.TrimLeft(text, " ")
			}
		} else if got.take(want.rest[:1]) {
			want.rest = want.rest[1:]
		} else {
			return strings.TrimLeft(text, " ")
		}
	}
	if strings.HasSuffix(margin, " ") && !strings.HasPrefix(got.rest, " ") && strings.TrimLeft(margin, quoteMarks) != "" {
		return strings.TrimLeft(text, " ")
	}
	return strings.TrimLeft(got.rest, " ")
}

// join undoes a line break. Terminals break inside words and mail programs between them, and both lose spaces at the
// break, so only the words on either side tell whether a space belongs there.
func join(left, right string) string {
	if left != "" && right != "" && spaceBetween(left, right) {
		return left + " " + right
	}
	return left + right
}

func spaceBetween(left, right string) bool {
	last := left[strings.LastIndexByte(left, ' ')+1:]
	first, _, _ := strings.Cut(right, " ")
	if last == "" || oneOf(first[0], ",=") || first == ":" || last == "PROTO=" || last == "[" {
		return false
	}
	tail, head := last[strings.LastIndexAny(last, "([,=")+1:], first
	if end := strings.IndexAny(first, ",="); end >= 0 {
		head = first[:end]
	}
	if tail != "" && isKeyword(tail+head) {
		return false
	}
	isRecordType := func(word string) bool { return word == "A" || word == "AAAA" || word == "CNAME" }
	if isRecordType(last) && isAlnum(first[0]) && first[0] != 'A' || isRecordType(first) && !isUpper(last[len(last)-1]) {
		return true
	}
	_, isMAC := leadingMAC(first)
	switch end := last[len(last)-1]; {
	case isKeyword(tail), isKeyword(head), strings.HasPrefix(first, "FRAG:"), oneOf(first[0], "(["), oneOf(end, ",?"),
		isMAC && !strings.HasPrefix(last, "MAC"), isRecordCounts(first):
		return true
	case end == ':': // it may be part of a MAC, an IPv6 address or a range
		return strings.Contains(last, ".") || isUpper(first[0])
	case end == ')' || end == ']':
		return isAlnum(first[0])
	}
	_, isDirection := direction(first)
	return isDirection && last == strings.TrimLeft(left, " ")
}

// isKeyword knows the words that stand next to a name or a number, and the longer ones that contain those.
func isKeyword(word string) bool {
	switch word {
	case ">", "IP", "IP6", "IPv4", "IPv6", "ARP", "ICMP", "ICMP6", "ICMPv6", "ethertype", "ifindex", "length", "vlan", "proto",
		"host", "net", "port", "protocol", "tcp", "udp", "unreachable", "prohibited", "route", "address", "scope",
		"Request", "Reply", "who-has", "tell", "is-at", "has", "is", "truncated-ip", "truncated-ip6", "missing!",
		"IN", "OUT", "PHYSIN", "PHYSOUT", "MAC", "MACSRC", "MACDST", "MACPROTO", "SRC", "DST", "LEN", "TOS", "PREC", "TTL",
		"TC", "TCP", "HOPLIMIT", "FLOWLBL", "ID", "UID", "GID", "DF", "PROTO", "SPT", "DPT", "SEQ", "ACK", "WINDOW", "RES",
		"CWR", "ECE", "URG", "PSH", "RST", "SYN", "FIN", "URGP", "OPT", "TYPE", "CODE", "MTU", "MARK":
		return true
	}
	return false
}
