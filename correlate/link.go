package correlate

import (
	"net/netip"
	"slices"
	"time"

	"synpath/capture"
	"synpath/capture/packet"
)

// maxCompared is the most requests that are compared each with each. It is the width of the masks in linkAmong.
const maxCompared = 64

// link proposes that two requests, by their index among those compared, are the same packet.
type link struct {
	a, b  uint8
	score int8
}

// linkAmong joins legs, the best agreement first, but never two that one place saw side by side as separate packets.
func (m *matcher) linkAmong(requests []*seen) {
	var rivals [maxCompared]uint64
	crowded := len(m.legs) > manyLegs
	m.links = m.links[:0]
	for i, a := range requests {
		for j, b := range requests[:i] {
			switch {
			case a.leg == b.leg:
			case !sideBySide(a, b) && !m.passApart(a, b, requests) && !m.answeredApart(a, b):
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
	if a.place != b.place {
		return false
	}
	p, q := a.point, b.point
	hasMACs, portScan := p.DstMAC != packet.MAC{}, a.Source() == b.Source() && a.Dst == b.Dst
	switch {
	case a.TTL != b.TTL: // nmap draws each probe's TTL at random
		return portScan && hasMACs && p.DstMAC == q.DstMAC && p.SrcMAC == q.SrcMAC
	case a.definite || portScan:
		return true
	case a.Kind.Class() != capture.TCP && a.ID == 0 && b.ID == 0 && looksAskedTwice(a, b):
		return true
	}
	return hasMACs && (p.DstMAC == q.DstMAC || p.SrcMAC == q.SrcMAC)
}

// passApart reports whether a place without directions saw two legs, but never at one moment, as it would both sides of a
// NAT. A packet that waited there, as for ARP, is known by its IP id or its timestamp.
func (m *matcher) passApart(a, b *seen, requests []*seen) bool {
	isNear := func(x, y *seen) bool { return x.host == y.host && time.Duration(x.Time-y.Time).Abs() < sameMoment }
	samePacket := a.ID == b.ID && a.ID != 0 || a.Kind.Class() == capture.TCP && a.Stamp == b.Stamp && a.Stamp != 0
	if a.place != b.place || a.TTL != b.TTL || isNear(a, b) || samePacket || !m.taps[a.tap].timed || a.logged {
		return false
	}
	for _, x := range requests {
		if x.leg == a.leg && slices.ContainsFunc(requests, func(y *seen) bool { return y.leg == b.leg && isNear(x, y) }) {
			return false
		}
	}
	return true
}

// answeredApart reports whether two servers each answered a client's query. A NAT's two sides show one answer at one instant.
func (m *matcher) answeredApart(a, b *seen) bool {
	if a.Kind.Class() != capture.DNS || a.place != b.place || a.Source() != b.Source() || a.ID != 0 || len(m.group) > maxCompared {
		return false
	}
	answerTo := func(query *seen) int {
		return slices.IndexFunc(m.group, func(s seen) bool {
			return s.leg == query.leg && s.host == query.host && s.Kind.Role() == capture.Answer
		})
	}
	i, j := answerTo(a), answerTo(b)
	return i >= 0 && j >= 0 && m.taps[a.tap].timed && time.Duration(m.group[i].Time-m.group[j].Time).Abs() > sameInstant
}

// looksAskedTwice reports whether two queries or pings differ as a client's own do, and no NAT's would: they are from two
// of its ports, or leave for two servers, or are for two public addresses or two neighbours.
func looksAskedTwice(a, b *seen) bool {
	const subnetBits = 24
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
	return !x.IsPrivate() && !y.IsPrivate() && !sharedRange.Contains(x) && !sharedRange.Contains(y) || netip.PrefixFrom(x, subnetBits).Contains(y)
}

// sharedRange is carriers' own, and some clusters take their pods' and Services' addresses from it.
var sharedRange = netip.MustParsePrefix("100.64.0.0/10")
