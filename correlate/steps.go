package correlate

import (
	"slices"

	"synpath/capture"
	"synpath/capture/packet"
)

// step is a hop in the making: the sightings of a flow's request, or of its reply, at one place with one tuple.
type step struct {
	*capture.Sighting // of the reference packet if that passed here, else the first
	*spot
	tuple
	seen, badChecksums int
	passes             int // by one packet, with a lower TTL each time
	echoes             int // the sightings of the last packet after its first
	lastPacket         uint32
	lastTime           int64
	lastTTL            uint8
	hasReference       bool
	dropped            bool
	endsVisit          bool // though no direction says so
}

const (
	// attemptGap tells a new attempt from a second sighting where the packets look alike.
	attemptGap = 200e6
	// loopEchoes is more sightings of one packet than a host's stacked interfaces give, and fewer than a loop does.
	loopEchoes = 12
	// maxSteps bounds the work for a flow whose every attempt is translated anew.
	maxSteps = 1024
)

// packetOf is equal for sightings of one packet, and differs between attempts wherever the headers allow.
func packetOf(s *capture.Sighting) uint32 {
	switch {
	case s.Kind.Class() == capture.Ping && s.Kind.Role() != capture.Error:
		return s.Serial + 1
	case s.Known.Has(packet.HasTSval):
		return s.Stamp
	}
	return uint32(s.ID)
}

// gather sorts sightings, which are in order of host and time, into steps.
func (b *builder) gather(steps []step, sightings []seen) []step {
	hostStart, onePacket := 0, true
	for i := range sightings {
		s := &sightings[i]
		if i > 0 && s.host != sightings[i-1].host {
			hostStart = len(steps)
		}
		id := packetOf(s.Sighting)
		onePacket = onePacket && id == packetOf(sightings[0].Sighting)
		if index := b.stepOf(steps[hostStart:], s, id); index >= 0 {
			s.leg = int32(hostStart + index)
			steps[s.leg].add(s, id)
		} else if s.leg = noLeg; len(steps) < maxSteps {
			s.leg = int32(len(steps))
			steps = append(steps, step{})
			steps[s.leg].begin(s, id)
		}
	}
	if !onePacket {
		steps = b.followOnePacket(steps, sightings)
	}
	return steps
}

// stepOf returns the index of the step that a sighting belongs to, or -1. Where a capture does not tell interfaces
// apart, the same packet with a lower TTL has been routed: once, that is a step of its own, and after that a loop.
func (b *builder) stepOf(steps []step, s *seen, id uint32) int {
	found, alike := -1, 0
	for i := range steps {
		if st := &steps[i]; st.place == s.place && st.tuple == tupleOf(s.Sighting) && st.Key == s.Key {
			if st.TTL == s.TTL {
				return i
			}
			found, alike = i, alike+1
		}
	}
	if alike == 1 && !s.definite && steps[found].lastPacket == id && s.TTL < steps[found].TTL && s.Time-steps[found].lastTime < attemptGap {
		return -1
	}
	return found
}

func (st *step) begin(s *seen, id uint32) {
	st.Sighting, st.spot, st.tuple, st.hasReference = s.Sighting, s.spot, tupleOf(s.Sighting), true
	st.seen, st.passes, st.badChecksums = 1, 1, int(points(s.badChecksum, 1))
	st.lastPacket, st.lastTime, st.lastTTL = id, s.Time, s.TTL
}

func (st *step) add(s *seen, id uint32) {
	switch {
	case id != st.lastPacket || s.Time-st.lastTime > attemptGap:
		st.seen, st.echoes = st.seen+1, 0
		st.badChecksums += int(points(s.badChecksum, 1))
	case s.TTL < st.lastTTL:
		st.passes++
	case !s.Known.Has(packet.HasTTL) && s.Time > st.lastTime && s.Kind.Class() != capture.UDP:
		// A stream of plain datagrams looks like one packet in such text.
		if st.echoes++; st.echoes >= loopEchoes {
			st.passes = st.echoes
		}
	}
	st.lastPacket, st.lastTime, st.lastTTL = id, s.Time, s.TTL
}

func (st *step) loops() bool { return st.passes > 2 }

// followOnePacket times every step by the same attempt, where it can. A NAT may send each attempt another way; only
// the way of that attempt is kept.
func (b *builder) followOnePacket(steps []step, sightings []seen) []step {
	reference := b.referencePacket(steps, sightings)
	for i := range steps {
		steps[i].hasReference = false
	}
	for i := range sightings {
		if s := &sightings[i]; s.leg != noLeg && !steps[s.leg].hasReference && packetOf(s.Sighting) == reference {
			steps[s.leg].Sighting, steps[s.leg].hasReference = s.Sighting, true
		}
	}
	for i := range steps {
		st := &steps[i]
		if st.hasReference || st.dropped || slices.ContainsFunc(steps, func(o step) bool { return o.hasReference && o.tuple == st.tuple }) ||
			!b.tookAnotherWay(st, steps) {
			continue
		}
		for j := range steps {
			steps[j].dropped = steps[j].dropped || steps[j].tuple == st.tuple
		}
	}
	return slices.DeleteFunc(steps, func(st step) bool { return st.dropped })
}

// tookAnotherWay reports whether a step's host saw the reference packet elsewhere. If that was at the same moment, it
// is the same attempt, which the host gave a new IP id or timestamp.
func (b *builder) tookAnotherWay(st *step, steps []step) (other bool) {
	near := func(x, y int64) bool { return b.taps[st.tap].timed && max(x-y, y-x) < attemptGap }
	for i := range steps {
		if o := &steps[i]; o.hasReference && o.host == st.host {
			if near(o.Time, st.Time) || near(o.Time, st.lastTime) {
				return false
			}
			other = true
		}
	}
	return other
}

// referencePacket picks the attempt that passed the most steps, counting first those that were answered.
func (b *builder) referencePacket(steps []step, sightings []seen) (reference uint32) {
	const mostTried, answeredWeight = 8, maxSteps
	var tried []uint32
	best := 0
	for i := range steps {
		candidate := packetOf(steps[i].Sighting)
		if len(tried) == mostTried || slices.Contains(tried, candidate) {
			continue
		}
		tried = append(tried, candidate)
		var counted [maxSteps]bool
		weight := 0
		for j := range sightings {
			if s := &sightings[j]; s.leg != noLeg && !counted[s.leg] && packetOf(s.Sighting) == candidate {
				counted[s.leg] = true
				weight++
				if b.isAnswered(steps[s.leg].tuple) {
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
	return slices.ContainsFunc(b.answers[:min(len(b.answers), maxCompared)], func(s seen) bool { return tupleOf(s.Sighting) == t.reversed() })
}
