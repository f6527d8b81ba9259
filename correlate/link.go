package correlate

import (
	"cmp"
	"net/netip"
	"slices"

	"synpath/capture"
	"synpath/capture/packet"
	"synpath/internal/slab"
)

// maxCompared is the most requests that are compared each with each. It is the width of the masks in linkAmong.
const maxCompared = 64

// link proposes that two requests, by their index among those compared, are the same packet.
type link struct {
	a, b  uint8
	score int8
}

// linkLegs joins the legs that carried the same packet. A crowd of requests, such as a scan that uses one sequence
// number throughout, is first divided by what a NAT leaves alone, so that the work stays linear.
func (m *matcher) linkLegs() {
	if len(m.requests) <= maxCompared {
		m.linkAmong(m.requests)
		return
	}
	allHaveID := !slices.ContainsFunc(m.requests, func(s *seen) bool { return !s.Known.Has(packet.HasID) })
	fingerprint := func(s *seen) uint64 {
		hash := mix(uint64(s.Stamp), uint64(s.Serial)<<32)
		if allHaveID {
			return mix(hash, uint64(s.ID))
		}
		return hash
	}
	eachAlike(m.requests, fingerprint, func(alike []*seen) {
		if len(alike) > maxCompared {
			alike = oncePerLegAndPlace(alike)
		}
		if len(alike) <= maxCompared {
			m.linkAmong(alike)
			return
		}
		eachAlike(alike, func(s *seen) uint64 { return uint64(s.Dst)<<16 | uint64(s.DstPort) }, m.linkAmong)
		eachAlike(alike, func(s *seen) uint64 { return uint64(s.Src)<<16 | uint64(s.SrcPort) }, m.linkAmong)
	})
}

// eachAlike visits each set of requests that have the same value and lie on more than one leg.
func eachAlike(requests []*seen, value func(*seen) uint64, visit func([]*seen)) {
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
	var alike []*seen
	for i, each := range sorted {
		alike = append(slab.Grow(alike), requests[each.index])
		if i+1 < len(sorted) && sorted[i+1].value == each.value {
			continue
		}
		if slices.ContainsFunc(alike, func(s *seen) bool { return s.leg != alike[0].leg }) {
			visit(alike)
		}
		alike = alike[:0]
	}
}

func oncePerLegAndPlace(requests []*seen) (kept []*seen) {
	had := map[uint64]bool{}
	for _, s := range requests {
		if key := uint64(s.leg)<<32 | uint64(s.place); !had[key] {
			had[key], kept = true, append(kept, s)
		}
	}
	return kept
}

// linkAmong joins legs, the best agreement first, but never two that one place saw side by side as separate packets.
func (m *matcher) linkAmong(requests []*seen) {
	if len(requests) > maxCompared {
		return
	}
	var rivals [maxCompared]uint64
	crowded := len(m.legs) > manyLegs
	m.links = m.links[:0]
	for i, a := range requests {
		for j, b := range requests[:i] {
			switch {
			case a.leg == b.leg:
			case !sideBySide(a, b):
				m.links = append(m.links, link{a: uint8(i), b: uint8(j)})
			case a.ID == b.ID && a.Stamp == b.Stamp && a.Serial == b.Serial:
				rivals[i], rivals[j], crowded = rivals[i]|1<<j, rivals[j]|1<<i, true
			default:
				crowded = true
			}
		}
	}
	agreed := m.links[:0]
	for _, l := range m.links {
		if l.score = m.agreement(requests[l.a], requests[l.b], crowded); l.score >= enoughAgreement {
			agreed = append(agreed, l)
		}
	}
	if crowded {
		slices.SortStableFunc(agreed, func(a, b link) int { return int(b.score - a.score) })
	}
	for _, l := range agreed {
		a, b := m.flowOf(requests[l.a].leg), m.flowOf(requests[l.b].leg)
		if a != b && (!crowded || !m.areRivals(requests, &rivals, a, b)) {
			m.legs[max(a, b)].flow = min(a, b)
		}
	}
}

func (m *matcher) areRivals(requests []*seen, rivals *[maxCompared]uint64, flowA, flowB int32) bool {
	var rivalsOfA, membersOfB uint64
	for i, s := range requests {
		switch m.flowOf(s.leg) {
		case flowA:
			rivalsOfA |= rivals[i]
		case flowB:
			membersOfB |= 1 << i
		}
	}
	return rivalsOfA&membersOfB != 0
}

// sideBySide reports whether two requests passed the very same place, so that neither is the other translated.
func sideBySide(a, b *seen) bool {
	if a.place != b.place || a.TTL != b.TTL {
		return false
	}
	portScan := a.Source() == b.Source() && a.Dst == b.Dst
	if a.definite || portScan || a.Kind.Class() != capture.TCP && !a.Known.Has(packet.HasID) && looksAskedTwice(a, b) {
		return true
	}
	p, q := a.point, b.point
	return p.DstMAC != (packet.MAC{}) && (p.DstMAC == q.DstMAC || p.SrcMAC == q.SrcMAC)
}

// looksAskedTwice reports whether two queries or pings differ as a client's own do, and no NAT's would: they are from two
// of its ports, or for two public addresses, or two neighbours.
func looksAskedTwice(a, b *seen) bool {
	const subnetBits = 24
	if a.Src != b.Src || a.Dst == b.Dst {
		return a.Src == b.Src
	}
	x, y := a.Dst.IP(), b.Dst.IP()
	if !x.Is4() || !y.Is4() {
		return false
	}
	return !x.IsPrivate() && !y.IsPrivate() && !sharedRange.Contains(x) && !sharedRange.Contains(y) || netip.PrefixFrom(x, subnetBits).Contains(y)
}

// sharedRange is carriers' own, and some clusters take their pods' and Services' addresses from it.
var sharedRange = netip.MustParsePrefix("100.64.0.0/10")
