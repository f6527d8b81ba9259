package pcapfile

import (
	"io"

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
	r.frame.Interface = &Interface{Link: packet.LinkType(r.uint32(r.unread[20:]))}
	r.Interfaces = []*Interface{r.frame.Interface}
	r.unread = r.unread[headerLen:]
	return nil
}

func (r *Reader) nextRecord() (*Frame, error) {
	if r.Offset() >= r.stop {
		return nil, io.EOF
	}
	if err := r.fill(r.recordHeader); err != nil {
		return nil, err
	}
	captured := r.uint32(r.unread[8:])
	if captured > maxRecord {
		return nil, r.damaged("a packet of %d bytes", captured)
	}
	size := r.recordHeader + int(captured)
	if err := r.fill(size); err != nil {
		return nil, err
	}
	b, frame := r.unread, &r.frame
	frame.Time = int64(r.uint32(b))*1e9 + int64(r.uint32(b[4:]))*r.nanosPerTick
	frame.WireLen = int(r.uint32(b[12:]))
	frame.Data, r.unread = b[r.recordHeader:size], b[size:]
	return frame, nil
}
