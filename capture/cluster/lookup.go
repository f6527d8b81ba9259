package cluster

import (
	"net/netip"
	"slices"
	"strings"

	"synpath/capture/host"
)

// The State methods in this file accept a nil State, which knows nothing.

type index struct {
	pods       map[netip.Addr]*Pod
	nodes      map[netip.Addr]*Node
	nodeNames  map[string]*Node
	services   map[netip.Addr][]*Service
	nodePorts  map[uint16][]*Service
	podsIn     map[string][]*Pod    // by namespace
	hostPods   map[string][]*Pod    // by node
	policiesIn map[string][]*Policy // by namespace
}

func (s *State) indexed() index {
	if s == nil {
		return index{}
	}
	s.indexOnce.Do(func() {
		s.index.addNodes(s.Nodes)
		s.index.addPods(s.Pods)
		s.index.addServices(s.Services)
		s.index.policiesIn = map[string][]*Policy{}
		for i := range s.Policies {
			policy := &s.Policies[i]
			s.index.policiesIn[policy.Namespace] = append(s.index.policiesIn[policy.Namespace], policy)
		}
	})
	return s.index
}

func (x *index) addNodes(nodes []Node) {
	x.nodes, x.nodeNames = map[netip.Addr]*Node{}, map[string]*Node{}
	for i := range nodes {
		x.nodeNames[nodes[i].Name] = &nodes[i]
		for _, addr := range nodes[i].Addrs {
			setOwner(x.nodes, addr, &nodes[i])
		}
	}
}

func (x *index) addPods(pods []Pod) {
	x.pods = make(map[netip.Addr]*Pod, len(pods))
	x.podsIn, x.hostPods = map[string][]*Pod{}, map[string][]*Pod{}
	for i := range pods {
		pod := &pods[i]
		x.podsIn[pod.Namespace] = append(x.podsIn[pod.Namespace], pod)
		if pod.HostNetwork {
			x.hostPods[pod.Node] = append(x.hostPods[pod.Node], pod)
		} else if !pod.Finished() {
			for _, addr := range pod.Addrs {
				setOwner(x.pods, addr, pod)
			}
		}
	}
}

// setOwner records who has an address. An address with two owners, such as 10.0.2.15 on Vagrant nodes, gets none.
func setOwner[T any](owners map[netip.Addr]*T, addr netip.Addr, owner *T) {
	if earlier, taken := owners[addr]; taken && earlier != owner {
		owner = nil
	}
	owners[addr] = owner
}

func (x *index) addServices(services []Service) {
	x.services, x.nodePorts = map[netip.Addr][]*Service{}, map[uint16][]*Service{}
	for i := range services {
		service := &services[i]
		for _, addr := range slices.Concat(service.ClusterIPs, service.LBIPs, service.ExternalIPs) {
			x.services[addr] = append(x.services[addr], service)
		}
		for _, port := range service.Ports {
			if port.NodePort != 0 {
				x.nodePorts[port.NodePort] = append(x.nodePorts[port.NodePort], service)
			}
		}
	}
}

// PodAt returns the one pod that has an address, or nil. Finished pods and those on the host's network have none.
func (s *State) PodAt(addr netip.Addr) *Pod { return s.indexed().pods[addr] }

// PodsIn returns the pods of a namespace.
func (s *State) PodsIn(namespace string) []*Pod { return s.indexed().podsIn[namespace] }

// Pod returns the pod of that name, or nil.
func (s *State) Pod(namespace, name string) *Pod {
	pods := s.PodsIn(namespace)
	if i := slices.IndexFunc(pods, func(pod *Pod) bool { return pod.Name == name }); i >= 0 {
		return pods[i]
	}
	return nil
}

// PoliciesFor returns the policies that can apply in a namespace: its own, and the cluster-wide ones.
func (s *State) PoliciesFor(namespace string) []*Policy {
	in := s.indexed().policiesIn
	return slices.Concat(in[namespace], in[""])
}

// NodeAt returns the one node that has an address, or nil.
func (s *State) NodeAt(addr netip.Addr) *Node { return s.indexed().nodes[addr] }

// Node returns the node of that name, or nil.
func (s *State) Node(name string) *Node { return s.indexed().nodeNames[name] }

// ServicesAt returns the Services that have a cluster, external or load-balancer address, on whatever port.
func (s *State) ServicesAt(addr netip.Addr) []*Service { return s.indexed().services[addr] }

// Frontend is one way into a Service.
type Frontend struct {
	Service *Service
	Port    ServicePort
	Via     Via
}

// Via is the kind of address by which a Service is reached.
type Via string

// The ways into a Service.
const (
	ViaClusterIP    Via = "ClusterIP"
	ViaNodePort     Via = "NodePort"
	ViaLoadBalancer Via = "LoadBalancer"
	ViaExternalIP   Via = "ExternalIP"
)

