package diagnose

import (
	"net/netip"
	"slices"

	"synpath/capture"
	"synpath/capture/host"
	"synpath/correlate"
	"synpath/diagnose/routing"
)

var (
	_ = onLeg(atDelivery, nothingListens)
	_ = onLeg(atDelivery, refusedByPod)
	_ = onLeg(atSuspicion, refusedByDestination)
	_ = onLeg(atSuspicion, closedInSilence)
)

// soundsClosed reports whether the request drew what a closed port answers. For TCP that is never an ICMP error.
func (l *leg) soundsClosed() bool {
	p := l.story.path
	if p == nil || l.isOuter() || l.isReply {
		return false
	}
	return p.Outcome == correlate.Refused || p.Outcome == correlate.Rejected && p.Proto == correlate.UDP && p.ICMP.IsPortUnreachable()
}

func nothingListens(l *leg) *claim {
	if l.isOuter() || l.isReply || l.story.doctor || l.proto == correlate.ICMPEcho || !l.couldHaveEnded() || l.route().Verdict != routing.Local {
		return nil
	}
	// ICMP errors are rate-limited, so a closed UDP port may be silent.
	if !l.soundsClosed() && (l.proto != correlate.UDP || l.story.turnedAway()) {
		return nil
	}
	return l.blameClosedPort()
}

// closedInSilence takes the kernel's word for a closed TCP port whose reset is not seen.
func closedInSilence(l *leg) *claim {
	if l.isOuter() || l.isReply || l.segment > 0 || l.dropReason() != "NO_SOCKET" || l.route().Verdict != routing.Local {
		return nil
	}
	return l.blameClosedPort()
}

// blameClosedPort returns nil unless the host is known to have no socket for the request.
func (l *leg) blameClosedPort() *claim {
	dst := l.routedTo()[0]
	listener, known := l.State.Listening(uint8(l.proto), dst)
	// The agent cannot see whether a socket on all IPv6 addresses takes IPv4 too.
	only6 := listener != nil && !listener.Addr.IsValid() && dst.Addr().Is4() && l.dropReason() == "NO_SOCKET"
	if !known || listener != nil && !only6 && !l.boundElsewhere(dst) {
		return nil
	}
	return l.blame("port-closed", dst, func(d *draft) {
		d.brief = "nothing listens on the port"
		d.summarize("Nothing on %s listens on %s/%s.", l.Name, dst, l.proto)
		if l.story.turnedAway() {
			d.Basis = Seen
			d.observe("%s answered with %s, and has no socket there.", l.Name, l.story.refusal())
		} else {
			l.observeEnd(d)
		}
		if others := l.listenersOn(dst); len(others) > 0 {
			d.observe("The port is open only on %s.", some(others, 3))
			d.advise("Have the program listen on %s too, or on all addresses.", dst.Addr())
		} else if !l.story.adviseTargetPort(d) && !l.adviseNodePort(d) && !l.observeForwardElsewhere(d) {
			d.advise("Start the program that should listen there, or connect to the port that it uses.")
		}
		d.prescribe(l.machine, "ss -lntup", "See what listens.")
	})
}

func (l *leg) listenersOn(dst netip.AddrPort) (addrs []string) {
	for _, listener := range l.State.Listeners {
		if listener.Proto == uint8(l.proto) && listener.Port == dst.Port() {
			addrs = append(addrs, socketName(listener))
		}
	}
	return addrs
}

func socketName(listener host.Listener) string {
	switch {
	case listener.Iface != "":
		return "the interface " + listener.Iface
	case listener.Addr == netip.IPv4Unspecified():
		return "IPv4 addresses"
	case listener.Addr.IsUnspecified() || !listener.Addr.IsValid():
		return "IPv6 addresses"
	}
	return listener.Addr.String()
}

