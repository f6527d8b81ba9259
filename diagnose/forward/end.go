package forward

import (
	"slices"

	"synpath/capture"
	"synpath/capture/host"
	"synpath/diagnose/firewall"
	"synpath/diagnose/routing"
)

// End is how and where a trace ends. Which of the fields after Visit are set depends on the kind.
type End struct {
	Kind EndKind
	// Visit is where the packet ended, or where it was last seen if the kind gives only a place. It is nil for Undetermined
	// and Answered, and may be for TooLarge and Stalled.
	Visit *Visit

	Rule      *firewall.Event
	Route     *routing.Decision
	Log       *capture.KernelLog
	Neighbour *host.Neighbour
	Policy    *PolicyCheck
	IPsec     *host.IPsecPolicy
	// Programs are those at Hook of which one dropped the packet. There are none if they were not saved.
	Hook     host.Hook
	Programs []*host.Attachment
	// Carrier is the predicted trace of an encrypted tunnel's own packets, or nil. Where a rule or a route stops those, the
	// kind says so, and Visit is the carrier's.
	Carrier *Trace
	// Reached is the last visit to the same namespace that the saved state leads to.
	Reached *Visit

	// Target and Question are set if an ARP or NDP look-up failed. The question is nil if no capture shows it. Waiting is the
	// visit whose packet waited for the answer, if there is one. Where a rule, a route or a tunnel stopped the look-up, the kind
	// says so, and Visit is the look-up's own.
	Target   capture.Addr
	Question *capture.Neighbour
	Waiting  *Visit
}

// EndKind is a kind of End.
type EndKind uint8

// The kinds that are no failure.
const (
	Undetermined EndKind = iota // the evidence ends before the packet does
	Answered                    // the reply reached the client
	Reset                       // it did, and a reset followed before any answer
)

// The kinds that give only a place.
const (
	LeftHost     EndKind = Reset + 1 + iota // it left, and was not seen again
	LostInside                              // it came in, and nothing was seen to leave; Reached is set
	EnteredPod                              // it went into a namespace that was not saved
	EnteredVPN                              // it went into an encrypted tunnel
	NeverWrapped                            // it went into a tunnel device, and no outer packet came out
	NeverSeen                               // no capture shows what the socket sent
	Refused                                 // it got a RST or an ICMP error
	Stalled                                 // later data stopped getting through
	MayBeSplit                              // another flow may be the rest of this one
	OrderGuessed                            // nothing shows which host saw it last
)

// The kinds that say what the kernel did.
const (
	Filtered            EndKind = OrderGuessed + 1 + iota // Rule drops or rejects it
	FilteredBySome                                        // netfilter stops it, by one of the visit's Suspects if there are any
	FilteredAndLogged                                     // Log says that a rule drops or rejects it
	DeniedByPolicy                                        // Policy denies it, and no saved rule shows that
	RejectedAfterRoute                                    // a router's ICMP error shows that it found a route, so a rule speaks
	Unrouted                                              // Route drops it
	ReportedUnreachable                                   // a router's ICMP error says that it has no route
	Loop                                                  // it goes round; Visit is nil if no capture shows that
	NoBackend                                             // a Service or an IPVS service has none to give it to
	ConntrackFull
	NoNATPort          // Rule finds no free port
	NoNeighbour        // nobody answers for Target
	PodLacksNeighbour  // the pod asks its own link for the client's address, Target
	WrongMAC           // the sender's Neighbour entry has a MAC that the next hop does not have
	ARPOff             // the link that it leaves by does not look neighbours up
	BridgePortClosed   // spanning tree or isolation keeps it from the port
	NoHairpin          // the bridge does not send it back by the port that it came from
	HairpinWithoutSNAT // it comes back to its sender with the sender's address as its source
	NoListener
	PingIgnored
	IPv6Off      // the link that it came in by takes no IPv6
	LowTTL       // it runs out of hops with no loop; see TTLCutAt
	RefusedByPod // the refusal came out of a namespace that was not saved
	WrongReply   // the reply has addresses that the client, or a router on the way, does not expect
	TooLarge     // large packets vanish where small ones pass
	TunnelToSelf
	NoTunnelDevice
	BadChecksum
	NotUnwrapped
	LostInUnderlay
	CutOffFromParent // between a macvlan or ipvlan link and its parent; see Visit.Sublink
	DroppedByProgram // one of Programs drops it
	NoPeer           // no WireGuard peer's AllowedIPs cover its destination
	NoHandshake      // WireGuard cannot reach the peer
	UnknownKey       // the far end has no peer with the sender's key
	SourceNotAllowed // the far end's AllowedIPs do not cover its source
	TunnelInItself   // WireGuard's own packets are routed into the tunnel
	IPsecBlocks      // IPsec discards it
	NotEncrypted     // IPsec demands encryption
	IPsecHasNoKeys   // IPsec would encrypt it
)

