package diagnose

import "cmp"

var _ = onLeg(atDelivery, hairpinOff)

// hairpinOff finds a pod that a Service sends back to itself, and that never gets its own packet.
func hairpinOff(l *leg) *claim {
	if l.isReply || l.isOuter() || l.story.path == nil || l.story.turnedAway() || l.dst.Addr == l.src.Addr || l.holds(l.source()) {
		return nil
	}
	if to := l.routedTo(); l.story.server().Addr != l.src.Addr && (len(to) != 1 || !l.source().IsValid() || to[0].Addr() != l.source()) {
		return nil
	}
	if l.left != nil && l.left.Iface == l.in {
		return l.hairpinUnmasqueraded()
	}
	port, bridge := l.State.Link(l.in), l.State.Bridge(l.in)
	if l.hasLinks() && (bridge == nil || port.Hairpin) || !l.hasLinks() && !l.seesEverything() {
		return nil
	}
	return l.blame("hairpin-off", nil, func(d *draft) {
		d.brief = "the bridge does not send it back by the same port"
		d.summarize("%s reaches itself through %s, and the bridge on %s does not send a packet back by the port that it came from.",
			l.story.label(l.src.Addr), l.dst, l.Name)
		l.observeEnd(d)
		if port != nil && port.Detailed {
			d.observe("Hairpin mode is off on %s, its port of %s.", l.in, bridge.Name)
		}
		d.observe("A capture on the bridge in promiscuous mode hides this fault while it runs.")
		if !l.hasRules() {
			d.observe("The firewall of %s was not saved. A rule that drops the packet is rarer, and looks the same.", l.Name)
		}
		if bridge != nil && isContainerBridge(bridge) {
			d.advise(`Have it use its own address, or turn hairpin mode on where the port is made (Docker: "userland-proxy": false).`)
		} else {
			d.advise(`Set "hairpinMode": true for the bridge plug-in in /etc/cni/net.d on every node, and recreate the pods.`)
		}
		if port != nil || l.isPodLink(l.in) {
			d.prescribe(l.machine, shell("ip link set", l.in, "type", "bridge_slave", "hairpin", "on"), "For this pod, turn it on now.")
		}
	})
}

func (l *leg) hairpinUnmasqueraded() *claim {
	if l.left.Src.Addr != l.left.Dst.Addr {
		return nil
	}
	return l.blame("hairpin-off", "source", func(d *draft) {
		pod := l.src.Addr
		d.Basis, d.brief = Seen, "comes back with the pod's own address as its source"
		d.summarize("%s reaches itself through %s, and %s sends the packet back with no SNAT, so the pod discards it.", l.story.label(pod), l.dst, l.Name)
		d.observe("The packet left by %s from %s to the same address.", cmp.Or(l.left.Iface, "the pod's link"), pod)
		d.advise("Have whatever writes the DNAT rule masquerade traffic that goes back to its sender, as kube-proxy does.")
		d.prescribe(l.machine, shell(iptables(pod.IP())+" -t nat -I POSTROUTING -s", pod, "-d", pod, "-j", "MASQUERADE"), "Until the rules are reloaded, do so for this address.")
	})
}
