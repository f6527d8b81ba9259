package cause

import (
	"strings"

	"synpath/capture/host"
	"synpath/capture/packet"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/fix"
	"synpath/diagnose/forward"
	"synpath/diagnose/topology"
	"synpath/internal/netfacts"
)

// lostBetweenHosts gives the place of a packet that was last seen leaving a host.
func lostBetweenHosts(t *forward.Trace) *finding.Candidate {
	if t.End.Kind != forward.LeftHost {
		return nil
	}
	v := t.End.Visit
	return finding.AtEnd(t, finding.LostBetweenHosts, v.IsReply, func(f *finding.Finding) {
		describeDeparture(f, v)
		next := v.ExpectedAt()
		if v.IsReply || next == nil {
			fix.ReturnAddress(f, t)
		}
		if next == nil {
			describeUnknownWay(f, v)
		} else {
			describeMissedArrival(f, v, next)
		}
		describe.LargeDatagram(f, t)
	})
}

func describeDeparture(f *finding.Finding, v *forward.Visit) {
	f.SetBrief("not seen after this")
	f.Summarize("%s leaves %s and is not seen again.", describe.Packet(v), v.Name)
	describe.LastSeen(f, v)
	// tcpdump names an interface by its number if it was captured on another host.
	isUnnamed := !v.HasLinks() && v.Arrived != nil && strings.HasPrefix(v.Left.Iface, "if")
	if v.Left.Dir == packet.NoDirection && len(v.Hops) > 1 {
		f.Summarize("%s is last seen on %s.", describe.Packet(v), v.Name)
		f.AddEvidence("The capture shows no directions, so the packet may not have left the host itself.")
	} else if isUnnamed || !v.IsOuter() && netfacts.IfaceIs(v.Left.Iface, netfacts.PluginLink|netfacts.Overlay) {
		f.Summarize("%s is last seen on %s, going out by %s.", describe.Packet(v), v.Name, v.Left.Iface)
		f.AddEvidence("If %s is a tunnel device or a pod's link, the packet may not have left the host itself.", v.Left.Iface)
	}
}

func describeUnknownWay(f *finding.Finding, v *forward.Visit) {
	f.AddEvidence("No captured host is known to come next, so it may have gone much further, and the reply may be what is lost.")
	var failed []string
	for _, h := range v.Trace.FailedHosts() {
		failed = append(failed, h.Name)
	}
	if failed != nil {
		f.AddEvidence("The capture failed on %s, where it may have gone.", describe.List(failed))
	}
	describe.CaptureAt(f, v.Trace, v.NextAddress())
}

func describeMissedArrival(f *finding.Finding, v *forward.Visit, next *topology.Namespace) {
	t := v.Trace
	if gap := t.CoverageGap(next, v.Left); gap != nil {
		f.AddEvidence("It should reach %s next, and may well have: %s.", next.Name, describe.Gap(next, gap))
		describe.CaptureNext(f, t, next.Host.Name, "Capture on both at once.")
		return
	}
	f.SetBrief("not seen on %s", next.Name)
	f.Summarize("%s leaves %s and is not seen on %s.", describe.Packet(v), v.Name, next.Name)
	if next.SeesEverything() {
		f.AddEvidence("The capture on %s covers all its interfaces and lacks it, unless a filter hides it.", next.Name)
	} else {
		f.AddEvidence("The capture on %s lacks it, but covers only some of its interfaces.", next.Name)
	}
	if arrival := v.UnseenArrival(); arrival != nil && len(arrival.ProgramsAt(host.HookXDP)) > 0 {
		programs := arrival.ProgramsAt(host.HookXDP)
		f.AddEvidence("On %s, %s gets each packet before any capture does, and may drop it.",
			next.Name, describe.Programs(programs))
		describe.LookAtPrograms(f, arrival, programs)
	}
	router := v.NextAddress()
	isRouted := router != v.Left.Dst.Addr && !v.IsOuter()
	if isRouted && next.HasLinks() && t.Resident(router) == nil && next.Node == nil {
		f.AddEvidence("%s hands it to the router %s, which was not captured.", v.Name, router)
		describe.CaptureAt(f, t, router)
		return
	}
	f.AddNext("Look at what lies between the two: a switch, hypervisor, router or security group. Clouds and hypervisors " +
		"drop packets whose addresses are not the machine's own, unless their source check is off.")
	describe.CaptureNext(f, t, next.Host.Name, "If a host of yours lies between, add it to --hosts.")
}