// Failed reports whether the flow is known not to work.
func (e *End) Failed() bool { return e.Kind > Reset }

// IsPlaceOnly reports whether the flow failed, and nothing says why.
func (e *End) IsPlaceOnly() bool { return e.Failed() && !e.HasCause() }

// HasCause reports whether the flow failed, and the end says what stopped it.
func (e *End) HasCause() bool { return e.Kind > OrderGuessed }

// DroppedBy reports whether routing drops the packet with one of the verdicts.
func (e *End) DroppedBy(verdicts ...routing.Verdict) bool {
	return e.Kind == Unrouted && slices.Contains(verdicts, e.Route.Verdict)
}

// HasNoRoute reports whether the packet ended for lack of a route, or on a route or rule that discards it.
func (e *End) HasNoRoute() bool {
	return e.Kind == ReportedUnreachable || e.DroppedBy(routing.NoRoute, routing.Unreachable, routing.Prohibit, routing.Blackhole)
}

// endFinder returns the end of the packet on a visit, or nil if it is not of the kind that it looks for.
type endFinder func(*Visit) *End

// The ways in which a packet can end, in the order in which they are tried.
var (
	// flowEnds show in the flow as a whole.
	flowEnds = []func(*Trace) *End{seenTunnelToSelf, stalled, seenWrongReply, seenLoop, lowTTL}

	// endsInStack and endsOnDelivery are in the kernel's order.
	endsInStack    = []endFinder{droppedByProgram, ipv6Off, emptyVirtualService, tunnelToSelf, filtered, unrouted}
	endsOnDelivery = []endFinder{
		cutOffFromParent, noNeighbour, podLacksNeighbour, bridgePortClosed, hairpin, noListener, refusedByPod,
		pingIgnored, wrongMAC, noTunnelDevice, badChecksum,
	}
	certainEnds []endFinder

	// These rest on weaker evidence: counters, rules that only may match, and what was not seen.
	endsInConntrack = []endFinder{conntrackFull, noNATPort}
	likelyEnds      = slices.Concat(endsInConntrack, []endFinder{
		filteredAndLogged, filteredBySuspect, martianByDefault, noListedBackend, reportedUnreachable, refusedByHost,
		notUnwrapped, lostInUnderlay, countedByProgram, wayOutClosed, arpOff,
	})
)

// An encrypted tunnel's packets get a trace of their own, so this list refers to itself, and cannot have an initializer.
func init() {
	certainEnds = slices.Concat([]endFinder{predictedLoop, misdelivered}, endsInStack,
		[]endFinder{stoppedByIPsec, stoppedInWireGuard},
		endsOnDelivery, []endFinder{sameEndAgain, backAtClient})
}

func (v *Visit) firstEnd(finders []endFinder) *End {
	for _, find := range finders {
		if end := find(v); end != nil {
			return end
		}
	}
	return nil
}
