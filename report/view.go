package report

import (
	"encoding/json"
	"strings"

	"synpath/capture"
)

// view is what the formats show of an analysis. Its JSON encoding is the JSON report.
//
// Every string in a finished view has been through the scrubber, whatever field it is in. Only a keyword has not.
type view struct {
	Schema   int               `json:"schema"`
	Verdict  verdict           `json:"verdict"`
	Summary  summary           `json:"summary"`
	Command  *command          `json:"command,omitempty"`
	Caveats  []string          `json:"caveats"`
	Findings []*finding        `json:"findings"`
	Paths    []*path           `json:"paths"`
	Hosts    []*host           `json:"hosts"`
	Notices  []capture.Notice  `json:"notices"`
	Unlisted unlisted          `json:"unlisted"`
	Names    map[string]string `json:"names"`

	Doctor bool `json:"-"`
	// Stories are the findings that are told in full, and Briefs those that get a line each.
	Stories []*story   `json:"-"`
	Briefs  []*finding `json:"-"`
}

// keyword is a string that this program chose, with nothing of the evidence in it.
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
	// Codes sums up those findings: "190 lost-between-hosts".
	Codes []string `json:"-"`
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
	Reference string `json:"reference"`
	Offset    int64  `json:"offset_ns"`
	Margin    int64  `json:"margin_ns"`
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
	Flows      int      `json:"flows"`
	PathCount  int      `json:"path_count"`
	PathIDs    []int    `json:"paths"` // of those that are listed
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

// story is a path and the faults on it. A fault of configuration has no path.
type story struct {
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
	Rewrites []remark        `json:"rewrites"`
	End      *remark         `json:"end,omitempty"`
	Next     int             `json:"next,omitempty"`
	Example  json.RawMessage `json:"example"`

	Status keyword `json:"-"`
	// From and To are the client and what it asked for, and About what became of it: "reply lost, 3 attempts".
	From, To, About string `json:"-"`
	// Request and Reply are empty if the path is not drawn. Asides are what belongs to no one step.
	Request, Reply []*step `json:"-"`
	ReplyKind      string  `json:"-"`
	Asides         []event `json:"-"`
	// Told means that a story draws it.
	Told bool `json:"-"`
}

type remark struct {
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
	Remark string // "SNAT by libvirt, nat/LIBVIRT_PRT"
	Fault  bool
}

// The kinds of event.
const (
	eventSrc    keyword = "src"
	eventDst    keyword = "dst"
	eventDetail keyword = "detail"
	eventEnd    keyword = "end"
)

// Line returns the command as it could be typed, where it ran.
func (c *command) Line() string {
	words := make([]string, len(c.Args))
	for i, arg := range c.Args {
		words[i] = arg
		if arg == "" || strings.ContainsAny(arg, " '\"\\$`&|;<>()*?[]{}#~!") {
			words[i] = "'" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
		}
	}
	return strings.Join(words, " ")
}

// Result says where the command ran and how it ended.
func (c *command) Result() string {
	inside := around("in pod ", c.Pod, "")
	if inside == "" {
		inside = around("in namespace ", c.Netns, "")
	}
	return join(" ", inside, around("on ", c.Host, ""), c.Ending)
}

// Scope says how much evidence there was.
func (v *view) Scope() string {
	s := v.Summary
	if v.Doctor {
		return "Checked the configuration of " + plural(s.Hosts, "host") + ", with no traffic."
	}
	return plural(int(s.Packets), "packet") + " from " + plural(s.Hosts, "host") + "; " + plural(s.Flows, "flow") + " on " +
		plural(s.Paths, "path") + ", " + number(s.Rewritten) + " rewritten."
}

// MorePaths says which paths are not listed, if any.
func (u unlisted) MorePaths() string {
	if u.Paths == 0 {
		return ""
	}
	failed := "none failed"
	if u.FailedPaths > 0 {
		failed = plural(u.FailedPaths, "path") + " failed"
	}
	return plural(u.Paths, "more path") + " (" + plural(u.Flows, "flow") + "; " + failed + "). --all lists them."
}

// MoreFindings says which findings are not listed, if any.
func (u unlisted) MoreFindings() string {
	if u.Findings == 0 {
		return ""
	}
	return plural(u.Findings, "more finding") + " (" + strings.Join(u.Codes, ", ") + "). --all lists them."
}

// Title names the finding and its place.
func (f *finding) Title() string { return string(f.Code) + around(" on ", f.Host, "") }

// Weight says how grave the finding is, how it is known and how much it explains.
func (f *finding) Weight() string {
	reach := ""
	if f.Flows > 1 {
		reach = plural(f.Flows, "flow")
	}
	if f.PathCount > 1 {
		reach += " on " + plural(f.PathCount, "path")
	}
	return join(", ", string(f.Severity), string(f.Basis), reach)
}

// Place gives the rule's table, the chains that led to it, and its owner.
func (r *rule) Place() string {
	chains := r.Jumps
	if len(chains) == 0 || chains[len(chains)-1] != r.Chain {
		chains = append(chains[:len(chains):len(chains)], r.Chain)
	}
	return join(": ", r.Table, strings.Join(chains, " → ")) + around(", owned by ", r.Owner, "")
}

// Title names the path's two ends.
func (p *path) Title() string { return p.From + " → " + p.To }

// Text is the event in one line.
func (e event) Text() string { return join(": ", e.What+around(" (", e.Name, ")"), e.Remark) }

// Lead is the advice, ending with where to run its command.
func (f fix) Lead() string {
	text := strings.TrimRight(f.Text, ".: ")
	switch {
	case f.Command == "":
		return f.Text
	case f.Host == "" || strings.HasSuffix(text, " "+f.Host):
		return around("", text, ":")
	}
	return around("", text, ". ") + "On " + f.Host + ":"
}
