package topology

import (
	"maps"
	"slices"

	"synpath/capture"
	"synpath/capture/packet"
)

// neighbourIndex is what the captured ARP and NDP messages show.
type neighbourIndex struct {
	// askers are the hosts that asked from an address, which is therefore their own.
	askers map[capture.Addr]*Namespace
	// answerers are the hosts that sent answers for an address, and macOwners those that answered with a MAC.
	answerers map[capture.Addr][]*Namespace
	macOwners map[packet.MAC]*Namespace
	// heard has the namespaces whose captures hold any such message, and so are not filtered by port.
	heard   map[int]bool
	lookups map[lookupKey]*Lookup
	order   []*Lookup
	silent  map[int][]*Lookup
}

type lookupKey struct {
	namespace int
	target    capture.Addr
}

// maxSilentLookups is the number of unanswered look-ups on one host above which timing cannot tie one to a packet.
const maxSilentLookups = 64

func (n *Network) indexNeighbours(messages []capture.Neighbour) *neighbourIndex {
	index := &neighbourIndex{
		askers: map[capture.Addr]*Namespace{}, answerers: map[capture.Addr][]*Namespace{}, macOwners: map[packet.MAC]*Namespace{},
		heard: map[int]bool{}, lookups: map[lookupKey]*Lookup{}, silent: map[int][]*Lookup{},
	}
	for i := range messages {
		index.add(n.At(messages[i].Point), &messages[i])
	}
	for ns, link := range n.Links() {
		index.macOwners[link.MAC] = ns
	}
	for _, l := range index.order {
		index.findAsker(l)
		index.findAnswerers(l)
		if l.Asked != nil && l.Unanswered(l.Asked) {
			index.silent[l.On.Index] = append(index.silent[l.On.Index], l)
		}
	}
	maps.DeleteFunc(index.silent, func(_ int, lookups []*Lookup) bool { return len(lookups) > maxSilentLookups })
	return index
}

func (index *neighbourIndex) add(on *Namespace, message *capture.Neighbour) {
	index.heard[on.Index] = true
	isProbe := message.Sender == message.Target || message.Sender == 0 || message.Sender.IP().IsUnspecified()
	if isProbe && !message.Answer {
		return
	}
	key := lookupKey{on.Index, message.Target}
	l := index.lookups[key]
	if l == nil {
		l = &Lookup{On: on, Target: message.Target}
		index.lookups[key], index.order = l, append(index.order, l)
	}
	if message.Answer {
		l.Answers = append(l.Answers, message)
	} else {
		l.Questions = append(l.Questions, message)
	}
}

// findAsker works out which questions are the host's own. One that it received and sent again, it only bridged.
func (index *neighbourIndex) findAsker(l *Lookup) {
	received := map[capture.Addr]bool{}
	for _, q := range l.Questions {
		received[q.Sender] = received[q.Sender] || q.Point.Dir.Received()
	}
	for _, q := range l.Questions {
		holds := l.On.Holds(q.Sender.IP())
		sent := q.Point.Dir == packet.Out && !received[q.Sender]
		own := sent && (holds || !l.On.HasLinks()) || q.Point.Dir == packet.NoDirection && holds
		if own && l.On.Inner == nil && !q.Sender.IP().IsLinkLocalUnicast() {
			if earlier, taken := index.askers[q.Sender]; taken && earlier != l.On {
				index.askers[q.Sender] = nil
			} else {
				index.askers[q.Sender] = l.On
			}
		}
		byPod := q.Point.Dir.Received() && l.On.IsPodLink(q.Point.Iface)
		if (own || byPod) && (l.Asked == nil || q.Count > l.Asked.Count) {
			l.Asked = q
		}
	}
}

func (index *neighbourIndex) findAnswerers(l *Lookup) {
	received := map[packet.MAC]bool{}
	for _, answer := range l.Answers {
		received[answer.MAC] = received[answer.MAC] || answer.Point.Dir.Received()
	}
	for _, answer := range l.Answers {
		if answer.Point.Dir != packet.Out || received[answer.MAC] {
			continue
		}
		index.macOwners[answer.MAC] = l.On
		if l.On.Inner == nil && !slices.Contains(index.answerers[l.Target], l.On) {
			index.answerers[l.Target] = append(index.answerers[l.Target], l.On)
		}
	}
}

// Lookups returns every look-up, in the order of the captures.
func (n *Network) Lookups() []*Lookup { return n.neighbours().order }

// Lookup returns what a namespace saw of the look-ups for an address, or nil.
func (n *Network) Lookup(on *Namespace, target capture.Addr) *Lookup {
	return n.neighbours().lookups[lookupKey{on.Index, target}]
}

// SilentLookups returns a namespace's own look-ups that got no answer, unless they are too many to tell apart.
func (n *Network) SilentLookups(on *Namespace) []*Lookup { return n.neighbours().silent[on.Index] }

// AskerFrom returns the one host that sent questions from an address, or nil.
func (n *Network) AskerFrom(addr capture.Addr) *Namespace { return n.Same(n.neighbours().askers[addr]) }

// Answerers returns the hosts that sent answers for an address.
func (n *Network) Answerers(addr capture.Addr) []*Namespace { return n.neighbours().answerers[addr] }

// MACOwner returns the namespace that has a MAC, or that answered with it, or nil.
func (n *Network) MACOwner(mac packet.MAC) *Namespace { return n.Same(n.neighbours().macOwners[mac]) }

// MayHaveIgnored reports whether a host's capture leaves it open that it was asked for an address and did not answer.
func (n *Network) MayHaveIgnored(ns *Namespace, target capture.Addr) bool {
	if l := n.Lookup(ns, target); l != nil {
		return len(l.Answers) == 0
	}
	return !ns.SeesEverything() || !n.neighbours().heard[ns.Index]
}
