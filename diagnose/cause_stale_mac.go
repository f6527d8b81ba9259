package diagnose

import (
	"slices"

	"synpath/capture/host"
	"synpath/capture/packet"
	"synpath/diagnose/firewall"
)

var _ = onLeg(atDelivery, wouldMeetStaleMAC)

// misaddressed reports whether the frame was meant for another machine's MAC, and no bridge took it there.
func (l *leg) misaddressed() bool {
	if l.arrived == nil || len(l.hops) > 1 {
		return false
	}
	link, to := l.State.Link(l.in), l.arrived.DstMAC
	if link == nil || link.Master != "" || link.Kind == "bridge" {
		return false
	}
	unwrappedForAnother := link.Tunnel != nil && to != (packet.MAC{}) && to != link.MAC
	return (l.arrived.Dir == packet.Transit || unwrappedForAnother) && !l.hasChild(l.in)
}

func (m *machine) hasChild(iface string) bool {
	return slices.ContainsFunc(m.State.Links, func(link host.Link) bool { return link.Parent == iface })
}

// framer returns the leg that chose the MAC which the packet arrives with, or nil. Those between only passed the frame on,
// or overheard it.
func (l *leg) framer() *leg {
	for earlier := l.previous; earlier != nil; earlier = earlier.previous {
		if earlier.machine != l.machine && earlier.isOuter() == l.isOuter() && earlier.entry != firewall.Bridged && !earlier.misaddressed() {
			return earlier
		}
	}
	return nil
}

func (l *leg) describeMisaddressed(d *draft) {
	if l.answered() {
		d.observe("The frame was for another MAC than that of %s, so the answer is most likely that of a container on a macvlan link.", l.in)
		d.advise("See that a program in that container listens on the port. Its sockets and rules were not saved.")
		return
	}
	d.brief = "sent to a MAC that is not this host's"
	d.summarize("%s reaches %s in a frame for another MAC than that of its %s, so %s ignores it.", capital(l.what()), l.Name, l.in, l.Name)
	sender := l.framer()
	if sender != nil && sender.describeStaleMAC(d) {
		return
	}
	if l.State.Link(l.in).Tunnel == nil {
		d.advise("The sender may have a stale neighbour entry. Or the frame is for another machine or a macvlan container, which does not answer.")
		return
	}
	if sender != nil {
		if meant := l.story.holder(sender.nextHop()); meant != nil && meant != l.machine {
			d.summarize("%s sends %s through the tunnel to %s, where it should go to %s.", sender.Name, l.what(), l.Name, meant.Name)
		}
	}
	d.advise("The sending node has a stale neighbour or forwarding entry (bridge fdb show). Restart the network plug-in there.")
}

// staleNeighbour returns the entry by which the host sends the packet to another MAC than its neighbour has, or nil.
func (l *leg) staleNeighbour() *host.Neighbour {
	next := l.nextHop()
	entry, peer := l.State.Neighbour(next, l.out), l.story.holder(next)
	if entry == nil || peer == nil || entry.MAC == (packet.MAC{}) || entry.State == "REACHABLE" ||
		peer.hasMAC(entry.MAC) || l.story.neighbours().macOwners[entry.MAC] == peer || peer.State.Holder(next).MAC == (packet.MAC{}) {
		return nil
	}
	// In a cloud, or under proxy ARP, one MAC answers for every neighbour.
	if slices.ContainsFunc(l.State.Neighbours, func(n host.Neighbour) bool {
		return n.MAC == entry.MAC && n.Addr != next && n.Addr.BitLen() == next.BitLen() && !n.Addr.IsLinkLocalUnicast()
	}) {
		return nil
	}
	return entry
}

// wouldMeetStaleMAC is for a made-up packet. Only an entry that was set by hand, or by a plug-in, does not heal.
func wouldMeetStaleMAC(l *leg) *claim {
	if !l.story.doctor {
		return nil
	}
	entry := l.staleNeighbour()
	if entry == nil || entry.State != "PERMANENT" {
		return nil
	}
	return l.blame("lost-between-hosts", entry, func(d *draft) { l.describeStaleMAC(d) })
}

// describeStaleMAC reports whether there is a stale entry to describe.
func (l *leg) describeStaleMAC(d *draft) bool {
	entry := l.staleNeighbour()
	if entry == nil {
		return false
	}
	next, peer := entry.Addr, l.story.holder(entry.Addr)
	link := peer.State.Holder(next)
	d.brief = "sent to a MAC that " + peer.Name + " does not have"
	d.summarize("%s sends %s to the MAC %s, but %s has %s on %s.", l.Name, l.what(), entry.MAC, peer.Name, link.MAC, link.Name)
	d.observe("The neighbour entry of %s for %s is %s.", l.Name, next, entry.State)
	if link.Tunnel == nil {
		d.prescribe(l.machine, shell("ip neigh del", next, "dev", entry.Iface), "Forget that entry, and remove it from the host's configuration if it is there.")
	} else {
		d.advise("Restart the network plug-in on %s, so that it announces its MAC anew. If systemd changed it, set MACAddressPolicy=none for %s.", peer.Name, link.Name)
	}
	return true
}
