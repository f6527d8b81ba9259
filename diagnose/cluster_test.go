package diagnose

import (
	"archive/tar"
	"errors"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/klauspost/compress/zstd"

	"synpath/capture"
	"synpath/capture/host"
)

// clusterCases are folders that synpath saved on real clusters, in testdata/clusters.tar.zst. The names say what was wrong.
//
//	kube-router-*  flannel and kube-router's policy controller, with kube-proxy on iptables
//	calico-nft-*   Calico and kube-proxy, both on nftables
//	old-*          saved by a release that read no policies, labels or readiness
var clusterCases = []struct {
	name, alarms string
	steps        int // of the plan
	says         []string
}{
	{name: "kube-router-healthy"}, {name: "kube-router-policy-admits"},
	{name: "calico-nft-healthy"}, {name: "calico-nft-policy-admits"}, {name: "old-ipip-ipvs-healthy-service"},

	{"kube-router-selector-typo", "no-endpoints worker-a", 0, []string{"has app=web where the selector has app=wbe"}},
	{"calico-nft-selector-typo", "no-endpoints worker-a", 0, []string{"has app=web where the selector has app=wbe"}},
	{"kube-router-not-ready", "no-endpoints worker-a", 0, []string{"pod default/warming is not ready"}},
	{"old-ipip-ipvs-not-ready", "no-endpoints worker-a", 0, []string{"default/notready is not ready (ContainerCreating)"}},
	{"old-coredns-down", "no-endpoints worker-a", 0, []string{"kube-system/kube-dns"}},
	{"kube-router-named-port", "service-port worker-a", 0, []string{"targetPort metrics"}},
	{"kube-router-service-port", "service-port worker-a", 0, []string{"has only 80/tcp"}},
	{"calico-nft-service-port", "service-port worker-a", 0, []string{"has only 80/tcp"}},
	{"old-ipip-ipvs-wrong-service-port", "service-port worker-a", 0, []string{"has only 80/tcp"}},
	{"kube-router-target-port", "port-closed worker-b", 0, []string{"set its targetPort"}},
	{"old-hostgw-nft-one-bad-backend", "port-closed cp", 0, []string{"this one backend is bad"}},
	{"kube-router-other-namespace", "dns-error worker-a", 0, []string{"ledger.billing"}},

	{"kube-router-policy-label", "firewall-reject worker-b", 1, []string{"ingress", "default/let-in", "app=cleint"}},
	{"calico-nft-policy-label", "firewall-drop worker-b", 1, []string{"ingress", "default/let-in", "app=cleint"}},
	{"kube-router-policy-port", "firewall-reject worker-b", 1, []string{"it must give the pod's port, 8080"}},
	{"kube-router-policy-namespace", "firewall-reject worker-b", 1, []string{"has no namespaceSelector"}},
	{"kube-router-policy-snat", "firewall-reject worker-b", 0, []string{"SNAT has replaced the client's address 172.31.3.1"}},
	{"kube-router-policy-dns", "firewall-reject worker-a", 1, []string{"egress", "default/let-out admits DNS"}},
	{"calico-nft-policy-dns", "firewall-drop worker-a", 1, []string{"egress", "default/let-out admits DNS"}},
	{"kube-router-policy-both", "firewall-reject worker-a, firewall-reject worker-b",
		2, []string{"default/shut", "default/closed"}},
	{"calico-nft-policy-both", "firewall-drop worker-a, firewall-drop worker-b", 2, []string{"default/shut", "default/closed"}},
	{"calico-nft-global-policy", "firewall-drop worker-b", 0, []string{"block-web denies it"}},
	{"old-calico-global-policy-deny", "firewall-drop worker-b", 0, []string{"block-web denies it"}},
	{"old-policy-default-deny", "firewall-reject worker-b", 0, []string{"ingress", "default/default-deny"}},
	{"old-calico-policy-default-deny", "firewall-drop worker-b", 0, []string{"ingress", "default/default-deny"}},
	{"old-ipip-ipvs-policy-egress-forgets-dns", "firewall-drop worker-a", 0, []string{"default/client-egress", "rule for DNS"}},

	{"old-calico-felix-crashloop-dns", "node-not-programmed worker-a", 0, []string{"calico-node has not set up worker-a"}},
	{"old-calico-felix-stuck-new-pod", "node-not-programmed worker-b", 0, []string{"No policy is at fault"}},
	{"old-calico-kube-proxy-dead-stale", "node-not-programmed worker-a", 0, []string{"no kube-proxy pod on worker-a"}},
	{"old-kube-proxy-dead-new-service", "node-not-programmed worker-a", 0, []string{"no kube-proxy pod on worker-a"}},
	{"old-flannel-down-on-node", "node-not-programmed worker-a", 0, []string{"no flannel pod on worker-a"}},
	{"old-flannel-wrong-nic-one-node", "tunnel-blocked worker-b", 0, []string{"InternalIP is 172.31.3.103"}},
}

