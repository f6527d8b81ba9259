// Package routing makes the Linux kernel's routing decisions from a host's saved state.
package routing

import (
	"net/netip"

	"synpath/capture/host"
	"synpath/internal/phrase"
)

// Packet is what a routing decision depends on. It has the addresses that routing sees: after DNAT, before SNAT.
type Packet struct {
	// Src may be invalid for a packet that starts on the host.
	Src, Dst netip.Addr
	// In is the link that the packet arrived on, or "" if it starts on the host. A bridge's port stands for the bridge.
	In string
	// Out is the link that the sending socket is bound to, if any.
	Out              string
	Proto            uint8  // 0 if unknown
	SrcPort, DstPort uint16 // 0 if unknown
	// MarkKnown has a 1 for each bit of Mark that is known.
	Mark, MarkKnown uint32
}

// WholeMark is the MarkKnown of a packet whose mark is known.
const WholeMark = ^uint32(0)

// Verdict is what routing does with a packet.
type Verdict uint8

// The verdicts. NoRoute and those after it drop the packet.
const (
	Undecided Verdict = iota
	Send              // forwarded, or sent from the host
	Local
	Broadcast
	NoRoute
	Unreachable
	Prohibit
	Blackhole
	ForwardingOff
	RPFilter
	Martian // an address that may not arrive from outside, such as a source that is the host's own
)

func (v Verdict) String() string {
	return [...]string{"undecided", "send", "local", "broadcast", "no route", "unreachable", "prohibit", "blackhole",
		"forwarding off", "rp_filter", "martian"}[v]
}

// Drops reports whether the packet goes no further.
func (v Verdict) Drops() bool { return v >= NoRoute }

// Decision is the result of routing one packet.
type Decision struct {
	Verdict Verdict
	// Reason says in a clause why the packet is dropped, or why the verdict is Undecided.
	Reason phrase.Text
	// Rule and Route are those that matched the destination. Either may be nil.
	Rule  *host.Rule
	Route *host.Route
	// Hops are the ways out for Send. Of several, the kernel picks one by a hash that cannot be known.
	Hops []Hop
	// Sysctl names the setting behind ForwardingOff, RPFilter or Martian, if there is one.
	Sysctl string
	// Strict and Reverse explain RPFilter: the mode, and the host's route back to the source, which is nil if it has none.
	Strict  bool
	Reverse *host.Route
	// Candidates are the possible decisions behind an Undecided one, if they are known. The first assumes that every
	// setting that was not saved is off.
	Candidates []Decision
}

// Hop is one way out of the host.
type Hop struct {
	Iface   string
	Gateway netip.Addr // invalid if the destination is on the link
	// Src is the address that the host itself would send from. It is invalid if that cannot be told.
	Src netip.Addr
	MTU int // the route's, or else the link's; 0 if unknown
}

// Leaves reports whether the packet is sent, and may go out by the link.
func (d *Decision) Leaves(iface string) bool {
	for _, hop := range d.Hops {
		if hop.Iface == iface {
			return true
		}
	}
	return false
}
