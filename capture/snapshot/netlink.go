package snapshot

import (
	"context"
	"encoding/binary"
	"errors"
	"iter"
	"net/netip"
	"strings"
	"syscall"
)

// The netlink libraries hold a whole dump in memory, which the agent cannot afford for a conntrack table.

var native, be = binary.NativeEndian, binary.BigEndian

// Linux's numbers, which are not those of the system that this may be compiled for.
const (
	netlinkRoute     = 0
	netlinkNetfilter = 12

	familyIPv4 = 2
	familyIPv6 = 10

	headerLen          = 16
	netfilterHeaderLen = 4

	messageError = 2
	messageDone  = 3

	flagRequest     = 0x1
	flagInterrupted = 0x10
	flagDump        = 0x300

	attrFlags = 0xc000

	receiveBufferLen = 64 << 10
)

var errInterrupted = errors.New("it kept changing while it was read")

type request struct {
	protocol    int
	kind, flags uint16
	body        []byte
}

// do hands each answer's body to visit, which must not keep it.
func (r request) do(ctx context.Context, visit func(body []byte)) error {
	s, err := openSocket(r.protocol)
	if err != nil {
		return err
	}
	defer s.close()
	header := make([]byte, headerLen)
	native.PutUint32(header, uint32(headerLen+len(r.body)))
	native.PutUint16(header[4:], r.kind)
	native.PutUint16(header[6:], r.flags|flagRequest)
	if err := s.send(append(header, r.body...)); err != nil {
		return err
	}
	var outcome error
	for buffer := make([]byte, receiveBufferLen); ctx.Err() == nil; {
		datagram, err := s.receive(buffer)
		if err != nil {
			return err
		}
		for message := range messages(datagram) {
			if native.Uint16(message[6:])&flagInterrupted != 0 {
				outcome = errInterrupted
			}
			if kind := native.Uint16(message[4:]); kind != messageError && kind != messageDone {
				visit(message[headerLen:])
			} else if code := int32(value(message[headerLen:]).uint32()); code < 0 {
				return syscall.Errno(-code)
			} else {
				return outcome
			}
		}
	}
	return ctx.Err()
}

func messages(datagram []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for len(datagram) >= headerLen {
			size := int(native.Uint32(datagram))
			if size < headerLen || size > len(datagram) || !yield(datagram[:size]) {
				return
			}
			datagram = after(datagram, size)
		}
	}
}

// after returns what follows a record of this size and its padding.
func after(b []byte, size int) []byte { return b[min((size+3)&^3, len(b)):] }

// value is an attribute's content, which may be more attributes. It is nil if absent, and then reads as zero.
type value []byte

func (v value) all() iter.Seq2[uint16, value] {
	return func(yield func(uint16, value) bool) {
		for len(v) >= 4 {
			size := int(native.Uint16(v))
			if size < 4 || size > len(v) || !yield(native.Uint16(v[2:])&^attrFlags, v[4:size]) {
				return
			}
			v = after(v, size)
		}
	}
}

func (v value) get(wanted uint16) value {
	for kind, content := range v.all() {
		if kind == wanted {
			return content
		}
	}
	return nil
}

func (v value) padded() (b [4]byte) {
	copy(b[:], v)
	return b
}

func (v value) uint8() uint8     { return v.padded()[0] }
func (v value) uint16() uint16   { b := v.padded(); return native.Uint16(b[:]) }
func (v value) uint32() uint32   { b := v.padded(); return native.Uint32(b[:]) }
func (v value) beUint16() uint16 { b := v.padded(); return be.Uint16(b[:]) }
func (v value) beUint32() uint32 { b := v.padded(); return be.Uint32(b[:]) }
func (v value) string() string   { return strings.TrimRight(string(v), "\x00") }

func (v value) addr() netip.Addr {
	addr, _ := netip.AddrFromSlice(v)
	return addr
}
