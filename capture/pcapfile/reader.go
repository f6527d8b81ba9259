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

var be, le = binary.BigEndian, binary.LittleEndian

// ErrTruncated means that the file ends in the middle of a record.
var ErrTruncated = errors.New("cut off in the middle of a packet")

// DamageError means that the file makes no sense from Offset on.
type DamageError struct {
	Offset int64
	Found  string
}

func (e *DamageError) Error() string {
	return fmt.Sprintf("damaged near byte %d (%s)", e.Offset, e.Found)
}

// Frame is one captured packet. It is valid until the Reader is called again.
type Frame struct {
	Time      int64 // Unix nanoseconds
	Data      []byte
	WireLen   int
	Interface *Interface
	Dir       packet.Direction // from pcapng's flags
}

// BatchLen is the most frames in a Batch. So few keep their headers in the processor's first cache until they are decoded.
const BatchLen = 64

// Batch is one or more frames of one interface. It is valid until the Reader is called again.
type Batch struct {
	Interface *Interface
	Buffer    []byte
	Frames    []packet.Frame
}

// Frame fills in the batch's frame of that index.
func (b *Batch) Frame(index int, into *Frame) {
	f := &b.Frames[index]
	into.Time, into.Interface, into.Dir = f.Time, b.Interface, f.Dir
	into.Data, into.WireLen = b.Buffer[f.Start:f.End], int(f.WireLen)
}

// Interface is where frames were captured. A pcap file has one, without a name.
type Interface struct {
	Link   packet.LinkType
	Index  int // in its section of the file
	Name   string
	Filter string
	// SnapLen is the most bytes kept of a packet; 0 if there is no limit.
	SnapLen uint32
	// Start, Stop and Dropped come from pcapng's statistics, which are read last. They are 0 if absent.
	Start, Stop, Dropped int64

	ticksPerSecond uint64
	nanosPerTick   uint64 // 0 unless it is a whole number
	offset         int64  // nanoseconds
}

// Reader reads frames in file order.
type Reader struct {
	// Interfaces are all those described so far.
	Interfaces []*Interface

	streamBuffer
	batch   Batch
	frames  [BatchLen]packet.Frame
	frame   Frame // the last from Next
	taken   int   // of the batch's frames, by Next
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
	little := le.Uint32(start)
	return little == blockSection || isPcapMagic(little) || isPcapMagic(bits.ReverseBytes32(little))
}

// FindHeader returns where a pcap or pcapng file starts inside b, or -1.
func FindHeader(b []byte) int {
	for at := 0; at+blockFraming <= len(b); at++ {
		magic := le.Uint32(b[at:])
		// A section's type reads as blank lines, so its byte-order mark decides.
		if magic == blockSection && (le.Uint32(b[at+8:]) == byteOrderMagic || be.Uint32(b[at+8:]) == byteOrderMagic) ||
			magic != blockSection && IsCapture(b[at:]) {
			return at
		}
	}
	return -1
}

func isPcapMagic(magic uint32) bool {
	return magic == magicMicro || magic == magicNano || magic == magicModified
}

// NewReader reads the file's header. It reads through buffer, which it replaces if a record does not fit.
func NewReader(in io.Reader, buffer []byte) (*Reader, error) {
	r := &Reader{streamBuffer: streamBuffer{in: in, buffer: buffer}, stop: math.MaxInt64}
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

// NextBatch returns the next frames, or io.EOF. After any other error, the frames before it stand.
func (r *Reader) NextBatch() (*Batch, error) {
	read := r.nextRecords
	if r.ng {
		read = r.nextBlocks
	}
	count, err := read()
	r.batch.Frames, r.taken = r.frames[:count], 0
	return &r.batch, err
}

// Next is NextBatch for callers that take one frame at a time. Use one or the other.
func (r *Reader) Next() (*Frame, error) {
	if r.taken == len(r.batch.Frames) {
		if _, err := r.NextBatch(); err != nil {
			return nil, err
		}
	}
	r.batch.Frame(r.taken, &r.frame)
	r.taken++
	return &r.frame, nil
}

// batchBytes returns how much of the buffer a batch may take: what lies before the end of the part, and least in any case.
func (r *Reader) batchBytes(least int) int {
	return max(int(min(int64(len(r.unread)), r.stop-r.Offset(), maxRecord)), least)
}

func (r *Reader) damaged(format string, args ...any) error {
	return &DamageError{r.Offset(), fmt.Sprintf(format, args...)}
}

func (r *Reader) uint32(b []byte) uint32 {
	if r.swapped {
		return be.Uint32(b)
	}
	return le.Uint32(b)
}

func (r *Reader) uint16(b []byte) uint16 {
	if r.swapped {
		return be.Uint16(b)
	}
	return le.Uint16(b)
}
