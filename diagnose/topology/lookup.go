package topology

import (
	"slices"
	"time"

	"synpath/capture"
	"synpath/capture/packet"
)

// Lookup is the ARP or NDP questions about one address that one namespace saw, and the answers.
type Lookup struct {
	On                 *Namespace
	Target             capture.Addr
	Questions, Answers []*capture.Neighbour
	// Asked is the host's own question that it repeated most. It is nil if the host only overheard or bridged questions.
	Asked *capture.Neighbour
}

// Question returns the host's own question, or nil. Where the capture has no directions, a flow that the host sent from
// the same address shows that it is the asker. The Lookup may be nil.
func (l *Lookup) Question(from capture.Addr) *capture.Neighbour {
	switch {
	case l == nil:
		return nil
	case l.Asked != nil:
		return l.Asked
	}
	return first(l.Questions, func(q *capture.Neighbour) bool { return q.Point.Dir == packet.NoDirection && q.Sender == from })
}

// Unanswered reports whether a question was repeated, with no answer since.
func (l *Lookup) Unanswered(q *capture.Neighbour) bool {
	answers := 0
	for _, answer := range l.Answers {
		if answer.Last >= q.Last {
			return false
		}
		answers = max(answers, answer.Count)
	}
	return q.Count-answers >= 2
}

const (
	// rivalWindow is how close two answers must be to count as answers to one question.
	rivalWindow = int64(200 * time.Millisecond)
	// maxRivals bounds the pairs of answers that are compared.
	maxRivals = 16
)

// Rivals returns the answers of several machines that came at about the same time. An address that moved, as in a
// failover, has none.
func (n *Network) Rivals(l *Lookup) (rivals []*capture.Neighbour) {
	answers := l.Answers[:min(len(l.Answers), maxRivals)]
	for _, a := range answers {
		competes := func(b *capture.Neighbour) bool {
			sameOwner := a.MAC == b.MAC || n.MACOwner(a.MAC) != nil && n.MACOwner(a.MAC) == n.MACOwner(b.MAC)
			sameLink := a.Point.Iface == b.Point.Iface && a.Point.VLAN == b.Point.VLAN
			together := a.First <= b.Last+rivalWindow && b.First <= a.Last+rivalWindow
			return !sameOwner && sameLink && together && !l.askedBetween(a, b) && !l.askedBetween(b, a)
		}
		listed := slices.ContainsFunc(rivals, func(b *capture.Neighbour) bool { return a.MAC == b.MAC })
		if !listed && a.MAC != (packet.MAC{}) && slices.ContainsFunc(answers, competes) {
			rivals = append(rivals, a)
		}
	}
	if len(rivals) < 2 {
		return nil
	}
	return rivals
}

// askedBetween reports whether one machine had stopped answering before the question that the other first answered.
func (l *Lookup) askedBetween(earlier, later *capture.Neighbour) bool {
	return slices.ContainsFunc(l.Questions, func(q *capture.Neighbour) bool {
		return q.Point.Iface == later.Point.Iface && q.First < earlier.First && earlier.Last < q.Last && q.Last < later.First
	})
}
