package diagnose

import (
	"fmt"
	"net/netip"
	"slices"

	"synpath/capture/host"
	"synpath/correlate"
	"synpath/diagnose/firewall"
	"synpath/diagnose/forward"
	"synpath/diagnose/routing"
	"synpath/diagnose/topology"
	"synpath/internal/netfacts"
	"synpath/internal/phrase"
)

// maxSamplesOfAKind bounds the published ports, VPN routes and neighbours that are tried on one host.
const maxSamplesOfAKind = 64

// farAway stands for the internet. The addresses are kept for documentation, so no host has a route of its own to them.
var farAway = map[bool]netip.Addr{false: netip.MustParseAddr("203.0.113.254"), true: netip.MustParseAddr("2001:db8:ffff::fe")}

// hostSampler collects the traffic that one host is plainly set up to carry.
type hostSampler struct {
	*topology.Namespace
	network *topology.Network
	samples []sample
}

func hostSamples(n *topology.Network) (samples []sample) {
	for _, ns := range n.Namespaces {
		if ns.Inner != nil || !ns.HasLinks() {
			continue
		}
		s := &hostSampler{Namespace: ns, network: n}
		for i := range ns.Links() {
			if link := &ns.State.Links[i]; !link.Down && !link.NoCarrier && !netfacts.IfaceIs(link.Name, netfacts.PluginLink) {
				s.addGuests(link)
				s.addWayOut(link)
			}
		}
		s.addForwardedPorts()
		s.addWireGuardRoutes()
		s.addNeighbours()
		samples = append(samples, s.samples...)
	}
	return samples
}

func (s *hostSampler) add(purpose phrase.Text, from forward.Origin, proto correlate.Proto, src netip.Addr, dst netip.AddrPort,
	isFault func(*forward.Trace) bool,
) {
	if src.IsValid() && dst.IsValid() && src.Is6() == dst.Addr().Is6() && src != dst.Addr() {
		from.Namespace = s.Namespace
		added := newSample(purpose, from, proto, src, dst)
		added.isFault = isFault
		s.samples = append(s.samples, added)
	}
}

// neighbourOn returns the address of a machine in a subnet that is not the host's own: a saved one, a known one, or else a
// made-up one.
func (s *hostSampler) neighbourOn(subnet netip.Prefix, other netip.Addr) netip.Addr {
	fits := func(addr netip.Addr) bool { return subnet.Contains(addr) && addr != other && !s.Holds(addr) }
	for ns, link := range s.network.Links() {
		for _, own := range link.Addrs {
			if fits(own.Addr()) && (ns.Inner == nil || ns.Host == s.Host) {
				return own.Addr()
			}
		}
	}
	var choices []netip.Addr
	for _, entry := range s.State.Neighbours {
		if !entry.Unanswered() {
			choices = append(choices, entry.Addr)
		}
	}
	first := subnet.Masked().Addr().Next()
	for _, addr := range append(choices, first.Next(), first.Next().Next(), first) {
		if fits(addr) {
			return addr
		}
	}
	return netip.Addr{}
}

// guestSubnets returns the subnets of a bridge. Where the host has no address on it, any subnet serves.
func guestSubnets(bridge *host.Link) (subnets []netip.Prefix) {
	for _, own := range bridge.Addrs {
		if own.Addr().IsGlobalUnicast() && !own.IsSingleIP() {
			subnets = append(subnets, own.Masked())
		}
	}
	if subnets == nil && bridge.Kind == "bridge" {
		return []netip.Prefix{netfacts.LikelySubnet(farAway[false])}
	}
	return subnets
}

// addGuests sends a frame across a bridge that has guests. A chain's policy that stops it is a fault if no rule of that table
// knows of the bridge: the firewall was then written for routed traffic only.
func (s *hostSampler) addGuests(bridge *host.Link) {
	guest := s.FindLink(func(port *host.Link) bool {
		return port.Master == bridge.Name && netfacts.IfaceIs(port.Name, netfacts.GuestPort)
	})
	if bridge.Kind != "bridge" || guest == nil {
		return
	}
	if s.FindLink(func(port *host.Link) bool { return port.Master == bridge.Name && port != guest }) == nil {
		return
	}
	isFault := func(t *forward.Trace) bool {
		if t.End.Kind != forward.Filtered || t.End.Visit != t.Request[0] {
			return false
		}
		rule := t.End.Rule.Rule
		return rule.IsPolicy() && rule.Family != "bridge" && !rule.Mentions(bridge.Name) && !rule.Mentions("physdev")
	}
	for _, subnet := range guestSubnets(bridge) {
		src := s.neighbourOn(subnet, netip.Addr{})
		s.add(phrase.F("the guests on the bridge %s", bridge.Name), forward.Origin{Entry: firewall.Bridged, In: bridge.Name},
			correlate.TCP, src, netip.AddrPortFrom(s.neighbourOn(subnet, src), forward.AnyPort), isFault)
	}
}

