package diagnose

import (
	"slices"

	"synpath/capture/host"
	"synpath/capture/packet"
	"synpath/diagnose/firewall"
	"synpath/diagnose/routing"
)

// A rule that stops an outer packet is reported with this code too: see stopCode.
const tunnelBlocked = "tunnel-blocked"

var (
	_ = onLeg(atDelivery, tunnelNotListening)
	_ = onPath(tunnelMissesNode)
	_ = onLeg(atSuspicion, tunnelNotUnwrapped)
	_ = onLeg(atSuspicion, tunnelNotArrived)
)

// seesTunnels reports whether the host's capture would show a packet both wrapped and unwrapped. One that is filtered by
// port shows only one of the two, and no ARP.
func (l *leg) seesTunnels() bool {
	return l.seesEverything() && (l.story.Run != nil || l.story.neighbours().heard[l.machine])
}

// neverWrapped reports whether the packet went into a tunnel device, and no outer packet came of it.
func (l *leg) neverWrapped() bool {
	if l.isOuter() {
		return false
	}
	if link := l.State.Link(l.out); link != nil {
		return link.Tunnel != nil && l.seesTunnels()
	}
	// Without state, the device is known by the request that came out of it.
	return l.out != "" && l.requestWrapper() != nil
}

func tunnelNotListening(l *leg) *claim {
	if !l.isOuter() || l.tunnel.Kind != packet.VXLAN || l.left != nil || !l.hasLinks() || !l.State.Links[0].Detailed ||
		l.route().Verdict != routing.Local || l.receivingTunnel() != nil {
		return nil
	}
	return l.blame(tunnelBlocked, "no device", func(d *draft) {
		d.brief = "no VXLAN device takes it"
		d.summarize("No VXLAN device on %s takes %s, VNI %d.", l.Name, l.what(), l.tunnel.VNI)
		l.observeEnd(d)
		isVXLAN := func(link host.Link) bool { return link.Tunnel != nil && link.Tunnel.Kind == packet.VXLAN }
		if i := slices.IndexFunc(l.State.Links, isVXLAN); i < 0 {
			d.observe("%s has no VXLAN device.", l.Name)
		} else if link := l.State.Links[i]; link.Down {
			d.observe("Its %s is down.", link.Name)
			d.prescribe(l.machine, shell("ip link set", link.Name, "up"), "Bring the device up, and restart the network plug-in there to restore its routes.")
		} else {
			d.observe("Its %s has port %d and VNI %d.", link.Name, link.Tunnel.Port, link.Tunnel.VNI)
		}
		d.advise("See that the network plug-in runs on %s, with the same port and VNI as on the other nodes.", l.Name)
	})
}

// tunnelMissesNode finds an outer packet that fails because it is sent to an address that the pod's node does not have, as
// after a node has changed its address or the plug-in has picked the wrong interface.
func tunnelMissesNode(s *story) {
	if s.cause != s.end || s.end == nil || s.end.leg == nil || !s.end.leg.isOuter() {
		return
	}
	sender := s.end.leg
	for sender.previous != nil && sender.previous.isOuter() {
		sender = sender.previous
	}
	remote, meant := sender.tunnel.Dst, s.byNode[s.nodeOfPod(sender.dst.Addr.IP())]
	if sender.entry != firewall.Sent || meant == nil || meant == sender.machine || !meant.hasLinks() ||
		meant.holds(remote.IP()) || s.cluster.NodeAt(remote.IP()) != nil || isPublic(remote.IP()) {
		return
	}
	s.cause.vague = true
	s.supersede(sender.blame(tunnelBlocked, remote, func(d *draft) {
		d.summarize("%s sends the overlay's packets for the pods of %s to %s, which is not an address of that node.", sender.Name, meant.Name, s.label(remote))
		s.end.leg.observeEnd(d)
		d.advise("Restart the network plug-in on %s, so that it announces its address anew, and see that it picks the right interface (flannel: --iface).", meant.Name)
		d.prescribe(sender.machine, "bridge fdb show", "See where the tunnel device sends each node's frames.")
	}))
}

// tunnelNotUnwrapped needs no state: the outer packet reached its host, and the inner one never came out.
func tunnelNotUnwrapped(l *leg) *claim {
	if !l.isOuter() || l.arrived == nil || l.left != nil || l.hasRules() {
		return nil
	}
	if !l.answered() && (!l.seesTunnels() || l.story.resident(l.tunnel.Dst) != l.machine) {
		return nil
	}
	return l.blame(tunnelBlocked, nil, func(d *draft) {
		d.brief = "not unwrapped"
		d.summarize("%s receives %s, and does not unwrap it.", l.Name, l.what())
		l.observeEnd(d)
		if l.answered() {
			d.observe("%s answered with %s.", l.Name, l.story.refusal())
		} else {
			d.observe("The capture covers all its interfaces, and the inner packet shows on none.")
		}
		d.observe("Most often its firewall does not admit the overlay. A tunnel device with another port or VNI looks the same.")
		l.story.captureNext(d, "", "Capture with the host's state, to have the rule named and the command written.")
	})
}

func tunnelNotArrived(l *leg) *claim {
	if !l.isOuter() || l.left == nil {
		return nil
	}
	receiver := l.story.resident(l.tunnel.Dst)
	if receiver == nil || receiver == l.machine || l.story.blindness(receiver, l.left) != "" {
		return nil
	}
	if underlay := receiver.State.Holder(l.tunnel.Dst.IP()); !receiver.seesEverything() && (underlay == nil || !receiver.wouldSee(underlay.Name)) {
		return nil
	}
	return &claim{key: key{code: tunnelBlocked, detail: l.tunnel.Port}, severity: Error, write: func(d *draft) {
		d.brief = "never reaches " + receiver.Name
		d.summarize("The network between %s and %s drops %s.", l.Name, receiver.Name, l.what())
		l.observeEnd(d)
		d.observe("%s holds %s and was captured, and the packet never shows there.", receiver.Name, l.tunnel.Dst)
		if l.story.turnedAway() && l.story.path.ICMP != nil {
			d.observe("%s answered with %s.", l.story.label(l.story.path.ICMP.From), l.story.refusal())
		}
		if l.describeStaleMAC(d) {
			return
		}
		d.advise("Allow this %s traffic between all nodes, both ways, in the security group, hypervisor or switch that lies between them.", l.tunnelName())
		d.prescribe(l.machine, shell("ping -c 3", l.tunnel.Dst), "If this fails too, the nodes cannot reach each other at all.")
	}}
}
