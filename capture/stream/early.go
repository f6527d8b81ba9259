package stream

import "bytes"

// EarlySender sends lines of a state file during the capture, so that the agent need not hold them. The zero value
// has no room.
type EarlySender struct {
	out     *Writer
	batches int
	// Lines counts those that were sent.
	Lines int
}

// NewEarlySender returns an EarlySender with room for so many calls of Send.
func NewEarlySender(out *Writer, batches int) EarlySender {
	return EarlySender{out: out, batches: batches}
}

// HasRoom reports whether Send may be called.
func (s *EarlySender) HasRoom() bool { return s.batches > 0 }

// Send adds lines to a file.
func (s *EarlySender) Send(name string, lines []byte) {
	s.batches, s.Lines = s.batches-1, s.Lines+bytes.Count(lines, []byte{'\n'})
	_ = s.out.SendFile(name, lines) // a broken link shows elsewhere
}
