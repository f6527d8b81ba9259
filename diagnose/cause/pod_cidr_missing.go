package cause

import (
	"slices"

	"synpath/capture/cluster"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/forward"
	"synpath/diagnose/topology"
	"synpath/internal/phrase"
)

func nodesWithoutPodCIDR(n *topology.Network) []*finding.Candidate {
	names := n.NodesWithoutPodCIDR()
	if names == nil {
		return nil
	}
	var on *topology.Namespace
	if len(names) == 1 {
		on = n.OfNode(n.Cluster.Node(names[0]))
	}
	return []*finding.Candidate{finding.New(finding.PodCIDRMissing, finding.Warning, on, nil, func(f *finding.Finding) {
		f.Basis = forward.Seen
		f.Summarize("No podCIDR was given to %s, so a network plug-in that relies on it cannot start there.",
			describe.List(names))
		if slices.ContainsFunc(n.Cluster.Nodes, func(node cluster.Node) bool { return node.CIDRNotAvailable }) {
			f.AddEvidence("The controller manager reports CIDRNotAvailable: the pod range is used up, " +
				"or lies inside the Service range.")
			f.AddAdvice("Give the controller manager a --cluster-cidr that has room for every node and lies outside the " +
				"Service range.")
		} else {
			f.AddAdvice("Run the controller manager with --allocate-node-cidrs and --cluster-cidr. " +
				"kubeadm init --pod-network-cidr sets both.")
		}
		f.AddCheck(nil, phrase.Command("kubectl describe node %s", names[0]), "Read the node's events.")
	})}
}