// boundElsewhere reports whether every socket on the port is bound to another interface than the request came in by.
func (l *leg) boundElsewhere(dst netip.AddrPort) bool {
	in := l.State.Link(l.inIface())
	return in != nil && l.story.turnedAway() && !slices.ContainsFunc(l.State.Listeners, func(s host.Listener) bool {
		return s.Proto == uint8(l.proto) && s.Port == dst.Port() && (s.Iface == "" || s.Iface == in.Name || s.Iface == in.Master)
	})
}

// adviseNodePort is for a Service's port on a node, which is closed unless a rule translates it.
func (l *leg) adviseNodePort(d *draft) bool {
	v := l.story.serviceAt(l.proto, l.dst)
	if front := l.story.cluster.NodePort(uint8(l.proto), l.dst.Port); front != nil && l.node != nil && l.dst.Addr.IP().IsLoopback() {
		d.observe("It is the node port of service %s, which kube-proxy does not open on loopback in IPVS or nftables mode, or for IPv6.", front.Service)
		d.advise("Connect to the node's own address.")
		return true
	}
	if !v.isExternal() {
		return false
	}
	d.observe("The port is that of %s (%s), and no rule on %s translated it to a pod.", v.title(), v.via, l.Name)
	d.prescribe(nil, kubeProxyLogs, "See that kube-proxy runs on %s, and that its nodePortAddresses cover this address.", l.Name)
	return true
}

// refusedByPod finds an answer that came out of the pod's own namespace, where the node's rules and sockets mean nothing.
func refusedByPod(l *leg) *claim {
	if !l.soundsClosed() {
		return nil
	}
	at := l.story.refusedAt()
	cameBack := l.handedToPod() && at != nil && at.Host == l.Host && at.Iface == l.left.Iface
	if !cameBack && (!l.headsForPod() || !l.answered()) {
		return nil
	}
	_, dst := l.final()
	return l.blame("port-closed", dst, func(d *draft) {
		d.brief = "the port is closed in the pod"
		d.summarize("%s refuses port %d/%s: nothing in it listens there.", l.story.label(dst.Addr), dst.Port, l.proto)
		if cameBack {
			d.Basis = Seen
			d.observe("%s passed the request on to it, and %s came back the same way.", l.Name, l.story.refusal())
		} else {
			d.observe("The request drew %s, and the rules and routes of %s pass it on to the pod.", l.story.refusal(), l.Name)
		}
		d.observe("A program that listens only on 127.0.0.1, or a firewall inside the pod, looks the same.")
		if !l.story.adviseTargetPort(d) {
			d.advise("Have the program listen on port %d on all addresses, or connect to the port that it uses.", dst.Port)
		}
		l.story.lookInPod(d, dst.Addr)
	})
}

// refusedByDestination is for a host whose sockets were not saved, once its rules have been ruled out.
func refusedByDestination(l *leg) *claim {
	if !l.soundsClosed() || !l.answered() || !l.hasRules() || l.route().Verdict != routing.Local || l.State.Listeners != nil || len(l.suspects()) > 0 {
		return nil
	}
	dst := l.routedTo()[0]
	return l.blame("port-closed", dst, func(d *draft) {
		d.brief = "refused by the destination itself"
		d.summarize("%s itself refuses %s/%s.", l.Name, dst, l.proto)
		d.observe("It answered with %s, and none of its rules rejects the request.", l.story.refusal())
		d.advise("Start the program that should listen there, or connect to the port that it uses.")
		d.prescribe(l.machine, "ss -lntup", "See what listens.")
	})
}

func (s *story) adviseTargetPort(d *draft) bool {
	v := s.service()
	if _, dst := s.ends(); v.name == "" || dst == s.server() {
		return false
	}
	d.prescribe(nil, v.kubectl("edit"), "%s sends this traffic to port %d: set its targetPort to the port that the program listens on.",
		capital(v.title()), s.server().Port)
	return true
}

func (s *story) lookInPod(d *draft, addr capture.Addr) {
	if pod := s.cluster.PodAt(addr.IP()); pod != nil {
		d.prescribe(nil, shell("kubectl -n", pod.Namespace, "exec", pod.Name)+" -- netstat -lntu", "See what listens in the pod.")
	}
}
