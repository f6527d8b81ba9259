package cluster

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// policySpec has the fields of the policies of all families.
type policySpec struct {
	Ingress []ruleSpec `json:"ingress,omitzero"`
	Egress  []ruleSpec `json:"egress,omitzero"`
	// NetworkPolicy
	PodSelector *Selector `json:"podSelector,omitempty"`
	PolicyTypes []string  `json:"policyTypes,omitempty"`
	// Calico. Its pod selector is in spec.
	NamespaceSelector string   `json:"namespaceSelector,omitempty"`
	Types             []string `json:"types,omitempty"`
	Order             *float64 `json:"order,omitempty"`
	Tier              string   `json:"tier,omitempty"` // ClusterNetworkPolicy has one too
	// Cilium
	EndpointSelector *Selector  `json:"endpointSelector,omitempty"`
	IngressDeny      []struct{} `json:"ingressDeny,omitempty"`
	EgressDeny       []struct{} `json:"egressDeny,omitempty"`
	// The admin policies
	Subject struct {
		Namespaces *Selector `json:"namespaces,omitempty"`
		Pods       *Peer     `json:"pods,omitempty"`
	} `json:"subject,omitzero"`
}

type ruleSpec struct {
	From   []Peer       `json:"from,omitempty"`
	To     []Peer       `json:"to,omitempty"`
	Ports  []PolicyPort `json:"ports,omitempty"`
	Action string       `json:"action,omitempty"`
	// Calico
	Protocol    any          `json:"protocol,omitempty"` // a name or a number
	Source      calicoEntity `json:"source,omitzero"`
	Destination calicoEntity `json:"destination,omitzero"`
}

type calicoEntity struct {
	Nets  []string  `json:"nets,omitempty"`
	Ports []PortRef `json:"ports,omitempty"` // A range is a name such as "80:90".
}

// policyKinds are the kinds of all families. NetworkPolicy is in two.
var policyKinds = []string{
	"NetworkPolicy", "GlobalNetworkPolicy", "CiliumNetworkPolicy", "CiliumClusterwideNetworkPolicy",
	"AdminNetworkPolicy", "BaselineAdminNetworkPolicy", "ClusterNetworkPolicy",
}

// policies returns the policies in an object. One of Cilium's can hold several.
func (o *object) policies() (all []Policy) {
	p := Policy{Kind: o.Kind, Namespace: o.Metadata.Namespace, Name: o.Metadata.Name}
	switch o.group() {
	case "networking.k8s.io", "":
		return []Policy{o.Spec.standardPolicy(p)}
	case calicoGroup:
		if !strings.HasPrefix(p.Name, "knp.default.") { // Calico's own view of a Standard policy
			return []Policy{o.Spec.calicoPolicy(p)}
		}
	case "policy.networking.k8s.io":
		return []Policy{o.Spec.adminPolicy(p)}
	case "cilium.io":
		for _, spec := range append([]policySpec{o.Spec.policySpec}, o.Specs...) {
			if spec.EndpointSelector != nil { // The others are for nodes.
				all = append(all, spec.ciliumPolicy(p))
			}
		}
	}
	return all
}

func (s *policySpec) rules() [2][]ruleSpec { return [2][]ruleSpec{s.Ingress, s.Egress} }

func covered(types []string) [2]bool {
	return [2]bool{slices.Contains(types, "Ingress"), slices.Contains(types, "Egress")}
}

func (s *policySpec) standardPolicy(p Policy) Policy {
	p.Pods, p.Covers = *cmp.Or(s.PodSelector, &Selector{}), covered(s.PolicyTypes)
	if len(s.PolicyTypes) == 0 { // the API server's default
		p.Covers = [2]bool{true, len(s.Egress) > 0}
	}
	for direction, rules := range s.rules() {
		for _, rule := range rules {
			p.Rules[direction] = append(p.Rules[direction], PolicyRule{Peers: append(rule.From, rule.To...), Ports: rule.Ports})
		}
	}
	return p
}

// standardOrder is the place that Calico gives to Standard policies, in its default tier.
const standardOrder = 1000

func (s *spec) calicoPolicy(p Policy) Policy {
	p.Family, p.Covers = Calico, covered(s.Types)
	p.PodExpression, _ = s.Selector.(string)
	p.NamespaceExpression = s.NamespaceSelector
	if len(s.Types) == 0 {
		p.Covers = [2]bool{len(s.Ingress) > 0 || len(s.Egress) == 0, len(s.Egress) > 0}
	}
	ownTier := cmp.Or(s.Tier, "default") != "default"
	p.Overrules = ownTier || s.Order != nil && *s.Order <= standardOrder
	for direction, rules := range s.rules() {
		for _, rule := range rules {
			if rule.Action != "Log" {
				p.Rules[direction] = append(p.Rules[direction], rule.calicoRule(Direction(direction)))
			}
		}
		if ownTier { // A tier drops what none of its policies allows or passes on.
			p.Rules[direction] = append(p.Rules[direction], PolicyRule{Deny: true})
		}
	}
	return p
}

func (r *ruleSpec) calicoRule(direction Direction) PolicyRule {
	rule := PolicyRule{Deny: r.Action == "Deny"}
	for _, cidr := range [...]calicoEntity{Ingress: r.Source, Egress: r.Destination}[direction].Nets {
		rule.Peers = append(rule.Peers, Peer{Block: &IPBlock{CIDR: cidr}})
	}
	protocol, named := r.Protocol.(string)
	if !named {
		return rule
	}
	for _, ref := range r.Destination.Ports {
		port := PolicyPort{Protocol: protocol, Port: ref}
		if _, err := fmt.Sscanf(ref.Name, "%d:%d", &port.Port.Number, &port.EndPort); err == nil || port.Port.Number != 0 {
			port.Port.Name = ""
		}
		rule.Ports = append(rule.Ports, port)
	}
	if rule.Ports == nil {
		rule.Ports = []PolicyPort{{Protocol: protocol}}
	}
	return rule
}

func (s *policySpec) ciliumPolicy(p Policy) Policy {
	p.Family, p.Pods, p.Overrules = Cilium, *s.EndpointSelector, true
	denies := [2]bool{len(s.IngressDeny) > 0, len(s.EgressDeny) > 0}
	for direction, rules := range s.rules() {
		if p.Covers[direction] = len(rules) > 0 || denies[direction]; len(rules) > 0 {
			p.Rules[direction] = []PolicyRule{{}}
		}
		if denies[direction] {
			p.Rules[direction] = append(p.Rules[direction], PolicyRule{Deny: true})
		}
	}
	return p
}

func (s *policySpec) adminPolicy(p Policy) Policy {
	p.Family, p.Overrules = Admin, p.Kind != "BaselineAdminNetworkPolicy" && s.Tier != "Baseline"
	subject := cmp.Or(s.Subject.Pods, &Peer{Namespaces: s.Subject.Namespaces})
	p.Pods, p.Namespaces = *cmp.Or(subject.Pods, &Selector{}), *cmp.Or(subject.Namespaces, &Selector{})
	for direction, rules := range s.rules() {
		for _, rule := range rules {
			if p.Covers[direction] = true; rule.Action != "Pass" {
				p.Rules[direction] = append(p.Rules[direction], PolicyRule{Deny: rule.Action == "Deny"})
			}
		}
	}
	return p
}
