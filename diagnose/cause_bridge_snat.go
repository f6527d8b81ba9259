package diagnose

import (
	"fmt"
	"net/netip"
	"slices"

	"synpath/capture"
	"synpath/capture/packet"
	"synpath/correlate"
	"synpath/diagnose/firewall"
)

const bridgeSNAT = "bridge-snat"

var (
	_ = onPath(rewrittenInBridge)
	_ = onLeg(atDelivery, wouldBeRewrittenInBridge)
)

// bridged is a source rewrite that happened to a packet that was not being routed.
type bridged struct {
	*story
	rewrite       *correlate.Rewrite
	before, after *correlate.Hop // the sightings around it
	on            *machine       // nil if unknown
}

func rewrittenInBridge(s *story) {
	for i := range s.path.Rewrites {
		r := &s.path.Rewrites[i]
		if !changesSource(r) || r.Hop == 0 || r.Hop == len(s.path.Hops) {
			continue
		}
		b := bridged{story: s, rewrite: r}
		if b.before, b.after = s.around(r); b.before.Dst != b.after.Dst || !b.looksBridged() {
			continue
		}
		b.claim()
	}
}

func (b bridged) claim() {
	r := b.rewrite
	if b.on = b.placeOf(r); b.on == nil {
		b.on = b.owner(r.To.Addr)
	}
	c := &claim{key: key{bridgeSNAT, b.on, r.To.Addr}, severity: Warning, rewrite: r, write: b.describe}
	if b.causedLoss() {
		b.supersede(c)
	} else {
		b.note(c)
	}
}

// changesSource reports whether a rewrite gave the packet another source address. A name in the place of a number may be
// the same address.
func changesSource(r *correlate.Rewrite) bool {
	return r.Field == correlate.Src && r.From.Addr != r.To.Addr && r.From.Addr.IP().IsValid() == r.To.Addr.IP().IsValid()
}

// around returns the sightings on either side of a rewrite: on one host, its first and last of the packet.
func (s *story) around(r *correlate.Rewrite) (before, after *correlate.Hop) {
	hops, first, last := s.path.Hops, r.Hop-1, r.Hop
	if hops[first].Host == hops[last].Host {
		for first > 0 && sameLeg(&hops[first-1], &hops[first]) {
			first--
		}
		for last+1 < len(hops) && sameLeg(&hops[last], &hops[last+1]) {
			last++
		}
	}
	return &hops[first], &hops[last]
}

func (b bridged) looksBridged() bool {
	switch before, after := b.before, b.after; {
	case b.hasTTL() && before.TTL != after.TTL, before.Tunnel.Kind != packet.NoTunnel, after.Tunnel.Kind != packet.NoTunnel:
		return false
	case before.Host == after.Host:
		return b.bridgedOnHost()
	case b.rewrite.After == b.rewrite.Before:
		// Only conntrack places it.
		link := b.rewrite.After.State.Holder(b.rewrite.To.Addr.IP())
		return link != nil && link.Kind == "bridge" && b.bridgedBetweenHosts()
	}
	return b.bridgedBetweenHosts()
}

func (b bridged) hasTTL() bool { return b.before.HasTTL && b.after.HasTTL }

// subnet returns that of the old source, if the new one is in it too, and else the zero Prefix.
func (b bridged) subnet() netip.Prefix {
	old := b.before.Src.Addr.IP()
	subnet := b.subnetAround(old)
	if !subnet.IsValid() {
		subnet = likelySubnet(old)
	}
	if !subnet.Contains(b.after.Src.Addr.IP()) {
		return netip.Prefix{}
	}
	return subnet
}

