package capture

import (
	"sync"
	"sync/atomic"
)

// internTable numbers values, so that records can refer to them without pointers. It is safe for concurrent use, and reads
// take no lock.
type internTable[T comparable] struct {
	mu     sync.Mutex
	index  map[T]uint32
	values []T
	// readable is values at its full capacity, replaced whenever that grows.
	readable atomic.Pointer[[]T]
}

func (t *internTable[T]) intern(value T) uint32 {
	t.mu.Lock()
	defer t.mu.Unlock()
	if id, ok := t.index[value]; ok {
		return id
	}
	if t.index == nil {
		t.index = map[T]uint32{}
	}
	id, moves := uint32(len(t.values)), len(t.values) == cap(t.values)
	t.index[value], t.values = id, append(t.values, value)
	if moves {
		whole := t.values[:cap(t.values)]
		t.readable.Store(&whole)
	}
	return id
}

func (t *internTable[T]) at(id uint32) T { return (*t.readable.Load())[id] }
