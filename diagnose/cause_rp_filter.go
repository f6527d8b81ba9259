package diagnose

import (
	"fmt"
	"strings"

	"synpath/capture"
	"synpath/capture/host"
	"synpath/diagnose/firewall"
	"synpath/diagnose/routing"
)

var (
	_ = onLeg(atNamedRule, reversePathRule)
	_ = onLeg(atRouting, reversePathFilter)
)

// reversePathRule finds the same check in the firewall, which is where IPv6 has it.
func reversePathRule(l *leg) *claim {
	e := l.blocker()
	if e == nil || !strings.Contains(e.Rule.Text(), "-m rpfilter") && !strings.Contains(e.Rule.Text(), "fib saddr") {
		return nil
	}
	return l.blame("rp-filter", e.Rule, func(d *draft) {
		d.summarize("On %s, %s drops %s: the route back to %s does not go by %s.", l.Name, culprit(*e), l.what(), l.source(), l.inIface())
		l.describeStop(d, *e)
		l.adviseRouteBack(d)
		d.prescribe(l.machine, e.Bypass(l.classOf(*e)), "Or, until the rules are reloaded, exempt this traffic.")
	})
}

func reversePathFilter(l *leg) *claim {
	drop := l.routingDrop()
	switch {
	case drop != nil && drop.Verdict == routing.RPFilter:
	case drop == nil && l.dropReason() == "IP_RPFILTER":
		drop = &routing.Decision{Verdict: routing.RPFilter}
	default:
		return nil
	}
	return l.blame("rp-filter", l.inIface(), func(d *draft) {
		l.observeEnd(d)
		l.describeReversePath(d, l.what(), drop)
	})
}

func (l *leg) describeReversePath(d *draft, what string, drop *routing.Decision) {
	in, src := l.inIface(), l.source()
	l.observeGrowth(d, host.ReversePathFilter)
	d.brief = fmt.Sprintf("rp_filter: no route to %s by %s", src, in)
	d.summarize("rp_filter on %s drops %s: it comes in by %s, and the route back to %s does not go that way.", l.Name, what, in, src)
	switch {
	case drop.Reverse != nil:
		d.observe("The route back is %s.", drop.Reverse)
	case drop.Sysctl != "":
		d.observe("%s has no route to %s.", l.Name, src)
	}
	if drop.Sysctl != "" {
		d.observe("%s is %s.", drop.Sysctl, l.State.Sysctls[drop.Sysctl])
	}
	l.adviseReversePath(d, drop)
}

// arpFailsReversePath finds a neighbour that is silent because rp_filter applies to ARP too, or returns nil. Linux asks
// in the name of the waiting packet's source, which need not be on the link. The question may be nil.
func (q *inquiry) arpFailsReversePath(asker *machine, question *capture.Neighbour) *claim {
	if question == nil {
		return nil
	}
	sender, target := question.Sender, question.Target
	peer := q.holder(target.IP())
	if peer == nil || peer == asker || !target.IP().Is4() || !q.mayHaveHeard(peer, target) {
		return nil
	}
	in := peer.State.Holder(target.IP()).Name
	drop := peer.router().Route(routing.Packet{Src: sender.IP(), Dst: target.IP(), In: in})
	if drop.Verdict != routing.RPFilter {
		return nil
	}
	return &claim{key: key{"rp-filter", peer, in}, severity: Error, write: func(d *draft) {
		asked := &leg{
			machine: peer, story: &story{inquiry: q}, entry: firewall.Received, in: in, src: capture.Endpoint{Addr: sender},
			previous: &leg{machine: asker, out: asker.stackIface(question.Point.Iface)},
		}
		d.observe("%s asked %s, and no answer came.", place(question.Point), plural(question.Count, "time"))
		asked.describeReversePath(d, fmt.Sprintf("the ARP question from %s for %s", sender, target), &drop)
	}}
}

func (l *leg) adviseRouteBack(d *draft) {
	in, src := l.inIface(), l.source()
	if sender := l.senderAddress(); sender.IsValid() {
		d.prescribe(l.machine, shell(ipCommand(src)+" route replace", alone(src), "via", sender, "dev", in),
			"Route %s back the way that it comes, and add that to the host's network configuration.", src)
	} else {
		d.advise("Give %s a route to %s by %s, or have the sender use the way that the replies take.", l.Name, l.story.networkOf(src), in)
	}
}

// dnatWithoutSNAT returns the earlier leg that redirected another machine's request here and kept its source, or nil.
func (l *leg) dnatWithoutSNAT() *leg {
	for earlier := l.previous; earlier != nil && !l.isReply; earlier = earlier.previous {
		if earlier.machine != l.machine && earlier.arrived != nil && earlier.left != nil && earlier.src == l.src && earlier.dst != earlier.left.Dst {
			return earlier
		}
	}
	return nil
}

func (l *leg) adviseReversePath(d *draft, drop *routing.Decision) {
	in := l.inIface()
	if link := l.State.Link(in); link != nil && link.Tunnel != nil {
		if l.story.podPrefix(l.source()).IsValid() {
			// With a looser check, the reply would still miss the tunnel.
			l.adviseRestartPlugin(d)
			return
		}
		if first := l.dnatWithoutSNAT(); first != nil {
			first.adviseMasqueradeDNAT(d, l.source(), l.dst.Addr.IP())
			return
		}
		d.advise("Have the sender use its address in the pod range, as a node does unless a program binds to another.")
	} else {
		l.adviseRouteBack(d)
	}
	own := host.IfaceSysctl(in, "rp_filter", false)
	switch {
	case drop.Reverse != nil || drop.Sysctl == "":
		d.prescribe(l.machine, setSysctl(own, 2), "Or, if both ways are meant to be used, make the check loose on %s. Keep it in /etc/sysctl.d.", in)
	case strings.Contains(drop.Sysctl, ".all."):
		d.prescribe(l.machine, allOf(setSysctl(drop.Sysctl, 0), setSysctl(own, 0)),
			"Or stop checking sources on %s. The other interfaces then go by their own rp_filter.", in)
	default:
		d.prescribe(l.machine, setSysctl(own, 0), "Or stop checking sources on %s.", in)
	}
}
