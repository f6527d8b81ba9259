package cluster

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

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
		isEmpty := strings.Contains(path, "policies?") || strings.Contains(path, "namespaces?")
		if isEmpty || path == configMapsNamed+"canal-config" {
			return []byte(`{"kind":"List","apiVersion":"v1","items":[]}`), nil
		}
		at := slices.IndexFunc(archive.Files, func(file txtar.File) bool { return file.Name == path })
		if !ok || at < 0 {
			t.Errorf("unexpected: kubectl %q", args)
			return nil, errors.ErrUnsupported
		}
		return archive.Files[at].Data, nil
	}
}

func fetch(t *testing.T, run Kubectl) ([]byte, []string) {
	return (&Client{Run: run}).Fetch(t.Context())
}

func refuseNothing(string) string { return "" }

func TestFetch(t *testing.T) {
	saved, notices := fetch(t, recordedKubectl(t, "v1.32.4-dispatcher", refuseNothing))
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
		saved, _ := fetch(t, func(_ context.Context, args ...string) ([]byte, error) {
			return []byte(answers[args[len(args)-1]]), nil
		})
		expect(t, mustParse(t, string(saved)).Prefixes(PodRange), c.want)
	}
}

func TestFetchWithPartialPermission(t *testing.T) {
	saved, notices := fetch(t, recordedKubectl(t, "v1.34.3", func(path string) string {
		switch {
		case strings.Contains(path, "configmaps"):
			return `Error from server (NotFound): configmaps "kube-proxy" not found`
		case strings.Contains(path, "/pods") || strings.Contains(path, "endpointslices"):
			return `Error from server (Forbidden): pods is forbidden: User "viewer" cannot list resource "pods"`
		}
		return ""
	}))
	expect(t, notices, "[the cluster's endpoints, pods could not be read: no permission]")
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
			saved, notices := fetch(t, run)
			expect(t, fmt.Sprint(saved == nil, notices), "true [the cluster was not read: "+want+"]")
		})
	}
}

func TestListNodes(t *testing.T) {
	client := &Client{Run: recordedKubectl(t, "v1.34.3", refuseNothing)}
	nodes, err := client.ListNodes(t.Context(), "node-role.kubernetes.io/control-plane")
	if err != nil || len(nodes) != 1 || nodes[0].Name != "cp" || !nodes[0].ControlPlane {
		t.Errorf("got %v, %v", nodes, err)
	}
}

// fakeServer has the API groups of its paths. It forbids a path whose answer is empty.
func fakeServer(config string, answers map[string]string) Kubectl {
	return func(_ context.Context, args ...string) ([]byte, error) {
		path, _, _ := strings.Cut(args[len(args)-1], "?")
		switch answer, found := answers[path]; {
		case args[0] == "config":
			return []byte(config), nil
		case path == "/apis":
			var groups []string
			for path := range answers {
				if parts := strings.Split(path, "/"); parts[1] == "apis" {
					const group = `{"name":%q,"preferredVersion":{"groupVersion":"%[1]s/%s"}}`
					groups = append(groups, fmt.Sprintf(group, parts[2], parts[3]))
				}
			}
			return []byte(`{"groups":[` + strings.Join(groups, ",") + "]}"), nil
		case !found:
			return nil, errors.New("Error from server (NotFound)")
		case answer == "":
			return nil, errors.New("Error from server (Forbidden)")
		default:
			return []byte(answer), nil
		}
	}
}

