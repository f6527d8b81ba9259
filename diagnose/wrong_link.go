package diagnose

import (
	"net/netip"
	"slices"

	"synpath/capture/host"
	"synpath/capture/packet"
	"synpath/diagnose/firewall"
	"synpath/internal/starts"
)

// describeWrongLink says why no neighbour could have answered the host, and reports whether it knows.
func (l *leg) describeWrongLink(d *draft) bool {
	way := l.wayOut()
	if way == nil || l.isOuter() {
		return false
	}
	link, dst := l.State.Link(way.Iface), l.routedTo()[0].Addr()
	switch router, cameBy := l.routerOfRequest(); {
	case link == nil:
		return false
	case !way.Gateway.IsValid() && l.story.isTranslatedSource(dst):
		// The netmask is right: a NAT picked an address of this subnet.
		return l.story.observeReturnAddress(d)
	case !way.Gateway.IsValid() && l.isOffLink(dst, link, router):
		l.describeShadowedAddress(d, link, dst, router)
	case link.NoCarrier && !host.IsPodBridge(link.Name): // That has none once its last pod is gone.
		d.brief = link.Name + " has no carrier"
		d.summarize("%s cannot reach %s: its link %s has no carrier.", l.Name, l.nextHop(), link.Name)
		d.advise("See that the cable, switch port or virtual link at the other end of %s is up.", link.Name)
	case cameBy != "" && cameBy != link.Name:
		d.observe("The request came in by %s, and the route %q sends the reply out by %s.", cameBy, l.route().Route, link.Name)
		l.story.adviseSymmetry(d)
		l.prescribeRoute(d, dst, router)
	default:
		return false
	}
	return true
}

// describeShadowedAddress is for a destination that a local subnet covers, though it lies behind a router.
func (l *leg) describeShadowedAddress(d *draft, link *host.Link, dst, router netip.Addr) {
	covering := l.route().Route.Dst
	d.brief = "takes " + dst.String() + " for a neighbour on " + link.Name
	d.summarize("%s looks for %s on %s, whose subnet %s covers that address, and nobody answers there.", l.Name, dst, link.Name, covering)
	if router.IsValid() {
		d.observe("The request came from there through the router %s.", router)
	} else if peer := l.story.holder(dst); peer != nil {
		d.observe("%s has the address on another network.", peer.Name)
	}
	if !isContainerBridge(link) {
		d.advise("Correct the netmask or route of %s on %s: %s is too wide.", link.Name, l.Name, covering)
	} else if link.NoCarrier && !l.isPodElsewhere(dst) {
		d.observe("No container or guest is running on %s.", link.Name)
		d.advise("If %s is a container or guest of %s, start it. If not, move the network of %s to a free range (Docker: bip and default-address-pools).", dst, l.Name, link.Name)
	} else {
		adviseMoveBridge(d, link)
	}
	if l.isPodElsewhere(dst) {
		return // The default gateway would not lead to it either.
	}
	if hops := l.defaultHops(); !router.IsValid() {
		if i := slices.IndexFunc(hops, func(hop host.Nexthop) bool { return hop.Gateway.BitLen() == dst.BitLen() }); i >= 0 && !hops[i].Gateway.IsLinkLocalUnicast() {
			router = hops[i].Gateway
		}
	}
	l.prescribeRoute(d, dst, router)
}

func adviseMoveBridge(d *draft, link *host.Link) {
	d.advise("Move the network of %s to a range that nothing else uses (Docker: bip and default-address-pools).", link.Name)
}

func (l *leg) isPodElsewhere(addr netip.Addr) bool {
	node := l.story.nodeOfPod(addr)
	return node != nil && node != l.node
}

func (l *leg) prescribeRoute(d *draft, dst, router netip.Addr) {
	if router.IsValid() {
		d.prescribe(l.machine, routeVia(dst, router), "Until the next boot, route %s by %s.", dst, router)
	}
}

// routerOfRequest returns, for a reply, the router that handed this host the request, and the link that it came in by.
// Either is zero if it is unknown, and the router also if the request came from a neighbour.
func (l *leg) routerOfRequest() (router netip.Addr, cameBy string) {
	request := l.request()
	if !l.isReply || request == nil || request.arrived == nil || request.in == "" {
		return netip.Addr{}, ""
	}
	if router = request.handedOverBy(); router == request.source() || request.previous != nil && request.previous.entry == firewall.Sent {
		router = netip.Addr{}
	}
	return router, request.inIface()
}

// handedOverBy is senderAddress, or else the gateway that has the frame's MAC. That is enough to write a route, but not to
// find fault with one: a router may send from another MAC than it answers with.
func (l *leg) handedOverBy() netip.Addr {
	if sender := l.senderAddress(); sender.IsValid() || l.arrived == nil || l.arrived.SrcMAC == (packet.MAC{}) {
		return sender
	}
	for _, route := range l.State.Routes {
		for _, hop := range route.Nexthops {
			entry := l.State.Neighbour(hop.Gateway, l.inIface())
			if entry != nil && entry.MAC == l.arrived.SrcMAC && hop.Gateway.BitLen() == l.source().BitLen() && !hop.Gateway.IsLinkLocalUnicast() {
				return hop.Gateway
			}
		}
	}
	return netip.Addr{}
}

// isOffLink reports whether an address in a link's subnet seems to be no neighbour there. The router, if it is valid,
// brought a packet from that address.
func (l *leg) isOffLink(addr netip.Addr, link *host.Link, router netip.Addr) bool {
	if theirs := l.story.subnetAround(addr); theirs.IsValid() {
		return len(link.Addrs) > 0 && !slices.ContainsFunc(link.Addrs, func(own netip.Prefix) bool { return theirs.Contains(own.Addr()) })
	}
	return router.IsValid() && l.story.holder(addr) == nil || isContainerBridge(link) && (router.IsValid() || link.NoCarrier || l.isPodElsewhere(addr))
}

func isContainerBridge(link *host.Link) bool {
	const dockerNetwork = len("br-0123456789ab")
	return starts.WithAny(link.Name, "docker", "podman", "virbr", "lxcbr", "lxdbr") || starts.WithAny(link.Name, "br-") && len(link.Name) == dockerNetwork
}
