package capture

import (
	"cmp"
	"math"
	"math/bits"
	"slices"
	"sort"
)

// StuckResends is how often one segment must be resent before its connection may count as stalled.
const StuckResends = 2

// StreamIndex finds the streams of a connection. Streams that continue one another, across files, are joined in it.
type StreamIndex struct {
	table streamTable
	// several has, in order of time, the streams of keys whose ports were used again.
	several  map[StreamKey][]*Stream
	eventful map[StreamKey]bool
}

// IndexStreams leaves the streams as they are.
func IndexStreams(chunks [][]Stream) *StreamIndex {
	x := &StreamIndex{table: streamTable{chunks: chunks}, several: map[StreamKey][]*Stream{}, eventful: map[StreamKey]bool{}}
	if len(chunks) == 0 {
		return x
	}
	x.table.resize(1 << bits.Len(uint(len(chunks)*streamChunkLen*3/2)))
	for number, chunk := range chunks {
		for i := range chunk {
			x.add(&chunk[i], uint32(number*streamChunkLen+i+1))
		}
	}
	for key, streams := range x.several {
		x.several[key] = x.join(streams)
	}
	return x
}

func (x *StreamIndex) add(stream *Stream, number uint32) {
	x.noteEvents(stream)
	switch slot, first := x.table.probe(stream.StreamKey); {
	case first == nil:
		slot.number = number
	case x.several[stream.StreamKey] == nil:
		x.several[stream.StreamKey] = []*Stream{first, stream}
	default:
		x.several[stream.StreamKey] = append(x.several[stream.StreamKey], stream)
	}
}

func (x *StreamIndex) join(streams []*Stream) []*Stream {
	slices.SortFunc(streams, func(a, b *Stream) int { return cmp.Compare(a.First, b.First) })
	whole := streams[:1]
	for _, next := range streams[1:] {
		if joined := *whole[len(whole)-1]; joined.Extend(next) {
			whole[len(whole)-1] = new(joined)
			x.noteEvents(&joined)
		} else {
			whole = append(whole, next)
		}
	}
	return whole
}

func (x *StreamIndex) noteEvents(s *Stream) {
	first, second := &s.Sides[s.Opener], &s.Sides[1-s.Opener]
	resent := first.Resends > 0 || second.Resends > 0
	unanswered := first.Largest > 0 && second.Largest == 0
	if resent || unanswered || first.Missing(second) > 0 || second.Missing(first) > 0 {
		x.eventful[s.StreamKey] = true
	}
}

// Eventful reports whether any of a key's streams resent data, lacks some, or has data from its first sender alone. It is
// far quicker than finding the stream.
func (x *StreamIndex) Eventful(key StreamKey) bool { return len(x.eventful) > 0 && x.eventful[key] }

// At returns the last stream of a key that began at or before a time, or nil.
func (x *StreamIndex) At(key StreamKey, time int64) *Stream {
	several := x.several[key]
	if several == nil {
		return x.After(key, math.MinInt64)
	}
	return several[max(sort.Search(len(several), func(i int) bool { return several[i].First > time })-1, 0)]
}

// After returns the first stream of a key that began at or after a time, or nil.
func (x *StreamIndex) After(key StreamKey, time int64) *Stream {
	if len(x.table.slots) == 0 {
		return nil
	}
	if several := x.several[key]; several != nil {
		if i := sort.Search(len(several), func(i int) bool { return several[i].First >= time }); i < len(several) {
			return several[i]
		}
	} else if _, only := x.table.locate(key); only != nil && only.First >= time {
		return only
	}
	return nil
}
