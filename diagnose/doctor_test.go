package diagnose

import (
	"net/netip"
	"testing"
	"time"

	"synpath/capture"
	"synpath/capture/cluster"
	"synpath/capture/folder"
	"synpath/capture/host"
	"synpath/correlate"
	"synpath/diagnose/forward"
	"synpath/diagnose/topology"
)

func loadState(t *testing.T, name string) *capture.Evidence {
	t.Helper()
	evidence, err := folder.Load(t.Context(), []string{recordingDir(t, name)}, folder.Options{StateOnly: true})
	if err != nil {
		t.Fatal(err)
	}
	for _, h := range evidence.Hosts {
		h.State.Conntrack = nil
	}
	return evidence
}

func TestDoctorPredicts(t *testing.T) {
	const rejects = "firewall-reject m1, firewall-reject w1, firewall-reject w2"
	for name, want := range map[string]string{
		"flannel-healthy": "", "virbr0-fixed": "", "k8s-nft-healthy": "", "overlay-healthy": "",
		"virbr0-snat":        "bridge-snat kvm-host, !rp-filter kvm-host",
		"two-hypervisors":    "!bridge-snat hv2",
		"firewalld-iptables": rejects,
		"firewalld-nftables": rejects,
		"vxlan-blocked":      "tunnel-blocked worker-b",
		"tunnel-sender":      "tunnel-blocked n1",
		"forwarding-off":     "forwarding-off worker-b",
		"bridge-nf-off":      "reply-not-translated worker-b",
		"cidr-overlap":       "cidr-overlap, firewall-drop raspi-02, !pod-cidr-missing",
		"pod-route-missing":  "no-route n1",
		"k8s-snat":           "!unexpected-snat worker-a",
	} {
		t.Run(name, func(t *testing.T) {
			d := Doctor(loadState(t, name), capture.Ranges{})
			expect(t, d, want)
			checkSound(t, d, &correlate.Result{})
			for _, f := range d.Findings {
				if f.Rule != nil && f.Basis != forward.Predicted {
					t.Errorf("%s is %s", f.Code, f.Basis)
				}
			}
		})
	}
}

func TestDoctorChecksSettings(t *testing.T) {
	for _, c := range []struct {
		name   string
		change func(e *capture.Evidence, node *capture.Host)
		want   string
		says   string
	}{
		{"tunnel too wide", func(_ *capture.Evidence, h *capture.Host) { h.State.Link("flannel.1").MTU = 1500 },
			"!mtu-blackhole cp", "mtu 1450"},
		{"one host with jumbo frames", func(_ *capture.Evidence, h *capture.Host) { h.State.Link("eth0").MTU = 9000 },
			"!mtu-blackhole", "do not agree"},
		{"Docker over another node's pods", func(_ *capture.Evidence, h *capture.Host) {
			h.State.Links = append(h.State.Links, host.Link{Name: "docker0", Kind: "bridge", Addrs: prefixes("10.244.2.129/25")})
		}, "!cidr-overlap cp", "the pods of worker-b"},
		{"conntrack nearly full", func(_ *capture.Evidence, h *capture.Host) {
			h.State.Sysctls[topology.ConntrackMax], h.State.Sysctls["net.netfilter.nf_conntrack_count"] = "100000", "91000"
		}, "!conntrack-full cp", "nf_conntrack_max=200000"},
		{"clocks apart", func(e *capture.Evidence, _ *capture.Host) {
			e.Run = &capture.Run{Hosts: []capture.RunHost{{Name: "cp", ClockError: 1},
				{Name: "worker-a", ClockOffset: int64(time.Minute), ClockError: 1}}}
		}, "", "worker-a is 1m0s ahead of cp"},
	} {
		t.Run(c.name, func(t *testing.T) {
			evidence := loadState(t, "flannel-healthy")
			c.change(evidence, evidence.Hosts[0])
			expect(t, Doctor(evidence, capture.Ranges{}), c.want, c.says)
		})
	}
}

func prefixes(texts ...string) (all []netip.Prefix) {
	for _, text := range texts {
		all = append(all, netip.MustParsePrefix(text))
	}
	return all
}

