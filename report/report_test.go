package report_test

import (
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"

	"synpath/capture"
	"synpath/correlate"
	"synpath/diagnose"
	found "synpath/diagnose/finding"
	"synpath/internal/phrase"
	"synpath/report"
)

type object = map[string]any

func TestVerdict(t *testing.T) {
	finding := func(severity found.Severity) []*found.Finding {
		return []*found.Finding{{Code: "cidr-overlap", Severity: severity, Summary: phrase.F("Two ranges overlap.")}}
	}
	failedCommand := &capture.Run{Command: &capture.Command{Args: []string{"curl", "a b"}, Host: "master", Exits: []int{0, 7, 0}}}
	for _, test := range []struct {
		name                 string
		ok, unknown, refused int
		findings             []*found.Finding
		run                  *capture.Run
		doctor               bool
		status               int
		want                 string
	}{
		{name: "clean", ok: 1200, findings: finding(found.Info), want: "✓ All 1,200 flows worked\n"},
		{name: "partly known", ok: 1, unknown: 2, want: "✓ 1 of 3 flows worked, and the captures cannot tell"},
		{name: "unknown", unknown: 2, status: 3, want: "? The captures cannot tell how 2 flows ended\n"},
		{name: "empty", status: 3, want: "? No connection attempt"},
		{name: "failed", ok: 1, refused: 2, findings: finding(found.Error), status: 1,
			want: "✗ Two ranges overlap.\n  2 of 3 flows failed: refused.\n"},
		{name: "warning", ok: 2, findings: finding(found.Warning), status: 1,
			want: "! Two ranges overlap.\n  Both flows worked, with 1 warning.\n"},
		{name: "doctor", doctor: true, want: "✓ No fault found"},
		{name: "sick", doctor: true, findings: finding(found.Error), status: 1, want: "  1 error in the configuration.\n"},
		{name: "host lost", ok: 1, run: &capture.Run{Hosts: []capture.RunHost{{Name: "db", Failure: "ssh"}}}, status: 3,
			want: "? The flow worked, but some of the evidence is missing\n"},
		{name: "command", ok: 3, run: failedCommand, status: 3, want: "? The command failed"},
		{name: "exits", ok: 3, run: failedCommand, status: 3,
			want: "$ curl 'a b'  on master ran 3 times: 2 with exit status 0, 1 with"},
		{name: "stopped", ok: 1, run: &capture.Run{Command: &capture.Command{StoppedEarly: true}}, status: 3,
			want: "never connected"},
	} {
		t.Run(test.name, func(t *testing.T) {
			a := &report.Analysis{
				Evidence:  &capture.Evidence{Run: test.run},
				Result:    &correlate.Result{Flows: test.ok + test.unknown + test.refused},
				Diagnosis: &diagnose.Diagnosis{Findings: test.findings}, Doctor: test.doctor,
			}
			a.Result.Outcomes[correlate.OK], a.Result.Outcomes[correlate.Unknown] = test.ok, test.unknown
			a.Result.Outcomes[correlate.Refused] = test.refused
			if text := drawAs(t, a, report.Text); !strings.Contains(text, test.want) || a.ExitStatus() != test.status {
				t.Errorf("want status %d and %q, got %d and\n%s", test.status, test.want, a.ExitStatus(), text)
			}
			for _, format := range documents {
				drawAs(t, a, format)
			}
		})
	}
}

