package cause

import (
	"cmp"
	"net/netip"
	"slices"

	"synpath/capture"
	"synpath/capture/host"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/firewall"
	"synpath/diagnose/fix"
	"synpath/diagnose/forward"
	"synpath/diagnose/routing"
	"synpath/diagnose/topology"
	"synpath/internal/netfacts"
	"synpath/internal/phrase"
)

// arpUnanswered finds a next hop that does not answer ARP or NDP.
func arpUnanswered(t *forward.Trace) *finding.Candidate {
	v, target := t.End.Visit, t.End.Target
	switch t.End.Kind {
	case forward.PodLacksNeighbour:
		return finding.AtEnd(t, finding.ARPUnanswered, v.State.Link(v.Out), func(f *finding.Finding) {
			describePodCannotReply(f, t)
		})
	case forward.ARPOff:
		return finding.AtEnd(t, finding.ARPUnanswered, v.State.Link(v.Out), func(f *finding.Finding) {
			f.SetBrief("ARP is off on %s", v.Out)
			f.Summarize("%s sends %s to its own MAC, because ARP is off on its link %s.", v.Name, describe.Packet(v), v.Out)
			on := fix.SetLink(v.Namespace, v.Out, phrase.F("arp on"), phrase.F("arp off"), func(l *host.Link) { l.NoARP = false })
			f.AddFix(on, "Turn it on, and check that the host's network configuration does not turn it off at boot.")
		})
	case forward.NoNeighbour:
		return finding.AtEnd(t, finding.ARPUnanswered, target, func(f *finding.Finding) {
			describeSilence(f, t)
			if v.IsLookup || !describeWrongLink(f, v) {
				adviseOnSilence(f, t.Network, v.Namespace, target)
			}
			if !v.IsLookup {
				f.AddEvidence("So %s cannot send %s.", v.Name, describe.Packet(v))
			}
			if v.IsFirst() && target == t.Server().Addr {
				describe.Redirection(f, t)
			}
		})
	}
	return nil
}

func describeSilence(f *finding.Finding, t *forward.Trace) {
	v, target := t.End.Visit, t.End.Target
	f.SetBrief("nobody answers %s for %s", describe.Resolution(target), target)
	f.Summarize("Nobody answers when %s asks by %s for %s.",
		v.Name, describe.Resolution(target), describe.Addr(t.Network, target))
	if describe.Silence(f, t.End.Question); t.End.Question != nil {
		f.Basis = forward.Seen
	}
	if entry := v.State.Neighbour(target.IP(), ""); entry != nil && entry.Unanswered() {
		f.AddEvidence("Its neighbour entry on %s is %s.", entry.Iface, entry.State)
	}
}

func adviseOnSilence(f *finding.Finding, n *topology.Network, asker *topology.Namespace, target capture.Addr) {
	holder := n.HolderNear(asker, target.IP())
	router, link := routerWithoutProxyARP(n, asker, target.IP())
	asked := linkThatIgnores(holder, asker, target.IP())
	switch owner, answerers := n.Owner(target), n.Answerers(target); {
	case router != nil:
		f.AddEvidence("%s routes that address on by another link, and has no proxy ARP on %s.", router.Name, link.Name)
		proxy := phrase.Command("ip neigh add proxy %s dev %s", target, link.Name)
		f.AddFix(finding.Run(router, proxy), "Until the next boot, have %s answer for it.", router.Name)
	case holder != nil && holder.Inner != nil && holder.State.Holder(target.IP()).Down:
		link := holder.State.Holder(target.IP())
		f.AddEvidence("%s has the address on %s, and that link is down.", holder.Name, link.Name)
		f.AddAdvice("Restart %s, so that its network is set up again.", holder.ShortName())
		f.AddFix(finding.Run(holder, phrase.Command("ip link set %s up", link.Name)), "Or bring the link up.")
	case answerers != nil && answerers[0] != asker:
		f.AddEvidence("%s did answer, but its answer never arrived.", answerers[0].Name)
		f.AddNext("Look for port security, ARP inspection or anti-spoofing on the switch or hypervisor between the two.")
	case n.IsBalancerAddress(target):
		f.AddEvidence("It is a load-balancer address, which one node has to announce, and none does.")
		f.AddAdvice("Check that the load balancer's speaker runs, and that an L2Advertisement covers this pool and interface. " +
			"Under externalTrafficPolicy Local, only a node with a ready pod announces it.")
		if names := n.ServiceNames(target.IP()); names != nil {
			f.AddCheck(nil, describe.Kubectl("describe", topology.Service{Name: names[0]}),
				"The Service's events say which node announces it, if any.")
		}
	case asked != nil:
		held := holder.State.Holder(target.IP())
		why := phrase.F("arp_ignore is set")
		if target.IP().Is6() {
			why = phrase.F("IPv6 never does")
		}
		f.AddEvidence("%s has the address on %s. It does not answer for it on %s: %s.", holder.Name, held.Name, asked.Name, why)
		f.AddAdvice("If a load balancer should answer for this address, check that. Otherwise move the address to %s of %s, "+
			"or give %s a route to it by that host.", asked.Name, holder.Name, asker.Name)
	case owner != nil && owner != asker:
		f.AddEvidence("%s holds the address.", owner.Name)
		f.AddAdvice("Check that %s and %s are on the same link and VLAN, that the link is up, "+
			"and that nothing filters %s between them.",
			asker.Name, owner.Name, describe.Resolution(target))
	case n.IsPod(target):
		f.AddCheck(nil, describe.FindPod(target.IP()),
			"No pod answers at this address. Check whether one should, and restart it if so.")
	default:
		f.AddAdvice("Check that a machine with the address %s is up and on this link. "+
			"If it lies behind a router, correct the route or netmask on %s.", target, asker.Name)
	}
}

