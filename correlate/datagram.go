package correlate

import (
	"slices"

	"synpath/capture"
)

// separateDatagrams tells a UDP flow's answers from its requests. The first datagram that got an error, or that goes
// to a named port, is a request, and so is whatever shares its source or its destination with one.
func (b *builder) separateDatagrams() {
	seed := tupleOf(b.requests[0].Sighting)
	if i := slices.IndexFunc(b.requests, func(s placedSighting) bool { return slices.Contains(b.UDPPorts, s.DstPort) }); i >= 0 {
		seed = tupleOf(b.requests[i].Sighting)
	} else if len(b.icmpErrors) > 0 {
		seed = tupleOf(b.icmpErrors[0].Sighting)
	}
	forward := []tuple{seed}
	isForward := func(s placedSighting) bool { return slices.ContainsFunc(forward, tupleOf(s.Sighting).sharesEnd) }
	isBack := func(s placedSighting) bool {
		t := tupleOf(s.Sighting)
		return !slices.Contains(forward, t) && slices.ContainsFunc(forward, t.reversed().sharesEnd)
	}
	sample := b.requests[:min(len(b.requests), maxCompared)]
	for _, s := range sample {
		samePacket := func(o placedSighting) bool {
			return o.ID == s.ID && o.Length == s.Length && slices.Contains(forward, tupleOf(o.Sighting))
		}
		if !isBack(s) && (isForward(s) || slices.ContainsFunc(sample, samePacket)) {
			forward = append(forward, tupleOf(s.Sighting))
		}
	}
	if !slices.ContainsFunc(b.requests, func(s placedSighting) bool { return !isBack(s) }) {
		return
	}
	for _, s := range b.requests {
		if isBack(s) {
			b.answers = append(b.answers, s)
		}
	}
	b.requests = slices.DeleteFunc(b.requests, isBack)
}

// pairDatagrams keeps the UDP that got an error or goes to a named port, and joins the opposite direction to it.
func (m *matcher) pairDatagrams() {
	wanted := make([]bool, len(m.legs))
	var wantedInOrder []int32
	for i := range m.group {
		s := &m.group[i]
		if s.owner != noLeg && (s.Kind.Role() == capture.Error || slices.Contains(m.UDPPorts, s.DstPort)) {
			wanted[m.flowOf(s.owner)] = true
		}
	}
	for i := range m.legs {
		if m.legs[i].dropped = !wanted[m.flowOf(int32(i))]; !m.legs[i].dropped {
			wantedInOrder = append(wantedInOrder, int32(i))
		}
	}
	for _, index := range wantedInOrder {
		if back := m.findLeg(legID{tuple: m.legs[index].reversed()}); back != noLeg {
			m.legs[m.flowOf(back)].flow = m.flowOf(index)
		}
	}
}
