// Package cause names what a trace shows. Each cause is a check in a file of its own, and one line in the list.
package cause

import (
	"synpath/diagnose/finding"
	"synpath/diagnose/forward"
	"synpath/diagnose/topology"
)

// Cause is one fault that synpath can name. Its functions only read, and never see another cause's result. Any may be nil.
type Cause struct {
	// Check returns a candidate if the trace shows the fault, whether its packet was seen or predicted. Otherwise it returns nil.
	Check func(*forward.Trace) *finding.Candidate
	// Explains lists the findings that follow from this one, when it is an error. They stay, as warnings.
	Explains []finding.Code
	// Replaces lists the findings that are a poorer name for the same thing. They are dropped. A finding that gives only a
	// place is replaced by every error.
	Replaces []finding.Code

	// Survey finds the fault in the evidence as a whole.
	Survey func(*topology.Network) []*finding.Candidate
	// Audit finds it in settings that no flow has met yet. Only doctor asks for that.
	Audit func(*topology.Network) []*finding.Candidate
}

// TheEnd stands, in Explains and Replaces, for whichever finding names the end of the trace.
const TheEnd finding.Code = "the end"

type codes = []finding.Code
