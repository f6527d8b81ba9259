package cause

import (
	"slices"

	"synpath/capture"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/forward"
	"synpath/diagnose/routing"
	"synpath/internal/phrase"
)

// lostInHost gives the place of a packet that was last seen inside a host.
func lostInHost(t *forward.Trace) *finding.Candidate {
	switch v := t.End.Visit; t.End.Kind {
	case forward.LostInside:
		return finding.AtEnd(t, finding.LostInHost, v.IsReply, func(f *finding.Finding) {
			describeLostInside(f, v, t.End.Reached)
		})
	case forward.EnteredPod:
		return finding.AtEnd(t, finding.LostInHost, "pod", func(f *finding.Finding) { describeLostInPod(f, v) })
	case forward.NeverSeen:
		return finding.AtEnd(t, finding.LostInHost, t.Socket.Errno, func(f *finding.Finding) { describe.NeverSeen(f, t) })
	case forward.NeverWrapped:
		return finding.AtEnd(t, finding.LostInHost, v.Out, func(f *finding.Finding) {
			f.SetBrief("goes no further")
			f.Summarize("%s goes into the tunnel device %s of %s, and no wrapped packet comes of it.",
				describe.Packet(v), v.Out, v.Name)
			describe.LastSeen(f, v)
			f.AddEvidence("The device has no entry for the far node, " +
				"or a rule in OUTPUT or POSTROUTING stops the wrapped packet.")
			f.AddCheck(v.Namespace, phrase.Command("bridge fdb show dev %s", v.Out),
				"Check that the far node is listed here. If not, restart the network plug-in.")
		})
	case forward.OrderGuessed:
		hosts := describe.List(slices.Compact(slices.Sorted(slices.Values(describe.SeenOn(t.Request)))))
		c := finding.AtEnd(t, finding.LostInHost, hosts.String(), func(f *finding.Finding) {
			f.SetBrief("or on another of these hosts")
			f.Summarize("%s is seen on %s, and gets no answer.", describe.Flow(t), hosts)
			f.AddEvidence("It is lost on whichever of them is nearest to the server, or beyond. That this is %s is only a guess.",
				v.Name)
			describe.CaptureNext(f, t, "", "Capture with directions and the hosts' state, which show where it ends and why.")
		})
		c.On = nil
		return c
	}
	return nil
}

// describeLostInside takes the visit that was last seen, and the last one in that namespace by the saved state.
func describeLostInside(f *finding.Finding, v, reached *forward.Visit) {
	f.SetBrief("goes no further")
	switch {
	case !v.SeesEverything() && (v.LeavesUnseen() || v.Route().Verdict == routing.Undecided):
		f.SetBrief("not seen after this")
		f.Summarize("%s gets as far as %s, and is lost there or beyond.", describe.Packet(v), v.Name)
	case v.IsReply:
		f.Summarize("%s reaches %s, and is not seen to leave.", describe.Packet(v), v.Name)
	default:
		f.Summarize("%s reaches %s, and neither it nor an answer is seen to leave.", describe.Packet(v), v.Name)
	}
	describe.LastSeen(f, v)
	isWhole := func(source *capture.Source) bool { return source.Iface == "any" && source.Filter == "" }
	switch gap := v.Trace.CoverageGap(v.Namespace, nil); {
	case gap != nil:
		f.AddEvidence("It may have gone further unseen: %s.", describe.Gap(v.Namespace, gap))
	case slices.ContainsFunc(v.Sources, isWhole):
	case v.SeesEverything():
		f.AddEvidence("A filter on the capture of %s may hide the packet once it is rewritten or wrapped.", v.Name)
	default:
		f.AddEvidence("The capture on %s is not known to cover all its interfaces, so the packet may have gone further unseen.",
			v.Name)
	}
	if v.State != nil {
		describe.DeadEnd(f, reached)
	} else {
		f.AddEvidence("A firewall rule, rp_filter, forwarding that is off and a missing route all look like this in packets.")
		describe.CaptureNext(f, v.Trace, "", "Capture with the hosts' state, which decides between them.")
	}
	describe.LargeDatagram(f, v.Trace)
}

func describeLostInPod(f *finding.Finding, v *forward.Visit) {
	src, dst := v.Final()
	f.SetBrief("handed on, and no answer comes")
	f.Summarize("%s hands %s to %s, and nothing comes back.", v.Name, describe.Role(v), describe.Addr(v.Trace.Network, dst.Addr))
	describe.LastSeen(f, v)
	if v.Left == nil {
		f.AddEvidence("By the saved rules and routes it goes on there, by a link that was not captured.")
	}
	for _, inside := range v.Later() {
		if inside.Inner != nil {
			describe.DeadEnd(f, inside)
			return
		}
	}
	f.AddEvidence("A pod or container has a network namespace of its own, whose rules, routes and sockets were not saved.")
	f.AddNext("Look inside it for a firewall or a sidecar's rules, a missing route back to %s, "+
		"or a program that does not answer.", src.Addr)
	describe.LookInPod(f, v)
}
