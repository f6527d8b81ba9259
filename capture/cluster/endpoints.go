package cluster

import "net/netip"

// addEndpoints takes a Service's EndpointSlices or, if it has none, its older Endpoints.
func (s *State) addEndpoints(objects []*object) {
	type serviceKey struct{ namespace, name string }
	fromSlices, fromEndpoints := map[serviceKey][]Endpoint{}, map[serviceKey][]Endpoint{}
	saved := map[string]bool{} // by namespace
	for _, o := range objects {
		switch namespace := o.Metadata.Namespace; o.Kind {
		case "EndpointSlice":
			key := serviceKey{namespace, o.Metadata.Labels[serviceNameLabel]}
			saved[namespace], fromSlices[key] = true, o.appendSliceEndpoints(fromSlices[key])
		case "Endpoints":
			saved[namespace], fromEndpoints[serviceKey{namespace, o.Metadata.Name}] = true, o.subsetEndpoints()
		}
	}
	for i := range s.Services {
		service := &s.Services[i]
		key := serviceKey{service.Namespace, service.Name}
		endpoints, hasSlices := fromSlices[key]
		if !hasSlices {
			endpoints = fromEndpoints[key]
		}
		service.EndpointsKnown = saved[service.Namespace]
		for _, endpoint := range endpoints {
			if endpoint.Addr.Port() == 0 {
				service.Portless = append(service.Portless, endpoint)
			} else {
				service.Endpoints = append(service.Endpoints, endpoint)
			}
		}
	}
}

func (o *object) appendSliceEndpoints(all []Endpoint) []Endpoint {
	for _, e := range o.Endpoints {
		if len(e.Addresses) == 0 {
			continue
		}
		is := e.Conditions // A missing condition counts as true.
		endpoint := Endpoint{
			Node: e.NodeName, Pod: e.TargetRef.podName(),
			Ready: is.Ready == nil || *is.Ready, Draining: is.Terminating && (is.Serving == nil || *is.Serving),
		}
		all = appendForPorts(all, endpoint, e.Addresses[0], o.Ports) // kube-proxy uses only the first address
	}
	return all
}

func (o *object) subsetEndpoints() (all []Endpoint) {
	for _, subset := range o.Subsets {
		for i, address := range append(subset.Addresses, subset.NotReadyAddresses...) {
			endpoint := Endpoint{Node: address.NodeName, Pod: address.TargetRef.podName(), Ready: i < len(subset.Addresses)}
			all = appendForPorts(all, endpoint, address.IP, subset.Ports)
		}
	}
	return all
}

func appendForPorts(all []Endpoint, endpoint Endpoint, address string, ports []port) []Endpoint {
	addr, err := netip.ParseAddr(address)
	if err != nil { // a slice of host names
		return all
	}
	if len(ports) == 0 {
		ports = []port{{}}
	}
	for _, p := range ports {
		endpoint.Addr, endpoint.PortName = netip.AddrPortFrom(addr, p.Port), p.Name
		all = append(all, endpoint)
	}
	return all
}

func (r reference) podName() string {
	if r.Kind != "Pod" {
		return ""
	}
	return r.Name
}
