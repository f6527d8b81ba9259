package cluster

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"strings"
)

// fieldTree has the keys to keep of a JSON object, or of each object in an array. A nil fieldTree keeps the whole value.
type fieldTree map[string]fieldTree

func fieldsOf(t reflect.Type) fieldTree {
	if t.Kind() == reflect.Slice || t.Kind() == reflect.Pointer {
		return fieldsOf(t.Elem())
	}
	if t.Kind() != reflect.Struct {
		return nil
	}
	keys := fieldTree{}
	for field := range t.Fields() {
		key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if field.Anonymous {
			maps.Copy(keys, fieldsOf(field.Type))
		} else {
			keys[key] = fieldsOf(field.Type)
		}
	}
	return keys
}

// fieldFilter copies the wanted fields of JSON text. A large cluster's pods fill hundreds of megabytes, and a twentieth of
// that is used. The filter skips the rest several times faster than encoding/json, which then decodes what is left.
type fieldFilter struct {
	data []byte
	at   int
	out  []byte
	err  error
}

func (f *fieldFilter) fail() {
	switch {
	case f.err != nil:
	case f.at >= len(f.data):
		f.err = errors.New("it is cut short")
	default:
		f.err = fmt.Errorf("line %d is not JSON", bytes.Count(f.data[:f.at], []byte("\n"))+1)
	}
	f.at = len(f.data)
}

// peek returns the next byte that is not white space, or 0 at the end.
func (f *fieldFilter) peek() byte {
	for ; f.at < len(f.data); f.at++ {
		if c := f.data[f.at]; c > ' ' {
			return c
		}
	}
	return 0
}

func (f *fieldFilter) accept(c byte) bool {
	if f.peek() != c {
		return false
	}
	f.at++
	return true
}

// sequence calls visit at each element of an array or member of an object.
func (f *fieldFilter) sequence(opener, closer byte, visit func()) {
	if !f.accept(opener) {
		f.fail()
	}
	if f.accept(closer) {
		return
	}
	for more := f.err == nil; more; more = f.accept(',') {
		visit()
	}
	if !f.accept(closer) {
		f.fail()
	}
}

// members calls visit at each value of an object, with its key.
func (f *fieldFilter) members(visit func(key []byte)) {
	f.sequence('{', '}', func() {
		if f.peek() != '"' {
			f.fail()
		} else if key := f.skip(); f.accept(':') {
			visit(key[1 : len(key)-1])
		} else {
			f.fail()
		}
	})
}

// copy appends the parts of the next value that are in a fieldTree to out.
func (f *fieldFilter) copy(keys fieldTree) {
	switch c := f.peek(); {
	case keys != nil && c == '{':
		f.copyObject(keys, func([]byte) { f.skip() })
	case keys != nil && c == '[':
		f.out = append(f.out, '[')
		f.sequence('[', ']', func() {
			if f.separate(); f.peek() == '[' { // No field is an array of arrays, and recursion must be bounded.
				f.copy(nil)
			} else {
				f.copy(keys)
			}
		})
		f.out = append(f.out, ']')
	default:
		f.out = append(f.out, f.skip()...)
	}
}

// copyObject calls other at the value of each key that is not wanted.
func (f *fieldFilter) copyObject(keys fieldTree, other func(key []byte)) {
	f.out = append(f.out, '{')
	f.members(func(key []byte) {
		if inner, wanted := keys[string(key)]; wanted {
			f.separate()
			f.out = append(append(append(f.out, '"'), key...), '"', ':')
			f.copy(inner)
		} else {
			other(key)
		}
	})
	f.out = append(f.out, '}')
}

func (f *fieldFilter) separate() {
	if last := f.out[len(f.out)-1]; last != '{' && last != '[' {
		f.out = append(f.out, ',')
	}
}

// skip steps over a value and returns it. It checks only that its brackets and quotes close.
func (f *fieldFilter) skip() []byte {
	first, start := f.peek(), f.at
	switch first {
	case '"':
		f.at = closingQuote(f.data, start) + 1
	case '{', '[':
		f.at = closingBracket(f.data, start) + 1
	default:
		for f.at < len(f.data) && f.data[f.at] > ' ' && strings.IndexByte(",}]", f.data[f.at]) < 0 {
			f.at++
		}
	}
	if f.at == start || f.at > len(f.data) {
		f.fail()
		return nil
	}
	return f.data[start:f.at]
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
