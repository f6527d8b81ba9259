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
	"synpath/diagnose/routing"
	"synpath/diagnose/topology"
	"synpath/internal/netfacts"
	"synpath/internal/phrase"
)

// missingSNAT finds a pod's request that leaves the cluster with the pod's own address, where nothing routes that back.
func missingSNAT(t *forward.Trace) *finding.Candidate {
	if !t.Outcome().Failed() || !t.IsPod(t.Request[0].Src.Addr) {
		return nil
	}
	exit := t.FirstOnHost()
	if exit.Inner != nil || len(exit.Hops) == 0 {
		return nil
	}
	if !leavesClusterUntranslated(exit) || !endFitsLeak(t) && !routerStopsLeak(exit) || t.PodsAreRouted() {
		return nil
	}
	node, sender := exit.Namespace, exit.Name
	if isPastNode(exit) {
		node, sender = nil, phrase.F("a node")
	}
	return finding.New(finding.MissingSNAT, finding.Error, node, nil, func(f *finding.Finding) {
		pod, last := exit.Src.Addr, forward.Last(exit.Hops)
		pods := t.NetworkOf(pod.IP())
		f.SetBrief("leaves with the pod's address")
		f.Summarize("%s sends the traffic of %s out of the cluster to %s with no SNAT, and no reply finds its way back.",
			sender, describe.Addr(t.Network, pod), last.Dst.Addr)
		f.AddEvidence("The request passed %s with the source %s, in the pod range %s.", describe.Place(last.Point), pod, pods)
		f.AddAdvice("Have the network plug-in masquerade %s (flannel: --ip-masq; Calico: natOutgoing), "+
			"or route that range to the nodes from the outside.", pods)
		if node == nil {
			return
		}
		if node.HasRules() {
			f.AddEvidence("No NAT rule on %s matches it.", node.Name)
		}
		f.AddFix(fix.MasqueradeLast(node, pod.IP(), phrase.Command("-s %s ! -d %s", pods, pods)),
			"Until the rules are reloaded, masquerade it.")
	})
}

// isPastNode reports whether a pod's request is first seen on a host that is not its node, such as the nodes' router.
func isPastNode(v *forward.Visit) bool {
	if node := v.Trace.NodeOfPod(v.Src.Addr.IP()); node != nil && node != v.Node {
		return v.HasLinks()
	}
	return v.HasRules() && !v.IsNode() && !v.LeadsToPods(v.In)
}

// leavesClusterUntranslated takes the first visit of a pod's request.
func leavesClusterUntranslated(v *forward.Visit) bool {
	t, dst := v.Trace, forward.Last(v.Trace.Path.Hops).Dst.Addr
	if !t.IsOutside(dst) || slices.ContainsFunc(t.Rewrites, func(r *forward.Rewrite) bool { return hidesPod(t, r) }) {
		return false
	}
	staysInside := v.IsOuter() || v.HandedToPod() || v.HeadsForPod() || netfacts.IfaceIs(v.OutIface(), netfacts.PluginLink)
	if src, _ := v.Final(); !v.Leaves() || src.Addr != v.Src.Addr || staysInside || !v.IsNode() && v.Arrived == nil {
		return false
	}
	if t.Cluster != nil {
		return true
	}
	// Routes show only some of the pod range. And without a list of nodes, a neighbour may be one, and needs no SNAT.
	mayBePod := t.Ranges(cluster.PodRange)[0].Source == topology.FromRoutes && !netfacts.IsPublic(dst.IP()) && t.Owner(dst) == nil
	near, _ := v.SubnetOf(dst.IP())
	mayBeNode := near != nil && t.Holder(dst.IP()) == nil && t.GatewayOf(dst.IP()) == nil
	return !mayBePod && !mayBeNode
}

// hidesPod reports whether a rewrite spares the outside a route to the pod. A router's NAT does not spare that router.
func hidesPod(t *forward.Trace, r *forward.Rewrite) bool {
	end := t.End.Visit
	byRouter := r.Where != nil && r.Where != t.FirstOnHost().Namespace && !r.Where.IsNode()
	return r.ChangesSource() && (!byRouter || end == nil || !end.IsReply || end.Namespace != r.Where)
}

// endFitsLeak reports whether the flow ended as one does whose source is unknown outside.
func endFitsLeak(t *forward.Trace) bool {
	end := &t.End
	v := cmp.Or(end.Waiting, end.Visit)
	switch {
	case t.Outcome() != correlate.NoReply && t.Outcome() != correlate.ReplyLost, v == nil, v.IsNode() && !v.Leaves():
		return false
	case end.HasNoRoute(), end.Kind == forward.NoNeighbour:
		return v.IsReply
	}
	return end.IsPlaceOnly() || end.DroppedBy(routing.RPFilter) || end.StoppedAsUnknown()
}

// routerStopsLeak reports whether a hypervisor or router turns the pod's address away, and would let its node's out.
func routerStopsLeak(exit *forward.Visit) bool {
	end, way := &exit.Trace.End, exit.WayOut()
	return way != nil && end.WouldAdmit(way.Src) && end.Rule.Hook == firewall.Forward && !end.Visit.IsNode() &&
		end.Visit.Namespace != exit.Namespace
}
