package describe

import (
	"net/netip"
	"slices"

	"synpath/capture"
	"synpath/capture/cluster"
	"synpath/diagnose/forward"
	"synpath/diagnose/routing"
	"synpath/diagnose/topology"
	"synpath/internal/phrase"
)

// Name says what an address is: "pod default/nginx on node-2", "node-2's flannel.1". It is empty if nothing is known.
func Name(n *topology.Network, addr capture.Addr) phrase.Text {
	ip := addr.IP()
	if !ip.IsValid() || addr == 0 {
		return phrase.Text{}
	}
	if pod := n.Cluster.PodAt(ip); pod != nil {
		return phrase.F("pod %s on %s", pod.String(), pod.Node)
	}
	if ns := n.Holder(ip); ns != nil && ns.Inner != nil {
		return Container(ns, ip)
	} else if ns != nil {
		return phrase.F("%s's %s", ns.Name, ns.State.Holder(ip).Name)
	}
	if node := n.Cluster.NodeAt(ip); node != nil {
		return phrase.F("node %s", node.Name)
	}
	if names := n.ServiceNames(ip); names != nil {
		return phrase.F("service %s", ListOf(names, 2))
	}
	if hosts := n.GatewayOf(ip); hosts != nil {
		return phrase.F("the gateway of %s", ListOf(Names(hosts), 3))
	}
	if ns := n.AskerFrom(addr); ns != nil {
		return ns.Name
	}
	if node := n.NodeOfPod(ip); node != nil {
		return phrase.F("a pod address of %s", node.Name)
	}
	for _, kind := range []cluster.RangeKind{cluster.PodRange, cluster.ServiceRange, cluster.LBRange} {
		if n.RangeOf(kind, ip) != nil {
			return phrase.F("a %s address", phrase.Word(kind))
		}
	}
	return phrase.Text{}
}

// Addr returns an address, with its name if it has one.
func Addr(n *topology.Network, addr capture.Addr) phrase.Text {
	if name := Name(n, addr); !name.IsZero() {
		return phrase.F("%s (%s)", addr, name)
	}
	return phrase.Value(addr)
}

// IP is Addr for a netip.Addr.
func IP(n *topology.Network, addr netip.Addr) phrase.Text { return Addr(n, capture.AddrOf(addr)) }

// Names returns the names of namespaces.
func Names(namespaces []*topology.Namespace) (names []phrase.Text) {
	for _, ns := range namespaces {
		names = append(names, ns.Name)
	}
	return names
}

// SeenOn returns the names of the hosts that saw a request or a reply, in order.
func SeenOn(visits []*forward.Visit) (names []string) {
	for _, v := range forward.SeenOnly(visits) {
		names = append(names, v.Host.Name)
	}
	return slices.Compact(names)
}

// Service names a Service.
func Service(s topology.Service) phrase.Text {
	if s.Name == "" {
		return phrase.F("the Service")
	}
	return phrase.F("service %s", s.Name)
}

// Ports names links on several hosts.
func Ports(ports []topology.Port) phrase.Text {
	var names []phrase.Text
	for _, port := range ports {
		names = append(names, phrase.F("%s's %s", port.Name, port.Link.Name))
	}
	return List(names)
}

// Way names a way out, as in "eth1" or "eth1 to 10.0.0.1".
func Way(hop routing.Hop) phrase.Text {
	if hop.Gateway.IsValid() {
		return phrase.F("%s to %s", hop.Iface, hop.Gateway)
	}
	return phrase.Value(hop.Iface)
}
