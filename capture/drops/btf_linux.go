package drops

import (
	"bytes"
	"encoding/binary"
	"errors"
	"iter"
)

// Only a few offsets are needed of the kernel's types. Reading them here, and not with ebpf's btf package, keeps a
// megabyte out of the agent and starts it several times sooner.

var native = binary.NativeEndian

// The kinds of type in BTF.
const (
	kindInt = 1 + iota
	kindPointer
	kindArray
	kindStruct
	kindUnion
	kindEnum
	kindForward
	kindTypedef
	kindVolatile
	kindConst
	kindRestrict
	kindFunc
	kindFuncProto
	kindVar
	kindDataSection
	kindFloat
	kindDeclTag
	kindTypeTag
	kindEnum64
)

const typeHeaderLen = 12

// btfType is a type's header, followed by its members. Nil is no type.
type btfType []byte

func (t btfType) word(at int) uint32 {
	if at+4 > len(t) {
		return 0
	}
	return native.Uint32(t[at:])
}

func (t btfType) kind() uint32 { return t.word(4) >> 24 & 0x1f }

// sizeOrTarget is the size of an integer or a struct, and the id of the type that an alias stands for.
func (t btfType) sizeOrTarget() uint32 { return t.word(8) }

// length is 0 for a kind that is newer than this program.
func (t btfType) length() int {
	count := int(t.word(4) & 0xffff)
	switch kind := t.kind(); {
	case kind == kindInt || kind == kindVar || kind == kindDeclTag:
		return typeHeaderLen + 4
	case kind == kindArray:
		return typeHeaderLen + 12
	case kind == kindStruct || kind == kindUnion || kind == kindDataSection || kind == kindEnum64:
		return typeHeaderLen + 12*count
	case kind == kindEnum || kind == kindFuncProto:
		return typeHeaderLen + 8*count
	case kind == 0 || kind > kindEnum64:
		return 0
	}
	return typeHeaderLen
}

// btf is the description that a kernel gives of its own types.
type btf struct {
	types, names []byte
	starts       []uint32 // of each type, from id 1
	composites   []uint32 // the ids of the named structs and enums
}

func parseBTF(data []byte) (*btf, error) {
	const magic = 0xeb9f
	header := btfType(data)
	section := func(at int) []byte {
		start := uint64(header.word(4)) + uint64(header.word(at))
		if end := start + uint64(header.word(at+4)); end <= uint64(len(data)) {
			return data[start:end]
		}
		return nil
	}
	b := &btf{types: section(8), names: section(16)}
	if len(b.types) == 0 || len(b.names) == 0 || native.Uint16(data) != magic {
		return nil, errors.New("its BTF is of an unknown format")
	}
	for at := 0; at < len(b.types); {
		t := btfType(b.types[at:])
		length := t.length()
		if length == 0 || length > len(t) {
			break
		}
		b.starts, at = append(b.starts, uint32(at)), at+length
		if (t.kind() == kindStruct || t.kind() == kindEnum) && t.word(0) != 0 {
			b.composites = append(b.composites, uint32(len(b.starts)))
		}
	}
	return b, nil
}

func (b *btf) name(offset uint32) []byte {
	name, _, _ := bytes.Cut(b.names[min(uint64(offset), uint64(len(b.names))):], []byte{0})
	return name
}

// resolve returns the type behind any typedefs and qualifiers.
func (b *btf) resolve(id uint32) btfType {
	const longestChain = 32
	for range longestChain {
		if id == 0 || id > uint32(len(b.starts)) {
			break
		}
		t := btfType(b.types[b.starts[id-1]:])
		if kind := t.kind(); kind != kindTypeTag && (kind < kindTypedef || kind > kindRestrict) {
			return t[:t.length()]
		}
		id = t.sizeOrTarget()
	}
	return nil
}

// find returns the largest type of that kind and name, since a driver may have a small one of its own.
func (b *btf) find(kind uint32, name string) (found btfType) {
	for _, id := range b.composites {
		if t := b.resolve(id); t.kind() == kind && len(t) > len(found) && string(b.name(t.word(0))) == name {
			found = t
		}
	}
	return found
}

func (b *btf) values(enum btfType) iter.Seq2[string, uint32] {
	return func(yield func(string, uint32) bool) {
		for at := typeHeaderLen; at < len(enum); at += 8 {
			if !yield(string(b.name(enum.word(at))), enum.word(at+4)) {
				return
			}
		}
	}
}

// member returns a member's type and offset in bytes, looking inside unnamed structs and unions to some depth.
func (b *btf) member(outer btfType, name string, depth int) (btfType, int32) {
	if outer.kind() != kindStruct && outer.kind() != kindUnion || depth == 0 {
		return nil, 0
	}
	for at := typeHeaderLen; at < len(outer); at += 12 {
		t, offset := b.resolve(outer.word(at+4)), int32(outer.word(at+8)&0xffffff/8) // The top byte is a bit field's size.
		switch own := b.name(outer.word(at)); {
		case string(own) == name:
			return t, offset
		case len(own) == 0:
			if inner, further := b.member(t, name, depth-1); inner != nil {
				return inner, offset + further
			}
		}
	}
	return nil, 0
}
