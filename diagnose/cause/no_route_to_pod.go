package cause

import (
	"net/netip"
	"slices"

	"synpath/capture"
	"synpath/capture/cluster"
	"synpath/capture/host"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/fix"
	"synpath/diagnose/forward"
	"synpath/internal/netfacts"
	"synpath/internal/phrase"
)

// podRouteMissing finds a node that sends a packet for another node's pod to its default gateway.
func podRouteMissing(t *forward.Trace) *finding.Candidate {
	end := &t.End
	leftEvidence := t.Basis == forward.Predicted && end.Kind == forward.Undetermined
	if !t.HasState || !end.IsPlaceOnly() && !end.HasNoRoute() && !end.StoppedAsUnknown() && !leftEvidence {
		return nil
	}
	for _, v := range slices.Concat(t.Request, t.Reply) {
		if !takesDefaultRouteToPod(v) || !t.NodesRoutePods() {
			continue
		}
		pod := v.RoutedTo()[0].Addr()
		if home := t.Resident(capture.AddrOf(pod)); home != nil && forward.Passes(v.Later(), home) {
			continue
		}
		if c := bridgeOutsidePodCIDR(v, pod); c != nil {
			return c
		}
		// The API says that another node has the pod, so the plug-in should have added the route.
		home, plugin := t.NodeOfPod(pod), t.RoutingPlugin(v.Namespace)
		homeIsSure := t.Cluster.PodAt(pod) != nil || plugin == cluster.Flannel // Others may not use the podCIDRs.
		if plugin != nil && home != nil && homeIsSure && v.Node != nil && home != v.Node {
			return missingPluginRoute(v, home, plugin)
		}
		return finding.New(finding.NoRoute, finding.Error, v.Namespace, "pods", func(f *finding.Finding) {
			describePodRoute(f, v, pod)
		})
	}
	return nil
}

// missingPluginRoute blames the far node where only its daemon is down, since each node announces its own pods.
func missingPluginRoute(v *forward.Visit, home *cluster.Node, plugin *cluster.Daemon) *finding.Candidate {
	t, atFault := v.Trace, v.Namespace
	if far := t.OfNode(home); far != nil && t.LacksDaemon(home, plugin) && !t.LacksDaemon(v.Node, plugin) {
		atFault = far
	}
	return finding.New(finding.NodeNotProgrammed, finding.Error, atFault, plugin, func(f *finding.Finding) {
		f.SetBrief("no route to the pod")
		f.Summarize("The plug-in %s has not given %s a route to the pods of %s, "+
			"so %s leaves the pod network by the default route.",
			phrase.Word(plugin.Name), v.Name, home.Name, describe.Packet(v))
		f.AddEvidence("It takes the route %q.", v.Route().Route)
		describe.Daemon(f, t.Network, atFault, plugin)
	})
}

func takesDefaultRouteToPod(v *forward.Visit) bool {
	if v.IsOuter() || !v.Leaves() || v.WayOut() == nil {
		return false
	}
	route, dst := v.Route().Route, v.RoutedTo()[0].Addr()
	// A node's own address on the overlay is routed as its pods are.
	holder := v.Trace.Holder(dst)
	isOnOverlay := holder != nil && netfacts.IfaceIs(holder.State.Holder(dst).Name, netfacts.PluginLink)
	return route != nil && route.Dst.Bits() == 0 && (isOnOverlay || v.Trace.IsPod(capture.AddrOf(dst))) && v.CarriesPods()
}

// bridgeOutsidePodCIDR finds a pod that nobody routes because its node's bridge lies outside the node's podCIDR.
func bridgeOutsidePodCIDR(sender *forward.Visit, pod netip.Addr) *finding.Candidate {
	for _, ns := range sender.Trace.Namespaces {
		bridge, subnet := ns.SubnetOf(pod)
		if bridge == nil || !netfacts.IfaceIs(bridge.Name, netfacts.PodBridge) || ns.Node == nil {
			continue
		}
		i := slices.IndexFunc(ns.Node.PodCIDRs, func(share netip.Prefix) bool { return share.Addr().Is6() == pod.Is6() })
		if i < 0 || ns.Node.PodCIDRs[i].Overlaps(subnet) {
			continue
		}
		return finding.New(finding.NoRoute, finding.Error, ns, bridge, func(f *finding.Finding) {
			f.Summarize("%s of %s has the subnet %s, but the node's podCIDR is %s, so %s has no route to the pods on it.",
				bridge.Name, ns.Name, subnet, ns.Node.PodCIDRs[i], sender.Name)
			f.AddEvidence("A node that joins the cluster again gets a new podCIDR, and keeps its old bridge.")
			f.AddAdvice("Drain %s, delete %s there, and restart the network plug-in, so that its pods get new addresses.",
				ns.Name, bridge.Name)
		})
	}
	return nil
}

func describePodRoute(f *finding.Finding, v *forward.Visit, pod netip.Addr) {
	t := v.Trace
	f.SetBrief("no route to the pod")
	f.Summarize("%s has no route to %s, so %s leaves the pod network by the default route.",
		v.Name, describe.IP(t.Network, pod), describe.Packet(v))
	f.AddEvidence("It takes the route %q.", v.Route().Route)
	switch node := t.NodeOfPod(pod); {
	case node != nil && node == v.Node && t.Cluster.PodAt(pod) == nil:
		f.AddNext("The address is in this node's own share, and no pod has it. Find out where the client gets it from.")
	case node != nil && node == v.Node:
		f.AddAdvice("The pod is this node's own, so its bridge has lost its address or the pod its route. "+
			"Recreate the pods of %s.", v.Name)
	case node == nil && t.Cluster != nil && len(t.Cluster.Pods) > 0:
		f.AddEvidence("No pod has that address, and it is in no node's share of the pod range.")
		f.AddAdvice("If a machine outside the cluster has it, the pod range overlaps that network: move one of the two. " +
			"If not, find out where the client gets it from.")
	default:
		isDown := func(link *host.Link) bool {
			return link.Down && netfacts.IfaceIs(link.Name, netfacts.PluginLink) && len(link.Addrs) > 0
		}
		if link := v.FindLink(isDown); link != nil {
			f.AddEvidence("Its %s is down, and a link's routes go with it.", link.Name)
		}
		fix.RestartPlugin(f, v.Namespace)
	}
}
