package correlate

import (
	"slices"

	"synpath/capture"
)

// A SYN proxy finishes the client's handshake, and then sends the server a SYN of its own with the client's addresses and
// sequence number.

// proxiedSYNs counts the SYNs of a hop that follow a SYN-ACK too soon to be the client's next attempt. Only a capture
// that does not tell the proxy's two sides apart has them in one hop.
func (b *builder) proxiedSYNs(st *pendingHop) (count int) {
	if st.definite || !b.taps[st.tap].timed || max(len(b.requests), len(b.answers)) > maxCompared {
		return 0
	}
	var previous *placedSighting
	for i := range b.requests {
		s := &b.requests[i]
		if s.place != st.place || tupleOf(s.Sighting) != st.tuple {
			continue
		}
		isQuickRepeat := previous != nil && packetID(s.Sighting) != packetID(previous.Sighting) &&
			s.Time-previous.Time < attemptGap
		if isQuickRepeat && b.answeredBetween(previous, s) {
			count++
		}
		previous = s
	}
	return min(count, st.attempts-1)
}

func (b *builder) answeredBetween(earlier, later *placedSighting) bool {
	for i := range b.answers {
		if s := &b.answers[i]; s.tap == later.tap && earlier.Time <= s.Time && s.Time < later.Time {
			return true
		}
	}
	return false
}

// byProxiedSYN orders two hosts that saw a SYN each, and SYN-ACKs of two different senders. The proxy copies the timestamp
// of the client's ACK, which is a little later than that of its SYN.
func (b *builder) byProxiedSYN(x, y hostVisit) int {
	const longestHandshake = 900 // ticks, which are mostly milliseconds
	from, to := x.entry(), y.entry()
	gap := int(int32(from.Stamp - to.Stamp))
	oneStampedSYNEach := b.flow.Proto == TCP && from.Stamp != 0 && to.Stamp != 0 && from.attempts <= 1 && to.attempts <= 1
	if !oneStampedSYNEach || gap == 0 || max(gap, -gap) > longestHandshake {
		return 0
	}
	onHostOf := func(st *pendingHop) int {
		return slices.IndexFunc(b.answers, func(s placedSighting) bool { return s.host == st.host })
	}
	if i, j := onHostOf(from), onHostOf(to); i < 0 || j < 0 || !fromDifferentServers(&b.answers[i], &b.answers[j]) {
		return 0
	}
	return gap
}

// fromDifferentServers reports whether two SYN-ACKs to one sequence number have different ones of their own.
func fromDifferentServers(a, b *placedSighting) bool {
	return a.Kind == capture.KindOf(capture.TCP, capture.Answer) && a.Key == b.Key && a.Serial != b.Serial
}
