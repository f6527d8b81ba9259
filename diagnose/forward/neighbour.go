package forward

import (
	"net/netip"
	"slices"
	"time"

	"synpath/capture"
	"synpath/capture/packet"
	"synpath/correlate"
	"synpath/diagnose/firewall"
	"synpath/diagnose/routing"
	"synpath/diagnose/topology"
)

// FollowLookup returns the trace of an ARP or NDP question that got no answer.
func FollowLookup(n *topology.Network, asker *topology.Namespace, question *capture.Neighbour) *Trace {
	t := &Trace{Network: n, Basis: Inferred}
	v := t.start(Origin{Namespace: asker, Entry: firewall.Sent}, lookupPacket(question.Sender, question.Target))
	end := v.stoppedLookup(question.Target, question)
	if end == nil {
		end = &End{Kind: NoNeighbour, Visit: v}
	}
	end.Target, end.Question = question.Target, question
	return t.finish(end)
}

func lookupPacket(sender, target capture.Addr) Packet {
	return Packet{Proto: correlate.UDP, Src: capture.Endpoint{Addr: sender}, Dst: capture.Endpoint{Addr: target}, IsLookup: true}
}

// noNeighbour ends a packet whose next hop does not answer ARP or NDP.
func noNeighbour(v *Visit) *End {
	t := v.Trace
	if v.predicted() || !v.couldHaveEnded() || t.WasRefused() && !t.Rejection().IsHostUnreachable() {
		return nil
	}
	entry := v.State.Neighbour(v.NextHop(), "")
	v, target := v.awaitedNeighbour()
	lookup := t.Lookup(v.Namespace, target)
	question := lookup.Question(v.Src.Addr)
	unanswered := question != nil && lookup.Unanswered(question)
	if gaveUp := entry != nil && entry.Unanswered() || v.DropReason() == "NEIGH_FAILED"; !gaveUp && !unanswered {
		return nil
	}
	end := v.stoppedLookup(target, question)
	if answered := question != nil && len(lookup.Answers) > 0 && !unanswered; answered && (end == nil || !end.isNDPFiltered()) {
		return nil
	}
	if end == nil {
		end = &End{Kind: NoNeighbour, Visit: v}
	}
	end.Target, end.Question, end.Waiting = target, question, v
	return end
}

func (e *End) isNDPFiltered() bool { return e.Kind == Filtered && !e.Visit.IsOuter() }

// awaitedNeighbour returns the address that must be looked up for the flow to go on, and the visit that waits for it. On a
// server whose state was not saved, that is the visit of the reply.
func (v *Visit) awaitedNeighbour() (*Visit, capture.Addr) {
	if next := v.NextHop(); next.IsValid() {
		return v, capture.AddrOf(next)
	}
	t := v.Trace
	_, dst := v.Wire()
	if !v.IsOuter() && !v.IsReply {
		dst = t.Server()
	}
	if lookup := t.Lookup(v.Namespace, dst.Addr); lookup == nil || lookup.Asked == nil {
		if timed := v.lookupByTiming(); timed != nil {
			dst.Addr = timed.Target
		}
	}
	if v.State == nil && v.IsFirst() && !t.WasRefused() && t.Resident(dst.Addr) == v.Namespace {
		reply := Packet{Proto: v.Proto, Src: v.Dst, Dst: v.Src, IsReply: true}
		return &Visit{Namespace: v.Namespace, Trace: t, Previous: v, Packet: reply}, v.Src.Addr
	}
	return v, dst.Addr
}

// The kernel asks as soon as the packet arrives, and reports a host unreachable one second after its last question.
const (
	askedAtOnce                        = int64(time.Millisecond)
	earliestGiveUp, latestGiveUp       = int64(900 * time.Millisecond), int64(1200 * time.Millisecond)
	ndpHopLimit                  uint8 = 255
)