func TestOnlyUsedLabelsAreSaved(t *testing.T) {
	saved, _ := fetch(t, fakeServer("https://api\nshop\n", map[string]string{
		"/api/v1/pods": `{"kind":"PodList","items":[
			{"metadata":{"name":"a","namespace":"shop","labels":{"app":"a","tier":"front","zone":"x","pci":"no","owner":"SECRET"},
			 "annotations":{"note":"SECRET"}},
			 "spec":{"containers":[{"image":"SECRET","ports":[{"name":"http","containerPort":80}]}]}},
			{"metadata":{"name":"b","namespace":"shop","labels":{"team":"SECRET"}}}]}`,
		"/api/v1/namespaces": `{"kind":"Namespace","metadata":{"name":"shop","labels":{"env":"prod","owner":"SECRET"}}}`,
		"/api/v1/services":   `{"kind":"Service","metadata":{"labels":{"app":"SECRET"}},"spec":{"selector":{"tier":"x"}}}`,
		"/apis/networking.k8s.io/v1/networkpolicies": `{"apiVersion":"networking.k8s.io/v1","kind":"NetworkPolicy","spec":{
			"podSelector":{"matchExpressions":[{"key":"zone","operator":"Exists"}]},
			"ingress":[{"from":[{"namespaceSelector":{"matchLabels":{"env":"dev"}}}]}]}}`,
		"/apis/projectcalico.org/v3/globalnetworkpolicies": `{"apiVersion":"projectcalico.org/v3","kind":"GlobalNetworkPolicy",
			"spec":{"selector":"!has(pci)","ingress":[{"action":"Allow","http":{"paths":[{"exact":"/SECRET"}]}}]}}`,
	}))
	if bytes.Contains(saved, []byte("SECRET")) {
		t.Errorf("%s", saved)
	}
	s := mustParse(t, string(saved))
	expect(t, []any{s.Pods[0].Labels, s.Pods[1].Labels, s.Namespaces, s.Pods[0].Ports},
		"[map[app:a pci:no tier:front zone:x] map[] map[shop:map[env:prod]] [{http 6 80}]]")
	expect(t, []any{s.DefaultNamespace, len(s.Policies), s.PoliciesKnown, s.OtherPoliciesUnread}, "[shop 2 true false]")
}

func TestEitherCalicoGroupIsEnough(t *testing.T) {
	const policy = `{"apiVersion":"%s","kind":"GlobalNetworkPolicy","metadata":{"name":"%s"}}`
	v1, v3 := fmt.Sprintf(policy, "crd.projectcalico.org/v1", "default.x"), fmt.Sprintf(policy, "projectcalico.org/v3", "x")
	for answers, want := range map[[2]string]string{
		{v1, v3}: "1 false 0", {v1, ""}: "1 false 0", {"", v3}: "1 false 0", {"", ""}: "0 true 1",
	} {
		saved, notices := fetch(t, fakeServer("", map[string]string{
			"/api/v1/nodes": `{"kind":"Node"}`,
			"/apis/crd.projectcalico.org/v1/globalnetworkpolicies": answers[0],
			"/apis/projectcalico.org/v3/globalnetworkpolicies":     answers[1],
		}))
		s := mustParse(t, string(saved))
		expect(t, fmt.Sprint(len(s.Policies), s.OtherPoliciesUnread, len(notices)), want)
	}
}

// Each request takes longer than the server is given, and where they take turns, far longer in all.
func TestSlowCredentialPlugin(t *testing.T) {
	for _, proxy := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			server := fakeServer("https://api\n\ncloud-login", map[string]string{"/api/v1/pods": `{"kind":"Pod"}`})
			logins := 0
			client := &Client{OneAtATime: !proxy, Run: func(ctx context.Context, args ...string) ([]byte, error) {
				if args[0] == "get" {
					logins++
					time.Sleep(40 * time.Second)
				}
				output, err := server(ctx, args...)
				return output, cmp.Or(ctx.Err(), err)
			}}
			if proxy {
				client.StartProxy = func(context.Context) (Getter, error) {
					return func(ctx context.Context, path string) ([]byte, error) { return server(ctx, "get", path) }, nil
				}
			}
			if saved, notices := client.Fetch(t.Context()); saved == nil || notices != nil || proxy && logins > 0 {
				t.Errorf("proxy %t: %d logins, %q", proxy, logins, notices)
			}
		})
	}
}
