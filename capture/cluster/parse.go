package cluster

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"synpath/capture/host"
)

// Parse reads the output of kubectl get -o json: an object, a list, or several of these one after the other.
func Parse(data []byte) (*State, error) {
	objects, err := decodeObjects(data)
	if err != nil {
		return nil, fmt.Errorf("not the output of kubectl get -o json: %w", err)
	}
	return build(objects), nil
}

type objectKey struct{ kind, namespace, name string }

func build(objects []*object) *State {
	latest := make(map[objectKey]*object, len(objects))
	for _, o := range objects {
		latest[o.key()] = o
	}
	objects = slices.DeleteFunc(objects, func(o *object) bool { return latest[o.key()] != o })

	s, withoutRange := new(State), map[string]bool{}
	for _, o := range objects {
		switch {
		case o.Kind == "Event":
			withoutRange[cmp.Or(o.InvolvedObject.Name, o.Regarding.Name)] = true
		case o.Kind == "ConfigMap":
			s.addConfig(o.config())
		case o.Kind == "ServiceCIDR":
			s.addRanges(ServiceRange, "ServiceCIDR "+o.Metadata.Name, o.Spec.CIDRs...)
		case strings.HasPrefix(o.APIVersion, "metallb.io/"):
			s.addRanges(LBRange, "MetalLB pool "+o.Metadata.Name, o.Spec.Addresses...)
		case strings.Contains(o.APIVersion, "projectcalico.org/"):
			s.addCalicoPool(o)
		case o.Kind == "CiliumNode":
			s.addNodeRanges(o.Metadata.Name, "CiliumNode "+o.Metadata.Name, o.Spec.IPAM.PodCIDRs...)
		case strings.Contains(o.APIVersion, "/"): // Other groups have a Node or a Service of their own.
		case o.Kind == "Node":
			s.Nodes = append(s.Nodes, o.node())
		case o.Kind == "Pod":
			s.Pods = append(s.Pods, o.pod())
		case o.Kind == "Service":
			s.Services = append(s.Services, o.service())
		}
	}
	for i := range s.Nodes {
		node := &s.Nodes[i]
		node.CIDRNotAvailable = withoutRange[node.Name] && len(node.PodCIDRs) == 0
		for _, prefix := range node.PodCIDRs {
			s.addNodeRanges(node.Name, "podCIDR of "+node.Name, prefix.String())
		}
	}
	s.addEndpoints(objects)
	return s
}

func (o *object) key() objectKey {
	group, _, grouped := strings.Cut(o.APIVersion, "/")
	if !grouped {
		return objectKey{o.Kind, o.Metadata.Namespace, o.Metadata.Name}
	}
	return objectKey{o.Kind + "." + group, o.Metadata.Namespace, o.Metadata.Name}
}

func (s *State) addRanges(kind RangeKind, source string, texts ...string) {
	for _, text := range texts {
		if r, ok := ParseRange(text); ok {
			r.Kind, r.Source = kind, source
			s.Ranges = append(s.Ranges, r)
		}
	}
}

// addNodeRanges adds a node's own parts of the pod range.
func (s *State) addNodeRanges(node, source string, texts ...string) {
	first := len(s.Ranges)
	s.addRanges(PodRange, source, texts...)
	for i := first; i < len(s.Ranges); i++ {
		s.Ranges[i].Node = node
	}
}

func (s *State) addCalicoPool(pool *object) {
	kind := PodRange
	if slices.Contains(pool.Spec.AllowedUses, "LoadBalancer") {
		kind = LBRange
	}
	if pool.Kind == "IPPool" && !pool.Spec.Disabled { // A disabled pool often marks a range that is not the cluster's.
		s.addRanges(kind, "Calico pool "+pool.Metadata.Name, pool.Spec.CIDR)
	}
}

// appendAddrs skips repeats, and text that is not an address, such as a headless Service's "None".
func appendAddrs(addrs []netip.Addr, texts ...string) []netip.Addr {
	for _, text := range texts {
		if addr, err := netip.ParseAddr(text); err == nil && addr.Zone() == "" && !slices.Contains(addrs, addr) {
			addrs = append(addrs, addr)
		}
	}
	return addrs
}

func (o *object) node() Node {
	node := Node{
		Name: o.Metadata.Name, KubeletPort: o.Status.DaemonEndpoints.Kubelet.Port,
		ControlPlane: o.Metadata.Labels.ControlPlane != nil || o.Metadata.Labels.Master != nil,
	}
	var external []string
	for _, address := range o.Status.Addresses {
		switch address.Type {
		case "InternalIP":
			node.Addrs = appendAddrs(node.Addrs, address.Address)
		case "ExternalIP":
			external = append(external, address.Address)
		case "Hostname":
			node.Hostname = address.Address
		}
	}
	node.Addrs = appendAddrs(node.Addrs, external...)
	for _, text := range append([]string{o.Spec.PodCIDR}, o.Spec.PodCIDRs...) {
		if prefix, err := netip.ParsePrefix(text); err == nil && !slices.Contains(node.PodCIDRs, prefix) {
			node.PodCIDRs = append(node.PodCIDRs, prefix)
		}
	}
	return node
}

func (o *object) pod() Pod {
	pod := Pod{
		Namespace: o.Metadata.Namespace, Name: o.Metadata.Name, Node: o.Spec.NodeName, Addrs: appendAddrs(nil, o.Status.PodIP),
		HostNetwork: o.Spec.HostNetwork, Phase: o.Status.Phase, DNSPolicy: o.Spec.DNSPolicy,
		DNSConfig: DNS{Nameservers: o.Spec.DNSConfig.Nameservers, Searches: o.Spec.DNSConfig.Searches},
	}
	for _, field := range o.Status.PodIPs {
		pod.Addrs = appendAddrs(pod.Addrs, field.IP)
	}
	for _, option := range o.Spec.DNSConfig.Options {
		pod.DNSConfig.Options = append(pod.DNSConfig.Options, strings.TrimSuffix(option.Name+":"+option.Value, ":"))
	}
	// dropUnused has left only the conditions and containers that keep the pod from starting.
	if len(o.Status.Conditions) > 0 {
		pod.Waiting = o.Status.Conditions[0].Reason
	} else if len(o.Status.ContainerStatuses) > 0 {
		pod.Waiting = o.Status.ContainerStatuses[0].State.Waiting.Reason
	}
	return pod
}

func (o *object) service() Service {
	service := Service{
		Namespace: o.Metadata.Namespace, Name: o.Metadata.Name, Type: cmp.Or(o.Spec.Type, "ClusterIP"), Selector: o.Spec.Selector,
		ClusterIPs:    appendAddrs(appendAddrs(nil, o.Spec.ClusterIP), o.Spec.ClusterIPs...),
		ExternalIPs:   appendAddrs(nil, o.Spec.ExternalIPs...),
		ExternalLocal: o.Spec.ExternalTrafficPolicy == "Local", InternalLocal: o.Spec.InternalTrafficPolicy == "Local",
	}
	for _, ingress := range o.Status.LoadBalancer.Ingress {
		service.LBIPs = appendAddrs(service.LBIPs, ingress.IP)
	}
	for _, p := range o.Spec.Ports {
		proto := host.ProtoNumber(cmp.Or(p.Protocol, "TCP"))
		service.Ports = append(service.Ports, ServicePort{p.Name, proto, p.Port, p.NodePort})
	}
	return service
}
