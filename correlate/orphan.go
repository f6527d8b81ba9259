package correlate

import (
	"cmp"
	"slices"

	"synpath/capture"
	"synpath/capture/packet"
)

// An orphan is a sighting whose key cannot be trusted. An ICMP error's quote may be cut, translated or about a later segment,
// and a kernel log line seldom has a sequence number. An orphan takes the key of a request that has its addresses.

// partialTuple is as much of a packet's identity as an orphan gives. Its unknown parts are zero.
type partialTuple struct {
	tuple
	class capture.Class
	shape tupleShape
}

type tupleShape struct {
	ports    packet.Fields
	anyClass bool
}

func (shape tupleShape) of(t tuple, class capture.Class) partialTuple {
	if !shape.ports.Has(packet.HasSrcPort) {
		t.srcPort = 0
	}
	if !shape.ports.Has(packet.HasDstPort) {
		t.dstPort = 0
	}
	if shape.anyClass {
		class = 0
	}
	return partialTuple{t, class, shape}
}

// requestCandidate is a request that an orphan may belong to.
type requestCandidate struct {
	*capture.Sighting
	host            uint32
	reversed, outer bool // the orphan has its addresses the other way round, or those of its tunnel
}

type orphanMatcher struct {
	*evidenceIndex
	shapes     []tupleShape
	pairs      bitset // of the orphans' addresses, to pass over most requests quickly
	candidates map[partialTuple][]requestCandidate
	unsent     map[uint32]uint32 // the point of each namespace's unsent requests
	// These are nil unless an error is unquoted.
	answered map[exchange]bool
	assigned map[errorAssignment]bool
}

// keyOrphans returns the errors and keyless packets as sightings with keys. An error's Serial indexes evidenceIndex.errors.
func (s *evidenceIndex) keyOrphans() (keyed *[capture.ShardCount]capture.Shard) {
	all := s.Sightings
	keyed = new([capture.ShardCount]capture.Shard)
	if len(all.Errors)+len(all.Keyless) == 0 {
		return keyed
	}
	a := orphanMatcher{evidenceIndex: s, pairs: newBitset(1 << 18)}
	a.candidates, a.unsent = map[partialTuple][]requestCandidate{}, map[uint32]uint32{}
	for i := range all.Keyless {
		a.expect(&all.Keyless[i], false)
	}
	for i := range all.Errors {
		a.expect(&all.Errors[i].Sighting, all.Errors[i].AnyClass)
	}
	a.findCandidates()
	for _, orphan := range all.Keyless {
		client := orphan.Source()
		if orphan.Kind.Role() == capture.Answer {
			client = orphan.Destination()
		}
		orphan.Key = uint32(mix(uint64(client.Addr), uint64(client.Port)))
		isAnswer := orphan.Kind.Role() == capture.Answer
		if found, ok := a.requestOf(&orphan, false); ok && !found.outer && found.reversed == isAnswer {
			orphan.Key = found.Key
		}
		keyed[capture.ShardOf(orphan.Key)].Add(orphan)
	}
	for _, e := range all.Errors {
		sighting, found := a.keyError(e)
		into := &keyed[capture.ShardOf(sighting.Key)]
		switch {
		case found:
		case e.QuotesRequest && a.points[e.Point].point.Iface == "lo":
			into.Add(a.unsentRequest(e.Sighting))
		// A quoted sequence number holds even if the addresses were translated where no capture saw the request.
		case !e.Known.Has(packet.HasSeq):
			continue
		}
		into.Add(sighting)
	}
	return keyed
}

func partialOf(orphan *capture.Sighting, anyClass bool) partialTuple {
	return tupleShape{orphan.Known & packet.HasPorts, anyClass}.of(tupleOf(orphan), orphan.Kind.Class())
}

func pairHash(a, b capture.Addr) uint64 { return mix(uint64(min(a, b)), uint64(max(a, b))<<32) }

func (a *orphanMatcher) expect(orphan *capture.Sighting, anyClass bool) {
	key := partialOf(orphan, anyClass)
	if !slices.Contains(a.shapes, key.shape) {
		a.shapes = append(a.shapes, key.shape)
	}
	if a.answered == nil && isUnquoted(orphan) {
		a.answered, a.assigned = map[exchange]bool{}, map[errorAssignment]bool{}
	}
	a.candidates[key] = nil
	a.pairs.add(pairHash(orphan.Src, orphan.Dst))
}

func (a *orphanMatcher) findCandidates() {
	for i := range a.Sightings.Shards {
		for _, chunk := range a.Sightings.Shards[i].Chunks {
			for j := range chunk {
				if s := &chunk[j]; s.Kind.Role() == capture.Request {
					a.offerRequest(s)
				} else if a.answered != nil && a.pairs.has(pairHash(s.Src, s.Dst)) {
					a.answered[exchangeOf(s)] = true
				}
			}
		}
	}
	for _, candidates := range a.candidates {
		slices.SortFunc(candidates, func(x, y requestCandidate) int {
			return cmp.Or(cmp.Compare(x.host, y.host), cmp.Compare(x.Time, y.Time), cmp.Compare(x.Key, y.Key))
		})
	}
}

