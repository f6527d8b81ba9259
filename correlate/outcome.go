package correlate

import (
	"cmp"
	"slices"

	"synpath/capture"
	"synpath/capture/packet"
	"synpath/internal/netfacts"
)

// minSilence is how long a capture must outlast a lone request for silence to mean something.
const minSilence = 900e6

// decideOutcome lets the segments that followed overrule the handshake. They are looked up only where they could.
func (b *builder) decideOutcome() {
	f := &b.flow
	switch f.Outcome = b.handshakeOutcome(); {
	case f.Proto != TCP || f.Reply == ICMPError:
	case b.findStall():
		f.Outcome, f.WrongReply = Stalled, false
	case f.Outcome != OK && b.clientAcked():
		f.Outcome, f.WrongReply = OK, false
	}
}

func (b *builder) handshakeOutcome() Outcome {
	switch reply := b.flow.Reply; {
	case reply == Answer:
		return b.answeredOutcome()
	case reply == Reset:
		return Refused
	case reply == ICMPError && b.isTraceroute():
		return Unknown
	case reply == ICMPError:
		return Rejected
	}
	return b.unansweredOutcome()
}

func (b *builder) answeredOutcome() Outcome {
	f, first := &b.flow, &b.request[0]
	var arrived *pendingHop
	restored := false
	for i := range b.reply {
		st := &b.reply[i]
		switch {
		case st.logged && st.point.Log.Verdict != "" && st.attempts >= f.Attempts:
			return ReplyLost
		case !b.isAtClient(st):
		case st.tuple == first.reversed():
			arrived = st
		case st.dst == first.src && st.tuple == b.origin().reversed():
			arrived = st
		case st.dst == first.src && b.seemsRestored(st):
			restored = true
		case st.dst == first.src && (st.dir != packet.NoDirection || !b.mirrorsRequestAt(st) || b.clientReset(st)):
			f.WrongReply = true
		}
	}
	if arrived != nil {
		f.WrongReply = false
		if f.Proto == TCP && b.keptSendingSYN(arrived) {
			return ReplyLost
		}
		return OK
	}
	repeated := f.Attempts > 1 && f.Proto != ICMPEcho || b.reply[0].attempts > f.Attempts
	switch tap := &b.taps[first.tap]; {
	case f.WrongReply || repeated || f.ICMP != nil && f.ICMP.AboutReply:
		return ReplyLost
	case !tap.twoWay && f.Attempts == 1 || tap.oneWayFilter || !b.captureOutlasts(first) && f.Attempts == 1:
		return Unknown
	case restored || b.mayReturnDirectly():
		return Unknown
	}
	return ReplyLost
}

// isAtClient reports whether a hop of the reply is as near to the client as the captures reach.
func (b *builder) isAtClient(st *pendingHop) bool {
	first := &b.request[0]
	wrappedHere := func(o pendingHop) bool { return o.tap == st.tap && o.tunnelled }
	leavesFirstHost := func(o pendingHop) bool { return o.stack == first.stack && o.dir == packet.Out }
	switch {
	case st.stack != first.stack:
		return false
	case st.tunnelled && !first.tunnelled && slices.ContainsFunc(b.request, wrappedHere):
		return false // the capture shows the request before it was wrapped, and so would show the reply unwrapped
	case first.dir == packet.Out: // it started here, and a reply may come in by any interface
		return st.dir != packet.Out && (st.dir == packet.In || st.tap == first.tap)
	case first.dir.Received() && slices.ContainsFunc(b.request, leavesFirstHost):
		return st.dir == packet.Out && (st.tap == first.tap || b.leftByAnotherWay(st))
	}
	return st.tap == first.tap || st.dir == packet.Out
}

// leftByAnotherWay reports whether the reply left the first host for good by another link than the request came in by,
// and the client asked no more.
func (b *builder) leftByAnotherWay(st *pendingHop) bool {
	askedOnce := b.flow.Proto == TCP && b.flow.Attempts == 1 && st.attempts == 1
	return askedOnce && st == &b.reply[len(b.reply)-1] && st.tuple == b.request[0].reversed()
}

