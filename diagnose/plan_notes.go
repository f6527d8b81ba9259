package diagnose

import (
	"slices"

	"synpath/diagnose/describe"
	"synpath/diagnose/firewall"
	"synpath/internal/phrase"
)

// notes says how far the model checked the plan, and what it could not see.
func (p *planner) notes() []phrase.Text {
	var hosts, unseen []phrase.Text
	addOnce := func(list *[]phrase.Text, text phrase.Text) {
		if !slices.ContainsFunc(*list, func(old phrase.Text) bool { return old.String() == text.String() }) {
			*list = append(*list, text)
		}
	}
	for _, flow := range p.flows {
		t := flow.Replay(p.edited)
		if len(t.Reply) > 0 && t.Reply[0].Entry != firewall.Sent {
			addOnce(&unseen, phrase.F("the server %s itself", t.Reply[0].Src))
		}
		for i, v := range slices.Concat(t.Request, t.Reply) {
			switch stops := v.Firewall().Stops(); {
			case !v.HasRules():
				addOnce(&unseen, phrase.F("the firewall of %s", v.Name))
			case len(stops) > 0:
				addOnce(&unseen, phrase.F("whether %s on %s matches", describe.RuleName(stops[0]), v.Name))
				fallthrough
			default:
				addOnce(&hosts, v.Name)
			}
			if !v.IsReply && i > 0 && v.IsBeyondUnseenGap() && !v.Previous.IsBeyondUnseenGap() {
				addOnce(&unseen, phrase.F("the machines between %s and %s", v.Previous.Name, v.Name))
			}
		}
	}
	if hasMoreFlows := slices.ContainsFunc(p.found.order, func(e *entry) bool { return e.hasMoreTraces }); hasMoreFlows {
		addOnce(&unseen, phrase.F("the failed flows after the first %d of each finding", maxTargets))
	}
	works := phrase.F("the fault is then gone")
	if len(hosts) > 0 {
		works = phrase.F("the flow then works through %s", describe.List(hosts))
	}
	notes := []phrase.Text{phrase.F("In the model, %s. Nothing else breaks or opens, unless a step says so.", works)}
	if len(unseen) > 0 {
		notes = append(notes, phrase.F("Not checked: %s.", phrase.Join("; ", unseen...)))
	}
	return notes
}
