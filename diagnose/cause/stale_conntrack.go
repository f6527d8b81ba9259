package cause

import (
	"slices"

	"synpath/capture"
	"synpath/correlate"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/firewall"
	"synpath/diagnose/forward"
	"synpath/internal/phrase"
)

// staleConntrack finds a failed UDP flow whose conntrack entry sends it where the rules no longer would.
func staleConntrack(t *forward.Trace) *finding.Candidate {
	if !t.End.Failed() || t.Proto != correlate.UDP {
		return nil
	}
	for _, r := range t.Rewrites {
		if r.Field != correlate.Dst || r.Visit == nil || !followsOldRule(r) {
			continue
		}
		c := finding.New(finding.StaleConntrack, finding.Error, r.Where, [2]capture.Endpoint{r.From, r.To},
			func(f *finding.Finding) {
				f.Basis = forward.Seen
				f.SetBrief("DNAT by an old conntrack entry")
				f.Summarize("An old conntrack entry on %s sends %s to %s, where the rules no longer would.",
					r.Where.Name, describe.Flow(t), r.To)
				f.AddEvidence("The entry is older than the rules, and lasts while the client keeps sending from the same port.")
				flush := phrase.Command("conntrack -D -p udp --orig-dst %s --orig-port-dst %d --reply-src %s",
					r.From.Addr, r.From.Port, r.To.Addr)
				f.AddFix(finding.Run(r.Where, flush), "Delete the stale entries.")
			})
		c.Rewrite = r
		return c
	}
	return nil
}

func followsOldRule(r *forward.Rewrite) bool {
	v := r.Visit
	entry := v.ConntrackEntry()
	if entry == nil || entry.Reply.Src != r.To.AddrPort() || !v.HasRules() || !v.Firewall().Contradicted {
		return false
	}
	trip := v.Trip()
	trip.Seen = firewall.Seen{}
	now := v.Rules().Walk(trip).DstRewrites()
	mayAgree := func(e firewall.Event) bool { return e.To.Addr() == r.To.Addr.IP() || !e.To.Addr().IsValid() }
	return len(now) > 0 && !slices.ContainsFunc(now, mayAgree)
}