func unpackClusters(t *testing.T) string {
	t.Helper()
	packed, err := os.Open("testdata/clusters.tar.zst")
	if err != nil {
		t.Fatal(err)
	}
	defer packed.Close()
	unpacked, err := zstd.NewReader(packed)
	if err != nil {
		t.Fatal(err)
	}
	defer unpacked.Close()
	files := fstest.MapFS{}
	for archive := tar.NewReader(unpacked); err == nil; {
		var header *tar.Header
		if header, err = archive.Next(); err == nil && header.Typeflag == tar.TypeReg {
			file := &fstest.MapFile{}
			file.Data, err = io.ReadAll(archive)
			files[path.Clean(header.Name)] = file
		}
	}
	dir := t.TempDir()
	if errors.Is(err, io.EOF) {
		err = os.CopyFS(dir, files)
	}
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

func TestRealClusters(t *testing.T) {
	t.Parallel()
	dir := unpackClusters(t)
	loadCase := func(t *testing.T, name string) *capture.Evidence { return load(t, filepath.Join(dir, name)) }
	for _, c := range clusterCases {
		t.Run(c.name, func(t *testing.T) {
			d, result := diagnoseAll(loadCase(t, c.name))
			expect(t, d, c.alarms, c.says...)
			checkSound(t, d, result)
			if len(d.Plan.Steps) != c.steps {
				t.Errorf("the plan has %d steps, want %d", len(d.Plan.Steps), c.steps)
			}
		})
	}
	for name, test := range map[string]func(*testing.T, caseLoader){
		"doctor": doctorOnRealClusters, "hidden enforcer": hiddenEnforcer, "API differs": apiDiffersFromNodes,
	} {
		t.Run(name, func(t *testing.T) { test(t, loadCase) })
	}
}

type caseLoader func(t *testing.T, name string) *capture.Evidence

func doctorOnRealClusters(t *testing.T, loadCase caseLoader) {
	const brokenServices = "!no-endpoints, !service-port" // Most of the clusters have these too.
	for name, want := range map[string]string{
		"kube-router-policy-admits": "", "calico-nft-policy-admits": "", "old-ipip-ipvs-healthy-service": "",
		"kube-router-policy-both":  "", // To close a pod off may be meant.
		"kube-router-healthy":      brokenServices,
		"kube-router-policy-label": "!network-policy", "kube-router-policy-port": "!network-policy",
		"calico-nft-policy-dns":            "!network-policy",
		"old-calico-felix-crashloop-dns":   "node-not-programmed cp, node-not-programmed worker-a, node-not-programmed worker-b",
		"old-calico-felix-stuck-new-pod":   "node-not-programmed worker-b, " + brokenServices,
		"old-calico-kube-proxy-dead-stale": "node-not-programmed worker-a, " + brokenServices,
		"old-flannel-wrong-nic-one-node":   brokenServices + ", !tunnel-blocked worker-b",
	} {
		t.Run(name, func(t *testing.T) { expect(t, Doctor(loadCase(t, name), capture.Ranges{}), want) })
	}
}

// hiddenEnforcer takes Calico's rules and the kernel's drop reasons away, and gives each node Cilium's link.
func hiddenEnforcer(t *testing.T, loadCase caseLoader) {
	hide := func(name, link string) *capture.Evidence {
		evidence := loadCase(t, name)
		for _, h := range evidence.Hosts {
			h.State = h.State.Clone()
			h.State.Firewall, h.State.FirewallBefore, h.State.Drops = host.FirewallDump{}, host.FirewallDump{}, nil
			h.State.Links = append(h.State.Links, host.Link{Name: link, Index: 999})
		}
		return evidence
	}
	d, _ := diagnoseAll(hide("calico-nft-policy-label", "cilium_host"))
	expect(t, d, "network-policy worker-b", "Cilium", "app=cleint", "kubectl apply")
	d, _ = diagnoseAll(hide("calico-nft-policy-dns", "cilium_host"))
	expect(t, d, "network-policy worker-a", "admits DNS", "kubectl apply")
	d, _ = diagnoseAll(hide("calico-nft-global-policy", "cilium_host"))
	expect(t, d, "network-policy worker-b", "most likely", "block-web")
	if strings.Contains(words(d), "kubectl apply") {
		t.Errorf("a policy is advised that another overrules:\n%s", words(d))
	}
	// With no sign of an enforcer, a policy is no lead.
	d, _ = diagnoseAll(hide("calico-nft-policy-label", "dummy0"))
	expect(t, d, "lost-in-host worker-b")
	expect(t, Doctor(hide("calico-nft-policy-both", "cilium_host"), capture.Ranges{}), "")
}

// apiDiffersFromNodes pairs the packets and rules of one case with the policies of another.
func apiDiffersFromNodes(t *testing.T, loadCase caseLoader) {
	mix := func(nodes, api string) *Diagnosis {
		evidence := loadCase(t, nodes)
		evidence.Cluster = loadCase(t, api).Cluster
		evidence.Run.Reach.Flags = []string{"--context=test cluster"}
		d, _ := diagnoseAll(evidence)
		return d
	}
	expect(t, mix("kube-router-healthy", "kube-router-policy-label"), "!policy-not-enforced worker-b", "default/let-in")
	expect(t, mix("kube-router-policy-label", "kube-router-healthy"), "node-not-programmed worker-b", "no policy selects it")
	expect(t, mix("kube-router-policy-label", "kube-router-policy-admits"), "firewall-reject worker-b", "does not follow")
	expect(t, mix("kube-router-policy-label", "kube-router-policy-label"), "firewall-reject worker-b",
		"kubectl apply -f - --context 'test cluster'")
}
