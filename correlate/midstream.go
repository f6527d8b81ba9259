package correlate

import (
	"cmp"
	"slices"

	"synpath/capture"
	"synpath/internal/slab"
)

// A connection that began before the captures has no SYN. If it breaks, the segment that got a reset or was resent in vain
// stands in for one: it has the same sequence number at every hop, and is matched in the same way. Its sender counts as
// the client. Such a connection that works is no flow.

// keyBrokenSegments adds the sightings of those segments to the shards.
func (s *evidenceIndex) keyBrokenSegments(into *[capture.ShardCount]capture.Shard) {
	broken := map[uint32]bool{}
	for _, log := range s.Sightings.Segments {
		if s.seemsBroken(&log[0]) {
			broken[log[0].Key] = true
		}
	}
	if len(broken) == 0 {
		return
	}
	var sightings []capture.Sighting
	byEnds, pairs := map[capture.StreamKey][]*capture.Sighting{}, newBitset(64*len(broken))
	for _, log := range s.Sightings.Segments {
		if first := &log[0]; broken[first.Key] {
			key, _ := capture.StreamKeyOf(0, first.Source(), first.Destination())
			sightings, byEnds[key] = append(sightings, log...), append(byEnds[key], first)
			pairs.add(pairHash(first.Src, first.Dst))
		}
	}
	// Where a SYN was captured, the connection's own flow tells what became of it.
	for i := range s.Sightings.Shards {
		for syn := range slab.All(s.Sightings.Shards[i].Chunks) {
			if syn.Kind != capture.KindOf(capture.TCP, capture.Request) || !pairs.has(pairHash(syn.Src, syn.Dst)) {
				continue
			}
			key, _ := capture.StreamKeyOf(0, syn.Source(), syn.Destination())
			for _, segment := range byEnds[key] {
				if s.points[syn.Point].host != s.points[segment.Point].host || syn.Time <= segment.Time {
					delete(broken, segment.Key)
				}
			}
		}
	}
	slices.SortStableFunc(sightings, func(a, b capture.Sighting) int { return cmp.Compare(a.Time, b.Time) })
	for _, sighting := range sightings {
		if broken[sighting.Key] {
			into[capture.ShardOf(sighting.Key)].Add(sighting)
		}
	}
}

// seemsBroken reports whether a segment was resent in vain, or got nothing but a reset.
func (s *evidenceIndex) seemsBroken(segment *capture.Sighting) bool {
	at := &s.points[segment.Point]
	key, side := capture.StreamKeyOf(at.tap, segment.Source(), segment.Destination())
	stream := s.streams.At(key, segment.Time)
	sent, back := &stream.Sides[side], &stream.Sides[1-side]
	if isStuck(sent, back) && sent.ResentSeq == segment.Key {
		return back.Seen || s.taps[at.tap].twoWay && !s.taps[at.tap].oneWayFilter
	}
	unanswered := !back.Seen || !back.SentFIN && stream.Pause.End == segment.Time && stream.PauseUnanswered()
	answersIt := func(r *capture.ResetSighting) bool {
		wait := r.Time - segment.Time
		return s.points[r.Point].tap == at.tap && r.Src == segment.Destination() && wait >= 0 && wait < minSilence
	}
	return unanswered && !sent.SentFIN && slices.ContainsFunc(s.resetsByEnds.of(tupleOf(segment)), answersIt)
}

// decideMidStream reports whether the connection did break, now that all its hops are known.
func (b *builder) decideMidStream() bool {
	f := &b.flow
	f.Outcome, f.Reply, b.reply = OK, NoReplySeen, b.reply[:0]
	if b.findStallFrom(false) {
		f.Outcome = Stalled
	}
	b.followConnection()
	return f.Failed()
}
