package correlate

import (
	"strings"
	"time"

	"synpath/capture"
	"synpath/capture/packet"
	"synpath/internal/netfacts"
)

// minMatchScore is the score from which two requests on different legs are one packet.
const minMatchScore = 2

// manyPings is the number of legs from which two are likely to have an IP id in common.
const manyPings = 256

const (
	sameInstant = 2 * time.Millisecond  // for two sightings of a packet on one host
	sameMoment  = 50 * time.Millisecond // and on two
	guessableID = 256                   // Windows and new Linux number their pings from 1, and nslookup its queries
)

// matchScore weighs what two requests share besides their key. If the key is ambiguous, any difference rules a link out.
func (m *matcher) matchScore(a, b *placedSighting, ambiguous bool) (score int8) {

	known, gap := a.Known&b.Known, time.Duration(a.Time-b.Time).Abs()
	// An IPv4 id does not survive translation to IPv6, where the length changes too.
	comparableIDs := known.Has(packet.HasID) && (a.ID == b.ID && a.Length == b.Length || a.Src.IP().Is4() == b.Src.IP().Is4())
	otherID := comparableIDs && a.ID != b.ID
	score += scoreIf(comparableIDs && a.ID == b.ID && a.ID != 0, 2)
	score += scoreIf(a.Destination() == b.Destination(), 1)
	atOneInstant := a.host == b.host && gap < sameInstant
	score += scoreIf(atOneInstant && !ambiguous, 1)
	samePort := known.Has(packet.HasSrcPort) && a.SrcPort == b.SrcPort

	class := a.Kind.Class()
	if class == capture.TCP {
		return score + scoreIf(samePort, 1) + scoreIf(a.Source() == b.Source(), 1) + m.synScore(a, b, ambiguous, otherID)
	}
	otherLength := a.Length != b.Length && a.Length != 0 && b.Length != 0 && comparableIDs
	if otherID || otherLength || a.Serial != b.Serial || a.host == b.host && gap > netfacts.LongestARPWait {
		return 0
	}
	switch class {
	case capture.DNS:
		if a.Stamp != b.Stamp && a.Stamp != 0 && b.Stamp != 0 {
			return 0
		}
		// A resolver may forward a query under the same id, so in text only a shared end makes it the same packet.
		translated := !samePort && (!comparableIDs || a.ID == 0) && !ambiguous && m.isNoResolverBetween(a, b)
		// Nor does the same server: two clients may ask it the same. That is left to joinUniqueMatches, which has the clocks.
		passesOneHost := a.Destination() == b.Destination() && atOneInstant
		sharesEnd := samePort || comparableIDs && a.ID != 0 || translated || passesOneHost
		return scoreIf(sharesEnd, score+scoreIf(translated, 1)+scoreIf(samePort, 2)+scoreIf(a.Stamp == b.Stamp && !ambiguous, 1))
	case capture.Ping:
		// Two clients' process ids may agree, so across hosts an id does not explain a new source by itself.
		// Among many pings, some have the same IP id and sequence number by chance.
		if len(m.legs) > manyPings && !samePort && !atOneInstant && a.Dst != b.Dst && a.Src != b.Src {
			return 0
		}
		score += scoreIf(samePort && a.SrcPort >= guessableID && (a.host == b.host || a.Src == b.Src), 1)
		score += scoreIf(samePort && a.Src == b.Src && !ambiguous, 1)
		switch {
		case score >= minMatchScore:
			return score
		case ambiguous:
			return score + scoreIf(samePort && atOneInstant, 1)
		}
		return score + scoreIf(isNAT64(a.Dst, b.Dst), 1) + scoreIf(m.seemsForwarded(a, b, samePort) || m.areBackToBack(a, b), 1)
	default:
		return score - 1 + scoreIf(samePort, 1) + scoreIf(a.Src == b.Src, 1)
	}
}

