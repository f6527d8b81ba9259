package cause

import (
	"synpath/correlate"
	"synpath/diagnose/finding"
	"synpath/diagnose/forward"
)

// proxyHandoff remarks on a connection that a proxy carries on as a second one.
func proxyHandoff(t *forward.Trace) *finding.Candidate {
	if t.Path == nil || t.Path.Next == nil || t.Proto != correlate.TCP {
		return nil
	}
	next := t.Path.Next
	proxy := t.At(next.Hops[0].Point)
	return finding.New(finding.ProxyHandoff, finding.Info, proxy, t.Server(), func(f *finding.Finding) {
		f.Summarize("A proxy on %s seems to take connections to %s and open its own to %s.",
			proxy.Name, t.Server(), next.Origin.Dst)
		f.AddEvidence("The second connection began there just after the first. They share no sequence number, so this is no NAT.")
		if next.Origin.Src.Addr != t.Src.Addr {
			f.AddEvidence("The server sees %s, and not the client's address %s.", next.Origin.Src.Addr, t.Src.Addr)
		}
		if next.Failed() {
			f.AddEvidence("The proxy's own connection failed, so the client connects and gets an error from the proxy, " +
				"or no answer.")
		}
		f.AddAdvice("If the server needs the client's address, " +
			"have the proxy pass it on by the PROXY protocol or X-Forwarded-For.")
	})
}
