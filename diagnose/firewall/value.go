package firewall

import (
	"cmp"
	"encoding/binary"
	"math"
	"net/netip"
	"strings"
)

// truth is the result of a match: no, maybe or yes. The order makes min a logical "and", and max an "or".
type truth uint8

const (
	no truth = iota
	maybe
	yes
)

func truthOf(b bool) truth {
	if b {
		return yes
	}
	return no
}

func (t truth) not() truth { return yes - t }

// value is a number of up to 128 bits, or an interface's name.
type value struct {
	hi, lo uint64
	name   string
}

func addrValue(addr netip.Addr) value {
	b := addr.As16()
	if addr.Is4() {
		return value{lo: uint64(binary.BigEndian.Uint32(b[12:]))}
	}
	return value{hi: binary.BigEndian.Uint64(b[:8]), lo: binary.BigEndian.Uint64(b[8:])}
}

func (v value) addr(v6 bool) netip.Addr {
	var b [16]byte
	binary.BigEndian.PutUint64(b[:8], v.hi)
	binary.BigEndian.PutUint64(b[8:], v.lo)
	if v6 {
		return netip.AddrFrom16(b)
	}
	return netip.AddrFrom4([4]byte(b[12:]))
}

func (v value) compare(other value) int {
	return cmp.Or(cmp.Compare(v.hi, other.hi), cmp.Compare(v.lo, other.lo))
}

// fieldValue is the value of a field in one packet.
type fieldValue struct {
	value
	unknownBits uint64 // the bits of lo that are unknown, and zero there; if all are, so are hi and name
	absent      bool   // the packet has no such field, which fails a match whether or not it is negated
}

var (
	unknown = fieldValue{unknownBits: math.MaxUint64}
	absent  = fieldValue{absent: true}
)

func number[N uint8 | uint16 | uint32 | uint64](n N) fieldValue {
	return fieldValue{value: value{lo: uint64(n)}}
}

// nonZero is for the fields in which zero means unknown.
func nonZero[N uint8 | uint16 | uint64](n N) fieldValue {
	if n == 0 {
		return unknown
	}
	return number(n)
}

func addrField(addr netip.Addr) fieldValue {
	if !addr.IsValid() {
		return unknown
	}
	return fieldValue{value: addrValue(addr)}
}

// flag is a bit that is set, clear or unknown.
func flag(bit uint64, t truth) fieldValue {
	return [...]fieldValue{no: {}, maybe: {unknownBits: bit}, yes: number(bit)}[t]
}

func (r fieldValue) and(s fieldValue) fieldValue {
	if (r == unknown && s.hi != 0) || (s == unknown && r.hi != 0) {
		return unknown
	}
	lo := r.lo & s.lo
	return fieldValue{value{hi: r.hi & s.hi, lo: lo}, (r.lo | r.unknownBits) & (s.lo | s.unknownBits) &^ lo, r.absent || s.absent}
}

func (r fieldValue) or(s fieldValue) fieldValue {
	if (r == unknown && s.hi != 0) || (s == unknown && r.hi != 0) {
		return unknown
	}
	lo := r.lo | s.lo
	return fieldValue{value{hi: r.hi | s.hi, lo: lo}, (r.unknownBits | s.unknownBits) &^ lo, r.absent || s.absent}
}

func (r fieldValue) xor(s fieldValue) fieldValue {
	unknownBits := r.unknownBits | s.unknownBits
	return fieldValue{value{hi: r.hi ^ s.hi, lo: (r.lo ^ s.lo) &^ unknownBits}, unknownBits, r.absent || s.absent}
}

// shift moves a 32-bit value left, or right if by is negative.
func (r fieldValue) shift(by int) fieldValue {
	m := markOf(r)
	if by < 0 {
		m = mark{m.bits >> -by, m.unknownBits >> -by}
	} else {
		m = mark{m.bits << by, m.unknownBits << by}
	}
	shifted := m.fieldValue()
	shifted.absent = r.absent
	return shifted
}

// mark is a packet's or a connection's mark, of which some bits may be unknown.
type mark struct{ bits, unknownBits uint32 }

func markOf(r fieldValue) mark { return mark{uint32(r.lo), uint32(r.unknownBits)} }

func (m mark) fieldValue() fieldValue {
	return fieldValue{value: value{lo: uint64(m.bits)}, unknownBits: uint64(m.unknownBits)}
}

// valueRange is the values from first to last, or one name, or the names that start with first's.
type valueRange struct {
	first, last value
	wildcard    bool
}

var anyValue = valueRange{last: value{hi: math.MaxUint64, lo: math.MaxUint64}, wildcard: true}

func point(v value) valueRange { return valueRange{first: v, last: v} }

func numbers(first, last uint64) valueRange {
	return valueRange{first: value{lo: first}, last: value{lo: last}}
}

func prefixRange(p netip.Prefix) valueRange {
	first, hostBits := addrValue(p.Masked().Addr()), p.Addr().BitLen()-p.Bits()
	last := value{hi: first.hi, lo: first.lo | (1<<hostBits - 1)}
	if hostBits > 64 {
		last.hi |= 1<<(hostBits-64) - 1
	}
	return valueRange{first: first, last: last}
}

// nameRange reads an interface's name, which may end in the tool's wildcard.
func nameRange(name, wildcard string) valueRange {
	name, isPrefix := strings.CutSuffix(name, wildcard)
	return valueRange{first: value{name: name}, last: value{name: name}, wildcard: isPrefix}
}

func (s valueRange) isPoint() bool { return s.first == s.last && !s.wildcard }

func (s valueRange) contains(r fieldValue) truth {
	switch {
	case s.wildcard && s.first.name == "":
		return yes
	case r.unknownBits == math.MaxUint64:
		return maybe
	case s.wildcard:
		return truthOf(strings.HasPrefix(r.name, s.first.name))
	case s.first == s.last && r.unknownBits == 0:
		return truthOf(r.value == s.first)
	case s.first == s.last:
		return min(maybe, truthOf(r.hi == s.first.hi && r.lo == s.first.lo&^r.unknownBits))
	}
	highest := value{hi: r.hi, lo: r.lo | r.unknownBits}
	switch {
	case highest.compare(s.first) < 0 || r.compare(s.last) > 0:
		return no
	case r.compare(s.first) >= 0 && highest.compare(s.last) <= 0:
		return yes
	}
	return maybe
}