// seemsRestored reports whether a reply's strange source may be the very address that the client asked. A capture on a
// bridge with br_netfilter shows a request after its DNAT, and the reply after that is undone.
func (b *builder) seemsRestored(reply *pendingHop) bool {
	first := &b.request[0]
	if slices.ContainsFunc(b.request, func(st pendingHop) bool { return st.dst == reply.src }) || first.dir == packet.Out {
		return false
	}
	onPodBridge := netfacts.IfaceIs(cmp.Or(first.point.Iface, first.point.Host.Name), netfacts.PodBridge)
	// Where neither the bridge nor the Service is known, the client shows that it took the reply: it asked once, and did not
	// turn the reply down. That counts if the reply had the right source further off, or if the capture has no directions.
	wasRight := slices.ContainsFunc(b.reply, func(st pendingHop) bool { return st.source() == first.destination() })
	wasTaken := b.flow.Attempts == 1 && !b.clientReset(reply) && !slices.ContainsFunc(b.all, isICMPError)
	fromService := b.isService(reply.src) && !b.isService(first.dst)
	return onPodBridge || fromService || wasTaken && (wasRight || first.dir == packet.NoDirection)
}

func isICMPError(s placedSighting) bool { return s.Kind.Role() == capture.Error }

func (b *builder) mirrorsRequestAt(st *pendingHop) bool {
	return slices.ContainsFunc(b.request, func(o pendingHop) bool { return o.tap == st.tap && o.tuple == st.reversed() })
}

// clientReset reports whether the client turned a SYN-ACK down, which shows that it got that one.
func (b *builder) clientReset(reply *pendingHop) bool {
	return slices.ContainsFunc(b.all, func(s placedSighting) bool {
		return isClientReset(s.Sighting) && s.tap == reply.tap && tupleOf(s.Sighting) == reply.reversed()
	})
}

// keptSendingSYN reports whether the client went on sending its SYN after the SYN-ACK had passed the first hop, and so
// never got it. Where later segments are not captured, one more SYN may just be one lost SYN-ACK.
func (b *builder) keptSendingSYN(arrived *pendingHop) bool {
	first := &b.request[0]
	if first.attempts == 1 {
		return false
	}
	later, last := 0, arrived.Time
	for i := range b.requests {
		if s := &b.requests[i]; s.place == first.place && s.Time-last > attemptGap {
			later, last = later+1, s.Time
		}
	}
	wouldShowACK := b.taps[first.tap].segments && b.captureOutlasts(first)
	return later > 1 || later == 1 && (wouldShowACK || arrived.attempts > first.attempts)
}

// mayReturnDirectly reports whether the reply may have gone round the first capture point, as with direct server return:
// it left with the right addresses, that point is not the client's own, and nothing shows that the client went without.
func (b *builder) mayReturnDirectly() bool {
	first, last := &b.request[0], &b.reply[len(b.reply)-1]
	forwards := first.dir != packet.Out && len(b.request) > 1 && b.request[1].host == first.host
	return b.flow.Proto == TCP && forwards && last.host != first.host && last.dir != packet.In && last.dir != packet.Transit &&
		last.tuple == first.reversed() && !b.taps[first.tap].segments
}

func (b *builder) unansweredOutcome() Outcome {
	f, listened := &b.flow, false
	for i := range b.request {
		st := &b.request[i]
		if st.logged && st.point.Log.Verdict == "reject" {
			return Rejected
		} else if st.logged && st.point.Log.Verdict != "" {
			return NoReply
		}
		tap := &b.taps[st.tap]
		// A ping repeats whether or not it is answered, so repeating proves nothing behind a one-way filter.
		repeated := st.attempts > 1 && (f.Proto == TCP || !tap.oneWayFilter)
		wasDropped := f.Proto == TCP && f.HasID && b.stacks[st.stack].droppedSYNs[f.ID]
		listened = listened || repeated || wasDropped || tap.twoWay && b.captureOutlasts(st) && !b.hidesRefusal(st)
	}
	if listened || f.Loops {
		return NoReply
	}
	return Unknown
}

// hidesRefusal reports whether a SYN that was not repeated may have got a reset that the filter kept out.
func (b *builder) hidesRefusal(st *pendingHop) bool {
	return b.flow.Proto == TCP && b.seemsToKeepOnlySYNs(b.Sightings.Taps[st.tap])
}

func (b *builder) captureOutlasts(st *pendingHop) bool {
	tap := &b.taps[st.tap]
	return tap.timed && tap.last-st.lastTime >= minSilence
}
