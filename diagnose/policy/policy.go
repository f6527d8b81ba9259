// Package policy decides what a cluster's network policies say of a flow, and why. It evaluates NetworkPolicies as the
// Kubernetes API defines them. Of the plug-ins' own policies and the admin policies, it knows which select a pod and
// whether they could decide the flow.
package policy

import (
	"net/netip"
	"slices"

	"synpath/capture/cluster"
	"synpath/capture/host"
)

// Flow is a request as the enforcer sees it: after DNAT, and for ingress, after any SNAT on an earlier node.
type Flow struct {
	Src, Dst netip.Addr
	Proto    uint8
	Port     uint16
}

// Result is what the policies say of a flow.
type Result int

// The results.
const (
	Allowed Result = iota
	Denied
	// Undefined means that no rule admits the flow, but the API leaves such a flow to the plug-in: ICMP, a pod's
	// traffic to its own node, or to itself.
	Undefined
	// Unknown means that the answer depends on something that was not read.
	Unknown
)

func (r Result) String() string { return [...]string{"allowed", "denied", "undefined", "unknown"}[r] }

// Verdict is the answer for one direction of one flow.
type Verdict struct {
	Flow      Flow
	Direction cluster.Direction
	// Pod is the pod that the policies guard: the client for egress, the server for ingress. Peer is the other end.
	// Either is nil if its address is no pod's.
	Pod, Peer *cluster.Pod
	// Result is that of the NetworkPolicies alone.
	Result Result
	// Isolating are the NetworkPolicies that select Pod for this direction.
	Isolating []*cluster.Policy
	// AdmittedBy is one of them with a rule for the flow, or nil.
	AdmittedBy *cluster.Policy
	// OnlyByBlock means that nothing but an ipBlock admits a peer that is a pod. Cilium does not honour that.
	OnlyByBlock bool
	// Nearest is the rule that comes closest to admitting the flow. It is nil if one admits it, or if there is no rule.
	Nearest *Miss
	// Others are the policies of other families that select Pod for this direction.
	Others []*cluster.Policy
}

// Check evaluates one direction of a flow. The state may be nil.
func Check(state *cluster.State, direction cluster.Direction, flow Flow) *Verdict {
	v := &Verdict{Flow: flow, Direction: direction, Pod: state.PodAt(flow.Dst), Peer: state.PodAt(flow.Src)}
	if direction == cluster.Egress {
		v.Pod, v.Peer = v.Peer, v.Pod
	}
	if v.Pod != nil {
		v.evaluate(state, state.PoliciesThatMaySelect(v.Pod))
	}
	return v
}

func (v *Verdict) evaluate(state *cluster.State, policies []*cluster.Policy) {
	for _, p := range policies {
		switch {
		case !p.Covers[v.Direction] || !selects(state, p, v.Pod):
		case p.Family == cluster.Standard:
			v.Isolating = append(v.Isolating, p)
		default:
			v.Others = append(v.Others, p)
		}
	}
	if !state.PoliciesKnown {
		v.Result = Unknown
	}
	if len(v.Isolating) == 0 {
		return
	}
	uncertain := v.matchRules(state)
	_, hasPorts := protocolNames[v.Flow.Proto]
	ownNode := v.peerIsOwnNode(state)
	switch {
	case v.AdmittedBy != nil, ownNode && v.Direction == cluster.Ingress:
		v.Result, v.Nearest = Allowed, nil
	case uncertain:
		v.Result = Unknown
	case !hasPorts || ownNode || v.Peer == v.Pod:
		v.Result = Undefined
	default:
		v.Result = Denied
	}
}

// matchRules sets AdmittedBy and Nearest. It reports whether a rule might match by something that was not read.
func (v *Verdict) matchRules(state *cluster.State) (uncertain bool) {
	for _, p := range v.Isolating {
		for _, rule := range p.Rules[v.Direction] {
			miss := v.match(state, p, rule)
			switch {
			case miss.distance() == 0:
				v.AdmittedBy, v.OnlyByBlock = p, miss.byBlock && v.Peer != nil
				if !v.OnlyByBlock {
					return false
				}
			case v.Nearest == nil || miss.distance() < v.Nearest.distance():
				v.Nearest = &miss
			}
			uncertain = uncertain || miss.Peer == UnreadPeer && !miss.Port
		}
	}
	return uncertain
}

// PeerAddr is the address of the end that the rules describe.
func (v *Verdict) PeerAddr() netip.Addr {
	return [...]netip.Addr{cluster.Ingress: v.Flow.Src, cluster.Egress: v.Flow.Dst}[v.Direction]
}

// peerIsOwnNode also counts the node's address on its pod bridge, which is the first in its podCIDR.
func (v *Verdict) peerIsOwnNode(state *cluster.State) bool {
	node, addr := state.Node(v.Pod.Node), v.PeerAddr()
	isBridge := func(prefix netip.Prefix) bool { return prefix.Addr().Next() == addr }
	return node != nil && v.Peer == nil && (slices.Contains(node.Addrs, addr) || slices.ContainsFunc(node.PodCIDRs, isBridge))
}

// Overruling returns the other policies that could deny the flow whatever a NetworkPolicy says.
func (v *Verdict) Overruling(state *cluster.State) []*cluster.Policy {
	return slices.DeleteFunc(v.othersWithRule(state, true), func(p *cluster.Policy) bool { return !p.Overrules })
}

// MayBeAdmitted reports whether a policy of another family could admit a flow that the NetworkPolicies deny.
func (v *Verdict) MayBeAdmitted(state *cluster.State) bool {
	return len(v.othersWithRule(state, false)) > 0
}

func (v *Verdict) othersWithRule(state *cluster.State, deny bool) []*cluster.Policy {
	return slices.DeleteFunc(slices.Clone(v.Others), func(p *cluster.Policy) bool {
		return !slices.ContainsFunc(p.Rules[v.Direction], func(rule cluster.PolicyRule) bool {
			return rule.Deny == deny && v.match(state, p, rule).distance() == 0
		})
	})
}

// Unused returns a NetworkPolicy that would admit the flow, but selects no pod at all. It returns nil if there is none.
func (v *Verdict) Unused(state *cluster.State) *cluster.Policy {
	for _, p := range state.PoliciesFor(v.Pod.Namespace) {
		admits := func(rule cluster.PolicyRule) bool { return v.match(state, p, rule).distance() == 0 }
		if p.Family != cluster.Standard || !slices.ContainsFunc(p.Rules[v.Direction], admits) {
			continue
		}
		isSelected := func(pod *cluster.Pod) bool { return selects(state, p, pod) }
		if !slices.ContainsFunc(state.PodsThatMayMatch(p.Namespace, &p.Pods), isSelected) {
			return p
		}
	}
	return nil
}

// protocolNames has the protocols that a NetworkPolicy governs.
var protocolNames = map[uint8]string{
	host.ProtoNumber("tcp"): "TCP", host.ProtoNumber("udp"): "UDP", host.ProtoNumber("sctp"): "SCTP",
}
