package fix

import (
	"net/netip"
	"slices"

	"synpath/capture/host"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/firewall"
	"synpath/diagnose/topology"
	"synpath/internal/phrase"
)

// PolicyRule adds a routing rule that selects by its From, To, Proto and first source port, until the next boot.
func PolicyRule(ns *topology.Namespace, version netip.Addr, rule host.Rule) finding.Fix {
	words := []phrase.Text{phrase.F("pref %d", rule.Priority)}
	if rule.From.IsValid() {
		words = append(words, phrase.F("from %s", firewall.PrefixText(rule.From)))
	}
	if rule.To.IsValid() {
		words = append(words, phrase.F("to %s", firewall.PrefixText(rule.To)))
	}
	if rule.Proto != 0 {
		words = append(words, phrase.F("ipproto %s sport %d", phrase.Word(firewall.ProtoName(rule.Proto)), rule.SrcPorts.First))
	}
	command := func(verb phrase.Word) phrase.Text {
		return phrase.F("%s rule %s %s %s", describe.IPCommand(version), verb, phrase.Join(" ", words...),
			phrase.Command("lookup %s", rule.Table))
	}
	return changeState(ns, command("add"), command("del"), func(s *host.State) {
		rules := &s.Rules
		if version.Is6() {
			rules = &s.Rules6
		}
		at := slices.IndexFunc(*rules, func(other host.Rule) bool { return other.Priority > rule.Priority })
		if at < 0 {
			at = len(*rules)
		}
		*rules = slices.Insert(*rules, at, rule)
	})
}

// LocalRoute makes a host take the packets for an address as its own, without answering ARP for it elsewhere.
func LocalRoute(ns *topology.Namespace, addr netip.Addr) finding.Fix {
	command := func(verb phrase.Word) phrase.Text {
		return phrase.F("%s route %s local %s dev lo", describe.IPCommand(addr), verb, addr)
	}
	return changeState(ns, command("add"), command("del"), func(s *host.State) {
		route := host.Route{Type: "local", Dst: netip.PrefixFrom(addr, addr.BitLen()), Table: "local"}
		route.Nexthops = []host.Nexthop{{Iface: "lo"}}
		s.Routes = append(s.Routes, route)
	})
}
