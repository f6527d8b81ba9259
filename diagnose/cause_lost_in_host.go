package diagnose

import (
	"cmp"
	"fmt"

	"synpath/capture/host"
	"synpath/correlate"
	"synpath/diagnose/firewall"
	"synpath/diagnose/routing"
)

// lostInHost is for a packet that was last seen inside a host. By the saved state, it got as far as the leg reached.
// It is not enlisted: it is what is left when no cause applies.
func lostInHost(l, reached *leg) *claim {
	if l.handedToPod() {
		return lostInPod(l)
	}
	for passed := reached; passed != l.previous; passed = passed.previous {
		if passed.machine == l.machine && passed.isReply == l.isReply && passed.headsForPod() {
			return lostInPod(passed)
		}
	}
	c := l.blame("lost-in-host", l.isReply, func(d *draft) {
		d.brief = "goes no further"
		d.summarize("%s reaches %s, and neither it nor an answer is seen to leave.", capital(l.what()), l.Name)
		if l.mayHaveGoneOn() {
			d.brief = "not seen after this"
			d.summarize("%s gets as far as %s, and is lost there or beyond.", capital(l.what()), l.Name)
		} else if l.isReply {
			d.summarize("%s reaches %s, and is not seen to leave.", capital(l.what()), l.Name)
		}
		l.observeEnd(d)
		l.observeNarrowCapture(d)
		if l.State == nil {
			d.observe("A firewall rule, rp_filter, forwarding that is off and a missing route all look like this in packets.")
			l.story.captureNext(d, "", "Capture with the hosts' state, which decides between them.")
			return
		}
		for reached != l && (l.neverWrapped() || reached.machine != l.machine || reached.isReply != l.isReply) {
			reached = reached.previous
		}
		reached.describeDeadEnd(d)
	})
	c.vague = true
	return c
}

// mayHaveGoneOn reports whether the host may have passed the packet on by a link that was not captured.
func (l *leg) mayHaveGoneOn() bool {
	return !l.seesEverything() && (l.leavesUnseen() || l.route().Verdict == routing.Undecided)
}

// describeDeadEnd says what the state of a host has ruled out, and what it has not.
func (l *leg) describeDeadEnd(d *draft) {
	if l.misaddressed() {
		l.describeMisaddressed(d)
		return
	}
	if l.left != nil {
		d.summarize("%s goes into the tunnel device %s of %s, and no wrapped packet comes of it.", capital(l.what()), l.out, l.Name)
		d.observe("The device has no entry for the far node, or a rule in OUTPUT or POSTROUTING stops the wrapped packet.")
		d.prescribe(l.machine, shell("bridge fdb show dev", l.out), "See that the far node is listed here. If not, restart the network plug-in.")
		return
	}
	if l.describeUnfollowedPort(d) || l.describeTransparentProxy(d) {
		return
	}
	suspects := l.suspects()
	switch route := l.route(); {
	case route.Verdict == routing.Undecided && route.Why != "":
		d.observe("Its route cannot be told: %s.", route.Why)
	case route.Verdict.Drops():
		d.observe("Routing would drop it: %s.", route.Why)
	case route.Verdict == routing.Send && len(route.Hops) > 0:
		d.observe("By the saved routes it should leave by %s.", route.Hops[0].Iface)
		if link := l.State.Link(route.Hops[0].Iface); link != nil && (link.Down || link.NoCarrier) {
			d.brief = link.Name + " has no carrier"
			d.summarize("%s cannot send %s on: its link %s has no carrier.", l.Name, l.what(), link.Name)
			d.advise("See that %s on %s, and whatever is at its other end, is up.", link.Name, l.Name)
			return
		}
	}
	if l.dst.Addr.IP().Is6() && l.State.Rules6 == nil && l.route().Verdict == routing.Send {
		d.observe("Its IPv6 policy rules (ip -6 rule) were not saved.")
	}
	switch {
	case !l.hasRules():
		d.observe("The firewall of %s was not saved.", l.Name)
	case len(suspects) > 0:
		l.listSuspects(d, suspects)
	case l.walk().Partial:
		d.observe("Some of its rules could not be read.")
	case l.walk().Fate == firewall.Left || l.walk().Fate == firewall.Delivered:
		d.observe("No saved firewall rule stops it.")
	}
	if l.route().Verdict == routing.Local && !l.isOuter() && l.describeSocket(d) {
		return
	}
	if l.State.Drops == nil {
		d.advise("Look again with synpath trace, or capture --drop-reasons: newer kernels say why they drop a packet.")
	}
	d.prescribe(l.machine, "tc -s qdisc show; bpftool net show", "Look for a queue or an eBPF program that drops it.")
}

