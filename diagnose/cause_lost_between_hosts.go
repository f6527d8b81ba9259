package diagnose

import (
	"strings"

	"synpath/capture"
	"synpath/capture/packet"
)

// lostBetweenHosts is for a packet that was last seen leaving a host. Like lostInHost, it is not enlisted.
func lostBetweenHosts(l *leg) *claim {
	c := l.blame("lost-between-hosts", l.isReply, func(d *draft) {
		s, next := l.story, l.expectedAt()
		d.brief = "not seen after this"
		d.summarize("%s leaves %s and is not seen again.", capital(l.what()), l.Name)
		l.observeEnd(d)
		if l.describeStaleMAC(d) {
			return
		}
		if l.isReply || next == nil {
			s.observeReturnAddress(d)
		}
		if l.left.Dir == packet.NoDirection && len(l.hops) > 1 {
			d.summarize("%s is last seen on %s.", capital(l.what()), l.Name)
			d.observe("The capture shows no directions, so the packet may not have left the host itself.")
		} else if !l.isOuter() && isPluginIface(l.left.Iface) || !l.hasLinks() && l.arrived != nil && strings.HasPrefix(l.left.Iface, "if") {
			d.summarize("%s is last seen on %s, going out by %s.", capital(l.what()), l.Name, l.left.Iface)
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
		if router := l.nextAddress(); router != l.left.Dst.Addr && !l.isOuter() && next.hasLinks() && s.resident(router) == nil && next.node == nil {
			d.observe("%s hands it to the router %s, which was not captured.", l.Name, router)
			s.captureAt(d, router)
			return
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
			// The two sources differ where a NAT that was not captured lies between.
			retraces := l.left.Dst.Addr == legs[i-1].leavingSource() || l.left.Dst.Addr == legs[i].src.Addr
			if legs[i].machine == l.machine && legs[i-1].machine != l.machine && retraces {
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
