package cause

import (
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/fix"
	"synpath/diagnose/forward"
	"synpath/diagnose/routing"
	"synpath/diagnose/topology"
)

func forwardingOff(t *forward.Trace) *finding.Candidate {
	if !t.End.DroppedBy(routing.ForwardingOff) {
		return nil
	}
	v, sysctl := t.End.Visit, t.End.Route.Sysctl
	return finding.AtEnd(t, finding.ForwardingOff, sysctl, func(f *finding.Finding) {
		f.SetBrief("%s is 0", sysctl)
		f.Summarize("%s does not forward %s: %s is 0.", v.Name, describe.Packet(v), sysctl)
		describe.LastSeen(f, v)
		f.AddEvidence("%s is not an address of %s, so the packet has to be routed on.", v.RoutedTo()[0].Addr(), v.Name)
		fix.Forwarding(f, v.Namespace, sysctl)
	})
}

func nodesThatDoNotForward(n *topology.Network) (found []*finding.Candidate) {
	for _, ns := range n.Namespaces {
		for _, is6 := range n.PodFamilies() {
			if on, sysctl, known := ns.State.Forwards("all", is6); known && !on && ns.CarriesPods() {
				found = append(found, finding.New(finding.ForwardingOff, finding.Error, ns, sysctl, func(f *finding.Finding) {
					f.Basis = forward.Seen
					f.Summarize("Node %s does not forward, so its pods can reach nothing beyond it: %s is 0.", ns.Name, sysctl)
					fix.Forwarding(f, ns, sysctl)
				}))
			}
		}
	}
	return found
}
