package fix

import (
	"net/netip"
	"regexp"
	"slices"

	"synpath/diagnose/firewall"
	"synpath/internal/phrase"
)

// zonePair matches the chain that Shorewall makes for the traffic from one zone to another: net-fw, or net2fw.
var zonePair = regexp.MustCompile(`^\w+[-2]\w+$`)

func (b blocked) shorewall() bool {
	c, chains := b.class, b.stop.Chains()
	c.Translated = false
	program := phrase.Word(byVersion(c, "shorewall", "shorewall6"))
	if src := b.stop.Packet.Src.Addr(); slices.Contains(chains, "dynamic") {
		b.finding.AddCheck(b.Namespace, phrase.F("%s show dynamic", program),
			"%s is on Shorewall's dynamic blacklist. Take its entry off with %s allow.", src, program)
		return true
	}
	end := func(p netip.Prefix, isFirewall bool) phrase.Text {
		zone, addr := phrase.Word("all+"), firewall.PrefixText(p)
		if isFirewall {
			zone = "$FW"
		}
		if c.Is6() {
			addr = phrase.F("[%s]/%d", p.Addr(), p.Bits())
		}
		return phrase.F("%s:%s", zone, addr)
	}
	line := phrase.Join(" ", phrase.F("ACCEPT"), end(c.Src, b.stop.Hook == firewall.Output),
		end(c.Dst, b.stop.Hook == firewall.Input),
		firewall.Option("%s", protoWord(c)), firewall.Option("%d", c.DstPort))
	file := phrase.F("/etc/%s/rules", program)
	add := phrase.F("echo '%s' >>%s", line, file)
	if !b.isShorewallPolicy() { // The new rule must be the first for new connections.
		add = phrase.F(`if grep -q '^?SECTION NEW' %s; then sed -i '/^?SECTION NEW/a %s' %s; else sed -i '1i %s' %s; fi`,
			file, line, file, line, file)
	}
	into := chains[0]
	if pair := slices.IndexFunc(chains, zonePair.MatchString); pair >= 0 {
		into = chains[pair]
	}
	change := firewall.Change{
		Command: phrase.F("%s && %s reload", add, program),
		Undo:    phrase.F(`kept=$(grep -vxF '%s' %s); echo "$kept" >%s && %s reload`, line, file, file, program),
		Edit:    b.stop.AcceptFirstIn(into, c),
	}
	isInterfaceOption := slices.ContainsFunc(chains, func(chain string) bool {
		return chain == "tcpflags" || chain == "smurfs" || chain == "blacklst" || chain == "sfilter" || chain[len(chain)-1] == '~'
	})
	sideEffect := phrase.F("The reload removes the rules that other programs have added, except Docker's if DOCKER=Yes.")
	if b.isForOnePort() && !isInterfaceOption && b.offer(change, sideEffect, "Allow it in Shorewall.") {
		return true
	}
	b.finding.AddAdvice("Allow this traffic in /etc/%s, and reload Shorewall.", program)
	return false
}

// isShorewallPolicy reports whether the packet has reached the end of its chain, where the file `policy` decides.
func (b blocked) isShorewallPolicy() bool {
	return slices.ContainsFunc(append(slices.Clip(b.stop.Jumps), b.stop.Rule), func(r *firewall.Rule) bool {
		return r.IsPolicy() || r.Chain != "logdrop" && slices.Contains([]string{"-j DROP", "-g reject", "-j reject"}, r.Text())
	})
}
