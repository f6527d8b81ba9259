package cause

import (
	"synpath/correlate"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/forward"
)

// largeSegmentsMissing is the MTU black hole as the receiver sees it: small segments come, and the large ones before them do not.
func largeSegmentsMissing(t *forward.Trace) *finding.Candidate {
	if t.Fault() != correlate.SegmentsMissing {
		return nil
	}
	e := t.Path.Ending
	return finding.New(finding.MTUBlackhole, finding.Error, nil, t.Server(), func(f *finding.Finding) {
		sender, senderAddr := describe.Side(e.MissingFromServer), t.Src.Addr
		if e.MissingFromServer {
			senderAddr = t.Server().Addr
		}
		f.SetBrief("large segments never come")
		f.Summarize("Large packets from the %s vanish where small ones pass, so %s stalls: "+
			"a link on the way has a smaller MTU than its ends assume.", sender, describe.Flow(t))
		f.AddEvidence("By the sequence numbers, the %s sent %s that never came, though its later, small segments did.",
			sender, describe.Count(e.Missing, "byte"))
		f.AddAdvice("Lower the MTU on either end, or clamp the MSS on a router on the way. "+
			"An MTU of %d passes nearly every link.",
			forward.SafeMTU)
		describe.CaptureAt(f, t, senderAddr)
	})
}
