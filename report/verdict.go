package report

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"synpath/correlate"
	found "synpath/diagnose/finding"
	"synpath/internal/phrase"
)

// The exit statuses of a run that produced a report.
const (
	ExitClean        = 0
	ExitFault        = 1
	ExitInconclusive = 3
)

// ExitStatus returns the status that the program ends with.
func (a *Analysis) ExitStatus() int { return a.exitStatus(a.flowCounts()) }

func (a *Analysis) exitStatus(counts flowCounts) int {
	switch {
	case a.faults() > 0 || counts.failed > 0 || len(counts.broken) > 0:
		return ExitFault
	case a.commandFailed() || len(a.gaps()) > 0:
		return ExitInconclusive
	case a.Doctor || counts.answered > 0:
		return ExitClean
	}
	return ExitInconclusive
}

func (a *Analysis) count(severity found.Severity) (n int) {
	for _, finding := range a.Diagnosis.Findings {
		if finding.Severity == severity {
			n++
		}
	}
	return n
}

func (a *Analysis) faults() int { return a.count(found.Error) + a.count(found.Warning) }

// flowCounts divides the flows by what became of them. An attempt that was never meant to get a reply counts as answered.
type flowCounts struct {
	answered, failed int
	strangers        int                       // that the others leave out: see Diagnosis.IsStranger
	byOutcome        map[correlate.Outcome]int // of those that failed
	// broken counts the answered flows that failed later, by how.
	broken map[correlate.Fault]int
}

func (a *Analysis) flowCounts() flowCounts {
	counts := flowCounts{byOutcome: map[correlate.Outcome]int{}, broken: map[correlate.Fault]int{}}
	for i, n := range a.Result.Outcomes {
		if outcome := correlate.Outcome(i); outcome.Failed() {
			counts.byOutcome[outcome] = n
		}
	}
	counts.answered = a.Result.Outcomes[correlate.OK]
	for _, p := range a.Result.Paths {
		if a.Diagnosis.IsStranger(p) {
			counts.strangers += p.Count
			counts.byOutcome[p.Outcome] -= p.Count
		} else if p.Fault != correlate.NoFault {
			counts.broken[p.Fault] += p.Count
		} else if p.FellBack || p.Proto == correlate.UDP && a.Diagnosis.IsOneWay(p) {
			counts.answered += p.Count
			counts.byOutcome[p.Outcome] -= p.Count
		}
	}
	maps.DeleteFunc(counts.byOutcome, func(_ correlate.Outcome, n int) bool { return n <= 0 })
	counts.failed = total(counts.byOutcome)
	return counts
}

func (a *Analysis) commandFailed() bool { return a.run().Command != nil && a.run().Command.Failed() }

func (a *Analysis) verdict() verdict {
	errors, warnings := a.count(found.Error), a.count(found.Warning)
	counts := a.flowCounts()
	v, text := verdict{Exit: a.exitStatus(counts), Status: statusOK}, a.flowVerdict(counts)
	switch {
	case errors > 0 || counts.failed > 0:
		v.Status = statusFailed
	case warnings > 0 || v.Exit == ExitFault:
		v.Status = statusWarning
	case v.Exit == ExitInconclusive:
		v.Status = statusUnknown
	}
	var faults []string
	if errors > 0 {
		faults = append(faults, plural(errors, "error"))
	}
	if warnings > 0 {
		faults = append(faults, plural(warnings, "warning"))
	}
	switch incomplete := len(a.gaps()) > 0; {
	case a.Diagnosis.Prediction != nil && len(faults) == 0 && incomplete:
		text = "Nothing known stops this connection, but not all of its way was checked"
	case a.Diagnosis.Prediction != nil && len(faults) == 0:
		text = "By the configuration, this connection works"
	case a.Doctor && len(faults) == 0 && incomplete:
		text = "No fault found, but not all of the configuration was checked"
	case a.Doctor && len(faults) == 0:
		text = "No fault found in the configuration"
	case a.Doctor:
		text = list(faults) + " in the configuration"
	case counts.failed > 0:
	case len(counts.broken) > 0 && len(faults) > 0:
	case len(faults) > 0 && a.Result.Outcomes[correlate.OK] == 0:
		text = "Found " + list(faults) + ". " + text
	case len(faults) > 0:
		text += ", with " + list(faults)
	case a.commandFailed():
		text = "The command failed, and the packets do not show why. " + text
	case incomplete:
		text += ", but some of the evidence is missing"
	}
	v.Text = keyword(text)
	return v
}

