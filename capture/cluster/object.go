package cluster

import "slices"

// object has the fields that synpath uses, of all the kinds that it reads. No other field is decoded or saved.
type object struct {
	APIVersion string   `json:"apiVersion,omitempty"`
	Kind       string   `json:"kind"`
	Metadata   metadata `json:"metadata"`
	Spec       spec     `json:"spec,omitzero"`
	Status     status   `json:"status,omitzero"`

	// EndpointSlice
	Endpoints []sliceEndpoint `json:"endpoints,omitempty"`
	Ports     []port          `json:"ports,omitempty"`
	// Endpoints
	Subsets []subset `json:"subsets,omitempty"`
	// ConfigMap
	Data configData `json:"data,omitzero"`
	// Event
	Reason         string    `json:"reason,omitempty"`
	InvolvedObject reference `json:"involvedObject,omitzero"`
	Regarding      reference `json:"regarding,omitzero"`
}

type metadata struct {
	Name      string `json:"name"`
	Namespace string `json:"namespace,omitempty"`
	Labels    struct {
		Service      string  `json:"kubernetes.io/service-name,omitempty"`
		ControlPlane *string `json:"node-role.kubernetes.io/control-plane,omitempty"`
		Master       *string `json:"node-role.kubernetes.io/master,omitempty"`
	} `json:"labels,omitzero"`
}

type spec struct {
	// Node
	PodCIDR  string   `json:"podCIDR,omitempty"`
	PodCIDRs []string `json:"podCIDRs,omitempty"`
	// Pod
	NodeName    string `json:"nodeName,omitempty"`
	HostNetwork bool   `json:"hostNetwork,omitempty"`
	DNSPolicy   string `json:"dnsPolicy,omitempty"`
	DNSConfig   struct {
		Nameservers []string `json:"nameservers,omitempty"`
		Searches    []string `json:"searches,omitempty"`
		Options     []struct {
			Name  string `json:"name"`
			Value string `json:"value,omitempty"`
		} `json:"options,omitempty"`
	} `json:"dnsConfig,omitzero"`
	// Service
	Type                  string            `json:"type,omitempty"`
	ClusterIP             string            `json:"clusterIP,omitempty"`
	ClusterIPs            []string          `json:"clusterIPs,omitempty"`
	ExternalIPs           []string          `json:"externalIPs,omitempty"`
	Ports                 []port            `json:"ports,omitempty"`
	Selector              map[string]string `json:"selector,omitempty"`
	ExternalTrafficPolicy string            `json:"externalTrafficPolicy,omitempty"`
	InternalTrafficPolicy string            `json:"internalTrafficPolicy,omitempty"`
	// ServiceCIDR
	CIDRs []string `json:"cidrs,omitempty"`
	// Calico's IPPool
	CIDR        string   `json:"cidr,omitempty"`
	Disabled    bool     `json:"disabled,omitempty"`
	AllowedUses []string `json:"allowedUses,omitempty"`
	// CiliumNode
	IPAM struct {
		PodCIDRs []string `json:"podCIDRs,omitempty"`
	} `json:"ipam,omitzero"`
	// MetalLB's IPAddressPool and AddressPool
	Addresses []string `json:"addresses,omitempty"`
}

type status struct {
	Conditions []condition `json:"conditions,omitempty"`
	// Node
	Addresses []struct {
		Type    string `json:"type"`
		Address string `json:"address"`
	} `json:"addresses,omitempty"`
	DaemonEndpoints struct {
		Kubelet struct {
			Port uint16 `json:"Port"`
		} `json:"kubeletEndpoint"`
	} `json:"daemonEndpoints,omitzero"`
	// Pod
	Phase             string            `json:"phase,omitempty"`
	PodIP             string            `json:"podIP,omitempty"`
	PodIPs            []ipField         `json:"podIPs,omitempty"`
	ContainerStatuses []containerStatus `json:"containerStatuses,omitempty"`
	// Service
	LoadBalancer struct {
		Ingress []ipField `json:"ingress,omitempty"`
	} `json:"loadBalancer,omitzero"`
}

type condition struct {
	Type   string `json:"type"`
	Status string `json:"status"`
	Reason string `json:"reason,omitempty"`
}

type containerStatus struct {
	State struct {
		Waiting struct {
			Reason string `json:"reason"`
		} `json:"waiting"`
	} `json:"state"`
}

type ipField struct {
	IP string `json:"ip,omitempty"`
}

type port struct {
	Name     string `json:"name,omitempty"`
	Protocol string `json:"protocol,omitempty"`
	Port     uint16 `json:"port,omitempty"`
	NodePort uint16 `json:"nodePort,omitempty"`
}

type reference struct {
	Kind string `json:"kind,omitempty"`
	Name string `json:"name,omitempty"`
}

type sliceEndpoint struct {
	Addresses  []string `json:"addresses"`
	Conditions struct {
		Ready       *bool `json:"ready,omitempty"`
		Serving     *bool `json:"serving,omitempty"`
		Terminating bool  `json:"terminating,omitempty"`
	} `json:"conditions"`
	NodeName  string    `json:"nodeName,omitempty"`
	TargetRef reference `json:"targetRef,omitzero"`
}

type subset struct {
	Addresses         []subsetAddress `json:"addresses,omitempty"`
	NotReadyAddresses []subsetAddress `json:"notReadyAddresses,omitempty"`
	Ports             []port          `json:"ports,omitempty"`
}

type subsetAddress struct {
	IP        string    `json:"ip"`
	NodeName  string    `json:"nodeName,omitempty"`
	TargetRef reference `json:"targetRef,omitzero"`
}

// dropUnused empties what is of no use in this object, and reports whether any of it is of use.
func (o *object) dropUnused() bool {
	o.Status.Conditions = slices.DeleteFunc(o.Status.Conditions, func(c condition) bool {
		return c.Type != "PodScheduled" || c.Status == "True"
	})
	o.Status.ContainerStatuses = slices.DeleteFunc(o.Status.ContainerStatuses, func(c containerStatus) bool {
		return c.State.Waiting.Reason == ""
	})
	switch o.Kind {
	case "Node", "Pod", "Service", "EndpointSlice", "Endpoints", "ServiceCIDR",
		"IPPool", "IPAddressPool", "AddressPool", "CiliumNode":
		return true
	case "Event":
		return o.Reason == "CIDRNotAvailable"
	case "ConfigMap":
		o.Data = o.config().data()
		return o.Data != configData{}
	}
	return false
}
