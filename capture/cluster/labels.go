package cluster

import (
	"maps"
	"slices"
	"strings"
)

// Labels that Kubernetes sets or reads.
const (
	NamespaceNameLabel = "kubernetes.io/metadata.name"
	serviceNameLabel   = "kubernetes.io/service-name"
	proxyNameLabel     = "service.kubernetes.io/service-proxy-name"
)

var controlPlaneLabels = []string{"node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master"}

// appLabels are the labels that usually say which program a pod runs.
var appLabels = []string{
	"app", "k8s-app", "name", "run", "component",
	"app.kubernetes.io/name", "app.kubernetes.io/instance", "app.kubernetes.io/component",
}

// isGenerated reports whether a controller sets a label, so that it differs between a program's pods or versions.
func isGenerated(key string) bool {
	endings := []string{"-hash", "-generation", "-uid", "-index", "/pod-name"}
	return slices.ContainsFunc(endings, func(ending string) bool { return strings.HasSuffix(key, ending) })
}

// AppLabels returns the labels by which a selector should choose this pod and its replicas. It may be empty.
func (p *Pod) AppLabels() map[string]string {
	labels := map[string]string{}
	for _, key := range appLabels {
		if value, has := p.Labels[key]; has {
			labels[key] = value
		}
	}
	if len(labels) == 0 {
		maps.Copy(labels, p.Labels)
		maps.DeleteFunc(labels, func(key, _ string) bool { return isGenerated(key) })
	}
	return labels
}

// dropUnusedLabels keeps the labels that a Service or a policy selects on, and those that a new policy would. The others
// are the user's own business, and stay out of the saved file.
func dropUnusedLabels(objects []*object) {
	selected := selectedKeys(objects)
	for _, o := range objects {
		maps.DeleteFunc(o.Metadata.Labels, func(key, _ string) bool {
			if o.Kind == "Pod" || o.Kind == "Namespace" {
				return !selected[key] && !slices.Contains(appLabels, key)
			}
			return key != serviceNameLabel && key != proxyNameLabel && !slices.Contains(controlPlaneLabels, key)
		})
	}
}

func selectedKeys(objects []*object) map[string]bool {
	keys := map[string]bool{}
	addKey := func(key string) {
		_, key = PlainLabel(key)
		keys[key] = true
	}
	add := func(selectors ...*Selector) {
		for _, selector := range selectors {
			if selector == nil {
				continue
			}
			for key := range selector.MatchLabels {
				addKey(key)
			}
			for _, requirement := range selector.MatchExpressions {
				addKey(requirement.Key)
			}
		}
	}
	isSyntax := func(r rune) bool { return strings.ContainsRune(" \t\n(){}!=&|,", r) }
	for _, o := range objects {
		if o.Kind == "Service" {
			add(&Selector{MatchLabels: o.service().Selector})
		}
		if !slices.Contains(policyKinds, o.Kind) {
			continue
		}
		for _, policy := range o.policies() {
			add(&policy.Pods, &policy.Namespaces)
			for word := range strings.FieldsFuncSeq(policy.PodExpression+" "+policy.NamespaceExpression, isSyntax) {
				addKey(word)
			}
			for _, rule := range slices.Concat(policy.Rules[:]...) {
				for _, peer := range rule.Peers {
					add(peer.Pods, peer.Namespaces)
				}
			}
		}
	}
	return keys
}

// PlainLabel takes Cilium's and Calico's prefixes off a key, and reports whether it is a label of the pod's namespace.
func PlainLabel(key string) (ofNamespace bool, plain string) {
	key = key[strings.IndexByte(key, ':')+1:] // a source, such as k8s:
	switch key {
	case "io.kubernetes.pod.namespace", "projectcalico.org/namespace", "projectcalico.org/name":
		return true, NamespaceNameLabel
	}
	for _, prefix := range []string{"io.cilium.k8s.namespace.labels.", "pcns."} {
		if plain, found := strings.CutPrefix(key, prefix); found {
			return true, plain
		}
	}
	return false, key
}
