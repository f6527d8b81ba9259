package correlate

import (
	"slices"

	"synpath/capture"
	"synpath/capture/packet"
	"synpath/internal/slab"
)

// builder makes a Flow from its sightings, and reuses its memory for the next. Each goroutine has its own.
type builder struct {
	*Result
	clocks []Clock // nil until they are known

	flow   Flow
	icmp   ICMP
	stall  Stall
	cutoff Cutoff
	ending Ending
	timing Timing
	loss   Loss
	// detailed means that the flows are for the report, and need what counting them does not.
	detailed   bool
	views      []streamView
	flowResets []reset

	all                                   []placedSighting
	requests, answers, resets, icmpErrors []placedSighting // all, divided by role
	converted                             []capture.Sighting
	request, reply, errorHops             []pendingHop
	unordered                             []pendingHop
	remaining                             [][]pendingHop
	hopPool                               slab.Pool[Hop]
	rewritePool                           slab.Pool[Rewrite]
	prefetched                            uint32 // keeps the compiler from dropping prefetch's loads
	namesDiffer                           bool
}

var protos = [...]Proto{capture.TCP: TCP, capture.DNS: UDP, capture.Ping: ICMPEcho, capture.UDP: UDP}

// build returns a flow, which is valid until the next call. It returns nil for one that was joined to another,
// and for a connection from before the captures that did not break.
func (b *builder) build(ref flowRef) *Flow {
	if b.all = b.appendSightings(b.all[:0], ref); len(b.all) == 0 {
		return nil
	}
	b.sortByRole()
	f := &b.flow
	*f = Flow{Proto: protos[b.all[0].Kind.Class()], Hops: f.Hops[:0], ReplyHops: f.ReplyHops[:0], Rewrites: f.Rewrites[:0]}
	b.request = withoutFloodedCopies(b.groupIntoHops(b.request[:0], b.requests))
	b.order(b.request, false)
	b.identify()
	b.followReply()
	if f.MidStream = b.request[0].Known.Has(packet.MidStream); !f.MidStream {
		b.decideOutcome()
		b.followAnswered()
	} else if !b.decideMidStream() {
		return nil
	}
	f.EndGuessed = f.Guessed && f.Outcome == NoReply && b.mayEndElsewhere()
	f.Hops, f.ReplyHops = b.finishHops(f.Hops, b.request), b.finishHops(f.ReplyHops, b.reply)
	b.findRewrites()
	if b.lookalikes != nil && f.Outcome.Failed() {
		b.addLookalike(ref)
	}
	if b.related {
		b.addRelations(ref)
	}
	return f
}

// followAnswered goes on past the reply.
func (b *builder) followAnswered() {
	f := &b.flow
	if f.Outcome == OK && f.Attempts > 1 {
		b.findRequestLoss()
	}
	switch class := b.request[0].Kind.Class(); {
	case class == capture.TCP && (f.Outcome == OK || f.Outcome == Stalled):
		b.followConnection()
	case class == capture.DNS && f.Reply == Answer:
		if f.answer = b.reply[len(b.reply)-1].Serial; f.answer != 0 && b.detailed {
			f.Answer = new(b.Sightings.Answer(f.answer))
		}
	}
}

// addRelations adds what other flows tell of this one.
func (b *builder) addRelations(ref flowRef) {
	f := &b.flow
	note := b.dnsNotes[ref]
	f.handoff, f.FellBack, f.Tried, f.Failover = b.handoffs[ref].shape, b.fellBack[ref], note.tried, note.failover
	if note.bad {
		f.Fault = BadDNSAnswer
	}
	if b.detailed && len(b.queries) > 0 && f.question == 0 {
		b.findLookup()
	}
}

func (b *builder) addLookalike(ref flowRef) {
	if other, ok := b.lookalikes[ref]; ok {
		hop := &Hop{Point: other.point, host: other.host}
		hop.Src, hop.Dst = b.endpoints(tupleOf(other.Sighting))
		b.flow.Lookalike = hop
	}
}

