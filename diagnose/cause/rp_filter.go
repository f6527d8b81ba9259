package cause

import (
	"strings"

	"synpath/capture/host"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/firewall"
	"synpath/diagnose/fix"
	"synpath/diagnose/forward"
	"synpath/diagnose/routing"
	"synpath/diagnose/topology"
)

// rpFilter finds a packet that is dropped for its source: by rp_filter, by a rule that makes the same check, which is
// where IPv6 has it, or because the source is one of the host's own addresses.
func rpFilter(t *forward.Trace) *finding.Candidate {
	switch end, v := &t.End, t.End.Visit; {
	case end.DroppedBy(routing.RPFilter):
		return finding.AtEnd(t, finding.RPFilter, v.InIface(), func(f *finding.Finding) { describeRPFilter(f, v, end) })
	case end.DroppedBy(routing.Martian) && v.Holds(v.Source()):
		return finding.AtEnd(t, finding.RPFilter, v.InIface(), func(f *finding.Finding) { describeOwnSource(f, v, end.Route) })
	case end.Kind == forward.Filtered && checksReversePath(end.Rule.Rule):
		e := *end.Rule
		return finding.AtEnd(t, finding.RPFilter, e.Rule, func(f *finding.Finding) {
			f.Summarize("On %s, %s drops %s: the route back to %s does not go by %s.",
				v.Name, describe.RuleName(e), describe.Packet(v), v.Source(), v.InIface())
			describe.Stop(f, t)
			adviseRouteBack(f, v)
			f.AddFix(fix.Bypass(v.Namespace, e, fix.ClassOf(v, e)), "Or, until the rules are reloaded, exempt this traffic.")
		})
	}
	return nil
}

func checksReversePath(rule *firewall.Rule) bool {
	return strings.Contains(rule.Text(), "-m rpfilter") || strings.Contains(rule.Text(), "fib saddr")
}

func describeRPFilter(f *finding.Finding, v *forward.Visit, end *forward.End) {
	in, src, drop := v.InIface(), v.Source(), end.Route
	f.SetBrief("rp_filter: no route to %s by %s", src, in)
	f.Summarize("rp_filter on %s drops %s: it comes in by %s, and the route back to %s does not go that way.",
		v.Name, describe.Packet(v), in, src)
	describe.LastSeen(f, v)
	describe.Silence(f, end.Question)
	describe.Growth(f, v.Namespace, host.ReversePathFilter)
	if drop.Reverse != nil {
		f.AddEvidence("The route back is %s.", drop.Reverse)
	} else if drop.Sysctl != "" {
		f.AddEvidence("%s has no route to %s.", v.Name, src)
	}
	if drop.Sysctl != "" {
		f.AddEvidence("%s is %s.", drop.Sysctl, v.State.Sysctls[drop.Sysctl])
	}
	switch dnat := dnatWithoutSNAT(v); {
	case !v.IsTunnel(in):
		adviseRouteBack(f, v)
	case v.Trace.PodPrefix(src).IsValid(): // With a looser check, the reply would still miss the tunnel.
		fix.RestartPlugin(f, v.Namespace)
		return
	case dnat != nil:
		fix.MasqueradeDNAT(f, dnat, src, v.Dst.Addr.IP())
		return
	default:
		f.AddAdvice("Have the sender use its address in the pod range, as a node does unless a program binds to another.")
	}
	switch own := host.IfaceSysctl(in, "rp_filter", false); {
	case drop.Reverse != nil || drop.Sysctl == "":
		f.AddFix(fix.Sysctl(v.Namespace, own, 2),
			"Or, if both ways are meant to be used, make the check loose on %s. Keep it in /etc/sysctl.d.", in)
	case strings.Contains(drop.Sysctl, ".all."):
		f.AddFix(fix.All(fix.Sysctl(v.Namespace, drop.Sysctl, 0), fix.Sysctl(v.Namespace, own, 0)),
			"Or stop checking sources on %s. The other interfaces then go by their own rp_filter.", in)
	default:
		f.AddFix(fix.Sysctl(v.Namespace, own, 0), "Or stop checking sources on %s.", in)
	}
}

func adviseRouteBack(f *finding.Finding, v *forward.Visit) {
	src := v.Source()
	if sender := v.SenderAddress(); sender.IsValid() {
		f.AddFix(fix.Route(v.Namespace, src, sender),
			"Route %s back the way that it comes, and add that to the host's network configuration.", src)
	} else {
		f.AddAdvice("Give %s a route to %s by %s, or have the sender use the way that the replies take.",
			v.Name, v.Trace.NetworkOf(src), v.InIface())
	}
}

// dnatWithoutSNAT returns the earlier host that redirected another machine's request here and kept its source, or nil.
func dnatWithoutSNAT(v *forward.Visit) *topology.Namespace {
	for earlier := v.Previous; earlier != nil && !v.IsReply; earlier = earlier.Previous {
		_, dst := earlier.Final()
		if earlier.Namespace != v.Namespace && earlier.Entry == firewall.Received && earlier.Src == v.Src && earlier.Dst != dst {
			return earlier.Namespace
		}
	}
	return nil
}

func describeOwnSource(f *finding.Finding, v *forward.Visit, drop *routing.Decision) {
	in := v.InIface()
	f.SetBrief("the source is this host's own address")
	f.Summarize("%s drops %s: it comes in by %s from one of the host's own addresses.", v.Name, describe.Packet(v), in)
	describe.LastSeen(f, v)
	describe.DefaultSysctl(f, v.Namespace, drop.Sysctl)
	describe.Growth(f, v.Namespace, host.ReversePathFilter)
	f.AddAdvice("Give the sender an address of its own, or masquerade its traffic before it reaches %s.", v.Name)
	// A reply to the host's own address never leaves it, unless conntrack gives it another.
	if v.IsReply || !v.Holds(v.RoutedTo()[0].Addr()) {
		f.AddFix(fix.Sysctl(v.Namespace, host.IfaceSysctl(in, "accept_local", false), 1),
			"Or, until the next boot, accept such packets on %s.", in)
	}
}
