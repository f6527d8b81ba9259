package correlate

import (
	"synpath/capture"
	"synpath/capture/packet"
)

// Some firewalls give each connection a new sequence number, so that it has one key on each side of them. The SYN's
// other fields find the two parts.

// fingerprint is a hash of something that a flow may share with another part of itself.
type fingerprint struct {
	hash uint64
	flowRef
}

// appendFingerprints adds a fingerprint for the first SYN on each host, unless the last had the same. A SYN with neither a
// timestamp nor an IP id has only its addresses and ports to go by.
func appendFingerprints(fingerprints []fingerprint, run []placedSighting, ref flowRef) []fingerprint {
	own, host := len(fingerprints), ^uint32(0)
	for i := range run {
		s := &run[i]
		if s.Kind != capture.KindOf(capture.TCP, capture.Request) || s.host == host {
			continue
		}
		host = s.host
		var hash uint64
		switch {
		case s.Known.Has(packet.HasTSval) && s.Stamp > 1<<10:
			hash = mix(uint64(s.Stamp), uint64(s.ID)<<32)
		case s.ID != 0:
			hash = mix(uint64(s.ID)<<48|uint64(s.DstPort)<<32|uint64(s.Dst), 1)
		default:
			hash = mix(mix(uint64(s.Src)<<32|uint64(s.Dst), uint64(s.SrcPort)<<16|uint64(s.DstPort)), 2)
		}
		if len(fingerprints) == own || fingerprints[len(fingerprints)-1].hash != hash {
			fingerprints = append(fingerprints, fingerprint{hash, ref})
		}
	}
	return fingerprints
}

// sharers returns the groups of two or more flows that share a fingerprint, leaving out those of more than most.
func sharers(fingerprints [][]fingerprint, most int) (groups [][]flowRef) {
	total := 0
	for _, some := range fingerprints {
		total += len(some)
	}
	hashes := newRepeats(total)
	for _, some := range fingerprints {
		for _, p := range some {
			hashes.add(p.hash)
		}
	}
	alike := map[uint64][]flowRef{}
	for _, some := range fingerprints {
		for _, p := range some {
			if hashes.twice.has(p.hash) && len(alike[p.hash]) <= most {
				alike[p.hash] = append(alike[p.hash], p.flowRef)
			}
		}
	}
	for _, refs := range alike {
		if len(refs) > 1 && len(refs) <= most {
			groups = append(groups, refs)
		}
	}
	return groups
}

// joinRandomised joins the flows that are one under several sequence numbers, and reports whether there were any.
func (r *Result) joinRandomised(counters []*flowCounter) (found bool) {
	const mostFirewalls = 3 // in a row, each with its own numbers
	var fingerprints [][]fingerprint
	for _, c := range counters {
		fingerprints = append(fingerprints, c.fingerprints...)
	}
	for _, refs := range sharers(fingerprints, 1+mostFirewalls) {
		for i, ref := range refs {
			for _, earlier := range refs[:i] {
				found = r.joinIfRenumbered(earlier, ref) || found
			}
		}
	}
	return found
}

func (r *Result) joinIfRenumbered(keeper, other flowRef) bool {
	a, b := r.appendSightings(nil, keeper), r.appendSightings(nil, other)
	return len(a) > 0 && len(b) > 0 && a[0].Key != b[0].Key && r.renumbered(a, b) && r.join(keeper, other)
}

// renumbered reports whether two flows with the same fingerprint are one connection: no place saw both, as it would two
// connections opened in the same millisecond, and they share an end.
func (r *Result) renumbered(a, b []placedSighting) bool {
	var certain, likely, samePlace bool
	for i := range a[:min(len(a), maxCompared)] {
		for j := range b[:min(len(b), maxCompared)] {
			x, y := &a[i], &b[j]
			if x.Kind.Role() != capture.Request || y.Kind.Role() != capture.Request {
				continue
			}
			if x.place == y.place && x.TTL == y.TTL {
				if samePlace = true; x.definite {
					return false
				}
			}
			sameID, sameStamp := x.ID == y.ID && x.ID != 0, x.Stamp == y.Stamp && x.Stamp != 0
			sameDst, samePort := x.Destination() == y.Destination(), x.SrcPort == y.SrcPort
			switch {
			case sameID && sameStamp:
				certain, likely = certain || samePort || x.Src != y.Src && x.host == y.host, true
			case sameID || sameStamp:
				certain = certain || sameStamp && samePort && sameDst
				likely = likely || samePort && (sameDst || x.Src == y.Src)
			default: // only its TTL shows that a firewall lies between, and not just the end of one capture
				likely = likely || tupleOf(x.Sighting) == tupleOf(y.Sighting) && x.TTL != y.TTL
			}
		}
	}
	return certain || likely && !samePlace
}