// buildEach visits each flow, or nil. The flows may lie anywhere in memory, so it fetches a batch of them at once.
func (b *builder) buildEach(refs []flowRef, visit func(i int, f *Flow)) {
	const batch = 64
	for i, ref := range refs {
		if i%batch == 0 {
			b.prefetch(refs[i:min(i+batch, len(refs))])
		}
		visit(i, b.build(ref))
	}
}

func (b *builder) prefetch(refs []flowRef) {
	const firstFew = 8
	for _, ref := range refs {
		sh := &b.shards[ref.shard]
		b.prefetched += sh.order[sh.start(ref.index)]
	}
	for _, ref := range refs {
		sh := &b.shards[ref.shard]
		start := sh.start(ref.index)
		for _, position := range sh.order[start:min(start+firstFew, sh.ends[ref.index])] {
			b.prefetched += b.points[sh.at(position).Point].host
		}
	}
}

func (b *builder) sortByRole() {
	b.requests, b.answers, b.resets, b.icmpErrors = b.requests[:0], b.answers[:0], b.resets[:0], b.icmpErrors[:0]
	for _, s := range b.all {
		switch s.Kind.Role() {
		case capture.Request:
			b.requests = append(slab.Grow(b.requests), s)
		case capture.Answer:
			b.answers = append(slab.Grow(b.answers), s)
		case capture.Reset:
			if !isClientReset(s.Sighting) {
				b.resets = append(b.resets, s)
			}
		case capture.Error:
			b.icmpErrors = append(b.icmpErrors, s)
		}
	}
	if b.all[0].Kind.Class() == capture.UDP {
		b.separateDatagrams()
	}
}

func (b *builder) identify() {
	f, first := &b.flow, &b.request[0]
	switch first.Kind.Class() {
	case capture.TCP:
		f.ID, f.HasID = first.Key, first.Known.Has(packet.HasSeq) && !first.Known.Has(packet.StandInSeq)
	case capture.DNS:
		f.ID, f.HasID, f.Question = first.Key, first.Known.Has(packet.HasDNSID), b.Sightings.Question(first.Stamp)
		f.question = first.Stamp
	case capture.Ping:
		f.ID, f.HasID = uint32(first.srcPort), first.Known.Has(packet.HasEcho)
	}
	for i := range b.request {
		if st := &b.request[i]; st.attempts > 1 && f.Proto == TCP {
			st.attempts -= b.proxiedSYNs(st)
		}
		f.Attempts = max(f.Attempts, b.request[i].attempts)
		f.Loops = f.Loops || b.request[i].loops()
	}
	f.Unsent = first.unsent
	if !f.HasID {
		f.ID = 0
	}
}

// replies returns the sightings of what came back: the answers if there are any, else the resets, else the ICMP errors.
func (b *builder) replies() []placedSighting {
	switch {
	case len(b.answers) > 0:
		return b.answers
	case len(b.resets) > 0:
		return b.resets
	}
	return b.icmpErrors
}

func (b *builder) followReply() {
	f := &b.flow
	b.reply = b.reply[:0]
	if len(b.icmpErrors) > 0 && b.errorsSeemUnrelated() {
		b.icmpErrors = b.icmpErrors[:0]
	}
	if len(b.icmpErrors) > 0 {
		b.followError()
	}
	switch {
	case len(b.answers) > 0:
		f.Reply = Answer
	case len(b.resets) > 0:
		f.Reply = Reset
	case f.ICMP != nil && !f.ICMP.AboutReply:
		f.Reply, b.reply = ICMPError, append(b.reply, b.errorHops...)
		return
	default:
		return
	}
	b.reply = withoutFloodedCopies(b.groupIntoHops(b.reply, b.replies()))
	b.order(b.reply, true)
	f.Loops = f.Loops || slices.ContainsFunc(b.reply, func(st pendingHop) bool { return st.loops() })
}

