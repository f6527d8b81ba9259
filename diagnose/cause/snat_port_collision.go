package cause

import (
	"synpath/capture/host"
	"synpath/correlate"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/firewall"
	"synpath/diagnose/fix"
	"synpath/diagnose/forward"
)

// snatPortCollision finds a request for which NAT found no free port. It is a warning if a later attempt got through.
func snatPortCollision(t *forward.Trace) *finding.Candidate {
	if t.End.Kind == forward.NoNATPort {
		return finding.AtEnd(t, finding.SNATPortCollision, t.End.Rule.Rule, describeCollision(t.End.Visit, *t.End.Rule))
	}
	if t.Outcome() != correlate.OK || t.Path.Attempts < 2 {
		return nil
	}
	for _, v := range t.Request {
		lostSome := !v.IsOuter() && v.Arrived != nil && v.Left != nil && v.Left.Seen < v.Arrived.Seen
		if clashes, _ := v.State.Growth(host.ConntrackInsertFailed); clashes == 0 || !lostSome {
			continue
		}
		if events := v.Firewall().Of(firewall.SNAT, firewall.Masquerade, firewall.DNAT); len(events) > 0 {
			e := forward.Last(events)
			return finding.New(finding.SNATPortCollision, finding.Warning, v.Namespace, e.Rule, describeCollision(v, e))
		}
	}
	return nil
}

func describeCollision(v *forward.Visit, e firewall.Event) func(*finding.Finding) {
	return func(f *finding.Finding) {
		f.Rule = describe.Rule(e)
		f.SetBrief("NAT found no free port")
		f.Summarize("NAT on %s gives %s the same addresses and ports as another connection, and conntrack drops the packet.",
			v.Name, describe.Packet(v))
		if v.Left != nil {
			f.AddEvidence("%s arrived at %s, and only %d left.", describe.Count(v.Arrived.Seen, "attempt"), v.Name, v.Left.Seen)
		} else {
			describe.LastSeen(f, v)
		}
		describe.Growth(f, v.Namespace, host.ConntrackInsertFailed)
		if v.PortsAllTaken(e) {
			f.AddEvidence("The rule gives out %s of %s, and other connections to %s hold as many.",
				describe.Count(int(e.Ports[1]-e.Ports[0])+1, "port"), e.To.Addr(), e.Packet.Dst)
		}
		if e.Kind == firewall.DNAT {
			f.AddAdvice("Two packets of one socket raced through DNAT, as A and AAAA queries do. " +
				"Use NodeLocal DNSCache, or the resolver option single-request-reopen.")
			return
		}
		f.AddAdvice("Give the rule all ports, picked at random (--random-fully), or more source addresses. " +
			"Or have the clients reuse their connections.")
		f.AddFix(fix.RandomPorts(v, e), "Until the rules are reloaded, do so for this traffic.")
	}
}
