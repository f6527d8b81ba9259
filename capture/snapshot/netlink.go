//go:build linux

package snapshot

import (
	"encoding/binary"
	"errors"
	"iter"
	"net/netip"
	"strings"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

var nativeEndian = binary.NativeEndian

// maxDumpAttempts bounds how often a table is read again because it changed while it was being read.
const maxDumpAttempts = 5

// untilConsistent repeats a dump that the kernel marked as interrupted.
func untilConsistent[T any](dump func() (T, error)) (result T, err error) {
	for range maxDumpAttempts {
		if result, err = dump(); !errors.Is(err, nl.ErrDumpInterrupted) {
			break
		}
	}
	return result, err
}

// dump gives visit each entry of a kernel table, one at a time. It is for the fields that package netlink does not decode.
func dump(protocol, kind int, header nl.NetlinkRequestData, visit func(message []byte), attrs ...*nl.RtAttr) error {
	request := nl.NewNetlinkRequest(kind, unix.NLM_F_DUMP)
	request.AddData(header)
	for _, attr := range attrs {
		request.AddData(attr)
	}
	return request.ExecuteIter(protocol, 0, func(message []byte) bool {
		visit(message)
		return true
	})
}

// attribute is the content of a netlink attribute, which may be more attributes. An absent one is nil, and reads as zero.
type attribute []byte

// all yields the nested attributes with their types.
func (a attribute) all() iter.Seq2[uint16, attribute] {
	return func(yield func(uint16, attribute) bool) {
		for len(a) >= unix.SizeofRtAttr { // nl.ParseRouteAttr would allocate for each entry of a conntrack table.
			size := int(a.uint16())
			if size < unix.SizeofRtAttr || size > len(a) || !yield(a[2:].uint16()&nl.NLA_TYPE_MASK, a[unix.SizeofRtAttr:size]) {
				return
			}
			a = a[min((size+unix.RTA_ALIGNTO-1)&-unix.RTA_ALIGNTO, len(a)):]
		}
	}
}

func (a attribute) get(wanted uint16) attribute {
	for kind, content := range a.all() {
		if kind == wanted {
			return content
		}
	}
	return nil
}

func (a attribute) padded() []byte {
	var b [4]byte
	copy(b[:], a)
	return b[:]
}

func (a attribute) uint8() uint8     { return a.padded()[0] }
func (a attribute) uint16() uint16   { return nativeEndian.Uint16(a.padded()) }
func (a attribute) uint32() uint32   { return nativeEndian.Uint32(a.padded()) }
func (a attribute) beUint16() uint16 { return binary.BigEndian.Uint16(a.padded()) }
func (a attribute) beUint32() uint32 { return binary.BigEndian.Uint32(a.padded()) }
func (a attribute) string() string   { return strings.TrimRight(string(a), "\x00") }

func (a attribute) addr() netip.Addr {
	addr, _ := netip.AddrFromSlice(a)
	return addr
}
