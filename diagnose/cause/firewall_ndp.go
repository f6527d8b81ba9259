package cause

import (
	"synpath/capture/packet"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/firewall"
	"synpath/diagnose/fix"
	"synpath/diagnose/forward"
	"synpath/internal/phrase"
)

// ndpFiltered finds a firewall that makes no exception for IPv6 neighbour discovery, and so cuts its host off.
func ndpFiltered(t *forward.Trace) *finding.Candidate {
	v := t.End.Visit
	if t.End.Kind != forward.Filtered || !v.IsLookup || v.IsOuter() {
		return nil
	}
	e := *t.End.Rule
	return finding.AtEnd(t, finding.FirewallDrop, e.Rule, func(f *finding.Finding) {
		message := phrase.Word("question")
		if v.IsReply {
			message = "answer"
		}
		f.Rule = describe.Rule(e)
		f.SetBrief("NDP is dropped on %s", v.Name)
		f.Summarize("On %s, %s drops IPv6 neighbour discovery, so %s cannot find %s.",
			v.Name, describe.RuleName(e), v.Previous.Name, describe.Addr(t.Network, t.End.Target))
		f.AddEvidence("In the saved rules of %s, the NDP %s meets this one on its way in by %s.", v.Name, message, v.In)
		f.AddAdvice("Accept ICMPv6 types 133 to 136 in the firewall of %s. IPv6 needs them where IPv4 has ARP, "+
			"and conntrack does not track them.", v.Name)
		admit := func(kind uint8) finding.Fix {
			return fix.Bypass(v.Namespace, e, firewall.Class{Proto: packet.ProtoICMPv6, ICMPType: kind, In: v.In})
		}
		f.AddFix(fix.All(admit(packet.ICMP6Solicitation), admit(packet.ICMP6Advertisement)),
			"Until the rules are reloaded, admit NDP on %s.", v.In)
	})
}