func TestFirstLinesGiveTheCauseAndTheFix(t *testing.T) {
	const screen = 40 // lines
	eachRecording(t, func(t *testing.T, folder string) {
		a := analyze(t, folder)
		if len(a.Diagnosis.Findings) == 0 || a.Diagnosis.Findings[0].Severity == found.Info {
			return
		}
		cause := a.Diagnosis.Findings[0]
		lines := strings.Split(drawAs(t, a, report.Text), "\n")
		top := strings.Join(strings.Fields(strings.Join(lines[:5], " ")), " ")
		saysWhatToDo := strings.Contains(top, " Fix ") || strings.Contains(top, " Next ")
		if !strings.Contains(top, fmt.Sprint(cause.Summary)) || len(cause.Fixes) > 0 && !saysWhatToDo {
			t.Errorf("the first five lines are: %s", top)
		}
		if len(a.Result.Paths) == 1 && len(lines) > screen {
			t.Errorf("one flow takes %d lines:\n%s", len(lines), strings.Join(lines, "\n"))
		}
		verbose, _ := draw(t, a, report.Options{Format: report.Text, Verbose: true})
		for _, line := range cause.Evidence {
			if !strings.Contains(strings.Join(strings.Fields(verbose), " "), fmt.Sprint(line)) {
				t.Errorf("-v lacks %q", line)
			}
		}
	})
}

func TestKnownAndRepeatedFlowsComeBeforeStrangers(t *testing.T) {
	syn := func(second int, dir, src string, srcPort, port int) string {
		return fmt.Sprintf("10:00:%02d.000000 eth0 %s IP %s.%d > 10.1.0.4.%d: Flags [S], seq 7%d, win 64240, length 0\n",
			second, dir, src, srcPort, port, srcPort)
	}
	var scanners, app, db string
	for i := range 100 {
		scanners += syn(0, "In", fmt.Sprint("198.51.100.", i+1), 30000+i, 23+i%7)
	}
	for second := 1; second < 4; second++ {
		app += syn(second, "Out", "10.1.0.2", 40000, 6379)
		db += syn(second, "In", "10.1.0.2", 40000, 6379)
		for i := range 3 {
			db += syn(second, "In", "203.0.113.9", 50000+i, 5432)
		}
	}
	answered := syn(9, "In", "10.1.0.3", 41000, 80) +
		"10:00:09.000100 eth0 Out IP 10.1.0.4.80 > 10.1.0.3.41000: Flags [S.], seq 9, ack 741001, win 64240, length 0\n"

	a := analyze(t, save(t, "app.txt", app), save(t, "db.txt", scanners+db+answered))
	for _, format := range []report.Format{report.Text, report.Markdown, report.HTML} {
		out := drawAs(t, a, format)
		known, repeated := strings.Index(out, ":6379"), strings.Index(out, ":5432")
		if known < 0 || repeated < known || strings.Contains(out, "198.51.100.") ||
			!strings.Contains(out, "100 unknown sources") {
			t.Errorf("%s:\n%.3000s", format, out)
		}
	}
	if a = analyze(t, save(t, "db.txt", scanners+answered)); a.ExitStatus() != report.ExitClean {
		t.Errorf("strangers alone are a fault:\n%s", drawAs(t, a, report.Text))
	}
}

func TestRedactionKeepsTheWordsOfANoticeEvenAfterItWasSaved(t *testing.T) {
	saved, _ := json.Marshal(capture.NewNotice("", phrase.F("master keeps only %d octets of %q", 40, "acme¦master")))
	a := recorded(t, "virbr0-fixed")
	a.Evidence.Notices = []capture.Notice{decode[capture.Notice](t, string(saved))}
	out, notices := draw(t, a, report.Options{Format: report.JSON, Redact: true})
	if !strings.Contains(notices, `master keeps only 40 octets of "name-a|host-`) || strings.Contains(out, "acme") {
		t.Errorf("notices %s, report %s", notices, out)
	}
}

func TestFlowsThatNeededARetryAreToldFromTheRest(t *testing.T) {
	var lines strings.Builder
	for i := range 4 {
		for attempt := range 1 + i%2 {
			fmt.Fprintf(&lines, "10:0%d:0%d.000000 IP 10.0.0.1.400%[1]d > 10.0.0.2.80: Flags [S], seq 700%[1]d, win "+
				"64240, length 0\n", i, attempt)
		}
		fmt.Fprintf(&lines, "10:0%d:0%d.000100 IP 10.0.0.2.80 > 10.0.0.1.400%[1]d: Flags [S.], seq 900, ack %[3]d, win "+
			"64240, length 0\n", i, i%2, 7001+i)
	}
	text := drawAs(t, analyze(t, save(t, "client.txt", lines.String())), report.Text)
	if !strings.Contains(text, "ok, 2 flows\n") || !strings.Contains(text, "ok, 2 flows, each after a retry\n") {
		t.Error(text)
	}
}

