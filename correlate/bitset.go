package correlate

import (
	"math/bits"

	"synpath/internal/slab"
)

// bitset remembers hashes approximately: has may be true of one that was never added.
type bitset []uint64

func newBitset(size int) bitset { return slab.Make[uint64](1 << bits.Len(uint(size/64))) }

func (b bitset) word(hash uint64) (word *uint64, mask uint64) {
	return &b[hash>>18&uint64(len(b)-1)], 1<<(hash&63) | 1<<(hash>>6&63) | 1<<(hash>>12&63)
}

func (b bitset) add(hash uint64) {
	word, mask := b.word(hash)
	*word |= mask
}

func (b bitset) has(hash uint64) bool {
	word, mask := b.word(hash)
	return *word&mask == mask
}

// repeats finds the hashes that are added more than once, and a few others.
type repeats struct{ once, twice bitset }

func newRepeats(count int) repeats { return repeats{newBitset(8 * count), newBitset(count)} }

func (r repeats) add(hash uint64) {
	if r.once.has(hash) {
		r.twice.add(hash)
	}
	r.once.add(hash)
}
