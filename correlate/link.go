package correlate

import (
	"slices"
	"time"

	"synpath/capture"
	"synpath/capture/packet"
	"synpath/internal/netfacts"
)

// maxCompared is the most requests that are compared each with each. It is the width of the masks in linkAmong.
const maxCompared = 64

// link proposes that two requests, by their index among those compared, are the same packet.
type link struct {
	a, b  uint8
	score int8
}

// linkAmong joins legs, the best score first. It never joins two that one place saw as separate packets.
func (m *matcher) linkAmong(requests []*placedSighting) {
	var conflicts [maxCompared]uint64
	ambiguous := len(m.legs) > manyLegs
	m.links = m.links[:0]
	for i, a := range requests {
		for j, b := range requests[:i] {
			switch {
			case a.owner == b.owner:
			case !sideBySide(a, b) && !m.passSeparately(a, b, requests) && !m.answeredSeparately(a, b):
				m.links = append(m.links, link{a: uint8(i), b: uint8(j)})
			case a.ID == b.ID && a.Stamp == b.Stamp && a.Serial == b.Serial:
				conflicts[i], conflicts[j], ambiguous = conflicts[i]|1<<j, conflicts[j]|1<<i, true
			default:
				ambiguous = true
			}
		}
	}
	agreed := m.links[:0]
	for _, l := range m.links {
		if l.score = m.matchScore(requests[l.a], requests[l.b], ambiguous); l.score >= minMatchScore {
			agreed = append(agreed, l)
		}
	}
	if ambiguous {
		slices.SortStableFunc(agreed, func(a, b link) int { return int(b.score - a.score) })
	}
	for _, l := range agreed {
		a, b := m.flowOf(requests[l.a].owner), m.flowOf(requests[l.b].owner)
		if a != b && (!ambiguous || !m.inConflict(requests, &conflicts, a, b)) {
			m.legs[max(a, b)].flow = min(a, b)
		}
	}
}

func (m *matcher) inConflict(requests []*placedSighting, conflicts *[maxCompared]uint64, flowA, flowB int32) bool {
	var conflictsOfA, membersOfB uint64
	for i, s := range requests {
		switch m.flowOf(s.owner) {
		case flowA:
			conflictsOfA |= conflicts[i]
		case flowB:
			membersOfB |= 1 << i
		}
	}
	return conflictsOfA&membersOfB != 0
}

// sideBySide reports whether two requests passed the very same place, so that neither is the other translated.
func sideBySide(a, b *placedSighting) bool {
	if a.place != b.place {
		return false
	}
	p, q := a.point, b.point
	hasMACs, portScan := p.DstMAC != packet.MAC{}, a.Source() == b.Source() && a.Dst == b.Dst
	switch {
	case a.TTL != b.TTL: // nmap picks each probe's TTL at random
		return portScan && hasMACs && p.DstMAC == q.DstMAC && p.SrcMAC == q.SrcMAC
	case a.definite || portScan:
		return true
	case a.Kind.Class() != capture.TCP && a.ID == 0 && b.ID == 0 && looksLikeTwoRequests(a, b):
		return true
	}
	return hasMACs && (p.DstMAC == q.DstMAC || p.SrcMAC == q.SrcMAC)
}

// passSeparately reports whether a place without directions saw two legs, but never at one moment, as it would both sides of a
// NAT. A packet that waited there, as for ARP, is known by its IP id or its timestamp.
func (m *matcher) passSeparately(a, b *placedSighting, requests []*placedSighting) bool {
	isNear := func(x, y *placedSighting) bool {
		return x.host == y.host && time.Duration(x.Time-y.Time).Abs() < sameMoment
	}
	samePacket := a.ID == b.ID && a.ID != 0 || a.Kind.Class() == capture.TCP && a.Stamp == b.Stamp && a.Stamp != 0
	if a.place != b.place || a.TTL != b.TTL || isNear(a, b) || samePacket || !m.taps[a.tap].timed || a.logged {
		return false
	}
	for _, x := range requests {
		nearOnOtherLeg := func(y *placedSighting) bool { return y.owner == b.owner && isNear(x, y) }
		if x.owner == a.owner && slices.ContainsFunc(requests, nearOnOtherLeg) {
			return false
		}
	}
	return true
}

// answeredSeparately reports whether two servers each answered a client's query. The two sides of a NAT would show one
// answer at one instant.
func (m *matcher) answeredSeparately(a, b *placedSighting) bool {
	oneSocket := a.place == b.place && a.Source() == b.Source()
	if a.Kind.Class() != capture.DNS || !oneSocket || a.ID != 0 || len(m.group) > maxCompared {
		return false
	}
	answerTo := func(query *placedSighting) int {
		return slices.IndexFunc(m.group, func(s placedSighting) bool {
			return s.owner == query.owner && s.host == query.host && s.Kind.Role() == capture.Answer
		})
	}
	i, j := answerTo(a), answerTo(b)
	return i >= 0 && j >= 0 && m.taps[a.tap].timed && time.Duration(m.group[i].Time-m.group[j].Time).Abs() > sameInstant
}

// looksLikeTwoRequests reports whether two queries or pings differ in a way that no NAT explains. That is so if they come
// from two ports of one client, leave it for two servers, or go to two public addresses or to two in one subnet.
func looksLikeTwoRequests(a, b *placedSighting) bool {

	if a.Src != b.Src || a.Dst == b.Dst {
		return a.Src == b.Src
	}
	if a.dir == packet.Out && !a.logged {
		return true
	}
	x, y := a.Dst.IP(), b.Dst.IP()
	if !x.Is4() || !y.Is4() {
		return false
	}
	return netfacts.IsPublic(x) && netfacts.IsPublic(y) || netfacts.LikelySubnet(x).Contains(y)
}
