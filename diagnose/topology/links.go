package topology

import (
	"net/netip"
	"slices"

	"synpath/capture/host"
	"synpath/internal/netfacts"
	"synpath/internal/starts"
)

// Links returns the saved links, if there are any.
func (ns *Namespace) Links() []host.Link {
	if ns.State == nil {
		return nil
	}
	return ns.State.Links
}

// HasLinks reports whether the links were saved.
func (ns *Namespace) HasLinks() bool { return len(ns.Links()) > 0 }

// FindLink returns the first link that fits, or nil.
func (ns *Namespace) FindLink(fits func(*host.Link) bool) *host.Link {
	for i := range ns.Links() {
		if link := &ns.State.Links[i]; fits(link) {
			return link
		}
	}
	return nil
}

// StackIface returns the interface as the IP stack sees it: a bridge or bond for its port.
func (ns *Namespace) StackIface(iface string) string {
	link := ns.State.Link(iface)
	if link == nil || link.Master == "" || link.MasterKind == "vrf" {
		return iface
	}
	if bridge := ns.State.Bridge(link.Master); bridge != nil {
		return bridge.Name
	}
	return link.Master
}

// IsBridge reports whether an interface is known to be a bridge.
func (ns *Namespace) IsBridge(iface string) bool {
	link := ns.State.Link(iface)
	return link != nil && link.Kind == "bridge"
}

// IsTunnel goes by the interface's name where the links were not saved.
func (ns *Namespace) IsTunnel(iface string) bool {
	if link := ns.State.Link(iface); link != nil {
		return link.Tunnel != nil
	}
	return netfacts.IfaceIs(iface, netfacts.Overlay)
}

// IsPodLink reports whether an interface leads to a pod's or a container's own network namespace.
func (ns *Namespace) IsPodLink(iface string) bool {
	if link := ns.State.Link(iface); link != nil && link.Detailed && link.Kind != "veth" && link.Kind != "netkit" {
		return false
	}
	return netfacts.IfaceIs(iface, netfacts.PodLink)
}

// LeadsToPods reports whether an interface is a pod's link, or a bridge of nothing but such links.
func (ns *Namespace) LeadsToPods(iface string) bool {
	if ns.IsPodLink(iface) || netfacts.IfaceIs(iface, netfacts.PodBridge) {
		return true
	}
	isPort := func(link *host.Link) bool { return iface != "" && link.Master == iface }
	isOtherPort := func(link *host.Link) bool { return isPort(link) && !ns.IsPodLink(link.Name) }
	return ns.FindLink(isPort) != nil && ns.FindLink(isOtherPort) == nil
}

// SubnetOf returns the link whose subnet holds an address, and that subnet, or nil.
func (ns *Namespace) SubnetOf(addr netip.Addr) (*host.Link, netip.Prefix) {
	for i := range ns.Links() {
		link := &ns.State.Links[i]
		for _, own := range link.Addrs {
			if !own.IsSingleIP() && own.Contains(addr) {
				return link, own.Masked()
			}
		}
	}
	return nil, netip.Prefix{}
}

// LANSubnets returns a link's subnets, if it joins the host to other machines and is not the pod network's own.
func (ns *Namespace) LANSubnets(link *host.Link) (subnets []netip.Prefix) {
	isUplink := slices.ContainsFunc(ns.DefaultHops(), func(hop host.Nexthop) bool { return hop.Iface == link.Name })
	isVirtual := ns.Inner != nil || link.Loopback || link.Tunnel != nil || link.Kind == "dummy"
	isForPods := ns.IsPodLink(link.Name) || netfacts.IfaceIs(link.Name, netfacts.PluginLink|netfacts.PodBridge)
	if link.Down || isVirtual || isForPods || netfacts.IfaceIs(link.Name, netfacts.NotLAN) && !isUplink {
		return nil
	}
	isNodeAddress := func(own netip.Prefix) bool { return ns.Node != nil && slices.Contains(ns.Node.Addrs, own.Addr()) }
	if !isUplink && !slices.ContainsFunc(link.Addrs, isNodeAddress) && !starts.WithAny(link.Name, "en", "eth", "bond", "wl") {
		return nil
	}
	for _, own := range link.Addrs {
		if own.Addr().IsGlobalUnicast() && !own.IsSingleIP() {
			subnets = append(subnets, own.Masked())
		}
	}
	return subnets
}

// OtherEnd returns the far end of a veth, if that is in a saved namespace on the same host. Otherwise both are nil.
func (n *Network) OtherEnd(ns *Namespace, link *host.Link) (*Namespace, *host.Link) {
	if link == nil || !link.PeerElsewhere {
		return nil, nil
	}
	for _, other := range n.onHost(ns) {
		if end := other.State.LinkByIndex(link.PeerIndex); other != ns && end != nil && areVethEnds(link, end) {
			return other, end
		}
	}
	return nil, nil
}

func areVethEnds(a, b *host.Link) bool {
	pointAtEachOther := a.PeerElsewhere && b.PeerElsewhere && a.PeerIndex == b.Index && b.PeerIndex == a.Index
	return pointAtEachOther && !IsSublink(a) && !IsSublink(b)
}

// onHost returns all the namespaces on the host of one.
func (n *Network) onHost(ns *Namespace) []*Namespace {
	all := []*Namespace{n.Of(ns.Host)}
	for _, inner := range n.inner[ns.Host] {
		all = append(all, n.Same(inner))
	}
	return all
}
