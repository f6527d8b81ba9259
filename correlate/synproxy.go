package correlate

import (
	"slices"

	"synpath/capture"
)

// A SYN proxy finishes the client's handshake, and then sends the server a SYN of its own with the client's addresses and
// sequence number.

// proxiedSYNs counts the SYNs of a step that follow a SYN-ACK too soon to be the client's next attempt. Only a capture
// that does not tell the proxy's two sides apart has them in one step.
func (b *builder) proxiedSYNs(st *step) (count int) {
	if st.definite || !b.taps[st.tap].timed || max(len(b.requests), len(b.answers)) > maxCompared {
		return 0
	}
	var previous *seen
	for i := range b.requests {
		s := &b.requests[i]
		if s.place != st.place || tupleOf(s.Sighting) != st.tuple {
			continue
		}
		if previous != nil && packetOf(s.Sighting) != packetOf(previous.Sighting) && s.Time-previous.Time < attemptGap && b.answeredBetween(previous, s) {
			count++
		}
		previous = s
	}
	return min(count, st.seen-1)
}

func (b *builder) answeredBetween(earlier, later *seen) bool {
	for i := range b.answers {
		if s := &b.answers[i]; s.tap == later.tap && earlier.Time <= s.Time && s.Time < later.Time {
			return true
		}
	}
	return false
}

// byProxiedSYN orders two hosts that saw a SYN each, and SYN-ACKs of two different senders. The proxy copies the timestamp
// of the client's ACK, which is a little later than that of its SYN.
func (b *builder) byProxiedSYN(x, y visit) int {
	const longestHandshake = 900 // ticks, which are mostly milliseconds
	from, to := x.entry(), y.entry()
	gap := int(int32(from.Stamp - to.Stamp))
	if gap == 0 || b.flow.Proto != TCP || from.Stamp == 0 || to.Stamp == 0 || from.seen > 1 || to.seen > 1 || max(gap, -gap) > longestHandshake {
		return 0
	}
	onHostOf := func(st *step) int { return slices.IndexFunc(b.answers, func(s seen) bool { return s.host == st.host }) }
	if i, j := onHostOf(from), onHostOf(to); i < 0 || j < 0 || !answerApart(&b.answers[i], &b.answers[j]) {
		return 0
	}
	return gap
}

// answerApart reports whether two SYN-ACKs to one sequence number have different ones of their own.
func answerApart(a, b *seen) bool {
	return a.Kind == capture.KindOf(capture.TCP, capture.Answer) && a.Key == b.Key && a.Serial != b.Serial
}