func TestEveryDocumentGivesTheCaveatsAndNotices(t *testing.T) {
	a := recorded(t, "virbr0-fixed")
	notice := capture.Notice{Host: "node-9", Text: "no route to it"}
	a.Evidence.Run = &capture.Run{HandshakeOnly: true, Hosts: []capture.RunHost{{Name: "node-9", Failure: "ssh"}},
		Notices: []capture.Notice{notice}}
	a.Evidence.Notices, a.Result.LeftOut = []capture.Notice{notice}, 7
	for _, format := range documents {
		out, notices := draw(t, a, report.Options{Format: format})
		for _, want := range []string{"Only handshakes", "from node-9 is missing", "7 flows outside"} {
			if !strings.Contains(out, want) {
				t.Errorf("%s lacks %q", format, want)
			}
		}
		if strings.Count(notices, "notice: node-9: no route to it\n") != 1 ||
			strings.Contains(out, notice.Text) == (format == report.Text) {
			t.Errorf("%s: the notice is misplaced; standard error has %q", format, notices)
		}
	}
}

func TestTextFitsTheColumnsAndKeepsCommandsWhole(t *testing.T) {
	eachRecording(t, func(t *testing.T, folder string) {
		a := analyze(t, folder)
		text, _ := draw(t, a, report.Options{Format: report.Text, All: true})
		coloured, _ := draw(t, a, report.Options{Format: report.Text, All: true, Colour: true})
		if stripped := regexp.MustCompile("\x1b\\[[0-9;]*m").ReplaceAllString(coloured, ""); stripped != text ||
			coloured == text {
			t.Errorf("colour must change nothing else:\n%s", cmp.Diff(text, stripped))
		}
		commands := map[string]bool{}
		for _, finding := range a.Diagnosis.Findings {
			for _, fix := range finding.Fixes {
				command := fix.Command.String()
				if commands[command] = true; !strings.Contains(text, " "+command+"\n") && command != "" {
					t.Errorf("no line ends in the command %s", fix.Command)
				}
			}
		}
		for _, step := range a.Diagnosis.Plan.Steps {
			commands[step.Command.String()], commands["Undo  "+step.Undo.String()] = true, true
			commands["Run   "+step.Command.String()] = true
		}
		for line := range strings.SplitSeq(text, "\n") {
			if utf8.RuneCountInString(line) > 100 && !commands[strings.TrimSpace(line)] || strings.HasSuffix(line, " ") {
				t.Errorf("too wide, or ends in a space: %q", line)
			}
		}
	})
}

func TestJSONExamplesAreLinesOfJSONL(t *testing.T) {
	eachRecording(t, func(t *testing.T, folder string) {
		a := analyze(t, folder)
		first, counts := map[float64]object{}, map[float64]float64{}
		for line := range strings.Lines(drawAs(t, a, report.JSONL)) {
			flow := decode[object](t, line)
			path, _ := flow["path"].(float64)
			if counts[path]++; first[path] == nil {
				first[path] = flow
			}
		}
		paths := decode[struct {
			Paths []struct {
				ID, Count float64
				Example   object
			}
		}](t, drawAs(t, a, report.JSON)).Paths
		if len(paths) != len(a.Result.Paths) || len(paths) != len(counts) {
			t.Fatalf("%d paths in JSON, %d in JSONL", len(paths), len(counts))
		}
		for _, path := range paths {
			if diff := cmp.Diff(first[path.ID], path.Example); diff != "" && path.Count == 1 || counts[path.ID] != path.Count {
				t.Errorf("path %v has %v flows of %v:\n%s", path.ID, counts[path.ID], path.Count, diff)
			}
		}
	})
}

