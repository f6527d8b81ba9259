package diagnose

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// diagnosePastes takes each host's lines, and repeats them a second later, as a client that gets no answer does.
func diagnosePastes(t *testing.T, hosts map[string][]string) *Diagnosis {
	t.Helper()
	dir := t.TempDir()
	for name, lines := range hosts {
		var text strings.Builder
		for _, second := range []string{"00", "01", "03"} {
			for i, line := range lines {
				fmt.Fprintf(&text, "10:00:%s.%06d %s, win 64240, length 0\n", second, i+1, line)
			}
		}
		if err := os.WriteFile(filepath.Join(dir, name+".txt"), []byte(text.String()), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	d, _ := diagnoseAll(load(t, dir))
	return d
}

func TestTwoNamesAreNotOneAddress(t *testing.T) {
	d := diagnosePastes(t, map[string][]string{"node": {"eth0  In  IP laptop.4000 > web.80: Flags [S], seq 5000"}})
	expect(t, d, "lost-in-host node")
}

func TestALoopShowsInTextWithoutTTLs(t *testing.T) {
	round := []string{"eth0  In  IP 10.1.0.2.4000 > 10.9.0.2.80: Flags [S], seq 5000",
		"eth1  Out IP 10.1.0.2.4000 > 10.9.0.2.80: Flags [S], seq 5000"}
	expect(t, diagnosePastes(t, map[string][]string{"router": slices.Repeat(round, 30)}), "routing-loop router",
		"again and again")
	expect(t, diagnosePastes(t, map[string][]string{"router": slices.Repeat(round[:1], 4)}), "lost-in-host router")
}

func TestReplyLostBehindAnUncapturedNAT(t *testing.T) {
	d := diagnosePastes(t, map[string][]string{
		"client": {"eth0  Out IP 192.168.1.10.4000 > 198.51.100.7.80: Flags [S], seq 5000"},
		"server": {
			"eth0  In  IP 203.0.113.1.4000 > 198.51.100.7.80: Flags [S], seq 5000",
			"eth0  Out IP 198.51.100.7.80 > 203.0.113.1.4000: Flags [S.], seq 9000, ack 5001",
		},
	})
	expect(t, d, "lost-between-hosts server", "is not seen on client")
}

func TestAFlowThatMayGoOnAsAnotherIsNotCalledLost(t *testing.T) {
	d := diagnosePastes(t, map[string][]string{
		"client": {"eth0  Out IP 192.168.1.10.4000 > 198.51.100.7.80: Flags [S], seq 5000"},
		"server": {"eth0  In  IP 203.0.113.1.61000 > 198.51.100.7.80: Flags [S], seq 777000"},
	})
	var got []string
	for _, f := range d.Findings {
		got = append(got, string(f.Code)+" "+f.Host)
	}
	if slices.Sort(got); !slices.Equal(got, []string{"lost-in-host server", "unexplained "}) {
		t.Errorf("got the findings %q", got)
	}
}

func TestAGuessedOrderBlamesNoHost(t *testing.T) {
	line := []string{"IP 192.168.1.10.4000 > 198.51.100.7.80: Flags [S], seq 5000"}
	if f := diagnosePastes(t, map[string][]string{"a": line,
		"b": line}).Findings[0]; f.Host != "" || !strings.Contains(f.Summary.String(), "on a and b") {
		t.Errorf("got a finding on %q: %s", f.Host, f.Summary)
	}
}
