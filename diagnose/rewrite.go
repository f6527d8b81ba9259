package diagnose

import (
	"fmt"

	"synpath/capture/cluster"
	"synpath/correlate"
	"synpath/diagnose/firewall"
)

func whereRewritten(r *correlate.Rewrite) string {
	if r.After == r.Before {
		return "on " + r.After.Name
	}
	return fmt.Sprintf("between %s and %s", r.After.Name, r.Before.Name)
}

// placeOf returns the host on which a rewrite happened, or nil if that was between two.
func (a *atlas) placeOf(r *correlate.Rewrite) *machine {
	if r.After != r.Before {
		return nil
	}
	return a.machines[r.After.Index]
}

// rewriter returns the leg on which a rewrite happened, or nil, and the rule that made it, or nil. No rule is to blame for
// what IPVS or an eBPF program did.
func (s *story) rewriter(r *correlate.Rewrite) (*leg, *firewall.Event) {
	if r.After != r.Before || r.After.State == nil {
		return nil, nil
	}
	for _, l := range s.requestLegs() {
		if !l.made(r) {
			continue
		}
		events := l.walk().DstRewrites()
		if r.Field == correlate.Src {
			events = l.walk().SrcRewrites()
		}
		if len(events) == 1 && events[0].Certain {
			return l, &events[0]
		}
		return l, nil
	}
	return nil, nil
}

// explainRewrite describes a rewrite that is no fault.
func (s *story) explainRewrite(i int) Remark {
	r := &s.path.Rewrites[i]
	if r.Field == correlate.Seq {
		return Remark{Text: "a firewall randomises the sequence number"}
	}
	remark := Remark{Text: "DNAT"}
	if r.Field == correlate.Src {
		remark.Text = "SNAT"
	}
	switch l, e := s.rewriter(r); {
	case e != nil:
		if remark.Rule = ruleOf(*e); remark.Rule.Owner != "" {
			remark.Text += " by " + remark.Rule.Owner
		}
	case l == nil:
	case r.Field == correlate.Dst && l.State.VirtualService(uint8(l.proto), r.From.AddrPort()) != nil:
		remark.Text += " by IPVS"
	case l.hasRules() && l.walk().Contradicted:
		remark.Text += " by no saved rule (eBPF, or rules changed since)"
	}
	if purpose := s.purposeOf(r); purpose != "" {
		remark.Text += " for " + purpose
	}
	return remark
}

// purposeOf says why a rewrite is meant to be there, or returns "".
func (s *story) purposeOf(r *correlate.Rewrite) string {
	if r.Field == correlate.Dst {
		switch v := s.serviceAt(s.path.Proto, r.From); {
		case v.name == "":
			return ""
		case v.isExternal():
			if by := s.neighbours().answerers[r.From.Addr]; len(by) == 1 && s.isBalancerAddress(r.From.Addr) {
				return fmt.Sprintf("%s (%s, announced by %s)", v.title(), v.via, by[0].Name)
			}
			return fmt.Sprintf("%s (%s)", v.title(), v.via)
		default:
			return v.title()
		}
	}
	src, _ := s.ends()
	switch server := s.server().Addr; {
	case r.From != src:
		return ""
	case src.Addr == server:
		return "a hairpin, so that the reply comes back this way"
	case s.service().isExternal():
		return string(s.service().via) + " traffic, so that the reply comes back this way"
	case s.service().via == cluster.ViaClusterIP && !s.isPod(src.Addr):
		return "a client outside the pod range"
	case s.isPod(src.Addr) && !s.isPod(server):
		return "traffic that leaves the pod network"
	}
	return ""
}
