package diagnose

import (
	"cmp"
	"net/netip"
	"slices"

	"synpath/capture"
	"synpath/capture/host"
	"synpath/diagnose/firewall"
	"synpath/diagnose/routing"
)

var (
	_ = onLeg(atRouting, noRoute)
	_ = onLeg(atSuspicion, saidNoRoute)
)

func noRoute(l *leg) *claim {
	drop := l.routingDrop()
	if drop == nil || !slices.Contains([]routing.Verdict{routing.NoRoute, routing.Unreachable, routing.Prohibit, routing.Blackhole}, drop.Verdict) {
		return nil
	}
	dst := l.routedTo()[0].Addr()
	var detail any = dst.Is6()
	if drop.Route != nil {
		detail = drop.Route
	}
	c := l.blame("no-route", detail, func(d *draft) {
		d.brief = "no route to " + dst.String()
		l.observeEnd(d)
		switch {
		case drop.Route != nil:
			d.brief = drop.Route.String()
			d.summarize("%s discards %s by its route %q.", l.Name, l.what(), drop.Route)
			l.adviseDiscardRoute(d, drop.Route, dst)
		case drop.Verdict != routing.NoRoute && drop.Rule != nil:
			d.summarize("%s discards %s by its policy rule %q.", l.Name, l.what(), drop.Rule)
			d.advise("Remove that rule where it is configured, or put one for %s ahead of it.", dst)
			d.prescribe(l.machine, shell(ipCommand(dst)+" rule del priority", drop.Rule.Priority), "Until it is added again, delete it.")
		default:
			d.summarize("%s has no route to %s, and so cannot send %s.", l.Name, l.story.label(capture.AddrOf(dst)), l.what())
			if l.isReply {
				l.story.observeReturnAddress(d)
			}
			if l.entry == firewall.Sent && l.story.isClusterIP(dst) {
				d.observe("A socket needs a route to a cluster IP before kube-proxy's rules see its packet. Any route will do.")
			}
			l.adviseRoute(d, dst)
		}
	})
	c.perTarget = drop.Route == nil
	return c
}

func ipCommand(family netip.Addr) string {
	if family.Is6() {
		return "ip -6"
	}
	return "ip"
}

func (l *leg) adviseDiscardRoute(d *draft, route *host.Route, dst netip.Addr) {
	if l.story.podPrefix(dst).IsValid() && l.isNode() {
		d.observe("Calico and others add such a route for a node's own share of the pod range, and one more for each pod.")
		d.prescribe(nil, shell("kubectl get pods -A -o wide --field-selector", "status.podIP="+dst.String()), "See whether a pod still has this address.")
		return
	}
	d.advise("Remove that route where it is configured, or add a more specific one to %s.", dst)
	d.prescribe(l.machine, shell(ipCommand(dst)+" route del", route.Type, route.Dst, "table", route.Table), "Until it is added again, delete it.")
}

func (l *leg) adviseRoute(d *draft, dst netip.Addr) {
	if node := l.story.nodeOfPod(dst); node != nil && l.isNode() {
		d.advise("The network plug-in should route the pods of %s: see that it runs on both nodes, and read its log.", node.Name)
	} else {
		d.advise("Add a route to %s, or a default route, to the network configuration of %s.", dst, l.Name)
	}
	if gateway := l.gatewayToward(dst); gateway.IsValid() {
		d.prescribe(l.machine, shell(ipCommand(dst)+" route add", alone(dst), "via", gateway), "Until the next boot, route it by %s.", l.story.label(capture.AddrOf(gateway)))
	}
}

// gatewayToward returns a neighbour that is known to lead to dst, or an invalid address.
func (l *leg) gatewayToward(dst netip.Addr) netip.Addr {
	if request := l.request(); l.isReply && request != nil && request.source() == dst {
		if sender := request.senderAddress(); sender.IsValid() {
			return sender
		}
	}
	var gateway netip.Addr
	for _, m := range l.story.machines {
		beyond, _ := m.subnetOf(dst)
		if m == l.machine || beyond == nil && !m.holds(dst) && (!l.story.isPod(capture.AddrOf(dst)) || l.story.resident(capture.AddrOf(dst)) != m) {
			continue
		}
		for _, link := range m.links() {
			for _, theirs := range link.Addrs {
				at := theirs.Addr()
				if near, _ := l.subnetOf(at); near == nil || at.Is4() != dst.Is4() || !at.IsGlobalUnicast() || l.holds(at) {
					continue
				}
				if holder := m.State.Holder(dst); holder != nil && holder.Name == link.Name || m.node != nil && slices.Contains(m.node.Addrs, at) {
					return at
				}
				gateway = cmp.Or(gateway, at)
			}
		}
	}
	return gateway
}

// passedRouting tells who sent an ICMP error by the TTL that it quotes. A router lowers that once it has found a route,
// and before its forwarding rules see the packet. known is false where the quote or the way back does not tell.
func (l *leg) passedRouting() (passed, known bool) {
	const linuxTTL = 64
	icmp, seen := l.story.path.ICMP, l.left
	if l.answered() {
		seen = l.arrived
	}
	if seen == nil || !seen.HasTTL || l.isOuter() || icmp.QuotedTTL == 0 || icmp.QuotedTTL > seen.TTL || icmp.From == seen.Dst.Addr {
		return false, false
	}
	lowered := seen.TTL - icmp.QuotedTTL
	if l.answered() {
		return lowered > 0, true
	}
	// From further away, a rule's error cannot be told from one that came back by a shorter way.
	return false, lowered == 0 || icmp.TTL <= linuxTTL && icmp.TTL > 0 && lowered == linuxTTL-icmp.TTL
}

// saidNoRoute takes a router's word for it, if the quoted packet shows that no reject rule is speaking.
func saidNoRoute(l *leg) *claim {
	s := l.story
	if !s.turnedAway() || !s.path.ICMP.IsNetUnreachable() || l.answered() && l.route().Verdict != routing.Undecided {
		return nil
	}
	if passed, known := l.passedRouting(); !known {
		return nil
	} else if passed {
		return l.rejectedAfterRouting()
	}
	router, from := l.machine, s.path.ICMP.From
	if !l.answered() {
		router = s.owner(from)
	}
	_, dst := l.wire()
	if l.left != nil && !l.isOuter() {
		dst = l.left.Dst
	}
	return &claim{key: key{"no-route", router, from}, severity: Error, write: func(d *draft) {
		name := s.label(from)
		if router != nil {
			name = router.Name
		}
		d.brief = s.refusal() + " from " + from.String()
		d.summarize("%s says that it has no route to %s.", name, dst.Addr)
		l.observeEnd(d)
		d.observe("The request drew %s from %s. The TTL that it quotes shows that routing sent it, and no forwarding rule.", s.refusal(), from)
		d.advise("Give that router a route to %s, or send this traffic another way.", dst.Addr)
		if router != nil {
			d.prescribe(router, shell("ip route get", dst.Addr), "See what it does with the address.")
		}
	}}
}

func (l *leg) rejectedAfterRouting() *claim {
	return l.blame("firewall-reject", nil, func(d *draft) {
		d.brief = "rejected by a rule"
		d.summarize("A rule on %s rejects %s with %s.", l.Name, l.what(), l.story.refusal())
		l.observeEnd(d)
		d.observe("The error quotes the packet with its TTL already lowered, so %s did find a route.", l.Name)
		l.story.captureNext(d, "", "Capture with the host's rules, to have the rule named and the command written.")
	})
}
