package cluster

import (
	"slices"
	"strings"
)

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
	// Cilium's policies
	Specs []policySpec `json:"specs,omitempty"`
	// Reading, which is synpath's own: the resources that could not be read
	Unread []string `json:"unread,omitempty"`
}

type metadata struct {
	Name        string            `json:"name"`
	Namespace   string            `json:"namespace,omitempty"`
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations annotations       `json:"annotations,omitzero"`
	Owners      []reference       `json:"ownerReferences,omitempty"`
	Deleted     string            `json:"deletionTimestamp,omitempty"`
}

type annotations struct {
	// On a Node: the address to which the others send tunnel packets.
	FlannelAddr string `json:"flannel.alpha.coreos.com/public-ip,omitempty"`
	CalicoAddr  string `json:"projectcalico.org/IPv4Address,omitempty"`
	// On a Service: its cloud's load balancer sends a PROXY header.
	AWSProxy          string `json:"service.beta.kubernetes.io/aws-load-balancer-proxy-protocol,omitempty"`
	DigitalOceanProxy string `json:"service.beta.kubernetes.io/do-loadbalancer-enable-proxy-protocol,omitempty"`
	HetznerProxy      string `json:"load-balancer.hetzner.cloud/uses-proxyprotocol,omitempty"`
	OpenStackProxy    string `json:"loadbalancer.openstack.org/proxy-protocol,omitempty"`
}

type spec struct {
	policySpec
	// Node
	PodCIDR  string   `json:"podCIDR,omitempty"`
	PodCIDRs []string `json:"podCIDRs,omitempty"`
	// Pod
	NodeName       string      `json:"nodeName,omitempty"`
	HostNetwork    bool        `json:"hostNetwork,omitempty"`
	DNSPolicy      string      `json:"dnsPolicy,omitempty"`
	Containers     []container `json:"containers,omitempty"`
	InitContainers []container `json:"initContainers,omitempty"`
	DNSConfig      struct {
		Nameservers []string `json:"nameservers,omitempty"`
		Searches    []string `json:"searches,omitempty"`
		Options     []struct {
			Name  string `json:"name"`
			Value string `json:"value,omitempty"`
		} `json:"options,omitempty"`
	} `json:"dnsConfig,omitzero"`
	// Service
	Type                  string   `json:"type,omitempty"`
	ClusterIP             string   `json:"clusterIP,omitempty"`
	ClusterIPs            []string `json:"clusterIPs,omitempty"`
	ExternalIPs           []string `json:"externalIPs,omitempty"`
	Ports                 []port   `json:"ports,omitempty"`
	Selector              any      `json:"selector,omitempty"` // labels, or in Calico's policies an expression
	ExternalTrafficPolicy string   `json:"externalTrafficPolicy,omitempty"`
	InternalTrafficPolicy string   `json:"internalTrafficPolicy,omitempty"`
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
		Ingress []struct {
			IP   string `json:"ip,omitempty"`
			Mode string `json:"ipMode,omitempty"`
		} `json:"ingress,omitempty"`
	} `json:"loadBalancer,omitzero"`
}

type condition struct {
	Type   string `json:"type"`
	Status string `json:"status"`
	Reason string `json:"reason,omitempty"`
}

type container struct {
	Ports []port `json:"ports,omitempty"`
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
	Name          string  `json:"name,omitempty"`
	Protocol      string  `json:"protocol,omitempty"`
	Port          uint16  `json:"port,omitempty"`
	NodePort      uint16  `json:"nodePort,omitempty"`
	TargetPort    PortRef `json:"targetPort,omitzero"`
	ContainerPort uint16  `json:"containerPort,omitempty"`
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
		return c.Type != "PodScheduled" && c.Type != "Ready" || c.Status == "True"
	})
	hasNoPorts := func(c container) bool { return len(c.Ports) == 0 }
	o.Spec.Containers = slices.DeleteFunc(o.Spec.Containers, hasNoPorts)
	o.Spec.InitContainers = slices.DeleteFunc(o.Spec.InitContainers, hasNoPorts)
	if o.Kind != "Pod" {
		o.Metadata.Owners = nil
	}
	o.Status.ContainerStatuses = slices.DeleteFunc(o.Status.ContainerStatuses, func(c containerStatus) bool {
		return c.State.Waiting.Reason == ""
	})
	switch o.Kind {
	case "Node", "Pod", "Service", "EndpointSlice", "Endpoints", "ServiceCIDR", "Namespace", readingKind,
		"IPPool", "IPAddressPool", "AddressPool", "CiliumNode":
		return true
	case "Event":
		return o.Reason == "CIDRNotAvailable"
	case "ConfigMap":
		o.Data = o.config().data()
		return o.Data != configData{}
	}
	return slices.Contains(policyKinds, o.Kind)
}

// calicoGroup is the API group of Calico's objects. It also serves them as crd.projectcalico.org.
const calicoGroup = "projectcalico.org"

// group returns the object's API group, which is "" for the core one.
func (o *object) group() string {
	group, _, grouped := strings.Cut(o.APIVersion, "/")
	if !grouped {
		return ""
	}
	return strings.TrimPrefix(group, "crd.")
}
