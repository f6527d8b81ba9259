package report

import (
	"encoding/json"
	"time"

	"synpath/capture"
	"synpath/internal/phrase"
)

// view is what the formats show of an analysis. Its JSON encoding is the JSON report.
//
// In a finished view, every string and phrase.Text has been through the sanitizer, whatever field it is in. A string is
// a value from a host or a user, so --redact replaces each of its words that it does not know. A sentence of synpath's
// own is a phrase.Text, or a keyword if it holds no names or addresses.
type view struct {
	Schema     int           `json:"schema"`
	Verdict    verdict       `json:"verdict"`
	Summary    summary       `json:"summary"`
	Command    *command      `json:"command,omitempty"`
	Redacted   bool          `json:"redacted,omitempty"`
	Baseline   *comparison   `json:"baseline,omitempty"`
	Prediction *prediction   `json:"prediction,omitempty"`
	Caveats    []phrase.Text `json:"caveats"`
	Plan       []fix         `json:"plan"`
	// PlanNotes say how far the model checked the plan.
	PlanNotes []phrase.Text          `json:"plan_notes,omitempty"`
	Findings  []*finding             `json:"findings"`
	Rewrites  []rewritePlace         `json:"rewrites"`
	Paths     []*path                `json:"paths"`
	Hosts     []*host                `json:"hosts"`
	Notices   []capture.Notice       `json:"notices"`
	Unlisted  unlisted               `json:"unlisted"`
	Names     map[string]phrase.Text `json:"names"`

	Doctor bool `json:"-"`
	All    bool `json:"-"`
	// Verbose means that all of a finding's evidence and fixes are shown.
	Verbose bool `json:"-"`
	// Cause is the finding whose summary is the headline, or nil. Remedy is what to do first, and goes under it.
	Cause  *finding `json:"-"`
	Remedy []fix    `json:"-"`
	// OtherCauses are the further findings that are as grave and are shown in full, and MoreCauses counts them all.
	OtherCauses []*finding `json:"-"`
	MoreCauses  int        `json:"-"`
	// Sections are the findings that are shown in full, and ShortFindings those that get a line each.
	Sections      []*section `json:"-"`
	ShortFindings []*finding `json:"-"`
}

// keyword is a string that needs no sanitizing: this program chose it, or has sanitized it already.
type keyword string

// The statuses of a verdict, and of a path.
const (
	statusOK      keyword = "ok"
	statusWarning keyword = "warning"
	statusFailed  keyword = "failed"
	statusUnknown keyword = "inconclusive"
)

// Mark returns the sign of a status or severity, which must tell them apart without colour.
func (k keyword) Mark() string {
	switch k {
	case statusOK:
		return "✓"
	case statusFailed, "error":
		return "✗"
	case statusWarning:
		return "!"
	case statusUnknown:
		return "?"
	}
	return "·"
}

type verdict struct {
	Status   keyword `json:"status"`
	Exit     int     `json:"exit_status"`
	Text     keyword `json:"text"`
	Headline keyword `json:"headline"`
}

type summary struct {
	Packets   int64           `json:"packets"`
	Flows     int             `json:"flows"`
	Rewritten int             `json:"rewritten"`
	Outcomes  map[keyword]int `json:"outcomes"`
	LeftOut   int             `json:"left_out"`
	Paths     int             `json:"paths"`
	Hosts     int             `json:"hosts"`
}

// unlisted counts what a format has no room for.
type unlisted struct {
	Paths       int `json:"paths"`
	FailedPaths int `json:"failed_paths"`
	Flows       int `json:"flows"`
	Findings    int `json:"findings"`
	Notices     int `json:"notices"`
	Rewrites    int `json:"rewrites"`
	// Codes sums up those findings: "190 lost-between-hosts".
	Codes []keyword `json:"-"`
}

// rewritePlace counts the flows that have an address rewritten at one place.
type rewritePlace struct {
	Field  keyword `json:"field"`
	After  string  `json:"after"`
	Before string  `json:"before"`
	Flows  int     `json:"flows"`
}

type command struct {
	Args         []string `json:"args"`
	Host         string   `json:"host"`
	Netns        string   `json:"netns,omitempty"`
	Pod          string   `json:"pod,omitempty"`
	Container    string   `json:"container,omitempty"`
	Exits        []int    `json:"exits"`
	StoppedEarly bool     `json:"stopped_early"`
	Failed       bool     `json:"failed"`
	Ending       keyword  `json:"-"`
}

