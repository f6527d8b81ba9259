package cause

import (
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/firewall"
	"synpath/diagnose/fix"
	"synpath/diagnose/forward"
	"synpath/internal/phrase"
)

// replyInOtherZone finds a reply that conntrack does not know, because rules put it in another zone than its request.
func replyInOtherZone(t *forward.Trace) *finding.Candidate {
	for _, v := range t.Reply {
		if !t.End.Failed() || !v.Firewall().Final.WrongZone {
			continue
		}
		request := v.Request()
		src, dst := request.Final()
		code := finding.ReplyNotTranslated
		isTranslated := src != request.Src || dst != request.Dst
		if !isTranslated && t.End.Visit == v && t.End.Kind == forward.Filtered {
			code = finding.FirewallDrop
		} else if !isTranslated {
			continue
		}
		wanted, got := request.Firewall().Final.Zone.Reply, v.Firewall().Final.Zone.Reply
		return finding.New(code, finding.Error, v.Namespace, [2]uint16{wanted, got}, func(f *finding.Finding) {
			f.SetBrief("in conntrack zone %d, and its request in zone %d", got, wanted)
			f.Summarize("On %s, conntrack does not know %s: the request is in zone %d, and the reply in zone %d.",
				v.Name, describe.Packet(v), wanted, got)
			f.AddEvidence("A reply without an entry is not translated back, and does not count as ESTABLISHED.")
			for _, visit := range []*forward.Visit{v, request} {
				if rule := forward.OnlyCertain(visit.Firewall().Of(firewall.SetZone)); rule != nil {
					f.Rule = describe.Rule(*rule)
					f.AddEvidence("%s gets its zone from %q in %s.", describe.Role(visit), rule.Rule.Text(), rule.Rule.Chain)
				}
			}
			f.AddAdvice("Give both directions the same zone, or set it for the original direction alone (--zone-orig, " +
				"ct original zone).")
			hook := map[bool]firewall.Hook{true: firewall.Output, false: firewall.Prerouting}[v.Entry == firewall.Sent]
			rule := phrase.Command("-s %s -d %s -p %s --sport %d -j CT --zone %d",
				v.Src.Addr, v.Dst.Addr, v.Proto, v.Src.Port, wanted)
			if v.Src.Port != 0 && wanted != 0 {
				f.AddFix(fix.Rules(v.Namespace, v.Rules().Insert(v.Source().Is6(), "raw", hook, rule)),
					"Until the rules are reloaded, put these replies in zone %d.", wanted)
			}
		})
	}
	return nil
}
