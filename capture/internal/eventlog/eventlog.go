// Package eventlog keeps, in bounded memory, those events of the kernel that belong to captured flows.
package eventlog

import (
	"hash/maphash"
	"slices"

	"synpath/capture/stream"
)

const (
	// MaxKept is the number of distinct events that are held.
	MaxKept = 10_000
	// MaxPending is the number of events that wait before Keep is asked. That gives the capture time to see their packets.
	MaxPending = 4096
)

// Log is a set of events without repeats. It is not safe for concurrent use.
type Log[T comparable] struct {
	Keep func(*T) bool
	// Identity returns the event without the fields in which a repeat may differ.
	Identity func(T) T
	// Merge folds a repeat into the event that was kept.
	Merge func(kept, repeat *T)
	// AppendLine adds an event's line to the text of the state file, which is named File.
	AppendLine func(text []byte, event *T) []byte
	File       string
	// EarlySender takes the kept events whenever they reach MaxKept. An event that was sent may be kept again.
	EarlySender stream.EarlySender

	// Pending and Kept are in the order of arrival.
	Pending, Kept []T
	// Overflowed means that an event was lost because the log was full.
	Overflowed bool

	position map[uint64]int // in Kept
	seed     maphash.Seed
}

// Add takes an event and asks Keep about it later.
func (s *Log[T]) Add(event T) {
	if len(s.Pending) == MaxPending {
		s.decideOldest(MaxPending / 4)
	}
	s.Pending = append(s.Pending, event)
}

// Flush asks Keep about all pending events.
func (s *Log[T]) Flush() { s.decideOldest(len(s.Pending)) }

func (s *Log[T]) decideOldest(count int) {
	for i := range count {
		s.AddNow(&s.Pending[i])
	}
	s.Pending = slices.Delete(s.Pending, 0, count)
}

// AddNow keeps or forgets an event at once.
func (s *Log[T]) AddNow(event *T) {
	if !s.Keep(event) {
		return
	}
	if s.position == nil {
		s.position, s.seed = map[uint64]int{}, maphash.MakeSeed()
	}
	key := maphash.Comparable(s.seed, s.Identity(*event))
	switch at, known := s.position[key]; {
	case known:
		s.Merge(&s.Kept[at], event)
	case s.makeRoom():
		s.position[key], s.Kept = len(s.Kept), append(s.Kept, *event)
	default:
		s.Overflowed = true
	}
}

// makeRoom reports whether another event can be kept.
func (s *Log[T]) makeRoom() bool {
	if len(s.Kept) == MaxKept && s.EarlySender.HasRoom() {
		s.EarlySender.Send(s.File, s.Lines())
		s.Kept = s.Kept[:0]
		clear(s.position)
	}
	return len(s.Kept) < MaxKept
}

// Lines returns the text of the kept events that were not sent early.
func (s *Log[T]) Lines() []byte {
	text := []byte{}
	for i := range s.Kept {
		text = s.AppendLine(text, &s.Kept[i])
	}
	return text
}
