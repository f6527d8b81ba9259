package fix

import (
	"net/netip"
	"slices"

	"synpath/capture/host"
	"synpath/diagnose/finding"
	"synpath/diagnose/firewall"
	"synpath/diagnose/forward"
	"synpath/diagnose/topology"
	"synpath/internal/netfacts"
	"synpath/internal/phrase"
)

// ConnectNetwork adds a container to the bridge network on which a server has the address that a trace is aimed at.
func ConnectNetwork(t *forward.Trace, client, server *topology.Namespace, network *host.ContainerNetwork) finding.Fix {
	own, dst := t.Of(client.Host), t.Server().Addr.IP()
	bridge, subnet := own.SubnetOf(dst)
	if client.Runtime() == "" || client.Runtime() != server.Runtime() || bridge == nil || client.State == nil {
		return finding.Fix{}
	}
	command := func(verb phrase.Word) phrase.Text {
		return phrase.Command("%s network %s %s %s", client.Runtime(), verb, network.Name, client.Inner.Name)
	}
	// The runtime picks the address and the links' names and numbers. Any free ones serve in the model.
	addr := host.LastAddr(subnet).Prev()
	inner := host.Link{Index: nextIndex(client), Name: "connected", Kind: "veth", MTU: bridge.MTU, PeerElsewhere: true}
	port := host.Link{Index: nextIndex(own), Name: "vethconnected", Kind: "veth", MTU: bridge.MTU, PeerElsewhere: true}
	inner.Addrs, inner.PeerIndex = []netip.Prefix{netip.PrefixFrom(addr, subnet.Bits())}, port.Index
	port.Master, port.MasterKind, port.PeerIndex = bridge.Name, "bridge", inner.Index
	fix := Change(own, command("connect"), command("disconnect"), topology.Edit{State: func(s *host.State) {
		s.Links = append(s.Links, port)
	}})
	fix.Edits = append(fix.Edits, topology.Edit{Namespace: client, State: func(s *host.State) {
		addLink(s, inner)
		s.Routes = append(s.Routes, linkRoute(subnet, inner.Name, addr), host.Route{
			Type: "local", Dst: netfacts.Single(addr), Table: "local", Scope: host.ScopeHost, Src: addr,
			Nexthops: []host.Nexthop{{Iface: inner.Name}},
		})
	}})
	fix.SideEffect = phrase.F("%s can then reach every container on network %s, and they can reach it.",
		client.ShortName(), network.Name)
	// The request then has another source address, so the old one cannot simply be sent again.
	fix.Proof = func(edited *topology.Network) bool {
		from := forward.Origin{Namespace: client, Entry: firewall.Sent}
		request := forward.Packet{Proto: t.Proto, Dst: t.Server()}
		request.Src.Port = t.Src.Port
		return forward.Predict(edited, from, request).End.Kind == forward.Answered
	}
	return fix
}

// siblingName is the link that MacvlanSibling adds.
const siblingName = "macvlan-host"

// MacvlanSibling gives a host a macvlan link beside a container's, and routes the container's address by it. The link has no
// address, and arp_filter keeps it from answering the rest of the network for the host's.
func MacvlanSibling(own *topology.Namespace, parent, child *host.Link, hostAddr, childAddr netip.Addr) finding.Fix {
	if child.Kind != "macvlan" || child.Mode != "bridge" || !childAddr.Is4() || !hostAddr.IsValid() {
		return finding.Fix{}
	}
	route := phrase.Command("ip route add %s/32 dev %s src %s", childAddr, phrase.Word(siblingName), hostAddr)
	addRoute := func(s *host.State) {
		s.Routes = append(s.Routes, linkRoute(netfacts.Single(childAddr), siblingName, hostAddr))
	}
	if existing := own.State.Link(siblingName); existing != nil {
		if existing.Parent != parent.Name {
			return finding.Fix{}
		}
		undo := phrase.Command("ip route del %s/32 dev %s", childAddr, phrase.Word(siblingName))
		return Change(own, route, undo, topology.Edit{State: addRoute})
	}
	name := phrase.Word(siblingName)
	command := phrase.Join(" && ",
		phrase.Command("ip link add %s link %s type macvlan mode bridge", name, parent.Name),
		phrase.F("sysctl -eqw net.ipv4.conf.%[1]s.arp_filter=1 net.ipv6.conf.%[1]s.disable_ipv6=1", name),
		phrase.F("ip link set %s up", name), route)
	return Change(own, command, phrase.F("ip link del %s", name), topology.Edit{State: func(s *host.State) {
		addLink(s, host.Link{Index: nextIndex(own), Name: siblingName, Kind: "macvlan", Parent: parent.Name, MTU: parent.MTU})
		addRoute(s)
	}})
}

func nextIndex(ns *topology.Namespace) int {
	return slices.MaxFunc(ns.Links(), func(a, b host.Link) int { return a.Index - b.Index }).Index + 1
}

// addLink gives the new link the default sysctls, as the kernel does.
func addLink(s *host.State, link host.Link) {
	s.Links = append(s.Links, link)
	for _, setting := range []string{"accept_local", "forwarding", "route_localnet", "rp_filter", "src_valid_mark"} {
		if value, saved := s.Sysctls[host.IfaceSysctl("default", setting, false)]; saved {
			s.Sysctls[host.IfaceSysctl(link.Name, setting, false)] = value
		}
	}
}

func linkRoute(dst netip.Prefix, iface string, src netip.Addr) host.Route {
	return host.Route{
		Type: "unicast", Dst: dst, Table: "main", Scope: host.ScopeLink, Src: src, Nexthops: []host.Nexthop{{Iface: iface}},
	}
}
