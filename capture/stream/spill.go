package stream

import "bytes"

// Spill sends lines of a state file ahead of the rest, so that the agent need not hold them. The zero value has no room.
type Spill struct {
	out     *Writer
	batches int
	// Lines counts those that were sent.
	Lines int
}

// NewSpill returns a Spill with room for so many calls of Send.
func NewSpill(out *Writer, batches int) Spill { return Spill{out: out, batches: batches} }

// HasRoom reports whether Send may be called.
func (s *Spill) HasRoom() bool { return s.batches > 0 }

// Send adds lines to a file.
func (s *Spill) Send(name string, lines []byte) {
	s.batches, s.Lines = s.batches-1, s.Lines+bytes.Count(lines, []byte{'\n'})
	_ = s.out.SendFile(name, lines) // a broken link shows elsewhere
}
