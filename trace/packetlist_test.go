package trace_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"synpath/correlate"
	"synpath/internal/lab"
	"synpath/trace"
)

// tcpOutcomes gives each connection's ends, outcome, hosts and rewrites of an address.
func tcpOutcomes(t *testing.T, inputs []string) (flows []string) {
	t.Helper()
	analysis, err := trace.Analyze(t.Context(), inputs, trace.AnalysisOptions{})
	if err != nil {
		t.Fatal(err)
	}
	for _, p := range analysis.Result.Paths {
		var hosts, rewrites []string
		for _, hop := range p.Hops {
			hosts = append(hosts, hop.Host.Name)
		}
		for _, r := range p.Rewrites {
			rewrites = append(rewrites, fmt.Sprint(r.Field, r.From.Addr, r.To.Addr))
		}
		if p.Proto == correlate.TCP {
			flows = append(flows, fmt.Sprint(p.Origin.Src, p.Origin.Dst, p.Outcome, p.Count, slices.Compact(hosts), rewrites))
		}
	}
	slices.Sort(flows)
	return flows
}

func TestTsharksLinesGiveTheFlowsOfTheirCaptures(t *testing.T) {
	lab.Long(t)
	lab.RequireTools(t, "tshark")
	for _, name := range []string{"virbr0-fixed", "nat66", "lab-no-route", "lab-reply-dropped", "no-endpoints"} {
		files, _ := filepath.Glob(filepath.Join("../testdata/pcaps", name, "*", "any.pcap*"))
		var captures, lists []string
		for _, file := range files {
			host, list := filepath.Base(filepath.Dir(file)), filepath.Join(t.TempDir(), "list.txt")
			out, err := exec.Command("tshark", "-nr", file, "-d", "udp.port==8472,vxlan").Output()
			if err != nil || os.WriteFile(list, out, 0o600) != nil {
				t.Fatal(err)
			}
			captures, lists = append(captures, host+"="+file), append(lists, host+"="+list)
		}
		want := tcpOutcomes(t, captures)
		if diff := cmp.Diff(want, tcpOutcomes(t, lists)); diff != "" || len(want) == 0 {
			t.Errorf("%s (-captures +lists):\n%s", name, diff)
		}
		if diff := cmp.Diff(want, tcpOutcomes(t, slices.Concat(captures[:1], lists[1:]))); diff != "" {
			t.Errorf("%s (-captures +mixed):\n%s", name, diff)
		}
	}
}
