package correlate

import (
	"slices"

	"synpath/capture"
	"synpath/capture/packet"
	"synpath/internal/slab"
)

// A key alone does not make a flow: sequence numbers sometimes collide, and DNS ids often do. So the requests that share a
// key are sorted into legs. A leg is a request with one set of addresses and ports: a NAT ends one leg and starts another.
// Legs that carried the same packet are linked into one flow. Each reply then joins the leg that it answers.

// matcher divides shards into flows. Each goroutine has its own.
type matcher struct {
	*evidenceIndex
	withUDP    bool
	prefetched uint32 // keeps the compiler from dropping prefetch's loads

	numbers   slab.Pool[uint32]
	chains    keyChains
	group     []placedSighting // the sightings of one class and key, by host and time
	legs      []leg
	legsByID  map[legID]int32   // only for a group with many legs
	lastFound int32             // in legsByID
	pingRuns  map[uint32]uint32 // see numberPingRuns
	requests  []*placedSighting
	links     []link
}

type legID struct {
	tuple
	question uint32 // two DNS queries may share a socket and an id, and two ping runs an id
}

type leg struct {
	legID
	flow      int32  // a leg of the same flow, and its own index for one leg of each
	serverSeq uint32 // of the SYN-ACK with its addresses; 0 if there is none
	size      uint32 // the flow's number of sightings, and then where its next sighting goes
	dropped   bool
	sent      bool // of a ping: some host was seen to send it
}

const (
	noLeg    = -1
	manyLegs = 8
)

func (m *matcher) match(sh *shard) {
	if m.pingRuns = nil; m.group[0].Kind.Class() == capture.Ping {
		m.pingRuns = numberPingRuns(m.group)
	}
	m.findLegs()
	if len(m.legs) == 0 {
		return
	}
	if m.group[0].Kind.Class() == capture.Ping {
		for _, s := range m.requests {
			m.legs[s.owner].sent = m.legs[s.owner].sent || s.dir == packet.Out
		}
	}
	unmirrored := m.attachReplies()
	if len(m.legs) > 1 {
		m.linkLegs()
	}
	if unmirrored {
		m.attachUnmirrored()
	}
	if m.group[0].Kind.Class() == capture.UDP {
		m.pairDatagrams()
	}
	first := len(sh.ends)
	if m.appendFlows(sh); mayHoldReuses(m.group) {
		m.splitReuses(sh, first)
	}
}

func (m *matcher) idOf(s *placedSighting, t tuple) legID {
	switch {
	case s.Kind.Class() == capture.DNS:
		return legID{t, s.Stamp}
	case m.pingRuns != nil:
		return legID{t, m.pingRuns[s.position]}
	}
	return legID{tuple: t}
}

func (m *matcher) findLegs() {
	m.legs, m.legsByID, m.requests = m.legs[:0], nil, slices.Grow(m.requests[:0], len(m.group))
	for i := range m.group {
		s := &m.group[i]
		if s.owner = noLeg; s.Kind.Role() != capture.Request {
			continue
		}
		m.requests = append(m.requests, s)
		id := m.idOf(s, tupleOf(s.Sighting))
		if s.owner = m.findLeg(id); s.owner == noLeg {
			s.owner = m.addLeg(id)
		}
	}
}

// findLeg lets a question that is unknown, as in a cut packet or an answer's text, match any.
func (m *matcher) findLeg(id legID) int32 {
	if m.legsByID != nil {
		// Each host sees a large group in much the same order, and the map is too large for any cache.
		for index := int(m.lastFound); index < min(int(m.lastFound)+2, len(m.legs)); index++ {
			if m.legs[index].legID == id {
				m.lastFound = int32(index)
				return m.lastFound
			}
		}
		if index, ok := m.legsByID[id]; ok {
			m.lastFound = index
			return index
		}
		if id.question == 0 {
			return noLeg
		}
		if index, ok := m.legsByID[legID{tuple: id.tuple}]; ok && m.legs[index].question == 0 {
			return index
		}
		return noLeg
	}
	for i := range m.legs {
		if l := &m.legs[i]; l.tuple == id.tuple && (l.question == id.question || l.question == 0 || id.question == 0) {
			return int32(i)
		}
	}
	return noLeg
}

func (m *matcher) addLeg(id legID) int32 {
	index := int32(len(m.legs))
	m.legs = append(slab.Grow(m.legs), leg{legID: id, flow: index})
	if len(m.legs) > manyLegs {
		unlisted := m.legs[index:]
		if m.legsByID == nil {
			m.legsByID, unlisted = make(map[legID]int32, len(m.group)/4), m.legs
		}
		for i := range unlisted {
			l := &unlisted[i]
			if m.legsByID[l.legID] = l.flow; l.question != 0 {
				m.legsByID[legID{tuple: l.tuple}] = l.flow
			}
		}
	}
	return index
}

