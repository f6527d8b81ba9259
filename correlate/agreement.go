package correlate

import (
	"synpath/capture"
	"synpath/capture/packet"
)

// enoughAgreement is the score from which two requests on different legs are one packet.
const enoughAgreement = 2

// agreement weighs what two requests share besides their key. In a crowd, any difference rules a link out.
func (m *matcher) agreement(a, b *seen, crowded bool) (score int8) {
	const sameInstant, lingering = 2e6, 4e9 // a packet waits at most for ARP
	known, gap := a.Known&b.Known, max(a.Time-b.Time, b.Time-a.Time)
	// An IPv4 id does not survive translation to IPv6, where the length changes too.
	comparableIDs := known.Has(packet.HasID) && (a.Length == b.Length || a.Src.IP().Is4() == b.Src.IP().Is4())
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
		sharesEnd := samePort || a.Destination() == b.Destination() || comparableIDs
		return points(sharesEnd, score+points(samePort, 2)+points(a.Stamp == b.Stamp && !crowded, 1))
	case capture.Ping:
		const guessableID = 256 // Windows and new Linux number their pings from 1
		return score + points(samePort && a.SrcPort >= guessableID, 1) + points(samePort && a.Src == b.Src && !crowded, 1)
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
		return score - 1
	case stamped:
		return score - 2 - points(otherID, 1)
	}
	return score - points(otherID, 1)
}

func points(earned bool, worth int8) int8 {
	if earned {
		return worth
	}
	return 0
}
