package paste

import (
	"math"
	"strings"

	"synpath/capture/packet"
)

// cursor is the text that is still to be read.
type cursor struct{ rest string }

func (c *cursor) skip(chars string) {
	at := 0
	for at < len(c.rest) && oneOf(c.rest[at], chars) {
		at++
	}
	c.rest = c.rest[at:]
}

func (c *cursor) skipSpaces() {
	for c.rest != "" && c.rest[0] == ' ' {
		c.rest = c.rest[1:]
	}
}

// take consumes phrase if it comes next. Spaces do not count, since wrapping a line loses them.
func (c *cursor) take(phrase string) bool {
	c.skipSpaces()
	at := 0
	for i := range len(phrase) {
		if phrase[i] == ' ' {
			continue
		}
		for at < len(c.rest) && c.rest[at] == ' ' {
			at++
		}
		if at == len(c.rest) || c.rest[at] != phrase[i] {
			return false
		}
		at++
	}
	c.rest = c.rest[at:]
	return true
}

// find consumes all up to the end of the first mark, if there is one.
func (c *cursor) find(mark string) bool {
	_, after, found := strings.Cut(c.rest, mark)
	if found {
		c.rest = after
	}
	return found
}

// word consumes all up to the next space.
func (c *cursor) word() string {
	c.skipSpaces()
	end := strings.IndexByte(c.rest, ' ')
	if end < 0 {
		end = len(c.rest)
	}
	word := c.rest[:end]
	c.rest = c.rest[end:]
	return word
}

// operand is like word, but keeps a placeholder such as "<my laptop>.22" whole.
func (c *cursor) operand() string {
	const longest = 64
	c.skipSpaces()
	start := c.rest
	if start != "" && (start[0] == '<' || start[0] == '[') {
		closer := start[0] + 2 // in ASCII, both pairs are two apart
		if end := strings.IndexByte(start[:min(len(start), longest)], closer); end > 0 && start[end-1] != ' ' {
			c.rest = start[end:]
		}
	}
	c.word()
	return start[:len(start)-len(c.rest)]
}

// arrow consumes the > between a source and a destination.
func (c *cursor) arrow() bool {
	return (c.rest == " >" || strings.HasPrefix(c.rest, " > ")) && c.take(">")
}

// number consumes a decimal number of up to 32 bits.
func (c *cursor) number() (uint32, bool) {
	c.skipSpaces()
	value, size := leadingNumber(c.rest)
	if size == 0 || value > math.MaxUint32 {
		return 0, false
	}
	c.rest = c.rest[size:]
	return uint32(value), true
}

// field consumes a label and the number after it, and the comma before them if there is one.
func (c *cursor) field(label string) (uint32, bool) {
	ahead := *c
	ahead.skip(", ")
	if !ahead.take(label) {
		return 0, false
	}
	*c = ahead
	return c.number()
}

// hex consumes a number such as 0x1f.
func (c *cursor) hex() (value uint32, ok bool) {
	if !c.take("0x") {
		return 0, false
	}
	for c.rest != "" && hexDigit(c.rest[0]) >= 0 {
		value, ok, c.rest = value<<4|uint32(hexDigit(c.rest[0])), true, c.rest[1:]
	}
	return value, ok
}

const macLen = len("00:00:00:00:00:00")

// mac consumes an Ethernet address, and the maker's name that follows it without -n.
func (c *cursor) mac() (packet.MAC, bool) {
	c.skipSpaces()
	mac, ok := leadingMAC(c.rest)
	if !ok || strings.HasPrefix(c.rest[macLen:], ":") { // the start of an IPv6 address
		return packet.MAC{}, false
	}
	c.rest = c.rest[macLen:]
	if c.take("(oui") {
		c.find(")")
	}
	return mac, true
}

func leadingMAC(s string) (mac packet.MAC, ok bool) {
	if len(s) < macLen || s[2] != ':' {
		return mac, false
	}
	for i := range mac {
		high, low := hexDigit(s[3*i]), hexDigit(s[3*i+1])
		if high < 0 || low < 0 || i > 0 && s[3*i-1] != ':' {
			return packet.MAC{}, false
		}
		mac[i] = byte(high<<4 | low)
	}
	return mac, true
}

// leadingNumber returns the decimal number that s starts with, and how many digits of it were read: at most 18.
func leadingNumber(s string) (value int64, size int) {
	for size < len(s) && size < 18 && isDigit(s[size]) {
		value, size = value*10+int64(s[size]-'0'), size+1
	}
	return value, size
}

func isNumber(s string) bool {
	_, size := leadingNumber(s)
	return size > 0 && size == len(s)
}

func isDigit(b byte) bool  { return b-'0' < 10 }
func isUpper(b byte) bool  { return b-'A' < 26 }
func isLetter(b byte) bool { return b|0x20-'a' < 26 }
func isAlnum(b byte) bool  { return isDigit(b) || isLetter(b) }

func oneOf(b byte, chars string) bool {
	for i := range len(chars) {
		if chars[i] == b {
			return true
		}
	}
	return false
}

// hexDigit returns the value of a hexadecimal digit, or -1.
func hexDigit(b byte) int {
	switch lower := b | 0x20; {
	case isDigit(b):
		return int(b - '0')
	case lower >= 'a' && lower <= 'f':
		return int(lower-'a') + 10
	}
	return -1
}

func containsAny(s string, marks ...string) bool {
	for _, mark := range marks {
		if strings.Contains(s, mark) {
			return true
		}
	}
	return false
}
