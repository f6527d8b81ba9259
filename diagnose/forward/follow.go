package forward

import (
	"slices"

	"synpath/capture"
	"synpath/capture/host"
	"synpath/correlate"
	"synpath/diagnose/firewall"
	"synpath/diagnose/routing"
	"synpath/diagnose/topology"
)

// Follow returns the trace of a captured flow.
func Follow(n *topology.Network, p *correlate.Path) *Trace {
	t := &Trace{Network: n, Basis: Seen, Path: p, Proto: p.Proto, Src: p.Origin.Src, Dst: p.Origin.Dst}
	t.Request = t.seenVisits(p.Hops, false)
	if first := t.Request[0]; first.Entry == firewall.Sent && !first.IsOuter() {
		first.Src, first.Dst, first.walked, first.decided = t.Src, t.Dst, nil, nil
	}
	t.Reply = t.seenVisits(p.ReplyHops, true)
	t.addSeenRewrites()
	var end *End
	switch {
	case p.Outcome.Failed():
		end = t.endOfFailure()
	case p.Outcome == correlate.OK:
		end = t.endAfterAnswer()
	case n.HasState:
		end = t.endOfCutCapture()
	}
	return t.finish(end)
}

// FollowSocket returns the trace of a traced command's socket whose packets no capture shows.
func FollowSocket(n *topology.Network, ns *topology.Namespace, socket capture.Socket) *Trace {
	proto := map[string]correlate.Proto{"tcp": correlate.TCP, "udp": correlate.UDP, "icmp": correlate.ICMPEcho}[socket.Proto]
	p := Packet{Proto: proto, Src: capture.EndpointOf(socket.Local), Dst: capture.EndpointOf(socket.Remote)}
	if proto == correlate.ICMPEcho {
		p.Src.Port, p.Dst.Port = 0, 0
	}
	t := &Trace{Network: n, Basis: Inferred, Socket: &socket}
	var end *End
	command := n.Command()
	ranElsewhere := command.Netns+command.Pod+command.Container != "" && command.Namespace != host.OwnNamespace
	if ns.Inner == nil && ranElsewhere {
		// The command's own namespace was not saved. Its host shows only its ARP.
		end = noNeighbour(t.start(Origin{Namespace: ns, Entry: firewall.Bridged}, p))
	} else {
		end = t.carryOn(t.start(Origin{Namespace: ns, Entry: firewall.Sent}, p))
	}
	if end == nil {
		end = &End{Kind: NeverSeen, Visit: t.Request[0]}
	}
	return t.finish(end)
}

// finish sets the end, which is nil if the evidence does not tell, and drops the visits that the packet did not get to.
func (t *Trace) finish(end *End) *Trace {
	if end != nil {
		t.End = *end
	}
	if denied := t.deniedByPolicy(); denied != nil {
		t.End = *denied
	}
	if v := t.End.Visit; t.End.HasCause() && v != nil {
		beyond := func(later *Visit) bool { return len(later.Hops) == 0 && later.comesAfter(v) }
		t.Request, t.Reply = slices.DeleteFunc(t.Request, beyond), slices.DeleteFunc(t.Reply, beyond)
	}
	t.addUnseenRewrites()
	return t
}

func (v *Visit) comesAfter(earlier *Visit) bool {
	return v.Previous != nil && (v.Previous == earlier || v.Previous.comesAfter(earlier))
}

// maxUnseenVisits bounds the way of a packet and its reply where only the saved state carries them on.
const maxUnseenVisits = 32

// carryOn takes the packet on from a visit, as far as no capture would have shown it, and returns its end or nil. A certain
// end anywhere on that way comes before a likely one.
func (t *Trace) carryOn(from *Visit) *End {
	way := []*Visit{from}
	for v := from; ; {
		if end := v.firstEnd(certainEnds); end != nil {
			return end
		}
		if v = v.onward(); v == nil || len(way) == maxUnseenVisits {
			break
		}
		if way = append(way, v); v.IsReply {
			t.Reply = append(t.Reply, v)
		} else {
			t.Request = append(t.Request, v)
		}
	}
	for _, v := range way {
		if end := v.firstEnd(likelyEnds); end != nil {
			return end
		}
	}
	return nil
}

