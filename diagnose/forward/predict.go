package forward

import (
	"slices"

	"synpath/capture"
	"synpath/diagnose/firewall"
	"synpath/diagnose/routing"
	"synpath/diagnose/topology"
)

// Origin is where a packet first meets a saved namespace: it is sent by a socket there, or it comes in by an interface.
type Origin struct {
	*topology.Namespace
	Entry firewall.Entry
	In    string
	// IsSample means that the packet stands for all traffic of its kind. The server is then taken to listen.
	IsSample bool
}

// AnyPort is the port of a sample packet that stands for traffic to all ports.
const AnyPort = 8080

// ClientPort is the source port of a predicted packet. It is in the range that Linux gives to clients.
const ClientPort = 40000

// StandsForItsKind reports whether the trace is that of a sample packet.
func (t *Trace) StandsForItsKind() bool { return t.isSample }

// Predict returns the trace of a packet that nobody sent. If it has no source address, routing picks one.
func Predict(n *topology.Network, from Origin, p Packet) *Trace {
	t := &Trace{Network: n, Basis: Predicted, isSample: from.IsSample}
	return t.finish(t.carryOn(t.start(from, p)))
}

// Replay predicts the same request in another copy of the network. Where the saved state does not tell, the packet goes as
// it did in this trace: to the same backend, and across the same machines that were not saved.
func (t *Trace) Replay(n *topology.Network) *Trace {
	first := t.Request[0]
	p := first.Packet
	if !first.IsOuter() {
		p.Src, p.Dst = t.Src, t.Dst
	}
	if first.IsFirst() && first.Entry == firewall.Sent {
		// With another route or a new link it sends from another address, unless its program chose the old one.
		old, now := first.WaysTo(p.Dst.Addr.IP()), n.Same(first.Namespace).WaysTo(p.Dst.Addr.IP())
		if len(old) > 0 && len(now) > 0 && old[0].Src == p.Src.Addr.IP() && now[0].Src.IsValid() {
			p.Src.Addr = capture.AddrOf(now[0].Src)
		}
	}
	replay := &Trace{Network: n, Basis: Predicted, isSample: t.isSample, original: t}
	if t.original != nil {
		replay.original = t.original
	}
	return replay.finish(replay.carryOn(replay.start(Origin{Namespace: first.Namespace, Entry: first.Entry, In: first.In}, p)))
}

func (t *Trace) start(from Origin, p Packet) *Visit {
	ns := t.Same(from.Namespace)
	if from.Entry == firewall.Sent && (p.Src.Addr == 0 || p.Src.Addr.IP().IsUnspecified()) {
		if ways := ns.WaysTo(p.Dst.Addr.IP()); len(ways) > 0 {
			p.Src.Addr = capture.AddrOf(ways[0].Src)
		}
	}
	if t.Basis == Predicted && p.Src.Port == 0 && p.Dst.Port != 0 {
		p.Src.Port = ClientPort // A socket that found no route has not been given one.
	}
	t.Proto, t.Src, t.Dst = p.Proto, p.Src, p.Dst
	t.Request = []*Visit{{Namespace: ns, Trace: t, Packet: p, Entry: from.Entry, In: from.In}}
	return t.Request[0]
}

// HasGap reports whether a prediction crosses machines whose state is unknown.
func (t *Trace) HasGap() bool {
	isUnknown := func(v *Visit) bool { return v.AfterGap || !v.isModelled() }
	return slices.ContainsFunc(t.Request, isUnknown) || slices.ContainsFunc(t.Reply, isUnknown)
}

// backAtClient ends a prediction whose reply is back where the request started.
func backAtClient(v *Visit) *End {
	t, first := v.Trace, v.Trace.Request[0]
	if !v.predicted() || v.IsOuter() || v.Namespace != first.Namespace {
		return nil
	}
	if !v.IsReply {
		if v.Entry == firewall.Sent && v.Route().Verdict == routing.Local {
			return &End{Kind: Answered} // The client and the server share the namespace.
		}
		return nil
	}
	switch {
	case !v.isModelled(), v.Entry == firewall.Bridged:
	case first.Entry == firewall.Sent && v.Route().Verdict == routing.Local:
	case first.Entry != firewall.Sent && v.WayOut() != nil && v.WayOut().Iface == first.InIface():
	default:
		return nil
	}
	src, dst := v.Final()
	switch {
	case dst.Addr != t.Src.Addr && v.isModelled():
		return nil
	case src.Addr != 0 && src != t.Dst && v.isModelled():
		return &End{Kind: WrongReply, Visit: v}
	}
	return &End{Kind: Answered}
}

// predictedLoop ends a prediction that brings the same packet back to where it has been.
func predictedLoop(v *Visit) *End {
	for earlier := v.Previous; earlier != nil && v.predicted(); earlier = earlier.Previous {
		if earlier.Namespace == v.Namespace && earlier.Packet == v.Packet && earlier.In == v.In && v.Entry == firewall.Received {
			return &End{Kind: Loop, Visit: v}
		}
	}
	return nil
}

// twin returns the visit of the same packet to the same namespace in the trace that is replayed, or nil.
func (v *Visit) twin() *Visit {
	original := v.Trace.original
	if original == nil {
		return nil
	}
	for _, old := range slices.Concat(original.Request, original.Reply) {
		sameEnds := old.Src.Addr == v.Src.Addr && old.Dst.Addr == v.Dst.Addr
		if old.Index == v.Index && old.IsReply == v.IsReply && old.IsOuter() == v.IsOuter() && sameEnds {
			return old
		}
	}
	return nil
}

