package report

import (
	"encoding/json"
	"time"

	"synpath/capture"
)

// view is what the formats show of an analysis. Its JSON encoding is the JSON report.
//
// Every string in a finished view has been through the sanitizer, whatever field it is in. Only a keyword has not.
type view struct {
	Schema   int               `json:"schema"`
	Verdict  verdict           `json:"verdict"`
	Summary  summary           `json:"summary"`
	Command  *command          `json:"command,omitempty"`
	Redacted bool              `json:"redacted,omitempty"`
	Baseline *comparison       `json:"baseline,omitempty"`
	Caveats  []string          `json:"caveats"`
	Findings []*finding        `json:"findings"`
	Rewrites []rewritePlace    `json:"rewrites"`
	Paths    []*path           `json:"paths"`
	Hosts    []*host           `json:"hosts"`
	Notices  []capture.Notice  `json:"notices"`
	Unlisted unlisted          `json:"unlisted"`
	Names    map[string]string `json:"names"`

	Doctor bool `json:"-"`
	All    bool `json:"-"`
	// Causes are the findings whose summaries go under the verdict.
	Causes     []*finding `json:"-"`
	MoreCauses string     `json:"-"`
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
	Status keyword `json:"status"`
	Exit   int     `json:"exit_status"`
	Text   string  `json:"text"`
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
	Codes []string `json:"-"`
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
	Exits        []int    `json:"exits"`
	StoppedEarly bool     `json:"stopped_early"`
	Failed       bool     `json:"failed"`
	Ending       string   `json:"-"`
}

type host struct {
	Name    string `json:"name"`
	Packets int64  `json:"packets"`
	Dropped int64  `json:"dropped"`
	State   bool   `json:"state"`
	Failure string `json:"failure,omitempty"`
	Clock   *clock `json:"clock,omitempty"`
}

type clock struct {
	Reference string        `json:"reference"`
	Offset    time.Duration `json:"offset_ns"`
	Margin    time.Duration `json:"margin_ns"`
}

type finding struct {
	Code       keyword  `json:"code"`
	Severity   keyword  `json:"severity"`
	Host       string   `json:"host,omitempty"`
	Basis      keyword  `json:"basis"`
	Summary    string   `json:"summary"`
	Evidence   []string `json:"evidence"`
	Rule       *rule    `json:"rule,omitempty"`
	Candidates []*rule  `json:"candidates,omitempty"`
	Fixes      []fix    `json:"fixes"`
	// InHeadline means that the summary is under the verdict, and is the only one there.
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

type fix struct {
	Text    string `json:"text"`
	Host    string `json:"host,omitempty"`
	Command string `json:"command"`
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
	From, To    string  `json:"-"`
	About       keyword `json:"-"`
	Distinction string  `json:"-"`
	// Request and Reply are empty if the path is not drawn. Notes are what belongs to no one step.
	Request, Reply []*step `json:"-"`
	ReplyKind      string  `json:"-"`
	Notes          []event `json:"-"`
	// Goal is where a request that got no answer was last headed, unless that is known to be its last host.
	Goal, GoalName string `json:"-"`
	// InSection means that a section draws it.
	InSection bool `json:"-"`
}

type annotation struct {
	Text  string `json:"text"`
	Rule  *rule  `json:"rule,omitempty"`
	Fault bool   `json:"fault"`
}

// step is a hop, or a place without a capture where something is known to have happened.
type step struct {
	Host     string // "" between two hosts
	Iface    string
	Dir      keyword
	Src, Dst string
	Tunnel   string
	TTL      string
	Time     string // since the first hop, where the clocks allow
	Events   []event
}

// event is a change to a packet, or its end.
type event struct {
	Kind   keyword
	What   string // "source → 192.168.122.1"
	Name   string // of the new address
	Was    string // the old value
	Remark string // "SNAT by libvirt"
	Chain  string // of the rule that did it: "nat/LIBVIRT_PRT"
	Fault  bool
}

// The kinds of event.
const (
	eventSrc    keyword = "src"
	eventDst    keyword = "dst"
	eventDetail keyword = "detail"
	eventEnd    keyword = "end"
)
