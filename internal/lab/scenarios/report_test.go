package scenarios

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"synpath/internal/lab"
)

// A report is the part of `-o json` that the tests read.
type report struct {
	Summary struct {
		Flows    int
		Outcomes map[string]int
	}
	Findings []finding
	Plan     []planStep

	run lab.Result
}

type finding struct {
	Code, Severity, Host, Summary string
	Rule                          struct{ Chain, Text, Owner string }
	Evidence, Fixes               []string
	Commands                      []command
}

type command struct{ Host, Command string }

func parseReport(t *testing.T, run lab.Result) report {
	t.Helper()
	r := report{run: run}
	if err := json.Unmarshal([]byte(run.Stdout), &r); err != nil {
		t.Fatalf("no report: %v\n%v", err, run)
	}
	return r
}

func (r report) String() string {
	text := fmt.Sprintf("exit status %d, outcomes %v\n", r.run.Status, r.Summary.Outcomes)
	for _, f := range r.Findings {
		text += fmt.Sprintf("%+v\n", f)
	}
	return text + fmt.Sprintf("plan: %+v\n", r.Plan) + r.run.Stderr
}

func (c cause) matches(f finding) bool {
	rule := f.Rule.Chain + " " + f.Rule.Text
	sameHost, sameOwner := c.host == "" || f.Host == c.host, c.owner == "" || f.Rule.Owner == c.owner
	saysIt := strings.Contains(fmt.Sprint(f.Summary, f.Evidence, f.Fixes), c.says)
	lacksRuleWord := slices.ContainsFunc(c.rule, func(word string) bool { return !strings.Contains(rule, word) })
	return f.Code == c.code && sameHost && sameOwner && saysIt && !lacksRuleWord
}

// check ends the test unless the report says what is true of the scenario, and nothing else.
func (s scenario) check(t *testing.T, r report) {
	t.Helper()
	var faults []string
	if s.outcome != "" && (r.Summary.Flows == 0 || r.Summary.Outcomes[s.outcome] != r.Summary.Flows) {
		faults = append(faults, "every outcome should be "+s.outcome)
	}
	for _, c := range s.causes {
		if !slices.ContainsFunc(r.Findings, c.matches) {
			faults = append(faults, fmt.Sprintf("missing %+v", c))
		}
	}
	for _, words := range s.plan {
		if !slices.ContainsFunc(r.Plan, func(step planStep) bool { return strings.Contains(step.Command, words) }) {
			faults = append(faults, fmt.Sprintf("the plan lacks %q", words))
		}
	}
	status := 0
	for _, f := range r.Findings {
		if f.Severity == "info" {
			continue
		}
		status = 1
		if !slices.Contains(s.alsoTrue, f.Code) && !slices.ContainsFunc(s.causes, func(c cause) bool { return c.matches(f) }) {
			faults = append(faults, fmt.Sprintf("wrong diagnosis: %s on %q", f.Code, f.Host))
		}
	}
	if r.run.Status != status {
		faults = append(faults, fmt.Sprint("the exit status should be ", status))
	}
	if len(faults) > 0 {
		t.Fatalf("%s\n%v", strings.Join(faults, "\n"), r)
	}
}
