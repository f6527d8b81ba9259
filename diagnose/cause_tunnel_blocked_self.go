package diagnose

import (
	"slices"

	"synpath/diagnose/firewall"
	"synpath/internal/starts"
)

var (
	_ = onPath(tunnelEndsAtSender)
	_ = onLeg(atNamedRule, tunnelWouldEndAtSender)
)

// tunnelEndsAtSender finds a packet that comes straight back out of the tunnel device that it went into. The kernel
// does not even wrap what is for one of the host's own addresses.
func tunnelEndsAtSender(s *story) {
	if s.cause == nil || !s.cause.vague && s.cause.code != "routing-loop" {
		return
	}
	legs := s.requestLegs()
	i := slices.IndexFunc(legs, func(l *leg) bool {
		sender := l.previous
		return sender != nil && sender.machine == l.machine && sender.left != nil && sender.left.Iface == l.in && sender.left.Dst == l.dst &&
			!l.isOuter() && !sender.isOuter() && l.isTunnel(l.in)
	})
	if i >= 0 {
		s.cause.vague = true
		s.end = legs[i].previous.blameTunnelToSelf()
		s.supersede(s.end)
	}
}

func tunnelWouldEndAtSender(l *leg) *claim {
	if l.story.doctor && l.isOuter() && l.entry == firewall.Sent && l.holds(l.tunnel.Dst.IP()) {
		return l.previous.blameTunnelToSelf()
	}
	return nil
}

// isTunnel goes by the interface's name where the host's links were not saved.
func (m *machine) isTunnel(iface string) bool {
	if link := m.State.Link(iface); link != nil {
		return link.Tunnel != nil
	}
	return starts.WithAny(iface, "flannel.", "vxlan")
}

func (l *leg) blameTunnelToSelf() *claim {
	return l.blame(tunnelBlocked, "self", func(d *draft) {
		_, dst := l.final()
		d.brief = "the tunnel leads back to this host"
		d.summarize("The overlay of %s sends what is for %s back to %s itself.", l.Name, l.story.label(dst.Addr), l.Name)
		if l.left != nil {
			d.Basis = Seen
			d.observe("The request went into %s, and came out of it on the same host.", l.left.Iface)
		}
		d.observe("The far node has announced an address that %s has too, as all guests of Vagrant or VirtualBox have 10.0.2.15.", l.Name)
		d.advise("Have the network plug-in use the interface that joins the nodes (flannel: --iface; k3s: --flannel-iface; Calico: nodeAddressAutodetection).")
		d.prescribe(l.machine, "bridge fdb show", "See where the tunnel device sends each node's frames.")
	})
}
