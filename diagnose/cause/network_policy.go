package cause

import (
	"cmp"
	"slices"

	"synpath/capture/cluster"
	"synpath/correlate"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/firewall"
	"synpath/diagnose/fix"
	"synpath/diagnose/forward"
	"synpath/diagnose/policy"
	"synpath/internal/netfacts"
	"synpath/internal/phrase"
)

// networkPolicy names the policies that stop a request. Where an enforcer's rule shows, the code is the firewall's.
func networkPolicy(t *forward.Trace) *finding.Candidate {
	if t.End.Kind == forward.DeniedByPolicy {
		return hiddenPolicyDrop(t, t.End.Policy)
	}
	if t.End.Kind != forward.Filtered || !t.End.Visit.IsFirst() {
		return nil
	}
	e, stop := t.End.Rule, t.End.Rule.PolicyStop()
	if stop == nil {
		return nil
	}
	direction, end := cluster.Ingress, e.Packet.Dst.Addr()
	if stop.IsEgress {
		direction, end = cluster.Egress, e.Packet.Src.Addr()
	}
	check := t.CheckPolicy(direction)
	if check != nil && t.Cluster.PoliciesKnown && isBehind(stop, check) {
		return policiesOutOfDate(t, stop, check)
	}
	code, stopped := finding.FirewallDrop, phrase.Word("dropped")
	if e.Kind == firewall.Reject {
		code, stopped = finding.FirewallReject, "rejected"
	}
	return finding.AtEnd(t, code, [3]any{e.Rule, e.Packet.Src.Addr(), t.Dst}, func(f *finding.Finding) {
		pod := describe.IP(t.Network, end)
		if check != nil {
			pod = phrase.F("pod %s", check.Pod.String())
		}
		enforcer := phrase.Word(e.Owner())
		var reason phrase.Text
		switch {
		case stop.Explicit && len(stop.Own) > 0:
			reason = phrase.F("a rule of %s's own policy %s denies it", enforcer, stop.Own[0])
			f.AddAdvice("Allow this traffic in %s, ahead of that rule. What it denies, no NetworkPolicy can admit.", stop.Own[0])
		case check != nil && check.AdmittedBy != nil && len(stop.Own) == 0:
			reason = phrase.F("%s does not follow %s, which admits it", enforcer, describe.Policies(check.AdmittedBy))
			f.AddAdvice("Give the rule's ports as numbers, not as names. If they are, restart %s on %s.",
				enforcer, t.End.Visit.Name)
		case check != nil && len(check.Isolating)+len(check.Others) > 0 && (check.AdmittedBy == nil || len(check.Others) > 0):
			reason = describe.PolicyReason(t, check)
			describe.PolicyMiss(f, t, check)
			fix.AdmitByPolicy(f, t, check)
		default:
			reason = phrase.F("no rule of %s admits it", describe.List(slices.Concat(stop.Standard, stop.Own)))
			adviseFromComments(f, t, stop)
		}
		f.Summarize("Network policy blocks %s: %s.", describe.Guarded(direction, pod), reason)
		describe.Stop(f, t)
		f.SetBrief("%s by network policy", stopped)
	})
}

// isBehind reports whether the enforcer holds the pod to other NetworkPolicies than the API does.
func isBehind(stop *firewall.PolicyStop, check *forward.PolicyCheck) bool {
	if len(stop.Own) > 0 || check.Result != policy.Allowed {
		return false
	}
	return check.AdmittedBy == nil && len(check.Isolating) == 0 ||
		check.AdmittedBy != nil && !slices.Contains(stop.Standard, check.AdmittedBy.String())
}

