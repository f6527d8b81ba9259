package correlate

import (
	"cmp"
	"slices"

	"synpath/capture"
	"synpath/capture/packet"
)

// A firewall that scrubs packets, or text that omits fields, may leave too little for two legs to be linked. The flow then
// comes out as two halves. They are sought among whole flows, once the clocks are known: one ends where the other begins.

// half is a flow that may be only a part of a request's way.
type half struct {
	ref         runRef
	entry, exit end
	hosts       uint64 // a bit for each host that saw it, modulo 64
	serverSeq   uint32
	outcome     Outcome
	reply       ReplyKind
}

// end is what the first or the last place saw of a request. Its Sighting is the earliest attempt.
type end struct {
	seen
	last     *capture.Sighting
	attempts int
	replied  *capture.Sighting // the first reply on that host, or nil
}

// mostHalves bounds the work for one shard of a large capture. Among so many, no match would be the only one.
const mostHalves = 512

// mayBeHalf passes over the bulk of a large capture: a flow that worked at once makes no false finding if it stays split.
// A query without an IP id is linked across a NAT in no other way.
func (b *builder) mayBeHalf() bool {
	f := &b.flow
	return !b.large || f.Outcome != OK || f.Attempts > 1 || f.question != 0 && b.request[0].ID == 0
}

// appendHalves adds the flow that has just been built, both ways round if its order is a guess.
func (b *builder) appendHalves(halves []half, ref runRef) []half {
	h := half{ref: ref, entry: b.endAt(&b.request[0]), exit: b.endAt(&b.request[len(b.request)-1]), outcome: b.flow.Outcome, reply: b.flow.Reply}
	for i := range b.request {
		h.hosts |= hostBit(b.request[i].host)
	}
	if b.flow.Proto == TCP && len(b.answers) > 0 {
		h.serverSeq = b.answers[0].Serial
	}
	if halves = append(halves, h); b.flow.Guessed {
		h.entry, h.exit = h.exit, h.entry
		halves = append(halves, h)
	}
	return halves
}

func hostBit(host uint32) uint64 { return 1 << (host % 64) }

func (b *builder) endAt(st *step) end {
	e := end{attempts: st.seen}
	for _, s := range b.requests {
		if s.place == st.place && tupleOf(s.Sighting) == st.tuple {
			if e.last = s.Sighting; e.Sighting == nil {
				e.seen = s
			}
		}
	}
	replies := b.replies()
	if i := slices.IndexFunc(replies, func(s seen) bool { return s.host == st.host }); i >= 0 {
		e.replied = replies[i].Sighting
	}
	return e
}

// clues returns hashes of what two halves may have in common, at one half's end.
func (s *scene) clues(into []uint64, h *half, e *end) []uint64 {
	host := uint64(e.host) + 1
	if s.large {
		host = 0
	}
	key := uint64(e.Key)
	for i, value := range [...]uint64{
		uint64(e.Dst)<<16 | uint64(e.DstPort), uint64(e.Src)<<16 | uint64(e.SrcPort), key, uint64(e.Stamp), uint64(h.serverSeq), host,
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

// opening lists a second half under one of its clues.
type opening struct {
	clue uint64
	host uint32
	time int64
	*half
}

func (a opening) compare(b opening) int {
	return cmp.Or(cmp.Compare(a.clue, b.clue), cmp.Compare(a.host, b.host), cmp.Compare(a.time, b.time))
}

func (s *scene) openings(halves []half) (all []opening) {
	var clues []uint64
	for i := range halves {
		h := &halves[i]
		if s.large && !h.entry.dir.Received() && h.entry.Known.Has(packet.HasTTL) && slices.Contains([]uint8{64, 128, 255}, h.entry.TTL) {
			continue // it has only just been sent
		}
		clues = s.clues(clues[:0], h, &h.entry)
		for _, clue := range clues {
			all = append(all, opening{clue, h.entry.host, h.entry.Time, h})
		}
	}
	slices.SortFunc(all, func(a, b opening) int { return cmp.Or(a.compare(b), compareHalves(a.half, b.half)) })
	return all
}

// compareHalves is an order that does not depend on how the files were read.
func compareHalves(a, b *half) int {
	x, y := &a.entry, &b.entry
	return cmp.Or(cmp.Compare(x.host, y.host), cmp.Compare(x.Time, y.Time), cmp.Compare(x.Key, y.Key), cmp.Compare(x.SrcPort, y.SrcPort))
}

// eachCandidate visits the halves that share a clue with the first: on each host, those nearest in time.
func (r *Result) eachCandidate(first *half, openings []opening, visit func(second *half)) {
	const nearest = 4
	var room [8]uint64
	for _, clue := range r.clues(room[:0], first, &first.exit) {
		start, _ := slices.BinarySearchFunc(openings, opening{clue: clue}, func(a, b opening) int { return cmp.Compare(a.clue, b.clue) })
		for rest := openings[start:]; len(rest) > 0 && rest[0].clue == clue; {
			host := rest[0].host
			offset, _, _ := offsetBetween(r.Clocks, first.exit.host, host)
			size, _ := slices.BinarySearchFunc(rest, opening{clue: clue, host: host + 1, time: -1 << 63}, opening.compare)
			at, _ := slices.BinarySearchFunc(rest[:size], opening{clue: clue, host: host, time: first.exit.Time + int64(offset)}, opening.compare)
			for _, o := range rest[max(at-nearest, 0):min(at+nearest, size)] {
				visit(o.half)
			}
			rest = rest[size:]
		}
	}
}

// suitor is the best match so far for one end of a flow.
type suitor struct {
	*half
	kinship kinship
	tied    bool
}

func (s suitor) or(h *half, k kinship) suitor {
	if k > s.kinship {
		return suitor{half: h, kinship: k}
	}
	s.tied = s.tied || k == s.kinship && h.ref != s.ref
	return s
}

// joinHalves joins the halves that are each other's only match, and reports whether there were any. Where a failed flow's
// match is in doubt, it notes that in r.lookalikes.
func (r *Result) joinHalves(halves []half) (joined bool) {
	r.lookalikes = nil
	openings := r.openings(halves)
	if len(openings) == 0 {
		return false
	}
	next, previous := map[runRef]suitor{}, map[runRef]suitor{}
	var firsts []*half
	for i := range halves {
		first := &halves[i]
		r.eachCandidate(first, openings, func(second *half) {
			if k := r.kinshipOf(first, second); k != unrelated {
				firsts = append(firsts, first)
				next[first.ref], previous[second.ref] = next[first.ref].or(second, k), previous[second.ref].or(first, k)
			}
		})
	}
	firsts = slices.Compact(firsts)
	slices.SortStableFunc(firsts, compareHalves)
	for _, first := range firsts {
		second := next[first.ref]
		if back := previous[second.ref]; second.kinship <= possible || second.tied || back.tied || back.ref != first.ref {
			r.noteLookalikes(first, second.half)
		} else if r.join(first.ref, second.ref) {
			joined = true
		}
	}
	return joined
}

// noteLookalikes marks the half whose failure would be put in the wrong place, if the two were one.
func (r *Result) noteLookalikes(first, second *half) {
	doubted, other := first, &second.entry
	switch {
	case first.reply == Answer && second.outcome == ReplyLost:
		doubted, other = second, &first.exit
	case first.reply == Answer || !first.outcome.Failed():
		return
	}
	if r.lookalikes == nil {
		r.lookalikes = map[runRef]seen{}
	}
	r.lookalikes[doubted.ref] = other.seen
}
