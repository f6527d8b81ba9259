package cause

import (
	"synpath/correlate"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/forward"
)

// laterReset says who reset a connection that was under way.
func laterReset(t *forward.Trace) *finding.Candidate {
	fault := t.Fault()
	if fault != correlate.ResetAfterIdle && fault != correlate.ResetOnTheWay && fault != correlate.ResetByServer {
		return nil
	}
	e, v := t.Path.Ending, t.EndingVisit()
	return finding.New(finding.ConnectionReset, finding.Warning, v.Namespace, t.Server(), func(f *finding.Finding) {
		f.Basis = forward.Seen
		switch {
		case t.MadeReset():
			f.Summarize("%s resets %s, in the name of the %s.", v.Name, describe.Flow(t), describe.Side(e.ByServer))
			f.AddNext("Look on %s for a rule that rejects with tcp-reset, an IPS, or something that flushes conntrack.", v.Name)
		case t.ResetIsForged() || e.Untranslated:
			f.Summarize("Something on the way resets %s, in the name of the %s.", describe.Flow(t), describe.Side(e.ByServer))
			f.AddNext("Look on the way for a firewall, IPS or NAT that reads the data, or that has lost the connection's state.")
		case fault == correlate.ResetAfterIdle:
			f.Summarize("The next data of %s gets a reset: the other end no longer knows the connection.", describe.Flow(t))
			f.AddNext("Either %s restarted, or a NAT or balancer before it forgot the connection while it was idle. "+
				"TCP keep-alives on the sender prevent the second.", describe.Addr(t.Network, t.Server().Addr))
		default:
			f.Summarize("%s is reset from the server's side, after %s of answer.",
				describe.Flow(t), describe.Count(e.Received, "byte"))
			f.AddNext("Read the log of the program on %s. A crash, a timeout or a refused TLS handshake ends this way.",
				t.Server())
		}
		if e.Idle > 0 {
			f.AddEvidence("The connection had been idle for %s.", describe.Duration(e.Idle))
		}
		describe.Reset(f, t)
	})
}
