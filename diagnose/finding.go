// Package diagnose turns flows and saved state into findings, one file a cause. It does no I/O.
package diagnose

import "synpath/correlate"

// Finding is one cause at one place.
type Finding struct {
	Code     string
	Severity Severity
	Host     string // "" if it lies on no known host
	Basis    Basis
	Summary  string   // one sentence
	Evidence []string // a sentence each
	Rule     *Rule
	// Candidates are the rules that remain where the evidence cannot single one out.
	Candidates []*Rule
	Fixes      []Fix             // the lasting fix first
	Paths      []*correlate.Path // that it explains
}

// Severity ranks a finding.
type Severity string

// The severities.
const (
	Error   Severity = "error"   // the cause of a failed flow
	Warning Severity = "warning" // a fault that contributes, or that traffic survives
	Info    Severity = "info"
)

// Basis says how a finding is known.
type Basis string

// The bases.
const (
	Seen      Basis = "seen"      // in packets, counters or the kernel's own drop reason
	Inferred  Basis = "inferred"  // it follows from the saved state, or from what was not seen
	Predicted Basis = "predicted" // from made-up packets
)

// Rule is a firewall rule, or a chain's policy.
type Rule struct {
	Table string   `json:"table"`
	Chain string   `json:"chain"`
	Text  string   `json:"text"`
	Owner string   `json:"owner,omitempty"`
	Jumps []string `json:"jumps,omitempty"` // the chains that led to it, from the hook's on
}

// Fix is advice, with a command where there is one. synpath never runs it.
type Fix struct {
	Text    string
	Host    string // where to run Command
	Command string // one line of shell
}

// Remark explains one event on a path in a few words: a rewrite, or the place where a packet ended.
type Remark struct {
	Text  string // "SNAT by libvirt", "rp_filter: no route to 10.244.2.2 by virbr0"
	Rule  *Rule
	Fault bool // as opposed to by design
}

// Explanation is what the state tells about one path.
type Explanation struct {
	Rewrites []Remark // by index in Path.Rewrites; Text is never empty
	End      *Remark  // why the request, or else its reply, went no further; nil if it did not fail
	Findings []*Finding
}
