// Package slab allocates the large arrays of an analysis. Left alone, the kernel backs them one small page at a time, and
// those faults take a quarter of a big analysis.
package slab

import "unsafe"

// Make is make for an array that is about to be filled.
func Make[T any](count int) []T {
	all := make([]T, count)
	if count > 0 {
		backAtOnce(unsafe.Slice((*byte)(unsafe.Pointer(&all[0])), uintptr(count)*unsafe.Sizeof(all[0])))
	}
	return all
}

// Pool cuts chunks out of ever larger arrays, so that a small job touches little memory. The zero value is ready to use.
type Pool[T any] struct {
	free  []T
	given int
}

// Clone copies a slice into a chunk. It returns nil for an empty one.
func (p *Pool[T]) Clone(values []T) []T {
	if len(values) == 0 {
		return nil
	}
	return append(p.Chunk(len(values)), values...)
}

// Grow returns the slice with room for one more value.
func Grow[T any](values []T) []T {
	if len(values) < cap(values) {
		return values
	}
	return append(Make[T](max(2*len(values), 16))[:0], values...)
}

// Chunk returns an empty slice with room for count zero values.
func (p *Pool[T]) Chunk(count int) []T {
	const fewest, mostBytes = 16, 24 << 20
	if len(p.free) < count {
		p.free = Make[T](max(min(2*p.given, mostBytes/int(unsafe.Sizeof(*new(T)))), fewest*count))
	}
	chunk := p.free[:0:count]
	p.free, p.given = p.free[count:], p.given+count
	return chunk
}