func policiesOutOfDate(t *forward.Trace, stop *firewall.PolicyStop, check *forward.PolicyCheck) *finding.Candidate {
	v, daemon := t.End.Visit, cluster.KubeRouter
	if t.End.Rule.Owner() == firewall.Calico {
		daemon = cluster.CalicoNode
	}
	return finding.AtEnd(t, finding.NodeNotProgrammed, daemon, func(f *finding.Finding) {
		f.Summarize("On %s, %s enforces network policies that are out of date, and so stops %s.",
			v.Name, phrase.Word(daemon.Name), describe.Flow(t))
		now := phrase.F("no policy selects it")
		if check.AdmittedBy != nil {
			now = phrase.F("%s admits this traffic", describe.Policies(check.AdmittedBy))
		}
		f.AddEvidence("Its rules hold pod %s to %s. In the API, %s.", check.Pod.String(), describe.List(stop.Standard), now)
		describe.Daemon(f, t.Network, v.Namespace, daemon)
		describe.Stop(f, t)
	})
}

// adviseFromComments is for policies that were not read from the API, and are known only from the rules' comments.
func adviseFromComments(f *finding.Finding, t *forward.Trace, stop *firewall.PolicyStop) {
	met := t.End.Rule.Packet
	switch {
	case stop.IsEgress && t.Dst.Port == netfacts.DNSPort:
		f.AddAdvice("Add an egress rule for DNS: port 53, UDP and TCP, to the cluster's DNS pods. Without one, no name resolves.")
	case !stop.IsEgress && met.Src.Addr() != t.Src.Addr.IP():
		fix.KeepSourceForPolicy(f, t, met.Src.Addr())
	default:
		f.AddAdvice("If this traffic is meant to pass, a NetworkPolicy must admit it as the enforcer sees it: "+
			"from %s to port %s.",
			describe.IP(t.Network, met.Src.Addr()), describe.Port(cmp.Or(met.Dst.Port(), t.Server().Port), t.Proto))
	}
	if t.Cluster == nil {
		describe.CaptureNext(f, t, "", "Capture with --kube, to have the nearest rule named and the policy written.")
	}
}

func hiddenPolicyDrop(t *forward.Trace, check *forward.PolicyCheck) *finding.Candidate {
	c := finding.AtEnd(t, finding.NetworkPolicy, [2]any{check.Direction, check.Flow}, func(f *finding.Finding) {
		f.SetBrief("denied by network policy")
		side := describe.Guarded(check.Direction, phrase.F("pod %s", check.Pod.String()))
		blocks := phrase.Word("blocks")
		if check.Result != policy.Denied || check.MayBeAdmitted(t.Cluster) {
			blocks = "most likely blocks"
		}
		f.Summarize("Network policy %s %s: %s.", blocks, side, describe.PolicyReason(t, check))
		describe.PolicyMiss(f, t, check)
		f.AddEvidence("%s enforces policies on %s, and no saved rule shows what it drops.",
			phrase.Word(check.Enforcer.Name), check.Pod.Node)
		describe.LastSeen(f, t.End.Visit)
		fix.AdmitByPolicy(f, t, check)
	})
	c.On = t.OfNode(t.Cluster.Node(check.Pod.Node))
	return c
}

// policyNotEnforced finds a flow that works although the policies forbid it.
func policyNotEnforced(t *forward.Trace) *finding.Candidate {
	if t.Outcome() != correlate.OK || t.Cluster == nil || t.Cluster.OtherPoliciesUnread {
		return nil
	}
	for _, check := range t.Policies() {
		if check.Result != policy.Denied || check.MayBeAdmitted(t.Cluster) || check.Visit == nil {
			continue
		}
		detail := [2]any{check.Isolating[0], check.Direction}
		return finding.New(finding.PolicyNotEnforced, finding.Warning, check.Visit.Namespace, detail, func(f *finding.Finding) {
			f.Basis = forward.Seen
			f.Summarize("%s works, although %s forbids it.", describe.Flow(t), describe.Policies(check.Isolating[0]))
			f.AddEvidence("It should block %s: %s.", describe.Guarded(check.Direction, phrase.F("pod %s", check.Pod.String())),
				describe.PolicyReason(t, check))
			if name := check.Enforcer.Name; name != "" {
				f.AddNext("The enforcer %s runs on %s, so it has not seen this one, only audits it, or reads it in another way. "+
					"Read its log there.", phrase.Word(name), check.Visit.Name)
			} else {
				fix.AddEnforcer(f)
			}
		})
	}
	return nil
}
