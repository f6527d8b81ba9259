package capture

import "math/bits"

// streamTable finds the stream of each segment. It is an open-addressed hash table because this look-up is most of the
// work for a capture full of data, and Go's map takes three times as long.
type streamTable struct {
	chunks [][]Stream
	count  int64
	slots  []streamSlot
	used   int
	shift  uint
}

// streamSlot refers to a stream. Its tag spares most probes, and all growing, a look at the stream itself.
type streamSlot struct {
	tag    uint32 // the high bits of the key's hash
	number uint32 // 1 + the stream's position in chunks; 0 if the slot is free
}

const streamChunkLen = 256

func (t *streamTable) at(number uint32) *Stream {
	return &t.chunks[(number-1)/streamChunkLen][(number-1)%streamChunkLen]
}

// probe returns the slot of a key, or the free slot where it belongs.
func (t *streamTable) probe(key StreamKey) (*streamSlot, *Stream) {
	tag := uint32(key.hash() >> 32)
	for i := int(tag >> t.shift); ; i = (i + 1) & (len(t.slots) - 1) {
		slot := &t.slots[i]
		if slot.number == 0 {
			slot.tag = tag
			return slot, nil
		}
		if slot.tag == tag {
			if stream := t.at(slot.number); stream.StreamKey == key {
				return slot, stream
			}
		}
	}
}

func (t *streamTable) find(key StreamKey, time int64) *Stream {
	if 2*t.used >= len(t.slots) {
		t.grow()
	}
	slot, stream := t.probe(key)
	if stream == nil {
		t.used++
		return t.add(slot, Stream{StreamKey: key, First: time})
	}
	return stream
}

// reopen starts a new stream if a SYN reuses the ports of an earlier connection.
func (t *streamTable) reopen(tap uint32, syn *Sighting) {
	if t.used == 0 {
		return
	}
	key, side := StreamKeyOf(tap, syn.Source(), syn.Destination())
	slot, stream := t.probe(key)
	if stream != nil && (stream.Halves[0].Seen || stream.Halves[1].Seen) && stream.Halves[side].Start != syn.Key+1 {
		t.add(slot, Stream{StreamKey: key, First: syn.Time, Fresh: true})
	}
}

func (t *streamTable) add(slot *streamSlot, stream Stream) *Stream {
	if t.count%streamChunkLen == 0 {
		t.chunks = append(t.chunks, make([]Stream, 0, streamChunkLen))
	}
	last := &t.chunks[len(t.chunks)-1]
	*last = append(*last, stream)
	t.count++
	slot.number = uint32(t.count)
	return t.at(slot.number)
}

func (t *streamTable) grow() {
	old := t.slots
	t.slots = make([]streamSlot, max(2*len(old), 1024))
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
func (t *streamTable) forget() { t.slots, t.used = nil, 0 }
