package capture

import (
	"math"

	"synpath/capture/packet"
)

// Most of the time for a busy capture is spent here. Connections interleave at random, so the processor cannot predict
// which side sent a segment, or whether it holds data. The common case therefore has no branch on either.

// AddSegments is Add for frames that packet.Decoder.Skim has read. ifName is empty if their file gives none. decode reads
// one of them in full, which few need.
func (r *Recorder) AddSegments(ifName, buffer []byte, segments []packet.Segment, decode func(i int) *packet.Packet) {
	r.share.Packets += int64(len(segments))
	r.share.First, r.share.Last = min(r.share.First, segments[0].Time), max(r.share.Last, segments[len(segments)-1].Time)
	for done := 0; done < len(segments); {
		r.tap = r.tapOf(segments[done].IfIndex, ifName)
		taken, log := r.addToStreams(buffer, segments[done:])
		if done += taken; log != nil {
			r.logSegment(log, segments[done-1].Time, decode(done-1))
		}
	}
}

func (r *Recorder) streamKey(p *packet.Packet) (key StreamKey, side int) {
	return StreamKeyOf(r.tap.ID, Endpoint{r.addrs.of(p.Src), p.SrcPort}, Endpoint{r.addrs.of(p.Dst), p.DstPort})
}

func (r *Recorder) addSegment(time int64, p *packet.Packet) {
	_, log := r.addToStreams(nil, []packet.Segment{{
		Time: time, Src: Endpoint{r.addrs.of(p.Src), p.SrcPort}.word(), Dst: Endpoint{r.addrs.of(p.Dst), p.DstPort}.word(),
		Seq: p.Seq, Ack: p.Ack, Payload: p.Payload, Overhead: uint8(max(p.Length, p.Payload) - p.Payload),
		Flags: p.Flags, Relative: !p.Known.Has(packet.HasAck),
	}})
	if log != nil {
		r.logSegment(log, time, p)
	}
}

// addToStreams returns how many segments it took. It stops before one of another interface, and after one that belongs
// in a log. Without a buffer, their addresses are Addrs already.
func (r *Recorder) addToStreams(buffer []byte, segments []packet.Segment) (taken int, log *SegmentLog) {
	index, tap := segments[0].IfIndex, r.tap.ID
	for i := range segments {
		s := &segments[i]
		if s.IfIndex != index {
			return i, nil
		}
		if max(s.Src, s.Dst) >= uint64(firstInterned)<<16 && buffer != nil {
			r.addrs.intern(buffer, s)
		}
		key, side := streamKeyOf(tap, s.Src, s.Dst)
		stream := *r.streams.recent(key)
		if stream == nil || stream.StreamKey != key {
			stream = r.streams.find(key, s.Time)
		}
		own, now := &stream.Sides[side&1], ticks(s.Time)
		if newSecond := uint32(now^own.last) >= ticksPerSecond; newSecond || !own.Seen ||
			s.Payload > uint32(own.Largest) || s.Seq != own.End || s.Flags&packet.FIN != 0 {
			log = r.addRareSegment(stream, side&1, s)
		}
		ack, end, hasData := s.Ack, own.End, s.Payload > 0
		own.Ack, own.last = choose(packet.SeqBefore(own.Ack, ack), ack, own.Ack), now
		reach := choose(hasData, s.Seq+s.Payload, end)
		own.End, own.lastData = choose(packet.SeqBefore(end, reach), reach, end), choose(hasData, now, own.lastData)
		if log != nil {
			return i + 1, log
		}
	}
	return len(segments), nil
}