func (l *leg) describeUnfollowedPort(d *draft) bool {
	if !l.leftFollowedPorts() || l.route().Verdict != routing.Send {
		return false
	}
	server := l.story.server()
	d.brief = fmt.Sprintf("not followed to port %d", server.Port)
	d.summarize("%s sends %s on to %s, and it fails somewhere beyond.", l.Name, l.what(), server)
	d.observe("A DNS query is not followed once NAT has given it another port, so the fault may lie anywhere beyond.")
	d.advise("See that a server listens on %s. To see the packets to it as flows of their own, add --udp-port %d.", server, server.Port)
	return true
}

func (l *leg) describeTransparentProxy(d *draft) bool {
	events := l.walk().Of(firewall.TProxy)
	if len(events) != 1 || !events[0].Certain {
		return false
	}
	d.Rule, d.brief = ruleOf(events[0]), "handed to a transparent proxy"
	d.summarize("On %s, %s hands %s to a transparent proxy, which does not take it.", l.Name, culprit(events[0]), l.what())
	d.prescribe(l.machine, "ss -lntup; ip rule", "See that the proxy listens on the rule's port, and that a policy rule routes its mark to lo.")
	return true
}

// describeSocket reports whether the host's own program accounts for the silence.
func (l *leg) describeSocket(d *draft) bool {
	dst := l.story.server()
	if l.isReply {
		return false
	}
	listener, _ := l.State.Listening(uint8(l.proto), dst.AddrPort())
	switch {
	case l.proto == correlate.ICMPEcho:
		d.prescribe(l.machine, "sysctl net.ipv4.icmp_echo_ignore_all net.ipv6.icmp.echo_ignore_all", "See whether it is set to ignore ping.")
		return false
	case listener == nil:
		return false
	case l.proto == correlate.UDP:
		d.observe("A program listens on %s, so it most likely got the request and did not answer.", dst)
		d.advise("Read that program's log. A DNS server is often waiting for its own upstream, or does not serve this client.")
		return true
	case l.observeGrowth(d, host.ListenOverflows) || listener.Queued > listener.Backlog:
		d.observe("The queue of the socket on %s is full, with %s waiting: its program does not accept them.", dst, plural(listener.Queued, "connection"))
		d.advise("See why %s is stuck or overloaded, or raise its listen backlog.", cmp.Or(listener.Process, "that program"))
		return true
	}
	return false
}

func lostInPod(l *leg) *claim {
	src, dst := l.final()
	c := l.blame("lost-in-host", "pod", func(d *draft) {
		d.brief = "handed to the pod, which does not answer"
		d.summarize("%s hands %s to %s, and nothing comes back.", l.Name, l.role(), l.story.label(dst.Addr))
		l.observeEnd(d)
		if l.left == nil {
			d.observe("By the saved rules and routes it goes on to the pod, on a link that was not captured.")
		}
		d.observe("A pod or container has a network namespace of its own, whose rules, routes and sockets were not saved.")
		d.advise("Look inside it for a firewall or a sidecar's rules, a missing route back to %s, or a program that does not answer.", src.Addr)
		l.story.lookInPod(d, dst.Addr)
	})
	c.vague = true
	return c
}
