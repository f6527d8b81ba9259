package diagnose

import (
	"net/netip"
	"testing"

	"synpath/capture"
	"synpath/capture/host"
	"synpath/correlate"
)

// These add state that the lab's kernel cannot have to recordings.

func stateOf(t *testing.T, evidence *capture.Evidence, name string) *host.State {
	t.Helper()
	for _, h := range evidence.Hosts {
		if h.Name == name {
			h.State = h.State.Clone()
			return h.State
		}
	}
	t.Fatalf("there is no host %s", name)
	return nil
}

func TestPluginsProgramIsNotRemoved(t *testing.T) {
	for program, says := range map[string]string{
		"cil_from_netdev": "cilium-dbg monitor --type drop", "cali_tc_preamble": "calico-node -bpf counters " +
			"dump", "other": "tc filter del",
	} {
		evidence := load(t, recordingDir(t, "lab-tc-ingress-drop"))
		router := stateOf(t, evidence, "router")
		router.Links = append(router.Links, host.Link{Name: "cilium_host"})
		router.Attachments[0].Program = program
		d, _ := diagnoseAll(evidence)
		expect(t, d, "tc-drop router", program, says)
	}
}

func TestSNATTakesAFlowOutOfIPsec(t *testing.T) {
	for remote, want := range map[string]string{"10.2.0.0/24": "ipsec-policy router, !arp-unanswered server",
		"10.7.0.0/24": "arp-unanswered server"} {
		evidence := load(t, recordingDir(t, "snat-no-return"))
		stateOf(t, evidence, "router").IPsec = []host.IPsecPolicy{
			{Dir: "out", Src: netip.MustParsePrefix("10.1.0.0/24"), Dst: netip.MustParsePrefix(remote), Encrypt: true},
		}
		d, _ := diagnoseAll(evidence)
		expect(t, d, want)
	}
}

func TestTwoNodesWithOnePodRange(t *testing.T) {
	evidence := loadState(t, "flannel-healthy")
	evidence.Cluster.Node("cp").PodCIDRs = evidence.Cluster.Node("worker-b").PodCIDRs
	d, _ := diagnoseAll(evidence)
	expect(t, d, "!cidr-overlap", "have the same pod range, 10.244.2.0/24")
}

func TestPredictOneConnection(t *testing.T) {
	for _, c := range []struct {
		recording, from, to, want string
		works                     bool
	}{
		{"router-healthy", "client", "10.2.0.2:80", "", true},
		{"router-healthy", "client", "[fd00:2::2]:80", "", true},
		{"router-healthy", "client", "10.2.0.2", "", true},
		{"router-healthy", "client", "10.2.0.2:9/udp", "port-closed server", false},
		{"reply-drop", "client", "10.2.0.2:80", "firewall-drop router", false},
	} {
		connection := Connection{Host: c.from}
		if err := connection.ParseTarget(c.to); err != nil {
			t.Fatal(err)
		}
		d, err := Predict(loadState(t, c.recording), capture.Ranges{}, connection)
		if err != nil {
			t.Fatal(err)
		}
		expect(t, d, c.want)
		checkSound(t, d, &correlate.Result{})
		if steps := d.Prediction.Steps; d.Prediction.Works != c.works || steps[len(steps)-1].IsEnd == c.works {
			t.Errorf("%s in %s: got %+v", c.to, c.recording, d.Prediction)
		}
	}
	for _, bad := range []string{"", "nas:80", "10.0.0.1:0", "10.0.0.1:80/sctp", "10.0.0.1/udp", "10.0.0.1:70000"} {
		if new(Connection).ParseTarget(bad) == nil {
			t.Errorf("%q was taken for a target", bad)
		}
	}
}