type host struct {
	Name    string `json:"name"`
	Packets int64  `json:"packets"`
	Dropped int64  `json:"dropped"`
	State   bool   `json:"state"`
	Failure string `json:"failure,omitempty" redact:"message"`
	Clock   *clock `json:"clock,omitempty"`
}

type clock struct {
	Reference string        `json:"reference"`
	Offset    time.Duration `json:"offset_ns"`
	Margin    time.Duration `json:"margin_ns"`
}

type finding struct {
	Code       keyword       `json:"code"`
	Severity   keyword       `json:"severity"`
	Host       string        `json:"host,omitempty"`
	Basis      keyword       `json:"basis"`
	Summary    phrase.Text   `json:"summary"`
	Evidence   []phrase.Text `json:"evidence"`
	Rule       *rule         `json:"rule,omitempty"`
	Candidates []*rule       `json:"candidates,omitempty"`
	Fixes      []fix         `json:"fixes"`
	// IsCut means that some of the evidence is left out.
	IsCut bool `json:"-"`
	// InHeadline means that the summary is the report's headline.
	InHeadline bool  `json:"-"`
	Flows      int   `json:"flows"`
	PathCount  int   `json:"path_count"`
	PathIDs    []int `json:"paths"` // of those that are listed
}

type rule struct {
	Table string   `json:"table"`
	Chain string   `json:"chain"`
	Text  string   `json:"text"`
	Owner string   `json:"owner,omitempty"`
	Jumps []string `json:"jumps,omitempty"`
}

// fix is a piece of advice, or a step of the plan.
type fix struct {
	Text    phrase.Text `json:"text"`
	Host    string      `json:"host,omitempty"`
	Command phrase.Text `json:"command"`
	// Only a step of the plan has these. Lasting means that it survives a reboot.
	Undo    phrase.Text `json:"undo,omitzero"`
	Lasting *bool       `json:"lasting,omitempty"`
	// IsNext marks a hint to look at something, which changes nothing.
	IsNext bool `json:"next,omitempty"`
	// InRemedy means that it stands under the headline.
	InRemedy bool `json:"-"`
}

// section is a path and the faults on it. A fault of configuration has no path.
type section struct {
	Path     *path
	Findings []*finding
}

type path struct {
	ID      int     `json:"id"`
	Count   int     `json:"count"`
	Outcome keyword `json:"outcome"`
	Mixed   bool    `json:"mixed,omitempty"`
	// Route is the hosts that the request passed.
	Route    []string        `json:"hosts"`
	Codes    []keyword       `json:"findings"`
	Rewrites []annotation    `json:"rewrites"`
	End      *annotation     `json:"end,omitempty"`
	Next     int             `json:"next,omitempty"`
	Example  json.RawMessage `json:"example"`

	Status keyword `json:"-"`
	// From and To are the client and what it asked for, and About what became of it: "reply lost, 3 attempts".
	From, To    phrase.Text `json:"-"`
	About       keyword     `json:"-"`
	Distinction phrase.Text `json:"-"`
	// Request and Reply are empty if the path is not drawn. Notes are what belongs to no one step.
	Request, Reply []*step `json:"-"`
	ReplyKind      keyword `json:"-"`
	Notes          []event `json:"-"`
	// Goal is where a request that got no answer was last headed, unless that is known to be its last host.
	Goal     string      `json:"-"`
	GoalName phrase.Text `json:"-"`
	// InSection means that a section draws it.
	InSection bool `json:"-"`
}

type annotation struct {
	Text  phrase.Text `json:"text"`
	Rule  *rule       `json:"rule,omitempty"`
	Fault bool        `json:"fault"`
}

// step is a hop, or a place without a capture where something is known to have happened.
type step struct {
	Host     string // "" between two hosts
	Iface    string
	Dir      keyword
	Src, Dst string
	Tunnel   string
	TTL      keyword
	Time     keyword // since the first hop, where the clocks allow
	Events   []event
}

// event is a change to a packet, or its end.
type event struct {
	Kind   keyword
	What   phrase.Text // "source → 192.168.122.1"
	Name   phrase.Text // of the new address
	Was    phrase.Text // the old value
	Remark phrase.Text // "SNAT by libvirt"
	Chain  string      // of the rule that did it: "nat/LIBVIRT_PRT"
	Fault  bool
}

// The kinds of event.
const (
	eventSrc    keyword = "src"
	eventDst    keyword = "dst"
	eventDetail keyword = "detail"
	eventEnd    keyword = "end"
)