func TestRanges(t *testing.T) {
	for _, c := range []struct {
		name, recording string
		ranges          capture.Ranges
		want, says      string
	}{
		{"apart", "", capture.Ranges{Pod: prefixes("10.244.0.0/16"), Service: prefixes("10.96.0.0/12")}, "", ""},
		{"pods inside Services", "", capture.Ranges{Pod: prefixes("10.100.0.0/16"), Service: prefixes("10.96.0.0/12")},
			"cidr-overlap", "CIDRNotAvailable"},
		{"pods inside the default", "", capture.Ranges{Pod: prefixes("10.100.0.0/16")}, "!cidr-overlap", "kubeadm's default"},
		{"the proposal is free", "", capture.Ranges{Pod: prefixes("10.244.0.0/16"), Service: prefixes("10.0.0.0/8")},
			"cidr-overlap", "such as 172.20.0.0/16"},
		{"IPv6", "", capture.Ranges{Pod: prefixes("fd00::/48"), Service: prefixes("fd00::/112")}, "cidr-overlap",
			"such as fd00:10:244::/56"},
		{"dual stack", "", capture.Ranges{Pod: prefixes("10.244.0.0/16", "fd00:1::/56"),
			Service: prefixes("10.96.0.0/12", "fd00:2::/112")}, "", ""},
		{"pool in the hosts' subnet", "flannel-healthy", capture.Ranges{LB: prefixes("172.31.3.240/28")}, "", ""},
		{"pool with a node", "flannel-healthy", capture.Ranges{LB: prefixes("172.31.3.96/28")}, "!cidr-overlap",
			"172.31.3.101 (node cp)"},
		{"pods over the hosts' subnet", "flannel-healthy", capture.Ranges{Pod: prefixes("172.16.0.0/12")}, "!cidr-overlap",
			"host range 172.31.3.0/24"},
	} {
		t.Run(c.name, func(t *testing.T) {
			evidence := &capture.Evidence{}
			if c.recording != "" {
				evidence = loadState(t, c.recording)
			}
			expect(t, Doctor(evidence, c.ranges), c.want, c.says)
		})
	}
}

func TestPodCIDRMissing(t *testing.T) {
	given, without := cluster.Node{Name: "a", PodCIDRs: prefixes("10.244.0.0/24")}, cluster.Node{Name: "b"}
	expect(t, Doctor(&capture.Evidence{Cluster: &cluster.State{Nodes: []cluster.Node{given, without}}}, capture.Ranges{}),
		"!pod-cidr-missing", "given to b")
	// A plug-in with its own address management needs none.
	expect(t, Doctor(&capture.Evidence{Cluster: &cluster.State{Nodes: []cluster.Node{without}}}, capture.Ranges{}), "")
}

func TestDoctorBlamesNoRouterForAnUntranslatedService(t *testing.T) {
	evidence := loadState(t, "flannel-healthy")
	filterRules(hostNamed(t, evidence, "worker-a"), "")
	expect(t, Doctor(evidence, capture.Ranges{}), "node-not-programmed worker-a",
		"service default/kubernetes, but no rule on worker-a", "service default/kubernetes, but no rule on worker-a")
}

func TestDoctorOnlyWarnsOfABridgeSNATThatTheReplySurvives(t *testing.T) {
	evidence := loadState(t, "virbr0-snat")
	sysctls := hostNamed(t, evidence, "kvm-host").State.Sysctls
	sysctls["net.ipv4.conf.all.rp_filter"], sysctls["net.ipv4.conf.virbr0.rp_filter"] = "0", "0"
	expect(t, Doctor(evidence, capture.Ranges{}), "!bridge-snat kvm-host")
}

func TestDoctorFindsAStaleOverlayMAC(t *testing.T) {
	evidence := loadState(t, "flannel-healthy")
	hostNamed(t, evidence, "worker-b").State.Link("flannel.1").MAC[0] = 0x6a
	expect(t, Doctor(evidence, capture.Ranges{}), "stale-mac cp, stale-mac worker-a", "but worker-b has 6a:")
}

func TestDoctorFindsNodesThatAnnounceOneAddress(t *testing.T) {
	evidence := loadState(t, "overlay-to-self")
	for _, name := range []string{"n1", "n2"} {
		hostNamed(t, evidence, name).State.Link("flannel.1").Tunnel.Local = netip.MustParseAddr("10.0.2.15")
	}
	expect(t, Doctor(evidence, capture.Ranges{}), "tunnel-blocked n1, tunnel-blocked n2", "back to n1 itself")
}

func TestDoctorFindsABridgeOutsideItsPodCIDR(t *testing.T) {
	evidence := loadState(t, "flannel-healthy")
	node, stale := hostNamed(t, evidence, "worker-b").State, netip.MustParsePrefix("10.244.9.1/24")
	node.Link("cni0").Addrs = []netip.Prefix{stale}
	for i, route := range node.Routes {
		if route.Dst.String() == "10.244.2.0/24" {
			node.Routes[i].Dst = stale.Masked()
		}
	}
	expect(t, Doctor(evidence, capture.Ranges{}), "no-route worker-b",
		"has the subnet 10.244.9.0/24, but the node's podCIDR is 10.244.2.0/24")
}
