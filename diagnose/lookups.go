package diagnose

import (
	"net/netip"
	"slices"

	"synpath/capture"
	"synpath/capture/packet"
	"synpath/diagnose/finding"
	"synpath/diagnose/forward"
	"synpath/diagnose/topology"
	"synpath/internal/phrase"
)

// examineLookups finds the connections that never began, because ARP or NDP found no next hop for their first packet. A trace
// has its command's sockets for that.
func (d *Diagnosis) examineLookups() {
	n := d.network
	if n.Command() != nil {
		return
	}
	for _, lookup := range n.Lookups() {
		question := ownQuestion(n, lookup)
		if question == nil || !lookup.Unanswered(question) || !silenceMatters(n, lookup) {
			continue
		}
		t := forward.FollowLookup(n, lookup.On, question)
		results := examine(t)
		for _, r := range results {
			// Nothing shows that a connection needed the answer, unless the address exists only to be connected to.
			if r.Severity == finding.Error && !n.IsBalancerAddress(lookup.Target) {
				r.Severity = finding.Warning
			}
		}
		d.found.addTrace(t, results, phrase.Text{})
	}
}

// ownQuestion returns the host's own question, or nil. In a capture without directions, that is one whose sender lives on the
// host, as the flows show.
func ownQuestion(n *topology.Network, lookup *topology.Lookup) *capture.Neighbour {
	for _, q := range lookup.Questions {
		if lookup.Asked == nil && q.Point.Dir == packet.NoDirection && q.Count > 1 && n.Resident(q.Sender) == lookup.On {
			return q
		}
	}
	return lookup.Asked
}

// silenceMatters leaves out a network's background, such as a host that checks on a neighbour which has left.
func silenceMatters(n *topology.Network, lookup *topology.Lookup) bool {
	ip := lookup.Target.IP()
	entry := lookup.On.State.Neighbour(ip, "")
	if entry != nil && !entry.Unanswered() || ip.IsLinkLocalUnicast() || len(lookup.Answers) > 0 {
		return false
	}
	selected := slices.Concat(n.Flags.Pod, n.Flags.Service, n.Flags.LB)
	if len(selected) == 0 {
		return n.Result.LeftOut == 0
	}
	return n.IsBalancerAddress(lookup.Target) || slices.ContainsFunc(selected, func(p netip.Prefix) bool {
		return p.Contains(ip)
	})
}
