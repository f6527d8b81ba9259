package report_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"synpath/report"
)

func TestABlockedNameHasOneFinding(t *testing.T) {
	file := filepath.Join(t.TempDir(), "laptop.txt")
	const text = `10:00:00.000000 IP 10.0.0.1.4000 > 10.0.0.53.53: 700+ A? ads.test. (26)
10:00:00.000100 IP 10.0.0.1.4000 > 10.0.0.53.53: 701+ AAAA? ads.test. (26)
10:00:00.001000 IP 10.0.0.53.53 > 10.0.0.1.4000: 700 1/0/0 A 0.0.0.0 (42)
10:00:00.001100 IP 10.0.0.53.53 > 10.0.0.1.4000: 701 NXDomain 0/0/0 (26)
10:00:00.100000 IP 127.0.0.1.4002 > 127.0.0.1.80: Flags [S], seq 1000000, win 502, length 0
10:00:00.100100 IP 127.0.0.1.80 > 127.0.0.1.4002: Flags [R.], seq 0, ack 1000001, win 0, length 0
`
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	a := analyze(t, file)
	if findings := a.Diagnosis.Findings; len(findings) != 1 || !strings.Contains(findings[0].Summary.String(), "0.0.0.0") {
		t.Error(draw(t, a, report.Options{Format: report.Text}))
	}
}

func TestDNSAnswersAreShownAndRedacted(t *testing.T) {
	file := filepath.Join(t.TempDir(), "laptop.txt")
	const text = `10:00:00.000000 IP 10.0.0.1.4000 > 10.0.0.53.53: 700+ A? missing. (25)
10:00:00.001000 IP 10.0.0.53.53 > 10.0.0.1.4000: 700 NXDomain 0/0/0 (25)
10:00:01.000000 IP 10.0.0.1.4001 > 10.0.0.53.53: 701+ A? bridge. (24)
10:00:01.001000 IP 10.0.0.53.53 > 10.0.0.1.4001: 701 2/0/0 CNAME payroll., A 10.7.7.7 (60)
10:00:01.002000 IP 10.0.0.1.4002 > 10.7.7.7.80: Flags [S], seq 1000000, win 502, length 0
10:00:01.003000 IP 10.7.7.7.80 > 10.0.0.1.4002: Flags [S.], seq 2000000, ack 1000001, win 502, length 0
`
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	a := analyze(t, file)
	for _, format := range []report.Format{report.Text, report.Markdown, report.JSON, report.JSONL} {
		plain, _ := draw(t, a, report.Options{Format: format, Verbose: true})
		redacted, _ := draw(t, a, report.Options{Format: format, Verbose: true, Redact: true})
		for _, word := range []string{"missing", "bridge", "payroll", "10.7.7.7"} {
			if !strings.Contains(plain, word) || strings.Contains(redacted, word) {
				t.Errorf("%s in %v:\n%s\nredacted:\n%s", word, format, plain, redacted)
			}
		}
		if !strings.Contains(redacted, "NXDOMAIN") {
			t.Errorf("%v lacks the response code:\n%s", format, redacted)
		}
	}
}
