// Package slab allocates the large arrays of an analysis. Left alone, the kernel backs them one page at a time, and those
// faults take a quarter of a big analysis.
package slab

import (
	"iter"
	"unsafe"
)

// Make is make for an array that is about to be filled.
func Make[T any](count int) []T {
	all := make([]T, count)
	if count > 0 {
		backAtOnce(unsafe.Slice((*byte)(unsafe.Pointer(&all[0])), uintptr(count)*unsafe.Sizeof(all[0])))
	}
	return all
}

// Pool cuts chunks out of growing arrays, so that a small job touches little memory. The zero value is ready to use.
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
	if len(p.free) < count {
		p.free = Make[T](max(p.nextBytes()/int(unsafe.Sizeof(*new(T))), count))
	}
	chunk := p.free[:0:count]
	p.free, p.given = p.free[count:], p.given+count
	return chunk
}

// nextBytes keeps to small pages at first, which are at hand. Huge ones waste more, and a hypervisor has often taken
// the free ones back, so they pay only once a pool is large.
func (p *Pool[T]) nextBytes() int {
	const least, mostSmall, large = 16 << 10, 1 << 20, 32 << 20
	given := p.given * int(unsafe.Sizeof(*new(T)))
	if given >= large {
		return large / 2
	}
	return min(max(given, least), mostSmall)
}

// ChunkLen is the length of each full chunk that Append makes.
const ChunkLen = 64

// Append adds a value to a list of chunks, which grows without being copied.
func Append[T any](pool *Pool[T], chunks *[][]T, value T) {
	if n := len(*chunks); n == 0 || len((*chunks)[n-1]) == cap((*chunks)[n-1]) {
		*chunks = append(*chunks, pool.Chunk(ChunkLen))
	}
	last := &(*chunks)[len(*chunks)-1]
	*last = append(*last, value)
}

// All yields the values of a list of chunks.
func All[T any](chunks [][]T) iter.Seq[T] {
	return func(yield func(T) bool) {
		for _, chunk := range chunks {
			for _, value := range chunk {
				if !yield(value) {
					return
				}
			}
		}
	}
}