// addWayOut sends a packet from the network behind a bridge or a VPN to the internet. The host is meant to carry that if it
// would masquerade it.
func (s *hostSampler) addWayOut(link *host.Link) {
	if link.Kind != "bridge" && link.Kind != "wireguard" && link.Kind != "tun" || s.LANSubnets(link) != nil {
		return
	}
	isFault := func(t *forward.Trace) bool {
		first := t.Request[0]
		walk := *first.Firewall()
		if t.End.Kind == forward.Filtered && t.End.Visit == first {
			walk = firewall.Without(t.End.Rule.Rule)(s.Rules()).Walk(first.Trip())
		}
		return isMeantToPass(t) && t.End.Visit != nil && t.End.Visit.Namespace == s.Namespace && hasOwnMasquerade(walk, link)
	}
	const httpsPort = 443
	for _, subnet := range guestSubnets(link) {
		if dst := farAway[subnet.Addr().Is6()]; len(s.WaysTo(dst)) > 0 && slices.ContainsFunc(link.Addrs, subnet.Overlaps) {
			s.add(phrase.F("the way out from %s", link.Name), forward.Origin{Entry: firewall.Received, In: link.Name},
				correlate.TCP, s.neighbourOn(subnet, netip.Addr{}), netip.AddrPortFrom(dst, httpsPort), isFault)
		}
	}
}

// hasOwnMasquerade reports whether a rule rewrites the source because it is from that link's network. A router's rule for all
// that leaves by its uplink does not show what each network may do.
func hasOwnMasquerade(walk firewall.Result, link *host.Link) bool {
	return slices.ContainsFunc(walk.SrcRewrites(), func(e firewall.Event) bool {
		return e.Certain && slices.ContainsFunc(append(slices.Clone(e.Jumps), e.Rule), func(r *firewall.Rule) bool {
			return r.Names(link)
		})
	})
}

// isMeantToPass is false for a trace that ends at a rule which someone wrote to stop it. A forward chain's policy, and a rule
// that stops a VPN's own packets, are taken for oversights.
func isMeantToPass(t *forward.Trace) bool {
	switch end := &t.End; end.Kind {
	case forward.Filtered:
		return end.Visit.Trace.Carries != nil || end.Rule.Hook == firewall.Forward && end.Rule.Rule.IsPolicy()
	case forward.FilteredBySome:
		return false
	}
	return !t.End.DroppedBy(routing.Blackhole, routing.Unreachable, routing.Prohibit)
}

// addForwardedPorts calls each port that a DNAT rule passes on, from a neighbour on the host's uplink.
func (s *hostSampler) addForwardedPorts() {
	ports := s.Rules().ForwardedPorts()
	for _, port := range ports[:min(len(ports), maxSamplesOfAKind)] {
		for _, uplink := range s.uplinks(port.Addr) {
			isFault := func(t *forward.Trace) bool {
				isForOutside := uplink.own.Contains(t.Server().Addr.IP())
				return t.Server() != t.Dst && !isForOutside && isMeantToPass(t) && !isForSomeClients(t)
			}
			s.add(phrase.F("the forwarded port %d", port.Port), forward.Origin{Entry: firewall.Received, In: uplink.link},
				correlate.Proto(port.Proto), s.neighbourOn(uplink.own, netip.Addr{}),
				netip.AddrPortFrom(uplink.own.Addr(), port.Port), isFault)
		}
	}
}

// isForSomeClients reports whether a policy stops a forwarded port, where a rule admits other clients to it.
func isForSomeClients(t *forward.Trace) bool {
	if t.End.Kind != forward.Filtered || t.End.Rule.Packet.IsReply {
		return false
	}
	return t.End.Rule.Rule.Mentions(t.Server().Addr.String()) && t.End.Rule.Rule.Mentions(fmt.Sprint(t.Server().Port))
}

type uplink struct {
	link string
	own  netip.Prefix
}