// lookupByTiming finds the silent neighbour without the host's routes. It returns nil unless exactly one look-up fits.
func (v *Visit) lookupByTiming() (found *topology.Lookup) {
	t := v.Trace
	fits := func(asked *capture.Neighbour) bool {
		if t.WasRefused() && len(t.Path.ReplyHops) > 0 {
			if wait := t.Path.ReplyHops[0].Time - asked.Last; wait >= earliestGiveUp && wait <= latestGiveUp {
				return true
			}
		}
		return v.Arrived != nil && asked.First > v.Arrived.Time && asked.First-v.Arrived.Time < askedAtOnce
	}
	_, dst := v.Wire()
	for _, lookup := range t.SilentLookups(v.Namespace) {
		if !fits(lookup.Asked) || lookup.Target.IP().Is6() != dst.Addr.IP().Is6() || lookup.Target == v.Src.Addr {
			continue
		} else if found != nil {
			return nil
		}
		found = lookup
	}
	return found
}

// stoppedLookup follows this namespace's question for an address, and the answer. It returns what stops them, or nil. The
// question is nil if no capture shows it.
func (v *Visit) stoppedLookup(target capture.Addr, question *capture.Neighbour) *End {
	var end *End
	if target.IP().Is6() {
		end = v.filteredNDP(target, question)
	} else if question != nil {
		end = v.arpFailsReversePath(question)
	}
	if end == nil && question != nil {
		end = v.Trace.lookupStoppedInTunnel(question)
	}
	return end
}

// filteredNDP finds the rule that stops the question or the answer. Unlike ARP, NDP meets the IP firewall.
func (v *Visit) filteredNDP(target capture.Addr, question *capture.Neighbour) *End {
	t, ip := v.Trace, target.IP()
	var way routing.Hop
	if ways := v.WaysTo(ip); len(ways) == 1 {
		way = ways[0]
	}
	if question != nil {
		way.Src = question.Sender.IP()
	}
	stop := func(ns *topology.Namespace, in string, from, to netip.Addr, kind uint8) *End {
		rule := StopsICMP(ns, in, from, to,
			firewall.Packet{ICMPType: kind, TTL: ndpHopLimit, Conn: firewall.Conn{Untracked: true}})
		if rule == nil {
			return nil
		}
		message := &Visit{Namespace: ns, Trace: t, Previous: v, Packet: lookupPacket(capture.AddrOf(way.Src), target), In: in}
		message.IsReply = kind == packet.ICMP6Advertisement
		return &End{Kind: Filtered, Visit: message, Rule: rule}
	}
	if peer := t.Holder(ip); peer != nil && peer != v.Namespace && t.MayHaveIgnored(peer, target) {
		if end := stop(peer, peer.State.Holder(ip).Name, way.Src, solicitedNode(ip), packet.ICMP6Solicitation); end != nil {
			return end
		}
	}
	if lookup := t.Lookup(v.Namespace,
		target); way.Iface != "" && (lookup != nil && len(lookup.Answers) > 0 || !v.WouldSee(way.Iface)) {
		return stop(v.Namespace, way.Iface, ip, way.Src, packet.ICMP6Advertisement)
	}
	return nil
}

func solicitedNode(addr netip.Addr) netip.Addr {
	group, own := netip.MustParseAddr("ff02::1:ff00:0").As16(), addr.As16()
	copy(group[13:], own[13:])
	return netip.AddrFrom16(group)
}

// arpFailsReversePath finds a neighbour that is silent because rp_filter applies to ARP too. Linux asks in the name of the
// waiting packet's source, which need not be on the link.
func (v *Visit) arpFailsReversePath(question *capture.Neighbour) *End {
	t, target := v.Trace, question.Target.IP()
	peer := t.Holder(target)
	if peer == nil || peer == v.Namespace || !t.MayHaveIgnored(peer, question.Target) {
		return nil
	}
	in := peer.State.Holder(target).Name
	drop := peer.Router().Route(routing.Packet{Src: question.Sender.IP(), Dst: target, In: in})
	if drop.Verdict != routing.RPFilter {
		return nil
	}
	p := lookupPacket(question.Sender, question.Target)
	sent := &Visit{Namespace: v.Namespace, Trace: t, Packet: p, Entry: firewall.Sent, Out: v.StackIface(question.Point.Iface)}
	return &End{Kind: Unrouted, Visit: &Visit{Namespace: peer, Trace: t, Previous: sent, Packet: p, In: in}, Route: &drop}
}

