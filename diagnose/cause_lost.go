package diagnose

import (
	"cmp"
	"strings"

	"synpath/capture"
	"synpath/capture/host"
	"synpath/capture/packet"
	"synpath/correlate"
	"synpath/diagnose/firewall"
	"synpath/diagnose/routing"
)

// These two are not enlisted: they are what is left when no cause applies.

// lostInHost is for a packet that was last seen inside a host. By the saved state, it got as far as the leg reached.
func lostInHost(l, reached *leg) *claim {
	if l.handedToPod() {
		return lostInPod(l)
	}
	if reached.headsForPod() && reached.machine == l.machine {
		return lostInPod(reached)
	}
	c := l.blame("lost-in-host", l.isReply, func(d *draft) {
		d.brief = "goes no further"
		d.summarize("%s reaches %s, and neither it nor an answer is seen to leave.", capital(l.what()), l.Name)
		if l.isReply {
			d.summarize("%s reaches %s, and is not seen to leave.", capital(l.what()), l.Name)
		}
		l.observeEnd(d)
		l.observeNarrowCapture(d)
		if l.story.path.Guessed {
			d.observe("The order of the hosts is a guess, so it may just as well have started here.")
		}
		if l.State == nil {
			d.observe("A firewall rule, rp_filter, forwarding that is off and a missing route all look like this in packets.")
			l.story.captureNext(d, "", "Capture with the hosts' state, which decides between them.")
			return
		}
		for reached != l && (reached.machine != l.machine || reached.isReply != l.isReply) {
			reached = reached.previous
		}
		reached.describeDeadEnd(d)
	})
	c.vague = true
	return c
}

// describeDeadEnd says what the state of a host has ruled out, and what it has not.
func (l *leg) describeDeadEnd(d *draft) {
	if l.misaddressed() {
		d.observe("The frame was addressed to a MAC that is not that of %s, so %s ignored it.", l.in, l.Name)
		if sender := l.framer(); sender != nil {
			sender.observeStaleMAC(d)
		}
		d.advise("The sender has a stale neighbour or forwarding entry. On an overlay, restart the network plug-in on the sending node.")
		return
	}
	if l.left != nil {
		d.observe("It went into the tunnel device %s, and no wrapped packet came of it.", l.out)
		d.prescribe(l.machine, shell("bridge fdb show dev", l.out), "See that the far node is listed here. If not, restart the network plug-in.")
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
			d.observe("That link has no carrier.")
			d.advise("See that %s on %s, and whatever is at its other end, is up.", link.Name, l.Name)
		}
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

// describeSocket reports whether the host's own program accounts for the silence.
func (l *leg) describeSocket(d *draft) bool {
	dst := l.story.server()
	if l.isReply {
		return false
	}
	listener, _ := l.State.Listening(uint8(l.proto), dst.AddrPort())
	switch {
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

// lostBetweenHosts is for a packet that was last seen leaving a host.
func lostBetweenHosts(l *leg) *claim {
	c := l.blame("lost-between-hosts", l.isReply, func(d *draft) {
		s, next := l.story, l.expectedAt()
		d.brief = "not seen after this"
		d.summarize("%s leaves %s and is not seen again.", capital(l.what()), l.Name)
		l.observeEnd(d)
		l.observeStaleMAC(d)
		if l.left.Dir == packet.NoDirection && len(l.hops) > 1 {
			d.summarize("%s is last seen on %s.", capital(l.what()), l.Name)
			d.observe("The capture shows no directions, so the packet may not have left the host itself.")
		} else if !l.isOuter() && isPluginIface(l.left.Iface) || !l.hasLinks() && l.arrived != nil && strings.HasPrefix(l.left.Iface, "if") {
			d.observe("If %s is a tunnel device or a pod's link, the packet may not have left the host itself.", l.left.Iface)
		}
		if next == nil {
			d.observe("No captured host is known to come next, so it may have gone much further, and the reply may be what is lost.")
			s.observeFailedCaptures(d)
			s.captureAt(d, l.nextAddress())
			return
		}
		if why := s.blindness(next, l.left); why != "" {
			d.observe("It should reach %s next, and may well have: %s.", next.Name, why)
			s.captureNext(d, next.Name, "Capture on both at once.")
			return
		}
		d.brief = "not seen on " + next.Name
		d.summarize("%s leaves %s and is not seen on %s.", capital(l.what()), l.Name, next.Name)
		if next.seesEverything() {
			d.observe("The capture on %s covers all its interfaces and lacks it, unless a filter hides it.", next.Name)
		} else {
			d.observe("The capture on %s lacks it, but covers only some of its interfaces.", next.Name)
		}
		d.advise("Look at what lies between the two: a switch, hypervisor, router or security group. Clouds and hypervisors " +
			"drop packets whose addresses are not the machine's own, unless their source check is off.")
		s.captureNext(d, next.Name, "If a host of yours lies between, add it to --hosts.")
	})
	c.vague = true
	return c
}

// nextAddress returns the address of the next place where the packet could be captured.
func (l *leg) nextAddress() capture.Addr {
	if l.isOuter() {
		return l.tunnel.Dst
	}
	if next := l.nextHop(); next.IsValid() && !isPluginIface(l.out) {
		return capture.AddrOf(next)
	}
	return l.left.Dst.Addr
}

// expectedAt returns the host that should see the packet next, or nil.
func (l *leg) expectedAt() *machine {
	if l.isReply {
		legs := l.story.requestLegs()
		for i := 1; i < len(legs); i++ {
			if legs[i].machine == l.machine && legs[i-1].machine != l.machine && l.left.Dst.Addr == legs[i-1].leavingSource() {
				return legs[i-1].machine
			}
		}
	}
	for _, addr := range []capture.Addr{l.nextAddress(), l.left.Dst.Addr} {
		if m := l.story.resident(addr); m != nil && m != l.machine {
			return m
		}
	}
	return nil
}

func (l *leg) leavingSource() capture.Addr { return lastOf(l.hops).Src.Addr }

// observeStaleMAC says so if the host sends the packet to another MAC than its neighbour has.
func (l *leg) observeStaleMAC(d *draft) {
	next := l.nextHop()
	entry, peer := l.State.Neighbour(next, l.out), l.story.holder(next)
	if entry == nil || peer == nil || entry.MAC == (packet.MAC{}) || l.story.neighbours().macOwners[entry.MAC] == peer {
		return
	}
	if link := peer.State.Holder(next); link.MAC != entry.MAC && link.MAC != (packet.MAC{}) {
		d.observe("%s sends it to the MAC %s, but %s has %s on %s.", l.Name, entry.MAC, peer.Name, link.MAC, link.Name)
		if link.Tunnel == nil {
			d.prescribe(l.machine, shell("ip neigh del", next, "dev", entry.Iface), "Forget the stale neighbour entry.")
		}
	}
}
