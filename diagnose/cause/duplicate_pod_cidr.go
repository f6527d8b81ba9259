package cause

import (
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/forward"
	"synpath/diagnose/topology"
	"synpath/internal/phrase"
)

// usesDuplicatePodCIDR blames a range that two nodes hand out for a flow that fails to find a pod in it.
func usesDuplicatePodCIDR(t *forward.Trace) *finding.Candidate {
	if !t.End.IsPlaceOnly() && t.End.Kind != forward.NoNeighbour && t.End.Kind != forward.Unrouted {
		return nil
	}
	for _, shared := range t.SharedPodRanges() {
		if shared.Range.Contains(t.Src.Addr.IP()) || shared.Range.Contains(t.Server().Addr.IP()) {
			return duplicatePodCIDR(shared, finding.Error)
		}
	}
	return nil
}

func duplicatePodCIDRs(n *topology.Network) (found []*finding.Candidate) {
	for _, shared := range n.SharedPodRanges() {
		found = append(found, duplicatePodCIDR(shared, finding.Warning))
	}
	return found
}

func duplicatePodCIDR(shared topology.SharedRange, severity finding.Severity) *finding.Candidate {
	return finding.New(finding.CIDROverlap, severity, nil, shared.Range, func(f *finding.Finding) {
		f.Basis = forward.Seen
		f.SetBrief("several nodes have the pod range %s", shared.Range)
		f.Summarize("The nodes %s have the same pod range, %s.", describe.List(shared.Nodes), shared.Range)
		f.AddEvidence("Each looks for all pods of that range among its own, and two pods can get the same address.")
		f.AddAdvice("Drain all but one of them, delete their Node objects and their pod bridges, and join them again. " +
			"A node's podCIDR cannot be changed.")
		f.AddCheck(nil, phrase.F("kubectl get nodes -o custom-columns=NAME:.metadata.name,PODS:.spec.podCIDRs"),
			"Check each node's range. If they differ here, a node has an old /etc/cni/net.d or /run/flannel/subnet.env.")
	})
}