// addRareSegment is for a side's first segment, its first in each second, its largest, its last, and those out of order.
// It returns the log that the segment belongs in, or nil.
func (r *Recorder) addRareSegment(stream *Stream, side int, s *packet.Segment) *SegmentLog {
	own, other := &stream.Sides[side], &stream.Sides[1-side]
	size, now, timed := uint16(min(s.Payload, math.MaxUint16)), ticks(s.Time), r.source.Clock != NoClock
	notable := !own.Seen && !other.Seen
	if notable {
		stream.Opener = uint8(side)
	} else if isResend := size > 1 && own.Largest > 0 && packet.SeqBefore(s.Seq, own.End); timed && !isResend {
		notable = stream.noteIdle(side, s.Time, size)
	}
	if !own.Seen {
		own.Start, own.End, own.FirstAck, own.Ack, own.Seen, own.Absolute = s.Seq, s.Seq, s.Ack, s.Ack, true, !s.Relative
		r.share.Segments, r.share.TwoWay = true, r.share.TwoWay || other.Seen
	}
	closes := s.Flags&packet.FIN != 0
	if closes && !own.SentFIN {
		if own.SentFIN, own.finAt = true, stream.since(s.Time); !other.SentFIN {
			stream.Closer = uint8(side)
		}
	}
	// Text gives no sequence number for a bare ACK. Elsewhere one shows data that is missing, unless thinning left that out.
	if size == 0 && !closes && (s.Seq == 0 || own.Largest > 0) {
		return nil
	}
	if own.Largest == 0 && (size > 0 || own.End == 0) {
		if own.Start, own.End = s.Seq, s.Seq; other.Seen && packet.SeqBefore(other.FirstAck, s.Seq) {
			own.Start = other.FirstAck
			own.holeStart, own.holeEnd = other.Ack, s.Seq
		}
		own.Overhead, own.firstData, own.lastData = s.Overhead, stream.since(s.Time), now
	}
	if size > 0 && int32(own.End-s.Seq) > largestWindow { // No resend goes so far back: the segment before was a stray one.
		own.End, own.holeStart, own.holeEnd, own.lapTop = s.Seq, 0, 0, uint8((s.Seq-own.Start)>>24)
	}
	if gap := s.Seq - own.End; int32(gap) > 1 || own.Largest == 0 && other.Seen && int32(s.Seq-other.Ack) > 1 {
		if !other.Seen || !packet.SeqBefore(other.Ack, own.holeEnd) || own.holeStart == own.holeEnd {
			own.holeStart = own.End
		}
		own.holeEnd = s.Seq
	}
	if own.countLaps(); size == 0 {
		return nil
	}
	resent := packet.SeqBefore(s.Seq, own.End)
	if resent && (now-own.lastData >= resendGap || !timed) {
		notable = own.resend(s.Seq, size, now-own.lastData)
	}
	if size > own.Largest {
		own.passed = own.LargestAcked(other)
		own.grow(s.Seq, size)
	}
	if mayBeLogged := resent && stream.logged; size == 1 || !notable && !mayBeLogged { // a single byte is a keep-alive
		return nil
	}
	return r.logOf(stream, side, s.Seq, notable)
}

// SegmentLog holds the sightings of one segment of a stream: its first, the latest after a pause, or the latest that was
// resent. If the connection began before the capture, they show its way as a SYN's would.
type SegmentLog struct {
	Sightings []Sighting // with the MidStream bit
	side      int
	seq       uint32
}

// logOf returns the stream's log if that has room for the segment. A notable segment takes the place of an earlier one.
func (r *Recorder) logOf(stream *Stream, side int, seq uint32, notable bool) *SegmentLog {
	const mostSightings = 16
	log := r.segmentLogs[stream]
	if log == nil {
		log = &SegmentLog{}
		r.segmentLogs[stream], stream.logged, r.kept = log, true, r.kept+2
	}
	if log.side != side || log.seq != seq {
		if !notable {
			return nil
		}
		*log = SegmentLog{log.Sightings[:0], side, seq}
	}
	if len(log.Sightings) == mostSightings {
		return nil
	}
	return log
}

func (r *Recorder) logSegment(log *SegmentLog, time int64, p *packet.Packet) {
	var s Sighting
	r.describe(&s, time, p, &p.Header, KindOf(TCP, Request), p.Seq)
	s.Known |= packet.MidStream
	log.Sightings = append(log.Sightings, s)
}

// choose compiles to a conditional move.
func choose[T uint32 | int32](first bool, a, b T) T {
	if first {
		return a
	}
	return b
}
