package cluster

import (
	"bytes"
	_ "embed"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"reflect"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"synpath/capture/host"
)

var at, addr = netip.MustParseAddrPort, netip.MustParseAddr

//go:embed testdata/two-lists.json
var twoLists string

func mustParse(t *testing.T, text string) *State {
	t.Helper()
	s, err := Parse([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func expect(t *testing.T, got any, want string) {
	t.Helper()
	if fmt.Sprint(got) != want {
		t.Errorf("got  %v\nwant %s", got, want)
	}
}

func TestParse(t *testing.T) {
	s := mustParse(t, twoLists)
	expect(t, s.Nodes,
		"[{a.example.com  [10.0.2.15 192.0.2.1] [10.244.0.0/24 fd00:1::/64] false false 0 false invalid IP} "+
			"{b  [10.0.2.15] [] true false 0 true invalid IP}]")
	expect(t, len(s.Pods), "4")
	expect(t, []*Pod{s.PodAt(addr("10.244.0.5")), s.PodAt(addr("fd00:1::5")), s.PodAt(addr("192.0.2.1"))},
		"[default/web-1 default/web-1 <nil>]")
	expect(t, s.NodeAt(addr("10.0.2.15")), "<nil>")
	expect(t, s.Services[1].Endpoints, "[{10.244.0.8:5432    true false} {10.244.0.9:5432    false false}]")
	for dst, want := range map[string]Via{
		"10.96.0.7:80": ViaClusterIP, "192.0.2.9:80": ViaLoadBalancer, "192.0.2.1:80": ViaExternalIP,
		"192.0.2.1:30080": ViaNodePort, "10.0.2.15:30080": ViaNodePort,
	} {
		expect(t, s.ServiceAt(6, at(dst)), "&{default/web {http 6 80 30080 0} "+string(want)+"}")
	}
	expect(t, []*Frontend{s.ServiceAt(17, at("10.96.0.7:80")), s.ServiceAt(6, at("8.8.8.8:30080"))}, "[<nil> <nil>]")
	for node, want := range map[string]string{
		"":              "[{10.244.0.5:8080 http b  true false}]",
		"a.example.com": "[{10.244.0.6:8080 http a.example.com  false true}]", "c": "[]",
	} {
		expect(t, s.NodePort(6, 30080).Backends(node, false), want)
	}
}

func TestFindPod(t *testing.T) {
	s := mustParse(t, twoLists)
	for ref, want := range map[string]string{
		"web-1": "default/web-1 <nil>", "kube-system/proxy": "kube-system/proxy <nil>",
		"default/web": "no pod default/web; there is default/web-1",
		"job":         "has ended (Succeeded)", "stuck": "b has not set up its network (ContainerCreating)",
	} {
		if got := fmt.Sprint(s.FindPod(ref)); !strings.Contains(got, want) {
			t.Errorf("%s: got %s", ref, got)
		}
	}
	onHost, _ := s.FindPod("kube-system/proxy")
	expect(t, s.PodDNS(onHost), "{[] [] []}")
}

func TestFindPodOfAWorkload(t *testing.T) {
	pod := func(namespace, name, kind, owner, ready string) string {
		return fmt.Sprintf(`{"kind":"Pod","metadata":{"namespace":%q,"name":%q,"labels":{"app":%[4]q},
			"ownerReferences":[{"kind":%[3]q,"name":%[4]q}]},"spec":{"nodeName":"n"},
			"status":{"podIP":"10.0.0.1","conditions":[{"type":"Ready","status":%[5]q}]}}`, namespace, name, kind, owner, ready)
	}
	s := mustParse(t, `{"kind":"Reading","metadata":{"namespace":"shop"}}
		{"kind":"Service","metadata":{"namespace":"shop","name":"sql"},"spec":{"selector":{"app":"db"}}}`+
		pod("shop", "web-api-5f-a", "ReplicaSet", "web-api-5f", "True")+pod("shop", "web-7c-a", "ReplicaSet", "web-7c", "False")+
		pod("shop", "web-7c-b", "ReplicaSet", "web-7c", "True")+pod("shop", "db-0", "StatefulSet", "db", "True")+
		pod("jobs", "mail", "Job", "mail", "True"))
	for ref, want := range map[string]string{
		"deploy/web": "shop/web-7c-b", "shop/deployments.apps/web": "shop/web-7c-b", "rs/web-7c": "shop/web-7c-b",
		"db-0": "shop/db-0", "pod/db-0": "shop/db-0", "sts/db": "shop/db-0", "svc/sql": "shop/db-0", "jobs/mail": "jobs/mail",
		"jobs/job/mail": "jobs/mail", "ds/web": "no pod of daemonset shop/web", "shop/cm/web": `"cm" is not a kind`,
	} {
		if got := fmt.Sprint(s.FindPod(ref)); !strings.Contains(got, want) {
			t.Errorf("%s: got %s", ref, got)
		}
	}
}

func TestNodeOf(t *testing.T) {
	s := mustParse(t, twoLists)
	holding := func(link, prefix string) *host.State {
		return &host.State{Links: []host.Link{{Name: link, Addrs: []netip.Prefix{netip.MustParsePrefix(prefix)}}}}
	}
	for _, test := range []struct {
		name  string
		state *host.State
		want  string
	}{
		{"vm1", holding("eth0", "192.0.2.1/24"), "a.example.com"},
		{"b", holding("eth0", "10.0.2.15/24"), "b"},
		{"vm1", holding("eth0", "10.0.2.15/24"), ""},
		{"b", holding("eth0", "172.16.0.1/24"), ""}, // of another cluster
		{"vm1", holding("kube-ipvs0", "192.0.2.1/32"), ""},
		{"A", nil, "a.example.com"}, {"b.lan", nil, "b"}, {"192.0.2.1", nil, "a.example.com"}, {"a.other.com", nil, ""},
	} {
		got := ""
		if node := s.NodeOf(test.name, test.state); node != nil {
			got = node.Name
		}
		expect(t, test.name+" is "+got, test.name+" is "+test.want)
	}
}

func TestWindowsText(t *testing.T) {
	crlf := strings.ReplaceAll(twoLists, "\n", "\r\n")
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	for _, text := range []string{"\ufeff" + crlf, utf16} {
		if !reflect.DeepEqual(mustParse(t, text), mustParse(t, twoLists)) {
			t.Errorf("%.20q reads differently", text)
		}
	}
}

func TestBrokenFiles(t *testing.T) {
	for text, want := range map[string]string{
		" \n": "it is empty", twoLists[:700]: "it is cut short",
		"apiVersion: v1\nitems: []": "line 1 is not JSON", `{"a":1}`: "no Kubernetes object",
		twoLists + "\nerror": "line 29 is not JSON",
		`{"apiVersion":"v1","kind":"Pod","metadata":{"name":"p"},"status":{"podIP":7}}`: `Pod "p"`,
		`{"kind":"List","items":[` + strings.Repeat("[", 1<<20):                         "it is cut short",
	} {
		if _, err := Parse([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q: got %v, want %s", text, err, want)
		}
	}
}

func TestPrefixesCoverARange(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		first := random.IntN(256)
		last := first + random.IntN(256-first)
		r, _ := ParseRange(fmt.Sprintf("255.255.255.%d - 255.255.255.%d", first, last))
		next := r.First
		for _, prefix := range r.Prefixes() {
			if prefix.Addr() != next || prefix != prefix.Masked() {
				t.Fatalf("%v gave %v", r, r.Prefixes())
			}
			next = host.LastAddr(prefix).Next()
		}
		if next != r.Last.Next() {
			t.Fatalf("%v gave %v", r, r.Prefixes())
		}
	}
}

// fullPod is a typical pod, as kubectl prints it in a list.
func fullPod(t testing.TB) string {
	t.Helper()
	var indented bytes.Buffer
	compact, err := os.ReadFile("testdata/pod.json")
	if err != nil || json.Indent(&indented, compact, "        ", "    ") != nil {
		t.Fatal("cannot read the pod: ", err)
	}
	return indented.String()
}

// FuzzFieldFilter holds the fieldFilter to encoding/json.
func FuzzFieldFilter(f *testing.F) {
	f.Add([]byte(fullPod(f)))
	f.Fuzz(func(t *testing.T, data []byte) {
		var whole, filtered any
		p := &fieldFilter{data: data}
		p.copy(usedFields())
		hasEscapes := bytes.Contains(data, []byte(`\u`)) || bytes.Contains(data, []byte(`\/`)) // No real key has them.
		if json.Unmarshal(data, &whole) != nil || hasEscapes {
			return
		}
		err := json.Unmarshal(p.out, &filtered)
		if err != nil || p.err != nil || !reflect.DeepEqual(filtered, filterDecoded(whole, usedFields())) {
			t.Errorf("%v, %v: %s", err, p.err, p.out)
		}
	})
}

func filterDecoded(value any, keys fieldTree) any {
	if list, ok := value.([]any); ok {
		for i := range list {
			if _, nested := list[i].([]any); !nested {
				list[i] = filterDecoded(list[i], keys)
			}
		}
	}
	if members, ok := value.(map[string]any); ok && keys != nil {
		for key := range members {
			if inner, wanted := keys[key]; wanted {
				members[key] = filterDecoded(members[key], inner)
			} else {
				delete(members, key)
			}
		}
	}
	return value
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(twoLists))
	f.Add([]byte(`{"kind":"ConfigMap","metadata":{"name":"metallb"},
		"data":{"config":"address-pools: [{addresses: [10.0.0.1-10.0.0.9, '::/1']}]"}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		objects, err := decodeObjects(data)
		if err != nil || len(objects) == 0 {
			return
		}
		again, want := mustParse(t, string(encode(objects))), build(objects)
		if len(again.Pods) != len(want.Pods) || !reflect.DeepEqual(again.Prefixes(LBRange), want.Prefixes(LBRange)) {
			t.Errorf("saving changed %+v to %+v", want, again)
		}
	})
}

func BenchmarkLargeCluster(b *testing.B) {
	const nodes, pods = 1000, 30_000
	data, pod := []byte(`{"apiVersion": "v1", "kind": "List", "items": [`), fullPod(b)
	images := strings.Repeat(`{"names": ["registry.example.com/shop/server@sha256:`+strings.Repeat("5f", 32)+
		`"], "sizeBytes": 41234567},`+"\n", 50)
	for i := range nodes {
		data = fmt.Appendf(data, `{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node-%d"},
			"spec": {"podCIDR": "10.%d.%d.0/24"},
			"status": {"addresses": [{"type": "InternalIP", "address": "172.16.%[2]d.%[3]d"}],
			"images": [%s{}]}},`, i, i>>8, i&255, images)
	}
	for i := range pods {
		node := i % nodes
		fill := strings.NewReplacer(`"NAME`, fmt.Sprint(`"shop-`, i), "NODE", fmt.Sprint("node-", node),
			"ADDRESS", fmt.Sprintf("10.%d.%d.%d", node>>8, node&255, 2+i/nodes))
		data = append(append(data, fill.Replace(pod)...), ',')
	}
	data = append(data[:len(data)-1], "]}"...)
	objects, _ := decodeObjects(data)
	for name, data := range map[string][]byte{"by kubectl": data, "by synpath": encode(objects)} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if s, err := Parse(data); err != nil || len(s.Pods) != pods || s.PodAt(addr("10.0.0.2")) == nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(float64(len(data))/1e6, "MB")
		})
	}
}
