package report_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"testing/cryptotest"

	"synpath/capture"
	"synpath/capture/packet"
	"synpath/correlate"
	found "synpath/diagnose/finding"
	"synpath/diagnose/forward"
	"synpath/internal/phrase"
	"synpath/report"
	"synpath/trace"
)

const recordings = "../testdata/pcaps"

// documents are the formats that are drawn from the view.
var documents = []report.Format{report.Text, report.JSON, report.Markdown, report.HTML}

func analyze(t testing.TB, inputs ...string) *report.Analysis {
	t.Helper()
	analysis, err := trace.Analyze(t.Context(), inputs, trace.AnalysisOptions{})
	if err != nil {
		t.Fatal(err)
	}
	return analysis
}

func recorded(t testing.TB, name string) *report.Analysis {
	t.Helper()
	return analyze(t, filepath.Join(recordings, name))
}

func eachRecording(t *testing.T, test func(t *testing.T, folder string)) {
	t.Helper()
	folders, err := filepath.Glob(filepath.Join(recordings, "*", "*", "*.pcap*"))
	if err != nil || len(folders) == 0 {
		t.Fatalf("no recordings: %v", err)
	}
	done := map[string]bool{}
	for _, file := range folders {
		if folder := filepath.Dir(filepath.Dir(file)); !done[folder] {
			done[folder] = true
			t.Run(filepath.Base(folder), func(t *testing.T) {
				cryptotest.SetGlobalRandom(t, 1) // for the keys of redaction
				test(t, folder)
			})
		}
	}
}

func draw(t testing.TB, analysis *report.Analysis, options report.Options) (out, notices string) {
	t.Helper()
	var stdout, stderr bytes.Buffer
	if err := report.Write(&stdout, &stderr, analysis, options); err != nil {
		t.Fatal(err)
	}
	return stdout.String(), stderr.String()
}

func drawAs(t testing.TB, analysis *report.Analysis, format report.Format) string {
	t.Helper()
	out, _ := draw(t, analysis, report.Options{Format: format})
	return out
}

func decode[T any](t testing.TB, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in %.300s", err, text)
	}
	return value
}

func save(t testing.TB, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// markup would break out of a terminal, a page, a Markdown table or fence, and a Mermaid statement, if it were let.
const markup = "\x1b]0;x\a\u009b2J\u202e\r\n# ``` | </script><img src=x onerror=\"document.title='owned'\"> [a](http://b) " +
	"@c; end \xff"

// hostile returns a recorded fault with markup in every text that a file or a host could have supplied.
func hostile(t testing.TB) *report.Analysis {
	t.Helper()
	a := recorded(t, "virbr0-snat")
	for _, h := range a.Evidence.Hosts {
		h.Name += markup
	}
	path := a.Result.Paths[0]
	path.Question, path.Hops[0].Iface = "A "+markup, markup
	path.Hops[1].Log = &capture.KernelLog{Prefix: markup}
	path.Hops[0].Src.Addr = capture.AddrOf(packet.Named(markup))
	a.Evidence.Notices = []capture.Notice{{Host: markup, Text: markup}}
	a.Evidence.Run = &capture.Run{
		Command: &capture.Command{Args: []string{"curl", markup}, Host: markup, Pod: markup, Exits: []int{28}},
		Hosts:   []capture.RunHost{{Name: markup, Failure: markup}},
	}
	rule := &found.Rule{Table: markup, Chain: markup, Text: `-m comment --comment "` + markup + `" -j DROP`,
		Jumps: []string{markup}}
	step := found.Fix{Text: phrase.Value(markup), Host: markup, Command: phrase.Value(markup), Undo: phrase.Value(markup)}
	a.Diagnosis.Plan.Steps = []found.Fix{step}
	for _, severity := range []found.Severity{found.Error, found.Info} {
		a.Diagnosis.Findings = append([]*found.Finding{{
			Code: "firewall-drop", Severity: severity, Basis: forward.Seen, Host: markup, Summary: phrase.Value(markup),
			Evidence: []phrase.Text{phrase.Value(markup)},
			Rule:     rule, Fixes: []found.Fix{{Text: phrase.Value(markup), Host: markup, Command: phrase.Value(markup)}},
			Paths: a.Result.Paths,
		}}, a.Diagnosis.Findings...)
	}
	return a
}

// overLimit returns 200 hosts with a million flows on 100,000 paths, and 600 findings.
func overLimit(t testing.TB) *report.Analysis {
	t.Helper()
	const hosts, paths, failed, findings = 200, 100_000, 10_000, 600
	quiet, err := os.ReadFile(recordings + "/virbr0-snat/node-1/any.pcap")
	if err != nil {
		t.Fatal(err)
	}
	var inputs []string
	for i := range hosts {
		inputs = append(inputs, save(t, fmt.Sprintf("worker-%03d.pcap", i), string(quiet)))
	}
	a := analyze(t, inputs...)
	points := make([]*capture.Point, hosts)
	for i, h := range a.Evidence.Hosts {
		points[i] = &capture.Point{Host: h, Iface: "eth0", Dir: packet.Out}
		a.Evidence.Notices = append(a.Evidence.Notices, capture.Notice{Host: h.Name, Text: "the kernel dropped packets"})
	}
	a.Result.Paths, a.Result.Flows = nil, 10*paths
	a.Result.Outcomes[correlate.NoReply], a.Result.Outcomes[correlate.OK] = 10*failed, 10*(paths-failed)
	for i := range paths {
		p := &correlate.Path{Number: i + 1, Count: 10, Flow: correlate.Flow{Proto: correlate.TCP, Outcome: correlate.OK,
			Attempts: 1}}
		p.Origin.Src = capture.EndpointOf(netip.AddrPortFrom(netip.AddrFrom4([4]byte{10, byte(i >> 16), byte(i >> 8), byte(i)}),
			40000))
		p.Origin.Dst = capture.EndpointOf(netip.MustParseAddrPort("10.96.0.1:443"))
		length := 4
		if i < failed {
			p.Outcome = correlate.NoReply
		}
		if i%100 == 5 { // flooded to every host
			length = hosts
		}
		for hop := range length {
			p.Hops = append(p.Hops, correlate.Hop{Point: points[(i+hop)%hosts], Src: p.Origin.Src, Dst: p.Origin.Dst, Seen: 1})
		}
		a.Result.Paths = append(a.Result.Paths, p)
	}
	a.Diagnosis.Findings = nil
	for i := range findings {
		code := found.Code("lost-between-hosts")
		if i == findings-1 {
			code = "rp-filter"
		}
		a.Diagnosis.Findings = append(a.Diagnosis.Findings, &found.Finding{
			Code: code, Severity: found.Error, Basis: forward.Inferred, Host: a.Evidence.Hosts[i%hosts].Name,
			Summary: phrase.F("The packet leaves one host and never reaches the next."), Paths: a.Result.Paths[16*i : 16*i+16],
		})
	}
	return a
}