// attachReplies gives each reply the leg that it mirrors, and reports whether any has none.
func (m *matcher) attachReplies() (unmirrored bool) {
	for i := range m.group {
		s := &m.group[i]
		switch t := tupleOf(s.Sighting); s.Kind.Role() {
		case capture.Request:
			continue
		case capture.Error:
			if s.owner = m.findLeg(legID{t, m.pingRuns[s.position]}); s.owner == noLeg {
				s.owner = m.findLeg(legID{tuple: t.reversed()})
			}
		default:
			if isClientReset(s.Sighting) {
				s.owner = m.findLeg(legID{tuple: t})
				continue
			}
			s.owner = m.findLeg(m.idOf(s, t.reversed()))
			if s.owner != noLeg && s.Kind == capture.KindOf(capture.TCP, capture.Answer) {
				m.legs[s.owner].serverSeq = s.Serial
			}
		}
		unmirrored = unmirrored || s.owner == noLeg
	}
	return unmirrored
}

func isClientReset(s *capture.Sighting) bool {
	return s.Kind.Role() == capture.Reset && !s.Known.Has(packet.HasAck)
}

// attachUnmirrored places the replies whose addresses are the reverse of no request's, because a NAT did not fully translate
// them. Such a reply goes with the client that it is addressed to, or with another sighting of the same SYN-ACK.
func (m *matcher) attachUnmirrored() {
	const ambiguous = -2
	type client struct {
		capture.Endpoint
		question uint32
	}
	byClient, byServerSeq := map[client]int32{}, map[uint32]int32{}
	for i := range m.legs {
		l, flow := &m.legs[i], m.flowOf(int32(i))
		for _, key := range []client{{l.source(), l.question}, {l.source(), 0}} {
			if other, taken := byClient[key]; taken && other != flow {
				byClient[key] = ambiguous
			} else {
				byClient[key] = flow
			}
		}
		if l.serverSeq != 0 {
			byServerSeq[l.serverSeq] = flow
		}
	}
	for i := range m.group {
		s := &m.group[i]
		if s.owner != noLeg || isClientReset(s.Sighting) {
			continue
		}
		key := client{s.Destination(), 0}
		if s.Kind.Class() == capture.DNS {
			key.question = s.Stamp
		}
		if s.Kind.Role() == capture.Error {
			key = client{Endpoint: s.Source()}
		}
		if flow, ok := byServerSeq[s.Serial]; ok && s.Kind == capture.KindOf(capture.TCP, capture.Answer) {
			s.owner = flow
		} else if flow, ok := byClient[key]; ok && flow != ambiguous {
			s.owner = flow
		} else if s.Kind.Class() == capture.TCP && s.Key > 1 && m.isOneFlow() && m.resemblesRequest(s) {
			s.owner = m.flowOf(0)
		}
	}
}

// resemblesRequest reports whether more than its number ties a reply to the group's requests: an address, a port or its time.
func (m *matcher) resemblesRequest(reply *placedSighting) bool {
	return slices.ContainsFunc(m.requests, func(s *placedSighting) bool {
		soonAfter := s.host == reply.host && reply.Time >= s.Time && reply.Time-s.Time < attemptGap
		toClient := reply.Dst == s.Src || reply.DstPort == s.SrcPort
		return soonAfter || toClient || reply.Src == s.Dst || reply.Kind.Role() == capture.Error
	})
}

func (m *matcher) isOneFlow() bool {
	return len(m.legs) <= manyLegs && !slices.ContainsFunc(m.legs, func(l leg) bool { return m.flowOf(l.flow) != m.flowOf(0) })
}

func (m *matcher) flowOf(index int32) int32 {
	for m.legs[index].flow != index {
		m.legs[index].flow = m.legs[m.legs[index].flow].flow
		index = m.legs[index].flow
	}
	return index
}

// appendFlows adds the group's flows to the shard. Their sightings keep their order.
func (m *matcher) appendFlows(sh *shard) {
	for i := range m.group {
		if s := &m.group[i]; s.owner != noLeg {
			s.owner = m.flowOf(s.owner)
			m.legs[s.owner].size++
		}
	}
	end := uint32(len(sh.order))
	for i := range m.legs {
		if l := &m.legs[i]; l.size > 0 && !l.dropped {
			l.size, end = end, end+l.size
			sh.ends = append(sh.ends, end)
		}
	}
	sh.order = sh.order[:end]
	for i := range m.group {
		if s := &m.group[i]; s.owner != noLeg && !m.legs[s.owner].dropped {
			sh.order[m.legs[s.owner].size] = s.position
			m.legs[s.owner].size++
		}
	}
}
