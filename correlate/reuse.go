package correlate

import (
	"cmp"
	"slices"

	"synpath/capture"
)

// A small device that restarts, or a tool with fixed numbers, sends a new request with the same number, addresses and
// ports as an old one. Taken for more attempts of one flow, a request that worked would hide one that failed.

const (
	// longestBackoff is more than any system waits before it repeats a SYN or a query.
	longestBackoff = 130e9
	// firstBackoff is more than a SYN's first wait, which is 1 s, or 3 s on old systems.
	firstBackoff = 3.5e9
	// backoffGrowth allows for a wait that doubles, and for an attempt that the capture missed.
	backoffGrowth = 8
)

// requestUse is what one host saw of one use of a request.
type requestUse struct {
	sightings []placedSighting
	answered  bool
}

// splitReuses divides the shard's flows from the given one on, where they hold several uses of one request.
func (m *matcher) splitReuses(sh *shard, first int) {
	start := sh.start(uint32(first))
	ends := slices.Clone(sh.ends[first:])
	sh.ends = sh.ends[:first]
	var flow []placedSighting
	for _, end := range ends {
		if flow = sh.appendPositions(flow[:0], m.points, sh.order[start:end]); !mayHoldReuses(flow) {
			start, sh.ends = end, append(sh.ends, end)
			continue
		}
		for _, use := range m.uses(flow) {
			for _, s := range use {
				sh.order[start] = s.position
				start++
			}
			sh.ends = append(sh.ends, start)
		}
	}
}

// mayHoldReuses is a quick test: some host saw the sightings over a longer time than a first backoff.
func mayHoldReuses(sightings []placedSighting) bool {
	if class := sightings[0].Kind.Class(); class != capture.TCP && class != capture.DNS {
		return false
	}
	for i, first := 1, 0; i < len(sightings); i++ {
		if sightings[i].host != sightings[first].host {
			first = i
		} else if sightings[i].Time-sightings[first].Time > firstBackoff {
			return true
		}
	}
	return false
}

// uses returns a flow's sightings use by use. The host that saw the most uses numbers them.
func (m *matcher) uses(flow []placedSighting) [][]placedSighting {
	var byHost [][]placedSighting
	var most []requestUse
	for rest := flow; len(rest) > 0; {
		size := 1
		for size < len(rest) && rest[size].host == rest[0].host {
			size++
		}
		if uses := m.usesOnHost(rest[:size], false); len(uses) > len(most) {
			most = uses
		}
		byHost, rest = append(byHost, rest[:size]), rest[size:]
	}
	if len(most) == 1 {
		return [][]placedSighting{flow}
	}
	all := make([][]placedSighting, len(most))
	for _, sightings := range byHost {
		uses := m.usesOnHost(sightings, false)
		numbered := len(uses) == len(most)
		if !numbered {
			uses = m.usesOnHost(sightings, true)
		}
		for i, use := range uses {
			if !numbered {
				i = likeliestUse(use, most)
			}
			all[i] = append(all[i], use.sightings...)
		}
	}
	return all
}

// usesOnHost divides one host's sightings where a gap is no backoff. If another host has shown that the request was used
// again, any long gap will do.
func (m *matcher) usesOnHost(sightings []placedSighting, reused bool) []requestUse {
	var uses []requestUse
	var previous *placedSighting
	start, answered, lastGap := 0, false, int64(0)
	lastAnswer := -1
	for i := range sightings {
		if sightings[i].Kind.Role() == capture.Answer {
			lastAnswer = i
		}
	}
	for i := range sightings {
		s := &sightings[i]
		if s.Kind.Role() != capture.Request {
			answered = answered || s.Kind.Role() == capture.Answer
			continue
		}
		if previous != nil && s.Time-previous.Time > attemptGap {
			gap := s.Time - previous.Time
			tooLate := gap > longestBackoff || lastGap > 0 && gap > backoffGrowth*lastGap+firstBackoff
			// A server whose answer was lost would answer again.
			afterSuccess := answered && gap > 2*lastGap+firstBackoff && (i > lastAnswer || m.connectedBetween(previous, s))
			if lastGap = gap; tooLate || afterSuccess || reused && gap > firstBackoff {
				uses = append(uses, requestUse{sightings[start:i], answered})
				start, answered, lastGap = i, false, 0
			}
		}
		previous = s
	}
	return append(uses, requestUse{sightings[start:], answered})
}

// connectedBetween reports whether a connection's later segments began between two of its SYNs.
func (m *matcher) connectedBetween(earlier, later *placedSighting) bool {
	key, side := capture.StreamKeyOf(later.tap, later.Source(), later.Destination())
	stream := m.streams.After(key, earlier.Time)
	return stream != nil && stream.Sides[side].Seen && stream.First < later.Time
}

// likeliestUse picks the use that has the same packet, else the same fate, and among those the nearest in time.
func likeliestUse(use requestUse, among []requestUse) (best int) {
	first := use.sightings[0]
	rank := func(other requestUse) (score int8, gap int64) {
		o := other.sightings[0]
		samePacket := packetID(first.Sighting) != 0 && packetID(first.Sighting) == packetID(o.Sighting)
		return scoreIf(samePacket, 2) + scoreIf(use.answered == other.answered, 1), max(first.Time-o.Time, o.Time-first.Time)
	}
	for i := range among[:min(len(among), maxCompared)] {
		score, gap := rank(among[i])
		if bestScore, bestGap := rank(among[best]); cmp.Or(cmp.Compare(score, bestScore), cmp.Compare(bestGap, gap)) > 0 {
			best = i
		}
	}
	return best
}
