package capture

import (
	"math"

	"synpath/capture/packet"
)

// This is where a busy capture's time goes. Connections interleave at random, and a branch that the processor guesses
// wrong costs more than all the rest, so none depends on which side sent a segment or on whether it holds data.

// AddSegments is Add for frames that packet.Decoder.Skim has read. ifName is empty if their file gives none.
func (r *Recorder) AddSegments(ifName, buffer []byte, segments []packet.Segment) {
	r.seen.Packets += int64(len(segments))
	r.seen.First, r.seen.Last = min(r.seen.First, segments[0].Time), max(r.seen.Last, segments[len(segments)-1].Time)
	for len(segments) > 0 {
		segments = segments[r.fold(r.tapOf(segments[0].IfIndex, ifName).ID, buffer, segments):]
	}
}

func (r *Recorder) streamKey(p *packet.Packet) (key StreamKey, side int) {
	return StreamKeyOf(r.tap.ID, Endpoint{r.addrs.of(p.Src), p.SrcPort}, Endpoint{r.addrs.of(p.Dst), p.DstPort})
}

func (r *Recorder) addSegment(time int64, p *packet.Packet) {
	r.fold(r.tap.ID, nil, []packet.Segment{{
		Time: time, Src: Endpoint{r.addrs.of(p.Src), p.SrcPort}.word(), Dst: Endpoint{r.addrs.of(p.Dst), p.DstPort}.word(),
		Seq: p.Seq, Ack: p.Ack, Payload: p.Payload, Overhead: uint8(max(p.Length, p.Payload) - p.Payload),
		Flags: p.Flags, Relative: !p.Known.Has(packet.HasAck),
	}})
}

// fold adds segments to their streams, and returns how many it took: those of the first one's interface. Without a
// buffer, their addresses are Addrs already.
func (r *Recorder) fold(tap uint32, buffer []byte, segments []packet.Segment) int {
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
		half := &stream.Halves[side&1]
		if !half.Seen || s.Payload > uint32(half.Largest) || SeqBefore(s.Seq, half.End) || s.Flags&packet.FIN != 0 {
			r.noteEvent(stream, half, &stream.Halves[side&1^1], s)
		}
		ack, end, hasData := s.Ack, half.End, s.Payload > 0
		half.Ack = choose(SeqBefore(half.Ack, ack), ack, half.Ack)
		reach := choose(hasData, s.Seq+s.Payload, end)
		half.End, half.lastData = choose(SeqBefore(end, reach), reach, end), choose(hasData, ticks(s.Time), half.lastData)
	}
	return len(segments)
}

// noteEvent is for the rarer segments: a side's first, its largest, its last, and those that it has sent before.
func (r *Recorder) noteEvent(stream *Stream, half, other *Half, s *packet.Segment) {
	if !half.Seen {
		half.Start, half.End, half.FirstAck, half.Ack, half.Seen, half.Absolute = s.Seq, s.Seq, s.Ack, s.Ack, true, !s.Relative
		r.seen.Segments, r.seen.TwoWay = true, r.seen.TwoWay || other.Seen
	}
	if s.Flags&packet.FIN != 0 {
		if half.finished = true; other.finished && stream.Closed == 0 {
			stream.Closed = s.Time
		}
	}
	if s.Payload == 0 {
		return
	}
	size := uint16(min(s.Payload, math.MaxUint16))
	if half.Largest == 0 { // text gives no sequence number for the bare ACKs before this
		half.Start, half.End, half.Overhead = s.Seq, s.Seq, s.Overhead
	}
	if SeqBefore(s.Seq, half.End) && (ticks(s.Time)-half.lastData >= resendGap || r.source.Clock == NoClock) {
		half.resend(s.Seq, size, 1)
	}
	if size > half.Largest {
		half.passed = half.LargestAcked(other)
		half.grow(s.Seq, size)
	}
}

// choose compiles to a conditional move.
func choose[T uint32 | int32](first bool, a, b T) T {
	if first {
		return a
	}
	return b
}
