package cluster

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os/exec"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
)

// Kubectl runs kubectl with these arguments and returns its standard output. It must be safe for concurrent use and end
// with its context, and its error should hold kubectl's standard error.
type Kubectl = func(ctx context.Context, args ...string) ([]byte, error)

// How long the API server may take.
const (
	answerTimeout = 3 * time.Second
	smallTimeout  = 5 * time.Second
	listTimeout   = 30 * time.Second
	// startTimeout is for any login and kubectl's own start.
	startTimeout = 10 * time.Second
)

// maxRequests bounds the kubectl processes that run at once, each of which takes about 50 MB.
const maxRequests = 6

// api asks by path. That spares kubectl its discovery, which waits for every broken add-on, and its slow printing.
type api struct {
	run Kubectl
	// prefix is the path of the server's URL, as behind Rancher, if kubectl leaves that out of a raw request.
	prefix string
	// start is how long kubectl takes without a server.
	start time.Duration
}

func connect(ctx context.Context, run Kubectl) (api, error) {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	began := time.Now()
	output, err := run(ctx, "config", "view", "--minify", "-o", "jsonpath={.clusters[0].cluster.server}")
	switch {
	case errors.Is(err, exec.ErrNotFound):
		return api{}, errors.New("kubectl is not installed")
	case ctx.Err() != nil:
		return api{}, errors.New("kubectl did not start in time")
	}
	a := api{run: run, start: time.Since(began)}
	// Without a context, kubectl may still reach a cluster: the one it runs in. If not, the first request says why.
	server, badURL := url.Parse(strings.TrimSpace(string(output)))
	if err == nil && badURL == nil && server.Host != "" && strings.Trim(server.Path, "/") != "" && !keepsServerPath(ctx, run) {
		a.prefix = strings.TrimSuffix(server.EscapedPath(), "/")
	}
	return a, nil
}

// keepsServerPath is true from kubectl 1.34 on. In doubt it is false: a doubled path fails, while a missing one may
// lead to another cluster.
func keepsServerPath(ctx context.Context, run Kubectl) bool {
	var version struct{ ClientVersion struct{ GitVersion string } }
	var major, minor int
	if output, err := run(ctx, "version", "--client", "-o", "json"); err == nil && json.Unmarshal(output, &version) == nil {
		_, _ = fmt.Sscanf(version.ClientVersion.GitVersion, "v%d.%d", &major, &minor)
	}
	return major > 1 || minor >= 34
}

func (a api) get(ctx context.Context, path string, timeout time.Duration) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, a.start+timeout) // kubectl's --request-timeout does not bound a raw request
	defer cancel()
	output, err := a.run(ctx, "get", "--raw", a.prefix+path)
	switch {
	case err == nil:
		return output, nil
	case ctx.Err() != nil:
		return nil, fmt.Errorf("no answer from the API server in %v", timeout)
	}
	text := err.Error()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && len(exit.Stderr) > 0 {
		text = string(exit.Stderr)
	}
	text = strings.TrimSpace(text) // Log lines come before the error itself.
	return nil, fmt.Errorf("%.300s", text[strings.LastIndexByte(text, '\n')+1:])
}

func (a api) objects(ctx context.Context, r resource) ([]*object, error) {
	output, err := a.get(ctx, r.path, r.timeout)
	if err != nil {
		return nil, err
	}
	return decodeObjects(output)
}

// groups returns the path of each API group's preferred version. It is also the test that the server is alive.
func (a api) groups(ctx context.Context) (map[string]string, error) {
	output, err := a.get(ctx, "/apis", answerTimeout)
	if err != nil {
		return nil, err
	}
	var list struct {
		Groups []struct {
			Name             string
			PreferredVersion struct{ GroupVersion string }
		}
	}
	if json.Unmarshal(output, &list) != nil {
		return nil, errors.New("kubectl did not print the server's API groups")
	}
	paths := map[string]string{}
	for _, group := range list.Groups {
		paths[group.Name] = "/apis/" + group.PreferredVersion.GroupVersion
	}
	return paths, nil
}

type resource struct {
	name, path string
	timeout    time.Duration
}

// fromCache lets the server answer from memory, which is quicker and works while etcd does not.
const fromCache = "?resourceVersion=0"

// configMapsNamed finds a ConfigMap in whichever namespace its program was installed.
const configMapsNamed = "/api/v1/configmaps" + fromCache + "&fieldSelector=metadata.name%3D"