// ServiceAt returns the Service that a packet to dst is meant for, or nil.
func (s *State) ServiceAt(proto uint8, dst netip.AddrPort) *Frontend {
	for _, service := range s.ServicesAt(dst.Addr()) {
		via := ViaExternalIP
		if slices.Contains(service.ClusterIPs, dst.Addr()) {
			via = ViaClusterIP
		} else if slices.Contains(service.LBIPs, dst.Addr()) {
			via = ViaLoadBalancer
		}
		for _, port := range service.Ports {
			if port.Proto == proto && port.Port == dst.Port() {
				return &Frontend{service, port, via}
			}
		}
	}
	if _, onNode := s.indexed().nodes[dst.Addr()]; onNode {
		return s.NodePort(proto, dst.Port())
	}
	return nil
}

// NodePort returns the Service that has a node port, or nil.
func (s *State) NodePort(proto uint8, number uint16) *Frontend {
	for _, service := range s.indexed().nodePorts[number] {
		for _, port := range service.Ports {
			if port.Proto == proto && port.NodePort == number {
				return &Frontend{service, port, ViaNodePort}
			}
		}
	}
	return nil
}

// Backends returns the endpoints that kube-proxy may choose, in one family: on the named node, or on all if that is "".
func (f *Frontend) Backends(node string, ipv6 bool) []Endpoint {
	var ready, draining []Endpoint
	for _, endpoint := range f.Service.Endpoints {
		switch {
		case endpoint.PortName != f.Port.Name, endpoint.Addr.Addr().Is6() != ipv6, node != "" && endpoint.Node != node:
		case endpoint.Ready:
			ready = append(ready, endpoint)
		case endpoint.Draining:
			draining = append(draining, endpoint)
		}
	}
	if ready == nil {
		return draining
	}
	return ready
}

// NodeOf returns the node that a host is, or nil. If the host's addresses were saved they decide, so that the
// "master" of another cluster is not mistaken for this one's. The state may be nil.
func (s *State) NodeOf(name string, state *host.State) *Node {
	if s == nil {
		return nil
	}
	addrsSaved := state != nil && len(state.Links) > 0
	var candidates []*Node
	for i := range s.Nodes {
		node := &s.Nodes[i]
		knownOnlyByName := len(node.Addrs) == 0 && node.Name == name
		if !addrsSaved || slices.ContainsFunc(node.Addrs, state.Owns) || knownOnlyByName {
			candidates = append(candidates, node)
		}
	}
	if addrsSaved && len(candidates) == 1 {
		return candidates[0]
	}
	if exact := s.Node(name); slices.Contains(candidates, exact) {
		return exact
	}
	candidates = slices.DeleteFunc(candidates, func(node *Node) bool { return !node.isNamed(name) })
	if len(candidates) != 1 {
		return nil
	}
	return candidates[0]
}

// isNamed reports whether name is an address of the node, or its name with or without a domain.
func (n *Node) isNamed(name string) bool {
	if addr, err := netip.ParseAddr(name); err == nil {
		return slices.Contains(n.Addrs, addr)
	}
	name = strings.ToLower(name) + "."
	return slices.ContainsFunc([]string{n.Name, n.Hostname}, func(own string) bool {
		own = strings.ToLower(own) + "."
		return strings.HasPrefix(own, name) || strings.HasPrefix(name, own)
	})
}

// splitServiceName reads NAME[.NAMESPACE[.svc[.DOMAIN]]], as a pod of some namespace means it.
func splitServiceName(dnsName, from string) (name, namespace string, ok bool) {
	labels := strings.Split(strings.ToLower(strings.TrimSuffix(dnsName, ".")), ".")
	if len(labels) == 1 {
		return labels[0], from, true
	}
	return labels[0], labels[1], len(labels) == 2 || labels[2] == "svc"
}

// IsCalled reports whether a pod of some namespace finds the Service under a DNS name.
func (s *Service) IsCalled(dnsName, from string) bool {
	name, namespace, ok := splitServiceName(dnsName, from)
	return ok && s.Name == name && s.Namespace == namespace
}

// ServicesCalled returns the Service that a pod of some namespace finds under a DNS name. If there is none, it returns those
// of that name in other namespaces. A name such as example.com, whose second part is no namespace, gives none.
func (s *State) ServicesCalled(dnsName, from string) (others []*Service) {
	name, namespace, ok := splitServiceName(dnsName, from)
	if _, exists := s.Namespaces[namespace]; !ok || !exists && len(s.PodsIn(namespace)) == 0 {
		return nil
	}
	for i := range s.Services {
		if service := &s.Services[i]; service.IsCalled(dnsName, from) {
			return []*Service{service}
		} else if service.Name == name {
			others = append(others, service)
		}
	}
	return others
}
