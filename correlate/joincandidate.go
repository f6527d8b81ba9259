package correlate

import (
	"time"

	"synpath/capture"
	"synpath/capture/packet"
)

// matchStrength is how sure it is that one partial flow continues another.
type matchStrength uint8

const (
	unrelated matchStrength = iota
	possible                // too little to join them, and too much to call the first lost
	byTimeAndPlace
	byNumber
)

// timing is what the clocks say of two ends.
type timing uint8

const (
	timingUnknown timing = iota
	simultaneous
	notSimultaneous
)

// joinCandidate is two partial flows that may be one. out is where the first ends, and in is where the second begins.
type joinCandidate struct {
	*Result
	first, second *partialFlow
	out, in       *flowEdge
}

func (r *Result) strengthOf(first, second *partialFlow) matchStrength {
	s := joinCandidate{r, first, second, &first.exit, &second.entry}
	if first.ref == second.ref || !s.fitsPlaces() || !s.fitsPackets() || !s.fitsReplies() {
		return unrelated
	}
	timing := s.timing()
	if timing == notSimultaneous {
		return unrelated
	}
	class, sameRhythm, forwarded := s.out.Kind.Class(), s.sameRhythm(), s.looksForwarded()
	sameDst, samePort := s.out.Destination() == s.in.Destination(), s.out.SrcPort == s.in.SrcPort
	sharesEnd := sameDst || samePort || isNAT64(s.out.Dst, s.in.Dst)
	bothAnswered := first.reply != NoReplySeen && first.reply == second.reply
	mayBeOnePacket := timing == simultaneous || !s.stampsDiffer() || s.goesPublic()
	numbered := s.sharesNumber()
	switch {
	case numbered && class == capture.TCP:
		return byNumber
	// A resolver may forward a query under its id, and 16 bits agree by chance once in a while.
	case numbered && sharesEnd && (timing == simultaneous || forwarded && (sameRhythm || bothAnswered)):
		return byNumber
	case !sameRhythm && !numbered:
		return unrelated
	case sameRhythm && timing == simultaneous && s.passesThrough(sameDst):
		return byTimeAndPlace
	case class == capture.TCP && timing == simultaneous && sameDst && samePort:
		return byTimeAndPlace
	case class == capture.Ping && sharesEnd && forwarded && bothAnswered && s.in.attempts > 1:
		return byTimeAndPlace
	case numbered:
		return possible
	case (sharesEnd || s.isOnOneHost()) && (forwarded || samePort) && mayBeOnePacket:
		return possible
	}
	return unrelated
}

func (s joinCandidate) isOnOneHost() bool { return s.out.host == s.in.host }

// entersAndLeaves reports whether the first part goes into a host and the second comes out of it.
func (s joinCandidate) entersAndLeaves() bool {
	return s.isOnOneHost() && s.out.dir.Received() && s.in.dir == packet.Out
}

// fitsPlaces is false if a host saw both parts, away from where they meet, or if the second starts at its own sender.
func (s joinCandidate) fitsPlaces() bool {
	shared := s.first.hosts & s.second.hosts
	switch {
	case s.entersAndLeaves():
		return true
	case s.isOnOneHost():
		return shared == hostBit(s.in.host) && (s.out.place != s.in.place || !s.in.definite) &&
			(tupleOf(s.out.Sighting) == tupleOf(s.in.Sighting) || !sideBySide(&s.out.placedSighting, &s.in.placedSighting))
	}
	return shared == 0 && (s.in.dir != packet.Out || s.ttlFalls())
}

func (s joinCandidate) fitsPackets() bool {
	x, y := s.out, s.in
	if x.Src == y.Src && x.SrcPort != y.SrcPort && !s.entersAndLeaves() { // one client's two sockets
		return false
	}
	sameLength := x.Length == y.Length || x.Length == 0 || y.Length == 0 || x.Src.IP().Is4() != y.Src.IP().Is4()
	switch x.Kind.Class() {
	case capture.TCP:
		return true
	case capture.DNS:
		return x.Key == y.Key && !s.stampsDiffer()
	case capture.Ping:
		return sameLength && x.Serial <= y.last.Serial && y.Serial <= x.last.Serial
	}
	return sameLength
}

