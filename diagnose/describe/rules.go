package describe

import (
	"slices"
	"strings"

	"synpath/diagnose/finding"
	"synpath/diagnose/firewall"
	"synpath/diagnose/forward"
	"synpath/internal/phrase"
)

// Rule returns an event's rule as a finding shows it.
func Rule(e firewall.Event) *finding.Rule {
	rule := &finding.Rule{Table: e.Rule.Table, Chain: e.Rule.Chain, Text: e.Rule.Text(), Owner: e.Owner()}
	if strings.Contains(rule.Text, "vmap @") && e.Kind == firewall.Drop {
		rule.Text += " # the map says drop"
	}
	if len(e.Jumps) > 0 {
		rule.Jumps = e.Chains()[:len(e.Jumps)]
	}
	return rule
}

// RuleName names a rule in a sentence: "a rule of firewalld", "the policy of chain FORWARD".
func RuleName(e firewall.Event) phrase.Text {
	switch owner := phrase.Word(e.Owner()); {
	case e.Rule.IsPolicy() && owner != "":
		return phrase.F("the policy that %s sets on chain %s", owner, e.Rule.Chain)
	case e.Rule.IsPolicy():
		return phrase.F("the policy of chain %s", e.Rule.Chain)
	case owner != "":
		return phrase.F("a rule of %s", owner)
	}
	return phrase.F("a rule in chain %s", e.Rule.Chain)
}

// Stops returns "drops" or "rejects".
func Stops(e firewall.Event) phrase.Word {
	if e.Kind == firewall.Reject {
		return "rejects"
	}
	return "drops"
}

// Stop fills in the rule that ends a trace, and the evidence for it.
func Stop(f *finding.Finding, t *forward.Trace) {
	v, e := t.End.Visit, *t.End.Rule
	f.Rule = Rule(e)
	if f.SetBrief("dropped"); e.Kind == firewall.Reject {
		f.SetBrief("rejected")
	}
	if f.Rule.Owner != "" {
		f.SetBrief("%s by %s", f.Brief, phrase.Word(f.Rule.Owner))
	}
	LastSeen(f, v)
	if v.Trace.WasRefused() {
		f.AddEvidence(answeredFormat, v.Name, Refusal(t))
	}
	f.AddEvidence(savedRulesFormat,
		v.Name, phrase.Word(e.Hook.String()), Passage(e.Packet.In, e.Packet.Out))
	if _, dst := v.Wire(); e.Packet.Dst.IsValid() && e.Packet.Dst != dst.AddrPort() {
		f.AddEvidence("By then NAT has changed its destination to %s.", e.Packet.Dst)
	}
	if e.Packet.Bridged && e.Rule.Family != "bridge" {
		f.AddEvidence("It is only crossing a bridge, but br_netfilter passes bridged packets to the IP firewall.")
	}
	if other := e.Rule.OtherBackend(); other != "" {
		tool := strings.Replace(string(e.Rule.Backend), "iptables", e.Rule.Tool(), 1)
		f.AddEvidence("%s has rules in both iptables back ends, and a packet must pass both. This one is in %s: "+
			"%s-save lists it, "+
			"and %s does not.", v.Name, phrase.Word(e.Rule.Backend), phrase.Word(tool), phrase.Word(other))
	}
	Counter(f, t, e.Rule)
}

// Counter says how many packets a rule has matched.
func Counter(f *finding.Finding, t *forward.Trace, rule *firewall.Rule) {
	switch counter := rule.Counter(); {
	case t.Basis == forward.Predicted || !counter.Known || counter.Packets == 0 && (rule.IsPolicy() || counter.Delta):
	case counter.Packets == 0:
		f.AddEvidence("Its counter is 0, which fits only if the rules were saved before the packet came, or reloaded after it.")
	case counter.Delta:
		f.AddEvidence(matchedDuringFormat, Count(counter.Packets, "packet"))
		f.Basis = forward.Seen
	default:
		f.AddEvidence(matchedSinceFormat, Count(counter.Packets, "packet"))
	}
}

// maxCandidates is the number of rules that a reader can be asked to compare.
const maxCandidates = 6

// Candidates lists the rules of which one is at fault.
func Candidates(f *finding.Finding, events []firewall.Event) {
	for _, e := range events[:min(len(events), maxCandidates)] {
		f.Candidates = append(f.Candidates, Rule(e))
	}
}

// Suspects lists the rules that may stop a visit's packet, and says how to tell which one does.
func Suspects(f *finding.Finding, v *forward.Visit, suspects []firewall.Event) {
	if len(suspects) == 0 {
		return
	}
	Candidates(f, suspects)
	f.AddEvidence("%s may stop it, depending on what the saved state does not show.", Count(len(suspects), "rule"))
	if slices.ContainsFunc(suspects, func(e firewall.Event) bool { return e.Kind == firewall.Queue }) {
		f.AddEvidence("A queue hands it to a program, such as an IPS, and drops it if that program is not running.")
		f.AddCheck(v.Namespace, phrase.F("cat /proc/net/netfilter/nfnetlink_queue"),
			"Check that the queue is listed here, and read its program's log.")
	}
	list := phrase.F("%s-save -c", IPTables(v.Dst.Addr.IP()))
	if suspects[0].Rule.Backend == firewall.NFTables {
		list = phrase.F("nft list ruleset")
	}
	f.AddCheck(v.Namespace, list, "Run this before and after a new attempt: the rule whose counter rises is the one.")
}
