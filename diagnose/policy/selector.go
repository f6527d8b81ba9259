package policy

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	"synpath/capture/cluster"
)

var operators = map[string]selection.Operator{
	"In": selection.In, "NotIn": selection.NotIn, "Exists": selection.Exists, "DoesNotExist": selection.DoesNotExist,
	"=": selection.Equals,
}

// requirements lists all of a selector's conditions. The selector may be nil.
func requirements(selector *cluster.Selector) (all []cluster.Requirement) {
	if selector == nil {
		return nil
	}
	for _, key := range slices.Sorted(maps.Keys(selector.MatchLabels)) {
		all = append(all, cluster.Requirement{Key: key, Operator: "=", Values: []string{selector.MatchLabels[key]}})
	}
	return append(all, selector.MatchExpressions...)
}

// compile ignores syntax errors, since the API server has checked the requirement.
func compile(r cluster.Requirement) *labels.Requirement {
	compiled, _ := labels.NewRequirement(r.Key, operators[r.Operator], r.Values)
	return compiled
}

// firstUnmet returns a condition that the labels do not meet, and their own label with its key. Both are "" for a match.
func firstUnmet(selector *cluster.Selector, set labels.Set) (want, has string) {
	for _, r := range requirements(selector) {
		if compiled := compile(r); !compiled.Matches(set) {
			if set.Has(r.Key) {
				has = r.Key + "=" + set[r.Key]
			}
			return compiled.String(), has
		}
	}
	return "", ""
}

// SelectorText writes a selector as kubectl does.
func SelectorText(selector cluster.Selector) string {
	var parts []string
	for _, r := range requirements(&selector) {
		parts = append(parts, compile(r).String())
	}
	return strings.Join(parts, ",")
}

// namespaceLabels has at least the name, which every namespace has as a label.
func namespaceLabels(state *cluster.State, namespace string) (set labels.Set, known bool) {
	saved, known := state.Namespaces[namespace]
	return labels.Merge(saved, labels.Set{cluster.NamespaceNameLabel: namespace}), known
}

func onlyByName(selector *cluster.Selector) bool {
	isOther := func(r cluster.Requirement) bool { return r.Key != cluster.NamespaceNameLabel }
	return !slices.ContainsFunc(requirements(selector), isOther)
}

// selects reports whether a policy applies to a pod of a namespace that it can apply in. For the other families, a
// condition on something that was not read counts as met.
func selects(state *cluster.State, p *cluster.Policy, pod *cluster.Pod) bool {
	if p.Family == cluster.Standard {
		want, _ := firstUnmet(&p.Pods, pod.Labels)
		return want == ""
	}
	namespace, known := namespaceLabels(state, pod.Namespace)
	// meets evaluates a condition on the pod, or on its namespace.
	meets := func(ofNamespace bool) func(cluster.Requirement) truth {
		return func(r cluster.Requirement) truth {
			prefixed, key := cluster.PlainLabel(r.Key)
			set, aboutNamespace := labels.Set(pod.Labels), ofNamespace || prefixed
			if r.Key = key; aboutNamespace {
				set = namespace
			}
			if isPluginLabel(key) || aboutNamespace && !known && key != cluster.NamespaceNameLabel {
				return maybe
			}
			return truthOf(compile(r).Matches(set))
		}
	}
	fails := func(selector *cluster.Selector, ofNamespace bool) bool {
		isUnmet := func(r cluster.Requirement) bool { return meets(ofNamespace)(r) == no }
		return slices.ContainsFunc(requirements(selector), isUnmet)
	}
	return !fails(&p.Pods, false) && !fails(&p.Namespaces, true) &&
		evaluateCalico(p.PodExpression, meets(false)) != no && evaluateCalico(p.NamespaceExpression, meets(true)) != no
}

// isPluginLabel is true of the labels that a plug-in adds for itself, such as the pod's service account.
func isPluginLabel(key string) bool {
	return strings.HasPrefix(key, "io.cilium.") || strings.HasPrefix(key, "projectcalico.org/") || strings.HasPrefix(key, "pcsa.")
}
