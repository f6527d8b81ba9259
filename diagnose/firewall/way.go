package firewall

import (
	"net/netip"
	"slices"
)

// noIface stands where a packet has no such interface, as "" stands for an unknown one. No name can hold a slash.
const noIface = "/"

// state is all that rules and routing can change about a packet. Ways of equal state have the same future.
type state struct {
	src, dst        netip.AddrPort
	in, out         string
	inPort, outPort string
	mark, connMark  mark
	ttl             uint8
	bridged         bool

	conn             ConnState
	tracking         tracking
	dnat, snat       truth // the connection's status
	dstDone, srcDone bool  // that half of NAT is decided, so its chains are skipped

	wrongDst, wrongSrc bool // a rewrite cannot have given the address that was seen
	uncounted          bool // it matched a rule whose counter stood still
	fate               Fate
	answer             Answer
}

type tracking uint8

const (
	notTrackedYet tracking = iota
	tracked
	untracked
)

// way is one course that the packet may have taken, or several that have come to the same state.
type way struct {
	state
	past *history
}

// history is a graph of events that ways share. A node holds an event or joins two pasts.
type history struct {
	event       *occurrence
	prev, other *history
	certain     []eventKey // the events that are on every path to here
	visited     bool
}

// eventKey tells whether two ways have met the same event.
type eventKey struct {
	chain    *chain
	position int
	kind     Kind
	hook     Hook
	caller   *chain // for a mark, since one rule, such as KUBE-MARK-MASQ's, sets it for many reasons
}

type occurrence struct {
	Event
	key   eventKey
	via   *call
	order int
}

// call is a stack of jumps.
type call struct {
	rule  *Rule
	outer *call
	depth int
}

func (c *call) rules() []*Rule {
	var rules []*Rule
	for ; c != nil; c = c.outer {
		rules = append(rules, c.rule)
	}
	slices.Reverse(rules)
	return rules
}

func (h *history) certainKeys() []eventKey {
	if h == nil {
		return nil
	}
	return h.certain
}

func (h *history) with(o *occurrence) *history {
	certain := h.certainKeys()
	if !slices.Contains(certain, o.key) && len(certain) < maxCertain {
		certain = append(slices.Clip(certain), o.key)
	}
	return &history{event: o, prev: h, certain: certain}
}

func (h *history) join(other *history) *history {
	if h == other {
		return h
	}
	return &history{prev: h, other: other, certain: common(h.certainKeys(), other.certainKeys())}
}

func common(a, b []eventKey) []eventKey {
	notInB := func(key eventKey) bool { return !slices.Contains(b, key) }
	if !slices.ContainsFunc(a, notInB) {
		return a
	}
	return slices.DeleteFunc(slices.Clone(a), notInB)
}

// merge joins the ways of equal state, in place.
func merge(ways []way) []way {
	const fewWays = 8
	var index map[state]int
	if len(ways) > fewWays {
		index = make(map[state]int, len(ways))
	}
	merged := ways[:0]
	for _, y := range ways {
		at, found := index[y.state]
		if index == nil {
			at = slices.IndexFunc(merged, func(m way) bool { return m.state == y.state })
			found = at >= 0
		}
		if found {
			merged[at].past = merged[at].past.join(y.past)
			continue
		}
		if index != nil {
			index[y.state] = len(merged)
		}
		merged = append(merged, y)
	}
	return merged
}

func partition(ways []way, pick func(*way) bool) (picked, rest []way) {
	for i := range ways {
		if pick(&ways[i]) {
			picked = append(picked, ways[i])
		} else {
			rest = append(rest, ways[i])
		}
	}
	return picked, rest
}
