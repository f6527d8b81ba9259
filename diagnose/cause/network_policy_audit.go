package cause

import (
	"cmp"
	"slices"

	"synpath/capture/cluster"
	"synpath/capture/host"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/fix"
	"synpath/diagnose/policy"
	"synpath/diagnose/topology"
	"synpath/internal/phrase"
)

// nodesWithoutEnforcer finds the nodes on which a policy selects a pod, and which have nothing that could enforce it.
func nodesWithoutEnforcer(n *topology.Network) (found []*finding.Candidate) {
	if n.Cluster == nil || len(n.Cluster.Policies) == 0 {
		return nil
	}
	var nodes []*topology.Namespace
	var ignored *cluster.Policy
	for _, ns := range n.Namespaces {
		if ns.Node == nil || !cannotEnforce(n, ns) {
			continue
		}
		if p := policy.AnyOnNode(n.Cluster, ns.Node.Name); p != nil {
			nodes, ignored = append(nodes, ns), cmp.Or(ignored, p)
		}
	}
	if nodes == nil {
		return nil
	}
	return append(found, finding.New(finding.PolicyNotEnforced, finding.Warning, nodes[0], nil, func(f *finding.Finding) {
		f.Summarize("Nothing enforces network policies on %s, so %s has no effect there.",
			describe.List(describe.Names(nodes)), describe.Policies(ignored))
		f.AddEvidence("The pods there are on a plain bridge, and no firewall rule belongs to an enforcer.")
		fix.AddEnforcer(f)
	}))
}

// cannotEnforce holds only for a pod bridge whose rules hand nothing to a program. Other plug-ins may enforce unseen.
func cannotEnforce(n *topology.Network, node *topology.Namespace) bool {
	isPodBridge := func(link *host.Link) bool { return link.Name == "cni0" || link.Name == "kube-bridge" }
	otherEnforcers := []string{"NFQUEUE", `"queue"`, "AZURE-NPM", "network-polic"}
	return node.HasRules() && node.FindLink(isPodBridge) != nil && n.Enforcer(node.Node).Name == "" &&
		!slices.ContainsFunc(otherEnforcers, node.RulesMention)
}

// mistakenPolicies finds the usual mistakes in NetworkPolicies. What a policy plainly means to block is no finding.
func mistakenPolicies(n *topology.Network) (found []*finding.Candidate) {
	for _, m := range policy.Mistakes(n.Cluster) {
		found = append(found, finding.New(finding.NetworkPolicy, finding.Warning, nil, [2]any{m.Policy, m.Kind},
			func(f *finding.Finding) {
				name := describe.Policies(m.Policy)
				switch m.Kind {
				case policy.NoDNS:
					f.Summarize("%s limits the egress of pod %s, and no rule admits DNS.", name, m.Pod.String())
					f.AddAdvice("Unless it needs no names, add an egress rule for port 53, UDP and TCP, " +
						"to the cluster's DNS pods.")
					return
				case policy.ServicePort:
					f.Summarize("%s admits port %d, which is that of service %s. Its pod %s takes this traffic on port %d.",
						name, m.Port.Port, m.Service.String(), m.Pod.String(), m.Target)
					f.AddEvidence("A policy sees the packet after DNAT, so it must give the pod's port.")
				case policy.MistypedLabel:
					f.Summarize("%s selects pods with %s, and there are none. Pod %s has %s.",
						name, m.Want, m.Pod.String(), m.Has)
				}
				f.AddFix(finding.Run(nil, phrase.Command("kubectl -n %s edit networkpolicy %s",
					m.Policy.Namespace, m.Policy.Name)), "Correct the policy.")
			}))
	}
	return found
}