// linkThatIgnores returns the holder's link to the asker's subnet, if that link ignores ARP or NDP for the target because the
// address is on another link. Otherwise, or if there is no holder, it returns nil.
func linkThatIgnores(holder, asker *topology.Namespace, target netip.Addr) *host.Link {
	if holder == nil {
		return nil
	}
	_, subnet := asker.SubnetOf(target)
	for i := range holder.State.Links {
		link := &holder.State.Links[i]
		if !slices.ContainsFunc(link.Addrs, func(own netip.Prefix) bool { return own.Masked() == subnet }) {
			continue
		}
		if link.Name == holder.State.Holder(target).Name {
			return nil
		}
		if ignore, _ := holder.State.IPv4Conf(link.Name, "arp_ignore"); target.Is6() || ignore == 1 || ignore == 2 {
			return link
		}
	}
	return nil
}

// routerWithoutProxyARP returns a host on the asker's subnet that has a route for one IPv4 address of that subnet to a guest
// behind it, with its link to the subnet. Otherwise both are nil.
func routerWithoutProxyARP(n *topology.Network, asker *topology.Namespace, target netip.Addr) (*topology.Namespace, *host.Link) {
	_, subnet := asker.SubnetOf(target)
	for _, ns := range n.Namespaces {
		link, theirs := ns.SubnetOf(target)
		if ns == asker || ns.Inner != nil || link == nil || theirs != subnet || !target.Is4() {
			continue
		}
		route := ns.Router().Lookup(routing.Packet{Dst: target})
		proxies, known := ns.State.IPv4Conf(link.Name, "proxy_arp")
		isSilent := known && proxies == 0 && n.Answerers(capture.AddrOf(target)) == nil
		if route.Verdict == routing.Send && !route.Leaves(link.Name) && isSilent {
			return ns, link
		}
	}
	return nil, nil
}

func describePodCannotReply(f *finding.Finding, t *forward.Trace) {
	v, client := t.End.Visit, t.End.Target.IP()
	bridge, subnet := v.SubnetOf(client)
	describeSilence(f, t)
	f.Summarize("%s on %s cannot reply to %s: it takes that address for a neighbour in %s, and nobody answers there.",
		v.Left.Dst.Addr, v.Name, client, subnet)
	f.AddEvidence("The request came in by %s, and not from %s.", v.InIface(), bridge.Name)
	fix.MoveBridge(f, bridge)
	if router := v.HandedOverBy(); router.IsValid() {
		masquerade := fix.Postrouting(v.Namespace, client, "nat",
			phrase.Command("-s %s -o %s -j MASQUERADE", client, bridge.Name))
		f.AddFix(fix.All(fix.Route(v.Namespace, client, router), masquerade),
			"Until the next boot, route this client by %s, and masquerade it.", router)
	}
}

