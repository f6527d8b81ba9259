package firewall

import (
	"cmp"
	"encoding/binary"
	"math"
	"net/netip"
	"strings"
)

// truth is three-valued: min is "and" and max is "or".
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

// reading is the value of a field in one packet.
type reading struct {
	value
	vague  uint64 // the bits of lo that are unknown, and zero there; if all are, so are hi and name
	absent bool   // the packet has no such field, which fails a match whether or not it is negated
}

var (
	unknown = reading{vague: math.MaxUint64}
	absent  = reading{absent: true}
)

func number[N uint8 | uint16 | uint32 | uint64](n N) reading {
	return reading{value: value{lo: uint64(n)}}
}

// nonZero is for the fields in which zero means unknown.
func nonZero[N uint8 | uint16 | uint64](n N) reading {
	if n == 0 {
		return unknown
	}
	return number(n)
}

func addrReading(addr netip.Addr) reading {
	if !addr.IsValid() {
		return unknown
	}
	return reading{value: addrValue(addr)}
}

// flag is a bit that is set, clear or unknown.
func flag(bit uint64, t truth) reading {
	return [...]reading{no: {}, maybe: {vague: bit}, yes: number(bit)}[t]
}

func (r reading) and(s reading) reading {
	if (r == unknown && s.hi != 0) || (s == unknown && r.hi != 0) {
		return unknown
	}
	lo := r.lo & s.lo
	return reading{value{hi: r.hi & s.hi, lo: lo}, (r.lo | r.vague) & (s.lo | s.vague) &^ lo, r.absent || s.absent}
}

func (r reading) or(s reading) reading {
	if (r == unknown && s.hi != 0) || (s == unknown && r.hi != 0) {
		return unknown
	}
	lo := r.lo | s.lo
	return reading{value{hi: r.hi | s.hi, lo: lo}, (r.vague | s.vague) &^ lo, r.absent || s.absent}
}

func (r reading) xor(s reading) reading {
	vague := r.vague | s.vague
	return reading{value{hi: r.hi ^ s.hi, lo: (r.lo ^ s.lo) &^ vague}, vague, r.absent || s.absent}
}

// shift moves a 32-bit reading left, or right if by is negative.
func (r reading) shift(by int) reading {
	m := markOf(r)
	if by < 0 {
		m = mark{m.bits >> -by, m.vague >> -by}
	} else {
		m = mark{m.bits << by, m.vague << by}
	}
	shifted := m.reading()
	shifted.absent = r.absent
	return shifted
}

// mark is a packet's or a connection's mark, of which some bits may be unknown.
type mark struct{ bits, vague uint32 }

func markOf(r reading) mark { return mark{uint32(r.lo), uint32(r.vague)} }

func (m mark) reading() reading {
	return reading{value: value{lo: uint64(m.bits)}, vague: uint64(m.vague)}
}

// span is the values from first to last, or one name, or the names that start with first's.
type span struct {
	first, last value
	wildcard    bool
}

var everything = span{last: value{hi: math.MaxUint64, lo: math.MaxUint64}, wildcard: true}

func point(v value) span { return span{first: v, last: v} }

func numbers(first, last uint64) span { return span{first: value{lo: first}, last: value{lo: last}} }

func prefixSpan(p netip.Prefix) span {
	first, hostBits := addrValue(p.Masked().Addr()), p.Addr().BitLen()-p.Bits()
	last := value{hi: first.hi, lo: first.lo | (1<<hostBits - 1)}
	if hostBits > 64 {
		last.hi |= 1<<(hostBits-64) - 1
	}
	return span{first: first, last: last}
}

// nameSpan reads an interface's name, which may end in the tool's wildcard.
func nameSpan(name, wildcard string) span {
	name, isPrefix := strings.CutSuffix(name, wildcard)
	return span{first: value{name: name}, last: value{name: name}, wildcard: isPrefix}
}

func (s span) isPoint() bool { return s.first == s.last && !s.wildcard }

func (s span) contains(r reading) truth {
	switch {
	case s.wildcard && s.first.name == "":
		return yes
	case r.vague == math.MaxUint64:
		return maybe
	case s.wildcard:
		return truthOf(strings.HasPrefix(r.name, s.first.name))
	case s.first == s.last && r.vague == 0:
		return truthOf(r.value == s.first)
	case s.first == s.last:
		return min(maybe, truthOf(r.hi == s.first.hi && r.lo == s.first.lo&^r.vague))
	}
	highest := value{hi: r.hi, lo: r.lo | r.vague}
	switch {
	case highest.compare(s.first) < 0 || r.compare(s.last) > 0:
		return no
	case r.compare(s.first) >= 0 && highest.compare(s.last) <= 0:
		return yes
	}
	return maybe
}
