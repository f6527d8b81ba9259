package fix

import (
	"strings"

	"synpath/diagnose/firewall"
	"synpath/internal/phrase"
)

func (b blocked) ufw() bool {
	c, hook := b.class, b.stop.Hook
	c.Translated = false // ufw's rules cannot say that.
	var route, direction phrase.Word
	switch hook {
	case firewall.Forward:
		route = "route "
	case firewall.Output:
		direction = "out "
	}
	rule := phrase.F("allow %sfrom %s to %s", direction, firewall.PrefixText(c.Src), firewall.PrefixText(c.Dst))
	if c.DstPort != 0 {
		rule = phrase.F("%s port %d proto %s", rule, c.DstPort, protoWord(c))
	}
	chain := byVersion(c, "ufw", "ufw6") + "-user-" + hook.String()
	change := firewall.Change{
		Command: phrase.F("ufw %s%s", route, rule), Undo: phrase.F("ufw %sdelete %s", route,
			rule), Edit: b.stop.AcceptLastIn(chain, c),
	}
	if strings.Contains(b.stop.Rule.Chain, "-user-") { // The first of the user's rules that matches decides.
		change.Command, change.Edit = phrase.F("ufw %sprepend %s", route, rule), b.stop.AcceptFirstIn(chain, c)
	}
	if b.isForOnePort() && !b.ufwHasSameRule(c) && b.offer(change, phrase.Text{}, "Allow it in ufw.") {
		if hook == firewall.Forward {
			b.finding.AddEvidence("The packet is forwarded, so only the rules of `ufw route` apply to it, " +
				"and not those of `ufw allow`.")
		}
		return true
	}
	b.finding.AddAdvice("Allow this traffic in /etc/ufw/%s.rules, and run ufw reload.",
		phrase.Word(byVersion(c, "before", "before6")))
	return false
}

// ufwHasSameRule reports whether the rule at fault has just the matches of the class. ufw then refuses to insert another.
func (b blocked) ufwHasSameRule(c firewall.Class) bool {
	proto := protoWord(c)
	same := phrase.F("-s %s -d %s -p %s -m %s --dport %d -j ", c.Src, c.Dst, proto, proto, c.DstPort)
	return strings.HasPrefix(b.stop.Rule.Text(), same.String())
}

func byVersion(c firewall.Class, v4, v6 string) string {
	if c.Is6() {
		return v6
	}
	return v4
}

func protoWord(c firewall.Class) phrase.Word { return phrase.Word(firewall.ProtoName(c.Proto)) }
