package eventlog

import (
	"bytes"
	"io"
	"testing"

	"synpath/capture/stream"
)

type tally struct{ id, count int }

func TestFloodIsBounded(t *testing.T) {
	s := Log[tally]{
		Keep:     func(e *tally) bool { return e.id%2 == 0 },
		Identity: func(e tally) tally { return tally{id: e.id} },
		Merge:    func(kept, repeat *tally) { kept.count += repeat.count },
	}
	for id := range 2 * MaxKept {
		s.Add(tally{id, 1})
		s.Add(tally{0, 1})
		if len(s.Pending) > MaxPending {
			t.Fatalf("%d events wait", len(s.Pending))
		}
	}
	s.Flush()
	if len(s.Kept) != MaxKept || s.Overflowed || s.Kept[0].count != 2*MaxKept+1 || s.Kept[MaxKept-1].id != 2*MaxKept-2 {
		t.Errorf("kept %d, from %v; overflowed: %v", len(s.Kept), s.Kept[0], s.Overflowed)
	}
	if s.AddNow(&tally{-2, 1}); len(s.Kept) != MaxKept || !s.Overflowed {
		t.Errorf("past the limit, kept %d; overflowed: %v", len(s.Kept), s.Overflowed)
	}
}

func TestSpillMakesRoom(t *testing.T) {
	s := Log[int]{
		Keep:        func(*int) bool { return true },
		Identity:    func(id int) int { return id },
		AppendLine:  func(text []byte, _ *int) []byte { return append(text, '\n') },
		EarlySender: stream.NewEarlySender(stream.NewWriter(io.Discard), 2),
	}
	for id := range 3 * MaxKept {
		s.Add(id)
	}
	if s.Flush(); s.EarlySender.Lines != 2*MaxKept || bytes.Count(s.Lines(), []byte{'\n'}) != MaxKept || s.Overflowed {
		t.Errorf("spilt %d and kept %d; overflowed: %v", s.EarlySender.Lines, len(s.Kept), s.Overflowed)
	}
	if s.AddNow(new(-1)); !s.Overflowed {
		t.Error("an event past the last early did not overflow")
	}
}
