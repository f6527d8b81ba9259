package cluster

import (
	"cmp"
	"encoding/json"
	"strconv"
	"strings"
)

// Direction is the side of a pod that a policy guards.
type Direction int

// The directions.
const (
	Ingress Direction = iota
	Egress
)

func (d Direction) String() string { return [...]string{"ingress", "egress"}[d] }

// PolicyFamily says whose kind of policy an object is.
type PolicyFamily int

// The families. Only Standard policies are read in full.
const (
	Standard PolicyFamily = iota // a NetworkPolicy of networking.k8s.io
	Calico
	Cilium
	Admin // the cluster-wide policies of policy.networking.k8s.io
)

// Policy is a network policy of any family.
type Policy struct {
	Family          PolicyFamily
	Kind            string
	Namespace, Name string // A cluster-wide policy has no namespace.
	// Pods and Namespaces choose the pods that it applies to. Calico has expressions in their place.
	Pods, Namespaces                   Selector
	PodExpression, NamespaceExpression string
	// Covers and Rules are indexed by Direction.
	Covers [2]bool
	Rules  [2][]PolicyRule
	// Overrules means that its Deny rules win over a Standard policy.
	Overrules bool
}

func (p *Policy) String() string { return strings.TrimPrefix(p.Namespace+"/"+p.Name, "/") }

// PolicyRule matches a packet if any peer and any port does. An empty list matches everything. Outside the Standard
// family, the conditions that are not read are left out, so the real rule may match less.
type PolicyRule struct {
	Peers []Peer
	Ports []PolicyPort
	Deny  bool
}

// Selector is a label selector. The zero value matches everything.
type Selector struct {
	MatchLabels      map[string]string `json:"matchLabels,omitempty"`
	MatchExpressions []Requirement     `json:"matchExpressions,omitempty"`
}

// Requirement is one of a selector's expressions.
type Requirement struct {
	Key      string   `json:"key"`
	Operator string   `json:"operator"` // In, NotIn, Exists or DoesNotExist
	Values   []string `json:"values,omitempty"`
}

// Peer is the other end of a flow, as a rule describes it.
type Peer struct {
	Pods       *Selector `json:"podSelector,omitempty"`
	Namespaces *Selector `json:"namespaceSelector,omitempty"`
	Block      *IPBlock  `json:"ipBlock,omitempty"`
}

// IPBlock is a range of addresses, less some parts.
type IPBlock struct {
	CIDR   string   `json:"cidr"`
	Except []string `json:"except,omitempty"`
}

// PolicyPort is a port, a range of ports, or with no Port, a whole protocol.
type PolicyPort struct {
	Protocol string  `json:"protocol,omitempty"` // "" is TCP
	Port     PortRef `json:"port,omitzero"`
	EndPort  uint16  `json:"endPort,omitempty"`
}

// PortRef is a port's number, or its name in a pod. The zero value is no port.
type PortRef struct {
	Number uint16
	Name   string
}

func (r PortRef) String() string { return cmp.Or(r.Name, strconv.Itoa(int(r.Number))) }

// MarshalJSON writes a number or a string, as the API does.
func (r PortRef) MarshalJSON() ([]byte, error) {
	if r.Name != "" {
		return json.Marshal(r.Name)
	}
	return json.Marshal(r.Number)
}

// UnmarshalJSON reads a number or a string.
func (r *PortRef) UnmarshalJSON(data []byte) error {
	if data[0] == '"' {
		return json.Unmarshal(data, &r.Name)
	}
	return json.Unmarshal(data, &r.Number)
}
