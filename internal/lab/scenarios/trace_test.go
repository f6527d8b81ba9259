package scenarios

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"synpath/internal/lab"
)

var (
	record = flag.Bool("record", false, "replace the cases testdata/pcaps/lab-*")
	keep   = flag.String("keep", "", "save every trace under this `folder`")
)

// TestMain runs several scenarios on each core, since they mostly wait.
func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "4")
	os.Exit(m.Run())
}

func TestTraceNamesTheCauseAndItsFixWorks(t *testing.T) {
	t.Parallel()
	for _, s := range allScenarios {
		if *record && !s.recorded {
			continue
		}
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			n := s.start(t)
			r := n.trace(s)
			s.check(t, r)
			if *record {
				n.saveTrace(casePath(t, "lab-"+s.name))
			}
			repaired := scenario{probe: s.probe, flags: s.flags, outcome: "ok", alsoTrue: s.remains}
			traceAgain := func() { repaired.check(t, n.trace(repaired)) }
			switch {
			case len(r.Plan) > 0 && s.repair == nil:
				n.followPlan(s, r, traceAgain)
			case r.run.Status != 0 && !s.noRepair:
				n.repair(s, r)
				traceAgain()
			}
		})
	}
}

// TestRecordedScenarios needs no root.
func TestRecordedScenarios(t *testing.T) {
	for _, s := range allScenarios {
		if s.recorded {
			t.Run(s.name, func(t *testing.T) {
				var stderr strings.Builder
				args := append([]string{"analyze", "-o", "json", casePath(t, "lab-"+s.name)}, s.flags...)
				cmd := exec.Command(lab.Binary(t), args...)
				cmd.Stderr = &stderr
				output, _ := cmd.Output()
				run := lab.Result{Stdout: string(output), Stderr: stderr.String(), Status: cmd.ProcessState.ExitCode()}
				s.check(t, parseReport(t, run))
			})
		}
	}
}

// repair runs the first cause's command where the report says, and waits for the connection to work.
func (n *network) repair(s scenario, r report) {
	n.t.Helper()
	switch commands := r.Findings[slices.IndexFunc(r.Findings, s.causes[0].matches)].Commands; {
	case s.repair != nil:
		s.repair(n)
	case len(commands) == 0 || n.hosts[commands[0].Host] == nil:
		n.t.Fatalf("no command to run on any host\n%v", r)
	default:
		n.t.Logf("on %s: %s", commands[0].Host, commands[0].Command)
		n.hosts[commands[0].Host].Sh(commands[0].Command)
	}
	if result := n.try(s.probe); result.Status != 0 {
		n.t.Fatalf("the repair did not help: %v\n%v", result, r)
	}
}

// trace runs the scenario's probe under `synpath trace`, from the workstation.
func (n *network) trace(s scenario) report {
	n.t.Helper()
	if n.synpath == "" {
		n.synpath = n.InstallSynpath()
	}
	var names []string
	for _, h := range n.captured {
		names = append(names, h.Name)
	}
	n.traces++
	argv := []string{n.synpath, "trace", "-o", "json", "-w", n.lastTrace(), "--hosts", strings.Join(names, ",")}
	argv = append(argv, "--from", s.probe.host)
	if s.probe.pod != "" {
		argv = append(argv, "--netns", s.probe.pod)
	}
	run := n.workstation.Run(slices.Concat(argv, s.flags, s.probe.argv())...)
	if *keep != "" {
		n.saveTrace(filepath.Join(*keep, fmt.Sprint(filepath.Base(n.t.Name()), ".", n.traces)))
	}
	return parseReport(n.t, run)
}

func (n *network) lastTrace() string { return filepath.Join(n.Dir, fmt.Sprint("trace-", n.traces)) }

func (n *network) saveTrace(dir string) {
	n.t.Helper()
	if err := os.RemoveAll(dir); err != nil {
		n.t.Fatal(err)
	}
	if err := os.CopyFS(dir, os.DirFS(n.lastTrace())); err != nil {
		n.t.Fatal(err)
	}
}
