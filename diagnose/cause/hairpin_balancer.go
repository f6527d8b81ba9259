package cause

import (
	"synpath/capture/packet"
	"synpath/correlate"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/firewall"
	"synpath/diagnose/fix"
	"synpath/diagnose/forward"
)

// sentBackByBalancer finds a host's request that a balancer or router sends back to it with its source unchanged.
func sentBackByBalancer(t *forward.Trace) *finding.Candidate {
	v, first := t.End.Visit, t.Request[0]
	cameBack := v != nil && v != first && v.IsFirst() && v.Namespace == first.Namespace && v.Entry == firewall.Received
	if !t.End.Failed() || !cameBack {
		return nil
	}
	if first.Entry != firewall.Sent || !v.Holds(v.Source()) || !v.Holds(v.Dst.Addr.IP()) || v.Holds(t.Dst.Addr.IP()) {
		return nil
	}
	return finding.AtEnd(t, finding.HairpinOff, t.Dst, func(f *finding.Finding) {
		f.Basis = forward.Seen
		f.SetBrief("comes back with this host's own address as its source")
		f.Summarize("%s calls %s, which sends the request back to %[1]s with no SNAT, so %[1]s discards it.",
			v.Name, describe.Addr(t.Network, t.Dst.Addr))
		f.AddEvidence("It left by %s for %s, and came in by %s for %s, still from %s.",
			first.OutIface(), t.Dst, v.In, v.Dst, v.Src.Addr)
		if v.Arrived != nil && v.Arrived.SrcMAC != (packet.MAC{}) {
			for _, entry := range v.State.Neighbours {
				if entry.MAC == v.Arrived.SrcMAC && entry.Addr.Is4() == v.Source().Is4() {
					f.AddEvidence("The frame came from the MAC %s, which is that of %s.",
						entry.MAC, describe.IP(t.Network, entry.Addr))
					break
				}
			}
		}
		f.AddEvidence("Even if %s took it, the reply would never leave the host, and nothing would change its source back.",
			v.Name)
		for _, r := range t.Rewrites {
			if r.Field == correlate.Dst && r.Visit != nil && r.Where != v.Namespace {
				fix.MasqueradeDNAT(f, r.Where, v.Source(), v.Dst.Addr.IP())
				return
			}
		}
		f.AddAdvice("Have the balancer replace the client's address (AWS: turn preserve_client_ip off; a router: "+
			"turn NAT loopback on). "+
			"Or let the programs on %s call %s directly.", v.Name, v.Dst)
	})
}
