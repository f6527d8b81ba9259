package cause

import (
	"synpath/correlate"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/firewall"
	"synpath/diagnose/fix"
	"synpath/diagnose/forward"
	"synpath/internal/phrase"
)

// firewallRule names the rule that drops or rejects a packet, or else says what is known of it.
func firewallRule(t *forward.Trace) *finding.Candidate {
	switch v := t.End.Visit; t.End.Kind {
	case forward.Filtered:
		e := t.End.Rule
		// firewalld ends both input and forward with the same reject, so the hook tells its uses apart.
		c := finding.AtEnd(t, stopCode(v, e.Kind == firewall.Reject), [2]any{e.Rule, e.Hook}, func(f *finding.Finding) {
			describeRule(f, t)
		})
		c.PerTarget = !v.IsOuter() && v.Trace == t
		return c
	case forward.FilteredAndLogged:
		return finding.AtEnd(t, stopCode(v, t.End.Log.Verdict == "reject"), t.End.Log.Prefix, func(f *finding.Finding) {
			describeLog(f, t)
		})
	case forward.FilteredBySome:
		return finding.AtEnd(t, stopCode(v, t.WasRefused()), nil, func(f *finding.Finding) { describeSomeRule(f, v) })
	case forward.RejectedAfterRoute:
		return finding.AtEnd(t, finding.FirewallReject, nil, func(f *finding.Finding) {
			f.SetBrief("rejected by a rule")
			f.Summarize("A rule on %s rejects %s with %s.", v.Name, describe.Packet(v), describe.Refusal(t))
			describe.LastSeen(f, v)
			f.AddEvidence("The error quotes the packet with its TTL already lowered, so %s did find a route.", v.Name)
			adviseCaptureRules(f, t)
		})
	}
	return nil
}

func stopCode(v *forward.Visit, rejected bool) finding.Code {
	switch {
	case v.IsOuter(), v.Trace.Carries != nil:
		return finding.TunnelBlocked
	case rejected:
		return finding.FirewallReject
	}
	return finding.FirewallDrop
}

func describeRule(f *finding.Finding, t *forward.Trace) {
	v, e := t.End.Visit, *t.End.Rule
	f.Summarize("On %s, %s %s %s.", v.Name, describe.RuleName(e), describe.Stops(e), describe.Packet(v))
	switch {
	case v.Inner != nil && v.IsFirst() && v.Entry == firewall.Received:
		f.Summarize("%s hands the request to %s, where %s %s %s.",
			v.Host.Name, v.ShortName(), describe.RuleName(e), describe.Stops(e), describe.Packet(v))
	case v.Inner != nil:
		f.Summarize("In %s, %s %s %s.", v.Name, describe.RuleName(e), describe.Stops(e), describe.Packet(v))
	}
	describe.Stop(f, t)
	if !e.Certain || e.Settled {
		f.AddEvidence("Some matches on its way cannot be decided from the saved state, " +
			"but no other rule can account for this packet.")
	}
	if limit := v.Rules().RateLimit(v.Trip(), e); limit != nil {
		f.AddEvidence("It is over the rate limit that the rule %q sets.", limit.Text())
		f.AddAdvice("Raise that limit and its burst, or exempt %s from it.", v.Src.Addr)
	}
	if notrack := v.UntrackedBy(); v.IsReply && notrack != nil {
		f.AddEvidence("The rule %q in %s keeps the request from conntrack, so the reply does not count as ESTABLISHED.",
			notrack.Rule.Text(), notrack.Rule.Chain)
	}
	if t.Outcome() == correlate.OK && v.Segment > 0 {
		f.AddEvidence("The connection had opened, and %s reset it before any answer came.", v.Name)
	}
	fix.Unblock(f, v, e)
}

func describeLog(f *finding.Finding, t *forward.Trace) {
	v, log := t.End.Visit, t.End.Log
	f.Basis = forward.Seen
	f.SetBrief("logged as %s", log.Prefix)
	f.Summarize("The firewall of %s %ss %s.", v.Name, phrase.Word(log.Verdict), describe.Packet(v))
	f.AddEvidence("The kernel logged the packet%s, with the prefix %q.", describe.Passage(log.In, log.Out), log.Prefix)
	f.AddAdvice("Allow this traffic ahead of the rule that follows that log rule.")
	adviseCaptureRules(f, t)
}

func adviseCaptureRules(f *finding.Finding, t *forward.Trace) {
	describe.CaptureNext(f, t, "", "Capture with the host's rules, to have the rule named and the command written.")
}

func describeSomeRule(f *finding.Finding, v *forward.Visit) {
	f.SetBrief("stopped by netfilter")
	f.Summarize("Netfilter on %s stops %s, but the evidence does not single out a rule.", v.Name, describe.Packet(v))
	describe.LastSeen(f, v)
	if suspects := v.Suspects(); len(suspects) > 0 {
		describe.Suspects(f, v, suspects)
		return
	}
	f.AddEvidence("No saved rule matches it: the rules have changed since, or conntrack itself refused the packet.")
	f.AddCheck(v.Namespace, phrase.F("conntrack -S"),
		"Run this before and after a new attempt, and check whether drop or insert_failed rises.")
}
