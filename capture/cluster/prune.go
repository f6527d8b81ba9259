package cluster

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"reflect"
	"strings"
)

// A cluster's pods fill hundreds of megabytes, of which a twentieth is used. The pruner steps over the rest several times
// faster than encoding/json, which then decodes and checks what is left.

// shape has the keys to keep of a JSON object, or of each object in an array. A nil shape keeps the whole value.
type shape map[string]shape

func shapeOf(t reflect.Type) shape {
	if t.Kind() == reflect.Slice {
		return shapeOf(t.Elem())
	}
	if t.Kind() != reflect.Struct {
		return nil
	}
	keys := shape{}
	for field := range t.Fields() {
		key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		keys[key] = shapeOf(field.Type)
	}
	return keys
}

type pruner struct {
	data []byte
	at   int
	out  []byte
	err  error
}

func (p *pruner) fail() {
	switch {
	case p.err != nil:
	case p.at >= len(p.data):
		p.err = errors.New("it is cut short")
	default:
		p.err = fmt.Errorf("line %d is not JSON", bytes.Count(p.data[:p.at], []byte("\n"))+1)
	}
	p.at = len(p.data)
}

// peek returns the next byte that is not white space, or 0 at the end.
func (p *pruner) peek() byte {
	at := p.at
	for ; at < len(p.data); at++ {
		if c := p.data[at]; c == '\n' {
			at = skipIndent(p.data, at)
		} else if c > ' ' {
			p.at = at
			return c
		}
	}
	p.at = at
	return 0
}

// skipIndent takes the position of a line end, and returns that of the last space of whole steps of indentation after it.
func skipIndent(data []byte, at int) int {
	for at+5 <= len(data) && binary.LittleEndian.Uint32(data[at+1:]) == 0x20202020 {
		at += 4
	}
	return at
}

func (p *pruner) accept(c byte) bool {
	if p.peek() != c {
		return false
	}
	p.at++
	return true
}

// sequence calls visit at each element of an array or member of an object.
func (p *pruner) sequence(opener, closer byte, visit func()) {
	if !p.accept(opener) {
		p.fail()
	}
	if p.accept(closer) {
		return
	}
	for more := p.err == nil; more; more = p.accept(',') {
		visit()
	}
	if !p.accept(closer) {
		p.fail()
	}
}

// members calls visit at each value of an object, with its key.
func (p *pruner) members(visit func(key []byte)) {
	p.sequence('{', '}', func() {
		if p.peek() != '"' {
			p.fail()
		} else if key := p.skip(); p.accept(':') {
			visit(key[1 : len(key)-1])
		} else {
			p.fail()
		}
	})
}

// copy appends the parts of the next value that are in a shape to out.
func (p *pruner) copy(keys shape) {
	switch c := p.peek(); {
	case keys != nil && c == '{':
		p.copyObject(keys, func([]byte) { p.skip() })
	case keys != nil && c == '[':
		p.out = append(p.out, '[')
		p.sequence('[', ']', func() {
			if p.separate(); p.peek() == '[' { // No field has these, and they could nest without end.
				p.copy(nil)
			} else {
				p.copy(keys)
			}
		})
		p.out = append(p.out, ']')
	default:
		p.out = append(p.out, p.skip()...)
	}
}

// copyObject leaves the values of the keys that are not in the shape to other.
func (p *pruner) copyObject(keys shape, other func(key []byte)) {
	p.out = append(p.out, '{')
	p.members(func(key []byte) {
		if inner, wanted := keys[string(key)]; wanted {
			p.separate()
			p.out = append(append(append(p.out, '"'), key...), '"', ':')
			p.copy(inner)
		} else {
			other(key)
		}
	})
	p.out = append(p.out, '}')
}

func (p *pruner) separate() {
	if last := p.out[len(p.out)-1]; last != '{' && last != '[' {
		p.out = append(p.out, ',')
	}
}

// skip steps over a value, of which it checks only that its brackets and quotes close.
func (p *pruner) skip() []byte {
	first, start := p.peek(), p.at
	switch first {
	case '"':
		p.at = closingQuote(p.data, start) + 1
	case '{', '[':
		p.at = closingBracket(p.data, start) + 1
	default:
		for p.at < len(p.data) && p.data[p.at] > ' ' && p.data[p.at] != ',' && p.data[p.at] != '}' && p.data[p.at] != ']' {
			p.at++
		}
	}
	if p.at == start || p.at > len(p.data) {
		p.fail()
		return nil
	}
	return p.data[start:p.at]
}

// closingQuote returns len(data) if there is none, as does closingBracket.
func closingQuote(data []byte, at int) int {
	for {
		next := bytes.IndexByte(data[at+1:], '"')
		if next < 0 {
			return len(data)
		}
		at += next + 1
		escapes := 0
		for data[at-1-escapes] == '\\' {
			escapes++
		}
		if escapes%2 == 0 {
			return at
		}
	}
}

func closingBracket(data []byte, at int) int {
	for depth := 0; at < len(data); at++ {
		switch data[at] {
		case '\n':
			at = skipIndent(data, at)
		case '"':
			at = closingQuote(data, at)
		case '{', '[':
			depth++
		case '}', ']':
			if depth--; depth == 0 {
				return at
			}
		}
	}
	return len(data)
}