// uplinks returns the host's first LAN address of each IP version, or else the given one if that is valid.
func (s *hostSampler) uplinks(only netip.Addr) (found []uplink) {
	for _, is6 := range []bool{false, true} {
		link := s.State.Holder(only)
		if ways := s.WaysTo(farAway[is6]); !only.IsValid() && len(ways) > 0 {
			link = s.State.Link(ways[0].Iface)
		}
		if link == nil || link.Loopback {
			continue
		}
		fits := func(own netip.Prefix) bool {
			return own.Addr().Is6() == is6 && own.Addr().IsGlobalUnicast() && (!only.IsValid() || own.Addr() == only)
		}
		if i := slices.IndexFunc(link.Addrs, fits); i >= 0 {
			found = append(found, uplink{link.Name, link.Addrs[i]})
		}
	}
	return found
}

// addWireGuardRoutes sends a packet by each route into WireGuard, to a saved host there if there is one.
func (s *hostSampler) addWireGuardRoutes() {
	added := 0
	for _, route := range s.Routes() {
		if route.Type != "unicast" || len(route.Nexthops) != 1 || added == maxSamplesOfAKind {
			continue
		}
		device := s.State.WireGuardOn(route.Nexthops[0].Iface)
		if device == nil || len(device.Peers) == 0 || !route.Dst.Addr().IsGlobalUnicast() && route.Dst.Bits() > 0 {
			continue
		}
		isFault := func(t *forward.Trace) bool {
			tunnel := t.Request[0].WireGuard()
			return tunnel != nil && (tunnel.Peer == nil || !mayBeOff(tunnel.Peer)) && isMeantToPass(t)
		}
		if dst := s.behind(device, route.Dst); len(s.WaysTo(dst)) > 0 {
			s.add(phrase.F("the route to %s by %s", route.Dst, device.Iface), forward.Origin{Entry: firewall.Sent},
				correlate.ICMPEcho, s.WaysTo(dst)[0].Src, netip.AddrPortFrom(dst, 0), isFault)
			added++
		}
	}
}

// mayBeOff reports whether a peer may just be switched off, as one that roams often is.
func mayBeOff(peer *host.WireGuardPeer) bool {
	return !peer.HasSession() && (peer.HadHandshake || !peer.Endpoint.IsValid())
}

// behind picks an address in a network that is routed into WireGuard. It prefers a saved host beyond the peer itself. Where
// only a part of the network has peers, as on a server, it keeps to that part.
func (s *hostSampler) behind(device *host.WireGuard, network netip.Prefix) (found netip.Addr) {
	if network.Bits() == 0 {
		return farAway[network.Addr().Is6()]
	}
	for ns, link := range s.network.Links() {
		for _, own := range link.Addrs {
			isBetter := !found.IsValid() || ns.State.WireGuard == nil && s.network.GatewayOf(own.Addr()) == nil
			if network.Contains(own.Addr()) && !s.Holds(own.Addr()) && ns.Inner == nil && isBetter {
				found = own.Addr()
			}
		}
	}
	if found.IsValid() {
		return found
	}
	for _, peer := range device.Peers {
		if i := slices.IndexFunc(peer.AllowedIPs, network.Overlaps); i >= 0 && peer.AllowedIPs[i].Bits() > network.Bits() {
			network = peer.AllowedIPs[i]
			break
		}
	}
	if network.IsSingleIP() {
		return network.Addr()
	}
	return s.neighbourOn(network, netip.Addr{})
}

// addNeighbours pings the host's gateways, a neighbour on each LAN, and those whose MAC it never asks for.
func (s *hostSampler) addNeighbours() {
	var targets []netip.Addr
	for _, hop := range s.DefaultHops() {
		targets = append(targets, hop.Gateway)
	}
	for i := range s.Links() {
		for _, lan := range s.LANSubnets(&s.State.Links[i]) {
			targets = append(targets, s.neighbourOn(lan, netip.Addr{}))
		}
	}
	for _, entry := range s.State.Neighbours {
		if entry.State == "PERMANENT" && !netfacts.IfaceIs(entry.Iface,
			netfacts.PluginLink) && s.network.Holder(entry.Addr) != nil {
			targets = append(targets, entry.Addr)
		}
	}
	isFault := func(t *forward.Trace) bool { return t.End.Kind == forward.WrongMAC }
	for _, target := range targets[:min(len(targets), maxSamplesOfAKind)] {
		if ways := s.WaysTo(target); len(ways) > 0 {
			s.add(phrase.F("the neighbour %s", target), forward.Origin{Entry: firewall.Sent},
				correlate.ICMPEcho, ways[0].Src, netip.AddrPortFrom(target, 0), isFault)
		}
	}
}
