package firewall

import (
	"cmp"
	"net/netip"
	"slices"
)

// settle keeps the ways that agree with the evidence, and sums them up.
func (w *walker) settle() Result {
	ways := merge(w.ended)
	byRulesAlone := certainInAll(append(w.ruledOut, ways...))
	var result Result
	var refuted []Kind
	narrow := func(fits func(*way) bool) bool {
		fitting, _ := partition(ways, fits)
		if len(fitting) > 0 {
			ways = fitting
		}
		return len(fitting) > 0
	}
	require := func(fits func(*way) bool, kinds ...Kind) {
		if !narrow(fits) {
			result.Contradicted, refuted = true, append(refuted, kinds...)
		}
	}
	counted := func(y *way) bool { return !y.uncounted }

	require(w.fitsDst, DNAT, Redirect)
	if w.Seen.Fate == Dropped {
		// Missing is not dropped: a counter that stood still clears a rule that silence alone would convict.
		narrow(counted)
	}
	require(w.fitsFate, Drop, Reject, Queue, Unreadable)
	require(w.fitsSrc, SNAT, Masquerade)
	narrow(counted)

	certain := certainInAll(ways)
	for _, o := range occurrences(ways) {
		if slices.Contains(refuted, o.Kind) {
			continue
		}
		o.Certain = slices.Contains(certain, o.key) && o.Kind != Queue && o.Kind != Unreadable
		o.Settled = o.Certain && !slices.Contains(byRulesAlone, o.key)
		result.Events = append(result.Events, o.Event)
	}
	result.Final = w.finalView(&ways[0].state)
	for i := range ways {
		result.Final = result.Final.shared(w.finalView(&ways[i].state))
		if !slices.Contains(result.Fates, ways[i].fate) {
			result.Fates = append(result.Fates, ways[i].fate)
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

func (y *way) stopped() bool { return y.fate >= Dropped }

func (w *walker) fitsDst(y *way) bool {
	return !y.wrongDst && (fitsEnd(y.dst, w.Seen.Dst, hasPorts(w.Proto)) || (y.stopped() && !y.dstDone))
}

// fitsSrc ignores the port, which conntrack changes with no rule when two connections collide.
func (w *walker) fitsSrc(y *way) bool {
	return !y.wrongSrc && (fitsEnd(y.src, w.Seen.Src, false) || (y.stopped() && !y.srcDone))
}

func (w *walker) fitsFate(y *way) bool {
	switch w.Seen.Fate {
	case Undecided:
		return true
	case Dropped:
		return y.stopped()
	case Rejected:
		return w.mayAnswer(y, w.Seen.Answer)
	default:
		return y.fate == w.Seen.Fate
	}
}

// mayAnswer reports whether a way can draw an error. The kernel sends some that a reject can send too.
func (w *walker) mayAnswer(y *way, seen Answer) bool {
	oneOf := func(rejects ...reject) bool {
		return slices.ContainsFunc(rejects, func(r reject) bool { return r.answer(w.v6) == seen })
	}
	switch y.fate {
	case Rejected:
		return seen == y.answer || seen == Answer{} || y.answer == Answer{}
	case Delivered:
		return oneOf(resetReject, portUnreachableReject)
	case Left:
		return oneOf(hostUnreachableReject)
	case Unrouted:
		return !oneOf(resetReject, portUnreachableReject)
	default:
		return y.past != nil && y.past.event != nil && y.past.event.Kind == Unreadable
	}
}

func certainInAll(ways []way) []eventKey {
	certain := ways[0].past.certainKeys()
	for i := range ways {
		certain = common(certain, ways[i].past.certainKeys())
	}
	return certain
}

// occurrences returns the events in the ways' pasts, in order, each once with what its occurrences have in common.
func occurrences(ways []way) []*occurrence {
	var all []*occurrence
	pending := make([]*history, len(ways))
	for i := range ways {
		pending[i] = ways[i].past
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
	slices.SortFunc(all, func(a, b *occurrence) int { return cmp.Compare(a.order, b.order) })
	firsts := map[eventKey]*occurrence{}
	distinct := all[:0]
	for _, o := range all {
		o.Jumps = o.via.rules()
		if first := firsts[o.key]; first != nil {
			first.absorb(o)
		} else {
			firsts[o.key] = o
			distinct = append(distinct, o)
		}
	}
	return distinct
}

func (o *occurrence) absorb(other *occurrence) {
	o.Packet, o.To = o.Packet.shared(other.Packet), sharedEnd(o.To, other.To)
	o.OtherJumps = o.OtherJumps || !slices.EqualFunc(o.Jumps, other.Jumps, func(a, b *Rule) bool {
		return a.chain == b.chain && a.Position == b.Position
	})
}

func (w *walker) view(s *state) View { return w.viewBetween(s, w.inIface(s), w.outIface(s)) }

func (w *walker) finalView(s *state) View { return w.viewBetween(s, s.in, s.out) }

func (w *walker) viewBetween(s *state, in, out string) View {
	v := View{
		Src: s.src, Dst: s.dst, Proto: w.Proto, IsReply: w.Conn.IsReply,
		Bridged: s.bridged, Mark: s.mark.bits, MarkUnknown: s.mark.vague != 0,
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
	return View{
		Src: sharedEnd(v.Src, other.Src), Dst: sharedEnd(v.Dst, other.Dst), Proto: v.Proto, IsReply: v.IsReply,
		In: ifEqual(v.In, other.In), Out: ifEqual(v.Out, other.Out), Bridged: v.Bridged && other.Bridged,
		Mark: v.Mark & other.Mark, MarkUnknown: v.MarkUnknown || other.MarkUnknown || v.Mark != other.Mark,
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
