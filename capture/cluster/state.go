// Package cluster reads what synpath needs to know of a Kubernetes cluster.
package cluster

import (
	"net/netip"
	"slices"
	"sync"
)

// File is the name of a saved folder's cluster state.
const File = "cluster.json"

// State is a cluster's nodes, pods, Services, policies and address ranges. Any part may be missing. A State must not
// change once a method has been called on it.
type State struct {
	Nodes    []Node
	Pods     []Pod
	Services []Service
	Ranges   []Range
	// DNSDomain is "" if it was not learnt.
	DNSDomain string
	// Namespaces has each namespace's labels.
	Namespaces map[string]map[string]string
	Policies   []Policy
	// PodLabelsKnown is false for a file from a release that saved none.
	PodLabelsKnown bool
	// PoliciesKnown means that the Standard policies were read, so that having none means something.
	PoliciesKnown bool
	// OtherPoliciesUnread means that the cluster may have policies of the other families that are not in Policies.
	OtherPoliciesUnread bool
	// Unread names the resources that the server refused, or did not send in time.
	Unread []string
	// DefaultNamespace is that of kubectl's context, or "".
	DefaultNamespace string

	indexOnce  sync.Once
	index      index
	labelsOnce sync.Once
	labels     labelIndex
}

// Node is a cluster's machine.
type Node struct {
	Name     string
	Hostname string
	Addrs    []netip.Addr // internal ones first
	PodCIDRs []netip.Prefix
	// CIDRNotAvailable means that an event says that the controller had no range left to give it.
	CIDRNotAvailable bool
	ControlPlane     bool
	KubeletPort      uint16 // 0 if unknown
	NotReady         bool
	// TunnelAddr is the address that flannel or Calico announces for the node, if any.
	TunnelAddr netip.Addr
}

// Pod is a pod.
type Pod struct {
	Namespace, Name string
	Node            string       // "" until it is scheduled
	Addrs           []netip.Addr // the node's, if HostNetwork
	HostNetwork     bool
	Phase           string // "Pending", "Running", "Succeeded", "Failed" or "Unknown"
	// Waiting is the reason why it has not started, such as "ContainerCreating" or "Unschedulable".
	Waiting   string
	DNSPolicy string
	DNSConfig DNS
	Labels    map[string]string
	Ports     []PodPort
	// Owner is its controller, as kubectl names it: "deployment/web", "daemonset/kube-proxy". It may be "".
	Owner                 string
	NotReady, Terminating bool
}

// PodPort is a port that one of a pod's containers declares.
type PodPort struct {
	Name   string
	Proto  uint8
	Number uint16
}

func (p *Pod) String() string { return p.Namespace + "/" + p.Name }

// Finished reports whether the pod has ended, so that another may have its address.
func (p *Pod) Finished() bool { return p.Phase == "Succeeded" || p.Phase == "Failed" }

// DNS is the content of a resolv.conf.
type DNS struct {
	Nameservers, Searches []string
	Options               []string // as in "ndots:5"
}

// Service is a Service with its endpoints.
type Service struct {
	Namespace, Name                string
	Type                           string // "ClusterIP", "NodePort", "LoadBalancer" or "ExternalName"
	ClusterIPs, ExternalIPs, LBIPs []netip.Addr
	Ports                          []ServicePort
	// ExternalLocal and InternalLocal mean that externalTrafficPolicy or internalTrafficPolicy is Local.
	ExternalLocal, InternalLocal bool
	Selector                     map[string]string
	Endpoints                    []Endpoint
	// EndpointsKnown is false if endpoints were not saved, so that having none means nothing.
	EndpointsKnown bool
	// Portless has the endpoints that are listed with no port, since the pod lacks every port that the Service names.
	Portless []Endpoint
	// LBIsProxy means that its ipMode is Proxy, so that kube-proxy leaves LBIPs to the load balancer.
	LBIsProxy bool
	// ProxyProtocol means that an annotation has the load balancer send a PROXY header.
	ProxyProtocol bool
	// OtherProxy means that a label tells kube-proxy to ignore it.
	OtherProxy bool
}

func (s *Service) String() string { return s.Namespace + "/" + s.Name }

// ServicePort is a port of a Service.
type ServicePort struct {
	Name           string
	Proto          uint8
	Port, NodePort uint16
	Target         PortRef // zero if it was not saved
}

// Endpoint is one backend of one of a Service's ports.
type Endpoint struct {
	Addr     netip.AddrPort
	PortName string
	Node     string
	Pod      string // its name, in the Service's namespace
	Ready    bool
	// Draining means that it is terminating and still serves: kube-proxy uses it when no endpoint is ready.
	Draining bool
}

// WithPolicy returns a copy of the state that has one more policy. It shares the nodes, pods and Services.
func (s *State) WithPolicy(p *Policy) *State {
	return &State{
		Nodes: s.Nodes, Pods: s.Pods, Services: s.Services, Ranges: s.Ranges, Namespaces: s.Namespaces,
		Policies: append(slices.Clip(s.Policies), *p), DNSDomain: s.DNSDomain, DefaultNamespace: s.DefaultNamespace,
		PodLabelsKnown: s.PodLabelsKnown, PoliciesKnown: s.PoliciesKnown, OtherPoliciesUnread: s.OtherPoliciesUnread,
		Unread: s.Unread,
	}
}
