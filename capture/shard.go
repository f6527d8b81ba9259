package capture

import "synpath/internal/slab"

// ShardCount is the number of Sightings.Shards.
const ShardCount = 1 << shardBits

// ChunkLen is the most sightings that a chunk of a Shard holds.
const ChunkLen = 128

const shardBits = 8

// ShardOf returns the shard that holds a key's sightings.
func ShardOf(key uint32) int { return int(key * 0x9e3779b1 >> (32 - shardBits)) }

// Shard is a list of sightings that grows without being copied. One source's sightings keep their order in it.
type Shard struct {
	Chunks [][]Sighting
}

// Len counts the sightings.
func (s *Shard) Len() (n int) {
	for _, chunk := range s.Chunks {
		n += len(chunk)
	}
	return n
}

// Add appends one sighting.
func (s *Shard) Add(sighting Sighting) {
	if n := len(s.Chunks); n == 0 || len(s.Chunks[n-1]) == cap(s.Chunks[n-1]) {
		s.Chunks = append(s.Chunks, make([]Sighting, 0, ChunkLen))
	}
	last := &s.Chunks[len(s.Chunks)-1]
	*last = append(*last, sighting)
}

// shardWriter is one goroutine's side of the shards: the chunks that it is filling, and those that it has filled.
type shardWriter struct {
	open   [ShardCount][]Sighting
	filled [ShardCount]Shard
	pool   slab.Pool[Sighting]
	// staged sightings go to their shards together, so that the waits for all those places in memory overlap.
	staged [128]Sighting
	count  int
}

// next returns an empty sighting, to be filled before the next call.
func (w *shardWriter) next() *Sighting {
	if w.count == len(w.staged) {
		w.distribute()
	}
	w.count++
	return &w.staged[w.count-1]
}

func (w *shardWriter) distribute() {
	for i := range w.staged[:w.count] {
		shard := ShardOf(w.staged[i].Key)
		chunk := &w.open[shard]
		if len(*chunk) == cap(*chunk) {
			w.replace(shard)
		}
		*chunk = (*chunk)[:len(*chunk)+1]
		(*chunk)[len(*chunk)-1] = w.staged[i]
	}
	clear(w.staged[:w.count])
	w.count = 0
}

// replace starts a shard's next chunk. The first is short, so that a small capture touches little memory.
func (w *shardWriter) replace(shard int) {
	const firstLen = 8
	size := firstLen
	if full := w.open[shard]; full != nil {
		w.filled[shard].Chunks, size = append(w.filled[shard].Chunks, full), ChunkLen
	}
	w.open[shard] = w.pool.Chunk(size)
}

func (w *shardWriter) flush(into *[ShardCount]Shard) {
	w.distribute()
	for i := range into {
		into[i].Chunks = append(into[i].Chunks, w.filled[i].Chunks...)
		if len(w.open[i]) > 0 {
			into[i].Chunks = append(into[i].Chunks, w.open[i])
		}
	}
}
