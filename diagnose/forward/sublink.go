package forward

import (
	"synpath/capture/host"
	"synpath/diagnose/firewall"
	"synpath/diagnose/topology"
)

// A macvlan or ipvlan link shares its parent's wire. A capture on the host shows its packets on the parent, though the host's
// routes and rules never see them.

// sublinkAhead returns the container that takes the packet off the link that it came in by, and its own link, or nil.
func (v *Visit) sublinkAhead() (*topology.Namespace, *host.Link) {
	if _, dst := v.Wire(); v.In != "" && v.Entry != firewall.Sent {
		return v.Trace.SublinkAt(v.Namespace, v.In, dst.Addr.IP())
	}
	return nil, nil
}

// IsOnlyParent reports whether the packet passes the host on the parent of a container's link, to or from that container.
func (v *Visit) IsOnlyParent() bool {
	if child, _ := v.sublinkAhead(); child != nil {
		return true
	}
	if len(v.Hops) == 0 || v.Arrived != nil {
		return false
	}
	child, _ := v.Trace.SublinkAt(v.Namespace, v.Hops[0].Iface, v.Source())
	return child != nil
}

// Sublink returns the container whose macvlan or ipvlan link keeps the packet from its next hop, with that link and its
// parent. All are nil if nothing of the kind does.
func (v *Visit) Sublink() (child *topology.Namespace, link, parent *host.Link) {
	t, out, next := v.Trace, v.OutIface(), v.NextHop()
	if child, link = t.SublinkAt(v.Namespace, out, next); child != nil {
		return child, link, v.State.Link(out)
	}
	own, link := t.Of(v.Host), v.State.Link(out)
	if parent = t.ParentOf(v.Namespace, link); v.Inner == nil || parent == nil || own.State.Holder(next) != parent {
		return nil, nil, nil
	}
	if t.siblingToward(own, v) != nil {
		return nil, nil, nil
	}
	return v.Namespace, link, parent
}

// siblingToward returns the host's own macvlan or ipvlan link by which it reaches the container that sends a packet, or nil.
func (t *Trace) siblingToward(own *topology.Namespace, sender *Visit) *host.Link {
	parent := t.ParentOf(sender.Namespace, sender.State.Link(sender.OutIface()))
	if ways := own.WaysTo(sender.Source()); parent != nil && own.Host == sender.Host && own.Inner == nil && len(ways) == 1 {
		if link := own.State.Link(ways[0].Iface); t.ParentOf(own, link) == parent {
			return link
		}
	}
	return nil
}

// cutOffFromParent ends a packet between a host and its own macvlan or ipvlan container. The kernel sends it out on the wire,
// and a switch does not send a frame back by the port that it came from.
func cutOffFromParent(v *Visit) *End {
	if v.Trace.WasRefused() && !v.Trace.Rejection().IsHostUnreachable() {
		return nil
	}
	if child, _, _ := v.Sublink(); child == nil {
		return nil
	}
	// A switch with hairpin mode does send it back, and the neighbour has then answered.
	if entry := v.State.Neighbour(v.NextHop(), v.OutIface()); entry != nil && entry.State == "REACHABLE" {
		return nil
	}
	return &End{Kind: CutOffFromParent, Visit: v}
}
