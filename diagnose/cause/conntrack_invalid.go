package cause

import (
	"synpath/capture/host"
	"synpath/correlate"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/fix"
	"synpath/diagnose/forward"
	"synpath/diagnose/topology"
	"synpath/internal/phrase"
)

// conntrackInvalid finds a connection that was reset because NAT skipped one of its segments. Conntrack calls a segment
// outside the window INVALID and leaves it untranslated. Whoever then gets it knows no such connection.
func conntrackInvalid(t *forward.Trace) *finding.Candidate {
	if t.Fault() != correlate.ResetOnTheWay && (t.Fault() != correlate.ResetBeforeAnswer || t.End.Kind != forward.Reset) {
		return nil
	}
	v := skippingNAT(t)
	if v == nil {
		return nil
	}
	liberal, _ := v.State.Sysctl(forward.BeLiberal)
	invalid, counted := v.State.Growth(host.ConntrackInvalid)
	// A reset before any answer has likelier causes, so that needs the counter.
	if liberal != 0 || invalid == 0 && (counted || t.Fault() == correlate.ResetBeforeAnswer) {
		return nil
	}
	return finding.New(finding.ConntrackInvalid, finding.Error, v.Namespace, nil, func(f *finding.Finding) {
		f.SetBrief("conntrack left a segment untranslated")
		f.Summarize("Conntrack on %s called a segment INVALID and left it untranslated, so %s was reset.",
			v.Name, describe.Flow(t))
		if describe.Reset(f, t); t.Path.Ending.Untranslated {
			f.AddEvidence("It has the addresses that the connection has on the other side of that NAT.")
		} else {
			f.AddEvidence("The segment was still addressed to %s itself, which has no socket for it.", v.Name)
		}
		if describe.Growth(f, v.Namespace, host.ConntrackInvalid) {
			f.Basis = forward.Seen
		}
		f.AddEvidence("Conntrack does that to a segment outside the TCP window, as after reordering under load.")
		relax := fix.Sysctl(v.Namespace, forward.BeLiberal, 1)
		relax.Proof = func(edited *topology.Network) bool {
			now, _ := edited.Namespaces[v.Index].State.Sysctl(forward.BeLiberal)
			return now == 1
		}
		f.AddFix(relax, "Until the next boot, have conntrack translate such segments too. The two ends still check the window.")
		if v.IsNode() {
			f.AddAdvice("To keep it, set conntrack.tcpBeLiberal in kube-proxy's configuration (Kubernetes 1.29 or later).")
		} else {
			f.AddAdvice("To keep it, set %s = 1 in a file in /etc/sysctl.d on %s.", phrase.Word(forward.BeLiberal), v.Name)
		}
	})
}

// skippingNAT returns the visit whose NAT accounts for the reset, or nil. Either it sent the reset from the address that
// it stands in with, or the reset has addresses from its other side.
func skippingNAT(t *forward.Trace) *forward.Visit {
	e, standsIn := t.Path.Ending, correlate.Src
	if e.ByServer {
		standsIn = correlate.Dst
	}
	if v := t.EndingVisit(); t.MadeReset() && v.Translates(standsIn) {
		return v
	}
	for _, v := range forward.SeenOnly(t.Request) {
		if e.Untranslated && !v.IsOuter() && v.Translates(correlate.Src, correlate.Dst) {
			return v
		}
	}
	return nil
}