// lookupStoppedInTunnel follows a question, or its answer, into an overlay. Where that joins bridges, as Weave's does, they
// are the first packets to cross it.
func (t *Trace) lookupStoppedInTunnel(question *capture.Neighbour) *End {
	for _, ns := range t.Namespaces {
		lookup := t.Lookup(ns, question.Target)
		if lookup == nil {
			continue
		}
		for _, message := range slices.Concat(lookup.Questions, lookup.Answers) {
			if (message.Answer || message.Sender == question.Sender) && message.Point.Tunnel.Kind != packet.NoTunnel {
				if end := t.wrappedLookupEnd(message); end != nil {
					return end
				}
			}
		}
	}
	return nil
}

// wrappedLookupEnd asks why the far end of the tunnel would not take the packet that a message was seen in.
func (t *Trace) wrappedLookupEnd(message *capture.Neighbour) *End {
	tunnel := message.Point.Tunnel
	receiver := t.Holder(tunnel.Dst.IP())
	if receiver == nil || t.sawMessage(receiver, message, packet.NoTunnel) {
		return nil
	}
	p := lookupPacket(message.Sender, message.Target)
	p.Tunnel = tunnel
	// The message has a trace of its own, since an ICMP error for the waiting packet says nothing about it.
	own := &Trace{Network: t.Network, Basis: Inferred}
	outer := own.start(Origin{Namespace: receiver, In: receiver.State.Holder(tunnel.Dst.IP()).Name}, p)
	if outer.Route().Verdict != routing.Local {
		return nil
	}
	if end := outer.firstEnd([]endFinder{filtered, noTunnelDevice}); end != nil {
		return end
	}
	if message.Point.Dir != packet.Out || !t.SeesTunnels(receiver) || t.sawMessage(receiver, message, tunnel.Kind) {
		return nil
	}
	left := &correlate.Hop{Point: message.Point, Time: message.First, Seen: message.Count}
	return lostInUnderlay(&Visit{Namespace: t.At(message.Point), Trace: own, Packet: p, Entry: firewall.Sent, Left: left})
}

// sawMessage reports whether a capture has a wrapped message, in that kind of tunnel or in none.
func (t *Trace) sawMessage(on *topology.Namespace, wrapped *capture.Neighbour, in packet.TunnelKind) bool {
	lookup := t.Lookup(on, wrapped.Target)
	return lookup != nil && slices.ContainsFunc(slices.Concat(lookup.Questions, lookup.Answers), func(m *capture.Neighbour) bool {
		return m.Answer == wrapped.Answer && m.Point.Tunnel.Kind == in && m.Sender == wrapped.Sender
	})
}

// podLacksNeighbour finds a container that cannot reply, because the subnet of its bridge covers the client's address.
func podLacksNeighbour(v *Visit) *End {
	if v.IsReply || v.Arrived == nil || !v.HandedToPod() || v.Trace.WasRefused() || v.InIface() == v.Out {
		return nil
	}
	client := v.Left.Src.Addr
	lookup := v.Trace.Lookup(v.Namespace, client)
	covering, _ := v.SubnetOf(client.IP())
	if lookup == nil || len(lookup.Answers) > 0 || covering == nil || covering.Name != v.Out || v.Holds(client.IP()) {
		return nil
	}
	for _, question := range lookup.Questions {
		if question.Sender == v.Left.Dst.Addr && lookup.Unanswered(question) {
			return &End{Kind: PodLacksNeighbour, Visit: v, Target: client, Question: question}
		}
	}
	return nil
}
