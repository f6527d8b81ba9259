package cause

import (
	"net/netip"
	"slices"

	"synpath/capture/host"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/fix"
	"synpath/diagnose/forward"
	"synpath/diagnose/routing"
)

// linkDown finds a destination on the subnet of a link that is down. The kernel has removed that link's routes, so the packet
// has none, or takes a wider one and ends somewhere else.
func linkDown(t *forward.Trace) *finding.Candidate {
	if !t.End.IsPlaceOnly() && !t.End.HasNoRoute() && t.End.Kind != forward.Loop {
		return nil
	}
	for _, v := range slices.Concat(t.Request, t.Reply) {
		link, subnet := downLinkFor(v)
		if link == nil {
			continue
		}
		up := fix.LinkUp(v.Namespace, link)
		if end := t.Replay(t.With(up.Edits...)).End; end.Failed() && end.Visit != nil && end.Visit.Index == v.Index {
			continue
		}
		return finding.New(finding.NoRoute, finding.Error, v.Namespace, link, func(f *finding.Finding) {
			f.SetBrief("%s is down", link.Name)
			f.Summarize("%s has no route to %s, because its link %s is down.", v.Name, subnet, link.Name)
			if route := v.Route().Route; route != nil {
				f.AddEvidence("So %s takes the route %q instead, and never arrives.", describe.Packet(v), route)
			}
			f.AddFix(up, "Bring the link up, and check that the host's network configuration does so at boot.")
		})
	}
	return nil
}

// downLinkFor returns the link that is down and that has the packet's destination on its subnet, with that subnet, or nil.
// A route that is as specific as the subnet shows that the link is not needed.
func downLinkFor(v *forward.Visit) (*host.Link, netip.Prefix) {
	if !v.HasLinks() || v.Route().Verdict == routing.Undecided || len(v.RoutedTo()) != 1 {
		return nil, netip.Prefix{}
	}
	link, subnet := v.SubnetOf(v.RoutedTo()[0].Addr())
	if route := v.Route().Route; link == nil || !link.Down || route != nil && route.Dst.Bits() >= subnet.Bits() {
		return nil, netip.Prefix{}
	}
	return link, subnet
}
