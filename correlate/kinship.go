package correlate

import (
	"time"

	"synpath/capture"
	"synpath/capture/packet"
)

// kinship is how sure it is that one half goes on as another.
type kinship uint8

const (
	unrelated kinship = iota
	possible          // too little to join them, and too much to call the first lost
	byCircumstance
	byNumber
)

// timing is what the clocks say of two ends.
type timing uint8

const (
	untold timing = iota
	together
	apart
)

// seam is the place where two halves would meet.
type seam struct {
	*Result
	first, second *half
	out, in       *end
}

func (r *Result) kinshipOf(first, second *half) kinship {
	s := seam{r, first, second, &first.exit, &second.entry}
	if first.ref == second.ref || !s.fitsPlaces() || !s.fitsPackets() || !s.fitsReplies() {
		return unrelated
	}
	timing := s.timing()
	if timing == apart {
		return unrelated
	}
	class, inStep, forwarded := s.out.Kind.Class(), s.inStep(), s.looksForwarded()
	sameDst, samePort := s.out.Destination() == s.in.Destination(), s.out.SrcPort == s.in.SrcPort
	sharesEnd, bothAnswered := sameDst || samePort || isNAT64(s.out.Dst, s.in.Dst), first.reply != NoReplySeen && first.reply == second.reply
	numbered := s.sharesNumber()
	switch {
	case numbered && class == capture.TCP:
		return byNumber
	// A resolver may forward a query under its id, and 16 bits agree by chance once in a while.
	case numbered && sharesEnd && (timing == together || forwarded && !r.large && (inStep || bothAnswered)):
		return byNumber
	case !inStep && !numbered:
		return unrelated
	case inStep && timing == together && s.passesThrough(sameDst):
		return byCircumstance
	case class == capture.TCP && timing == together && sameDst && samePort:
		return byCircumstance
	case class == capture.Ping && sharesEnd && forwarded && bothAnswered && s.in.attempts > 1 && !r.large:
		return byCircumstance
	case numbered:
		return possible
	case (sharesEnd || s.isOnOneHost()) && (forwarded || samePort) && (timing == together || !s.stampsDiffer() || s.goesPublic()):
		return possible
	}
	return unrelated
}

func (s seam) isOnOneHost() bool { return s.out.host == s.in.host }

// entersAndLeaves reports whether the first half goes into a host and the second comes out of it.
func (s seam) entersAndLeaves() bool {
	return s.isOnOneHost() && s.out.dir.Received() && s.in.dir == packet.Out
}

// fitsPlaces is false if a host saw both halves, away from the seam, or if the second starts at its own sender.
func (s seam) fitsPlaces() bool {
	shared := s.first.hosts & s.second.hosts
	switch {
	case s.entersAndLeaves():
		return true
	case s.isOnOneHost():
		return shared == hostBit(s.in.host) && (s.out.place != s.in.place || !s.in.definite) &&
			(tupleOf(s.out.Sighting) == tupleOf(s.in.Sighting) || !sideBySide(&s.out.seen, &s.in.seen))
	}
	return shared == 0 && (s.in.dir != packet.Out || s.ttlFalls())
}

func (s seam) fitsPackets() bool {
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

// fitsReplies is false unless what came back to the first half can have come from the second.
func (s seam) fitsReplies() bool {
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

func (s seam) stampsDiffer() bool {
	return s.out.Stamp != s.in.Stamp && s.out.Stamp != 0 && s.in.Stamp != 0
}

// sharesNumber reports whether the halves have a number in common that is drawn at random.
func (s seam) sharesNumber() bool {
	const guessable = 1 << 16
	x, y := s.out, s.in
	switch x.Kind.Class() {
	case capture.TCP:
		return x.Key == y.Key && x.Key > guessable && x.Destination() == y.Destination() && s.inStep() ||
			s.first.serverSeq == s.second.serverSeq && s.first.serverSeq > guessable ||
			x.Stamp == y.Stamp && x.Stamp > guessable && (x.Destination() == y.Destination() || x.Source() == y.Source())
	case capture.DNS:
		return x.Key >= guessableID
	case capture.Ping:
		return x.SrcPort == y.SrcPort && x.SrcPort >= guessableID
	}
	return false
}

// gaps returns how much later the second half is, at the first attempt and at the last.
func (s seam) gaps() (first, last time.Duration) {
	return time.Duration(s.in.Time - s.out.Time), time.Duration(s.in.last.Time - s.out.last.Time)
}

func (s seam) isTimed() bool { return s.taps[s.out.tap].timed && s.taps[s.in.tap].timed }

// inStep reports whether both ends saw as many attempts, over as long a time.
func (s seam) inStep() bool {
	first, last := s.gaps()
	return s.out.attempts == s.in.attempts && (!s.isTimed() || (first-last).Abs() < sameMoment) && s.out.Serial == s.in.Serial
}

func (s seam) timing() timing {
	first, last := s.gaps()
	within := func(least, most time.Duration) bool {
		return least <= first && first <= most || least <= last && last <= most
	}
	offset, margin, known := offsetBetween(s.Clocks, s.out.host, s.in.host)
	switch {
	case !s.isTimed():
		return untold
	case s.isOnOneHost() && within(0, sameInstant), !s.isOnOneHost() && known && within(offset-margin-sameMoment, offset+margin+sameMoment):
		return together
	case s.isOnOneHost() || known:
		return apart
	case s.atOneMoment(&s.out.seen, &s.in.seen):
		return together
	}
	return untold
}

func (s seam) ttlFalls() bool {
	return (s.out.Known & s.in.Known).Has(packet.HasTTL) && s.in.TTL < s.out.TTL && s.out.TTL-s.in.TTL <= LongestPath
}

// looksForwarded reports whether the second half is further from its sender than the first.
func (s seam) looksForwarded() bool {
	if (s.out.Known & s.in.Known).Has(packet.HasTTL) && s.in.TTL > s.out.TTL {
		return false
	}
	arrives := s.in.dir.Received() && s.out.dir != packet.In
	return s.ttlFalls() || arrives || s.entersAndLeaves() || s.goesPublic()
}

func (s seam) goesPublic() bool {
	return s.out.Src.IP().IsPrivate() && s.in.Src.IP().IsGlobalUnicast() && !s.in.Src.IP().IsPrivate()
}

// passesThrough reports whether one host shows the first half come and the second go. Without directions, it takes other
// hosts on both sides to tell that from two clients of one server.
func (s seam) passesThrough(sameDst bool) bool {
	if !s.isOnOneHost() || !s.looksForwarded() || s.out.Dst == s.in.Src {
		return false
	}
	here, backToBack := hostBit(s.in.host), s.areBackToBack(&s.out.seen, &s.in.seen)
	if s.entersAndLeaves() {
		// The host's own request would have a new TTL and a timestamp of its own.
		mayBeOwn := s.out.dir == packet.In && !s.ttlFalls() && (s.out.Known.Has(packet.HasTTL) || s.stampsDiffer() && s.first.reply == NoReplySeen)
		return !mayBeOwn && (sameDst || backToBack)
	}
	return s.first.hosts != here && s.second.hosts != here && backToBack && (sameDst || s.out.Source() == s.in.Source())
}
