package correlate

import (
	"slices"
	"time"

	"synpath/capture"
	"synpath/capture/packet"
	"synpath/internal/netfacts"
)

// Without -v, tcpdump prints of an ICMP error's quote only the addresses and perhaps one port, which several flows may
// share. What became of each request tells them apart.

// exchange is what a request and its answer share.
type exchange struct {
	tuple
	key, pingSeq uint32
}

func exchangeOf(s *capture.Sighting) exchange {
	e := exchange{tuple: tupleOf(s), key: s.Key}
	if s.Kind.Role() != capture.Request {
		e.tuple = e.reversed()
	}
	if s.Kind.Class() == capture.Ping {
		e.pingSeq = s.Serial
	}
	return e
}

// errorAssignment says that a place has seen the error that one attempt of a request got.
type errorAssignment struct {
	exchange
	attempt, place uint32
}

func isUnquoted(orphan *capture.Sighting) bool {
	return orphan.Kind.Role() == capture.Error && !orphan.Known.Has(packet.HasPorts)
}

// requestOfUnquoted picks the last request before an error that could have caused it, and has caused no other.
func (a *orphanMatcher) requestOfUnquoted(orphan *capture.Sighting, earlier []requestCandidate) (requestCandidate, bool) {
	e, at := &a.errors[orphan.Serial], &a.points[orphan.Point]
	var fallback requestCandidate
	for _, p := range slices.Backward(earlier) {
		if p.host != at.host || e.MTU == 0 && orphan.Time-p.Time > maxErrorDelay(e) {
			break
		}
		request := exchangeOf(p.Sighting)
		answered, taken := a.answered[request], errorAssignment{request, packetID(p.Sighting), at.place}
		// An error about a reply, or about a segment that is too big, comes after the handshake.
		aboutLater := p.reversed || e.MTU != 0 && p.Kind.Class() == capture.TCP
		if answered == aboutLater && (aboutLater || !a.assigned[taken]) {
			a.assigned[taken] = true
			return p, true
		}
		if fallback.Sighting == nil && (answered || p.reversed || !aboutLater) {
			fallback = p
		}
	}
	return fallback, fallback.Sighting != nil
}

// errorsSeemUnrelated reports whether a flow's only error is unquoted, and behaves like one about other traffic between the
// same addresses: it was slow to come, and the request was answered, or was repeated and got no other.
func (b *builder) errorsSeemUnrelated() bool {
	const prompt = 20 * time.Millisecond
	if len(b.icmpErrors) > maxCompared {
		return false
	}
	first := b.icmpErrors[0]
	for _, s := range b.icmpErrors {
		e := &b.errors[s.Serial]
		if s.host != first.host {
			first = s
		}
		comesAtOnce := e.MTU == 0 && maxErrorDelay(e) != arpPatience
		if !isUnquoted(&e.Sighting) || !comesAtOnce || !b.taps[s.tap].timed || s.Time-first.Time > attemptGap {
			return false
		}
		var before *placedSighting
		repeated := false
		for _, others := range [...][]placedSighting{b.requests, b.answers} {
			for i := range others {
				if o := &others[i]; o.host == s.host && o.Time > s.Time {
					repeated = true
				} else if o.host == s.host && (before == nil || o.Time > before.Time) {
					before = o
				}
			}
		}
		wentOn := repeated || len(b.answers) > 0 && b.flow.Attempts <= 1
		if before == nil || time.Duration(s.Time-before.Time) < prompt || !wentOn {
			return false
		}
	}
	return true
}

// arpPatience allows for a host that gives up on ARP after three seconds, and only then sends its error.
const arpPatience = int64(netfacts.LongestARPWait)

// maxErrorDelay is how long after a request its error may come.
func maxErrorDelay(e *capture.ErrorSighting) int64 {
	if kind := (ICMP{V6: e.V6, Type: e.Type, Code: e.Code}); kind.IsHostUnreachable() {
		return arpPatience
	}
	return int64(time.Second)
}
