package policy

import (
	"net/netip"
	"slices"

	"synpath/capture/cluster"
	"synpath/capture/packet"
	"synpath/internal/netfacts"
)

// MistakeKind is a kind of Mistake.
type MistakeKind int

// The kinds.
const (
	NoDNS         MistakeKind = iota // egress rules admit something, and none admits DNS
	ServicePort                      // an ingress rule has a Service's port, and none has the pod's
	MistypedLabel                    // a selector matches no pod, and Want is a slip of the hand for Has
)

// Mistake is something in a NetworkPolicy that its author hardly meant. Pod is one that it affects.
type Mistake struct {
	Kind      MistakeKind
	Policy    *cluster.Policy
	Pod       *cluster.Pod
	Want, Has string
	Service   *cluster.Service
	Port      cluster.ServicePort
	Target    uint16
}

// Mistakes examines the NetworkPolicies with no flow at hand. The state may be nil.
func Mistakes(state *cluster.State) (all []Mistake) {
	if state == nil || !state.PodLabelsKnown {
		return nil
	}
	for i := range state.Policies {
		if p := &state.Policies[i]; p.Family == cluster.Standard {
			all = slices.Concat(all, forgetsDNS(state, p), mistypedLabels(state, p))
		}
	}
	for i := range state.Services {
		all = append(all, admitsServicePort(state, &state.Services[i])...)
	}
	return all
}

// firstSelected returns a running pod that a NetworkPolicy selects and that fits, or nil.
func firstSelected(state *cluster.State, p *cluster.Policy, fits func(*cluster.Pod) bool) *cluster.Pod {
	for _, pod := range state.PodsThatMayMatch(p.Namespace, &p.Pods) {
		if len(pod.Addrs) > 0 && !pod.HostNetwork && !pod.Finished() && fits(pod) && selects(state, p, pod) {
			return pod
		}
	}
	return nil
}

// AnyOnNode returns a NetworkPolicy that selects a pod of a node, or nil.
func AnyOnNode(state *cluster.State, node string) *cluster.Policy {
	for i := range state.Pods {
		pod := &state.Pods[i]
		if pod.Node != node || pod.HostNetwork || pod.Finished() {
			continue
		}
		for _, p := range state.PoliciesThatMaySelect(pod) {
			if p.Family == cluster.Standard && selects(state, p, pod) {
				return p
			}
		}
	}
	return nil
}

// opensPort reports whether a rule of the isolating policies has the flow's port, for whichever peer.
func (v *Verdict) opensPort(state *cluster.State) *cluster.Policy {
	for _, p := range v.Isolating {
		if slices.ContainsFunc(p.Rules[v.Direction],
			func(rule cluster.PolicyRule) bool { return !v.match(state, p, rule).Port }) {
			return p
		}
	}
	return nil
}

func forgetsDNS(state *cluster.State, p *cluster.Policy) []Mistake {
	dns := state.DNSService()
	if dns == nil || len(dns.Endpoints) == 0 || !p.Covers[cluster.Egress] || len(p.Rules[cluster.Egress]) == 0 {
		return nil
	}
	pod := firstSelected(state, p, func(pod *cluster.Pod) bool { return pod.DNSPolicy != "None" && pod.DNSPolicy != "Default" })
	if pod == nil {
		return nil
	}
	// A rule with port 53 for another peer may be meant for a DNS cache on the node.
	hasDNSPort := func(rule cluster.PolicyRule) bool {
		return slices.ContainsFunc(rule.Ports, func(port cluster.PolicyPort) bool { return port.Port.Number == netfacts.DNSPort })
	}
	v := Check(state, cluster.Egress, Flow{pod.Addrs[0], dns.Endpoints[0].Addr.Addr(), packet.ProtoUDP, netfacts.DNSPort})
	mentionsDNS := func(p *cluster.Policy) bool { return slices.ContainsFunc(p.Rules[cluster.Egress], hasDNSPort) }
	if v.Result != Denied || len(v.Others) > 0 || state.OtherPoliciesUnread || slices.ContainsFunc(v.Isolating, mentionsDNS) {
		return nil
	}
	return []Mistake{{Kind: NoDNS, Policy: p, Pod: pod}}
}

func admitsServicePort(state *cluster.State, service *cluster.Service) (all []Mistake) {
	for _, port := range service.Ports {
		i := slices.IndexFunc(service.Endpoints, func(e cluster.Endpoint) bool { return e.PortName == port.Name })
		if i < 0 || service.Endpoints[i].Addr.Port() == port.Port {
			continue
		}
		target := service.Endpoints[i].Addr
		v := Check(state, cluster.Ingress, Flow{netip.Addr{}, target.Addr(), port.Proto, target.Port()})
		if len(v.Isolating) == 0 || len(v.Others) > 0 || v.opensPort(state) != nil {
			continue
		}
		declared := slices.ContainsFunc(v.Pod.Ports, func(p cluster.PodPort) bool { return p.Number == port.Port })
		if v.Flow.Port = port.Port; !declared && v.opensPort(state) != nil {
			all = append(all, Mistake{
				Kind: ServicePort, Policy: v.opensPort(state), Pod: v.Pod, Service: service, Port: port, Target: target.Port(),
			})
		}
	}
	return all
}

// mistypedLabels looks at the selectors for pods of the policy's own namespace.
func mistypedLabels(state *cluster.State, p *cluster.Policy) []Mistake {
	selectors := []*cluster.Selector{&p.Pods}
	for _, rule := range slices.Concat(p.Rules[:]...) {
		for _, peer := range rule.Peers {
			if peer.Pods != nil && peer.Namespaces == nil {
				selectors = append(selectors, peer.Pods)
			}
		}
	}
	for _, selector := range selectors {
		if pod, want, has := NearestPod(state, p.Namespace, selector.MatchLabels); pod != nil && IsTypo(want, has) {
			return []Mistake{{Kind: MistypedLabel, Policy: p, Pod: pod, Want: want, Has: has}}
		}
	}
	return nil
}
