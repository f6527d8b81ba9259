package capture

import (
	"math"
	"time"

	"synpath/capture/packet"
)

const (
	// ShortestIdle is the shortest pause that a Stream notes.
	ShortestIdle = time.Second

	// largestWindow is more bytes than a connection has in flight.
	largestWindow = 1 << 26

	// resendGap tells a resent segment from a second sighting of one. No TCP timer fires sooner.
	resendGap = 20e6 >> tickBits
)

// A tick is about a millisecond. Counted in those, a time fits in four bytes, and wraps after 52 days.
const tickBits, ticksPerSecond = 20, 1024

func ticks(time int64) int32 { return int32(time >> tickBits) }

// Stream sums up a TCP connection's segments after the handshake, at one tap. Its times are on the host's clock.
type Stream struct {
	StreamKey
	// Sides are what was sent by the key's first endpoint, and by its second.
	Sides [2]StreamSide
	First int64
	Pause Pause // the latest
	// Opener is the side that sent the first segment, and Closer the one that sent the first FIN.
	Opener, Closer uint8
	// Fresh means that a SYN came just before it, so it does not continue an earlier stream of the same key.
	Fresh  bool
	logged bool // it has a SegmentLog
}

// Pause is a time in which a connection had nothing to send and nothing to wait for.
type Pause struct {
	End   int64 // 0 if there was no pause
	ticks int32
	// Side ended it, with a segment of Size bytes.
	Size uint16
	Side uint8
}

// Length returns how long the pause was.
func (p Pause) Length() time.Duration { return time.Duration(p.ticks) << tickBits }

// StreamKey is a connection at a tap, in either direction. It is two words so that it stays in registers.
type StreamKey struct {
	low, high uint64
}

// StreamKeyOf returns the key for packets from src to dst, and the index of their StreamSide.
func StreamKeyOf(tap uint32, src, dst Endpoint) (key StreamKey, side int) {
	return streamKeyOf(tap, src.word(), dst.word())
}

func (e Endpoint) word() uint64 { return uint64(e.Addr)<<16 | uint64(e.Port) }

func streamKeyOf(tap uint32, a, b uint64) (key StreamKey, side int) {
	swapped := uint64(int64(b-a) >> 63) // all ones if a > b, without a branch
	change := (a ^ b) & swapped
	return StreamKey{a ^ change | uint64(tap)<<48, b ^ change | uint64(tap>>16)<<48}, int(swapped & 1)
}

func (k StreamKey) hash() uint64 {
	mixed := k.high*0x9e3779b97f4a7c15 ^ k.low
	return (mixed ^ mixed>>32) * 0xff51afd7ed558ccd
}

// StreamSide is what one side of a Stream sent.
type StreamSide struct {
	last, lastData int32 // in ticks
	// End is just past the highest byte sent, and Ack the highest acknowledgement of the other side's bytes.
	End, Ack uint32
	// Largest is the largest payload. It got through if the byte at largestAt was acknowledged.
	Largest uint16
	// Seen is whether it sent anything. Absolute is false where text gives only relative numbers.
	Seen, Absolute  bool
	Start, FirstAck uint32
	largestAt       uint32
	// Resends counts the times that the ResentSize bytes at ResentSeq were sent again.
	ResentSeq  uint32
	ResentSize uint16
	passed     uint16 // the largest smaller payload that is known to have got through
	// The hole is the bytes that were skipped here: lost on their way, or left out of the capture.
	holeStart, holeEnd uint32
	firstData, finAt   float32 // nanoseconds after Stream.First
	waited             int32   // ticks, before all the Timeouts
	// Timeouts counts the segments that were resent after one. Repeats counts those of them that had passed here before.
	Timeouts, Repeats uint8
	Resends           uint8
	Overhead          uint8 // bytes of IP and TCP header on a data segment
	SentFIN           bool
	lapTop            uint8  // the top byte of End-Start, as last seen
	laps              uint16 // how often that wrapped
}

func (s *Stream) since(time int64) float32 { return float32(time - s.First) }

func (s *Stream) timeOf(tick int32) int64 {
	return (s.First>>tickBits + int64(tick-ticks(s.First))) << tickBits
}

// FirstData returns when a side first sent data, if it did.
func (s *Stream) FirstData(side *StreamSide) int64 { return s.First + int64(side.firstData) }

// LastData returns when a side last sent data, to about a millisecond.
func (s *Stream) LastData(side *StreamSide) int64 {
	return max(s.timeOf(side.lastData), s.FirstData(side))
}

// FIN returns when a side sent its FIN, if it did.
func (s *Stream) FIN(side *StreamSide) int64 { return s.First + int64(side.finAt) }

