package correlate

import (
	"cmp"
	"slices"
	"sort"

	"synpath/capture"
)

// A firewall that scrubs packets, or text that omits fields, may leave too little for two legs to be linked. The flow then
// comes out in two parts. Once the clocks are known, flows are searched for pairs where one ends and the other begins.

// partialFlow is a flow that may be only a part of a request's way.
type partialFlow struct {
	ref         flowRef
	entry, exit flowEdge
	hosts       uint64 // a bit for each host that saw it, modulo 64
	serverSeq   uint32
	outcome     Outcome
	reply       ReplyKind
}

// flowEdge is what the first or the last place saw of a request. Its Sighting is the earliest attempt.
type flowEdge struct {
	placedSighting
	last     *capture.Sighting
	attempts int
	replied  *capture.Sighting // the first reply on that host, or nil
}

// appendPartial adds the flow that has just been built, both ways round if its order is a guess.
func (b *builder) appendPartial(partials []partialFlow, ref flowRef) []partialFlow {
	h := partialFlow{ref: ref, outcome: b.flow.Outcome, reply: b.flow.Reply}
	h.entry, h.exit = b.edgeAt(&b.request[0]), b.edgeAt(&b.request[len(b.request)-1])
	for i := range b.request {
		h.hosts |= hostBit(b.request[i].host)
	}
	if b.flow.Proto == TCP && len(b.answers) > 0 {
		h.serverSeq = b.answers[0].Serial
	}
	if partials = append(partials, h); b.flow.Guessed {
		h.entry, h.exit = h.exit, h.entry
		partials = append(partials, h)
	}
	return partials
}

func hostBit(host uint32) uint64 { return 1 << (host % 64) }

func (b *builder) edgeAt(st *pendingHop) flowEdge {
	e := flowEdge{attempts: st.attempts}
	for _, s := range b.requests {
		if s.place == st.place && tupleOf(s.Sighting) == st.tuple {
			if e.last = s.Sighting; e.Sighting == nil {
				e.placedSighting = s
			}
		}
	}
	replies := b.replies()
	if i := slices.IndexFunc(replies, func(s placedSighting) bool { return s.host == st.host }); i >= 0 {
		e.replied = replies[i].Sighting
	}
	return e
}

// joinKeys returns hashes of what two parts may have in common, at one part's end.
func (s *evidenceIndex) joinKeys(into []uint64, h *partialFlow, e *flowEdge) []uint64 {
	host := uint64(e.host) + 1
	key := uint64(e.Key)
	for i, value := range [...]uint64{
		uint64(e.Dst)<<16 | uint64(e.DstPort), uint64(e.Src)<<16 | uint64(e.SrcPort),
		key, uint64(e.Stamp), uint64(h.serverSeq), host,
	} {
		if value == 0 {
			continue
		}
		hash := mix(mix(uint64(e.Kind), uint64(i)<<8), value)
		if e.Kind.Class() == capture.DNS {
			hash = mix(hash, key)
		}
		into = append(into, hash)
	}
	return into
}

// entryRecord lists a second part under one of its join keys.
type entryRecord struct {
	key  uint64
	host uint32
	time int64
	*partialFlow
}

func (a entryRecord) compare(b entryRecord) int {
	return cmp.Or(cmp.Compare(a.key, b.key), cmp.Compare(a.host, b.host), cmp.Compare(a.time, b.time))
}

func (s *evidenceIndex) indexEntries(partials []partialFlow) (all []entryRecord) {
	var keys []uint64
	for i := range partials {
		h := &partials[i]
		if !h.outcome.Failed() && !h.entry.dir.Received() && isJustSent(h.entry.Sighting) {
			continue
		}
		keys = s.joinKeys(keys[:0], h, &h.entry)
		for _, key := range keys {
			all = append(all, entryRecord{key, h.entry.host, h.entry.Time, h})
		}
	}
	slices.SortFunc(all, func(a, b entryRecord) int {
		return cmp.Or(a.compare(b), comparePartialFlows(a.partialFlow, b.partialFlow))
	})
	return all
}

// comparePartialFlows is an order that does not depend on how the files were read.
func comparePartialFlows(a, b *partialFlow) int {
	x, y := &a.entry, &b.entry
	return cmp.Or(cmp.Compare(x.host, y.host), cmp.Compare(x.Time, y.Time), cmp.Compare(x.Key, y.Key),
		cmp.Compare(x.SrcPort, y.SrcPort))
}

// eachCandidate visits the parts that share a join key with the first: on each host, those nearest in time.
func (r *Result) eachCandidate(first *partialFlow, entries []entryRecord, visit func(second *partialFlow)) {
	const nearest = 4
	var room [8]uint64
	for _, key := range r.joinKeys(room[:0], first, &first.exit) {
		start := sort.Search(len(entries), func(i int) bool { return entries[i].key >= key })
		for rest := entries[start:]; len(rest) > 0 && rest[0].key == key; {
			host := rest[0].host
			offset, _, _ := offsetBetween(r.Clocks, first.exit.host, host)
			size := sort.Search(len(rest), func(i int) bool { return rest[i].key != key || rest[i].host != host })
			at := sort.Search(size, func(i int) bool { return rest[i].time >= first.exit.Time+int64(offset) })
			for _, o := range rest[max(at-nearest, 0):min(at+nearest, size)] {
				visit(o.partialFlow)
			}
			rest = rest[size:]
		}
	}
}

// bestMatch is the best match so far for one end of a flow.
type bestMatch struct {
	*partialFlow
	strength matchStrength
	tied     bool
}

func (s bestMatch) consider(h *partialFlow, k matchStrength) bestMatch {
	if k > s.strength {
		return bestMatch{partialFlow: h, strength: k}
	}
	s.tied = s.tied || k == s.strength && h.ref != s.ref
	return s
}

// joinUniqueMatches joins the parts that are each other's only match, and reports whether there were any. Where a failed
// flow's match is in doubt, it notes that in r.lookalikes.
func (r *Result) joinUniqueMatches(partials []partialFlow) (joined bool) {
	r.lookalikes = nil
	entries := r.indexEntries(partials)
	if len(entries) == 0 {
		return false
	}
	next, previous := map[flowRef]bestMatch{}, map[flowRef]bestMatch{}
	var firsts []*partialFlow
	for i := range partials {
		first := &partials[i]
		r.eachCandidate(first, entries, func(second *partialFlow) {
			if k := r.strengthOf(first, second); k != unrelated {
				firsts = append(firsts, first)
				next[first.ref] = next[first.ref].consider(second, k)
				previous[second.ref] = previous[second.ref].consider(first, k)
			}
		})
	}
	firsts = slices.Compact(firsts)
	slices.SortStableFunc(firsts, comparePartialFlows)
	for _, first := range firsts {
		second := next[first.ref]
		if back := previous[second.ref]; second.strength <= possible || second.tied || back.tied || back.ref != first.ref {
			r.noteLookalikes(first, second.partialFlow)
		} else if r.join(first.ref, second.ref) {
			joined = true
		}
	}
	return joined
}

// noteLookalikes marks the part whose failure would be put in the wrong place, if the two were one.
func (r *Result) noteLookalikes(first, second *partialFlow) {
	doubted, other := first, &second.entry
	switch {
	case first.reply == Answer && second.outcome == ReplyLost:
		doubted, other = second, &first.exit
	case first.reply == Answer || !first.outcome.Failed():
		return
	}
	if r.lookalikes == nil {
		r.lookalikes = map[flowRef]placedSighting{}
	}
	r.lookalikes[doubted.ref] = other.placedSighting
}
