package diagnose

import "fmt"

// A cause lives in a file named for its code, and enlists itself there in one or more of these lists. Within a list or
// a stage, causes run in the order of their files' names.
var (
	flowCauses []func(*story) *claim
	legCauses  [stageCount][]func(*leg) *claim
	pathChecks []func(*story)
	surveys    []func(*inquiry)
)

// stage orders the causes that can end a leg. A packet meets the first four in this order in the kernel; the later ones
// rest on weaker evidence.
type stage uint8

const (
	atNamedRule stage = iota // a rule stops it, and there is a better name for that than firewall-drop
	atRule
	atRouting
	atDelivery // to a socket, a bridge port or a neighbour
	atCounters
	atSuspicion // rules that may match
	stageCount
)

// onFlow enlists a cause of failure that belongs to no single host. It is asked first.
func onFlow(cause func(*story) *claim) bool {
	flowCauses = append(flowCauses, cause)
	return true
}

// onLeg enlists a cause that is asked why a packet ended in a host.
func onLeg(at stage, cause func(*leg) *claim) bool {
	legCauses[at] = append(legCauses[at], cause)
	return true
}

// onPath enlists a check of every eventful path, failed or not. It runs once the failure has a cause.
func onPath(check func(*story)) bool {
	pathChecks = append(pathChecks, check)
	return true
}

// onRun enlists a check of the evidence as a whole. It runs last.
func onRun(survey func(*inquiry)) bool {
	surveys = append(surveys, survey)
	return true
}

// draft is a finding being written.
type draft struct {
	Finding
	// brief is the few words that stand beside the place in a drawing of the path.
	brief string
}

func (d *draft) summarize(format string, args ...any) { d.Summary = fmt.Sprintf(format, args...) }

func (d *draft) observe(format string, args ...any) {
	d.Evidence = append(d.Evidence, fmt.Sprintf(format, args...))
}

func (d *draft) advise(format string, args ...any) {
	d.Fixes = append(d.Fixes, Fix{Text: fmt.Sprintf(format, args...)})
}

// prescribe adds advice with a command to run on a host, or on the workstation if that is nil.
func (d *draft) prescribe(on *machine, command, format string, args ...any) {
	if command == "" {
		return
	}
	fix := Fix{Text: fmt.Sprintf(format, args...), Command: command}
	if on != nil {
		fix.Host = on.Name
	}
	d.Fixes = append(d.Fixes, fix)
}
