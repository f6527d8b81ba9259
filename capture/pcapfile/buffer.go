package pcapfile

import (
	"errors"
	"io"
)

// streamBuffer shows the next bytes of a stream in place, so that a record is not copied again.
type streamBuffer struct {
	in     io.Reader
	buffer []byte
	unread []byte
	end    int64 // the stream offset just past unread
}

// Offset is the position in the file of the next record.
func (w *streamBuffer) Offset() int64 { return w.end - int64(len(w.unread)) }

// fill makes unread at least size bytes long. It returns io.EOF only if nothing at all is left.
func (w *streamBuffer) fill(size int) error {
	if len(w.unread) >= size {
		return nil
	}
	return w.refill(size)
}

func (w *streamBuffer) refill(size int) error {
	if size > len(w.buffer) {
		w.buffer = make([]byte, max(2*size, 4096))
	}
	kept := copy(w.buffer, w.unread)
	for kept < size {
		n, err := w.in.Read(w.buffer[kept:])
		kept, w.end = kept+n, w.end+int64(n)
		w.unread = w.buffer[:kept]
		switch {
		case err == nil || kept >= size:
		case errors.Is(err, io.EOF) && kept == 0:
			return io.EOF
		case errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF):
			return ErrTruncated
		default:
			return err
		}
	}
	return nil
}
