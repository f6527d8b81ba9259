package cause

import (
	"maps"
	"net/netip"
	"slices"

	"synpath/capture/host"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/fix"
	"synpath/diagnose/forward"
	"synpath/diagnose/topology"
	"synpath/internal/netfacts"
	"synpath/internal/phrase"
)

// overlappingNetworks finds a network of containers or guests that covers another network which its host uses.
func overlappingNetworks(n *topology.Network) (found []*finding.Candidate) {
	var lans map[netip.Prefix]topology.Port
	for ns, bridge := range n.Links() {
		if bridge.Down || ns.Inner != nil || !netfacts.IfaceIs(bridge.Name, netfacts.LocalNetwork) {
			continue
		}
		if lans == nil {
			lans = lansOf(n)
		}
		for _, own := range bridge.Addrs {
			subnet := own.Masked()
			other := coveredNetwork(ns, bridge, subnet, lans)
			if other.IsZero() || !own.Addr().IsGlobalUnicast() {
				continue
			}
			found = append(found, finding.New(finding.CIDROverlap, finding.Warning, ns, subnet, func(f *finding.Finding) {
				f.Basis = forward.Seen
				f.Summarize("The network %s of %s on %s overlaps %s.", subnet, bridge.Name, ns.Name, other)
				f.AddEvidence("%s, or what runs on that bridge, looks for those addresses on the wrong link.", ns.Name)
				fix.MoveBridge(f, bridge)
			}))
		}
	}
	return found
}

// lansOf returns the hosts' own networks, each with one link that is on it.
func lansOf(n *topology.Network) map[netip.Prefix]topology.Port {
	lans := map[netip.Prefix]topology.Port{}
	for ns, link := range n.Links() {
		if !ns.IsPodLink(link.Name) {
			for _, lan := range ns.LANSubnets(link) {
				lans[lan] = topology.Port{Namespace: ns, Link: link}
			}
		}
	}
	return lans
}

func coveredNetwork(ns *topology.Namespace, bridge *host.Link, subnet netip.Prefix,
	lans map[netip.Prefix]topology.Port) phrase.Text {
	for _, route := range ns.Routes() {
		// A wide route, such as one to all of 172.16.0.0/12, only passes the bridge's subnet by.
		isInside := route.Type == "unicast" && route.Dst.Bits() >= subnet.Bits() && subnet.Overlaps(route.Dst)
		if hops := route.Nexthops; isInside && len(hops) == 1 && hops[0].Iface != bridge.Name && !ns.IsPodLink(hops[0].Iface) {
			return phrase.F("its route %q", &route)
		}
	}
	for _, lan := range slices.SortedFunc(maps.Keys(lans), netip.Prefix.Compare) {
		if mayBeGuests := lan == subnet; lan.Overlaps(subnet) && !mayBeGuests {
			return phrase.F("%s, the network of %s", lan, describe.Ports([]topology.Port{lans[lan]}))
		}
	}
	return phrase.Text{}
}

// missingGateways finds a container whose gateway should be its host's bridge, and is not.
func missingGateways(n *topology.Network) (found []*finding.Candidate) {
	for _, inner := range n.Namespaces {
		for _, hop := range inner.DefaultHops() {
			ns, port := n.OtherEnd(inner, inner.State.Link(hop.Iface))
			if inner.Inner == nil || ns == nil || ns.Inner != nil || !hop.Gateway.IsGlobalUnicast() {
				continue
			}
			bridge := ns.State.Bridge(port.Name)
			if bridge == nil || !netfacts.IfaceIs(bridge.Name, netfacts.LocalNetwork) || ns.Uplink(bridge) != nil {
				continue
			}
			if near := n.HolderNear(inner, hop.Gateway); near != nil && near.Host == ns.Host && !bridge.Down {
				continue
			}
			found = append(found, finding.New(finding.ARPUnanswered, finding.Error, ns, bridge, func(f *finding.Finding) {
				f.Basis = forward.Predicted
				f.Summarize("%s cannot reach its gateway %s: the bridge %s is down, or does not have that address.",
					inner.Name, hop.Gateway, bridge.Name)
				f.AddAdvice("Restart the container runtime on %s. Keep NetworkManager or systemd-networkd from managing %s.",
					ns.Name, bridge.Name)
			}))
		}
	}
	return found
}
