package report

import (
	"cmp"
	"slices"
	"strings"

	"synpath/internal/phrase"
	"synpath/internal/shellword"
)

// These are the captions that text, Markdown and HTML share. They are made from a view that is already sanitized.

// Headline is the report's first sentence: the cause if one is known, and else the verdict.
func (v *view) Headline() string {
	if v.Cause != nil {
		return v.Cause.Summary.String()
	}
	return string(v.Verdict.Text)
}

// Outcome is the verdict, for where the headline is a cause.
func (v *view) Outcome() string {
	switch {
	case v.Cause == nil:
		return ""
	case v.MoreCauses > 0:
		return string(v.Verdict.Text) + ". See below for " + plural(v.MoreCauses, "more "+string(v.Cause.Severity)) + "."
	}
	return string(v.Verdict.Text) + "."
}

// Label tells a change from a hint on what to look at.
func (f fix) Label() string {
	if f.IsNext {
		return "Next"
	}
	return "Fix"
}

// StepLabel labels the plan's step of that index.
func (*view) StepLabel(index int) string { return "Step " + number(index+1) }

// Line returns the command as it could be typed, where it ran.
func (c *command) Line() string {
	return strings.ReplaceAll(shellword.Join(c.Args...), shellword.Quote(ellipsis), ellipsis)
}

// Result says where the command ran and how it ended.
func (c *command) Result() string {
	inside := cmp.Or(around("in pod ", c.Pod, ""), around("in container ", c.Container, ""), around("in namespace ", c.Netns, ""))
	return join(" ", inside, around("on ", c.Host, ""), string(c.Ending))
}

// Scope says how much evidence there was.
func (v *view) Scope() string {
	s := v.Summary
	scope := plural(int(s.Packets), "packet") + " from " + plural(s.Hosts, "host") + "; " + plural(s.Flows, "flow") + " on " +
		plural(s.Paths, "path") + ", " + number(s.Rewritten) + " rewritten."
	examined := len(slices.DeleteFunc(slices.Clone(v.Hosts), func(h *host) bool { return !h.State }))
	switch {
	case v.Doctor && examined == 0:
		scope = "No host was examined. The check covers address ranges and, in a cluster, Services and policies."
	case v.Doctor:
		scope = "Checked the configuration of " + plural(examined, "host") + ", with no traffic."
	}
	if v.Redacted {
		scope += " Redacted: addresses and names are stand-ins, so the commands will not run as they are."
	}
	return scope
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
	codes := ""
	for _, code := range u.Codes {
		codes = join(", ", codes, string(code))
	}
	return plural(u.Findings, "more finding") + " (" + codes + "). --all lists them."
}

// MoreNotices says how many notices are not listed, if any.
func (u unlisted) MoreNotices() string {
	if u.Notices == 0 {
		return ""
	}
	return plural(u.Notices, "more notice") + ". --all lists them."
}

// Title names the finding and its place.
func (f *finding) Title() string { return string(f.Code) + around(" on ", f.Host, "") }

// Tags says how grave the finding is, how it is known and how much it explains.
func (f *finding) Tags() string { return join(", ", string(f.Severity), string(f.Basis), f.Extent()) }

// Extent says how many flows the finding explains, if more than one.
func (f *finding) Extent() (extent string) {
	if f.Flows > 1 {
		extent = plural(f.Flows, "flow")
	}
	if f.PathCount > 1 {
		extent += " on " + plural(f.PathCount, "path")
	}
	return extent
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
func (p *path) Title() string { return p.From.String() + " → " + p.To.String() }

// Text is the event in one line.
func (e event) Text() string { return e.phrase().String() }

func (e event) phrase() phrase.Text {
	why := phrase.Join(", ", e.Remark, phrase.Value(e.Chain))
	return phrase.F("%s%s", keyword(e.Mark()), phrase.Join(": ", withName(e.What, e.Name), why))
}

// Why is what the state tells of the event.
func (e event) Why() string { return join(", ", e.Remark.String(), e.Chain) }

// Intro is the advice, ending with where to run its command.
func (f fix) Intro() string {
	text := strings.TrimRight(f.Text.String(), ".: ")
	switch {
	case f.Command.IsZero():
		return f.Text.String()
	case f.Host == "" || strings.HasSuffix(text, " "+f.Host):
		return around("", text, ":")
	}
	return around("", text, ". ") + "On " + f.Host + ":"
}

// Text says where the rewrite happens, and how often.
func (r rewritePlace) Text() string {
	return plural(r.Flows, "flow") + ": " + natPlace{r.Field, r.After, r.Before}.phrase().String()
}

// Places returns where addresses are rewritten, unless the paths that are listed show all of that.
func (v *view) Places() (lines []string) {
	if v.Unlisted.Paths == 0 {
		return nil
	}
	for _, place := range v.Rewrites {
		lines = append(lines, place.Text())
	}
	if v.Unlisted.Rewrites > 0 {
		lines = append(lines, "and at "+plural(v.Unlisted.Rewrites, "more place"))
	}
	return lines
}

// OtherPaths returns the paths that no section draws: those to draw, and those that get a line each.
func (v *view) OtherPaths() (drawn, listed []*path) {
	for _, p := range v.Paths {
		switch {
		case p.InSection:
		case len(p.Request) > 0:
			drawn = append(drawn, p)
		default:
			listed = append(listed, p)
		}
	}
	return drawn, listed
}

// Through names the hosts that the request passed.
func (p *path) Through() string {
	const atEachEnd = 4
	hosts := p.Route
	if len(hosts) > 2*atEachEnd+1 {
		hosts = slices.Concat(hosts[:atEachEnd], []string{"…"}, hosts[len(hosts)-atEachEnd:])
	}
	return strings.Join(hosts, " → ")
}

// Mark sets a fault apart without colour.
func (e event) Mark() string {
	if e.Fault {
		return statusFailed.Mark() + " "
	}
	return ""
}