// sameEndAgain ends a replay where the original ended, if the state cannot predict that end and nothing has changed it.
func sameEndAgain(v *Visit) *End {
	twin := v.twin()
	if twin == nil || v.Trace.original.End.Kind == Undetermined {
		return nil
	}
	end := v.Trace.original.End
	if end.Visit != twin && end.Waiting != twin {
		return nil
	}
	stillMayStop := func(e firewall.Event) bool {
		return e.Rule.Chain == end.Rule.Rule.Chain && e.Rule.Text() == end.Rule.Rule.Text()
	}
	switch {
	case end.Kind == DeniedByPolicy: // The policies are asked again.
		return nil
	case end.Waiting != nil && end.Visit != twin && v.Trace.Same(end.Visit.Namespace).Edited:
		return nil // What stopped the look-up has been changed.
	case end.Kind == Filtered && end.Visit == twin && !slices.ContainsFunc(v.Firewall().Stops(), stillMayStop):
		return nil
	case end.Kind == CutOffFromParent, end.Kind == Unrouted && end.Visit == twin && twin.Route().Verdict.Drops():
		return nil // The links and routes predict this end, and have not done so now.
	case end.Kind != Filtered && v.Edited && (end.Kind != NoNeighbour || v.NextHop() != twin.NextHop()):
		return nil
	case v.Edited && end.Kind == NoNeighbour && v.OutIface() != twin.OutIface():
		return nil
	}
	if end.Visit == twin {
		end.Visit = v
	}
	return &end
}

// acrossGap returns where a replayed packet comes out of the machines whose state is unknown, or nil.
func (v *Visit) acrossGap() *Visit {
	t := v.Trace
	if t.original == nil || v.isModelled() && v.Entry != firewall.Bridged && v.Route().Verdict != routing.Send {
		return nil
	}
	next := v.nextAsBefore()
	if _, dst := v.Final(); next == nil && v.IsReply {
		next = v.backAlongRequest()
	} else if next == nil && !v.IsOuter() {
		next = v.atServer(dst.Addr)
	}
	if next != nil {
		next.AfterGap = true
	}
	return next
}

// nextAsBefore returns the visit that came next in the trace that is replayed, if the packet leaves as it did there.
func (v *Visit) nextAsBefore() *Visit {
	twin := v.twin()
	if twin == nil || len(twin.Later()) == 0 || !v.leavesAs(twin) {
		return nil
	}
	if v.IsReply && v.Trace.original.Rejection() != nil {
		return nil // What came back there was an ICMP error, and not this reply.
	}
	old := twin.Later()[0]
	return &Visit{Namespace: v.Trace.Same(old.Namespace), Trace: v.Trace, Previous: v, Packet: old.Packet, Entry: old.Entry,
		In: old.In}
}

// leavesAs reports whether the packet leaves with the addresses, and by the interface, of another visit.
func (v *Visit) leavesAs(other *Visit) bool {
	src, dst := v.Final()
	otherSrc, otherDst := other.Final()
	sameWay := other.Out == "" || v.Entry == firewall.Bridged || v.OutIface() == other.Out
	return !v.isModelled() || sameWay && src.Addr == otherSrc.Addr && dst.Addr == otherDst.Addr
}

// backAlongRequest sends a reply to the namespace that the request came from, if it leaves the way that the request came.
func (v *Visit) backAlongRequest() *Visit {
	request := v.Request()
	if request == nil || request.Previous == nil || request.Previous.IsOuter() || v.IsOuter() {
		return nil
	}
	if v.isModelled() && v.Entry != firewall.Bridged {
		sender := request.SenderAddress()
		if v.OutIface() != request.InIface() || sender.IsValid() && v.NextHop() != sender {
			return nil
		}
	}
	before := request.Previous
	next := &Visit{Namespace: before.Namespace, Trace: v.Trace, Previous: v, Packet: v.Packet, In: before.OutIface()}
	if next.Dst, next.Src = before.Final(); before.Entry == firewall.Bridged {
		next.Entry, next.In = firewall.Bridged, before.InIface()
	}
	return next
}

// atServer takes a request straight to the namespace that holds its destination, if it has not been there. A server that
// was not saved is taken to answer, by the way that the request left.
func (v *Visit) atServer(dst capture.Addr) *Visit {
	switch server := v.Trace.Holder(dst.IP()); {
	case server != nil && !Passes(v.Trace.Request, server):
		return v.next(server, firewall.Received, server.State.Holder(dst.IP()).Name)
	case len(v.Trace.Holders(dst.IP())) > 0 || !v.isModelled():
		return nil
	case v.Entry == firewall.Bridged:
		return v.unseenReply(firewall.Bridged, v.InIface())
	case v.WayOut() != nil && !v.IsTunnel(v.OutIface()):
		return v.unseenReply(firewall.Received, v.OutIface())
	}
	return nil
}

// IsBeyondUnseenGap reports whether a replayed request, on its way to this visit, has crossed machines whose state is unknown
// and that no captured packet was seen to cross.
func (v *Visit) IsBeyondUnseenGap() bool {
	for ; v != nil; v = v.Previous {
		if twin := v.twin(); v.AfterGap && !v.IsReply && (twin == nil || len(twin.Hops) == 0) {
			return true
		}
	}
	return false
}
