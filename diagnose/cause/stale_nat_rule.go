package cause

import (
	"synpath/correlate"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/firewall"
	"synpath/diagnose/fix"
	"synpath/diagnose/forward"
	"synpath/diagnose/topology"
)

// staleNATRule finds a DNAT rule to something that is gone, ahead of a rule that would work.
func staleNATRule(t *forward.Trace) *finding.Candidate {
	for _, r := range t.Rewrites {
		rule := r.Rule()
		if rule == nil || rule.Kind != firewall.DNAT || rule.Owner() == "kube-proxy" || !targetIsGone(t, r) {
			continue
		}
		replay := t.Replay(t.With(topology.Edit{Namespace: r.Where, Rules: firewall.Without(rule.Rule)}))
		next := rewriteOn(replay, r.Where)
		if next == nil || next.To == r.To || replay.End.Failed() || t.IsVacant(r.Where, next.To.Addr.IP()) {
			continue
		}
		c := finding.New(finding.StaleNATRule, finding.Error, r.Where, rule.Rule, func(f *finding.Finding) {
			f.Rule = describe.Rule(*rule)
			f.SetBrief("DNAT by an old rule, to an address that is gone")
			f.Summarize("On %s, an old rule sends %s to %s, which is gone, ahead of the rule for %s.",
				r.Where.Name, describe.Flow(t), r.To, describe.Addr(t.Network, next.To.Addr))
			f.AddEvidence("Without it, the packet meets %q in %s.", next.Rule().Rule.Text(), next.Rule().Rule.Chain)
			describe.Counter(f, t, rule.Rule)
			f.AddFix(fix.Rules(r.Where, rule.Delete()), "Delete the old rule.")
			f.AddAdvice("A container's or pod's rule stays behind when its clean-up fails. " +
				"If the rule is in a saved rule file, delete it there too.")
		})
		c.Rewrite = r
		return c
	}
	return nil
}

func targetIsGone(t *forward.Trace, r *forward.Rewrite) bool {
	switch end := &t.End; {
	case end.Kind == forward.NoNeighbour:
		return end.Target == r.To.Addr
	case end.HasNoRoute():
		return end.Visit.IsFirst() && t.Holder(r.To.Addr.IP()) == nil
	}
	return t.Outcome() != correlate.OK && t.IsVacant(r.Where, r.To.Addr.IP())
}

// rewriteOn returns the change of the destination that a rule makes in a namespace, or nil.
func rewriteOn(t *forward.Trace, ns *topology.Namespace) *forward.Rewrite {
	for _, r := range t.Rewrites {
		if r.Field == correlate.Dst && r.Rule() != nil && r.Where.Index == ns.Index {
			return r
		}
	}
	return nil
}
