package describe

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"synpath/capture/cluster"
	"synpath/diagnose/finding"
	"synpath/diagnose/forward"
	"synpath/diagnose/policy"
	"synpath/internal/phrase"
)

// Policies names policies, each with its kind: "NetworkPolicy default/web and Calico's GlobalNetworkPolicy deny-all".
func Policies(policies ...*cluster.Policy) phrase.Text {
	var names []phrase.Text
	for i, p := range policies {
		owner := map[cluster.PolicyFamily]phrase.Word{cluster.Calico: "Calico's "}[p.Family]
		if i > 0 && p.Kind == policies[i-1].Kind && p.Family == policies[i-1].Family {
			names = append(names, phrase.Value(p.String()))
		} else {
			names = append(names, phrase.F("%s%s %s", owner, phrase.Word(p.Kind), p.String()))
		}
	}
	return List(names)
}

// Labels writes labels as kubectl does.
func Labels(labels map[string]string) string {
	var pairs []string
	for _, key := range slices.Sorted(maps.Keys(labels)) {
		pairs = append(pairs, key+"="+labels[key])
	}
	return strings.Join(pairs, ",")
}

// Guarded names the side of the pod that a policy guards: "ingress to pod default/web".
func Guarded(direction cluster.Direction, pod phrase.Text) phrase.Text {
	if direction == cluster.Egress {
		return phrase.F("egress from %s", pod)
	}
	return phrase.F("ingress to %s", pod)
}

// PolicyReason says in one clause why the policies do not admit the flow.
func PolicyReason(t *forward.Trace, check *forward.PolicyCheck) phrase.Text {
	direction, miss := phrase.Word(check.Direction.String()), check.Nearest
	switch overruling := check.Overruling(t.Cluster); {
	case len(overruling) > 0 && (check.AdmittedBy != nil || len(check.Isolating) == 0):
		return phrase.F("%s can deny this traffic", Policies(overruling...))
	case check.AdmittedBy != nil || len(check.Isolating) == 0:
		return phrase.F("it is selected by %s", Policies(check.Others...))
	case check.IsDNS() && check.Direction == cluster.Egress && (miss == nil || miss.Port || len(miss.Rule.Ports) == 0):
		return phrase.F("no rule of %s admits DNS", Policies(check.Isolating...))
	case miss == nil:
		return phrase.F("it is selected by %s, with no %s rule at all", Policies(check.Isolating...), direction)
	case miss.Peer != policy.PeerMatches:
		return phrase.F("the nearest rule, in %s, %s", Policies(miss.Policy), peerMiss(t, check))
	}
	return phrase.F("the nearest rule, in %s, %s", Policies(miss.Policy), portMiss(t, check))
}

// PolicyMiss adds the evidence that goes with PolicyReason.
func PolicyMiss(f *finding.Finding, t *forward.Trace, check *forward.PolicyCheck) {
	if miss := check.Nearest; miss != nil && miss.Port {
		if miss.Peer != policy.PeerMatches && !check.IsDNS() {
			f.AddEvidence("That rule also %s.", portMiss(t, check))
		}
		isServicePort := func(port cluster.PolicyPort) bool { return port.Port.Number == t.Dst.Port }
		if t.Dst.Port != check.Flow.Port && slices.ContainsFunc(miss.Rule.Ports, isServicePort) {
			f.AddEvidence("%d is the Service's port. A policy sees the packet after DNAT, so it must give the pod's port, %d.",
				t.Dst.Port, check.Flow.Port)
		}
	}
	if unused := check.Unused(t.Cluster); unused != nil {
		f.AddEvidence("%s would admit it, but its podSelector %s matches no pod. This pod has %s.",
			Policies(unused), policy.SelectorText(unused.Pods), cmp.Or(Labels(check.Pod.Labels), "no such label"))
	}
	f.AddEvidence("For %s, pod %s is selected by %s. Only what a rule there admits may pass.",
		phrase.Word(check.Direction.String()), check.Pod.String(), Policies(slices.Concat(check.Isolating, check.Others)...))
}

func peerMiss(t *forward.Trace, check *forward.PolicyCheck) phrase.Text {
	miss, peer := check.Nearest, IP(t.Network, check.PeerAddr())
	has := phrase.F("has no such label")
	if miss.Has != "" {
		has = phrase.F("has %s", miss.Has)
	}
	switch miss.Peer {
	case policy.WrongLabel:
		return phrase.F("admits pods with %s, and pod %s %s", miss.Want, check.Peer.String(), has)
	case policy.WrongNamespace:
		return phrase.F("has no namespaceSelector, so it admits only pods in %s, and pod %s is in another namespace",
			miss.Policy.Namespace, check.Peer.String())
	case policy.WrongNamespaceLabel:
		return phrase.F("admits namespaces with %s, and the namespace %s %s", miss.Want, check.Peer.Namespace, has)
	case policy.Excepted:
		return phrase.F("leaves %s out of its ipBlock, and that holds %s", miss.Want, peer)
	case policy.OutsideBlock:
		return phrase.F("admits the ipBlock %s, which does not hold %s", miss.Want, peer)
	case policy.NotAPod:
		return phrase.F("admits only pods, and %s is not a pod's address", peer)
	}
	return phrase.F("depends on labels that could not be read")
}

func portMiss(t *forward.Trace, check *forward.PolicyCheck) phrase.Text {
	var ports []phrase.Text
	for _, p := range check.Nearest.Rule.Ports {
		proto := phrase.Word(strings.ToLower(cmp.Or(p.Protocol, "TCP")))
		switch {
		case p.Port == cluster.PortRef{}:
			ports = append(ports, phrase.F("all %s ports", proto))
		case p.Port.Name != "":
			ports = append(ports, phrase.F("the %s port named %s", proto, p.Port.Name))
		case p.EndPort > p.Port.Number:
			ports = append(ports, phrase.F("%d-%d/%s", p.Port.Number, p.EndPort, proto))
		default:
			ports = append(ports, phrase.F("%d/%s", p.Port.Number, proto))
		}
	}
	return phrase.F("admits only %s, and the packet is for %s", List(ports), Port(check.Flow.Port, t.Proto))
}
