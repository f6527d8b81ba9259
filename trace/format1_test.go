package trace

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// testdata/format1.tar.gz has folders that the first release saved, from a host with Docker and from a cluster. They must
// never be written again: each later release has to read them as they are.
func TestFoldersOfTheFirstReleaseOpenWhole(t *testing.T) {
	dir := t.TempDir()
	if output, err := exec.Command("tar", "-C", dir, "-xzf", "testdata/format1.tar.gz").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	for name, want := range map[string]struct {
		packets          int64
		code, host, says string
	}{
		"capture":      {14, "port-closed", "nas", "192.168.1.10:81"},
		"trace-docker": {17, "port-closed", "nas", "8000"},
		"trace-pod":    {24, "lost-in-host", "n3", "pod default/stock"},
	} {
		a, err := Analyze(t.Context(), []string{filepath.Join(dir, "format1", name)}, AnalysisOptions{})
		if err != nil {
			t.Fatal(err)
		}
		if e := a.Evidence; e.Packets != want.packets || len(e.Hosts) != 2 || len(e.Notices) > 0 || e.Run == nil {
			t.Errorf("%s: %d packets from %d hosts, with the notices %v", name, e.Packets, len(e.Hosts), e.Notices)
		}
		for _, h := range a.Evidence.Hosts {
			s := h.State
			hasRouting := len(s.Links) > 0 && len(s.Routes) > 0 && len(s.Rules) > 0 && len(s.Sysctls) > 0
			hasRecords := s.Listeners != nil && s.Conntrack != nil && s.Drops != nil && s.CountersBefore != nil
			if !hasRouting || !hasRecords || s.Firewall.IPTables == nil {
				t.Errorf("%s: part of the state of %s is missing", name, h.Name)
			}
		}
		f := a.Diagnosis.Findings[0]
		if string(f.Code) != want.code || f.Host != want.host || !strings.Contains(f.Summary.String(), want.says) {
			t.Errorf("%s: got %s on %s: %s", name, f.Code, f.Host, f.Summary)
		}
	}
}
