package diagnose

import (
	"maps"
	"slices"
	"time"

	"synpath/capture"
	"synpath/capture/host"
	"synpath/capture/packet"
)

// neighbourhood is what the captured ARP and NDP messages show.
type neighbourhood struct {
	// askers are the hosts that asked from an address, which is therefore their own.
	askers map[capture.Addr]*machine
	// answerers are the hosts that sent answers for an address, and macOwners those that answered with a MAC.
	answerers map[capture.Addr][]*machine
	macOwners map[packet.MAC]*machine
	// heard are the hosts whose captures hold any such message, and so are not filtered by port.
	heard   map[*machine]bool
	lookups map[lookupKey]*lookup
	order   []*lookup
	// silent are each host's own look-ups that went unanswered, unless they are too many to tell apart.
	silent map[*machine][]*lookup
}

type lookupKey struct {
	on     *machine
	target capture.Addr
}

// lookup is the questions about one address that one host saw, and the answers.
type lookup struct {
	lookupKey
	questions, answers []*capture.Neighbour
	// asked is the host's own question that it repeated most, or nil if it only overheard or passed on those of others.
	asked *capture.Neighbour
}

func (a *atlas) neighbours() *neighbourhood {
	if a.arp != nil {
		return a.arp
	}
	n := &neighbourhood{
		askers: map[capture.Addr]*machine{}, answerers: map[capture.Addr][]*machine{},
		macOwners: map[packet.MAC]*machine{}, heard: map[*machine]bool{}, lookups: map[lookupKey]*lookup{},
		silent: map[*machine][]*lookup{},
	}
	a.arp = n
	for i := range a.messages {
		n.add(a.machines[a.messages[i].Point.Host.Index], &a.messages[i])
	}
	a.eachLink(func(m *machine, link *host.Link) { n.macOwners[link.MAC] = m })
	for _, l := range n.order {
		if n.attribute(l); l.asked != nil && l.unanswered(l.asked) {
			n.silent[l.on] = append(n.silent[l.on], l)
		}
	}
	const mostSilent = 64
	maps.DeleteFunc(n.silent, func(_ *machine, lookups []*lookup) bool { return len(lookups) > mostSilent })
	return n
}

func (n *neighbourhood) add(on *machine, message *capture.Neighbour) {
	n.heard[on] = true
	isProbe := message.Sender == message.Target || message.Sender == 0 || message.Sender.IP().IsUnspecified()
	if isProbe && !message.Answer {
		return
	}
	k := lookupKey{on, message.Target}
	l := n.lookups[k]
	if l == nil {
		l = &lookup{lookupKey: k}
		n.lookups[k], n.order = l, append(n.order, l)
	}
	if message.Answer {
		l.answers = append(l.answers, message)
	} else {
		l.questions = append(l.questions, message)
	}
}

// attribute works out which messages are the host's own. One that it received and sent again, it only bridged.
func (n *neighbourhood) attribute(l *lookup) {
	relayed := map[capture.Addr]bool{}
	for _, q := range l.questions {
		relayed[q.Sender] = relayed[q.Sender] || q.Point.Dir.Received()
	}
	for _, q := range l.questions {
		own := q.Point.Dir == packet.Out && !relayed[q.Sender] && (!l.on.hasLinks() || l.on.holds(q.Sender.IP())) ||
			q.Point.Dir == packet.NoDirection && l.on.holds(q.Sender.IP())
		if own && !q.Sender.IP().IsLinkLocalUnicast() {
			if earlier, taken := n.askers[q.Sender]; taken && earlier != l.on {
				n.askers[q.Sender] = nil
			} else {
				n.askers[q.Sender] = l.on
			}
		}
		byPod := q.Point.Dir.Received() && l.on.isPodLink(q.Point.Iface)
		if (own || byPod) && (l.asked == nil || q.Count > l.asked.Count) {
			l.asked = q
		}
	}
	received := map[packet.MAC]bool{}
	for _, answer := range l.answers {
		received[answer.MAC] = received[answer.MAC] || answer.Point.Dir.Received()
	}
	for _, answer := range l.answers {
		if answer.Point.Dir != packet.Out || received[answer.MAC] {
			continue
		}
		if n.macOwners[answer.MAC] = l.on; !slices.Contains(n.answerers[l.target], l.on) {
			n.answerers[l.target] = append(n.answerers[l.target], l.on)
		}
	}
}

// question returns the host's own question. Where the capture has no directions, a flow that the host sent from the
// same address shows that it is the asker.
func (l *lookup) question(from capture.Addr) *capture.Neighbour {
	if l.asked != nil {
		return l.asked
	}
	for _, q := range l.questions {
		if q.Point.Dir == packet.NoDirection && q.Sender == from {
			return q
		}
	}
	return nil
}

// unanswered reports whether a question was repeated, with no answer since.
func (l *lookup) unanswered(q *capture.Neighbour) bool {
	answers := 0
	for _, answer := range l.answers {
		if answer.Last >= q.Last {
			return false
		}
		answers = max(answers, answer.Count)
	}
	return q.Count-answers >= 2
}

// rivals returns the answers of several machines that came at about the same time. An address that moved, as in a
// failover, has none.
func (l *lookup) rivals(n *neighbourhood) (rivals []*capture.Neighbour) {
	const together, most = int64(200 * time.Millisecond), 16
	answers := l.answers[:min(len(l.answers), most)]
	for _, a := range answers {
		competes := func(b *capture.Neighbour) bool {
			sameOwner := n.macOwners[a.MAC] != nil && n.macOwners[a.MAC] == n.macOwners[b.MAC]
			return a.MAC != b.MAC && !sameOwner && a.Point.Iface == b.Point.Iface && a.Point.VLAN == b.Point.VLAN &&
				a.First <= b.Last+together && b.First <= a.Last+together && !l.askedBetween(a, b) && !l.askedBetween(b, a)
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
func (l *lookup) askedBetween(earlier, later *capture.Neighbour) bool {
	return slices.ContainsFunc(l.questions, func(q *capture.Neighbour) bool {
		return q.Point.Iface == later.Point.Iface && q.First < earlier.First && earlier.Last < q.Last && q.Last < later.First
	})
}

func resolution(addr capture.Addr) string {
	if addr.IP().Is6() {
		return "NDP"
	}
	return "ARP"
}
