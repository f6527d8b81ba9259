package policy

import (
	"compress/gzip"
	"encoding/json"
	"os"
	"slices"
	"testing"

	"synpath/capture/cluster"
)

// recording is what a real enforcer did with the same flows under many random sets of policies. See testdata/README.md.
type recording struct {
	Cluster json.RawMessage
	Flows   []string
	Rounds  []struct {
		Policies []json.RawMessage
		Passed   string // a 0 or a 1 for each flow
	}
}

func readRecording(t *testing.T, enforcer string) (r recording) {
	t.Helper()
	file, err := os.Open("testdata/" + enforcer + ".json.gz")
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	unpacked, err := gzip.NewReader(file)
	if err == nil {
		err = json.NewDecoder(unpacked).Decode(&r)
	}
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func (r recording) state(t *testing.T, policies ...json.RawMessage) *cluster.State {
	return parse(t, slices.Concat(append(policies, r.Cluster, []byte(`{"kind": "Reading"}`))...))
}

func bothWays(state *cluster.State, flow Flow) [2]*Verdict {
	return [2]*Verdict{Check(state, cluster.Ingress, flow), Check(state, cluster.Egress, flow)}
}

// kubeRouterDeparture names the known way in which kube-router 2.7.1 departs from the API for a flow, or returns "".
func kubeRouterDeparture(state *cluster.State, verdicts [2]*Verdict, passed bool) (reason string) {
	isNamed := func(port cluster.PolicyPort) bool { return port.Port.Name != "" }
	for direction, v := range verdicts {
		var byName, byOtherWay bool
		for _, p := range v.Isolating {
			for _, rule := range p.Rules[direction] {
				byName = byName || slices.ContainsFunc(rule.Ports, isNamed) && v.match(state, p, rule).Peer == PeerMatches
			}
			other := verdicts[1-direction]
			byOtherWay = byOtherWay || slices.Contains(other.Isolating, p) &&
				slices.ContainsFunc(p.Rules[other.Direction], func(rule cluster.PolicyRule) bool {
					miss := other.match(state, p, rule)
					return miss.Peer == PeerMatches && (!miss.Port || slices.ContainsFunc(rule.Ports, isNamed))
				})
		}
		switch {
		case passed && v.Result != Denied:
		case byName:
			reason = "it looks a port's name up in other pods than the server, or in none"
		case passed && byOtherWay:
			reason = "it takes a policy's ingress rules for its egress rules, and the reverse, if the policy selects both pods"
		case passed:
			return ""
		}
	}
	return reason
}

func TestAgreesWithRealEnforcers(t *testing.T) {
	for _, enforcer := range []string{"kube-router", "calico"} {
		r, counts := readRecording(t, enforcer), map[string]int{}
		for round, recorded := range r.Rounds {
			state := r.state(t, recorded.Policies...)
			for i, text := range r.Flows {
				verdicts, passed := bothWays(state, flowOf(text)), recorded.Passed[i] == '1'
				result := max(verdicts[0].Result, verdicts[1].Result)
				if result == Undefined || passed == (result == Allowed) {
					counts[result.String()]++
				} else if reason := kubeRouterDeparture(state, verdicts, passed); enforcer == "kube-router" && reason != "" {
					counts[reason]++
				} else {
					t.Errorf("%s, round %d, %s: %v, but passed is %t", enforcer, round, text, result, passed)
				}
			}
		}
		if t.Log(enforcer, counts); counts["allowed"] < 500 || counts["denied"] < 500 || counts["unknown"] > 0 {
			t.Errorf("%s: the recording tests too little: %v", enforcer, counts)
		}
	}
}

// The advised policy, as kubectl gets it, admits its flow. It blocks nothing new, and opens only that port.
func TestAdmittingPolicy(t *testing.T) {
	r, tested := readRecording(t, "calico"), 0
	for round, recorded := range r.Rounds {
		before := r.state(t, recorded.Policies...)
		for i := round; i < len(r.Flows); i += 97 {
			flow := flowOf(r.Flows[i])
			for direction, v := range bothWays(before, flow) {
				advised := v.Admitting(before)
				if advised == nil {
					continue
				}
				tested++
				after := r.state(t, append(recorded.Policies, []byte(Manifest(advised)))...)
				if Check(after, v.Direction, flow).Result != Allowed {
					t.Errorf("%s does not admit %s", Manifest(advised), r.Flows[i])
				}
				for _, text := range r.Flows {
					other := flowOf(text)
					was, is := bothWays(before, other)[direction].Result, bothWays(after, other)[direction].Result
					if was != is && (is != Allowed || other.Port != flow.Port) {
						t.Errorf("%s changes %s from %v to %v", Manifest(advised), text, was, is)
					}
				}
			}
		}
	}
	if tested < 50 {
		t.Errorf("only %d policies were advised", tested)
	}
}
