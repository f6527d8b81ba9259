package correlate

import (
	"slices"

	"synpath/capture"
	"synpath/capture/packet"
	"synpath/internal/slab"
)

// Comparing flows in pairs is too slow for all of a large capture. So a flow is compared only if few others share what a
// join would rest on. Among many, no match would be the only one.
const (
	// maxHealthySharers is the most flows that may share a number or an end with one that worked at once.
	maxHealthySharers = 16
	// maxTroubledSharers is the most failed or repeated flows to or from one address. More are a flood or a scan.
	maxTroubledSharers = 8192
)

// joinable is a flow that may be the first or the second part of a longer one.
type joinable struct {
	ref                     flowRef
	src, dst                capture.Addr
	first, second, troubled bool
}

// noteJoinable lists the flow that has just been built, unless it worked and was seen from its client to its server.
func (c *flowCounter) noteJoinable(ref flowRef) {
	f, entry := &c.flow, &c.request[0]
	troubled := f.Outcome != OK || f.Attempts > 1
	first := troubled || !c.isAnsweredAtExit()
	if second := troubled || !isJustSent(entry.Sighting); first || second {
		c.joinable = append(slab.Grow(c.joinable), joinable{ref, entry.Src, entry.Dst, first, second, troubled})
	}
}

// isAnsweredAtExit reports whether the reply seems to be made where the request was last seen.
func (b *builder) isAnsweredAtExit() bool {
	const kernelAnswer = 5e6 // nanoseconds, on a busy server
	return len(b.reply) > 0 && isJustSent(b.reply[0].Sighting) && b.reply[0].Time-b.request[len(b.request)-1].Time < kernelAnswer
}

// isJustSent reports whether a packet still has a TTL that systems start with.
func isJustSent(s *capture.Sighting) bool {
	return s.Known.Has(packet.HasTTL) && (s.TTL == 64 || s.TTL == 128 || s.TTL == 255)
}

// partialFlows builds the flows that are worth comparing.
func (r *Result) partialFlows(counters []*flowCounter) (partials []partialFlow) {
	var flows []joinable
	for _, c := range counters {
		flows = append(flows, c.joinable...)
	}
	flows = withoutFloods(flows, func(j joinable) capture.Addr { return j.dst })
	flows = withoutFloods(flows, func(j joinable) capture.Addr { return j.src })
	paired, b := r.withFewSharers(flows), &builder{Result: r}
	for _, j := range flows {
		if j.troubled || paired[j.ref] {
			b.build(j.ref)
			partials = b.appendPartial(partials, j.ref)
		}
	}
	return partials
}

func withoutFloods(flows []joinable, addr func(joinable) capture.Addr) []joinable {
	counts := map[capture.Addr]int{}
	for _, j := range flows {
		if j.troubled {
			counts[addr(j)]++
		}
	}
	return slices.DeleteFunc(flows, func(j joinable) bool { return j.troubled && counts[addr(j)] > maxTroubledSharers })
}

// withFewSharers returns the flows that have a number or an end in common with a few others.
func (r *Result) withFewSharers(flows []joinable) map[flowRef]bool {
	firsts, seconds, healthy := 0, 0, false
	for _, j := range flows {
		firsts, seconds, healthy = firsts+int(scoreIf(j.first, 1)), seconds+int(scoreIf(j.second, 1)), healthy || !j.troubled
	}
	if !healthy || min(firsts, seconds) == 0 {
		return nil
	}
	// A pair has a flow of each role, so only the keys of the rarer role matter.
	var sightings []placedSighting
	var keys []uint64
	keysOf := func(ref flowRef) []uint64 {
		sightings = r.appendSightings(sightings[:0], ref)
		keys = appendSharedKeys(keys[:0], sightings)
		return keys
	}
	wanted := newBitset(128 * min(firsts, seconds))
	for _, j := range flows {
		if j.first && firsts <= seconds || j.second && firsts > seconds {
			for _, key := range keysOf(j.ref) {
				wanted.add(key)
			}
		}
	}
	var prints []fingerprint
	for _, j := range flows {
		for _, key := range keysOf(j.ref) {
			if wanted.has(key) {
				prints = append(prints, fingerprint{key, j.ref})
			}
		}
	}
	paired := map[flowRef]bool{}
	for _, refs := range sharers([][]fingerprint{prints}, maxHealthySharers) {
		for _, ref := range refs {
			paired[ref] = true
		}
	}
	return paired
}

// appendSharedKeys adds, once each, hashes of what a flow may have in common with its other part.
func appendSharedKeys(keys []uint64, sightings []placedSighting) []uint64 {
	add := func(s *placedSighting, field, value uint64) {
		if key := mix(mix(uint64(s.Kind), field<<8), value); value != 0 && !slices.Contains(keys, key) {
			keys = append(keys, key)
		}
	}
	for i := range sightings[:min(len(sightings), maxCompared)] {
		switch s := &sightings[i]; {
		case s.Kind == capture.KindOf(capture.DNS, capture.Request):
			add(s, 0, uint64(s.Key)<<32|uint64(s.Stamp))
		case s.Kind.Role() == capture.Request:
			add(s, 1, uint64(s.Dst)<<16|uint64(s.DstPort))
			add(s, 2, uint64(s.Src)<<16|uint64(s.SrcPort))
			add(s, 3, uint64(s.Stamp))
		case s.Kind == capture.KindOf(capture.TCP, capture.Answer):
			add(s, 4, uint64(s.Serial))
		}
	}
	return keys
}
