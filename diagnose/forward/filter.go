package forward

import (
	"net/netip"
	"slices"

	"synpath/capture"
	"synpath/diagnose/firewall"
	"synpath/diagnose/routing"
)

// filtered ends a packet that a rule is certain to stop. None is where routing drops the packet first, or where the kernel,
// the counters or the answer that it got say otherwise.
func filtered(v *Visit) *End {
	if !v.firewallMayStop() {
		return nil
	}
	if stop := CertainStop(*v.Firewall()); stop != nil && v.agreesWith(*stop) {
		return &End{Kind: Filtered, Visit: v, Rule: stop}
	}
	// A prediction must not go on where every branch ends at some rule. The last one stops what the others let pass, as a
	// final reject does behind a rate limit. The rule that was seen to stop it comes first.
	if v.Trace.original == nil || !v.stoppedEveryWay() {
		return nil
	}
	stops, seen := v.Firewall().Stops(), v.Trace.original.End.Rule
	stop := Last(stops)
	if i := slices.IndexFunc(stops, func(e firewall.Event) bool { return seen != nil && e.Rule.IsSameAs(seen.Rule) }); i >= 0 {
		stop = stops[i]
	}
	if !v.agreesWith(stop) {
		return nil
	}
	return &End{Kind: Filtered, Visit: v, Rule: &stop}
}

func (v *Visit) firewallMayStop() bool {
	// On a visit that no capture shows, agreesWith holds a reject rule to the very answer that came.
	if !v.isModelled() || !v.couldHaveEnded() && len(v.Hops) > 0 {
		return false
	}
	reason := v.DropReason()
	return reason == "" || reason == NetfilterDrop
}

func (v *Visit) agreesWith(stop firewall.Event) bool {
	beforeRouting := stop.Hook == firewall.Prerouting || stop.Hook == firewall.Ingress
	if !beforeRouting && v.routingDrop() != nil || v.counterRulesOut(stop) {
		return false
	}
	if !v.Trace.WasRefused() {
		return true
	}
	answer := v.Trace.Refusal()
	return stop.Kind == firewall.Reject && stop.Answer.Reset == answer.Reset && (len(v.Hops) > 0 || stop.Answer == answer)
}

// counterRulesOut reports whether the packet cannot have met the rule. A policy does not always count, and kube-proxy
// resets its counters whenever a Service changes. Cilium takes packets past netfilter.
func (v *Visit) counterRulesOut(stop firewall.Event) bool {
	if v.predicted() || mayHaveMatched(stop.Rule) || v.DropReason() == NetfilterDrop {
		return false
	}
	alwaysCounts := stop.Rule.Counter().Delta && !stop.Rule.IsPolicy() && stop.Owner() != "kube-proxy"
	return alwaysCounts || v.State.Link("cilium_host") != nil
}

func mayHaveMatched(rule *firewall.Rule) bool {
	return !rule.Counter().Known || rule.Counter().Packets > 0
}

// Suspects returns the rules that may stop the packet, given that it did end here, and that have matched packets.
func (v *Visit) Suspects() []firewall.Event {
	if !v.firewallMayStop() || v.predicted() && !v.stoppedEveryWay() || len(v.Firewall().Stops()) == 0 {
		return nil
	}
	trip := v.Trip()
	trip.Seen.Counted = !v.predicted()
	switch {
	case v.Trace.WasRefused():
		trip.Seen.Fate, trip.Seen.Answer = firewall.Rejected, v.Trace.Refusal()
	case v.SeesEverything() || v.DropReason() == NetfilterDrop:
		trip.Seen.Fate = firewall.Dropped
	}
	result := v.Rules().Walk(trip)
	if result.Contradicted && v.stoppedEveryWay() {
		result = *v.Firewall()
	} else if result.Contradicted {
		return nil
	}
	return slices.DeleteFunc(result.Stops(), func(e firewall.Event) bool { return !v.agreesWith(e) })
}

// stoppedEveryWay reports whether some rule stops the packet, however the matches that cannot be decided turn out.
func (v *Visit) stoppedEveryWay() bool {
	passes := func(f firewall.Fate) bool { return f != firewall.Dropped && f != firewall.Rejected }
	return len(v.Firewall().Fates) > 0 && !slices.ContainsFunc(v.Firewall().Fates, passes)
}

// filteredBySuspect blames rules that only may match, if more than the packet's absence points to them.
func filteredBySuspect(v *Visit) *End {
	suspects := v.Suspects()
	if len(suspects) == 1 {
		if e := &suspects[0]; (e.Kind == firewall.Drop || e.Kind == firewall.Reject) && v.hasSupport(*e) {
			return &End{Kind: Filtered, Visit: v, Rule: e}
		}
	}
	if v.DropReason() == NetfilterDrop || len(suspects) > 0 && (v.Trace.WasRefused() || v.stoppedEveryWay()) {
		return &End{Kind: FilteredBySome, Visit: v}
	}
	return nil
}

// hasSupport reports whether the evidence points to the only rule that may stop the packet.
func (v *Visit) hasSupport(e firewall.Event) bool {
	if v.Trace.WasRefused() || v.DropReason() == NetfilterDrop || v.stoppedEveryWay() {
		return true
	}
	dst := e.Packet.Dst.Addr()
	mayBeLocal := e.Hook == firewall.Forward && (!v.HasLinks() || v.Holds(dst))
	mayBeForwarded := e.Hook == firewall.Input && !v.Holds(dst) && (v.HasLinks() || v.Trace.IsPod(capture.AddrOf(dst)))
	mayMissHook := v.Route().Verdict == routing.Undecided && (mayBeLocal || mayBeForwarded)
	return v.SeesEverything() && !mayMissHook && (mayHaveMatched(e.Rule) || e.Rule.IsPolicy())
}

// filteredAndLogged believes a kernel LOG line whose prefix says that the packet was dropped or rejected.
func filteredAndLogged(v *Visit) *End {
	for _, hop := range slices.Backward(v.Hops) {
		if hop.Log != nil && hop.Log.Verdict != "" {
			return &End{Kind: FilteredAndLogged, Visit: v, Log: hop.Log}
		}
	}
	return nil
}

// WouldAdmit reports whether a rule stops the request, and none would if it came from another address.
func (e *End) WouldAdmit(src netip.Addr) bool {
	if e.Kind != Filtered || !e.Visit.IsFirst() || !src.IsValid() {
		return false
	}
	trip := e.Visit.Trip()
	trip.Src = netip.AddrPortFrom(src, trip.Src.Port())
	return len(e.Visit.Rules().Walk(trip).Stops()) == 0
}

// StoppedAsUnknown reports whether a rule stops a reply or later data only because conntrack missed the other direction.
func (e *End) StoppedAsUnknown() bool {
	v := e.Visit
	if e.Kind != Filtered || v.IsOuter() || v.IsLookup || v.IsFirst() || v.UntrackedBy() != nil {
		return false
	}
	trip := v.Trip()
	if trip.Conn.State == firewall.Established || trip.Conn.State == firewall.UnknownState {
		return false
	}
	trip.Conn = firewall.Conn{State: firewall.Established, IsReply: v.IsReply}
	return CertainStop(v.Rules().Walk(trip)) == nil
}
