package firewall

import (
	"cmp"
	"net/netip"
	"slices"
)

// applyEvidence keeps the branches that agree with what was seen, and makes the Result from them.
func (w *walker) applyEvidence() Result {
	branches := merge(w.ended)
	byRulesAlone := certainInAll(append(w.ruledOut, branches...))
	var result Result
	var disproved []Kind
	narrow := func(fits func(*branch) bool) bool {
		fitting, _ := partition(branches, fits)
		if len(fitting) > 0 {
			branches = fitting
		}
		return len(fitting) > 0
	}
	require := func(fits func(*branch) bool, kinds ...Kind) {
		if !narrow(fits) {
			result.Contradicted, disproved = true, append(disproved, kinds...)
		}
	}
	counted := func(br *branch) bool { return !br.contradictsCounter }

	require(w.fitsDst, DNAT, Redirect)
	if w.Seen.Fate == Dropped {
		// A packet can go missing for other reasons, so first rule out the rules whose counters did not move.
		narrow(counted)
	}
	require(w.fitsFate, Drop, Reject, Queue, Unreadable)
	require(w.fitsSrc, SNAT, Masquerade)
	narrow(counted)

	certain := certainInAll(branches)
	for _, o := range recordedEvents(branches) {
		if slices.Contains(disproved, o.Kind) {
			continue
		}
		o.Certain = slices.Contains(certain, o.key) && o.Kind != Queue && o.Kind != Unreadable
		o.Settled = o.Certain && !slices.Contains(byRulesAlone, o.key)
		result.Events = append(result.Events, o.Event)
	}
	_, final := partition(branches, (*branch).stopped)
	if len(final) == 0 {
		final = branches
	}
	result.Final = w.finalView(&final[0].packetState)
	for i := range final {
		result.Final = result.Final.shared(w.finalView(&final[i].packetState))
	}
	for i := range branches {
		if !slices.Contains(result.Fates, branches[i].fate) {
			result.Fates = append(result.Fates, branches[i].fate)
		}
	}
	if slices.Sort(result.Fates); len(result.Fates) == 1 {
		result.Fate = result.Fates[0]
	}
	return result
}

func fitsEnd(end, seen netip.AddrPort, withPort bool) bool {
	if end.Addr().IsValid() && seen.Addr().IsValid() && end.Addr() != seen.Addr() {
		return false
	}
	return !withPort || end.Port() == 0 || seen.Port() == 0 || end.Port() == seen.Port()
}

func (br *branch) stopped() bool { return br.fate >= Dropped }

func (w *walker) fitsDst(br *branch) bool {
	return !br.wrongDst && (fitsEnd(br.dst, w.Seen.Dst, hasPorts(w.Proto)) || (br.stopped() && !br.dstDone))
}

// fitsSrc ignores the port, which conntrack changes with no rule when two connections collide.
func (w *walker) fitsSrc(br *branch) bool {
	return !br.wrongSrc && (fitsEnd(br.src, w.Seen.Src, false) || (br.stopped() && !br.srcDone))
}

func (w *walker) fitsFate(br *branch) bool {
	switch w.Seen.Fate {
	case Undecided:
		return true
	case Dropped:
		return br.stopped()
	case Rejected:
		return w.mayAnswer(br, w.Seen.Answer)
	default:
		return br.fate == w.Seen.Fate
	}
}

// mayAnswer reports whether a branch can cause an error message. The kernel sends some that a reject can send too.
func (w *walker) mayAnswer(br *branch, seen Answer) bool {
	oneOf := func(rejects ...reject) bool {
		return slices.ContainsFunc(rejects, func(r reject) bool { return r.answer(w.v6) == seen })
	}
	switch br.fate {
	case Rejected:
		return seen == br.answer || seen == Answer{} || br.answer == Answer{}
	case Delivered:
		return oneOf(resetReject, portUnreachableReject)
	case Left:
		return oneOf(hostUnreachableReject)
	case Unrouted:
		return !oneOf(resetReject, portUnreachableReject)
	default:
		return br.history != nil && br.history.event != nil && br.history.event.Kind == Unreadable
	}
}

func certainInAll(branches []branch) []eventKey {
	certain := branches[0].history.certainKeys()
	for i := range branches {
		certain = common(certain, branches[i].history.certainKeys())
	}
	return certain
}

// recordedEvents returns the events in the branches' histories, in order, each once with what its occurrences have in common.
func recordedEvents(branches []branch) []*recordedEvent {
	var all []*recordedEvent
	pending := make([]*eventGraph, len(branches))
	for i := range branches {
		pending[i] = branches[i].history
	}
	for len(pending) > 0 {
		h := pending[len(pending)-1]
		pending = pending[:len(pending)-1]
		if h == nil || h.visited {
			continue
		}
		h.visited = true
		pending = append(pending, h.prev, h.other)
		if h.event != nil {
			all = append(all, h.event)
		}
	}
	slices.SortFunc(all, func(a, b *recordedEvent) int { return cmp.Compare(a.order, b.order) })
	firsts := map[eventKey]*recordedEvent{}
	distinct := all[:0]
	for _, o := range all {
		o.Jumps = o.via.rules()
		if first := firsts[o.key]; first != nil {
			first.mergeWith(o)
		} else {
			firsts[o.key] = o
			distinct = append(distinct, o)
		}
	}
	return distinct
}

func (o *recordedEvent) mergeWith(other *recordedEvent) {
	o.Packet, o.To = o.Packet.shared(other.Packet), sharedEnd(o.To, other.To)
	o.OtherJumps = o.OtherJumps || !slices.EqualFunc(o.Jumps, other.Jumps, func(a, b *Rule) bool {
		return a.chain == b.chain && a.Position == b.Position
	})
}

func (w *walker) view(s *packetState) View { return w.viewBetween(s, w.inIface(s), w.outIface(s)) }

func (w *walker) finalView(s *packetState) View { return w.viewBetween(s, s.in, s.out) }

func (w *walker) viewBetween(s *packetState, in, out string) View {
	v := View{
		Src: s.src, Dst: s.dst, Proto: w.Proto, IsReply: w.Conn.IsReply,
		Bridged: s.bridged, Mark: s.mark.bits, MarkUnknown: s.mark.unknownBits != 0, Zone: s.zone, WrongZone: s.wrongZone,
	}
	if in != noIface {
		v.In = in
	}
	if out != noIface {
		v.Out = out
	}
	return v
}

// shared keeps the fields in which two views agree.
func (v View) shared(other View) View {
	if v.Zone != other.Zone {
		v.Zone = Zone{Unknown: true}
	}
	return View{
		Src: sharedEnd(v.Src, other.Src), Dst: sharedEnd(v.Dst, other.Dst), Proto: v.Proto, IsReply: v.IsReply,
		In: ifEqual(v.In, other.In), Out: ifEqual(v.Out, other.Out), Bridged: v.Bridged && other.Bridged,
		Mark: v.Mark & other.Mark, MarkUnknown: v.MarkUnknown || other.MarkUnknown || v.Mark != other.Mark,
		Zone: v.Zone, WrongZone: v.WrongZone && other.WrongZone,
	}
}

func sharedEnd(a, b netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(ifEqual(a.Addr(), b.Addr()), ifEqual(a.Port(), b.Port()))
}

func ifEqual[T comparable](a, b T) (same T) {
	if a == b {
		return a
	}
	return same
}
