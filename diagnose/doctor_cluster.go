package diagnose

import (
	"cmp"
	"net/netip"
	"slices"

	"synpath/capture/cluster"
	"synpath/correlate"
	"synpath/diagnose/firewall"
	"synpath/diagnose/forward"
	"synpath/diagnose/topology"
	"synpath/internal/netfacts"
	"synpath/internal/phrase"
)

const (
	// maxPeers is the number of other nodes that each node sends to. In a large cluster, each is still a sender and a receiver.
	maxPeers = 4
	// maxAPIServers is the size of the usual control plane.
	maxAPIServers      = 3
	defaultKubeletPort = 10250
)

// clusterSampler collects the traffic that every Kubernetes cluster must carry.
type clusterSampler struct {
	*topology.Network
	api     *cluster.Service // nil if unknown
	samples []sample
}

func clusterSamples(n *topology.Network) []sample {
	s := &clusterSampler{Network: n, api: apiService(n.Cluster)}
	nodes := slices.DeleteFunc(slices.Clone(n.Namespaces), func(ns *topology.Namespace) bool { return !ns.CarriesPods() })
	for i, from := range nodes {
		for step := 1; step < len(nodes) && step <= maxPeers; step++ {
			s.addBetween(from, nodes[(i+step)%len(nodes)])
		}
		s.addServices(from)
	}
	return s.samples
}

func apiService(c *cluster.State) *cluster.Service {
	if c != nil {
		for i, s := range c.Services {
			if s.Name == "kubernetes" && s.Namespace == "default" && len(s.ClusterIPs) > 0 && len(s.Ports) > 0 {
				return &c.Services[i]
			}
		}
	}
	return nil
}

func (s *clusterSampler) addBetween(from, to *topology.Namespace) {
	for _, is6 := range s.PodFamilies() {
		if pod, _ := s.podOn(to, is6); pod.IsValid() {
			dst := netip.AddrPortFrom(pod, forward.AnyPort)
			s.addFromPod(phrase.F("pod-to-pod traffic"), from, correlate.TCP, dst)
			s.addFromNode(phrase.F("traffic from a node to a pod"), from, dst)
		}
	}
	isOwn := func(e cluster.Endpoint) bool { return from.Holds(e.Addr.Addr()) }
	servesAPI := from.Node != nil && (from.Node.ControlPlane || s.api != nil && slices.ContainsFunc(s.api.Endpoints, isOwn))
	if node := to.Node; servesAPI && node != nil && len(node.Addrs) > 0 {
		kubelet := netip.AddrPortFrom(node.Addrs[0], cmp.Or(node.KubeletPort, defaultKubeletPort))
		s.addFromNode(phrase.F("the API server's calls to a kubelet"), from, kubelet)
	}
}

func (s *clusterSampler) addServices(from *topology.Namespace) {
	if api := s.api; api != nil {
		for _, endpoint := range api.Endpoints[:min(len(api.Endpoints), maxAPIServers)] {
			s.addFromNode(phrase.F("a node's calls to the API server"), from, endpoint.Addr)
		}
		s.addFromPod(phrase.F("a pod's calls to the API server"), from, correlate.TCP,
			netip.AddrPortFrom(api.ClusterIPs[0], api.Ports[0].Port))
	}
	if dns := s.Cluster.DNSService(); dns != nil {
		s.addFromPod(phrase.F("the cluster's DNS"), from, correlate.UDP, netip.AddrPortFrom(dns.ClusterIPs[0], netfacts.DNSPort))
	}
}

func (s *clusterSampler) addFromPod(purpose phrase.Text, node *topology.Namespace, proto correlate.Proto, dst netip.AddrPort) {
	if pod, iface := s.podOn(node, dst.Addr().Is6()); pod.IsValid() {
		s.samples = append(s.samples,
			newSample(purpose, forward.Origin{Namespace: node, Entry: firewall.Received, In: iface}, proto, pod, dst))
	}
}

func (s *clusterSampler) addFromNode(purpose phrase.Text, node *topology.Namespace, dst netip.AddrPort) {
	var src netip.Addr
	if ways := node.WaysTo(dst.Addr()); len(ways) > 0 {
		src = ways[0].Src
	} else if node.Node != nil && len(node.Node.Addrs) > 0 {
		src = node.Node.Addrs[0]
	}
	if src.IsValid() && src.Is6() == dst.Addr().Is6() && !node.Holds(dst.Addr()) {
		s.samples = append(s.samples,
			newSample(purpose, forward.Origin{Namespace: node, Entry: firewall.Sent}, correlate.TCP, src, dst))
	}
}

// podOn returns the address of a pod on a node, real or made up, and the interface that leads to it. The address is invalid
// if the node has no place for a pod.
func (s *clusterSampler) podOn(node *topology.Namespace, is6 bool) (netip.Addr, string) {
	for _, route := range node.Routes() {
		isDirect := route.Type == "unicast" && len(route.Nexthops) == 1 && !route.Nexthops[0].Gateway.IsValid()
		if !isDirect || route.Dst.Addr().Is6() != is6 {
			continue
		}
		link, pod := node.State.Link(route.Nexthops[0].Iface), route.Dst.Addr()
		if link == nil || link.Down || !node.IsPodLink(link.Name) && link.Kind != "bridge" {
			continue
		}
		if !route.Dst.IsSingleIP() {
			pod = pod.Next().Next()
		}
		// The addresses on a bridge that spans all nodes, as Weave's does, are not one node's to give.
		isShared := link.Name == "weave" || node.LANSubnets(link) != nil
		if s.PodPrefix(pod).IsValid() && route.Dst.Contains(pod) && !node.Holds(pod) && !isShared {
			return pod, link.Name
		}
	}
	return netip.Addr{}, ""
}
