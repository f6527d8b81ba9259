package cause

import (
	"slices"

	"synpath/correlate"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/firewall"
	"synpath/diagnose/fix"
	"synpath/diagnose/forward"
	"synpath/diagnose/routing"
	"synpath/diagnose/topology"
)

// addressMissing finds a server that is handed the packets for a balanced or virtual address, and does not hold it.
func addressMissing(t *forward.Trace) *finding.Candidate {
	loops := t.End.Kind == forward.Loop
	if !loops && !t.End.DroppedBy(routing.ForwardingOff, routing.NoRoute) || t.Proto == correlate.ICMPEcho {
		return nil
	}
	for _, v := range t.Request {
		if v != t.End.Visit && !loops || !looksLikeBackend(v) || loops && !isHandedOneAddress(v) {
			continue
		}
		addr := v.Dst.Addr.IP()
		cure := fix.LocalRoute(v.Namespace, addr)
		if t.Replay(t.With(cure.Edits...)).End.Kind == t.End.Kind {
			continue
		}
		return finding.New(finding.AddressMissing, finding.Error, v.Namespace, addr, func(f *finding.Finding) {
			f.SetBrief("%s is not an address of this host", addr)
			f.Summarize("%s is handed %s and listens on that port, but does not hold the address %s.",
				v.Name, describe.Packet(v), addr)
			describe.LastSeen(f, v)
			f.AddEvidence("A balancer that passes packets on unchanged needs each backend to take its address as its own.")
			f.AddEvidence("%s is no router: its only way to %s is back where the packet came from.", v.Name, addr)
			f.AddAdvice("Restore the address on %s. In a cloud, the guest agent adds it. "+
				"With keepalived or IPVS in direct routing, "+
				"put it on lo, with arp_ignore = 1 and arp_announce = 2.", v.Name)
			f.AddFix(cure, "Until the next boot, take the packets for it.")
		})
	}
	return nil
}

// looksLikeBackend reports whether a host that gets a request for a foreign address would serve it, and is not meant to
// route it.
func looksLikeBackend(v *forward.Visit) bool {
	t, dst := v.Trace, v.Dst.Addr.IP()
	if !v.IsFirst() || v.Entry != firewall.Received || !v.HasLinks() || len(v.RoutedTo()) != 1 || v.RoutedTo()[0].Addr() != dst {
		return false
	}
	if listener, _ := v.State.Listening(uint8(v.Proto), v.Dst.AddrPort()); listener == nil || t.IsPod(v.Dst.Addr) {
		return false
	}
	way := v.Router().Lookup(routing.Packet{Dst: dst})
	hasWayOn := way.Verdict == routing.Send && (way.Route.Dst.Bits() > 0 || !way.Leaves(v.InIface()))
	isRealHolder := func(ns *topology.Namespace) bool {
		return !ns.State.Holder(dst).Loopback && !forward.Passes(t.Request, ns)
	}
	if hasWayOn || slices.ContainsFunc(t.Holders(dst), isRealHolder) || len(v.Firewall().SrcRewrites()) > 0 {
		return false
	}
	// A neighbour that sends it a whole network takes it for a router.
	if sender := v.FrameSender(); sender != nil && v.Holds(sender.NextHop()) {
		return isHandedOneAddress(v)
	}
	link := v.State.Link(v.InIface())
	for i := 0; link != nil && i < len(link.Addrs); i++ {
		if t.GatewayOf(link.Addrs[i].Addr()) != nil {
			return false
		}
	}
	// A sender on the same link is no balancer: it uses this host as its gateway.
	near, _ := v.SubnetOf(v.Source())
	return near == nil || v.Previous != nil
}

// isHandedOneAddress reports whether the sender has a route for just this destination.
func isHandedOneAddress(v *forward.Visit) bool {
	sender := v.FrameSender()
	return sender != nil && sender.Route().Route != nil && sender.Route().Route.Dst.IsSingleIP() && v.Holds(sender.NextHop())
}
