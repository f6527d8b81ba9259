package diagnose

import (
	"slices"
	"strings"

	"synpath/capture/cluster"
)

var _ = onRun(nodesWithoutPodCIDR)

// starvedNodes returns the nodes that need a podCIDR and have none. Calico, Cilium and the clouds' plug-ins do without.
func (a *atlas) starvedNodes() (names []string) {
	if a.cluster == nil {
		return nil
	}
	needed := slices.ContainsFunc(a.cluster.Nodes, func(n cluster.Node) bool { return len(n.PodCIDRs) > 0 || n.CIDRNotAvailable }) ||
		slices.ContainsFunc(a.cluster.Ranges, func(r cluster.Range) bool { return strings.Contains(r.Source, "flannel") })
	for _, node := range a.cluster.Nodes {
		if needed && len(node.PodCIDRs) == 0 {
			names = append(names, node.Name)
		}
	}
	return names
}

func nodesWithoutPodCIDR(q *inquiry) {
	starved := q.starvedNodes()
	if len(starved) == 0 {
		return
	}
	first := q.cluster.Node(starved[0])
	k := key{code: "pod-cidr-missing"}
	if len(starved) == 1 {
		k.on = q.byNode[first]
	}
	q.report(k, Warning, func(d *draft) {
		d.Basis = Seen
		d.summarize("No podCIDR was given to %s, so a network plug-in that relies on it cannot start there.", some(starved, maxNamedHosts))
		if slices.ContainsFunc(q.cluster.Nodes, func(n cluster.Node) bool { return n.CIDRNotAvailable }) {
			d.observe("The controller manager reports CIDRNotAvailable: the pod range is used up, or lies inside the Service range.")
			d.advise("Give the controller manager a --cluster-cidr that has room for every node and lies outside the Service range.")
		} else {
			d.advise("Run the controller manager with --allocate-node-cidrs and --cluster-cidr; kubeadm init --pod-network-cidr sets both.")
		}
		d.prescribe(nil, shell("kubectl describe node", first.Name), "Read the node's events.")
	})
}