func (a *Analysis) flowVerdict(counts flowCounts) string {
	flows, ok, failed, worked := a.Result.Flows-counts.strangers, counts.answered, counts.failed, " worked"
	if a.commandFailed() {
		worked = " got a reply"
	}
	switch {
	case flows == 0 && counts.strangers > 0:
		return "The captures hold only single requests from unknown sources"
	case flows == 0 && a.Result.LeftOut > 0:
		return "No flow matches the selection"
	case flows == 0 && a.run().Command != nil && len(a.run().Command.Sockets) > 0:
		return "No capture shows a packet of the command's connections"
	case flows == 0:
		return "No connection attempt, DNS query or ping in " + plural(int(a.Evidence.Packets), "packet")
	case failed > 0:
		return shareOfFlows(failed, flows) + " failed: " + kindsOf(counts.byOutcome, func(o correlate.Outcome) string {
			return outcomeWords(o.String())
		})
	case len(counts.broken) > 0:
		return shareOfFlows(total(counts.broken), flows) + " failed: " + kindsOf(counts.broken, func(f correlate.Fault) string {
			return faultWords[f]
		})
	case ok == 0 && flows == 1:
		return "The captures cannot tell how the flow ended"
	case ok == 0:
		return "The captures cannot tell how " + plural(flows, "flow") + " ended"
	case slices.ContainsFunc(a.Result.Paths, func(p *correlate.Path) bool { return p.Cutoff != nil }):
		return shareOfFlows(ok, flows) + " connected"
	case ok < flows:
		return shareOfFlows(ok, flows) + worked + ", and the captures cannot tell how the rest ended"
	}
	return shareOfFlows(ok, flows) + worked
}

func shareOfFlows(part, flows int) string {
	switch {
	case flows == 1:
		return "The flow"
	case part < flows:
		return number(part) + " of " + plural(flows, "flow")
	case flows == 2:
		return "Both flows"
	}
	return "All " + plural(flows, "flow")
}

func total[K comparable](counts map[K]int) (sum int) {
	for _, n := range counts {
		sum += n
	}
	return sum
}

// kindsOf lists kinds of failure, with their numbers if there are several.
func kindsOf[K ~uint8](counts map[K]int, words func(K) string) string {
	var kinds []string
	for _, kind := range slices.Sorted(maps.Keys(counts)) {
		if len(counts) == 1 {
			return words(kind)
		}
		kinds = append(kinds, fmt.Sprintf("%s (%s)", words(kind), number(counts[kind])))
	}
	return strings.Join(kinds, ", ")
}

// gaps say what was asked for and could not be looked at. With any gap, the verdict is not that all is well.
func (a *Analysis) gaps() (gaps []phrase.Text) {
	var failed []string
	for _, host := range a.run().Hosts {
		if host.Failure != "" {
			failed = append(failed, host.Name)
		}
	}
	if len(failed) > 0 {
		gaps = append(gaps,
			phrase.F("The evidence from %s is missing or ends early, so a fault there may not show.", listSome(failed)))
	}
	if n := a.Evidence.Unreadable; n > 0 {
		gaps = append(gaps, phrase.F("%s could not be read, so a fault there may not show. The notices say why.",
			count(n, "file")))
	}
	for _, what := range a.Diagnosis.Unchecked {
		gaps = append(gaps, phrase.F("Not everything was checked: %s.", what))
	}
	return gaps
}

// caveats say what the verdict does not cover.
func (a *Analysis) caveats() []phrase.Text {
	caveats := append([]phrase.Text{}, a.gaps()...)
	handshakeOnly := a.run().HandshakeOnly || a.Evidence.Run != nil && !slices.ContainsFunc(a.Result.Paths, hasEnding)
	if handshakeOnly && slices.ContainsFunc(a.Result.Paths, isConnected) {
		caveats = append(caveats, phrase.F("Only handshakes were observed: a connection that stalls later counts as working."))
	}
	if a.Result.LeftOut > 0 {
		caveats = append(caveats, phrase.F("Left out: %s outside the selection.", count(a.Result.LeftOut, "flow")))
	}
	return caveats
}

func isConnected(path *correlate.Path) bool {
	return path.Proto == correlate.TCP && path.Outcome == correlate.OK
}

func hasEnding(path *correlate.Path) bool { return path.Ending != nil }

func (a *Analysis) command() *command {
	traced := a.run().Command
	if traced == nil {
		return nil
	}
	c := &command{
		Args: slices.Clone(traced.Args), Host: traced.Host, Netns: traced.Netns, Pod: traced.Pod, Container: traced.Container,
		Exits: traced.Exits, StoppedEarly: traced.StoppedEarly, Failed: traced.Failed(),
	}
	switch {
	case traced.Interrupted && len(c.Exits) == 1:
		c.Ending = "was interrupted"
	case c.StoppedEarly && len(c.Exits) <= 1:
		c.Ending = "never connected, and was stopped"
	case len(c.Exits) == 0:
		c.Ending = "has no recorded exit status"
	case len(c.Exits) == 1 && traced.Probe && c.Exits[0] == 0:
		c.Ending = "(the probe) worked"
	case len(c.Exits) == 1 && traced.Probe:
		c.Ending = "(the probe) failed"
	case len(c.Exits) == 1:
		c.Ending = keyword(fmt.Sprintf("exited with status %d", c.Exits[0]))
	default:
		c.Ending = keyword(fmt.Sprintf("ran %d times: %s", len(c.Exits), countExits(c.Exits)))
		if c.StoppedEarly {
			c.Ending += "; it was stopped where it never connected"
		}
	}
	return c
}

func countExits(exits []int) string {
	times := map[int]int{}
	for _, status := range exits {
		times[status]++
	}
	var parts []string
	for _, status := range slices.Compact(slices.Sorted(slices.Values(exits))) {
		parts = append(parts, fmt.Sprintf("%d with exit status %d", times[status], status))
	}
	return strings.Join(parts, ", ")
}