func (a *orphanMatcher) offerRequest(s *capture.Sighting) {
	at := &a.points[s.Point]
	if a.pairs.has(pairHash(s.Src, s.Dst)) {
		a.offer(tupleOf(s), s.Kind.Class(), requestCandidate{Sighting: s, host: at.host})
		if s.Kind.Class() != capture.UDP { // there, each direction is a request of its own
			a.offer(tupleOf(s).reversed(), s.Kind.Class(), requestCandidate{Sighting: s, host: at.host, reversed: true})
		}
	}
	if at.tunnelled {
		if outer := &at.point.Tunnel; a.pairs.has(pairHash(outer.Src, outer.Dst)) {
			t := tuple{outer.Src, outer.Dst, s.OuterSrcPort, outer.Port}
			a.offer(t, capture.UDP, requestCandidate{Sighting: s, host: at.host, outer: true})
		}
	}
}

func (a *orphanMatcher) offer(t tuple, class capture.Class, candidate requestCandidate) {
	for _, shape := range a.shapes {
		key := shape.of(t, class)
		if candidates, wanted := a.candidates[key]; wanted {
			a.candidates[key] = append(candidates, candidate)
		}
	}
}

// requestOf picks the request that the orphan's own numbers name; else the last one that its host saw before it; else
// the only one that any host saw.
func (a *orphanMatcher) requestOf(orphan *capture.Sighting, anyClass bool) (requestCandidate, bool) {
	const searched = 64
	candidates, host := a.candidates[partialOf(orphan, anyClass)], a.points[orphan.Point].host
	after, _ := slices.BinarySearchFunc(candidates, orphan, func(p requestCandidate, orphan *capture.Sighting) int {
		return cmp.Or(cmp.Compare(p.host, host), cmp.Compare(p.Time, orphan.Time), -1)
	})
	near := candidates[max(after-searched, 0):min(after+searched, len(candidates))]
	for _, p := range slices.Backward(near) {
		if identifies(orphan, p) {
			return p, true
		}
	}
	if after > 0 && candidates[after-1].host == host {
		if isUnquoted(orphan) {
			return a.requestOfUnquoted(orphan, candidates[max(after-searched, 0):after])
		}
		p := candidates[after-1]
		return p, orphan.Kind.Role() == capture.Error || orphan.Time-p.Time < arpPatience
	}
	if len(near) == 0 || slices.ContainsFunc(near, func(p requestCandidate) bool {
		return p.Key != near[0].Key || tupleOf(p.Sighting) != tupleOf(near[0].Sighting)
	}) {
		return requestCandidate{}, false
	}
	return near[0], true
}

// identifies reports whether the orphan carries a number that picks out this request.
func identifies(orphan *capture.Sighting, p requestCandidate) bool {
	switch {
	case p.outer:
		return false
	case orphan.Known.Has(packet.HasDNSID) || orphan.Known.Has(packet.HasSeq) && !p.reversed:
		return orphan.Key == p.Key
	}
	return !p.reversed && (orphan.Known & p.Known).Has(packet.HasID) && orphan.ID == p.ID && orphan.ID != 0
}

// unsentRequest makes a sighting of the request that a host rejected before it left, out of the error's quote.
func (a *orphanMatcher) unsentRequest(quote capture.Sighting) capture.Sighting {
	loopback := a.points[quote.Point]
	id, known := a.unsent[loopback.stack]
	if !known {
		id = uint32(len(a.points))
		a.unsent[loopback.stack], a.points = id, append(a.points, pointInfo{
			point: &capture.Point{Host: loopback.point.Host, Namespace: loopback.point.Namespace, Dir: packet.Out},
			host:  loopback.host, stack: loopback.stack, tap: loopback.tap, place: id, dir: packet.Out, unsent: true,
		})
	}
	quote.Point, quote.Kind = id, capture.KindOf(quote.Kind.Class(), capture.Request)
	return quote
}

// keyError returns a sighting with the addresses of the flow's packet that the error is about.
func (a *orphanMatcher) keyError(e capture.ErrorSighting) (capture.Sighting, bool) {
	e.Serial = uint32(len(a.errors))
	a.errors = append(a.errors, e)
	s := e.Sighting
	found, ok := a.requestOf(&s, e.AnyClass)
	if !ok {
		return s, false
	}
	t := tupleOf(found.Sighting)
	if found.reversed {
		t = t.reversed()
	}
	s.Src, s.Dst, s.SrcPort, s.DstPort = t.src, t.dst, t.srcPort, t.dstPort
	s.Key, s.Kind = found.Key, capture.KindOf(found.Kind.Class(), capture.Error)
	a.errors[s.Serial].AboutOuter = e.AboutOuter || found.outer
	return s, true
}
