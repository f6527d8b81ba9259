package topology

import (
	"bytes"
	"net/netip"
	"slices"

	"synpath/capture"
	"synpath/capture/cluster"
	"synpath/capture/host"
	"synpath/correlate"
	"synpath/diagnose/firewall"
)

// RunsKubeProxy looks for kube-proxy's rules without parsing the firewall.
func (ns *Namespace) RunsKubeProxy() bool {
	if ns.hasProxy == nil {
		ns.hasProxy = new(ns.State != nil && mentionsKubeProxy(ns.State.Firewall))
	}
	return *ns.hasProxy
}

func mentionsKubeProxy(dump host.FirewallDump) bool {
	chain, table := []byte("KUBE-SERVICES"), []byte(`"kube-proxy"`)
	return bytes.Contains(dump.IPTables, chain) || bytes.Contains(dump.IP6Tables, chain) || bytes.Contains(dump.NFT, table)
}

// proxyRules is what kube-proxy's rules show, by address.
type proxyRules struct {
	firewall.Cluster
	byAddr     map[netip.Addr][]*firewall.Service
	byNodePort map[uint16][]*firewall.Service
}

// indexKubeProxy reads the first host that runs kube-proxy. Every node has the same Services.
func (n *Network) indexKubeProxy() *proxyRules {
	rules := &proxyRules{byAddr: map[netip.Addr][]*firewall.Service{}, byNodePort: map[uint16][]*firewall.Service{}}
	if node := first(n.Namespaces, (*Namespace).RunsKubeProxy); node != nil {
		rules.Cluster = node.Rules().Cluster()
	}
	for i := range rules.Services {
		service := &rules.Services[i]
		for _, at := range append([]netip.AddrPort{service.ClusterIP}, service.External...) {
			rules.byAddr[at.Addr()] = append(rules.byAddr[at.Addr()], service)
		}
		if service.NodePort != 0 {
			rules.byNodePort[service.NodePort] = append(rules.byNodePort[service.NodePort], service)
		}
	}
	return rules
}

// Service is the Service behind an address and port.
type Service struct {
	Name string // "default/web", or "" if there is none
	Via  cluster.Via
	// Listed is the API's view of it. It is nil if only kube-proxy's rules tell of it.
	Listed *cluster.Frontend
}

// IsExternal reports whether it was reached by a node port, an external address or a load balancer.
func (s Service) IsExternal() bool { return s.Via != "" && s.Via != cluster.ViaClusterIP }

func (n *Network) listsServices() bool { return n.Cluster != nil && len(n.Cluster.Services) > 0 }

// ServiceAt returns the Service that a request to dst is for.
func (n *Network) ServiceAt(proto correlate.Proto, dst capture.Endpoint) Service {
	if n.Cluster == nil && !n.HasState {
		return Service{}
	}
	at := dst.AddrPort()
	front, holder := n.Cluster.ServiceAt(uint8(proto), at), n.Holder(at.Addr())
	if front == nil && holder != nil && holder.Node != nil {
		front = n.Cluster.NodePort(uint8(proto), dst.Port)
	}
	switch {
	case front != nil:
		return Service{front.Service.String(), front.Via, front}
	case n.listsServices() || !at.IsValid():
		return Service{}
	}
	for _, s := range n.kubeProxy().byAddr[at.Addr()] {
		if s.Proto == uint8(proto) && s.ClusterIP == at {
			return Service{Name: s.Name, Via: cluster.ViaClusterIP}
		} else if s.Proto == uint8(proto) && slices.Contains(s.External, at) {
			return Service{Name: s.Name, Via: cluster.ViaLoadBalancer}
		}
	}
	for _, s := range n.kubeProxy().byNodePort[dst.Port] {
		if s.Proto == uint8(proto) && holder != nil {
			return Service{Name: s.Name, Via: cluster.ViaNodePort}
		}
	}
	return Service{}
}

// ServiceNames returns the Services that have an address, on whatever port.
func (n *Network) ServiceNames(addr netip.Addr) (names []string) {
	if n.listsServices() {
		for _, s := range n.Cluster.ServicesAt(addr) {
			names = append(names, s.String())
		}
	} else if addr.IsValid() {
		for _, s := range n.kubeProxy().byAddr[addr] {
			if s.Name != "" {
				names = append(names, s.Name)
			}
		}
	}
	return slices.Compact(names)
}

// IsClusterIP reports whether an address is one that only a node's Service rules can deliver.
func (n *Network) IsClusterIP(addr netip.Addr) bool {
	if n.RangeOf(cluster.ServiceRange, addr) != nil {
		return n.RangeOf(cluster.PodRange, addr) == nil && n.Holder(addr) == nil
	}
	hasIt := func(s *firewall.Service) bool { return s.ClusterIP.Addr() == addr }
	return n.Cluster == nil && slices.ContainsFunc(n.kubeProxy().byAddr[addr], hasIt)
}

// IsBalancerAddress reports whether an address is a Service's outside one, which some node has to announce.
func (n *Network) IsBalancerAddress(addr capture.Addr) bool {
	ip := addr.IP()
	return n.RangeOf(cluster.LBRange, ip) != nil || n.ServiceNames(ip) != nil && !n.IsClusterIP(ip) && n.Owner(addr) == nil
}

// Backends counts a Service's endpoints of one IP version on a node, which may be nil, and on all others.
func (s Service) Backends(node *cluster.Node, is6 bool) (here, elsewhere int) {
	if s.Listed == nil {
		return 0, 0
	}
	for _, backend := range s.Listed.Backends("", is6) {
		if node != nil && backend.Node == node.Name {
			here++
		} else {
			elsewhere++
		}
	}
	return here, elsewhere
}
