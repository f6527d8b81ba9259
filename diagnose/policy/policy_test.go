package policy

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"synpath/capture/cluster"
	"synpath/capture/host"
)

const shop = `
{kind: Reading}
{kind: Node, metadata: {name: n1}, status: {addresses: [{type: InternalIP, address: 172.16.0.1}]}}
{kind: Namespace, metadata: {name: shop, labels: {env: prod}}}
{kind: Namespace, metadata: {name: test, labels: {env: dev}}}
{kind: Pod, metadata: {namespace: shop, name: client, labels: {app: client}}, status: {podIP: 10.0.0.1}}
{kind: Pod, metadata: {namespace: shop, name: web, labels: {app: web}}, status: {podIP: 10.0.0.2},
 spec: {nodeName: n1, containers: [{ports: [{name: http, containerPort: 8080}]}]}}
{kind: Pod, metadata: {namespace: test, name: client, labels: {app: client}}, status: {podIP: 10.0.0.3}}
{kind: Pod, metadata: {namespace: unread, name: client, labels: {app: client}}, status: {podIP: 10.0.0.4}}`

// stateWith takes objects in YAML's flow style, each starting a line.
func stateWith(t testing.TB, objects ...string) *cluster.State {
	t.Helper()
	var all []byte
	for _, text := range strings.Split(shop+"\n"+strings.Join(objects, "\n"), "\n{")[1:] {
		object, err := yaml.YAMLToJSON([]byte("{" + text))
		if err != nil {
			t.Fatal(text, err)
		}
		all = append(all, object...)
	}
	return parse(t, all)
}

func parse(t testing.TB, data []byte) *cluster.State {
	t.Helper()
	state, err := cluster.Parse(data)
	if err != nil {
		t.Fatal(err)
	}
	return state
}

func object(group, kind, namespace, spec string) string {
	return fmt.Sprintf("{apiVersion: %s/v1, kind: %s, metadata: {namespace: %q, name: p}, spec: {%s}}",
		group, kind, namespace, spec)
}

func ingress(rules string) string {
	return object("networking.k8s.io", "NetworkPolicy", "shop", "podSelector: {matchLabels: {app: web}}, ingress: ["+rules+"]")
}

// flowOf reads "TCP 10.0.0.1 10.0.0.2:80".
func flowOf(text string) Flow {
	words := strings.Fields(text)
	dst := netip.MustParseAddrPort(words[2])
	return Flow{netip.MustParseAddr(words[1]), dst.Addr(), host.ProtoNumber(words[0]), dst.Port()}
}

func toWeb(from string) Flow { return flowOf("TCP " + from + " 10.0.0.2:8080") }

func TestNearestRule(t *testing.T) {
	from := func(app string) string { return "from: [{podSelector: {matchLabels: {app: " + app + "}}}]" }
	for _, c := range []struct {
		src, rules string
		result     Result
		want       Miss
	}{
		{"10.0.0.1", "{" + from("db") + "}, {" + from("cleint") + "}", Denied, Miss{Peer: WrongLabel, Want: "app=cleint"}},
		{"10.0.0.1", "{" + from("db") + "}, {" + from("client") + ", ports: [{port: 80}]}", Denied, Miss{Port: true}},
		{"10.0.0.1", "{ports: [{port: http, protocol: UDP}]}", Denied, Miss{Port: true}},
		{"10.0.0.3", "{" + from("client") + "}", Denied, Miss{Peer: WrongNamespace}},
		{"10.0.0.3", "{from: [{namespaceSelector: {matchLabels: {env: prod}}}]}", Denied,
			Miss{Peer: WrongNamespaceLabel, Want: "env=prod"}},
		{"10.0.0.4", "{from: [{namespaceSelector: {matchLabels: {env: prod}}}]}", Unknown, Miss{Peer: UnreadPeer}},
		{"192.0.2.1", "{" + from("client") + "}", Denied, Miss{Peer: NotAPod}},
		{"192.0.2.1", "{from: [{ipBlock: {cidr: 0.0.0.0/0, except: [192.0.2.0/24]}}]}", Denied,
			Miss{Peer: Excepted, Want: "192.0.2.0/24"}},
		{"10.0.0.2", "{ports: [{port: 80}]}", Undefined, Miss{Port: true}},
	} {
		v := Check(stateWith(t, ingress(c.rules)), cluster.Ingress, toWeb(c.src))
		got := v.Nearest
		if v.Result != c.result || got.Peer != c.want.Peer || got.Want != c.want.Want || got.Port != c.want.Port {
			t.Errorf("%s from %s: %v, %+v", c.rules, c.src, v.Result, got)
		}
	}
}

