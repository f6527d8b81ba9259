package fix

import (
	"slices"
	"strings"

	"synpath/diagnose/firewall"
	"synpath/internal/phrase"
)

// openWrt adds a rule for any zone. firewall3 and firewall4 both put such a rule ahead of the zones' chains.
func (b blocked) openWrt() bool {
	c, hook, chains := b.class, b.stop.Hook, b.stop.Chains()
	c.Translated = false
	if slices.Contains(chains, "syn_flood") {
		b.finding.AddAdvice("This is OpenWrt's limit on new connections. " +
			"Raise synflood_rate and synflood_burst in /etc/config/firewall.")
		return true
	}
	// The undo finds the rule by its name, which no earlier rule may have.
	name := phrase.F("firewall.synpath_%d", b.Rules().FreeNumber("synpath_"))
	options := []phrase.Text{
		phrase.F("src_ip=%s", firewall.PrefixText(c.Src)), phrase.F("dest_ip=%s", firewall.PrefixText(c.Dst)),
		phrase.F("proto=all"), firewall.Option("dest_port=%d", c.DstPort), phrase.F("target=ACCEPT"),
	}
	if c.Proto != 0 {
		options[2] = phrase.F("proto=%s", protoWord(c))
	}
	if hook != firewall.Output {
		options = append(options, phrase.F("src='*'"))
	}
	if hook != firewall.Input {
		options = append(options, phrase.F("dest='*'"))
	}
	commands := []phrase.Text{phrase.F("uci set %s=rule", name)}
	for _, option := range options {
		if !option.IsZero() {
			commands = append(commands, phrase.F("uci set %s.%s", name, option))
		}
	}
	apply := phrase.F("uci commit firewall && /etc/init.d/firewall reload")
	change := firewall.Change{
		Command: phrase.Join(" && ", append(commands, phrase.F("uci reorder %s=1", name), apply)...),
		Undo:    phrase.F("uci delete %s && %s", name, apply),
		Edit:    b.stop.AcceptFirstIn(chains[0], c),
	}
	isZoneRule := hook.String() == strings.ToLower(chains[0]) && !b.dropsInvalid()
	if b.isForOnePort() && isZoneRule && b.offer(change, phrase.Text{}, "Allow it in OpenWrt's firewall.") {
		return true
	}
	b.finding.AddAdvice("Allow this traffic in /etc/config/firewall, or under Network, Firewall in LuCI.")
	return false
}
