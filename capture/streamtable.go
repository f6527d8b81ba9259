package capture

import (
	"math/bits"

	"synpath/internal/slab"
)

// streamTable finds the stream of each segment. It is an open-addressed hash table because this look-up is most of the
// work for a capture full of data, and Go's map takes three times as long.
type streamTable struct {
	chunks [][]Stream
	pool   slab.Pool[Stream]
	count  int64
	slots  []streamSlot
	used   int
	shift  uint
	// latest holds the streams that were last added to, so that a busy connection needs no probing.
	latest [1 << latestBits]*Stream
}

const latestBits = 12

func (t *streamTable) recent(key StreamKey) **Stream {
	return &t.latest[(key.low+key.high)*0x9e3779b97f4a7c15>>(64-latestBits)]
}

// streamSlot refers to a stream. Its tag spares most probes, and all growing, a look at the stream itself.
type streamSlot struct {
	tag    uint32 // the high bits of the key's hash
	number uint32 // 1 + the stream's position in chunks; 0 if the slot is free
}

const streamChunkLen = 128

func (t *streamTable) at(number uint32) *Stream {
	return &t.chunks[(number-1)/streamChunkLen][(number-1)%streamChunkLen]
}

// locate returns the slot of a key, or the free slot where it belongs.
func (t *streamTable) locate(key StreamKey) (*streamSlot, *Stream) {
	tag := uint32(key.hash() >> 32)
	for i := int(tag >> t.shift); ; i = (i + 1) & (len(t.slots) - 1) {
		slot := &t.slots[i]
		if slot.number == 0 {
			return slot, nil
		}
		if slot.tag == tag {
			if stream := t.at(slot.number); stream.StreamKey == key {
				return slot, stream
			}
		}
	}
}

// probe is locate for a key that is about to be added.
func (t *streamTable) probe(key StreamKey) (*streamSlot, *Stream) {
	slot, stream := t.locate(key)
	slot.tag = uint32(key.hash() >> 32)
	return slot, stream
}

func (t *streamTable) find(key StreamKey, time int64) *Stream {
	if 2*t.used >= len(t.slots) {
		t.resize(max(2*len(t.slots), 1024))
	}
	slot, stream := t.probe(key)
	if stream == nil {
		t.used++
		stream = t.add(slot, key, time)
	}
	*t.recent(key) = stream
	return stream
}

// reopen starts a new stream if a SYN reuses the ports of an earlier connection.
func (t *streamTable) reopen(key StreamKey, side int, seq uint32, time int64) {
	slot, stream := t.locate(key)
	inUse := stream != nil && (stream.Sides[0].Seen || stream.Sides[1].Seen)
	if inUse && (stream.Sides[side].Start != seq+1 || stream.endedBefore(time)) {
		stream = t.add(slot, key, time)
		stream.Fresh, *t.recent(key) = true, stream
	}
}

// endedBefore tells a SYN that uses its old sequence number again from a copy of the first.
func (s *Stream) endedBefore(time int64) bool { return time-s.Last() > 3*int64(ShortestIdle) }

func (t *streamTable) add(slot *streamSlot, key StreamKey, first int64) *Stream {
	if t.count%streamChunkLen == 0 {
		t.chunks = append(t.chunks, t.pool.Chunk(streamChunkLen))
	}
	last := &t.chunks[len(t.chunks)-1]
	*last = (*last)[:len(*last)+1]
	t.count++
	slot.number = uint32(t.count)
	stream := t.at(slot.number)
	stream.StreamKey, stream.First = key, first
	return stream
}

func (t *streamTable) resize(size int) {
	old := t.slots
	t.slots = slab.Make[streamSlot](size)
	t.shift = uint(32 - bits.TrailingZeros(uint(len(t.slots))))
	for _, slot := range old {
		if slot.number == 0 {
			continue
		}
		i := int(slot.tag >> t.shift)
		for t.slots[i].number != 0 {
			i = (i + 1) & (len(t.slots) - 1)
		}
		t.slots[i] = slot
	}
}

// forget keeps the streams, and lets no later segment join them.
func (t *streamTable) forget() {
	if t.used > 0 {
		clear(t.slots)
		clear(t.latest[:])
		t.used = 0
	}
}