// fitsReplies is false unless what came back to the first part can have come from the second.
func (s joinCandidate) fitsReplies() bool {
	first, second := s.first, s.second
	switch {
	case first.reply == NoReplySeen: // a client that gets no SYN-ACK asks again
		return !first.outcome.Failed() || s.in.Kind.Class() != capture.TCP || second.outcome != OK || s.in.attempts > 1
	case second.reply == NoReplySeen:
		return !second.outcome.Failed() && (!s.isOnOneHost() || s.out.replied == nil || s.out.replied.Time > s.in.Time)
	case s.isOnOneHost() && s.out.replied != nil && s.in.replied != nil: // a proxy answers first
		return first.reply == second.reply && s.in.replied.Time <= s.out.replied.Time
	}
	return first.reply == second.reply
}

func (s joinCandidate) stampsDiffer() bool {
	return s.out.Stamp != s.in.Stamp && s.out.Stamp != 0 && s.in.Stamp != 0
}

// sharesNumber reports whether the parts have a random number in common.
func (s joinCandidate) sharesNumber() bool {
	const guessable = 1 << 16
	x, y := s.out, s.in
	switch x.Kind.Class() {
	case capture.TCP:
		return x.Key == y.Key && x.Key > guessable && x.Destination() == y.Destination() && s.sameRhythm() ||
			s.first.serverSeq == s.second.serverSeq && s.first.serverSeq > guessable ||
			x.Stamp == y.Stamp && x.Stamp > guessable && (x.Destination() == y.Destination() || x.Source() == y.Source())
	case capture.DNS:
		return x.Key >= guessableID
	case capture.Ping:
		return x.SrcPort == y.SrcPort && x.SrcPort >= guessableID
	}
	return false
}

// gaps returns how much later the second part is, at the first attempt and at the last.
func (s joinCandidate) gaps() (first, last time.Duration) {
	return time.Duration(s.in.Time - s.out.Time), time.Duration(s.in.last.Time - s.out.last.Time)
}

func (s joinCandidate) isTimed() bool { return s.taps[s.out.tap].timed && s.taps[s.in.tap].timed }

// sameRhythm reports whether both ends saw as many attempts, over as long a time.
func (s joinCandidate) sameRhythm() bool {
	first, last := s.gaps()
	return s.out.attempts == s.in.attempts && (!s.isTimed() || (first-last).Abs() < sameMoment) && s.out.Serial == s.in.Serial
}

func (s joinCandidate) timing() timing {
	first, last := s.gaps()
	within := func(least, most time.Duration) bool {
		return least <= first && first <= most || least <= last && last <= most
	}
	offset, margin, known := offsetBetween(s.Clocks, s.out.host, s.in.host)
	switch {
	case !s.isTimed():
		return timingUnknown
	case s.isOnOneHost() && within(0, sameInstant),
		!s.isOnOneHost() && known && within(offset-margin-sameMoment, offset+margin+sameMoment):
		return simultaneous
	case s.isOnOneHost() || known:
		return notSimultaneous
	case s.atOneMoment(&s.out.placedSighting, &s.in.placedSighting):
		return simultaneous
	}
	return timingUnknown
}

func (s joinCandidate) ttlFalls() bool {
	return (s.out.Known & s.in.Known).Has(packet.HasTTL) && s.in.TTL < s.out.TTL && s.out.TTL-s.in.TTL <= LongestPath
}

// looksForwarded reports whether the second part is further from its sender than the first.
func (s joinCandidate) looksForwarded() bool {
	if (s.out.Known & s.in.Known).Has(packet.HasTTL) && s.in.TTL > s.out.TTL {
		return false
	}
	arrives := s.in.dir.Received() && s.out.dir != packet.In
	return s.ttlFalls() || arrives || s.entersAndLeaves() || s.goesPublic()
}

func (s joinCandidate) goesPublic() bool {
	return s.out.Src.IP().IsPrivate() && s.in.Src.IP().IsGlobalUnicast() && !s.in.Src.IP().IsPrivate()
}

// passesThrough reports whether one host shows the first part come and the second go. Without directions, it takes other
// hosts on both sides to tell that from two clients of one server.
func (s joinCandidate) passesThrough(sameDst bool) bool {
	if !s.isOnOneHost() || !s.looksForwarded() || s.out.Dst == s.in.Src {
		return false
	}
	here, backToBack := hostBit(s.in.host), s.areBackToBack(&s.out.placedSighting, &s.in.placedSighting)
	if s.entersAndLeaves() {
		// The host's own request would have a new TTL and a timestamp of its own.
		looksNew := s.out.Known.Has(packet.HasTTL) || s.stampsDiffer() && s.first.reply == NoReplySeen
		mayBeOwn := s.out.dir == packet.In && !s.ttlFalls() && looksNew
		return !mayBeOwn && (sameDst || backToBack)
	}
	return s.first.hosts != here && s.second.hosts != here && backToBack && (sameDst || s.out.Source() == s.in.Source())
}
