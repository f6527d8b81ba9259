package report_test

import (
	"slices"
	"strings"
	"testing"

	"synpath/capture"
	"synpath/correlate"
	"synpath/report"
)

func TestBaseline(t *testing.T) {
	broken, fixed, other := recorded(t, "virbr0-snat"), recorded(t, "virbr0-fixed"), recorded(t, "nat66")
	blind := analyze(t, recordings+"/virbr0-fixed/master", recordings+"/virbr0-fixed/node-2")
	stalled, reset := recorded(t, "mtu-blackhole"), analyze(t, save(t, "client.txt", resetPaste))
	answered := analyze(t, save(t, "client.txt", strings.Replace(resetPaste, "[R.], seq 1,", "[P.], seq 1:11,", 1)))
	handshake := analyze(t, save(t, "client.txt", strings.Join(strings.SplitAfter(resetPaste, "\n")[:2], "")))
	unwatched := recorded(t, "mtu-blackhole")
	unwatched.Evidence.Run, unwatched.Diagnosis.Findings = &capture.Run{HandshakeOnly: true}, nil
	for _, p := range unwatched.Result.Paths {
		p.Outcome, p.Stall = correlate.OK, nil
	}
	for _, test := range []struct {
		name        string
		before, now *report.Analysis
		want, never []string
	}{
		{"fixed", broken, fixed, []string{"fixed: the SNAT on kvm-host is gone", "fixed: , and the flow now connects",
			"gone: bridge-snat on kvm-host"}, []string{"remains:", "new:"}},
		{"broken", fixed, broken, []string{"broken: the SNAT on kvm-host is new", "new: bridge-snat on kvm-host"},
			[]string{"gone:", "fixed:"}},
		{"not fixed", broken, broken, []string{"remains: still fails (reply lost)", "remains: bridge-snat"},
			[]string{"gone:", "changed:"}},
		{"unchanged", fixed, fixed, []string{"none:"}, []string{"changed:"}},
		{"other traffic", broken, other, []string{"untested: does not test it again", "untested: bridge-snat"},
			[]string{"gone:", "fixed:"}},
		{"reset gone", reset, answered, []string{"gone: connection-reset"}, []string{"untested:"}},
		{"reset not looked for", reset, handshake, []string{"untested: connection-reset"}, []string{"gone:"}},
		{"stall not looked for", stalled, unwatched, []string{"untested: only handshakes", "untested: mtu-blackhole"},
			[]string{"gone:", "fixed:"}},
		{"host not captured", broken, blind, []string{"fixed: now connects", "untested: bridge-snat"},
			[]string{"gone:", "fixed: SNAT on kvm-host"}},
	} {
		t.Run(test.name, func(t *testing.T) {
			out, _ := draw(t, test.now, report.Options{Format: report.JSON, Baseline: test.before})
			type change struct{ Kind, Text string }
			changes := decode[struct{ Baseline struct{ Changes []change } }](t, out).Baseline.Changes
			for _, pattern := range slices.Concat(test.want, test.never) {
				kind, words, _ := strings.Cut(pattern, ":")
				found := slices.ContainsFunc(changes, func(c change) bool {
					return c.Kind == kind &&
						strings.Contains(c.Text, strings.TrimSpace(words))
				})
				if found != slices.Contains(test.want, pattern) {
					t.Errorf("%q found: %t, in %q", pattern, found, changes)
				}
			}
			for _, format := range []report.Format{report.Text, report.Markdown, report.HTML} {
				if out, _ := draw(t, test.now, report.Options{Format: format,
					Baseline: test.before}); !strings.Contains(strings.Join(strings.Fields(out), " "),
					changes[0].Text[len(changes[0].Text)-20:]) {
					t.Errorf("%s lacks %q", format, changes[0].Text)
				}
			}
		})
	}
}
