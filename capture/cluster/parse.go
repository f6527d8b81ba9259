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

type objectKey struct{ group, kind, namespace, name string }

func build(objects []*object) *State {
	latest := make(map[objectKey]*object, len(objects))
	for _, o := range objects {
		latest[o.key()] = o
	}
	objects = slices.DeleteFunc(objects, func(o *object) bool { return latest[o.key()] != o })

	s, withoutRange := &State{Namespaces: map[string]map[string]string{}}, map[string]bool{}
	var reading *object
	for _, o := range objects {
		switch {
		case o.Kind == "Event":
			withoutRange[cmp.Or(o.InvolvedObject.Name, o.Regarding.Name)] = true
		case o.Kind == "ConfigMap":
			s.addConfig(o.config())
		case o.Kind == "ServiceCIDR":
			s.addRanges(ServiceRange, "ServiceCIDR "+o.Metadata.Name, o.Spec.CIDRs...)
		case o.Kind == readingKind:
			s.DefaultNamespace, s.Unread = o.Metadata.Namespace, o.Unread
			s.PodLabelsKnown = s.PodLabelsKnown || !slices.Contains(o.Unread, "pods")
			s.PoliciesKnown = s.PoliciesKnown || !slices.Contains(o.Unread, standardPolicies)
			reading = o
		case slices.Contains(policyKinds, o.Kind):
			s.Policies = append(s.Policies, o.policies()...)
			s.PoliciesKnown = s.PoliciesKnown || o.group() == "networking.k8s.io"
		case o.group() == "metallb.io":
			s.addRanges(LBRange, "MetalLB pool "+o.Metadata.Name, o.Spec.Addresses...)
		case o.group() == calicoGroup:
			s.addCalicoPool(o)
		case o.Kind == "CiliumNode":
			s.addNodeRanges(o.Metadata.Name, "CiliumNode "+o.Metadata.Name, o.Spec.IPAM.PodCIDRs...)
		case o.group() != "": // Other groups have a Node or a Service of their own.
		case o.Kind == "Node":
			s.Nodes = append(s.Nodes, o.node())
		case o.Kind == "Pod":
			s.Pods = append(s.Pods, o.pod())
			s.PodLabelsKnown = s.PodLabelsKnown || len(o.Metadata.Labels) > 0
		case o.Kind == "Namespace":
			s.Namespaces[o.Metadata.Name] = o.Metadata.Labels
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
	s.OtherPoliciesUnread = s.mayLackPolicies(reading)
	return s
}

// mayLackPolicies takes the file's Reading. A file made by hand has none, and often leaves out the plug-in's policies.
func (s *State) mayLackPolicies(reading *object) bool {
	if reading != nil {
		return slices.ContainsFunc(reading.Unread, func(name string) bool { return strings.HasSuffix(name, otherPolicies) })
	}
	hasOwnKinds := func(pod Pod) bool { return CalicoNode.runsIn(&pod) || CiliumAgent.runsIn(&pod) }
	isOther := func(p Policy) bool { return p.Family != Standard }
	return slices.ContainsFunc(s.Pods, hasOwnKinds) && !slices.ContainsFunc(s.Policies, isOther)
}

func (o *object) key() objectKey {
	name := o.Metadata.Name
	if o.group() == calicoGroup { // One of its two groups puts the default tier before a policy's name.
		name = strings.TrimPrefix(name, "default.")
	}
	return objectKey{o.group(), o.Kind, o.Metadata.Namespace, name}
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
		NotReady: len(o.Status.Conditions) > 0,
	}
	for _, role := range controlPlaneLabels {
		_, has := o.Metadata.Labels[role]
		node.ControlPlane = node.ControlPlane || has
	}
	tunnel, _, _ := strings.Cut(cmp.Or(o.Metadata.Annotations.FlannelAddr, o.Metadata.Annotations.CalicoAddr), "/")
	node.TunnelAddr, _ = netip.ParseAddr(tunnel)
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
		Labels:    o.Metadata.Labels, Terminating: o.Metadata.Deleted != "",
	}
	for _, field := range o.Status.PodIPs {
		pod.Addrs = appendAddrs(pod.Addrs, field.IP)
	}
	for _, option := range o.Spec.DNSConfig.Options {
		pod.DNSConfig.Options = append(pod.DNSConfig.Options, strings.TrimSuffix(option.Name+":"+option.Value, ":"))
	}
	// dropUnused has left only the conditions and containers that are not well.
	if len(o.Status.ContainerStatuses) > 0 {
		pod.Waiting = o.Status.ContainerStatuses[0].State.Waiting.Reason
	}
	for _, c := range o.Status.Conditions {
		if pod.NotReady = true; c.Type == "PodScheduled" {
			pod.Waiting = c.Reason
		}
	}
	for _, c := range append(o.Spec.Containers, o.Spec.InitContainers...) {
		for _, p := range c.Ports {
			pod.Ports = append(pod.Ports, PodPort{p.Name, p.proto(), p.ContainerPort})
		}
	}
	if len(o.Metadata.Owners) > 0 {
		pod.Owner = o.Metadata.Owners[0].controller()
	}
	return pod
}

// controller names a pod's owner. A Deployment owns its pods through ReplicaSets, named after it and a hash.
func (r reference) controller() string {
	if dash := strings.LastIndexByte(r.Name, '-'); r.Kind == "ReplicaSet" && dash > 0 {
		return "deployment/" + r.Name[:dash]
	}
	return strings.ToLower(r.Kind) + "/" + r.Name
}

func (p port) proto() uint8 { return host.ProtoNumber(cmp.Or(p.Protocol, "TCP")) }

func (o *object) service() Service {
	service := Service{
		Namespace: o.Metadata.Namespace, Name: o.Metadata.Name, Type: cmp.Or(o.Spec.Type, "ClusterIP"),
		OtherProxy:    o.Metadata.Labels[proxyNameLabel] != "",
		ClusterIPs:    appendAddrs(appendAddrs(nil, o.Spec.ClusterIP), o.Spec.ClusterIPs...),
		ExternalIPs:   appendAddrs(nil, o.Spec.ExternalIPs...),
		ExternalLocal: o.Spec.ExternalTrafficPolicy == "Local", InternalLocal: o.Spec.InternalTrafficPolicy == "Local",
	}
	selector, _ := o.Spec.Selector.(map[string]any)
	service.Selector = make(map[string]string, len(selector))
	for key, value := range selector {
		service.Selector[key] = fmt.Sprint(value)
	}
	notes := o.Metadata.Annotations
	setting := cmp.Or(notes.AWSProxy, notes.DigitalOceanProxy, notes.HetznerProxy, notes.OpenStackProxy)
	service.ProxyProtocol = setting != "" && setting != "false"
	for _, ingress := range o.Status.LoadBalancer.Ingress {
		service.LBIsProxy = ingress.Mode == "Proxy"
		service.LBIPs = appendAddrs(service.LBIPs, ingress.IP)
	}
	for _, p := range o.Spec.Ports {
		service.Ports = append(service.Ports, ServicePort{p.Name, p.proto(), p.Port, p.NodePort, p.TargetPort})
	}
	return service
}
