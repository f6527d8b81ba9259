package firewall

import (
	"net/netip"
	"slices"
)

// Result is what the rules do to a packet, over all the branches that agree with what was seen.
type Result struct {
	// Fate is Undecided if the branches differ. Fates lists them all.
	Fate  Fate
	Fates []Fate
	// Events are in the order in which the packet meets them.
	Events []Event
	// Final is the packet at the end, on the branches that let it pass if there are any. A field in which they differ is unknown.
	Final View
	// Contradicted means that no branch gives all that was seen: IPVS, eBPF or a change of the rules is at work. Events
	// then omits the rewrites and stops that were seen not to happen.
	Contradicted bool
	// Incomplete means that the walk gave up, on a loop or on too many branches. Fate is Undecided, with no Events.
	Incomplete bool
	// Partial means that some of the host's rules could not be read, as Parse's notices say.
	Partial bool
}

// Fate is how a trip ends.
type Fate uint8

// The fates.
const (
	Undecided Fate = iota
	Left           // by an interface
	Delivered      // to this host's sockets
	Dropped
	Rejected
	Unrouted // no rule stopped it, but there is no route, or its TTL ran out
)

func (f Fate) String() string {
	return [...]string{"undecided", "left", "delivered", "dropped", "rejected", "unrouted"}[f]
}

// View is a packet at one point of its trip. Zero values are unknown or absent.
type View struct {
	Src, Dst    netip.AddrPort
	Proto       uint8
	IsReply     bool
	In, Out     string // bridge ports, for a rule of the bridge family
	Bridged     bool   // it is crossing a bridge, not being routed
	Mark        uint32
	MarkUnknown bool
	Zone        Zone
	// WrongZone means that conntrack finds no entry for it, as the entry is in another zone.
	WrongZone bool
}

// Event is something that a rule, or a chain's policy, does to the packet.
type Event struct {
	Kind Kind
	Rule *Rule
	Hook Hook
	// Jumps are the rules that led from the hook's chain to Rule's, outermost first.
	Jumps []*Rule
	// OtherJumps means that other branches reach the rule by other jumps.
	OtherJumps bool
	// Packet is the packet as the rule met it; for SetMark and SetZone, with the new value.
	Packet View
	// To is the new address of a rewrite. Its address or port is zero if it is unknown.
	To netip.AddrPort
	// Ports are the first and last that a rewrite may give, or zero if it names none.
	Ports  [2]uint16
	Answer Answer // of a Reject
	// Certain means that every remaining branch has this event. Otherwise it is a candidate.
	Certain bool
	// Settled means that it is Certain only because Trip.Seen or the counters ruled out other branches.
	Settled bool

	walk *walkRecord
}

// Kind is a kind of Event.
type Kind uint8

// The kinds.
const (
	DNAT Kind = iota
	Redirect
	SNAT
	Masquerade
	Drop // by a rule or a policy
	Reject
	Queue      // handed to a program, which may drop it or let it pass; never Certain to stop it
	Unreadable // a rule whose action is not understood, and may be a drop
	NoTrack
	SetMark
	TProxy
	SetZone
)

func (k Kind) String() string {
	return [...]string{
		"DNAT", "redirect", "SNAT", "masquerade", "drop", "reject", "queue", "unreadable", "notrack", "mark", "tproxy", "zone",
	}[k]
}

// Hook is a netfilter hook. Rule.Family tells the bridge's hooks from IP's.
type Hook uint8

// The hooks.
const (
	Prerouting Hook = iota
	Input
	Forward
	Output
	Postrouting
	Ingress
	Egress
	hookCount
)

var hookNames = [hookCount]string{"prerouting", "input", "forward", "output", "postrouting", "ingress", "egress"}

func (h Hook) String() string { return hookNames[h] }

// Of returns the events of the given kinds.
func (r Result) Of(kinds ...Kind) []Event {
	var events []Event
	for _, e := range r.Events {
		if slices.Contains(kinds, e.Kind) {
			events = append(events, e)
		}
	}
	return events
}

// Stops returns what ends the packet, or may: one Certain event, or the candidates.
func (r Result) Stops() []Event { return r.Of(Drop, Reject, Queue, Unreadable) }

// DstRewrites returns the DNAT and redirect events.
func (r Result) DstRewrites() []Event { return r.Of(DNAT, Redirect) }

// SrcRewrites returns the SNAT and masquerade events.
func (r Result) SrcRewrites() []Event { return r.Of(SNAT, Masquerade) }

// Chains returns the names of the chains that led to the rule, from the hook's to the rule's own.
func (e Event) Chains() []string {
	names := make([]string, 0, len(e.Jumps)+1)
	for _, jump := range e.Jumps {
		names = append(names, jump.Chain)
	}
	return append(names, e.Rule.Chain)
}

// Entered returns the names of the chains of the rule's table that the packet entered, in order. That includes the
// chains from which it returned.
func (e Event) Entered() (names []string) {
	for _, c := range e.walk.entered {
		if c.table == e.Rule.chain.table {
			names = append(names, c.name)
		}
	}
	return names
}

// baseChain returns the chain that the hook called.
func (e Event) baseChain() *chain {
	if len(e.Jumps) > 0 {
		return e.Jumps[0].chain
	}
	return e.Rule.chain
}
