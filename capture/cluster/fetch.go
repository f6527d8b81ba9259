package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
)

// maxRequests bounds the kubectl processes that run at once, each of which takes about 50 MB.
const maxRequests = 6

// readingKind is an object of synpath's own in the saved list. It says what could not be read, and its namespace is that
// of kubectl's context.
const readingKind = "Reading"

// The names of resources that a Reading can list. The other families' names end in otherPolicies.
const standardPolicies, otherPolicies = "NetworkPolicies", " policies"

type resource struct {
	name, path string
	timeout    time.Duration
}

// fromCache lets the server answer from memory, which is quicker and works while etcd does not.
const fromCache = "?resourceVersion=0"

// configMapsNamed finds a ConfigMap in whichever namespace its program was installed.
const configMapsNamed = "/api/v1/configmaps" + fromCache + "&fieldSelector=metadata.name%3D"

// resources puts the long lists last. On a host, a request that times out takes the later ones with it.
func resources(groups map[string]string) []resource {
	all := []resource{
		{"kubeadm-config", "/api/v1/namespaces/kube-system/configmaps/kubeadm-config", smallTimeout},
		{"kube-proxy's config", "/api/v1/namespaces/kube-system/configmaps/kube-proxy", smallTimeout},
		{"flannel's config", configMapsNamed + "kube-flannel-cfg", smallTimeout},
		{"MetalLB's config", "/api/v1/namespaces/metallb-system/configmaps/config", smallTimeout},
		{"events", "/api/v1/namespaces/default/events?fieldSelector=reason%3DCIDRNotAvailable", smallTimeout},
	}
	// add asks for lists of a group, if the server has that group.
	add := func(group, name string, plurals ...string) {
		for _, plural := range plurals {
			if path, ok := groups[group]; ok {
				all = append(all, resource{name, path + "/" + plural + fromCache, listTimeout})
			}
		}
	}
	add("networking.k8s.io", "ServiceCIDRs", "servicecidrs")
	add("networking.k8s.io", standardPolicies, "networkpolicies")
	for _, group := range []string{"crd." + calicoGroup, calicoGroup} {
		add(group, "Calico's pools", "ippools")
		add(group, "Calico's namespaced"+otherPolicies, "networkpolicies")
		add(group, "Calico's global"+otherPolicies, "globalnetworkpolicies")
	}
	add("cilium.io", "CiliumNodes", "ciliumnodes")
	add("cilium.io", "Cilium's namespaced"+otherPolicies, "ciliumnetworkpolicies")
	add("cilium.io", "Cilium's cluster-wide"+otherPolicies, "ciliumclusterwidenetworkpolicies")
	if _, ok := groups["policy.networking.k8s.io"]; ok { // Each kind is in one version only.
		const group = "/apis/policy.networking.k8s.io/"
		all = append(all, resource{"admin" + otherPolicies, group + "v1alpha1/adminnetworkpolicies", smallTimeout},
			resource{"baseline" + otherPolicies, group + "v1alpha1/baselineadminnetworkpolicies", smallTimeout},
			resource{"cluster-wide" + otherPolicies, group + "v1alpha2/clusternetworkpolicies", smallTimeout})
	}
	if groups["crd."+calicoGroup]+groups[calicoGroup] != "" {
		all = append(all, resource{"Canal's config", configMapsNamed + "canal-config", smallTimeout})
	}
	if _, ok := groups["cilium.io"]; ok {
		all = append(all, resource{"Cilium's config", configMapsNamed + "cilium-config", smallTimeout})
	}
	if _, ok := groups["metallb.io"]; ok { // Its preferred version has no pools.
		all = append(all, resource{"MetalLB's pools", "/apis/metallb.io/v1beta1/ipaddresspools", smallTimeout})
	}
	return append(all,
		resource{"namespaces", "/api/v1/namespaces" + fromCache, listTimeout},
		resource{"nodes", "/api/v1/nodes" + fromCache, listTimeout},
		resource{"Services", "/api/v1/services" + fromCache, listTimeout},
		resource{"endpoints", endpointsPath(groups) + fromCache, listTimeout},
		resource{"pods", "/api/v1/pods" + fromCache, listTimeout})
}

func endpointsPath(groups map[string]string) string {
	if path, ok := groups["discovery.k8s.io"]; ok {
		return path + "/endpointslices"
	}
	return "/api/v1/endpoints"
}

// Fetch reads the cluster and returns the content of its File, or nil if nothing could be read. It changes nothing.
func (c *Client) Fetch(ctx context.Context) (saved []byte, notices []string) {
	if err := c.connect(ctx); err != nil {
		return nil, []string{"the cluster was not read: " + err.Error()}
	}
	wanted := resources(c.groups)
	lists, failures := make([][]*object, len(wanted)), make([]error, len(wanted))
	var requests errgroup.Group
	if requests.SetLimit(maxRequests); c.OneAtATime { // A request's time must not run while it waits for its turn.
		requests.SetLimit(1)
	}
	for i, r := range wanted {
		requests.Go(func() error {
			lists[i], failures[i] = c.objects(ctx, r)
			return nil
		})
	}
	_ = requests.Wait() // One failure must not end the others.
	unread, notices := describeFailures(wanted, failures)
	objects := slices.Concat(lists...)
	if len(objects) == 0 {
		return nil, notices
	}
	dropUnusedLabels(objects)
	reading := &object{APIVersion: "synpath/v1", Kind: readingKind, Metadata: metadata{Namespace: c.namespace}, Unread: unread}
	return encode(append(objects, reading)), notices
}

// describeFailures names the resources that were not read, and gives one notice for each cause. A resource that the
// cluster lacks is no failure, nor is one that was read from another API group.
func describeFailures(wanted []resource, failures []error) (unread, notices []string) {
	done, byCause := map[string]bool{}, map[string][]string{}
	for i, r := range wanted {
		done[r.name] = done[r.name] || failures[i] == nil
	}
	for i, r := range wanted {
		if done[r.name] || strings.Contains(failures[i].Error(), "(NotFound)") {
			continue
		}
		cause := failures[i].Error()
		if strings.Contains(cause, "(Forbidden)") {
			cause = "no permission"
		}
		done[r.name], unread, byCause[cause] = true, append(unread, r.name), append(byCause[cause], r.name)
	}
	for cause, names := range byCause {
		notices = append(notices, fmt.Sprintf("the cluster's %s could not be read: %s", strings.Join(names, ", "), cause))
	}
	slices.Sort(notices)
	return unread, notices
}

// encode writes a list with an object a line.
func encode(objects []*object) []byte {
	saved := []byte(`{"apiVersion": "v1", "kind": "List", "items": [`)
	for _, o := range objects {
		line, _ := json.Marshal(o) // holds only strings and numbers
		saved = append(append(append(saved, '\n'), line...), ',')
	}
	return append(saved[:len(saved)-1], "\n]}\n"...)
}

// ListNodes returns the nodes that a label selector matches, or all of them if it is "".
func (c *Client) ListNodes(ctx context.Context, selector string) ([]Node, error) {
	err := c.connect(ctx)
	var objects []*object
	if err == nil {
		path := "/api/v1/nodes" + fromCache + "&labelSelector=" + url.QueryEscape(selector)
		objects, err = c.objects(ctx, resource{path: path, timeout: listTimeout})
	}
	if err != nil {
		return nil, fmt.Errorf("list the cluster's nodes: %w", err)
	}
	nodes := build(objects).Nodes
	slices.SortFunc(nodes, func(a, b Node) int { return cmp.Compare(a.Name, b.Name) })
	return nodes, nil
}
