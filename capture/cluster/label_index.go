package cluster

import (
	"cmp"
	"maps"
	"slices"
)

// A namespace can have thousands of pods and of policies, so neither is found by trying all of the other.

type label struct{ namespace, key, value string }

type labelIndex struct {
	pods map[label][]*Pod
	// policies has each Standard policy under the labels of which its pods must have one. The others are under their
	// namespace alone.
	policies map[label][]*Policy
	// samples has one pod for each label, by namespace.
	samples map[string][]*Pod
}

func (s *State) labelled() *labelIndex {
	s.labelsOnce.Do(func() {
		x := &s.labels
		x.pods, x.policies, x.samples = map[label][]*Pod{}, map[label][]*Policy{}, map[string][]*Pod{}
		for i := range s.Pods {
			pod, hasNewLabel := &s.Pods[i], false
			for key, value := range pod.Labels {
				l := label{pod.Namespace, key, value}
				hasNewLabel = hasNewLabel || x.pods[l] == nil && !isGenerated(key)
				x.pods[l] = append(x.pods[l], pod)
			}
			if hasNewLabel {
				x.samples[pod.Namespace] = append(x.samples[pod.Namespace], pod)
			}
		}
		for i := range s.Policies {
			p := &s.Policies[i]
			needed := x.rarestNeeded(p.Namespace, &p.Pods)
			if needed == nil || p.Family != Standard {
				needed = []label{{namespace: p.Namespace}}
			}
			for _, l := range needed {
				x.policies[l] = append(x.policies[l], p)
			}
		}
	})
	return &s.labels
}

// rarestNeeded returns labels of which a pod must have one to match a selector, or nil if the selector needs none.
func (x *labelIndex) rarestNeeded(namespace string, selector *Selector) (needed []label) {
	for _, key := range slices.Sorted(maps.Keys(selector.MatchLabels)) {
		if l := (label{namespace, key, selector.MatchLabels[key]}); needed == nil || len(x.pods[l]) < len(x.pods[needed[0]]) {
			needed = []label{l}
		}
	}
	for _, r := range selector.MatchExpressions {
		if needed == nil && r.Operator == "In" {
			for _, value := range slices.Compact(slices.Sorted(slices.Values(r.Values))) {
				needed = append(needed, label{namespace, r.Key, value})
			}
		}
	}
	return needed
}

// PodsThatMayMatch returns some pods of a namespace, with all that a selector matches among them.
func (s *State) PodsThatMayMatch(namespace string, selector *Selector) (pods []*Pod) {
	needed := s.labelled().rarestNeeded(namespace, selector)
	if needed == nil {
		return s.PodsIn(namespace)
	}
	for _, l := range needed {
		pods = append(pods, s.labelled().pods[l]...)
	}
	return pods
}

// PoliciesThatMaySelect returns some policies in the order of their names, with all that select a pod among them.
func (s *State) PoliciesThatMaySelect(pod *Pod) []*Policy {
	by := s.labelled().policies
	policies := slices.Concat(by[label{namespace: pod.Namespace}], by[label{}])
	for key, value := range pod.Labels {
		policies = append(policies, by[label{pod.Namespace, key, value}]...)
	}
	slices.SortStableFunc(policies, func(a, b *Policy) int { return cmp.Compare(a.Name, b.Name) })
	return policies
}

// LabelSamples returns a few pods of a namespace that have all of its labels between them.
func (s *State) LabelSamples(namespace string) []*Pod { return s.labelled().samples[namespace] }
