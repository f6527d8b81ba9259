package correlate

import (
	"cmp"
	"slices"

	"synpath/capture/packet"
)

// linkLegs joins the legs that carried the same packet. A large group of requests, such as a scan that uses one sequence
// number throughout, is first divided by what a NAT leaves alone, so that the work stays linear.
func (m *matcher) linkLegs() {
	if len(m.requests) <= maxCompared {
		m.linkAmong(m.requests)
		return
	}
	allHaveID := !slices.ContainsFunc(m.requests, func(s *placedSighting) bool { return !s.Known.Has(packet.HasID) })
	fingerprint := func(s *placedSighting) uint64 {
		hash := mix(uint64(s.Stamp), uint64(s.Serial)<<32)
		if allHaveID {
			return mix(hash, uint64(s.ID))
		}
		return hash
	}
	eachAlike(m.requests, fingerprint, func(alike []*placedSighting) {
		if m.linkIfFew(alike) {
			return
		}
		link := func(sameEnd []*placedSighting) { m.linkIfFew(sameEnd) }
		m.eachWithOneEnd(alike, func(t tuple) uint64 { return uint64(t.dst)<<16 | uint64(t.dstPort) }, link)
		m.eachWithOneEnd(alike, func(t tuple) uint64 { return uint64(t.src)<<16 | uint64(t.srcPort) }, link)
	})
}

// linkIfFew links a large group if it is small enough without its repeats, and reports whether it was.
func (m *matcher) linkIfFew(requests []*placedSighting) bool {
	if len(requests) <= maxCompared {
		m.linkAmong(requests)
		return true
	}
	kept := make([]*placedSighting, 0, maxCompared)
	for _, s := range requests {
		if slices.ContainsFunc(kept, func(o *placedSighting) bool { return o.owner == s.owner && o.place == s.place }) {
			continue
		}
		if len(kept) == maxCompared {
			return false
		}
		kept = append(kept, s)
	}
	m.linkAmong(kept)
	return true
}

// eachWithOneEnd is eachAlike for one end of the requests. It spares sorting those whose leg has that end to itself.
func (m *matcher) eachWithOneEnd(requests []*placedSighting, end func(tuple) uint64, visit func([]*placedSighting)) {
	value := func(s *placedSighting) uint64 { return mix(end(tupleOf(s.Sighting)), 0) }
	if len(requests) >= len(m.legs) {
		ends := newRepeats(len(m.legs))
		for i := range m.legs {
			ends.add(mix(end(m.legs[i].tuple), 0))
		}
		if isAlone := func(s *placedSighting) bool { return !ends.twice.has(value(s)) }; slices.ContainsFunc(requests, isAlone) {
			requests = slices.DeleteFunc(slices.Clone(requests), isAlone)
		}
	}
	eachAlike(requests, value, visit)
}

// eachAlike visits each set of requests that have the same value and lie on more than one leg.
func eachAlike(requests []*placedSighting, value func(*placedSighting) uint64, visit func([]*placedSighting)) {
	visitMixed := func(alike []*placedSighting) {
		if slices.ContainsFunc(alike, func(s *placedSighting) bool { return s.owner != alike[0].owner }) {
			visit(alike)
		}
	}
	if !slices.ContainsFunc(requests, func(s *placedSighting) bool { return value(s) != value(requests[0]) }) {
		visitMixed(requests)
		return
	}
	type valued struct {
		value uint64
		index int
	}
	sorted := make([]valued, len(requests))
	for i, s := range requests {
		sorted[i] = valued{value(s), i}
	}
	slices.SortFunc(sorted, func(a, b valued) int {
		if a.value != b.value {
			return cmp.Compare(a.value, b.value)
		}
		return a.index - b.index
	})
	var alike []*placedSighting
	for i, each := range sorted {
		alike = append(alike, requests[each.index])
		if i+1 == len(sorted) || sorted[i+1].value != each.value {
			visitMixed(alike)
			alike = alike[:0]
		}
	}
}
