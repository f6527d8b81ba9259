// Package sieve holds a stream of kernel events in bounded memory, until it can be told which belong to captured flows.
package sieve

import (
	"hash/maphash"
	"slices"

	"synpath/capture/stream"
)

const (
	// Limit is the number of distinct events that are held.
	Limit = 10_000
	// Patience is the number of events that wait to be judged, which leaves the capture time to see their packets.
	Patience = 4096
)

// Sieve is not safe for concurrent use.
type Sieve[T comparable] struct {
	Keep func(*T) bool
	// Identity returns the event without the fields in which a repeat may differ.
	Identity func(T) T
	// Merge folds a repeat into the event that was kept.
	Merge func(kept, repeat *T)
	// AppendLine adds an event's line to the text of the state file, which is named File.
	AppendLine func(text []byte, event *T) []byte
	File       string
	// Spill takes the kept events whenever they reach the Limit. An event that was spilt may be kept again.
	Spill stream.Spill

	// Waiting and Kept are in the order of arrival.
	Waiting, Kept []T
	// Overflowed means that an event was lost to the Limit.
	Overflowed bool

	position map[uint64]int // in Kept
	seed     maphash.Seed
}

// Add takes an event that is judged later.
func (s *Sieve[T]) Add(event T) {
	if len(s.Waiting) == Patience {
		s.judgeOldest(Patience / 4)
	}
	s.Waiting = append(s.Waiting, event)
}

// Flush judges all events that wait.
func (s *Sieve[T]) Flush() { s.judgeOldest(len(s.Waiting)) }

func (s *Sieve[T]) judgeOldest(count int) {
	for i := range count {
		s.Judge(&s.Waiting[i])
	}
	s.Waiting = slices.Delete(s.Waiting, 0, count)
}

// Judge keeps or forgets an event at once.
func (s *Sieve[T]) Judge(event *T) {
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
func (s *Sieve[T]) makeRoom() bool {
	if len(s.Kept) == Limit && s.Spill.HasRoom() {
		s.Spill.Send(s.File, s.Lines())
		s.Kept = s.Kept[:0]
		clear(s.position)
	}
	return len(s.Kept) < Limit
}

// Lines returns the text of the kept events that were not spilt.
func (s *Sieve[T]) Lines() []byte {
	text := []byte{}
	for i := range s.Kept {
		text = s.AppendLine(text, &s.Kept[i])
	}
	return text
}
