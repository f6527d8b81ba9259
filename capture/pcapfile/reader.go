// Package pcapfile streams frames out of pcap and pcapng files, and writes pcapng.
package pcapfile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"math/bits"

	"synpath/capture/packet"
)

const (
	magicMicro    = 0xa1b2c3d4
	magicNano     = 0xa1b23c4d
	magicModified = 0xa1b2cd34 // Kuznetzov's patch, still written by some routers
	blockSection  = 0x0a0d0d0a

	// maxRecord bounds a record or block, so that a damaged length cannot ask for gigabytes.
	maxRecord = 16 << 20
)

// ErrCut means that the file ends in the middle of a record.
var ErrCut = errors.New("cut off in the middle of a packet")

// DamageError means that the file makes no sense from Offset on.
type DamageError struct {
	Offset int64
	Found  string
}

func (e *DamageError) Error() string {
	return fmt.Sprintf("damaged near byte %d (%s)", e.Offset, e.Found)
}

// Frame is one captured packet. It is valid until the next call to Next.
type Frame struct {
	Time      int64 // Unix nanoseconds
	Data      []byte
	WireLen   int
	Interface *Interface
	Dir       packet.Direction // from pcapng's flags
}

// Interface is where frames were captured. A pcap file has one, without a name.
type Interface struct {
	Link   packet.LinkType
	Index  int // in its section of the file
	Name   string
	Filter string
	// Start, Stop and Dropped come from pcapng's statistics, which are read last. They are 0 if absent.
	Start, Stop, Dropped int64

	snapLen        uint32
	ticksPerSecond uint64
	offsetSeconds  int64
}

// Reader reads frames in file order.
type Reader struct {
	// Interfaces are all those described so far.
	Interfaces []*Interface

	window
	frame   Frame
	ng      bool
	swapped bool // big-endian

	recordHeader int   // pcap
	nanosPerTick int64 // pcap
	section      []*Interface

	stop          int64 // the offset at which a part ends
	lateInterface bool  // one was described after the first packet
}

// IsCapture reports whether a file that starts with these bytes is pcap or pcapng.
func IsCapture(start []byte) bool {
	if len(start) < 4 {
		return false
	}
	little := binary.LittleEndian.Uint32(start)
	return little == blockSection || isPcapMagic(little) || isPcapMagic(bits.ReverseBytes32(little))
}

func isPcapMagic(magic uint32) bool {
	return magic == magicMicro || magic == magicNano || magic == magicModified
}

// NewReader reads the file's header. It reads through buffer, which it replaces if a record does not fit.
func NewReader(in io.Reader, buffer []byte) (*Reader, error) {
	r := &Reader{window: window{in: in, buffer: buffer}, stop: math.MaxInt64}
	if err := r.fill(4); err != nil {
		return nil, err
	}
	if !IsCapture(r.unread) {
		return nil, errors.New("not a pcap or pcapng file")
	}
	if r.ng = r.uint32(r.unread) == blockSection; r.ng {
		return r, nil
	}
	return r, r.pcapHeader()
}

// Next returns the next frame, or io.EOF. After any other error, the frames before it stand.
func (r *Reader) Next() (*Frame, error) {
	if r.ng {
		return r.nextBlock()
	}
	return r.nextRecord()
}

func (r *Reader) damaged(format string, args ...any) error {
	return &DamageError{r.Offset(), fmt.Sprintf(format, args...)}
}

func (r *Reader) uint32(b []byte) uint32 {
	if r.swapped {
		return binary.BigEndian.Uint32(b)
	}
	return binary.LittleEndian.Uint32(b)
}

func (r *Reader) uint16(b []byte) uint16 {
	if r.swapped {
		return binary.BigEndian.Uint16(b)
	}
	return binary.LittleEndian.Uint16(b)
}
