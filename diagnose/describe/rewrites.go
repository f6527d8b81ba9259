package describe

import (
	"synpath/capture/cluster"
	"synpath/correlate"
	"synpath/diagnose/finding"
	"synpath/diagnose/forward"
	"synpath/internal/phrase"
)

// WhereRewritten returns "on a", or "between a and b".
func WhereRewritten(r *forward.Rewrite) phrase.Text {
	if r.Where != nil {
		return phrase.F("on %s", r.Where.Name)
	}
	return whereSeen(r.Seen)
}

func whereSeen(r *correlate.Rewrite) phrase.Text {
	if r.After == r.Before {
		return phrase.F("on %s", r.After.Name)
	}
	return phrase.F("between %s and %s", r.After.Name, r.Before.Name)
}

// Rewrite says in a few words what made a rewrite that is no fault, and why. The rule is nil if it is unknown.
func Rewrite(t *forward.Trace, r *forward.Rewrite) (text phrase.Text, rule *finding.Rule) {
	if r.Field == correlate.Seq {
		return phrase.F("a firewall randomises the sequence number"), nil
	}
	if text = phrase.F("DNAT"); r.Field == correlate.Src {
		text = phrase.F("SNAT")
	}
	switch v, e := r.Visit, r.Rule(); {
	case e != nil:
		if rule = Rule(*e); rule.Owner != "" {
			text = phrase.F("%s by %s", text, phrase.Word(rule.Owner))
		}
	case v == nil:
	case r.Field == correlate.Dst && v.State.VirtualService(uint8(v.Proto), r.From.AddrPort()) != nil:
		text = phrase.F("%s by IPVS", text)
	case v.HasRules() && v.Firewall().Contradicted:
		text = phrase.F("%s by no saved rule (eBPF, or rules changed since)", text)
	}
	return phrase.Join(" for ", text, purposeOf(t, r)), rule
}

// purposeOf says why a rewrite is meant to be there. It is empty if that is unknown.
func purposeOf(t *forward.Trace, r *forward.Rewrite) phrase.Text {
	if r.Field == correlate.Dst {
		switch service, by := t.ServiceAt(t.Proto, r.From), t.Answerers(r.From.Addr); {
		case service.Name == "":
			return phrase.Text{}
		case !service.IsExternal():
			return Service(service)
		case len(by) == 1 && t.IsBalancerAddress(r.From.Addr):
			return phrase.F("%s (%s, announced by %s)", Service(service), phrase.Word(service.Via), by[0].Name)
		default:
			return phrase.F("%s (%s)", Service(service), phrase.Word(service.Via))
		}
	}
	switch server, service := t.Server().Addr, t.Service(); {
	case r.From != t.Src:
	case t.Src.Addr == server:
		return phrase.F("a hairpin, so that the reply comes back this way")
	case service.IsExternal():
		return phrase.F("%s traffic, so that the reply comes back this way", phrase.Word(service.Via))
	case service.Via == cluster.ViaClusterIP && !t.IsPod(t.Src.Addr):
		return phrase.F("a client outside the pod range")
	case t.IsPod(t.Src.Addr) && !t.IsPod(server):
		return phrase.F("traffic that leaves the pod network")
	}
	return phrase.Text{}
}

// Redirection names the rule that sent the request to a server that does not answer, since that rule may be what is wrong.
func Redirection(f *finding.Finding, t *forward.Trace) {
	for _, r := range t.Rewrites {
		if rule := r.Rule(); r.Field == correlate.Dst && r.To == t.Server() && rule != nil && t.Service().Name == "" {
			f.AddEvidence("The request was for %s. On %s, the rule %q in %s sends it to %s.",
				r.From, r.Where.Name, rule.Rule.Text(), rule.Rule.Chain, r.To)
			f.AddAdvice("If the server is not at %s, correct that rule on %s.", r.To, r.Where.Name)
			return
		}
	}
}
