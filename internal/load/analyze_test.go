package load_test

import (
	"io"
	"strings"
	"testing"

	"synpath/capture/folder"
	"synpath/correlate"
	"synpath/internal/load"
	"synpath/report"
	"synpath/trace"
)

func write(t testing.TB, spec load.Spec) (dir string, totals load.Totals) {
	t.Helper()
	dir = t.TempDir()
	totals, err := load.Write(dir, spec)
	if err != nil {
		t.Fatal(err)
	}
	return dir, totals
}

// shapes are small enough for a test, and large enough for the code that only large captures reach.
var shapes = map[string]load.Spec{
	"segments":     {Hosts: 3, Flows: 8000, Segments: 45, Snap: 96},
	"pcapng":       {Hosts: 3, Flows: 8000, Segments: 12, Snap: 96, Format: load.Pcapng},
	"cooked":       {Hosts: 3, Flows: 8000, Segments: 12, Snap: 102, Cooked: true},
	"IPv6, VXLAN":  {Hosts: 3, Flows: 4000, Segments: 12, Snap: 190, IPv6: true, VXLAN: true},
	"wide":         {Hosts: 200, Flows: 50_000},
	"distinct":     {Hosts: 200, Flows: 10_000, Pattern: load.DistinctPaths},
	"scan":         {Hosts: 2, Flows: 10_000, Pattern: load.Scan},
	"routing loop": {Hosts: 2, Flows: 100, Pattern: load.RoutingLoop},
	"bridge loop":  {Hosts: 2, Flows: 20_000, Pattern: load.BridgeLoop},
}

func TestAnalysisFindsTheTotals(t *testing.T) {
	for name, spec := range shapes {
		t.Run(name, func(t *testing.T) {
			dir, want := write(t, spec)
			a, err := trace.Analyze(t.Context(), []string{dir}, trace.AnalysisOptions{})
			if err != nil {
				t.Fatal(err)
			}
			r := a.Result
			got := load.Totals{Packets: int(a.Evidence.Packets), Flows: r.Flows, Rewritten: r.Rewritten,
				Failed: r.Flows - r.Outcomes[correlate.OK]}
			if got != want {
				t.Errorf("got %+v, want %+v", got, want)
			}
		})
	}
}

func TestAScanIsOnePathAndItsPortsCanBeSelected(t *testing.T) {
	dir, totals := write(t, shapes["scan"])
	for want, ports := range map[int][]uint16{totals.Flows: nil, 1: {80, 443}} {
		var options trace.AnalysisOptions
		options.Select.Ports = ports
		a, err := trace.Analyze(t.Context(), []string{dir}, options)
		if err != nil || len(a.Result.Paths) != max(len(ports), 1) || a.Result.Paths[0].Count != want {
			t.Fatalf("ports %v: %v, %+v", ports, err, a)
		}
		flows := 0
		_ = a.Result.EachFlow(func(*correlate.Flow, *correlate.Path) error { flows++; return nil })
		if flows != a.Result.Flows {
			t.Errorf("%d of %d flows have a path", flows, a.Result.Flows)
		}
	}
}

func TestTooManyPathsAreRefused(t *testing.T) {
	dir, _ := write(t, load.Spec{Hosts: 2, Flows: 4000, Pattern: load.Scan})
	options := trace.AnalysisOptions{Read: folder.Options{Limit: 30_000}}
	if _, err := trace.Analyze(t.Context(), []string{dir}, options); err == nil ||
		!strings.Contains(err.Error(), "4000 distinct paths") {
		t.Errorf("got the error %v", err)
	}
	options.Select.Ports = []uint16{80}
	if _, err := trace.Analyze(t.Context(), []string{dir}, options); err != nil {
		t.Errorf("narrowed as the message says: %v", err)
	}
}

// BenchmarkAnalyze is what `make profile` records.
func BenchmarkAnalyze(b *testing.B) {
	for _, name := range []string{"segments", "pcapng", "cooked", "IPv6, VXLAN", "wide"} {
		spec := shapes[name]
		spec.Flows *= 10
		b.Run(name, func(b *testing.B) {
			dir, _ := write(b, spec)
			for b.Loop() {
				a, err := trace.Analyze(b.Context(), []string{dir}, trace.AnalysisOptions{})
				if err == nil {
					err = report.Write(io.Discard, io.Discard, a, report.Options{Format: report.Text})
				}
				if err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
