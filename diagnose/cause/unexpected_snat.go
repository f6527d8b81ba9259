package cause

import (
	"net/netip"

	"synpath/capture/cluster"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/firewall"
	"synpath/diagnose/fix"
	"synpath/diagnose/forward"
)

// unexpectedSNAT finds pod-to-pod traffic that loses its source address.
func unexpectedSNAT(t *forward.Trace) *finding.Candidate {
	r, server := t.FirstSNAT(), t.Server()
	if r == nil || r.Bridged || t.Src.Addr == server.Addr || !t.IsPod(t.Src.Addr) || !t.IsPod(server.Addr) {
		return nil
	}
	// A node port, a host port or a load balancer masquerades by design, and so may kube-proxy for a cluster IP.
	rule := r.Rule()
	if t.Dst != server && (t.Service().Via != cluster.ViaClusterIP || rule == nil || rule.Owner() == "kube-proxy") {
		return nil
	}
	c := finding.New(finding.UnexpectedSNAT, finding.Warning, r.Where, r.To.Addr, func(f *finding.Finding) {
		pods := t.NetworkOf(t.Src.Addr.IP())
		if r.Seen != nil {
			f.Basis = forward.Seen
		}
		f.SetBrief("SNAT between pods")
		f.Summarize("Pod-to-pod traffic loses its source %s: %s reaches %s as %s.",
			describe.WhereRewritten(r), describe.Addr(t.Network, t.Src.Addr), describe.Addr(t.Network, server.Addr), r.To.Addr)
		f.AddEvidence("Kubernetes promises pods each other's own addresses, and network policies and access logs rely on that.")
		if rule == nil {
			adviseExemptPods(f, "", pods)
			if r.Visit == nil || !r.Visit.HasRules() {
				describe.CaptureNext(f, t, "", "Capture with the hosts' state, to have the rule named.")
			}
			return
		}
		f.Rule = describe.Rule(*rule)
		adviseExemptPods(f, rule.Owner(), pods)
		f.AddFix(fix.Bypass(r.Where, *rule, firewall.Class{Src: pods, Dst: t.NetworkOf(server.Addr.IP())}),
			"Until the rules are reloaded, exempt pod-to-pod traffic.")
	})
	c.Rewrite = r
	return c
}

func adviseExemptPods(f *finding.Finding, owner string, pods netip.Prefix) {
	switch owner {
	case "Docker":
		f.AddAdvice("Docker masquerades all that leaves its bridge. Start it with --ip-masq=false, " +
			"and let the network plug-in masquerade.")
	case "firewalld":
		f.AddAdvice("firewalld masquerades all that leaves by this zone. Remove masquerade from it, " +
			"and let the network plug-in masquerade.")
	case "Calico":
		f.AddAdvice("Calico masquerades what goes outside its IP pools. Check that they cover the whole pod range, %s.", pods)
	case "flannel":
		f.AddAdvice("flannel masquerades what goes outside its Network. Set that to the pod range, %s, in net-conf.json.", pods)
	default:
		f.AddAdvice("Have this masquerade leave out destinations in the pod range, %s, wherever it is configured.", pods)
	}
}
