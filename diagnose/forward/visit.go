package forward

import (
	"cmp"
	"net/netip"
	"slices"

	"synpath/capture"
	"synpath/capture/packet"
	"synpath/correlate"
	"synpath/diagnose/firewall"
	"synpath/diagnose/routing"
	"synpath/diagnose/topology"
	"synpath/internal/netfacts"
)

// Visit is one packet's passage through one namespace. A packet that enters or leaves a tunnel there makes two: the inner
// packet's and the outer one's.
type Visit struct {
	*topology.Namespace
	Trace    *Trace
	Previous *Visit // or nil

	Packet // as it entered
	Entry  firewall.Entry
	// In is the interface that received it, and Out the one by which routing was seen to send it. Either may be "".
	In, Out string
	// AfterGap means that a prediction came here across machines whose state is unknown.
	AfterGap bool

	// Hops are its sightings, if any. Arrived is the one that came in, and Left the one that went out. Either may be nil.
	Hops          []correlate.Hop
	Arrived, Left *correlate.Hop
	firstHop      int // the index of Hops[0] in the path

	walked  *firewall.Result
	decided *routing.Decision
}

// Basis says how the visit is known.
func (v *Visit) Basis() Basis {
	if len(v.Hops) == 0 && v.Trace.Basis == Seen {
		return Inferred
	}
	return v.Trace.Basis
}

func (v *Visit) predicted() bool { return v.Trace.Basis == Predicted }

// SeesEverything reports whether the packet would be in a capture here, on whatever interface.
func (v *Visit) SeesEverything() bool { return !v.predicted() && v.Namespace.SeesEverything() }

// WouldSee reports whether the packet would be in a capture here, if it passed an interface.
func (v *Visit) WouldSee(iface string) bool { return !v.predicted() && v.Namespace.WouldSee(iface) }

// Wire returns the addresses that the rules and routes see as the packet enters: the outer ones, if it is wrapped.
func (v *Visit) Wire() (src, dst capture.Endpoint) {
	if !v.IsOuter() {
		return v.Src, v.Dst
	}
	src, dst = capture.Endpoint{Addr: v.Tunnel.Src}, capture.Endpoint{Addr: v.Tunnel.Dst, Port: v.Tunnel.Port}
	if len(v.Hops) > 0 {
		src.Port = v.Hops[0].OuterSrcPort
	}
	return src, dst
}

// Source returns the source address that Wire gives.
func (v *Visit) Source() netip.Addr {
	src, _ := v.Wire()
	return src.Addr.IP()
}

// Final returns the flow's own addresses after the NAT of this visit. A part that cannot be told is zero.
func (v *Visit) Final() (src, dst capture.Endpoint) {
	switch {
	case v.Left != nil:
		return v.Left.Src, v.Left.Dst
	case v.IsOuter() || v.Firewall().Incomplete:
		return v.Src, v.Dst
	}
	return capture.EndpointOf(v.Firewall().Final.Src), capture.EndpointOf(v.Firewall().Final.Dst)
}

// InIface returns the receiving interface as the IP stack sees it. Where no capture shows it, the route back to the source
// tells it.
func (v *Visit) InIface() string {
	if v.In != "" || v.Entry == firewall.Sent {
		return v.StackIface(v.In)
	}
	if hops := v.WaysTo(v.Source()); len(hops) == 1 {
		return hops[0].Iface
	}
	return ""
}

// OutIface returns the interface by which the packet was seen to leave, or else by which routing sends it, or "".
func (v *Visit) OutIface() string {
	if way := v.WayOut(); v.Out == "" && way != nil {
		return way.Iface
	}
	return v.Out
}

// Unsent reports whether the visit is known only from the ICMP error that the host sent itself about the request.
func (v *Visit) Unsent() bool {
	return len(v.Hops) > 0 && v.firstHop == 0 && !v.IsReply && v.Trace.Path.Unsent
}

// followsOnSameHost reports whether the visit before this one was to the same namespace.
func (v *Visit) followsOnSameHost() bool {
	return v.Previous != nil && v.Previous.Namespace == v.Namespace
}

// cameOutOfTunnel reports whether the packet was unwrapped here.
func (v *Visit) cameOutOfTunnel() bool {
	return !v.IsOuter() && v.followsOnSameHost() && v.Previous.IsOuter()
}

// Leaves reports whether the packet was seen to leave, or leaves unseen.
func (v *Visit) Leaves() bool { return v.Left != nil || v.LeavesUnseen() }

// LeavesUnseen reports whether the rules and routes send the packet out by a link that was not captured.
func (v *Visit) LeavesUnseen() bool {
	if v.Left != nil {
		return false
	}
	way := v.WayOut()
	return way != nil && !v.WouldSee(way.Iface) && v.Firewall().Fate == firewall.Left
}

// HandedToPod reports whether the packet was seen to leave for a pod's or a container's namespace.
func (v *Visit) HandedToPod() bool {
	if v.Left == nil {
		return false
	}
	// What a node takes out of the overlay is for one of its own pods, unless it undoes a NodePort's SNAT.
	return !v.HasLinks() && v.cameOutOfTunnel() && v.Left.Dst == v.Dst || v.LeadsToPods(v.Left.Iface)
}

// HeadsForPod reports whether the state sends the packet on to a pod, by a link that was not captured.
func (v *Visit) HeadsForPod() bool {
	return !v.IsOuter() && v.LeavesUnseen() && v.LeadsToPods(v.WayOut().Iface)
}

// LastSeen returns the last visit up to this one that has sightings, or nil.
func (v *Visit) LastSeen() *Visit {
	for v != nil && len(v.Hops) == 0 {
		v = v.Previous
	}
	return v
}

