package capture

import (
	"math"

	"synpath/capture/packet"
)

// Most of the time for a busy capture is spent here. Connections interleave at random, so the processor cannot predict
// which side sent a segment, or whether it holds data. The common case therefore has no branch on either.

// AddSegments is Add for frames that packet.Decoder.Skim has read. ifName is empty if their file gives none.
func (r *Recorder) AddSegments(ifName, buffer []byte, segments []packet.Segment) {
	r.share.Packets += int64(len(segments))
	r.share.First, r.share.Last = min(r.share.First, segments[0].Time), max(r.share.Last, segments[len(segments)-1].Time)
	for len(segments) > 0 {
		segments = segments[r.addToStreams(r.tapOf(segments[0].IfIndex, ifName).ID, buffer, segments):]
	}
}

func (r *Recorder) streamKey(p *packet.Packet) (key StreamKey, side int) {
	return StreamKeyOf(r.tap.ID, Endpoint{r.addrs.of(p.Src), p.SrcPort}, Endpoint{r.addrs.of(p.Dst), p.DstPort})
}

func (r *Recorder) addSegment(time int64, p *packet.Packet) {
	r.addToStreams(r.tap.ID, nil, []packet.Segment{{
		Time: time, Src: Endpoint{r.addrs.of(p.Src), p.SrcPort}.word(), Dst: Endpoint{r.addrs.of(p.Dst), p.DstPort}.word(),
		Seq: p.Seq, Ack: p.Ack, Payload: p.Payload, Overhead: uint8(max(p.Length, p.Payload) - p.Payload),
		Flags: p.Flags, Relative: !p.Known.Has(packet.HasAck),
	}})
}

// addToStreams adds segments to their streams, and returns how many it took: those of the first one's interface. Without a
// buffer, their addresses are Addrs already.
func (r *Recorder) addToStreams(tap uint32, buffer []byte, segments []packet.Segment) int {
	index := segments[0].IfIndex
	for i := range segments {
		s := &segments[i]
		if s.IfIndex != index {
			return i
		}
		if max(s.Src, s.Dst) >= uint64(firstInterned)<<16 && buffer != nil {
			r.addrs.intern(buffer, s)
		}
		key, side := streamKeyOf(tap, s.Src, s.Dst)
		stream := *r.streams.recent(key)
		if stream == nil || stream.StreamKey != key {
			stream = r.streams.find(key, s.Time)
		}
		own := &stream.Sides[side&1]
		if !own.Seen || s.Payload > uint32(own.Largest) || SeqBefore(s.Seq, own.End) || s.Flags&packet.FIN != 0 {
			r.addRareSegment(stream, own, &stream.Sides[side&1^1], s)
		}
		ack, end, hasData := s.Ack, own.End, s.Payload > 0
		own.Ack = choose(SeqBefore(own.Ack, ack), ack, own.Ack)
		reach := choose(hasData, s.Seq+s.Payload, end)
		own.End, own.lastData = choose(SeqBefore(end, reach), reach, end), choose(hasData, ticks(s.Time), own.lastData)
	}
	return len(segments)
}

// addRareSegment is for the rarer segments: a side's first, its largest, its last, and those that it has sent before.
func (r *Recorder) addRareSegment(stream *Stream, own, other *StreamSide, s *packet.Segment) {
	if !own.Seen {
		own.Start, own.End, own.FirstAck, own.Ack, own.Seen, own.Absolute = s.Seq, s.Seq, s.Ack, s.Ack, true, !s.Relative
		r.share.Segments, r.share.TwoWay = true, r.share.TwoWay || other.Seen
	}
	if s.Flags&packet.FIN != 0 {
		if own.sentFIN = true; other.sentFIN && stream.Closed == 0 {
			stream.Closed = s.Time
		}
	}
	if s.Payload == 0 {
		return
	}
	size := uint16(min(s.Payload, math.MaxUint16))
	if own.Largest == 0 { // text gives no sequence number for the bare ACKs before this
		own.Start, own.End, own.Overhead = s.Seq, s.Seq, s.Overhead
	}
	if SeqBefore(s.Seq, own.End) && (ticks(s.Time)-own.lastData >= resendGap || r.source.Clock == NoClock) {
		own.resend(s.Seq, size, 1)
	}
	if size > own.Largest {
		own.passed = own.LargestAcked(other)
		own.grow(s.Seq, size)
	}
}

// choose compiles to a conditional move.
func choose[T uint32 | int32](first bool, a, b T) T {
	if first {
		return a
	}
	return b
}
