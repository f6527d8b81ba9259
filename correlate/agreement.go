package correlate

import (
	"strings"
	"time"

	"synpath/capture"
	"synpath/capture/packet"
)

// enoughAgreement is the score from which two requests on different legs are one packet.
const enoughAgreement = 2

const (
	sameInstant = 2 * time.Millisecond  // for two sightings of a packet on one host
	sameMoment  = 50 * time.Millisecond // and on two
	guessableID = 256                   // Windows and new Linux number their pings from 1, and nslookup its queries
)

// agreement weighs what two requests share besides their key. In a crowd, any difference rules a link out.
func (m *matcher) agreement(a, b *seen, crowded bool) (score int8) {
	const lingering = 4 * time.Second // a packet waits at most for ARP
	known, gap := a.Known&b.Known, time.Duration(a.Time-b.Time).Abs()
	// An IPv4 id does not survive translation to IPv6, where the length changes too.
	comparableIDs := known.Has(packet.HasID) && (a.ID == b.ID && a.Length == b.Length || a.Src.IP().Is4() == b.Src.IP().Is4())
	otherID := comparableIDs && a.ID != b.ID
	score += points(comparableIDs && a.ID == b.ID && a.ID != 0, 2)
	score += points(a.Destination() == b.Destination(), 1)
	score += points(a.host == b.host && gap < sameInstant && !crowded, 1)
	samePort := known.Has(packet.HasSrcPort) && a.SrcPort == b.SrcPort

	class := a.Kind.Class()
	if class == capture.TCP {
		return score + points(samePort, 1) + points(a.Source() == b.Source(), 1) + m.synAgreement(a, b, crowded, otherID)
	}
	otherLength := a.Length != b.Length && a.Length != 0 && b.Length != 0 && comparableIDs
	if otherID || otherLength || a.Serial != b.Serial || a.host == b.host && gap > lingering {
		return 0
	}
	switch class {
	case capture.DNS:
		if a.Stamp != b.Stamp && a.Stamp != 0 && b.Stamp != 0 {
			return 0
		}
		// A resolver may forward a query under the same id, so in text only a shared end makes it the same packet.
		translated := !samePort && (!comparableIDs || a.ID == 0) && !crowded && m.isNoResolverBetween(a, b)
		// Nor does the same server: two clients may ask it the same. That is left to joinHalves, which has the clocks.
		sharesEnd := samePort || comparableIDs && a.ID != 0 || translated || a.Destination() == b.Destination() && a.host == b.host && gap < sameInstant
		return points(sharesEnd, score+points(translated, 1)+points(samePort, 2)+points(a.Stamp == b.Stamp && !crowded, 1))
	case capture.Ping:
		// Two clients' process ids may agree, so across hosts an id does not explain a new source by itself.
		score += points(samePort && a.SrcPort >= guessableID && (a.host == b.host || a.Src == b.Src), 1) + points(samePort && a.Src == b.Src && !crowded, 1)
		switch {
		case score >= enoughAgreement || m.large:
			return score
		case crowded:
			return score + points(samePort && a.host == b.host && gap < sameInstant, 1)
		}
		return score + points(isNAT64(a.Dst, b.Dst), 1) + points(m.seemsHandedOn(a, b, samePort) || m.areBackToBack(a, b), 1)
	default:
		return score - 1 + points(samePort, 1) + points(a.Src == b.Src, 1)
	}
}

// synAgreement weighs the timestamps, the server's answer, and the sequence number itself.
func (m *matcher) synAgreement(a, b *seen, crowded, otherID bool) int8 {
	const never, retransmitSpan, guessableStamp = -20, 1 << 17, 16
	stamped := (a.Known & b.Known).Has(packet.HasTSval)
	stampGap := min(a.Stamp-b.Stamp, b.Stamp-a.Stamp)
	seqA, seqB := m.legs[a.leg].serverSeq, m.legs[b.leg].serverSeq
	strict := crowded || seqA != 0 && seqB != 0 && seqA != seqB
	if strict && (otherID || stamped && stampGap != 0) {
		return never
	}
	score := points(!strict && !m.large && a.Key > 1, 1) + points(seqA == seqB && seqA != 0 && !crowded, 2)
	switch {
	case stamped && stampGap == 0:
		return score + points(a.Stamp > guessableStamp, 2) - points(otherID, 1)
	case stamped && stampGap < retransmitSpan: // each capture may hold another attempt
		return score - points(strict || m.large, 1)
	case stamped:
		return score - 2 - points(otherID, 1)
	}
	return score - points(otherID, 1)
}

// areBackToBack reports whether one host saw two packets as close together as its kernel forwards one, which is quicker
// than a program does.
func (s *scene) areBackToBack(a, b *seen) bool {
	const forwarding = 100 * time.Microsecond
	return a.host == b.host && s.taps[a.tap].dated && time.Duration(a.Time-b.Time).Abs() < forwarding
}

// isNoResolverBetween reports whether two queries with one id differ by a NAT, and not by a resolver that forwarded one.
func (m *matcher) isNoResolverBetween(a, b *seen) bool {
	switch {
	case m.large || a.Stamp != b.Stamp || a.Stamp == 0 || a.Dst == b.Src || b.Dst == a.Src:
		return false
	case m.areBackToBack(a, b):
		return true
	}
	// A cluster's resolver answers for the cluster's names itself, unlike a node's cache on a link-local address.
	behindService := m.isService(a.Dst) != m.isService(b.Dst) && !a.Dst.IP().IsLinkLocalUnicast() && !b.Dst.IP().IsLinkLocalUnicast()
	return isNAT64(a.Dst, b.Dst) || behindService && strings.HasSuffix(m.Sightings.Question(a.Stamp), ".cluster.local")
}

// seemsHandedOn reports whether one host's ping seems to be another's: the clocks put them at one instant, or it has the
// same id, leaves the one, and reaches the other from no known sender. Two clients that ping one address do neither.
func (m *matcher) seemsHandedOn(a, b *seen, sameID bool) bool {
	if a.host == b.host || a.dir == packet.Out && b.dir == packet.Out {
		return false
	}
	arrives := func(s *seen) bool { return s.dir.Received() && !m.legs[s.leg].sent }
	if sameID && (a.dir == packet.Out && arrives(b) || b.dir == packet.Out && arrives(a)) {
		return true
	}
	return m.atOneMoment(a, b)
}

// atOneMoment goes by two hosts' clocks as they are.
func (s *scene) atOneMoment(a, b *seen) bool {
	return s.taps[a.tap].dated && s.taps[b.tap].dated && rawGap(a.spot, b.spot, a.Time-b.Time).Abs() < sameMoment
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

func points(earned bool, worth int8) int8 {
	if earned {
		return worth
	}
	return 0
}
