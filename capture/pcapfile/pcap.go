package pcapfile

import (
	"io"
	"math"
	"math/bits"

	"synpath/capture/packet"
)

func (r *Reader) pcapHeader() error {
	const headerLen = 24
	if err := r.fill(headerLen); err != nil {
		return err
	}
	r.swapped = !isPcapMagic(r.uint32(r.unread))
	r.recordHeader, r.nanosPerTick = 16, 1000
	switch r.uint32(r.unread) {
	case magicNano:
		r.nanosPerTick = 1
	case magicModified:
		r.recordHeader = 24
	}
	r.Interfaces = []*Interface{{Link: packet.LinkType(r.uint32(r.unread[20:])), SnapLen: r.uint32(r.unread[16:])}}
	r.batch.Interface = r.Interfaces[0]
	r.unread = r.unread[headerLen:]
	return nil
}

// nextRecords reads one record, and those after it that are in the buffer already.
func (r *Reader) nextRecords() (int, error) {
	if r.Offset() >= r.stop {
		return 0, io.EOF
	}
	if err := r.fill(r.recordHeader); err != nil {
		return 0, err
	}
	captured := r.uint32(r.unread[8:])
	if captured > maxRecord {
		return 0, r.damaged("a packet of %d bytes", captured)
	}
	if le.Uint64(r.unread)|le.Uint64(r.unread[8:]) == 0 {
		return 0, r.damaged("zeros in place of a packet")
	}
	if err := r.fill(r.recordHeader + int(captured)); err != nil {
		return 0, err
	}
	count, size := r.walkRecords(r.unread[:r.batchBytes(r.recordHeader+int(captured))])
	r.batch.Buffer, r.unread = r.unread, r.unread[size:]
	return count, nil
}

// walkRecords returns the number of whole records that it put in frames, and their size.
func (r *Reader) walkRecords(b []byte) (count, at int) {
	recordHeader := r.recordHeader
	for ; count < BatchLen && at+16 <= len(b); count++ {
		header := (*[16]byte)(b[at : at+16])
		time, lengths := le.Uint64(header[:]), le.Uint64(header[8:])
		if r.swapped {
			time, lengths = swapHalves(time), swapHalves(lengths)
		}
		start := at + recordHeader
		end := uint64(start) + lengths&math.MaxUint32
		if end > uint64(len(b)) || time|lengths == 0 {
			break
		}
		at = int(end)
		frame := &r.frames[count&(BatchLen-1)]
		frame.Start, frame.End, frame.WireLen = uint32(start), uint32(at), uint32(lengths>>32)
		frame.Time = int64(uint32(time))*1e9 + int64(time>>32)*r.nanosPerTick
	}
	return count, at
}

// swapHalves reverses the bytes of each half. Reading the header in both byte orders would have it loaded byte by byte.
func swapHalves(word uint64) uint64 { return bits.RotateLeft64(bits.ReverseBytes64(word), 32) }
