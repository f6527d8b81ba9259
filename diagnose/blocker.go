package diagnose

import (
	"net/netip"
	"slices"
	"strings"

	"synpath/correlate"
	"synpath/diagnose/firewall"
)

// blocker returns the rule that is certain to stop the packet on the leg, or nil. There is none where routing drops the
// packet first, or where the kernel, the counters or the answer that it drew tell another story.
func (l *leg) blocker() *firewall.Event {
	if l.convicted != nil || !l.firewallMayStop() {
		return l.convicted
	}
	if stop := certainStop(*l.walk()); stop != nil && l.agreesWith(*stop) {
		return stop
	}
	return nil
}

// wouldAdmit reports whether a rule stops the request, and none would if it came from another address.
func (l *leg) wouldAdmit(src netip.Addr) bool {
	if l.isReply || l.isOuter() || !src.IsValid() || l.blocker() == nil {
		return false
	}
	trip := l.trip()
	trip.Src = netip.AddrPortFrom(src, trip.Src.Port())
	walk := l.rules().Walk(trip)
	return len(walk.Stops()) == 0
}

// certainStop returns the drop or reject that ends every way of a walk, or nil.
func certainStop(walk firewall.Result) *firewall.Event {
	for _, e := range walk.Stops() {
		if e.Certain {
			return &e
		}
	}
	return nil
}

func (l *leg) firewallMayStop() bool {
	// On a leg that no capture shows, agreesWith holds a reject rule to the very answer that came.
	if !l.walkable() || !l.couldHaveEnded() && len(l.hops) > 0 {
		return false
	}
	reason := l.dropReason()
	return reason == "" || reason == netfilterDrop
}

func (l *leg) agreesWith(stop firewall.Event) bool {
	beforeRouting := stop.Hook == firewall.Prerouting || stop.Hook == firewall.Ingress
	if !beforeRouting && l.routingDrop() != nil {
		return false
	}
	if l.counterAcquits(stop) {
		return false
	}
	if l.story.turnedAway() {
		answer := l.story.answer()
		return stop.Kind == firewall.Reject && stop.Answer.Reset == answer.Reset && (len(l.hops) > 0 || stop.Answer == answer)
	}
	return true
}

// counterAcquits reports whether the packet cannot have met the rule. A policy does not always count, and kube-proxy
// resets its counters whenever a Service changes. Cilium takes packets past netfilter.
func (l *leg) counterAcquits(stop firewall.Event) bool {
	counter := stop.Rule.Counter()
	if !counter.Known || counter.Packets > 0 || l.story.doctor || l.dropReason() == netfilterDrop {
		return false
	}
	return counter.Delta && !stop.Rule.IsPolicy() && stop.Owner() != "kube-proxy" || l.State.Link("cilium_host") != nil
}

// answer is valid if the request was turned away.
func (s *story) answer() firewall.Answer {
	if icmp := s.path.ICMP; s.path.Outcome == correlate.Rejected && icmp != nil {
		return firewall.Answer{Type: icmp.Type, Code: icmp.Code}
	}
	return firewall.Answer{Reset: true}
}

// suspects returns the rules that may stop the packet, given that it did end here, and that have matched packets.
func (l *leg) suspects() []firewall.Event {
	if !l.firewallMayStop() || l.story.doctor && !l.stoppedEveryWay() || len(l.walk().Stops()) == 0 {
		return nil
	}
	trip := l.trip()
	trip.Seen.Counted = !l.story.doctor
	switch {
	case l.story.turnedAway():
		trip.Seen.Fate, trip.Seen.Answer = firewall.Rejected, l.story.answer()
	case l.seesEverything() || l.dropReason() == netfilterDrop:
		trip.Seen.Fate = firewall.Dropped
	}
	result := l.rules().Walk(trip)
	if result.Contradicted && l.stoppedEveryWay() {
		result = *l.walk()
	} else if result.Contradicted {
		return nil
	}
	return slices.DeleteFunc(result.Stops(), func(e firewall.Event) bool { return !l.agreesWith(e) })
}

func ruleOf(e firewall.Event) *Rule {
	rule := &Rule{Table: e.Rule.Table, Chain: e.Rule.Chain, Text: e.Rule.Text(), Owner: e.Owner()}
	if strings.Contains(rule.Text, "vmap @") && e.Kind == firewall.Drop {
		rule.Text += " # the map says drop"
	}
	if len(e.Jumps) > 0 {
		rule.Jumps = e.Chains()[:len(e.Jumps)]
	}
	return rule
}

// culprit names a rule in a sentence: "a rule of firewalld", "the policy of chain FORWARD".
func culprit(e firewall.Event) string {
	switch owner := e.Owner(); {
	case e.Rule.IsPolicy() && owner != "":
		return "the policy that " + owner + " sets on chain " + e.Rule.Chain
	case e.Rule.IsPolicy():
		return "the policy of chain " + e.Rule.Chain
	case owner != "":
		return "a rule of " + owner
	}
	return "a rule in chain " + e.Rule.Chain
}

// stopVerb returns what the event does, as in "drops" and "dropped".
func stopVerb(e firewall.Event) (does, done string) {
	if e.Kind == firewall.Reject {
		return "rejects", "rejected"
	}
	return "drops", "dropped"
}

// describeStop fills in the rule that stops the packet, and the evidence for it.
func (l *leg) describeStop(d *draft, e firewall.Event) {
	d.Rule = ruleOf(e)
	_, d.brief = stopVerb(e)
	if d.Rule.Owner != "" {
		d.brief += " by " + d.Rule.Owner
	}
	l.observeEnd(d)
	if l.story.turnedAway() {
		d.observe("%s answered with %s.", l.Name, l.story.refusal())
	}
	d.observe("Walked through the saved rules of %s, the packet meets this one at the %s hook%s.", l.Name, e.Hook, passage(e.Packet.In, e.Packet.Out))
	if _, dst := l.wire(); e.Packet.Dst.IsValid() && e.Packet.Dst != dst.AddrPort() {
		d.observe("By then NAT has changed its destination to %s.", e.Packet.Dst)
	}
	if e.Packet.Bridged && e.Rule.Family != "bridge" {
		d.observe("It is only crossing a bridge, but br_netfilter passes bridged packets to the IP firewall.")
	}
	l.observeCounter(d, e.Rule)
}

func (l *leg) observeCounter(d *draft, rule *firewall.Rule) {
	switch counter := rule.Counter(); {
	case l.story.doctor || !counter.Known || counter.Packets == 0 && (rule.IsPolicy() || counter.Delta):
	case counter.Packets == 0:
		d.observe("Its counter is 0, which fits only if the rules were saved before the packet came, or reloaded after it.")
	case counter.Delta:
		d.observe("It matched %s during the capture.", plural(int(counter.Packets), "packet"))
		d.Basis = Seen
	default:
		d.observe("It has matched %s since it was loaded.", plural(int(counter.Packets), "packet"))
	}
}