func TestNoControlCodeGetsThrough(t *testing.T) {
	for _, format := range append(documents, report.JSONL) {
		for _, redact := range []bool{false, true} {
			out, notices := draw(t, hostile(t), report.Options{Format: format, Redact: redact, All: true})
			if at := strings.IndexFunc(out+notices, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }); at >= 0 ||
				!utf8.ValidString(out) {
				t.Errorf("%s has a control code or broken UTF-8 at %d", format, at)
			}
			if strings.Contains(out+notices, "\n# ") {
				t.Errorf("%s: a name started a line of its own", format)
			}
			if format == report.JSON || format == report.JSONL {
				decode[object](t, out)
			}
		}
	}
}

func TestMarkupIsInertInMarkdown(t *testing.T) {
	var outside []string
	fence, language := "", ""
	for line := range strings.SplitSeq(drawAs(t, hostile(t), report.Markdown), "\n") {
		switch info := strings.TrimLeft(line, "`"); {
		case fence == "" && strings.HasPrefix(line, "```") && !strings.Contains(info, "`"):
			fence, language = strings.TrimSuffix(line, info), info
		case fence == "":
			if strings.HasPrefix(line, "|") && strings.Count(line, "|")-strings.Count(line, `\|`) != 9 {
				t.Errorf("a row has the wrong number of cells: %s", line)
			}
			outside = append(outside, withoutCodeSpans(line))
		case strings.HasPrefix(line, fence) && info == "":
			fence = ""
		case language == "mermaid":
			if bare := regexp.MustCompile(`#\d+;|<br/>|->>`).ReplaceAllString(line, ""); strings.ContainsAny(bare, "<>;#\"`%") {
				t.Errorf("Mermaid syntax in %s", line)
			}
		}
	}
	text := regexp.MustCompile(`(?m)^#+ |^> |</?(details|summary)>`).ReplaceAllString(strings.Join(outside, "\n"), "")
	if at := strings.IndexAny(text, "<>[]@#`"); at >= 0 || fence != "" {
		t.Errorf("live markup in %.200s", text[max(at-40, 0):])
	}
}

func withoutCodeSpans(line string) string {
	runs := regexp.MustCompile("`+").FindAllStringIndex(line, -1)
	for i := 1; i < len(runs); i++ {
		if runs[i][1]-runs[i][0] == runs[0][1]-runs[0][0] {
			return line[:runs[0][0]] + withoutCodeSpans(line[runs[i][1]:])
		}
	}
	return line
}

func TestLargeAnalysisGivesSmallReports(t *testing.T) {
	a := overLimit(t)
	text, notices := draw(t, a, report.Options{Format: report.Text})
	if lines := strings.Count(text+notices, "\n"); lines > 100 {
		t.Errorf("%d lines:\n%s%s", lines, notices, text)
	}
	// The one finding of its kind comes last of 600, and must not be crowded out.
	for _, want := range []string{"rp-filter on worker-199", "590 more findings (590 lost-between-hosts)", "99,988 more paths",
		"188 more notices"} {
		if !strings.Contains(text+notices, want) {
			t.Errorf("no %q in\n%s", want, text)
		}
	}
	const issueLimit = 65536 // of a GitHub issue
	for format, limit := range map[report.Format]int{report.Markdown: issueLimit, report.HTML: 5e6, report.JSON: 5e6} {
		if size := len(drawAs(t, a, format)); size > limit {
			t.Errorf("%s takes %d bytes", format, size)
		}
	}
	got := decode[struct {
		Paths    []struct{ Count int }
		Unlisted struct{ Paths, Flows int }
	}](t, drawAs(t, a, report.JSON))
	if len(got.Paths)+got.Unlisted.Paths != len(a.Result.Paths) || 10*len(got.Paths)+got.Unlisted.Flows != a.Result.Flows {
		t.Errorf("%d paths are listed, and %+v are not", len(got.Paths), got.Unlisted)
	}
}

func BenchmarkCrowded(b *testing.B) {
	a := overLimit(b)
	for _, format := range documents {
		b.Run(string(format), func(b *testing.B) {
			for b.Loop() {
				if err := report.Write(io.Discard, io.Discard, a, report.Options{Format: format}); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
