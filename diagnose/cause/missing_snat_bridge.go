package cause

import (
	"cmp"

	"synpath/correlate"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/firewall"
	"synpath/diagnose/fix"
	"synpath/diagnose/forward"
	"synpath/diagnose/routing"
	"synpath/internal/netfacts"
	"synpath/internal/phrase"
)

// bridgeNotMasqueraded finds a request that leaves a host from a network that Docker, Podman, libvirt or LXC made there, with
// its own source address. Those programs masquerade by default, since no other machine has a route to such a network.
func bridgeNotMasqueraded(t *forward.Trace) *finding.Candidate {
	if t.Outcome() != correlate.NoReply && t.Outcome() != correlate.ReplyLost {
		return nil
	}
	v := t.FirstOnHost()
	bridge, subnet := v.SubnetOf(t.Src.Addr.IP())
	fromBridge := bridge != nil && netfacts.IfaceIs(bridge.Name, netfacts.LocalNetwork) && v.Entry == firewall.Received
	if !fromBridge || !v.HasRules() || t.IsPod(t.Src.Addr) || !leavesUntranslated(v) || !noReplyFindsHost(v) {
		return nil
	}
	return finding.New(finding.MissingSNAT, finding.Error, v.Namespace, bridge, func(f *finding.Finding) {
		f.SetBrief("leaves with no SNAT")
		f.Summarize("%s sends the traffic of %s from %s out by %s with no SNAT, and no reply finds its way back.",
			v.Name, describe.Addr(t.Network, t.Src.Addr), bridge.Name, v.Out)
		f.AddEvidence("No NAT rule on %s matches it, and %s is a network inside that host.", v.Name, subnet)
		f.AddAdvice("Restart the program that made %s, so that it adds its rules again: a reload of the firewall removes them. "+
			"If the network is meant to be routed, give the router a route to %s by %s.", bridge.Name, subnet, v.Name)
		f.AddFix(fix.MasqueradeLast(v.Namespace, subnet.Addr(), phrase.Command("-s %s -o %s", subnet, v.Out)),
			"Until the rules are reloaded, masquerade it.")
	})
}

func leavesUntranslated(v *forward.Visit) bool {
	staysInside := v.Out == v.InIface() || v.HandedToPod() || v.IsTunnel(v.Out) || v.EntersVPN()
	return v.Left != nil && v.Left.Src.Addr == v.Src.Addr && !staysInside
}

// noReplyFindsHost reports whether the flow ended as one does whose source is unknown beyond a host.
func noReplyFindsHost(v *forward.Visit) bool {
	t := v.Trace
	end := cmp.Or(t.End.Waiting, t.End.Visit)
	switch {
	case end == nil || forward.Passes(t.Reply, v.Namespace):
		return false
	case end.IsReply:
		return t.End.IsPlaceOnly() || t.End.HasNoRoute() || t.End.Kind == forward.NoNeighbour
	case t.End.DroppedBy(routing.RPFilter):
		return end != v && end.Src.Addr == v.Src.Addr
	}
	// Beyond the captures, only a public server is sure to have no route back.
	return t.End.Kind == forward.LeftHost && end == v && netfacts.IsPublic(t.Server().Addr.IP())
}
