package redact

import (
	"net/netip"
	"slices"
	"strings"
)

// Kind is what a name belongs to. Its pseudonym starts with it: host-a, pod-b.
type Kind string

// The kinds of name.
const (
	Host      Kind = "host"
	Namespace Kind = "ns"
	Pod       Kind = "pod"
	Service   Kind = "service"
	File      Kind = "file"
	Other     Kind = "name"

	workload Kind = "workload" // of both a pod and a Service
)

// everyCluster holds the names that tell nothing, because every cluster has them.
var everyCluster = []string{"default", "kube-system", "kubernetes"}

// Declare says what a name is, ahead of any Text that holds it. A declared name is replaced even if it is also a word
// of the vocabulary. The first declaration stands.
func (r *Redactor) Declare(kind Kind, name string) {
	key := strings.ToLower(name)
	if kind == Pod && r.kinds[key] == Service || kind == Service && r.kinds[key] == Pod {
		r.kinds[key] = workload
	}
	if _, err := netip.ParseAddr(name); err == nil || r.kinds[key] != "" || !strings.ContainsFunc(name, isAlphanumeric) {
		return
	}
	// A name such as "a" or "1" tells nothing, and would take every article or count with it.
	if kind != Host && slices.Contains(everyCluster, key) || len(name) == 1 {
		return
	}
	r.kinds[key] = kind
	if wordAt(name) != name || !isAlphanumeric(firstRune(name)) {
		longNames := r.longNames[name[0]]
		at, _ := slices.BinarySearchFunc(longNames, name, func(a, b string) int { return len(b) - len(a) })
		r.longNames[name[0]] = slices.Insert(longNames, at, name)
	}
}

// pseudonym returns a name's stand-in. The kind counts only for a name that was not declared.
func (r *Redactor) pseudonym(kind Kind, name string) string {
	key := strings.ToLower(name)
	if declared := r.kinds[key]; declared != "" {
		kind = declared
	}
	if kind == Host {
		key = name // Web and web are two hosts
	}
	for r.pseudonyms[key] == "" {
		r.issued[kind]++
		if candidate := string(kind) + "-" + letters(r.issued[kind]); r.kinds[candidate] == "" && candidate != key {
			r.pseudonyms[key] = candidate
		}
	}
	return r.pseudonyms[key]
}

// letters counts a, b, ... z, aa from 1.
func letters(n int) string {
	if n == 0 {
		return ""
	}
	return letters((n-1)/26) + string(rune('a'+(n-1)%26))
}

// commonLabels end DNS names in every network, so they reveal nothing.
var commonLabels = []string{"default", "kube-system", "svc", "cluster", "local", "in-addr", "ip6", "arpa"}

// Domain replaces each label of a DNS name, except the common ones.
func (r *Redactor) Domain(name string) string {
	if r.kinds[strings.ToLower(name)] != "" {
		return r.pseudonym(Other, name)
	}
	labels := strings.Split(name, ".")
	for i, label := range labels {
		shape := i > 0 && slices.Contains(commonLabels, label)
		if label != "" && (!shape || r.kinds[label] != "") {
			labels[i] = r.pseudonym(Other, label)
		}
	}
	return strings.Join(labels, ".")
}
