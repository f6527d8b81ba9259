package policy

import (
	"maps"
	"slices"
	"strings"

	"synpath/capture/cluster"
)

// NearestPod returns the pod of a namespace that comes closest to having some labels, one that it lacks, and its own label
// that is most like that. The pod is nil if one has them all, or if none has any label.
func NearestPod(state *cluster.State, namespace string, wanted map[string]string) (nearest *cluster.Pod, want, has string) {
	pods := state.PodsThatMayMatch(namespace, &cluster.Selector{MatchLabels: wanted})
	if slices.ContainsFunc(pods, func(pod *cluster.Pod) bool { return pod.LabelsInCommon(wanted) == len(wanted) }) {
		return nil, "", ""
	}
	least, keys := 0, slices.Sorted(maps.Keys(wanted))
	for _, pod := range state.LabelSamples(namespace) {
		distance, podWant, podHas := 0, "", ""
		for _, key := range keys {
			if value, found := pod.Labels[key]; !found || value != wanted[key] {
				podWant = key + "=" + wanted[key]
				var letters int
				podHas, letters = mostAlike(pod.Labels, podWant)
				distance += 1 + letters
			}
		}
		if podHas != "" && (nearest == nil || distance < least) {
			nearest, least, want, has = pod, distance, podWant, podHas
		}
	}
	return nearest, want, has
}

func mostAlike(labels map[string]string, want string) (best string, distance int) {
	for key, value := range labels {
		label := key + "=" + value
		if d := letterDistance(want, label); best == "" || d < distance || d == distance && label < best {
			best, distance = label, d
		}
	}
	return best, distance
}

// IsTypo reports whether two labels differ by swapped letters, by case, or by one letter more or less. Labels that differ
// in a digit, such as v1 and v2, are not mistyped.
func IsTypo(a, b string) bool {
	digits := func(s string) string {
		return strings.Map(func(r rune) rune {
			if r < '0' || r > '9' {
				return -1
			}
			return r
		}, s)
	}
	return a != b && letterDistance(strings.ToLower(a), strings.ToLower(b)) <= 1 && digits(a) == digits(b)
}

// letterDistance counts the letters by which two words differ, in any order. So "wbe" is at 0 from "web".
func letterDistance(a, b string) (distance int) {
	var counts [128]int16 // Labels are ASCII.
	for _, letter := range []byte(a) {
		counts[letter%128]++
	}
	for _, letter := range []byte(b) {
		counts[letter%128]--
	}
	for _, count := range counts {
		distance += int(max(count, -count))
	}
	return distance
}
