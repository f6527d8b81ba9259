package cause

import (
	"slices"
	"strings"

	"synpath/capture"
	"synpath/capture/packet"
	"synpath/correlate"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/fix"
	"synpath/diagnose/forward"
	"synpath/diagnose/topology"
	"synpath/internal/phrase"
)

// sentToContestedAddress blames a conflict for a failure that the wrong machine's silence or refusal would explain.
func sentToContestedAddress(t *forward.Trace) *finding.Candidate {
	if !t.End.Failed() || t.Outcome() == correlate.ReplyLost && t.End.HasCause() {
		return nil
	}
	for _, v := range t.Request {
		if v.Left == nil || v.IsOuter() {
			continue
		}
		target := v.Left.Dst.Addr
		if next := v.NextHop(); next.IsValid() {
			target = capture.AddrOf(next)
		}
		if lookup := t.Lookup(v.Namespace, target); lookup.Question(v.Left.Src.Addr) != nil {
			if c := rivalAnswers(t.Network, lookup); c != nil && c.Severity != finding.Info {
				c.Severity = finding.Error
				return c
			}
		}
	}
	return nil
}

func contestedAddresses(n *topology.Network) (found []*finding.Candidate) {
	mayBeOwn := func(q *capture.Neighbour) bool { return q.Point.Dir == packet.NoDirection }
	for _, lookup := range n.Lookups() {
		if len(lookup.Answers) > 1 && (lookup.Asked != nil || slices.ContainsFunc(lookup.Questions, mayBeOwn)) {
			found = append(found, rivalAnswers(n, lookup))
		}
	}
	return found
}

func rivalAnswers(n *topology.Network, lookup *topology.Lookup) *finding.Candidate {
	rivals, target := n.Rivals(lookup), lookup.Target
	if rivals == nil {
		return nil
	}
	severity := finding.Info
	if areSeveralMachines(n, target, rivals) {
		severity = finding.Warning
	}
	return finding.New(finding.ARPConflict, severity, lookup.On, target, func(f *finding.Finding) {
		var names []phrase.Text
		for _, rival := range rivals {
			name := phrase.Value(rival.MAC)
			if ns := n.MACOwner(rival.MAC); ns != nil {
				name = phrase.F("%s (%s)", ns.Name, rival.MAC)
			}
			names = append(names, name)
		}
		slices.SortFunc(names, func(a, b phrase.Text) int { return strings.Compare(a.String(), b.String()) })
		asks := phrase.F("%s asks by %s for %s", lookup.On.Name, describe.Resolution(target), describe.Addr(n, target))
		f.Basis = forward.Seen
		f.SetBrief("several machines answer for %s", target)
		f.Summarize("%d machines answer when %s, so its packets go to either.", len(rivals), asks)
		f.AddEvidence("The answers came from %s.", describe.List(names))
		switch {
		case severity == finding.Info:
			f.Summarize("%d MACs answer when %s: several machines with one address, "+
				"or one machine with several links to this network.",
				len(rivals), asks)
			f.AddNext("Run ip -br link on the machine that should have %s. If it lists all these MACs, nothing is wrong. "+
				"If not, give the other machine another address.", target)
		case n.IsBalancerAddress(target):
			f.AddAdvice("Only one node may announce a load-balancer address. Take the pool out of the DHCP range, " +
				"check that the " +
				"speakers reach each other (MetalLB: port 7946), and under IPVS set strictARP: true for kube-proxy.")
		default:
			fix.OneHolder(f)
		}
	})
}

// areSeveralMachines tells a conflict from ARP flux: Linux answers ARP, but not NDP, on each link for all its addresses.
func areSeveralMachines(n *topology.Network, target capture.Addr, rivals []*capture.Neighbour) bool {
	var owners []*topology.Namespace
	for _, rival := range rivals {
		if ns := n.MACOwner(rival.MAC); ns != nil {
			owners = append(owners, ns)
		}
	}
	allLinksKnown := func(ns *topology.Namespace) bool { return ns.HasLinks() || ns.SeesEverything() }
	ownersDiffer := len(owners) > 1 || slices.ContainsFunc(owners, allLinksKnown)
	return ownersDiffer || target.IP().Is6() || n.IsBalancerAddress(target) || n.IsIntermittent(target)
}
