package correlate

import (
	"synpath/capture"
	"synpath/capture/packet"
)

// LowestUsualTTL is the least that any system starts a packet with.
const LowestUsualTTL = 32

// isTraceroute reports whether the request was sent with a low TTL in order to expire, or to a port that is meant to be closed.
func (b *builder) isTraceroute() bool {
	const firstProbePort, lastProbePort = 33434, 33534
	e, first := b.flow.ICMP, &b.request[0]
	if port := first.destination().Port; b.flow.Proto == UDP && port >= firstProbePort && port <= lastProbePort {
		return e.IsPortUnreachable() || e.IsTimeExceeded() && !b.flow.Loops
	}
	if !e.IsTimeExceeded() || b.flow.Loops || !hasLowTTL(first.Sighting) {
		return false
	}
	// A rule or a setting gives every packet the same TTL, and a traceroute counts up.
	others := b.lowTTLs()[addressPair{first.place, first.Src, first.Dst}] &^ (1 << first.TTL)
	return others != 0
}

func hasLowTTL(s *capture.Sighting) bool { return s.Known.Has(packet.HasTTL) && s.TTL < LowestUsualTTL }

// addressPair is the way from one address to another, at one place.
type addressPair struct {
	place    uint32
	src, dst capture.Addr
}

// findLowTTLs returns a bit for each low TTL that a course's requests had.
func (s *evidenceIndex) findLowTTLs() map[addressPair]uint32 {
	ttls := map[addressPair]uint32{}
	for i := range s.Sightings.Shards {
		for _, chunk := range s.Sightings.Shards[i].Chunks {
			for j := range chunk {
				if sighting := &chunk[j]; sighting.Kind.Role() == capture.Request && hasLowTTL(sighting) {
					ttls[addressPair{s.points[sighting.Point].place, sighting.Src, sighting.Dst}] |= 1 << sighting.TTL
				}
			}
		}
	}
	return ttls
}
