package cause

import (
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/fix"
	"synpath/diagnose/forward"
	"synpath/internal/phrase"
)

// sourceHidden remarks on a Service whose backends do not see the client's address.
func sourceHidden(t *forward.Trace) *finding.Candidate {
	r := t.FirstSNAT()
	if r == nil || r.Seen == nil || r.Bridged || t.Src.Addr == t.Server().Addr {
		return nil
	}
	service := t.Service()
	if service.Name == "" {
		return nil
	}
	last := r
	for _, later := range t.Rewrites {
		if later.ChangesSource() {
			last = later
		}
	}
	client := t.Owner(t.Src.Addr)
	leavesCluster := !service.IsExternal() && t.IsPod(t.Src.Addr) && !t.IsPod(t.Server().Addr)
	if leavesCluster || client != nil && client.IsNode() {
		return nil
	}
	return finding.New(finding.SourceIPHidden, finding.Info, r.Where, service.Name, func(f *finding.Finding) {
		f.Basis = forward.Seen
		f.Summarize("The backends of %s see %s, and not the client's address %s.",
			describe.Service(service), describe.Addr(t.Network, last.To.Addr), t.Src.Addr)
		if last != r {
			f.AddEvidence("The source changes more than once: first to %s %s, and last %s.",
				r.To.Addr, describe.WhereRewritten(r), describe.WhereRewritten(last))
		}
		if rule := r.Rule(); rule != nil {
			f.Rule = describe.Rule(*rule)
		}
		switch {
		case f.Rule != nil && f.Rule.Owner != "kube-proxy" && t.IsPod(t.Src.Addr):
			f.AddEvidence("The client is a pod, and its node masquerades what it sends outside the pod range.")
			f.AddAdvice("To keep a pod's address, have it use the Service's cluster IP.")
		case service.IsExternal() && (service.Listed == nil || !service.Listed.Service.ExternalLocal):
			f.AddEvidence("Under externalTrafficPolicy Cluster, the node that takes %s traffic masquerades it, "+
				"so that the reply comes back through that node.", phrase.Word(service.Via))
			f.AddFix(fix.TrafficPolicy(service, "externalTrafficPolicy", "Local"),
				"To keep the client's address, use Local. Only nodes that run one of its pods then answer.")
		case service.IsExternal():
			f.AddEvidence("The Service has externalTrafficPolicy Local, so kube-proxy keeps an outside client's address. "+
				"This source changed %s.",
				describe.WhereRewritten(r))
		default:
			f.AddEvidence("kube-proxy masquerades traffic to a cluster IP that comes from outside its clusterCIDR, " +
				"or all of it under masqueradeAll.")
			f.AddAdvice("To keep a pod's address, set kube-proxy's clusterCIDR to the pod range and masqueradeAll to false.")
		}
	})
}
