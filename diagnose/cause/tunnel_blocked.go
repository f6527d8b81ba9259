package cause

import (
	"synpath/capture/host"
	"synpath/capture/packet"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/forward"
	"synpath/internal/phrase"
)

// tunnelBlocked finds an overlay that loses the outer packet. Where a rule does that, firewallRule gives this code too.
func tunnelBlocked(t *forward.Trace) *finding.Candidate {
	blame := func(detail any, explain func(*finding.Finding, *forward.Visit)) *finding.Candidate {
		return finding.AtEnd(t, finding.TunnelBlocked, detail, func(f *finding.Finding) { explain(f, t.End.Visit) })
	}
	switch t.End.Kind {
	case forward.TunnelToSelf:
		return blame("self", describeTunnelToSelf)
	case forward.NoTunnelDevice:
		return blame("no device", describeNoDevice)
	case forward.NotUnwrapped:
		return blame(nil, describeNotUnwrapped)
	case forward.LostInUnderlay:
		c := blame(t.End.Visit.Tunnel.Port, describeUnderlay)
		c.On = nil
		return c
	}
	return nil
}

func describeTunnelToSelf(f *finding.Finding, v *forward.Visit) {
	_, dst := v.Final()
	f.SetBrief("the tunnel leads back to this host")
	f.Summarize("The overlay of %s sends what is for %s back to %s itself.",
		v.Name, describe.Addr(v.Trace.Network, dst.Addr), v.Name)
	if v.Left != nil {
		f.Basis = forward.Seen
		f.AddEvidence("The request went into %s, and came out of it on the same host.", v.Left.Iface)
	}
	f.AddEvidence("The far node has announced an address that %s has too, as all guests of Vagrant or VirtualBox have 10.0.2.15.",
		v.Name)
	f.AddAdvice("Have the network plug-in use the interface that joins the nodes " +
		"(flannel: --iface; k3s: --flannel-iface; Calico: nodeAddressAutodetection).")
	f.AddCheck(v.Namespace, phrase.F("bridge fdb show"), "Check where the tunnel device sends each node's frames.")
}

func describeNoDevice(f *finding.Finding, v *forward.Visit) {
	f.SetBrief("no VXLAN device takes it")
	f.Summarize("No VXLAN device on %s takes %s, VNI %d.", v.Name, describe.Packet(v), v.Tunnel.VNI)
	describe.LastSeen(f, v)
	switch link := v.FindLink(func(link *host.Link) bool { return link.Tunnel != nil && link.Tunnel.Kind == packet.VXLAN }); {
	case link == nil:
		f.AddEvidence("%s has no VXLAN device.", v.Name)
	case link.Down:
		f.AddEvidence("Its %s is down.", link.Name)
		f.AddFix(finding.Run(v.Namespace, phrase.Command("ip link set %s up", link.Name)),
			"Bring the device up, and restart the network plug-in there to restore its routes.")
	default:
		f.AddEvidence("Its %s has port %d and VNI %d.", link.Name, link.Tunnel.Port, link.Tunnel.VNI)
	}
	f.AddAdvice("Check that the network plug-in runs on %s, with the same port and VNI as on the other nodes.", v.Name)
}

func describeNotUnwrapped(f *finding.Finding, v *forward.Visit) {
	f.SetBrief("not unwrapped")
	f.Summarize("%s receives %s, and does not unwrap it.", v.Name, describe.Packet(v))
	describe.LastSeen(f, v)
	if v.SentRefusal() {
		f.AddEvidence("%s answered with %s.", v.Name, describe.Refusal(v.Trace))
	} else {
		f.AddEvidence("The capture covers all its interfaces, and the inner packet shows on none.")
	}
	f.AddEvidence("Most often its firewall does not admit the overlay. A tunnel device with another port or VNI looks the same.")
	describe.CaptureNext(f, v.Trace, "", "Capture with the host's state, to have the rule named and the command written.")
}

func describeUnderlay(f *finding.Finding, v *forward.Visit) {
	t, receiver := v.Trace, v.Trace.Resident(v.Tunnel.Dst)
	f.SetBrief("never reaches %s", receiver.Name)
	f.Summarize("The network between %s and %s drops %s.", v.Name, receiver.Name, describe.Packet(v))
	describe.LastSeen(f, v)
	f.AddEvidence("%s holds %s and was captured, and the packet never shows there.", receiver.Name, v.Tunnel.Dst)
	if icmp := t.Rejection(); icmp != nil {
		f.AddEvidence("%s answered with %s.", describe.Addr(t.Network, icmp.From), describe.ICMP(icmp))
	}
	f.AddAdvice("Allow this %s traffic between all nodes, both ways, in the security group, "+
		"hypervisor or switch that lies between them.",
		describe.Tunnel(v.Tunnel.Kind))
	f.AddCheck(v.Namespace, phrase.Command("ping -c 3 %s", v.Tunnel.Dst),
		"If this fails too, the nodes cannot reach each other at all.")
}
