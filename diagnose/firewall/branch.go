package firewall

import (
	"net/netip"
	"slices"
)

// noIface stands where a packet has no such interface, as "" stands for an unknown one. No name can hold a slash.
const noIface = "/"

// packetState is all that rules and routing can change about a packet. Branches of equal state have the same future.
type packetState struct {
	src, dst        netip.AddrPort
	in, out         string
	inPort, outPort string
	mark, connMark  mark
	ttl             uint8
	bridged         bool

	conn             ConnState
	tracking         tracking
	zone             Zone
	hasZone          bool  // a rule has set the zone
	wrongZone        bool  // its connection's entry is in another zone
	dnat, snat       truth // the connection's status
	dstDone, srcDone bool  // that half of NAT is decided, so its chains are skipped

	wrongDst, wrongSrc bool // a rewrite cannot have given the address that was seen
	contradictsCounter bool // it matched a rule whose counter did not move
	fate               Fate
	answer             Answer
}

type tracking uint8

const (
	notTrackedYet tracking = iota
	tracked
	untracked
)

// branch is one course that the packet may have taken through the rules. A match that cannot be decided splits a
// branch in two, and branches that reach the same state merge.
type branch struct {
	packetState
	history *eventGraph
}

// eventGraph is the history of a branch. Branches share its nodes: each holds an event, or joins two histories.
type eventGraph struct {
	event       *recordedEvent
	prev, other *eventGraph
	certain     []eventKey // the events that are on every path to here
	visited     bool
}

// eventKey tells whether two branches have met the same event.
type eventKey struct {
	chain    *chain
	position int
	kind     Kind
	hook     Hook
	caller   *chain // for a mark, since one rule, such as KUBE-MARK-MASQ's, sets it for many reasons
}

type recordedEvent struct {
	Event
	key   eventKey
	via   *jumpStack
	order int
}

// jumpStack is the jumps that led to a chain, innermost first.
type jumpStack struct {
	rule  *Rule
	outer *jumpStack
	depth int
}

func (c *jumpStack) rules() []*Rule {
	var rules []*Rule
	for ; c != nil; c = c.outer {
		rules = append(rules, c.rule)
	}
	slices.Reverse(rules)
	return rules
}

func (h *eventGraph) certainKeys() []eventKey {
	if h == nil {
		return nil
	}
	return h.certain
}

func (h *eventGraph) with(o *recordedEvent) *eventGraph {
	certain := h.certainKeys()
	if !slices.Contains(certain, o.key) && len(certain) < maxCertain {
		certain = append(slices.Clip(certain), o.key)
	}
	return &eventGraph{event: o, prev: h, certain: certain}
}

func (h *eventGraph) join(other *eventGraph) *eventGraph {
	if h == other {
		return h
	}
	return &eventGraph{prev: h, other: other, certain: common(h.certainKeys(), other.certainKeys())}
}

func common(a, b []eventKey) []eventKey {
	notInB := func(key eventKey) bool { return !slices.Contains(b, key) }
	if !slices.ContainsFunc(a, notInB) {
		return a
	}
	return slices.DeleteFunc(slices.Clone(a), notInB)
}

// merge joins the branches of equal state, in place.
func merge(branches []branch) []branch {
	const fewBranches = 8
	var index map[packetState]int
	if len(branches) > fewBranches {
		index = make(map[packetState]int, len(branches))
	}
	merged := branches[:0]
	for _, br := range branches {
		at, found := index[br.packetState]
		if index == nil {
			at = slices.IndexFunc(merged, func(m branch) bool { return m.packetState == br.packetState })
			found = at >= 0
		}
		if found {
			merged[at].history = merged[at].history.join(br.history)
			continue
		}
		if index != nil {
			index[br.packetState] = len(merged)
		}
		merged = append(merged, br)
	}
	return merged
}

func partition(branches []branch, pick func(*branch) bool) (picked, rest []branch) {
	for i := range branches {
		if pick(&branches[i]) {
			picked = append(picked, branches[i])
		} else {
			rest = append(rest, branches[i])
		}
	}
	return picked, rest
}