// describeWrongLink says why no neighbour could have answered, and reports whether it knows.
func describeWrongLink(f *finding.Finding, v *forward.Visit) bool {
	way := v.WayOut()
	if way == nil || v.IsOuter() || v.State.Link(way.Iface) == nil {
		return false
	}
	link, dst, isDirect := v.State.Link(way.Iface), v.RoutedTo()[0].Addr(), !way.Gateway.IsValid()
	pickedByNAT := func(r *forward.Rewrite) bool { return r.ChangesSource() && r.To.Addr.IP() == dst }
	switch router, cameBy := routerOfRequest(v); {
	case isDirect && slices.ContainsFunc(v.Trace.Rewrites, pickedByNAT): // The netmask is right, then.
		return fix.ReturnAddress(f, v.Trace)
	case isDirect && isOffLink(v, dst, link, router):
		describeCoveredAddress(f, v, link, router)
	case link.NoCarrier && !netfacts.IfaceIs(link.Name, netfacts.PodBridge): // That has none once its last pod is gone.
		f.SetBrief("%s has no carrier", link.Name)
		f.Summarize("%s cannot reach %s: its link %s has no carrier.", v.Name, v.NextHop(), link.Name)
		f.AddAdvice("Check that the cable, switch port or virtual link at the other end of %s is up.", link.Name)
	case cameBy != "" && cameBy != link.Name:
		f.AddEvidence("The request came in by %s, and the route %q sends the reply out by %s.",
			cameBy, v.Route().Route, link.Name)
		fix.Symmetry(f, v.Trace)
		routeBy(f, v, router)
	default:
		return false
	}
	return true
}

// routerOfRequest returns, for a reply, the router that handed this host the request, and the link that it came in by.
// Either is zero if it is unknown, and the router also if the request came from a neighbour.
func routerOfRequest(v *forward.Visit) (router netip.Addr, cameBy string) {
	request := v.Request()
	if !v.IsReply || request == nil || request.Arrived == nil || request.In == "" {
		return netip.Addr{}, ""
	}
	cameFromClient := request.Previous != nil && request.Previous.Entry == firewall.Sent
	if router = request.HandedOverBy(); router == request.Source() || cameFromClient {
		router = netip.Addr{}
	}
	return router, request.InIface()
}

// isOffLink reports whether an address in a link's subnet seems to be no neighbour there. The router, if it is valid,
// brought a packet from that address.
func isOffLink(v *forward.Visit, addr netip.Addr, link *host.Link, router netip.Addr) bool {
	if theirs := v.Trace.SubnetAround(addr); theirs.IsValid() {
		return len(link.Addrs) > 0 && !slices.ContainsFunc(link.Addrs, func(own netip.Prefix) bool {
			return theirs.Contains(own.Addr())
		})
	}
	if netfacts.IfaceIs(link.Name, netfacts.LocalNetwork) {
		return router.IsValid() || link.NoCarrier || isPodElsewhere(v, addr)
	}
	return router.IsValid() && v.Trace.Holder(addr) == nil
}

func isPodElsewhere(v *forward.Visit, addr netip.Addr) bool {
	node := v.Trace.NodeOfPod(addr)
	return node != nil && node != v.Node
}

// describeCoveredAddress is for a destination that a local subnet covers, though it lies behind a router.
func describeCoveredAddress(f *finding.Finding, v *forward.Visit, link *host.Link, router netip.Addr) {
	dst, covering := v.RoutedTo()[0].Addr(), v.Route().Route.Dst
	f.SetBrief("takes %s for a neighbour on %s", dst, link.Name)
	f.Summarize("%s looks for %s on %s, whose subnet %s covers that address, and nobody answers there.",
		v.Name, dst, link.Name, covering)
	if router.IsValid() {
		f.AddEvidence("The request came from there through the router %s.", router)
	} else if peer := v.Trace.Holder(dst); peer != nil {
		f.AddEvidence("%s has the address on another network.", peer.Name)
	}
	switch {
	case !netfacts.IfaceIs(link.Name, netfacts.LocalNetwork):
		f.AddAdvice("Correct the netmask or route of %s on %s: %s is too wide.", link.Name, v.Name, covering)
	case link.NoCarrier && !isPodElsewhere(v, dst):
		f.AddEvidence("No container or guest is running on %s.", link.Name)
		f.AddAdvice("If %s is a container or guest of %s, start it.", dst, v.Name)
		fallthrough
	default:
		fix.MoveBridge(f, link)
	}
	for _, hop := range v.DefaultHops() {
		if hop.Gateway.BitLen() == dst.BitLen() && !hop.Gateway.IsLinkLocalUnicast() {
			router = cmp.Or(router, hop.Gateway)
		}
	}
	if !isPodElsewhere(v, dst) { // The default gateway would not lead to a pod either.
		routeBy(f, v, router)
	}
}

func routeBy(f *finding.Finding, v *forward.Visit, router netip.Addr) {
	dst := v.RoutedTo()[0].Addr()
	f.AddFix(fix.Route(v.Namespace, dst, router), "Until the next boot, route %s by %s.", dst, router)
}
