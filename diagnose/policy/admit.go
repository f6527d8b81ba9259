package policy

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"synpath/capture/cluster"
	"synpath/internal/netfacts"
)

// Admitting returns the smallest NetworkPolicy that admits a flow which the NetworkPolicies deny. It returns nil if a
// policy of another family could overrule it, or if the pods have no labels to name them by.
func (v *Verdict) Admitting(state *cluster.State) *cluster.Policy {
	if v.Result == Allowed || len(v.Isolating) == 0 || len(v.Overruling(state)) > 0 || state.OtherPoliciesUnread {
		return nil
	}
	peer, ok := v.smallestPeer()
	own := v.Pod.AppLabels()
	if _, hasPorts := protocolNames[v.Flow.Proto]; !ok || !hasPorts || len(own) == 0 {
		return nil
	}
	p := &cluster.Policy{Kind: "NetworkPolicy", Namespace: v.Pod.Namespace, Name: v.freeName(state)}
	// A policy isolates each pod that it selects. So this one selects only pods that another has isolated already.
	isolated := v.Isolating[0].Pods
	maps.Copy(own, isolated.MatchLabels)
	p.Pods = cluster.Selector{MatchLabels: own, MatchExpressions: isolated.MatchExpressions}
	p.Covers[v.Direction] = true
	p.Rules[v.Direction] = []cluster.PolicyRule{{Peers: []cluster.Peer{peer}, Ports: v.smallestPorts()}}

	again := &Verdict{Flow: v.Flow, Direction: v.Direction, Pod: v.Pod, Peer: v.Peer}
	if again.evaluate(state, []*cluster.Policy{p}); again.AdmittedBy == nil {
		return nil
	}
	return p
}

func (v *Verdict) smallestPeer() (peer cluster.Peer, ok bool) {
	if v.Peer == nil {
		return cluster.Peer{Block: &cluster.IPBlock{CIDR: netfacts.Single(v.PeerAddr()).String()}}, true
	}
	peer.Pods = &cluster.Selector{MatchLabels: v.Peer.AppLabels()}
	if v.Peer.Namespace != v.Pod.Namespace {
		peer.Namespaces = &cluster.Selector{MatchLabels: map[string]string{cluster.NamespaceNameLabel: v.Peer.Namespace}}
	}
	return peer, len(peer.Pods.MatchLabels) > 0
}

// IsDNS reports whether the flow is a pod's DNS query.
func (v *Verdict) IsDNS() bool { return v.Flow.Port == netfacts.DNSPort }

func (v *Verdict) smallestPorts() []cluster.PolicyPort {
	port := cluster.PortRef{Number: v.Flow.Port}
	if v.IsDNS() { // A resolver asks again by TCP when an answer is too large.
		return []cluster.PolicyPort{{Protocol: "UDP", Port: port}, {Protocol: "TCP", Port: port}}
	}
	return []cluster.PolicyPort{{Protocol: protocolNames[v.Flow.Proto], Port: port}}
}

// freeName returns a name that no policy has, since kubectl apply would replace that policy.
func (v *Verdict) freeName(state *cluster.State) string {
	word := map[cluster.Direction]string{cluster.Ingress: "from", cluster.Egress: "to"}[v.Direction]
	peer := strings.NewReplacer(".", "-", ":", "-").Replace(v.PeerAddr().String())
	if v.Peer != nil {
		peer = programName(v.Peer)
	}
	base := fmt.Sprintf("allow-%s-%s-%s-%d", programName(v.Pod), word, peer, v.Flow.Port)
	name, existing := base, state.PoliciesFor(v.Pod.Namespace)
	for n := 2; slices.ContainsFunc(existing, func(p *cluster.Policy) bool { return p.Name == name }); n++ {
		name = fmt.Sprintf("%s-%d", base, n)
	}
	return name
}

// programName is short enough that two of them fit in an object's name.
func programName(pod *cluster.Pod) string {
	name := pod.Name
	if _, owner, owned := strings.Cut(pod.Owner, "/"); owned && !strings.HasPrefix(pod.Owner, "node/") {
		name = owner
	}
	return strings.ReplaceAll(fmt.Sprintf("%.63s", name), ".", "-")
}

// Manifest writes a NetworkPolicy as one line of JSON, for kubectl apply.
func Manifest(p *cluster.Policy) string {
	spec := map[string]any{"podSelector": p.Pods}
	var types []string
	for direction, name := range []string{cluster.Ingress: "Ingress", cluster.Egress: "Egress"} {
		if !p.Covers[direction] {
			continue
		}
		rules := []map[string]any{}
		for _, rule := range p.Rules[direction] {
			rules = append(rules, map[string]any{[...]string{"from", "to"}[direction]: rule.Peers, "ports": rule.Ports})
		}
		types, spec[strings.ToLower(name)] = append(types, name), rules
	}
	spec["policyTypes"] = types
	text, _ := json.Marshal(map[string]any{ // holds only strings and numbers
		"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy",
		"metadata": map[string]string{"namespace": p.Namespace, "name": p.Name}, "spec": spec,
	})
	return string(text)
}
