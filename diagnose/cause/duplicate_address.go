package cause

import (
	"net/netip"
	"slices"

	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/firewall"
	"synpath/diagnose/fix"
	"synpath/diagnose/forward"
	"synpath/diagnose/topology"
)

// sentToDuplicateAddress blames an address that several hosts hold for a failure that the wrong one would explain.
func sentToDuplicateAddress(t *forward.Trace) *finding.Candidate {
	if !t.End.Failed() || t.End.HasCause() && t.End.Visit != nil && t.End.Visit.IsReply {
		return nil
	}
	for _, v := range t.Request {
		if c := duplicateAddress(t.Network, v.NextHop(), finding.Error); c != nil {
			return c
		}
	}
	return nil
}

// duplicateAddresses needs no traffic.
func duplicateAddresses(n *topology.Network) (found []*finding.Candidate) {
	for ns, link := range n.Links() {
		for _, own := range link.Addrs {
			if holders := n.Holders(own.Addr()); len(holders) > 1 && holders[0] == ns && own.Addr().IsGlobalUnicast() {
				found = append(found, duplicateAddress(n, own.Addr(), finding.Warning))
			}
		}
	}
	return found
}

func duplicateAddress(n *topology.Network, addr netip.Addr, severity finding.Severity) *finding.Candidate {
	var ports []topology.Port
	for _, holder := range n.Holders(addr) {
		ports = append(ports, topology.Port{Namespace: holder, Link: holder.State.Holder(addr)})
	}
	twins := n.Twins(ports)
	if twins == nil || twins[0].Link.Tunnel != nil || !addr.IsGlobalUnicast() || isContestedInCapture(n, addr) {
		return nil
	}
	return finding.New(finding.ARPConflict, severity, nil, addr, func(f *finding.Finding) {
		describeDuplicateAddress(f, addr, twins)
	})
}

// isContestedInCapture reports whether the captures hold the rival answers, which is the better evidence.
func isContestedInCapture(n *topology.Network, addr netip.Addr) bool {
	return slices.ContainsFunc(n.Lookups(), func(l *topology.Lookup) bool {
		return l.Target.IP() == addr && l.Asked != nil && n.Rivals(l) != nil
	})
}

func describeDuplicateAddress(f *finding.Finding, addr netip.Addr, twins []topology.Port) {
	f.Basis = forward.Seen
	f.SetBrief("several hosts have %s", addr)
	f.Summarize("%s all have the address %s on one network, so its packets go to any of them.", describe.Ports(twins), addr)
	if len(twins) == 2 {
		f.Summarize("%s both have the address %s on one network, so its packets go to either.", describe.Ports(twins), addr)
	}
	for i, port := range twins {
		other := twins[(i+1)%len(twins)]
		if rule := forward.StopsVRRP(port, other, addr); rule != nil {
			f.Rule = describe.Rule(*rule)
			f.AddEvidence("On %s, %s %s VRRP. If keepalived shares this address, %[1]s cannot hear %[4]s, "+
				"and takes over as well.",
				port.Name, describe.RuleName(*rule), describe.Stops(*rule), other.Name)
			class := firewall.Class{Src: rule.Class().Src, Proto: forward.ProtoVRRP}
			f.AddFix(fix.Rules(port.Namespace, rule.Exempt(class)), "Until the rules are reloaded, let VRRP from %s in.",
				other.Name)
			break
		}
	}
	fix.OneHolder(f)
}