// endOfFailure always finds an end, if only the place where the packet was last seen.
func (t *Trace) endOfFailure() *End {
	for _, find := range flowEnds {
		if end := find(t); end != nil {
			return end
		}
	}
	last := t.lastSeenVisit()
	if end := t.carryOn(last); end != nil {
		return end
	}
	return last.placeOfLoss()
}

// lastSeenVisit returns the visit on which the packet that decided the outcome was last seen.
func (t *Trace) lastSeenVisit() *Visit {
	if t.Outcome() == correlate.ReplyLost && len(t.Reply) > 0 {
		return Last(t.Reply)
	}
	if at := t.RefusedAt(); at != nil {
		for _, v := range slices.Backward(t.Request) {
			if v.Namespace == t.At(at) {
				return v
			}
		}
	}
	return Last(t.Request)
}

// placeOfLoss says where a packet that was last seen on this visit ended, when nothing says why.
func (v *Visit) placeOfLoss() *End {
	t := v.Trace
	switch {
	case t.Path.Lookalike != nil:
		return &End{Kind: MayBeSplit, Visit: v}
	case t.Path.EndGuessed:
		return &End{Kind: OrderGuessed, Visit: v}
	case v.EntersVPN() && (!t.WasRefused() || t.Rejection() != nil && v.Holds(t.Rejection().From.IP())):
		return &End{Kind: EnteredVPN, Visit: v}
	case t.WasRefused():
		return &End{Kind: Refused, Visit: v}
	case v.HandedToPod():
		return &End{Kind: EnteredPod, Visit: v}
	case v.Left != nil && v.neverWrapped():
		return &End{Kind: NeverWrapped, Visit: v}
	case v.Left != nil:
		return &End{Kind: LeftHost, Visit: v}
	}
	end := &End{Kind: LostInside, Visit: v}
	for _, later := range append([]*Visit{v}, v.Later()...) {
		if later.Namespace == v.Namespace && later.HeadsForPod() {
			return &End{Kind: EnteredPod, Visit: later}
		} else if later.Namespace == v.Namespace {
			end.Reached = later
		}
	}
	return end
}

// endOfCutCapture is for a capture that ended too soon to tell, where the rules and routes may leave no doubt. A query or
// a ping that is sent only once often is a quiet host's last packet, so for those the counters and the reply count too.
func (t *Trace) endOfCutCapture() *End {
	if len(t.Reply) > 0 {
		if t.Path.Reply != correlate.Answer {
			return nil
		}
		return Last(t.Reply).firstEnd(endsInStack)
	}
	v := Last(t.Request)
	if end := v.firstEnd(endsInStack); end != nil || t.Proto == correlate.TCP || v.Left != nil || !v.isModelled() {
		return end
	}
	if v.IsOuter() || v.Route().Verdict != routing.Local {
		return v.firstEnd(endsInConntrack)
	}
	if reply := v.localReply(); reply != nil {
		return reply.firstEnd(endsInStack)
	}
	return nil
}

// endAfterAnswer looks for what can still go wrong once the reply has reached the client's capture.
func (t *Trace) endAfterAnswer() *End {
	if t.Path.Cutoff != nil {
		return t.resetEnd()
	}
	// A capture sees a reply before the client's firewall does. No later packet shows the drop of a DNS answer or an echo
	// reply, and one resent SYN is too little to show that of a SYN-ACK.
	if len(t.Reply) > 0 && (t.Proto != correlate.TCP || t.Path.Attempts > 1 || Last(t.Reply).DropReason() == NetfilterDrop) {
		v := Last(t.Reply)
		if !v.IsOuter() && v.Arrived != nil && v.Left == nil && v.HasRules() && v.Route().Verdict == routing.Local {
			if end := filtered(v); end != nil && (mayHaveMatched(end.Rule.Rule) || v.DropReason() == NetfilterDrop) {
				return end
			}
		}
	}
	return &End{Kind: Answered}
}
