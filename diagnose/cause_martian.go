package diagnose

import (
	"synpath/capture/host"
	"synpath/diagnose/routing"
)

var (
	_ = onLeg(atRouting, func(l *leg) *claim { return l.blameMartian(l.routingDrop()) })
	_ = onLeg(atSuspicion, martianByDefault)
)

// martianByDefault goes by the kernel's defaults where accept_local or route_localnet was not saved.
func martianByDefault(l *leg) *claim {
	if l.State == nil || l.left != nil || l.story.doctor || l.story.turnedAway() || !l.seesEverything() || len(l.route().Candidates) == 0 {
		return nil
	}
	return l.blameMartian(&l.route().Candidates[0])
}

// blameMartian explains the drop of a packet with an address that may not arrive from outside. The drop may be nil.
func (l *leg) blameMartian(drop *routing.Decision) *claim {
	if drop == nil || drop.Verdict != routing.Martian {
		return nil
	}
	in := l.inIface()
	observe := func(d *draft) {
		l.observeEnd(d)
		if _, saved := l.State.Sysctl(drop.Sysctl); !saved && drop.Sysctl != "" {
			d.observe("%s was not saved, and is taken to have its default of 0.", drop.Sysctl)
		}
	}
	switch dst := l.routedTo()[0].Addr(); {
	case l.holds(l.source()):
		return l.blame("rp-filter", in, func(d *draft) {
			d.brief = "the source is this host's own address"
			d.summarize("%s drops %s: it comes in by %s from one of the host's own addresses.", l.Name, l.what(), in)
			observe(d)
			l.observeGrowth(d, host.ReversePathFilter)
			d.advise("Give the sender an address of its own, or masquerade its traffic before it reaches %s.", l.Name)
			// A reply to the host's own address never leaves it, unless conntrack gives it another.
			if l.isReply || !l.holds(dst) {
				d.prescribe(l.machine, setSysctl(host.IfaceSysctl(in, "accept_local", false), 1), "Or, until the next boot, accept such packets on %s.", in)
			}
		})
	case dst.IsLoopback():
		return l.blame("no-route", dst, func(d *draft) {
			d.brief = dst.String() + " is not routed from " + in
			d.summarize("%s rewrites %s to %s, and does not route a packet from %s to a loopback address.", l.Name, l.what(), dst, in)
			observe(d)
			if events := l.walk().DstRewrites(); len(events) == 1 {
				d.Rule = ruleOf(events[0])
			}
			d.advise("Have the program listen on an address of %s, and rewrite to that.", in)
			if dst.Is4() {
				d.prescribe(l.machine, setSysctl(drop.Sysctl, 1), "Or, until the next boot, allow it. Neighbours on %s can then reach all that listens on 127.0.0.1.", in)
			}
		})
	}
	return nil
}