// Later returns the visits that follow this one in the same direction.
func (v *Visit) Later() []*Visit {
	visits := v.Trace.Request
	if v.IsReply {
		visits = v.Trace.Reply
	}
	if i := slices.Index(visits, v); i >= 0 {
		return visits[i+1:]
	}
	return nil
}

// Request returns the request's visit to the same namespace, or nil.
func (v *Visit) Request() (found *Visit) {
	// A pod that reaches itself through a Service is both the client and the server. The reply ends at the client.
	if first := v.Trace.Request[0]; v.IsReply && v.Entry != firewall.Sent && first.Entry == firewall.Sent &&
		first.Namespace == v.Namespace && !first.IsOuter() && v.Src == first.Dst {
		return first
	}
	// A request that passed here twice left two conntrack entries. The reply belongs to the one with its addresses.
	for earlier := v; earlier != nil; earlier = earlier.Previous {
		if !earlier.IsReply && !earlier.IsOuter() && earlier.Namespace == v.Namespace {
			if earlier == v || v.answers(earlier) {
				return earlier
			}
			found = cmp.Or(found, earlier)
		}
	}
	if found != nil {
		return found
	}
	for _, request := range v.Trace.Request {
		if request.Namespace == v.Namespace && (found == nil || !request.IsOuter()) {
			found = request
		}
	}
	return found
}

func (v *Visit) answers(request *Visit) bool {
	src, dst := request.Final()
	return v.Src == dst && v.Dst == src
}

// SentRefusal reports whether the RST or ICMP error that the request got came from this network stack.
func (v *Visit) SentRefusal() bool {
	at, icmp := v.Trace.RefusedAt(), v.Trace.Rejection()
	if at == nil || v.Left != nil || (icmp != nil && icmp.AboutOuter) != v.IsOuter() {
		return false
	}
	if v.Trace.At(at) != v.Namespace {
		// The host of a container that was not captured sees the refusal come out of it.
		// From a macvlan link, it is first seen as it leaves by the parent.
		cameOut := at.Dir.Received() || topology.IsSublink(v.State.Link(v.In))
		return v.Inner != nil && at.Host == v.Host && at.Namespace == nil && cameOut
	}
	return !at.Dir.Received() || at.Iface == "lo"
}

// couldHaveEnded reports whether the packet can have ended here. A RST or an ICMP error comes from the place where it did.
func (v *Visit) couldHaveEnded() bool {
	icmp := v.Trace.Rejection()
	errorFromHere := icmp != nil && icmp.AboutOuter == v.IsOuter() && v.Holds(icmp.From.IP())
	sentErrorUnseen := errorFromHere && len(v.Hops) == 0 && icmp.At.Host != v.Host
	return v.Left == nil && (!v.Trace.WasRefused() || v.SentRefusal() || sentErrorUnseen)
}

// SenderAddress returns the address of the machine that sent the packet here, on the link that it came in by. It is
// invalid if that machine is unknown.
func (v *Visit) SenderAddress() netip.Addr {
	link, sender := v.State.Link(v.InIface()), v.Previous
	for sender != nil && (sender.Namespace == v.Namespace || sender.Entry == firewall.Bridged) {
		sender = sender.Previous
	}
	if link == nil || sender == nil {
		return netip.Addr{}
	}
	if out := sender.State.Link(sender.OutIface()); out != nil {
		for _, theirs := range out.Addrs {
			addr := theirs.Addr()
			if near, _ := v.SubnetOf(addr); near == link && addr.Is4() == v.Source().Is4() && addr.IsGlobalUnicast() {
				return addr
			}
		}
	}
	return netip.Addr{}
}

// HandedOverBy is SenderAddress, or else the gateway that has the frame's source MAC. That is enough to write a route, but
// not to find fault with one: a router may send from another MAC than it answers with.
func (v *Visit) HandedOverBy() netip.Addr {
	if sender := v.SenderAddress(); sender.IsValid() || v.Arrived == nil || v.Arrived.SrcMAC == (packet.MAC{}) {
		return sender
	}
	for _, route := range v.Routes() {
		for _, hop := range route.Nexthops {
			usable := hop.Gateway.BitLen() == v.Source().BitLen() && !hop.Gateway.IsLinkLocalUnicast()
			if entry := v.State.Neighbour(hop.Gateway, v.InIface()); usable && entry != nil && entry.MAC == v.Arrived.SrcMAC {
				return hop.Gateway
			}
		}
	}
	return netip.Addr{}
}

// NextAddress returns the address of the next place where a packet that left could be captured.
func (v *Visit) NextAddress() capture.Addr {
	if v.IsOuter() {
		return v.Tunnel.Dst
	}
	if next := v.NextHop(); next.IsValid() && !netfacts.IfaceIs(v.Out, netfacts.PluginLink) {
		return capture.AddrOf(next)
	}
	_, dst := v.Final()
	return dst.Addr
}

// ExpectedAt returns the host that should see a packet next, once it was seen to leave, or nil.
func (v *Visit) ExpectedAt() *topology.Namespace {
	for _, request := range SeenOnly(v.Trace.Request) {
		before := request.Previous
		if !v.IsReply || request.Namespace != v.Namespace || before == nil || before.Namespace == v.Namespace {
			continue
		}
		// The two sources differ where a NAT that was not captured lies between.
		if to := v.Left.Dst.Addr; to == Last(before.Hops).Src.Addr || to == request.Src.Addr {
			return before.Namespace
		}
	}
	for _, addr := range []capture.Addr{v.NextAddress(), v.Left.Dst.Addr} {
		if ns := v.Trace.Resident(addr); ns != nil && ns != v.Namespace {
			return ns
		}
	}
	return nil
}
