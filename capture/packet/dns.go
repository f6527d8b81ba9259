package packet

import "net/netip"

// DNSAnswer is all that is read of a DNS response.
type DNSAnswer struct {
	Code DNSCode
	// Empty means that it has no answer record. Partial means that it is truncated, or part of a resolver's own search
	// from the root: such a response says nothing final.
	Empty, Partial bool
	Addrs          []netip.Addr // the first MaxDNSAddrs
	CNAME          []byte       // the last one
}

// MaxDNSAddrs is the most addresses that are read of one response.
const MaxDNSAddrs = 8

// DNSCode is a response code.
type DNSCode uint8

// The response codes.
const (
	NoError DNSCode = iota
	FormErr
	ServFail
	NXDomain
	NotImp
	Refused
)

func (c DNSCode) String() string {
	names := [...]string{"NOERROR", "FORMERR", "SERVFAIL", "NXDOMAIN", "NOTIMP", "REFUSED", "ERROR"}
	return names[min(int(c), len(names)-1)]
}

const dnsHeaderLen = 12

func (d *Decoder) dns(h *Header, at int) bool {
	const isReply, truncated, recursionDesired = 0x80, 2, 1
	b := d.frame[at:]
	if len(b) < dnsHeaderLen || h.Payload < dnsHeaderLen || be.Uint16(b[4:]) > 1 {
		return false
	}
	h.DNSID, h.DNSReply = be.Uint16(b), b[2]&isReply != 0
	h.Known |= HasDNSID
	d.HeaderLen = at + dnsHeaderLen
	if d.quoting {
		return true
	}
	d.Kind, d.Question, d.QuestionType, d.AnswersLen = DNS, nil, 0, 0
	records := int(be.Uint16(b[6:]))
	if d.Answer = (DNSAnswer{}); h.DNSReply {
		d.Answer.Code, d.Answer.Empty = DNSCode(b[3]&15), records == 0
		d.Answer.Partial = b[2]&(truncated|recursionDesired) != recursionDesired
	}
	if be.Uint16(b[4:]) == 0 {
		return true
	}
	name, end := readName(d.name[:0], b, dnsHeaderLen)
	if end == 0 || end+4 > len(b) {
		return true
	}
	d.Question, d.QuestionType, d.HeaderLen = name, be.Uint16(b[end:]), at+end+4
	if h.DNSReply {
		d.AnswersLen = d.dnsRecords(b, end+4, records) - (end + 4)
	}
	return true
}

// dnsRecords reads answer records for as long as they are addresses or CNAMEs, and returns where those end.
func (d *Decoder) dnsRecords(message []byte, at, count int) int {
	const typeA, typeCNAME, typeAAAA, fixedLen = 1, 5, 28, 10
	for range count {
		var owner [255]byte
		_, fields := readName(owner[:0], message, at)
		if fields == 0 || fields+fixedLen > len(message) {
			break
		}
		kind, start := be.Uint16(message[fields:]), fields+fixedLen
		end := start + int(be.Uint16(message[start-2:]))
		switch {
		case end > len(message):
			return at
		case kind == typeA && end-start == 4, kind == typeAAAA && end-start == 16:
			if addr, _ := netip.AddrFromSlice(message[start:end]); len(d.Answer.Addrs) < MaxDNSAddrs {
				d.Answer.Addrs = append(d.addrs[:len(d.Answer.Addrs)], addr)
			}
		case kind == typeCNAME:
			d.Answer.CNAME, _ = readName(d.alias[:0], message, start)
		default:
			return at
		}
		at = end
	}
	return at
}

// readName appends a dotted name to an empty slice, within its capacity. end is just past the name in the message, or 0 if
// the name is cut or malformed.
func readName(name, message []byte, at int) (_ []byte, end int) {
	const maxLabel, pointer = 63, 0xc0
	for start := at; at < len(message); {
		size := int(message[at])
		switch {
		case size == 0:
			return name[:max(len(name)-1, 0)], max(end, at+1)
		case size >= pointer && at+2 <= len(message):
			end, at = max(end, at+2), int(be.Uint16(message[at:]))-pointer<<8
			if at >= start || at < dnsHeaderLen { // only a pointer to an earlier name cannot loop
				return nil, 0
			}
			start = at
		case size > maxLabel || at+1+size > len(message) || len(name)+size >= cap(name):
			return nil, 0
		default:
			name, at = append(append(name, message[at+1:at+1+size]...), '.'), at+1+size
		}
	}
	return nil, 0
}