// followError finds the way that an ICMP error took, and so where it first appears.
func (b *builder) followError() {
	isAboutReply := func(s placedSighting) bool {
		return !slices.ContainsFunc(b.request, func(st pendingHop) bool { return st.source() == s.Source() }) &&
			slices.ContainsFunc(b.request, func(st pendingHop) bool { return st.source() == s.Destination() })
	}
	aboutReply := !slices.ContainsFunc(b.icmpErrors, func(s placedSighting) bool { return !isAboutReply(s) })
	b.converted = slices.Grow(b.converted[:0], len(b.icmpErrors))
	var own []placedSighting
	for _, s := range b.icmpErrors {
		if isAboutReply(s) != aboutReply {
			continue
		}
		e := &b.errors[s.Serial]
		b.converted = append(b.converted, capture.Sighting{
			Time: s.Time, Src: e.From, Dst: e.To, Serial: s.Serial, Point: s.Point, ID: e.OwnID, OuterSrcPort: s.OuterSrcPort,
			Known: e.OwnKnown & (packet.HasID | packet.HasTTL), Kind: s.Kind, TTL: e.OwnTTL,
		})
		own = append(own, placedSighting{Sighting: &b.converted[len(b.converted)-1], pointInfo: s.pointInfo})
	}
	b.errorHops = b.groupIntoHops(b.errorHops[:0], own)
	b.order(b.errorHops, !aboutReply)
	e := &b.errors[b.errorHops[0].Serial]
	b.icmp = ICMP{
		At: b.errorHops[0].point, From: e.From, V6: e.V6, Type: e.Type, Code: e.Code, MTU: e.MTU,
		TTL: e.OwnTTL, QuotedTTL: e.TTL, AboutReply: aboutReply, AboutOuter: e.AboutOuter,
	}
	b.flow.ICMP = &b.icmp
}

func (b *builder) finishHops(hops []Hop, pending []pendingHop) []Hop {
	hops = slices.Grow(hops, len(pending))[:len(pending)]
	for i := range pending {
		hop, st := &hops[i], &pending[i]
		hop.Point, hop.place, hop.host = st.point, st.place, st.host
		hop.Src, hop.Dst = b.endpoints(st.tuple)
		hop.HasTTL, hop.TTL, hop.MSS, hop.Length = st.Known.Has(packet.HasTTL), st.TTL, st.MSS, st.Length
		hop.OuterSrcPort, hop.Seen, hop.BadChecksums = st.OuterSrcPort, st.attempts, st.badChecksums
		hop.Time, hop.Loops, hop.packet = st.Time, st.loops(), packetID(st.Sighting)
	}
	return hops
}

// cloneInto copies the flow, reusing the memory of another.
func (f *Flow) cloneInto(to *Flow) *Flow {
	hops, replyHops, rewrites := to.Hops[:0], to.ReplyHops[:0], to.Rewrites[:0]
	*to = *f
	to.Hops, to.ReplyHops = append(hops, f.Hops...), append(replyHops, f.ReplyHops...)
	to.Rewrites = append(rewrites, f.Rewrites...)
	return to.ownDetails()
}

// keep copies the flow for good.
func (b *builder) keep(f, to *Flow) *Flow {
	*to = *f
	to.Hops, to.ReplyHops, to.Rewrites = b.hopPool.Clone(f.Hops), b.hopPool.Clone(f.ReplyHops), b.rewritePool.Clone(f.Rewrites)
	return to.ownDetails()
}

func (f *Flow) ownDetails() *Flow {
	f.ICMP, f.Stall, f.Cutoff = clone(f.ICMP), clone(f.Stall), clone(f.Cutoff)
	f.Ending, f.Timing, f.Loss = clone(f.Ending), clone(f.Timing), clone(f.Loss)
	return f
}

func clone[T any](value *T) *T {
	if value == nil {
		return nil
	}
	return new(*value)
}