// bridgedBetweenHosts tells a bridge from the firewalls, and the NAT of clouds, that route without lowering the TTL.
// Their new source is on another network, which for a bridge holds only where a guest has forwarded a pod's packet.
func (b bridged) bridgedBetweenHosts() bool {
	if !b.hasTTL() {
		return b.staysOnSubnet()
	}
	now, dst := b.after.Src.Addr.IP(), b.after.Dst.Addr.IP()
	forwarded := b.rewrite.Hop > 1 && b.path.Hops[b.rewrite.Hop-2].Host == b.before.Host
	return b.subnet().IsValid() || forwarded && now.IsValid() && !isPublic(now) && !isPublic(dst)
}

func (b bridged) bridgedOnHost() bool {
	before, after := b.before, b.after
	if before.Dir == packet.Out || after.Dir.Received() || before.Iface == "lo" {
		return false
	}
	// A packet that is routed shows on the bridge too, between its two ports.
	portToPort := before.Dir == packet.Transit && before == &b.path.Hops[b.rewrite.Hop-1] && after == &b.path.Hops[b.rewrite.Hop]
	switch state := before.Host.State; {
	case state.Link(before.Iface) != nil:
		bridge := state.Bridge(before.Iface)
		return bridge != nil && bridge == state.Bridge(after.Iface) && (b.hasTTL() || portToPort)
	case b.hasTTL():
		return before.Dir == packet.Transit || b.subnet().IsValid()
	}
	return portToPort && before.Iface != after.Iface || before.Dir != packet.In && b.staysOnSubnet()
}

// staysOnSubnet reports whether the old source, the new one and the receiver are on one subnet, so that no router lies
// between. A later masquerade gives the receiver's address away.
func (b bridged) staysOnSubnet() bool {
	subnet := b.subnet()
	return subnet.Contains(b.after.Dst.Addr.IP()) || slices.ContainsFunc(b.path.Rewrites, func(r correlate.Rewrite) bool {
		return changesSource(&r) && r.Hop > b.rewrite.Hop && subnet.Contains(r.To.Addr.IP())
	})
}

func isPublic(addr netip.Addr) bool {
	isShared := addr.Is4() && addr.As4()[0] == 100 && addr.As4()[1]&0xc0 == 64
	return addr.IsGlobalUnicast() && !addr.IsPrivate() && !isShared
}

// causedLoss reports whether the reply died because it had to go to the new source.
func (b bridged) causedLoss() bool {
	if c := b.cause; c != nil && c.leg != nil && c.leg.isReply && len(b.path.ReplyHops) == 0 {
		return c.leg.dst.Addr == b.rewrite.To.Addr && (c.code == arpUnanswered || c.code == "no-route")
	}
	if b.path.Outcome != correlate.ReplyLost || b.cause == nil || len(b.path.ReplyHops) == 0 || b.path.WrongReply {
		return false
	}
	last := lastOf(b.path.ReplyHops)
	return last.Dst.Addr == b.rewrite.To.Addr && (last.Dir != packet.In || b.on == nil || last.Host == b.on.Host)
}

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
	if b.before.HasTTL && b.after.HasTTL {
		d.Basis = Seen
		d.observe("From %s to %s only the source changed, and the TTL stayed %d: the packet was bridged, not routed.", place(b.before.Point), place(b.after.Point), b.after.TTL)
	} else {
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

// wouldBeRewrittenInBridge is the same finding for a made-up packet.
func wouldBeRewrittenInBridge(l *leg) *claim {
	if !l.story.doctor || l.entry != firewall.Bridged {
		return nil
	}
	events := l.walk().SrcRewrites()
	if len(events) != 1 || !events[0].Certain {
		return nil
	}
	to := capture.AddrOf(events[0].To.Addr())
	return l.blame(bridgeSNAT, to, func(d *draft) {
		src, dst := l.wire()
		d.summarize("%s rewrites the source %s to %s inside the bridge %s, on the way to %s.", l.Name, src.Addr, to, l.in, l.story.label(dst.Addr))
		l.story.adviseBridge(d, l, l.describeBridgeRule(d), src.Addr.IP(), dst.Addr.IP())
	})
}
