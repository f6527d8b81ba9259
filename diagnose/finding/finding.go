// Package finding holds what a diagnosis says: findings, their codes, and their fixes. All text keeps its values apart from
// its words, so that redaction can replace just the values.
package finding

import (
	"synpath/correlate"
	"synpath/diagnose/forward"
	"synpath/diagnose/topology"
	"synpath/internal/phrase"
)

// Finding is one cause at one place.
type Finding struct {
	Code     Code
	Severity Severity
	Host     string // "" if it lies on no known host
	Basis    forward.Basis
	// IsLater means that no packet got this far: it is the next fault on the way, once the earlier ones are mended.
	IsLater bool
	// IsOutline means that only Brief and Rule will be read.
	IsOutline bool
	Summary   phrase.Text   // one sentence
	Brief     phrase.Text   // the few words that stand beside the place in a drawing of the path
	Evidence  []phrase.Text // a sentence each
	Rule      *Rule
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

// Rank is lower for a graver finding.
func (s Severity) Rank() int { return map[Severity]int{Warning: 1, Info: 2}[s] }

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
	Text phrase.Text
	// Command and Undo are one line of shell each, to run on Host, or on the workstation if that is "".
	Host          string
	Command, Undo phrase.Text
	// Edits make the same change in the model. A plan has only fixes with Edits, or with a Proof.
	Edits []topology.Edit
	// Proof reports whether the fault is gone from an edited network. It is for a fault that sending the request again cannot
	// show, such as a timeout that is too short.
	Proof func(*topology.Network) bool
	// Lasting means that the change survives a reboot, and a reload of the rules.
	Lasting bool
	// SideEffect says what else changes.
	SideEffect phrase.Text
	// IsWide means that it is meant to let more than the one flow past the rule at fault, such as a whole bridge.
	IsWide bool
	// IsNext marks a hint to look at something, or to capture again. It changes nothing.
	IsNext bool
}

// Run returns a fix whose command runs in a namespace, or on the workstation if that is nil.
func Run(in *topology.Namespace, command phrase.Text) Fix {
	if in == nil {
		return Fix{Command: command}
	}
	return Fix{Host: in.Host.Name, Command: in.Inside(command)}
}

// Summarize sets the summary.
func (f *Finding) Summarize(format string, values ...any) {
	f.Summary = phrase.Sentence(format, values...)
}

// SetBrief sets the words for a drawing of the path.
func (f *Finding) SetBrief(format string, values ...any) { f.Brief = phrase.F(format, values...) }

// AddEvidence adds a sentence of evidence.
func (f *Finding) AddEvidence(format string, values ...any) {
	f.Evidence = append(f.Evidence, phrase.Sentence(format, values...))
}

// AddAdvice adds a fix that has no command.
func (f *Finding) AddAdvice(format string, values ...any) {
	f.Fixes = append(f.Fixes, Fix{Text: phrase.Sentence(format, values...)})
}

// AddFix adds a fix with its explanation. It adds nothing if the fix has no command.
func (f *Finding) AddFix(fix Fix, format string, values ...any) {
	if !fix.Command.IsZero() {
		fix.Text = phrase.Sentence(format, values...)
		f.Fixes = append(f.Fixes, fix)
	}
}

// AddNext adds a hint on what to look at next.
func (f *Finding) AddNext(format string, values ...any) {
	f.Fixes = append(f.Fixes, Fix{Text: phrase.Sentence(format, values...), IsNext: true})
}

// AddCheck adds a hint with a command that only looks, to run as Run says. It adds nothing if there is no command.
func (f *Finding) AddCheck(in *topology.Namespace, command phrase.Text, format string, values ...any) {
	check := Run(in, command)
	check.IsNext = true
	f.AddFix(check, format, values...)
}
