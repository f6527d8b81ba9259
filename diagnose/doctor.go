package diagnose

import (
	"cmp"
	"net/netip"
	"slices"

	"synpath/capture"
	"synpath/capture/cluster"
	"synpath/correlate"
	"synpath/diagnose/firewall"
	"synpath/diagnose/routing"
)

// Doctor finds faults in the configuration alone. The ranges are those given as flags.
func Doctor(evidence *capture.Evidence, ranges capture.Ranges) *Diagnosis {
	q := newInquiry(evidence, &correlate.Result{}, ranges)
	q.doctor = true
	nodes := q.examinedNodes()
	for i, from := range nodes {
		for _, to := range peersOf(nodes, i) {
			q.forecastBetween(from, to)
		}
		q.forecastServices(from)
	}
	if len(nodes) == 0 && len(q.machines) > 0 {
		q.notices = append(q.notices, capture.Notice{Text: "no host has saved state and is known to be a node, so no traffic was predicted"})
	}
	return q.conclude()
}

// examinedNodes returns the nodes whose configuration is under examination. In an analysis of traffic there are none.
func (q *inquiry) examinedNodes() (nodes []*machine) {
	for _, m := range q.machines {
		if q.doctor && m.hasLinks() && (m.isNode() || len(m.podRoutes()) > 0) {
			nodes = append(nodes, m)
		}
	}
	return nodes
}

// podFamilies returns, for each IP version that pods use, whether it is IPv6.
func (a *atlas) podFamilies() (is6 []bool) {
	for _, r := range a.ranges(cluster.PodRange) {
		if !slices.Contains(is6, r.First.Is6()) {
			is6 = append(is6, r.First.Is6())
		}
	}
	if is6 == nil {
		return []bool{false}
	}
	return is6
}

// peersOf returns the nodes that one sends to: all others in a small cluster, and the next few in a large one. Every node
// is then both a sender and a receiver.
func peersOf(nodes []*machine, i int) (peers []*machine) {
	const most = 4
	for step := 1; step < len(nodes) && step <= most; step++ {
		peers = append(peers, nodes[(i+step)%len(nodes)])
	}
	return peers
}

const (
	// anyPodPort stands for whatever port a pod serves on.
	anyPodPort, madeUpSrcPort = 8080, 40000
	kubeletPort               = 10250
)

func (q *inquiry) forecastBetween(from, to *machine) {
	for _, is6 := range q.podFamilies() {
		if pod, _ := q.podOn(to, is6); pod.IsValid() {
			dst := netip.AddrPortFrom(pod, anyPodPort)
			q.forecastFromPod("pod-to-pod traffic", from, correlate.TCP, dst)
			q.forecastFromNode("traffic from a node to a pod", from, correlate.TCP, dst)
		}
	}
	if node := to.node; node != nil && len(node.Addrs) > 0 && from.node != nil && (from.node.ControlPlane || q.servesAPI(from)) {
		q.forecastFromNode("the API server's calls to a kubelet", from, correlate.TCP, netip.AddrPortFrom(node.Addrs[0], cmp.Or(node.KubeletPort, kubeletPort)))
	}
}

func (q *inquiry) forecastServices(from *machine) {
	if api := q.apiService(); api != nil {
		for _, endpoint := range api.Endpoints[:min(len(api.Endpoints), 3)] {
			q.forecastFromNode("a node's calls to the API server", from, correlate.TCP, endpoint.Addr)
		}
		q.forecastFromPod("a pod's calls to the API server", from, correlate.TCP, netip.AddrPortFrom(api.ClusterIPs[0], api.Ports[0].Port))
	}
	if dns := q.cluster.DNSService(); dns != nil {
		q.forecastFromPod("the cluster's DNS", from, correlate.UDP, netip.AddrPortFrom(dns.ClusterIPs[0], dnsPort))
	}
}

func (a *atlas) apiService() *cluster.Service {
	if a.cluster != nil {
		for i, s := range a.cluster.Services {
			if s.Name == "kubernetes" && s.Namespace == "default" && len(s.ClusterIPs) > 0 && len(s.Ports) > 0 {
				return &a.cluster.Services[i]
			}
		}
	}
	return nil
}

func (a *atlas) servesAPI(m *machine) bool {
	api := a.apiService()
	return api != nil && slices.ContainsFunc(api.Endpoints, func(e cluster.Endpoint) bool { return m.holds(e.Addr.Addr()) })
}

// podOn returns the address of a pod on a node, real or made up, and the interface that leads to it. The address is
// invalid if the node has no place for a pod.
func (a *atlas) podOn(m *machine, is6 bool) (netip.Addr, string) {
	for _, route := range m.State.Routes {
		if route.Type != "unicast" || len(route.Nexthops) != 1 || route.Nexthops[0].Gateway.IsValid() || route.Dst.Addr().Is6() != is6 {
			continue
		}
		iface, pod := route.Nexthops[0].Iface, route.Dst.Addr()
		if link := m.State.Link(iface); link == nil || link.Down || !m.isPodLink(iface) && !m.isBridge(iface) {
			continue
		}
		if !route.Dst.IsSingleIP() {
			pod = pod.Next().Next()
		}
		if a.podPrefix(pod).IsValid() && route.Dst.Contains(pod) && !m.holds(pod) && m.ownsShare(pod) {
			return pod, iface
		}
	}
	return netip.Addr{}, ""
}

// ownsShare reports whether an address that is on the host's bridge is the host's to give. Weave's bridge spans all nodes.
func (m *machine) ownsShare(pod netip.Addr) bool {
	link, _ := m.subnetOf(pod)
	return link == nil || link.Name != "weave" && len(m.lanSubnets(link)) == 0
}

func (q *inquiry) forecastFromPod(purpose string, m *machine, proto correlate.Proto, dst netip.AddrPort) {
	if pod, iface := q.podOn(m, dst.Addr().Is6()); pod.IsValid() {
		q.forecast(purpose, &leg{machine: m, entry: firewall.Received, in: iface, proto: proto}, pod, dst)
	}
}

func (q *inquiry) forecastFromNode(purpose string, m *machine, proto correlate.Proto, dst netip.AddrPort) {
	if m.holds(dst.Addr()) {
		return
	}
	src := netip.Addr{}
	if hops := m.router().Lookup(routing.Packet{Dst: dst.Addr()}).Hops; len(hops) > 0 {
		src = hops[0].Src
	} else if m.node != nil && len(m.node.Addrs) > 0 {
		src = m.node.Addrs[0]
	}
	if src.IsValid() && src.Is6() == dst.Addr().Is6() {
		q.forecast(purpose, &leg{machine: m, entry: firewall.Sent, proto: proto}, src, dst)
	}
}

// forecast follows a made-up packet from host to host.
func (q *inquiry) forecast(purpose string, start *leg, src netip.Addr, dst netip.AddrPort) {
	s := &story{inquiry: q, start: start, purpose: purpose}
	start.story, start.src, start.dst = s, capture.Endpoint{Addr: capture.AddrOf(src), Port: madeUpSrcPort}, capture.EndpointOf(dst)
	if s.cause, _ = s.follow(start); s.cause == nil {
		return
	}
	s.setStrayApart()
	// A network policy may well be meant to stop a made-up packet.
	if l := s.cause.leg; l.isOuter() || !slices.ContainsFunc(l.walk().Stops(), enforcesPolicy) {
		q.enterStory(s)
	}
}
