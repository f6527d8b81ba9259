package cause

import (
	"synpath/capture/host"
	"synpath/correlate"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/firewall"
	"synpath/diagnose/fix"
	"synpath/diagnose/forward"
	"synpath/internal/phrase"
)

// ipsecPolicy finds a packet that an IPsec policy discards.
func ipsecPolicy(t *forward.Trace) *finding.Candidate {
	v, policy := t.End.Visit, t.End.IPsec
	if policy == nil {
		return nil
	}
	return finding.AtEnd(t, finding.IPsecPolicy, policy, func(f *finding.Finding) {
		f.SetBrief("discarded by an IPsec policy")
		describe.LastSeen(f, v)
		f.AddEvidence("It matches the policy %q. `ip xfrm policy` lists these, and no firewall tool does.", policy)
		switch t.End.Kind {
		case forward.IPsecBlocks:
			f.Summarize("An IPsec policy on %s blocks %s.", v.Name, describe.Packet(v))
			f.AddAdvice("Remove or narrow that policy in the IPsec daemon's configuration on %s.", v.Name)
		case forward.NotEncrypted:
			f.Summarize("%s discards %s because it is not encrypted, as an IPsec policy there demands.",
				v.Name, describe.Packet(v))
			describe.Growth(f, v.Namespace, host.IPsecInNotWrapped)
			f.AddAdvice("Bring the tunnel up on the sender's side, with the same subnets. If it is no longer in use, "+
				"remove it from %s.", v.Name)
		default:
			f.Summarize("%s must encrypt %s, but IPsec has no keys for it: the tunnel is not up.", v.Name, describe.Packet(v))
			describe.Growth(f, v.Namespace, host.IPsecOutNoKeys)
			f.AddNext("Read the IPsec daemon's log on %s (swanctl --list-sas, or ipsec status). "+
				"UDP ports 500 and 4500 must reach its peer.",
				v.Name)
		}
	})
}

// snatMissesIPsec finds a request that loses its source to NAT, and so no longer matches the policy that would encrypt it.
func snatMissesIPsec(t *forward.Trace) *finding.Candidate {
	for _, r := range t.Rewrites {
		v := r.Visit
		isSNATByRule := t.End.Failed() && r.Field == correlate.Src && r.Rule() != nil
		if !isSNATByRule || v.IPsecBeforeSNAT() == nil || v.EntersVPN() {
			continue
		}
		policy := v.IPsecBeforeSNAT()
		c := finding.New(finding.IPsecPolicy, finding.Error, v.Namespace, policy, func(f *finding.Finding) {
			f.Rule = describe.Rule(*r.Rule())
			f.SetBrief("SNAT takes it out of the IPsec tunnel")
			f.Summarize("%s rewrites the source of %s to %s, so it misses the IPsec tunnel and leaves unencrypted.",
				v.Name, describe.Flow(t), r.To.Addr)
			f.AddEvidence("With its own source it matches the policy %q. The kernel looks for a policy again after SNAT.", policy)
			f.AddAdvice("Leave the traffic from %s to %s out of that NAT rule.", policy.Src, policy.Dst)
			if r.Rule().Rule.Backend != firewall.NFTables {
				exempt := phrase.Command("-s %s -d %s -j ACCEPT", policy.Src, policy.Dst)
				f.AddFix(fix.Rules(v.Namespace, v.Rules().Insert(policy.Dst.Addr().Is6(), "nat", firewall.Postrouting, exempt)),
					"Until the rules are reloaded, exempt it.")
			}
		})
		c.Rewrite = r
		return c
	}
	return nil
}
