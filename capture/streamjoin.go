package capture

import "synpath/capture/packet"

// Extend adds the stream that the next file, or the next part of a file, has for the same key. It reports false, and
// does nothing, if that is another connection on the same ports.
func (s *Stream) Extend(next *Stream) bool {
	const window = 1 << 24
	if next.Fresh {
		return false
	}
	for side := range s.Sides {
		old, more := &s.Sides[side], &next.Sides[side]
		if old.Seen && more.Seen && more.FirstAck-old.Ack > window || s.Closed() != 0 && more.Largest > 0 {
			return false
		}
	}
	opener, size := &next.Sides[next.Opener], uint16(0)
	if opener.firstData == 0 {
		size = opener.Largest
	}
	if old := &s.Sides[next.Opener]; size <= 1 || old.Largest == 0 || !packet.SeqBefore(opener.Start, old.End) {
		s.noteIdle(int(next.Opener), next.First, size)
	}
	if next.Pause.End != 0 && !s.Stuck() {
		s.Pause = next.Pause
	}
	if !s.Sides[0].SentFIN && !s.Sides[1].SentFIN {
		s.Closer = next.Closer
	}
	for side := range s.Sides {
		s.Sides[side].passed = s.Sides[side].LargestAcked(&s.Sides[1-side])
	}
	for side, more := range next.Sides {
		firstData := next.FirstData(&more)
		more.firstData, more.finAt = s.since(firstData), s.since(next.FIN(&more))
		s.Sides[side].extend(&more, ticks(firstData))
	}
	return true
}

func (h *StreamSide) extend(more *StreamSide, firstData int32) {
	hadData, hasData := h.Largest > 0, more.Largest > 0
	switch {
	case !h.Seen:
		*h = *more
		return
	case !more.Seen:
		return
	case hadData && hasData && packet.SeqBefore(more.Start, h.End) && firstData-h.lastData >= resendGap:
		h.resend(more.Start, more.Largest, firstData-h.lastData)
	case !hadData && hasData:
		h.Start, h.firstData = more.Start, more.firstData
	}
	if more.Resends > 0 {
		h.addResends(more.ResentSeq, more.ResentSize, more.Resends)
	}
	if more.Largest > h.Largest {
		h.grow(more.largestAt, more.Largest)
	}
	if hasData && (!hadData || more.laps > 0 || packet.SeqBefore(h.End, more.End) || !packet.SeqBefore(more.Start, h.End)) {
		h.countLaps()
		h.End, h.Overhead, h.laps = more.End, more.Overhead, h.laps+uint16(more.Bytes()>>32)
		h.countLaps()
	}
	if hasData {
		h.lastData = more.lastData
	}
	if more.holeEnd != 0 {
		h.holeStart, h.holeEnd = more.holeStart, more.holeEnd
	}
	if !h.SentFIN {
		h.SentFIN, h.finAt = more.SentFIN, more.finAt
	}
	h.Timeouts, h.Repeats = addUpTo255(h.Timeouts, more.Timeouts), addUpTo255(h.Repeats, more.Repeats)
	h.Ack, h.last, h.waited, h.passed = more.Ack, more.last, h.waited+more.waited, max(h.passed, more.passed)
}
