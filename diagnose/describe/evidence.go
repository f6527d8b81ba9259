package describe

import (
	"synpath/capture"
	"synpath/capture/packet"
	"synpath/correlate"
	"synpath/diagnose/finding"
	"synpath/diagnose/forward"
	"synpath/diagnose/routing"
	"synpath/diagnose/topology"
	"synpath/internal/phrase"
)

// LastSeen says where the packet of a visit was last seen, if it was.
func LastSeen(f *finding.Finding, v *forward.Visit) {
	if v = v.LastSeen(); v == nil {
		return
	}
	if v.Unsent() {
		f.AddEvidence("The request never left %s: it is known from the ICMP error that the host sent itself.", v.Name)
		return
	}
	hop := forward.Last(v.Hops)
	where := phrase.F("at %s", Place(hop.Point))
	if hop.Dir == packet.Out {
		where = phrase.F("leaving %s", Place(hop.Point))
	} else if hop.Dir.Received() {
		where = phrase.F("arriving %s", where)
	}
	if v.IsOuter() {
		where = phrase.F("%s, inside %s", where, Tunnel(v.Tunnel.Kind))
	}
	f.AddEvidence(lastSeenFormat, Role(v), where, Count(max(hop.Seen, 1), "time"))
}

// Growth says so, and reports it, if one of a namespace's counters rose during the capture.
func Growth(f *finding.Finding, ns *topology.Namespace, counter phrase.Word) bool {
	rise, _ := ns.State.Growth(string(counter))
	if rise > 0 {
		f.AddEvidence("The counter %s on %s rose by %d during the capture.", counter, ns.Name, rise)
	}
	return rise > 0
}

// Silence says that an ARP or NDP question got no answer. The question may be nil.
func Silence(f *finding.Finding, question *capture.Neighbour) {
	if question != nil {
		f.AddEvidence("%s asked %s, and no answer came.", Place(question.Point), Count(question.Count, "time"))
	}
}

// Stall says which data of a connection stopped getting through, and where.
func Stall(f *finding.Finding, t *forward.Trace) {
	stall, sender := t.Path.Stall, phrase.Word("client")
	if stall.FromServer {
		sender = "server"
	}
	f.AddEvidence("The %s resent a segment of %d bytes %s, and it was never acknowledged.",
		sender, stall.Size, Count(stall.Resends, "time"))
	switch {
	case stall.Reached != nil && stall.Missed != nil:
		f.AddEvidence("It reached %s, and not %s.", Place(stall.Reached), Place(stall.Missed))
	case stall.Reached != nil:
		f.AddEvidence("It was last seen at %s.", Place(stall.Reached))
	}
}

// Gap says why a namespace's capture may lack a packet.
func Gap(ns *topology.Namespace, gap *topology.CoverageGap) phrase.Text {
	switch gap.Kind {
	case topology.CaptureFailed:
		return phrase.F("the capture on %s failed (%s)", ns.Name, gap.Failure)
	case topology.PacketsLost:
		return phrase.F("the capture on %s lost %s", ns.Name, Count(gap.Source.Dropped, "packet"))
	case topology.NotRunning:
		return phrase.F("the capture on %s may not have been running at the time", ns.Name)
	case topology.Filtered:
		return phrase.F("the capture on %s has the filter %q", ns.Name, gap.Source.Filter)
	}
	return phrase.F("nothing was captured on %s", ns.Name)
}

// DefaultSysctl says so if a finding rests on the default of a setting that was not saved.
func DefaultSysctl(f *finding.Finding, ns *topology.Namespace, name string) {
	if _, saved := ns.State.Sysctl(name); !saved && name != "" {
		f.AddEvidence("%s was not saved, and is taken to have its default of 0.", name)
	}
}

// LargeDatagram points out a lost ping or UDP request that is large enough to be lost for its size.
func LargeDatagram(f *finding.Finding, t *forward.Trace) {
	if size := t.Path.Hops[0].Length; t.Proto != correlate.TCP && size > forward.SafeMTU {
		f.AddNext("It is %d bytes long. If a small one passes, a link on the way has a smaller MTU than that.", size)
	}
}

// End adds what is known of a trace's end whatever its cause: the kernel's record of the drop, and what a tunnel carried.
func End(f *finding.Finding, t *forward.Trace) {
	Failover(f, t)
	v := t.End.Visit
	if v == nil {
		return
	}
	switch reason, function := v.DropReason(), phrase.Word(v.DropFunction()); {
	case reason != "" && function != "":
		f.AddEvidence("The kernel of %s recorded the drop, with the reason %s, in %s.", v.Name, reason, function)
	case reason != "":
		f.AddEvidence("The kernel of %s recorded the drop, with the reason %s.", v.Name, reason)
	case function != "":
		f.AddEvidence("The kernel of %s recorded the drop, in %s.", v.Name, function)
	}
	if route := v.Route(); route.ByPolicy() && route.Verdict == routing.Send {
		f.AddEvidence("On %s, the policy rule %q chooses the route %q.", v.Name, route.Rule, route.Route)
	}
	if v.Trace.Carries != nil {
		Carried(f, v)
	}
	if t.End.KernelAgrees() {
		f.Basis = forward.Seen
	}
	switch target := t.End.Target; {
	case v.IsOuter() && v.IsLookup:
		f.AddEvidence("That packet carries %s for %s, so %s never finds its neighbour.",
			Resolution(target), Addr(t.Network, target), t.End.Question.Point.Host.Name)
	case v.IsOuter() && !v.IsReply && t.Path != nil:
		tunnelSNAT(f, t)
	}
}

func tunnelSNAT(f *finding.Finding, t *forward.Trace) {
	for _, r := range t.Path.TunnelRewrites() {
		if r.Field == correlate.Src {
			f.AddEvidence("The tunnel's outer source is rewritten from %s to %s %s. Calico, for one, "+
				"takes tunnel packets only from its "+
				"nodes' addresses.", r.From, r.To, whereSeen(&r))
			f.AddAdvice("If that rewrite is not meant, exempt the traffic between the nodes from NAT.")
			return
		}
	}
}
