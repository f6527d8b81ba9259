package diagnose

import (
	"fmt"
	"net/netip"

	"synpath/diagnose/firewall"
)

func (b bridged) describe(d *draft) {
	r := b.rewrite
	var l *leg
	for _, candidate := range b.requestLegs() {
		if candidate.machine == b.on {
			l = candidate
		}
	}
	who, inside := "A bridge between "+r.After.Name+" and "+r.Before.Name, ""
	if b.on != nil {
		who, inside = b.on.Name, " inside a bridge"
		if bridge, _ := b.on.subnetOf(r.To.Addr.IP()); bridge != nil && bridge.Kind == "bridge" {
			inside = " inside the bridge " + bridge.Name
			if l == nil {
				l = &leg{machine: b.on, story: b.story, proto: b.path.Proto, src: r.From, dst: b.before.Dst, entry: firewall.Bridged, in: bridge.Name}
			}
		}
	}
	d.brief = "SNAT inside a bridge"
	d.summarize("%s rewrites the source %s to %s%s, on the way to %s.", who, r.From.Addr, r.To.Addr, inside, b.label(b.after.Dst.Addr))
	switch {
	case b.hasTTL() && b.before.TTL != b.after.TTL:
		d.observe("At %s the frame is addressed to another machine: the packet was bridged, not routed.", place(b.before.Point))
	case b.hasTTL():
		d.Basis = Seen
		d.observe("From %s to %s only the source changed, and the TTL stayed %d: the packet was bridged, not routed.", place(b.before.Point), place(b.after.Point), b.after.TTL)
	default:
		d.observe("From %s to %s only the source changed, and no router seems to lie between. The capture shows no TTL (tcpdump -v), which would prove it.",
			place(b.before.Point), place(b.after.Point))
	}
	var rule *firewall.Event
	if l != nil {
		rule = l.describeBridgeRule(d)
	}
	b.observeSequel(d)
	b.adviseBridge(d, l, rule, r.From.Addr.IP(), b.after.Dst.Addr.IP())
	if r.After != r.Before && (b.on == nil || len(b.on.Sources) == 0) {
		b.adviseHypervisor(d)
	} else if l == nil || !l.hasRules() {
		b.captureNext(d, "", "Capture with the hosts' state, to have the rule named.")
	}
}

// describeBridgeRule names the rule, and says why a bridged packet met it. It returns nil if the rule is unknown.
func (l *leg) describeBridgeRule(d *draft) *firewall.Event {
	events := l.walk().SrcRewrites()
	if len(events) != 1 {
		for _, e := range events[:min(len(events), maxCandidates)] {
			d.Candidates = append(d.Candidates, ruleOf(e))
		}
		return nil
	}
	e := events[0]
	d.Rule = ruleOf(e)
	if owner := e.Owner(); owner != "" {
		d.brief = "SNAT by " + owner
	}
	d.observe("%s is 1 on %s, so bridged packets meet its NAT rules.", bridgeFilterSysctl(l.dst.Addr.IP().Is6()), l.Name)
	if _, subnet := l.subnetOf(l.source()); subnet.IsValid() && !subnet.Contains(l.dst.Addr.IP()) {
		d.observe("%s takes the packet for one that leaves the network, because %s lies outside %s.", capital(culprit(e)), l.dst.Addr, subnet)
	}
	l.observeCounter(d, e.Rule)
	return &e
}

func (b bridged) observeSequel(d *draft) {
	for i := range b.path.Rewrites {
		if r := &b.path.Rewrites[i]; changesSource(r) && r.Hop > b.rewrite.Hop {
			by := ""
			if rule := b.explainRewrite(i).Rule; rule != nil {
				by = fmt.Sprintf(", by the rule %q in %s", rule.Text, rule.Chain)
			}
			d.observe("The source changes again, to %s, %s%s.", r.To.Addr, whereRewritten(r), by)
		}
	}
	if b.causedBlock() {
		d.observe("The firewall of %s would admit %s, and stops %s.", b.end.leg.Name, b.rewrite.From.Addr, b.rewrite.To.Addr)
	}
	if !b.causedLoss() {
		return
	}
	why := ""
	if b.end != nil && !b.end.vague {
		why = " (" + b.end.remark().Text + ")"
	}
	end := "It is never sent"
	if hops := b.path.ReplyHops; len(hops) > 0 {
		end = "It was last seen at " + place(lastOf(hops).Point)
	}
	d.observe("So the reply goes to %s and not to the client. %s%s.", b.rewrite.To.Addr, end, why)
	if b.end != nil && b.end.code == "rp-filter" {
		d.observe("Letting the reply past rp_filter would make the connection work, and leave the rewrite.")
	}
}

func (s *story) adviseBridge(d *draft, l *leg, rule *firewall.Event, src, dst netip.Addr) {
	if rule != nil && rule.Owner() == "libvirt" {
		d.advise("Give the guests an isolated or routed libvirt network for their traffic with each other.")
	} else {
		d.advise("Keep the masquerade to traffic that leaves by the uplink. Under libvirt, give the guests an isolated or routed network.")
	}
	if !src.IsValid() || !dst.IsValid() {
		return
	}
	class := firewall.Class{Src: alone(src), Dst: s.networkOf(dst)}
	var on *machine
	if l != nil {
		if on = l.machine; l.State != nil {
			if _, subnet := l.subnetOf(src); subnet.IsValid() {
				class.Src = subnet
			}
		}
	}
	switch {
	case rule != nil:
		d.prescribe(on, rule.Bypass(class), "Until the rules are reloaded, exempt this traffic.")
	case on != nil:
		d.prescribe(on, shell(iptables(src)+" -t nat -I POSTROUTING -s", class.Src, "-d", class.Dst, "-j", "RETURN"),
			"Until the rules are reloaded, exempt this traffic, if the rule is in iptables.")
	}
}

func (b bridged) adviseHypervisor(d *draft) {
	addr := b.rewrite.To.Addr
	whose := "the host that runs the bridge, most likely the guests' hypervisor and gateway"
	if name := b.name(addr); name != "" {
		whose = name + ": most likely their hypervisor, which runs the bridge"
	}
	d.observe("A masquerade gives the packet its own host's address, so %s is %s.", addr, whose)
	next := addr.String()
	if b.on != nil {
		next = b.on.Name
	}
	b.captureNext(d, next, "Capture on %s next, to have the rule named.", next)
}
