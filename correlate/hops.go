package correlate

import (
	"slices"

	"synpath/capture"
	"synpath/capture/packet"
)

// pendingHop is a hop in the making: the sightings of a flow's request, or of its reply, at one place with one tuple.
type pendingHop struct {
	*capture.Sighting // of the reference packet if that passed here, else the first
	*pointInfo
	tuple
	attempts, badChecksums int
	passes                 int // by one packet, with a lower TTL each time
	repeats                int // the sightings of the last packet after its first
	lastPacket             uint32
	firstTime, lastTime    int64
	lastTTL                uint8
	hasReference           bool
	dropped                bool
	endsVisit              bool // though no direction says so
}

const (
	// attemptGap tells a new attempt from a second sighting where the packets look alike.
	attemptGap = 200e6
	// loopRepeats is more sightings of one packet than a host's stacked interfaces give, and fewer than a loop does.
	loopRepeats = 12
	// maxHops bounds the work for a flow whose every attempt is translated anew.
	maxHops = 1024
)

// packetID is equal for sightings of one packet, and differs between attempts wherever the headers allow.
func packetID(s *capture.Sighting) uint32 {
	switch {
	case s.Kind.Class() == capture.Ping && s.Kind.Role() != capture.Error:
		return s.Serial + 1
	case s.Known.Has(packet.HasTSval):
		return s.Stamp
	}
	return uint32(s.ID)
}

// groupIntoHops sorts sightings, which are in order of host and time, into hops.
func (b *builder) groupIntoHops(hops []pendingHop, sightings []placedSighting) []pendingHop {
	hostStart, onePacket := 0, true
	for i := range sightings {
		s := &sightings[i]
		if i > 0 && s.host != sightings[i-1].host {
			hostStart = len(hops)
		}
		id := packetID(s.Sighting)
		onePacket = onePacket && id == packetID(sightings[0].Sighting)
		if index := b.hopOf(hops[hostStart:], s, id); index >= 0 {
			s.owner = int32(hostStart + index)
			hops[s.owner].add(s, id)
		} else if s.owner = noLeg; len(hops) < maxHops {
			s.owner = int32(len(hops))
			hops = append(hops, pendingHop{})
			hops[s.owner].begin(s, id)
		}
	}
	if !onePacket {
		hops = b.followOnePacket(hops, sightings)
	}
	return hops
}

// hopOf returns the index of the hop that a sighting belongs to, or -1. Where a capture does not tell interfaces
// apart, the same packet with a lower TTL has been routed: once, that is a hop of its own, and after that a loop.
func (b *builder) hopOf(hops []pendingHop, s *placedSighting, id uint32) int {
	found, alike := -1, 0
	for i := range hops {
		if st := &hops[i]; st.place == s.place && st.tuple == tupleOf(s.Sighting) && st.Key == s.Key {
			if st.TTL == s.TTL {
				return i
			}
			found, alike = i, alike+1
		}
	}
	if alike != 1 || s.definite {
		return found
	}
	if st := &hops[found]; st.lastPacket == id && s.TTL < st.TTL && s.Time-st.lastTime < attemptGap {
		return -1
	}
	return found
}

func (st *pendingHop) begin(s *placedSighting, id uint32) {
	st.Sighting, st.pointInfo, st.tuple, st.hasReference = s.Sighting, s.pointInfo, tupleOf(s.Sighting), true
	st.firstTime = s.Time
	st.attempts, st.passes, st.badChecksums = 1, 1, int(scoreIf(s.badChecksum, 1))
	st.lastPacket, st.lastTime, st.lastTTL = id, s.Time, s.TTL
}

func (st *pendingHop) add(s *placedSighting, id uint32) {
	switch {
	case id != st.lastPacket || s.Time-st.lastTime > attemptGap:
		st.attempts, st.repeats = st.attempts+1, 0
		st.badChecksums += int(scoreIf(s.badChecksum, 1))
	case s.TTL < st.lastTTL:
		st.passes++
	case !s.Known.Has(packet.HasTTL) && s.Time > st.lastTime && s.Kind.Class() != capture.UDP:
		// A stream of plain datagrams looks like one packet in such text.
		if st.repeats++; st.repeats >= loopRepeats {
			st.passes = st.repeats
		}
	}
	st.lastPacket, st.lastTime, st.lastTTL = id, s.Time, s.TTL
}

func (st *pendingHop) loops() bool { return st.passes > 2 }

// followOnePacket times every hop by the same attempt, where it can. A NAT may send each attempt another way; only
// the way of that attempt is kept.
func (b *builder) followOnePacket(hops []pendingHop, sightings []placedSighting) []pendingHop {
	reference := b.referencePacket(hops, sightings)
	for i := range hops {
		hops[i].hasReference = false
	}
	for i := range sightings {
		if s := &sightings[i]; s.owner != noLeg && !hops[s.owner].hasReference && packetID(s.Sighting) == reference {
			hops[s.owner].Sighting, hops[s.owner].hasReference = s.Sighting, true
		}
	}
	for i := range hops {
		st := &hops[i]
		onReferenceWay := func(o pendingHop) bool { return o.hasReference && o.tuple == st.tuple }
		if st.hasReference || st.dropped || slices.ContainsFunc(hops, onReferenceWay) || !b.tookAnotherWay(st, hops) {
			continue
		}
		for j := range hops {
			hops[j].dropped = hops[j].dropped || hops[j].tuple == st.tuple
		}
	}
	return slices.DeleteFunc(hops, func(st pendingHop) bool { return st.dropped })
}

// tookAnotherWay reports whether a hop's host saw the reference packet elsewhere. If that was at the same moment, it
// is the same attempt, which the host gave a new IP id or timestamp.
func (b *builder) tookAnotherWay(st *pendingHop, hops []pendingHop) (other bool) {
	near := func(x, y int64) bool { return b.taps[st.tap].timed && max(x-y, y-x) < attemptGap }
	for i := range hops {
		if o := &hops[i]; o.hasReference && o.host == st.host {
			if near(o.Time, st.Time) || near(o.Time, st.lastTime) {
				return false
			}
			other = true
		}
	}
	return other
}

// referencePacket picks the attempt that passed the most hops, counting first those that were answered.
func (b *builder) referencePacket(hops []pendingHop, sightings []placedSighting) (reference uint32) {
	const mostTried, answeredWeight = 8, maxHops
	var tried []uint32
	best := 0
	for i := range hops {
		candidate := packetID(hops[i].Sighting)
		if len(tried) == mostTried || slices.Contains(tried, candidate) {
			continue
		}
		tried = append(tried, candidate)
		var counted [maxHops]bool
		weight := 0
		for j := range sightings {
			if s := &sightings[j]; s.owner != noLeg && !counted[s.owner] && packetID(s.Sighting) == candidate {
				counted[s.owner] = true
				weight++
				if b.isAnswered(hops[s.owner].tuple) {
					weight += answeredWeight
				}
			}
		}
		if weight > best {
			reference, best = candidate, weight
		}
	}
	return reference
}

func (b *builder) isAnswered(t tuple) bool {
	mirrors := func(s placedSighting) bool { return tupleOf(s.Sighting) == t.reversed() }
	return slices.ContainsFunc(b.answers[:min(len(b.answers), maxCompared)], mirrors)
}