func resources(groups map[string]string) []resource {
	endpoints := "/api/v1/endpoints"
	if path, ok := groups["discovery.k8s.io"]; ok {
		endpoints = path + "/endpointslices"
	}
	all := []resource{
		{"nodes", "/api/v1/nodes" + fromCache, listTimeout},
		{"pods", "/api/v1/pods" + fromCache, listTimeout},
		{"Services", "/api/v1/services" + fromCache, listTimeout},
		{"endpoints", endpoints + fromCache, listTimeout},
		{"kubeadm-config", "/api/v1/namespaces/kube-system/configmaps/kubeadm-config", smallTimeout},
		{"kube-proxy's config", "/api/v1/namespaces/kube-system/configmaps/kube-proxy", smallTimeout},
		{"flannel's config", configMapsNamed + "kube-flannel-cfg", smallTimeout},
		{"MetalLB's config", "/api/v1/namespaces/metallb-system/configmaps/config", smallTimeout},
		{"events", "/api/v1/namespaces/default/events?fieldSelector=reason%3DCIDRNotAvailable", smallTimeout},
	}
	if path, ok := groups["networking.k8s.io"]; ok {
		all = append(all, resource{"ServiceCIDRs", path + "/servicecidrs", smallTimeout})
	}
	if path, ok := groups["crd.projectcalico.org"]; ok {
		all = append(all, resource{"Calico's pools", path + "/ippools", smallTimeout},
			resource{"Canal's config", configMapsNamed + "canal-config", smallTimeout})
	}
	if path, ok := groups["cilium.io"]; ok {
		all = append(all, resource{"Cilium's config", configMapsNamed + "cilium-config", smallTimeout},
			resource{"CiliumNodes", path + "/ciliumnodes" + fromCache, listTimeout})
	}
	if _, ok := groups["metallb.io"]; ok { // Its preferred version has no pools.
		all = append(all, resource{"MetalLB's pools", "/apis/metallb.io/v1beta1/ipaddresspools", smallTimeout})
	}
	return all
}

// Fetch reads the cluster and returns the content of its File, or nil if nothing could be read. It changes nothing.
func Fetch(ctx context.Context, run Kubectl) (saved []byte, notices []string) {
	server, err := connect(ctx, run)
	var groups map[string]string
	if err == nil {
		groups, err = server.groups(ctx)
	}
	if err != nil {
		return nil, []string{"the cluster was not read: " + err.Error()}
	}
	wanted := resources(groups)
	objects, failures := make([][]*object, len(wanted)), make([]error, len(wanted))
	var requests errgroup.Group
	requests.SetLimit(maxRequests)
	for i, r := range wanted {
		requests.Go(func() error {
			objects[i], failures[i] = server.objects(ctx, r)
			return nil
		})
	}
	_ = requests.Wait() // One failure must not end the others.
	return encode(slices.Concat(objects...)), describeFailures(wanted, failures)
}

// describeFailures gives one notice for each cause. A cluster that lacks a resource is no failure.
func describeFailures(wanted []resource, failures []error) (notices []string) {
	byCause := map[string][]string{}
	for i, err := range failures {
		switch {
		case err == nil || strings.Contains(err.Error(), "(NotFound)"):
		case strings.Contains(err.Error(), "(Forbidden)"):
			byCause["no permission"] = append(byCause["no permission"], wanted[i].name)
		default:
			byCause[err.Error()] = append(byCause[err.Error()], wanted[i].name)
		}
	}
	for cause, names := range byCause {
		notices = append(notices, fmt.Sprintf("the cluster's %s could not be read: %s", strings.Join(names, ", "), cause))
	}
	slices.Sort(notices)
	return notices
}

// encode writes a list with an object a line.
func encode(objects []*object) []byte {
	if len(objects) == 0 {
		return nil
	}
	saved := []byte(`{"apiVersion": "v1", "kind": "List", "items": [`)
	for _, o := range objects {
		line, _ := json.Marshal(o) // holds only strings and numbers
		saved = append(append(append(saved, '\n'), line...), ',')
	}
	return append(saved[:len(saved)-1], "\n]}\n"...)
}

// ListNodes returns the nodes that a label selector matches, or all of them if it is "".
func ListNodes(ctx context.Context, run Kubectl, selector string) ([]Node, error) {
	server, err := connect(ctx, run)
	var objects []*object
	if err == nil {
		path := "/api/v1/nodes" + fromCache + "&labelSelector=" + url.QueryEscape(selector)
		objects, err = server.objects(ctx, resource{path: path, timeout: smallTimeout})
	}
	if err != nil {
		return nil, fmt.Errorf("list the cluster's nodes: %w", err)
	}
	nodes := build(objects).Nodes
	slices.SortFunc(nodes, func(a, b Node) int { return cmp.Compare(a.Name, b.Name) })
	return nodes, nil
}
