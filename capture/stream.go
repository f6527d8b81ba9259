package capture

import "math"

// resendGap tells a resent segment from a second sighting of one, and from a fast retransmit, which is no stall: TCP's
// timers never fire sooner.
const resendGap = 20e6 >> tickBits

// A tick is about a millisecond. Counted in those, a time fits in four bytes, and wraps after 52 days.
const tickBits = 20

func ticks(time int64) int32 { return int32(time >> tickBits) }

// Stream sums up a TCP connection's segments after the handshake, at one tap.
type Stream struct {
	StreamKey
	// First and Closed, when both sides had sent a FIN, are on the host's clock. Closed is 0 until then.
	First, Closed int64
	// Sides are what was sent by the key's first endpoint, and by its second.
	Sides [2]StreamSide
	// Fresh means that a SYN came just before it, so it does not continue an earlier stream of the same key.
	Fresh bool
}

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
	lastData int32 // in ticks
	// Start and FirstAck are from its first segment. End is just past the highest byte sent, and Ack the highest
	// acknowledgement of the other side's bytes.
	Start, End, FirstAck, Ack uint32
	// Resends counts the times that the ResentSize bytes at ResentSeq were sent again after a timeout.
	ResentSeq  uint32
	ResentSize uint16
	// Largest is the largest payload. It got through if the byte at largestAt was acknowledged.
	Largest   uint16
	largestAt uint32
	passed    uint16 // the largest smaller payload that is known to have got through
	Resends   uint8
	Overhead  uint8 // bytes of IP and TCP header on a data segment
	// Seen is whether it sent anything. Absolute is false where text gives only relative numbers.
	Seen, Absolute bool
	// CutOff means that a Cutoff was sent in its name.
	CutOff  bool
	sentFIN bool
}

// SeqBefore reports whether sequence number a comes before b.
func SeqBefore(a, b uint32) bool { return int32(a-b) < 0 }

// LargestAcked returns the largest payload that the other side is known to have received.
func (h *StreamSide) LargestAcked(back *StreamSide) uint16 {
	if back.Seen && SeqBefore(h.largestAt, back.Ack) {
		return h.Largest
	}
	return h.passed
}

func (h *StreamSide) grow(seq uint32, size uint16) {
	if h.Largest > 0 && SeqBefore(seq, h.End) { // its first bytes may get through in an earlier, smaller segment
		seq += uint32(size) - 1
	}
	h.Largest, h.largestAt = size, seq
}

func (h *StreamSide) resend(seq uint32, size uint16, times uint8) {
	if h.ResentSeq != seq {
		h.Resends = 0
	}
	h.ResentSeq, h.ResentSize, h.Resends = seq, size, uint8(min(int(h.Resends)+int(times), math.MaxUint8))
}

// Extend adds the stream that the next file, or the next part of a file, has for the same key. It reports false, and
// does nothing, if that is another connection on the same ports.
func (s *Stream) Extend(next *Stream) bool {
	const window = 1 << 24
	if next.Fresh || s.Sides[0].sentFIN && s.Sides[1].sentFIN {
		return false
	}
	for side := range s.Sides {
		if old, more := &s.Sides[side], &next.Sides[side]; old.Seen && more.Seen && more.FirstAck-old.Ack > window {
			return false
		}
	}
	s.Closed = next.Closed
	for side := range s.Sides {
		s.Sides[side].passed = s.Sides[side].LargestAcked(&s.Sides[1-side])
	}
	s.Sides[0].extend(&next.Sides[0])
	s.Sides[1].extend(&next.Sides[1])
	return true
}

func (h *StreamSide) extend(more *StreamSide) {
	h.CutOff = h.CutOff || more.CutOff
	switch {
	case !h.Seen:
		*h = *more
		return
	case !more.Seen:
		return
	case more.Largest > 0 && SeqBefore(more.Start, h.End) && more.lastData-h.lastData >= resendGap:
		h.resend(more.Start, more.Largest, 1)
	}
	if more.Resends > 0 {
		h.resend(more.ResentSeq, more.ResentSize, more.Resends)
	}
	hadData := h.Largest > 0
	if more.Largest > h.Largest {
		h.grow(more.largestAt, more.Largest)
	}
	if more.Largest > 0 && (!hadData || SeqBefore(h.End, more.End)) {
		h.End, h.Overhead = more.End, more.Overhead
	}
	if more.Largest > 0 {
		h.lastData = more.lastData
	}
	h.Ack, h.sentFIN, h.passed = more.Ack, h.sentFIN || more.sentFIN, max(h.passed, more.passed)
}
