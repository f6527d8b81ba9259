package cluster

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/rogpeppe/go-internal/txtar"
)

// recordedKubectl plays back a server behind a proxy's path. Refuse may give a path's error in place of its answer.
func recordedKubectl(t *testing.T, version string, refuse func(path string) string) Kubectl {
	t.Helper()
	archive, err := txtar.ParseFile("testdata/apiserver.txtar")
	if err != nil {
		t.Fatal(err)
	}
	return func(_ context.Context, args ...string) ([]byte, error) {
		if args[0] == "config" && args[1] == "view" {
			return []byte("https://rancher.example/k8s/clusters/c-1/"), nil
		}
		if args[0] == "version" {
			return []byte(`{"clientVersion": {"gitVersion": "` + version + `"}}`), nil
		}
		prefix := map[string]string{"v1.32.4-dispatcher": "/k8s/clusters/c-1"}[version]
		path, ok := strings.CutPrefix(strings.Join(args, " "), "get --raw "+prefix)
		if stderr := refuse(path); stderr != "" {
			return nil, errors.New(stderr)
		}
		if path == configMapsNamed+"canal-config" {
			return []byte(`{"kind":"ConfigMapList","apiVersion":"v1","items":[]}`), nil
		}
		at := slices.IndexFunc(archive.Files, func(file txtar.File) bool { return file.Name == path })
		if !ok || at < 0 {
			t.Errorf("unexpected: kubectl %q", args)
			return nil, errors.ErrUnsupported
		}
		return archive.Files[at].Data, nil
	}
}

func refuseNothing(string) string { return "" }

func TestFetch(t *testing.T) {
	saved, notices := Fetch(t.Context(), recordedKubectl(t, "v1.32.4-dispatcher", refuseNothing))
	if notices != nil || bytes.Contains(saved, []byte("SECRET")) {
		t.Errorf("%q\n%s", notices, saved)
	}
	s := mustParse(t, string(saved))
	var ranges []string
	for _, r := range s.Ranges {
		ranges = append(ranges, fmt.Sprint(r.Kind, " ", r, " ", r.Source))
	}
	waiting := &s.Pods[slices.IndexFunc(s.Pods, func(p Pod) bool { return p.Name == "waiting" })]
	expect(t, strings.Join(ranges, "\n"), `pod 10.244.0.0/16 kubeadm-config
service 10.96.0.0/12 kubeadm-config
pod 10.244.0.0/16 kube-proxy's config
pod fd00:10:244::/56 kube-proxy's config
pod 10.244.0.0/16 flannel's config
load-balancer 172.31.3.240/29 MetalLB pool old
service 10.96.0.0/12 ServiceCIDR kubernetes
pod fd00:10:244::/56 Calico pool v6
load-balancer 172.31.3.110-172.31.3.119 MetalLB pool lan
load-balancer fd00:1b::/120 MetalLB pool lan
pod 10.244.0.0/24 podCIDR of cp
pod 10.244.1.0/24 podCIDR of worker-a
pod 10.244.2.0/24 podCIDR of worker-b`)
	expect(t, s.Prefixes(PodRange), "[10.244.0.0/16 fd00:10:244::/56]")
	expect(t, s.ServiceAt(6, at("172.31.3.102:30933")).Backends("", false), "[{10.244.2.7:8080 main worker-b web true false}]")
	expect(t, s.PodDNS(waiting),
		"{[10.96.0.10] [default.svc.cluster.local svc.cluster.local cluster.local corp.example] [ndots:2 edns0]}")
}

func TestFetchPlugInRanges(t *testing.T) {
	const ciliumNode = `{"apiVersion":"cilium.io/v2","kind":"CiliumNode",
		"metadata":{"name":"a"},"spec":{"ipam":{"podCIDRs":["10.0.1.0/24"]}}}`
	for _, c := range []struct{ group, name, data, want string }{
		{"crd.projectcalico.org", "canal-config", `"net-conf.json":"{\"Network\":\"10.42.0.0/16\"}"`, "[10.42.0.0/16]"},
		{"cilium.io", "cilium-config", `"ipam":"cluster-pool","cluster-pool-ipv4-cidr":"10.0.0.0/16 10.8.0.0/16",
			"cluster-pool-ipv6-cidr":"fd00::/104"`,
			"[10.0.0.0/16 10.8.0.0/16 fd00::/104]"},
		{"cilium.io", "cilium-config", `"ipam":"cluster-pool","cluster-pool-ipv4-cidr":"10.0.0.0/8"`, "[10.0.1.0/24]"},
		{"cilium.io", "cilium-config", `"ipam":"kubernetes","cluster-pool-ipv4-cidr":"10.8.0.0/16"`, "[10.0.1.0/24]"},
	} {
		answers := map[string]string{
			"/apis": fmt.Sprintf(`{"groups":[{"name":%q,"preferredVersion":{"groupVersion":"%[1]s/v2"}}]}`, c.group),
			"/apis/cilium.io/v2/ciliumnodes" + fromCache: ciliumNode,
		}
		answers[configMapsNamed+c.name] = fmt.Sprintf(`{"kind":"ConfigMap","metadata":{"name":%q},"data":{%s}}`, c.name, c.data)
		saved, _ := Fetch(t.Context(), func(_ context.Context, args ...string) ([]byte, error) {
			return []byte(answers[args[len(args)-1]]), nil
		})
		expect(t, mustParse(t, string(saved)).Prefixes(PodRange), c.want)
	}
}

func TestFetchWithPartialPermission(t *testing.T) {
	saved, notices := Fetch(t.Context(), recordedKubectl(t, "v1.34.3", func(path string) string {
		switch {
		case strings.Contains(path, "configmaps"):
			return `Error from server (NotFound): configmaps "kube-proxy" not found`
		case strings.Contains(path, "/pods") || strings.Contains(path, "endpointslices"):
			return `Error from server (Forbidden): pods is forbidden: User "viewer" cannot list resource "pods"`
		}
		return ""
	}))
	expect(t, notices, "[the cluster's pods, endpoints could not be read: no permission]")
	if s := mustParse(t, string(saved)); len(s.Nodes) != 3 || s.Services[0].EndpointsKnown {
		t.Errorf("got %s", saved)
	}
}

func TestFetchFromNoCluster(t *testing.T) {
	for want, run := range map[string]Kubectl{
		"kubectl is not installed": func(context.Context, ...string) ([]byte, error) { return nil, exec.ErrNotFound },
		"The connection to the server was refused": func(context.Context, ...string) ([]byte, error) {
			return nil, &exec.ExitError{Stderr: []byte("E0101 noise\nThe connection to the server was refused\n")}
		},
		"no answer from the API server in 3s": func(ctx context.Context, args ...string) ([]byte, error) {
			if args[0] == "get" {
				<-ctx.Done()
			}
			return nil, ctx.Err()
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			saved, notices := Fetch(t.Context(), run)
			expect(t, fmt.Sprint(saved == nil, notices), "true [the cluster was not read: "+want+"]")
		})
	}
}

func TestListNodes(t *testing.T) {
	nodes, err := ListNodes(t.Context(), recordedKubectl(t, "v1.34.3", refuseNothing), "node-role.kubernetes.io/control-plane")
	if err != nil || len(nodes) != 1 || nodes[0].Name != "cp" || !nodes[0].ControlPlane {
		t.Errorf("got %v, %v", nodes, err)
	}
}