func TestOtherFamilies(t *testing.T) {
	calico := func(spec string) string { return object("crd.projectcalico.org", "GlobalNetworkPolicy", "", spec) }
	cilium := func(spec string) string { return object("cilium.io", "CiliumClusterwideNetworkPolicy", "", spec) }
	admin := func(kind, spec string) string { return object("policy.networking.k8s.io", kind, "", spec) }
	const deny = `ingress: [{action: Deny}]`
	for _, c := range []struct {
		object             string
		selects, overrules bool
	}{
		{calico(`order: 10, selector: "app == 'web'", ` + deny), true, true},
		{calico(`order: 2000, selector: "all()", ` + deny), true, false},
		{calico(`order: 10, selector: "app in {'a', 'b'} || !has(app)", ` + deny), false, false},
		{calico(`order: 10, selector: "app != 'db' && !(x == 'y')", namespaceSelector: "env not in {'dev'}", ` + deny),
			true, true},
		{calico(`order: 10, namespaceSelector: "projectcalico.org/name == 'test'", ` + deny), false, false},
		{calico(`order: 10, selector: "app ~ (((", ` + deny), true, true},
		{calico(`order: 10, ingress: [{action: Deny, protocol: TCP, destination: {ports: [22, "90:99"]}}]`), true, false},
		{calico(`order: 10, ingress: [{action: Deny, protocol: TCP, destination: {ports: ["8000:9000"]}}]`), true, true},
		{calico(`order: 10, ingress: [{action: Deny, source: {nets: [192.0.2.0/24]}}]`), true, false},
		{calico(`order: 10, egress: [{action: Deny}]`), false, false},
		{calico(`tier: security, ingress: [{action: Allow, protocol: UDP}]`), true, true},
		{cilium(`endpointSelector: {matchLabels: {"k8s:io.kubernetes.pod.namespace": shop}}, ingressDeny: [{}]`), true, true},
		{cilium(`endpointSelector: {matchLabels: {"any:app": web}}, ingress: [{fromEntities: [host]}]`), true, false},
		{cilium(`endpointSelector: {matchLabels: {io.cilium.k8s.namespace.labels.env: dev}}, ingressDeny: [{}]`), false, false},
		{cilium(`nodeSelector: {}, ingressDeny: [{}]`), false, false},
		{admin("AdminNetworkPolicy", `subject: {namespaces: {matchLabels: {env: prod}}}, `+deny), true, true},
		{admin("AdminNetworkPolicy", `subject: {pods: {podSelector: {matchLabels: {app: db}}}}, `+deny), false, false},
		{admin("BaselineAdminNetworkPolicy", `subject: {namespaces: {}}, `+deny), true, false},
		{admin("ClusterNetworkPolicy", `tier: Admin, subject: {namespaces: {}}, `+deny), true, true},
	} {
		state := stateWith(t, ingress(""), c.object)
		v := Check(state, cluster.Ingress, toWeb("10.0.0.1"))
		if selects, advised := len(v.Others) > 0, v.Admitting(state) != nil; selects != c.selects || advised == c.overrules {
			t.Errorf("%s: selects %t, a policy is advised %t", c.object, selects, advised)
		}
	}
}

func TestPolicyThatSelectsNoPod(t *testing.T) {
	typo := object("networking.k8s.io", "NetworkPolicy", "shop", "podSelector: {matchLabels: {app: wbe}}, ingress: [{}]")
	state := stateWith(t, ingress(""), strings.Replace(typo, "name: p}", "name: typo}", 1))
	if got := Check(state, cluster.Ingress, toWeb("10.0.0.1")).Unused(state); got == nil || got.Name != "typo" {
		t.Errorf("got %v", got)
	}
}

func FuzzCalicoSelector(f *testing.F) {
	f.Add(`!(a in {'x', "y"} && has(b)) || c starts with 'z'`)
	f.Fuzz(func(t *testing.T, expression string) {
		meets := func(r cluster.Requirement) truth { return truthOf(len(r.Key)%2 == 0) }
		plain, negated := evaluateCalico("("+expression+")", meets), evaluateCalico("!!("+expression+")", meets)
		if plain != negated && len(expression) < maxCalicoTokens/2 {
			t.Errorf("%d, but %d when negated twice", plain, negated)
		}
	})
}
