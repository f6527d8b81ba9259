package sieve

import (
	"bytes"
	"io"
	"testing"

	"synpath/capture/stream"
)

type tally struct{ id, count int }

func TestFloodIsBounded(t *testing.T) {
	s := Sieve[tally]{
		Keep:     func(e *tally) bool { return e.id%2 == 0 },
		Identity: func(e tally) tally { return tally{id: e.id} },
		Merge:    func(kept, repeat *tally) { kept.count += repeat.count },
	}
	for id := range 2 * Limit {
		s.Add(tally{id, 1})
		s.Add(tally{0, 1})
		if len(s.Waiting) > Patience {
			t.Fatalf("%d events wait", len(s.Waiting))
		}
	}
	if s.Flush(); len(s.Kept) != Limit || s.Overflowed || s.Kept[0].count != 2*Limit+1 || s.Kept[Limit-1].id != 2*Limit-2 {
		t.Errorf("kept %d, from %v; overflowed: %v", len(s.Kept), s.Kept[0], s.Overflowed)
	}
	if s.Judge(&tally{-2, 1}); len(s.Kept) != Limit || !s.Overflowed {
		t.Errorf("past the limit, kept %d; overflowed: %v", len(s.Kept), s.Overflowed)
	}
}

func TestSpillMakesRoom(t *testing.T) {
	s := Sieve[int]{
		Keep:       func(*int) bool { return true },
		Identity:   func(id int) int { return id },
		AppendLine: func(text []byte, _ *int) []byte { return append(text, '\n') },
		Spill:      stream.NewSpill(stream.NewWriter(io.Discard), 2),
	}
	for id := range 3 * Limit {
		s.Add(id)
	}
	if s.Flush(); s.Spill.Lines != 2*Limit || bytes.Count(s.Lines(), []byte{'\n'}) != Limit || s.Overflowed {
		t.Errorf("spilt %d and kept %d; overflowed: %v", s.Spill.Lines, len(s.Kept), s.Overflowed)
	}
	if s.Judge(new(-1)); !s.Overflowed {
		t.Error("an event past the last spill did not overflow")
	}
}