// synScore weighs the timestamps, the server's answer, and the sequence number itself.
func (m *matcher) synScore(a, b *placedSighting, ambiguous, otherID bool) int8 {
	const never, retransmitSpan, guessableStamp = -20, 1 << 17, 16
	stamped := (a.Known & b.Known).Has(packet.HasTSval)
	stampGap := min(a.Stamp-b.Stamp, b.Stamp-a.Stamp)
	seqA, seqB := m.legs[a.owner].serverSeq, m.legs[b.owner].serverSeq
	strict := ambiguous || seqA != 0 && seqB != 0 && seqA != seqB
	if strict && (otherID || stamped && stampGap != 0) {
		return never
	}
	score := scoreIf(!strict && a.Key > 1, 1) + scoreIf(seqA == seqB && seqA != 0 && !ambiguous, 2)
	switch {
	case stamped && stampGap == 0:
		return score + scoreIf(a.Stamp > guessableStamp, 2) - scoreIf(otherID, 1)
	case stamped && stampGap < retransmitSpan: // each capture may hold another attempt
		return score - scoreIf(strict, 1)
	case stamped:
		return score - 2 - scoreIf(otherID, 1)
	}
	return score - scoreIf(otherID, 1)
}

// areBackToBack reports whether one host saw two packets as close together as its kernel forwards one, which is quicker
// than a program does.
func (s *evidenceIndex) areBackToBack(a, b *placedSighting) bool {
	const forwarding = 100 * time.Microsecond
	return a.host == b.host && s.taps[a.tap].dated && time.Duration(a.Time-b.Time).Abs() < forwarding
}

// isNoResolverBetween reports whether two queries with one id differ by a NAT, and not by a resolver that forwarded one.
func (m *matcher) isNoResolverBetween(a, b *placedSighting) bool {
	switch {
	case a.Stamp != b.Stamp || a.Stamp == 0 || a.Dst == b.Src || b.Dst == a.Src:
		return false
	case m.areBackToBack(a, b):
		return true
	}
	// A cluster's resolver answers for the cluster's names itself, unlike a node's cache on a link-local address.
	toNodeCache := a.Dst.IP().IsLinkLocalUnicast() || b.Dst.IP().IsLinkLocalUnicast()
	behindService := m.isService(a.Dst) != m.isService(b.Dst) && !toNodeCache
	return isNAT64(a.Dst, b.Dst) || behindService && strings.HasSuffix(m.Sightings.Question(a.Stamp), ".cluster.local")
}

// seemsForwarded reports whether one host's ping seems to be another's: the clocks put them at one instant, or it has the
// same id, leaves the one, and reaches the other from no known sender. Two clients that ping one address do neither.
func (m *matcher) seemsForwarded(a, b *placedSighting, sameID bool) bool {
	if a.host == b.host || a.dir == packet.Out && b.dir == packet.Out {
		return false
	}
	arrives := func(s *placedSighting) bool { return s.dir.Received() && !m.legs[s.owner].sent }
	if sameID && (a.dir == packet.Out && arrives(b) || b.dir == packet.Out && arrives(a)) {
		return true
	}
	return m.atOneMoment(a, b)
}

// atOneMoment goes by two hosts' clocks as they are.
func (s *evidenceIndex) atOneMoment(a, b *placedSighting) bool {
	return s.taps[a.tap].dated && s.taps[b.tap].dated && rawGap(a.pointInfo, b.pointInfo, a.Time-b.Time).Abs() < sameMoment
}

// isNAT64 reports whether one address is an IPv6 address that ends in the other.
func isNAT64(a, b capture.Addr) bool {
	x, y := a.IP(), b.IP()
	if !x.IsValid() || !y.IsValid() || x.Is4() == y.Is4() {
		return false
	}
	longX, longY := x.As16(), y.As16()
	return [4]byte(longX[12:]) == [4]byte(longY[12:])
}

func scoreIf(earned bool, worth int8) int8 {
	if earned {
		return worth
	}
	return 0
}