// Last returns when either side last sent anything, to about a millisecond.
func (s *Stream) Last() (last int64) {
	last = s.First
	for i := range s.Sides {
		if s.Sides[i].Seen {
			last = max(last, s.timeOf(s.Sides[i].last))
		}
	}
	return last
}

// Closed returns when both sides had sent a FIN, or 0.
func (s *Stream) Closed() int64 {
	if !s.Sides[0].SentFIN || !s.Sides[1].SentFIN {
		return 0
	}
	return s.FIN(&s.Sides[1-s.Closer])
}

// PauseUnanswered reports whether the other side has sent nothing since one side ended the pause.
func (s *Stream) PauseUnanswered() bool {
	other := &s.Sides[1-s.Pause.Side]
	return s.Pause.End != 0 && (!other.Seen || other.last-ticks(s.Pause.End) < 0)
}

// Stuck reports whether data was resent and is still not acknowledged.
func (s *Stream) Stuck() bool {
	return s.Sides[0].awaitsAck(&s.Sides[1]) || s.Sides[1].awaitsAck(&s.Sides[0])
}

func (h *StreamSide) awaitsAck(back *StreamSide) bool {
	return h.Resends > 0 && h.ResentSize > 1 && (!back.Seen || !packet.SeqBefore(h.ResentSeq, back.Ack))
}

// noteIdle reports whether a new segment ends a pause. The waits between resends or unanswered keep-alives are no pauses.
func (s *Stream) noteIdle(side int, at int64, size uint16) bool {
	idle := time.Duration(at - s.Last())
	if idle < ShortestIdle || s.Stuck() || int(s.Pause.Side) == side && (s.Pause.Size > 1 || size <= 1) && s.PauseUnanswered() {
		return false
	}
	s.Pause = Pause{End: at, ticks: int32(idle >> tickBits), Size: size, Side: uint8(side)}
	return true
}

// Bytes returns how much data the side sent.
func (h *StreamSide) Bytes() int64 {
	if h.Largest == 0 {
		return 0
	}
	whole := *h
	if h.SentFIN && h.holeStart != h.holeEnd && packet.SeqBefore(h.End, h.holeEnd) { // thinning left the last data out
		whole.End = h.holeEnd
	}
	whole.countLaps()
	return int64(whole.laps)<<32 + int64(whole.End-whole.Start)
}

func (h *StreamSide) countLaps() {
	top := uint8((h.End - h.Start) >> 24)
	if top < h.lapTop {
		h.laps++
	}
	h.lapTop = top
}

// Waited returns the time that the side's Timeouts took.
func (h *StreamSide) Waited() time.Duration { return time.Duration(h.waited) << tickBits }

// Missing returns how many bytes were skipped here, and never acknowledged by the other side.
func (h *StreamSide) Missing(back *StreamSide) int {
	ackedSince := back.Seen && (h.Largest == 0 || back.last-h.lastData >= 0)
	if missing := h.holeEnd - back.Ack; h.holeEnd != 0 && ackedSince && missing < largestWindow {
		return int(missing)
	}
	return 0
}

// LargestAcked returns the largest payload that the other side is known to have received.
func (h *StreamSide) LargestAcked(back *StreamSide) uint16 {
	if back.Seen && packet.SeqBefore(h.largestAt, back.Ack) {
		return h.Largest
	}
	return h.passed
}

func (h *StreamSide) grow(seq uint32, size uint16) {
	if h.Largest > 0 && packet.SeqBefore(seq, h.End) { // its first bytes may get through in an earlier, smaller segment
		seq += uint32(size) - 1
	}
	h.Largest, h.largestAt = size, seq
}

// resend notes data that comes again after some ticks, and reports whether that was a timeout.
func (h *StreamSide) resend(seq uint32, size uint16, after int32) bool {
	again := h.ResentSeq == seq && h.Resends > 0
	h.addResends(seq, size, 1)
	if size <= 1 || time.Duration(after)<<tickBits < packet.ShortestTimeout { // single bytes are keep-alives and window probes
		return false
	}
	h.Timeouts, h.waited = addUpTo255(h.Timeouts, 1), h.waited+after
	if fillsHole := seq-h.holeStart < h.holeEnd-h.holeStart; again || !fillsHole {
		h.Repeats = addUpTo255(h.Repeats, 1)
	}
	return true
}

func (h *StreamSide) addResends(seq uint32, size uint16, times uint8) {
	if h.ResentSeq != seq {
		h.Resends = 0
	}
	h.ResentSeq, h.ResentSize, h.Resends = seq, size, addUpTo255(h.Resends, times)
}

func addUpTo255(a, b uint8) uint8 { return uint8(min(int(a)+int(b), math.MaxUint8)) }
