package pcapfile

import (
	"errors"
	"io"
	"math"
	"slices"
)

// ErrPartBoundary means that a file's parts do not join up, so that it must be read in one piece.
var ErrPartBoundary = errors.New("the file cannot be read in parts")

// Part is a run of whole records, which can be read at the same time as the others of its file.
type Part struct {
	head        *Reader
	file        io.ReaderAt
	start, stop int64
}

// Split divides a file into parts of about partSize bytes. Records carry no marker, so each boundary is a guess, which
// the part before it confirms: see Reader.CheckBoundary.
func Split(file io.ReaderAt, size, partSize int64) ([]Part, error) {
	head, err := NewReader(io.NewSectionReader(file, 0, size), nil)
	if err != nil {
		return nil, err
	}
	first, err := head.Next()
	if err != nil {
		return nil, err
	}
	parts, sample := []Part{{file: file, stop: math.MaxInt64}}, make([]byte, 256<<10)
	for near := partSize; near < size-partSize/2; near += partSize {
		// A short sample nearly always has a boundary. Offloaded packets need the long one.
		for _, length := range []int{8 << 10, len(sample)} {
			n, _ := file.ReadAt(sample[:length], near) // reading the part later reports the error
			skip := head.firstBoundary(sample[:n], first.Time)
			if skip >= 0 && near+int64(skip) > max(head.Offset(), parts[len(parts)-1].start) {
				parts[len(parts)-1].stop = near + int64(skip)
				parts = append(parts, Part{head: head, file: file, start: near + int64(skip), stop: math.MaxInt64})
				break
			}
		}
	}
	return parts, nil
}

// firstBoundary returns the first offset at which records seem to start, or -1.
func (r *Reader) firstBoundary(b []byte, firstTime int64) int {
	for skip := range b {
		if r.startsRecords(b[skip:], firstTime) {
			return skip
		}
	}
	return -1
}

// startsRecords reports whether b starts with several plausible packet records.
func (r *Reader) startsRecords(b []byte, firstTime int64) bool {
	const enough, year = 3, 365 * 24 * 3600
	for range enough {
		if len(b) < 32 {
			return false
		}
		var size int64
		if r.ng {
			size = int64(r.uint32(b[4:]))
			if r.uint32(b) != blockPacket || size < 32 || size > int64(len(b)) || int64(r.uint32(b[size-4:])) != size {
				return false
			}
		} else {
			elapsed, captured, wire := int64(r.uint32(b))-firstTime/1e9, r.uint32(b[8:]), r.uint32(b[12:])
			size = int64(r.recordHeader) + int64(captured)
			if elapsed < -year || elapsed > year || int64(r.uint32(b[4:]))*r.nanosPerTick >= 1e9 ||
				captured == 0 || captured > wire || wire > maxRecord || size > int64(len(b)) {
				return false
			}
		}
		b = b[size:]
	}
	return true
}

// Open returns a Reader of the part. See NewReader for buffer.
func (p Part) Open(buffer []byte) (*Reader, error) {
	in := io.NewSectionReader(p.file, p.start, math.MaxInt64-p.start)
	if p.head == nil {
		r, err := NewReader(in, buffer)
		if err == nil {
			r.stop = p.stop
		}
		return r, err
	}
	r := *p.head
	r.streamBuffer, r.stop, r.taken = streamBuffer{in: in, buffer: buffer, end: p.start}, p.stop, len(r.batch.Frames)
	r.section = slices.Clone(r.section)
	for i, shared := range r.section {
		own := *shared
		r.section[i] = &own
	}
	if r.ng {
		r.Interfaces = slices.Clone(r.section)
	}
	return &r, nil
}

// CheckBoundary returns ErrPartBoundary unless the reader ended just where the next part starts, and met no new
// interface that the next part would not know. Call it after Next has failed, even with io.EOF.
func (r *Reader) CheckBoundary() error {
	if r.stop != math.MaxInt64 && (r.Offset() != r.stop || r.lateInterface) {
		return ErrPartBoundary
	}
	return nil
}
