package report

import (
	"bufio"
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// markdown writes GitHub's dialect. Errors wait in its writer until the flush.
type markdown struct{ w *bufio.Writer }

func (m markdown) line(format string, args ...any) { fmt.Fprintf(m.w, format+"\n", args...) }

// paragraph writes text from the view, if there is any.
func (m markdown) paragraph(text string) {
	if text != "" {
		m.line("\n%s", escapeMarkup(text))
	}
}

func (m markdown) block(language, text string) {
	fence := backticks(text, 3)
	m.line("\n%s%s\n%s\n%s", fence, language, text, fence)
}

func writeMarkdown(w *bufio.Writer, v *view) {
	m := markdown{w}
	m.line("## %s %s", v.Verdict.Status.Mark(), escapeMarkup(v.Headline()))
	for _, advice := range v.Remedy {
		m.fix(advice.Label(), advice)
	}
	m.paragraph(v.Outcome())
	for _, f := range v.OtherCauses {
		m.line("\n> %s", escapeMarkup(f.Summary.String()))
	}
	if c := v.Command; c != nil {
		m.line("\n%s %s.", code(c.Line()), escapeMarkup(c.Result()))
	}
	for _, caveat := range v.Caveats {
		m.paragraph(caveat.String())
	}
	if c := v.Baseline; c != nil {
		m.line("\n### Since the baseline\n")
		for _, change := range c.Changes {
			m.line("- %s %s", change.Status().Mark(), escapeMarkup(change.Text.String()))
		}
		m.paragraph(c.More())
	}
	if v.Prediction != nil {
		m.prediction(v.Prediction)
	}
	for _, s := range v.Sections {
		if s.Path != nil {
			m.path(s.Path)
		}
		for _, f := range s.Findings {
			m.finding(f)
		}
	}
	m.otherPaths(v)
	if len(v.ShortFindings) > 0 {
		m.line("\n### Also found\n")
	}
	for _, f := range v.ShortFindings {
		if v.All {
			m.finding(f)
		} else {
			m.line("- %s %s (%s): %s", f.Severity.Mark(), code(string(f.Code)), f.Tags(), escapeMarkup(f.Summary.String()))
		}
	}
	m.paragraph(v.Unlisted.MoreFindings())
	if len(v.Plan) > 0 {
		m.line("\n### Plan")
	}
	for i, step := range v.Plan {
		m.fix(v.StepLabel(i), step)
	}
	for _, note := range v.PlanNotes {
		m.paragraph(note.String())
	}
	if len(v.Notices) > 0 {
		m.line("\n### Notices\n")
	}
	for _, notice := range v.Notices {
		m.line("- %s", escapeMarkup(noticeLine(notice)))
	}
	m.paragraph(v.Unlisted.MoreNotices())
	m.line("\n---\nsynpath: %s", escapeMarkup(v.Scope()))
}

func (m markdown) path(p *path) {
	m.line("\n### %s %s: %s", p.Status.Mark(), escapeMarkup(p.Title()), escapeMarkup(string(p.About)))
	m.block("mermaid", mermaid(p))
	for _, e := range p.Notes {
		m.paragraph(e.Text())
	}
	m.line("\n<details><summary>Every hop</summary>\n")
	m.line("| packet | host | interface | source | destination | TTL | time | what happened |\n|%s", strings.Repeat(" --- |", 8))
	for i, s := range slices.Concat(p.Request, p.Reply) {
		kind := "request"
		if i >= len(p.Request) {
			kind = string(p.ReplyKind)
		}
		var events []string
		for _, e := range s.Events {
			events = append(events, e.Text())
		}
		iface := join(" ", s.Iface, string(s.Dir))
		m.row(kind, cmp.Or(s.Host, between), iface, s.Src, s.Dst, string(s.TTL), string(s.Time), strings.Join(events, "; "))
	}
	m.line("\n</details>")
}

func (m markdown) row(cells ...string) {
	for i, cell := range cells {
		// A table is cut into cells before its code spans are read, and a backslash there could cancel the pipe's.
		cells[i] = strings.ReplaceAll(escapeMarkup(strings.ReplaceAll(cell, `\|`, `\ |`)), "|", `\|`)
	}
	m.line("| %s |", strings.Join(cells, " | "))
}

func (m markdown) finding(f *finding) {
	m.line("\n#### %s %s (%s)", f.Severity.Mark(), escapeMarkup(f.Title()), f.Tags())
	if !f.InHeadline {
		m.paragraph(f.Summary.String())
	}
	if len(f.Evidence) > 0 {
		m.line("")
	}
	for _, line := range f.Evidence {
		m.line("- %s", escapeMarkup(line.String()))
	}
	if f.Rule != nil {
		m.rule("Rule", f.Rule)
	}
	for _, candidate := range f.Candidates {
		m.rule("Maybe this rule", candidate)
	}
	for _, advice := range f.Fixes {
		if !advice.InRemedy {
			m.fix(advice.Label(), advice)
		}
	}
}

func (m markdown) fix(label string, advice fix) {
	m.line("\n**%s.** %s", label, escapeMarkup(advice.Intro()))
	if !advice.Command.IsZero() {
		m.block("sh", advice.Command.String())
	}
	if !advice.Undo.IsZero() {
		m.line("\nTo undo it: %s", code(advice.Undo.String()))
	}
}

func (m markdown) rule(label string, r *rule) {
	m.line("\n**%s** in %s", label, escapeMarkup(r.Place()))
	m.block("text", r.Text)
}

func (m markdown) otherPaths(v *view) {
	drawn, listed := v.OtherPaths()
	for _, p := range drawn {
		m.path(p)
	}
	if len(listed) > 0 {
		m.line("\n### Other paths\n\n| | from | to | outcome | through |\n|%s", strings.Repeat(" --- |", 5))
	}
	for _, p := range listed {
		m.row(p.Status.Mark(), p.From.String(), p.To.String(), join(", ", string(p.About), p.Distinction.String()), p.Through())
	}
	m.paragraph(v.Unlisted.MorePaths())
	for i, place := range v.Places() {
		if i == 0 {
			m.line("\n### Rewrites\n")
		}
		m.line("- %s", escapeMarkup(place))
	}
}

// escapeMarkup puts each word that GitHub could take for markup, a link, a mention or an emoji in a code span, where it is inert.
func escapeMarkup(text string) string {
	words := strings.Fields(text)
	for i, word := range words {
		isListNumber := strings.TrimRight(word, ".)") != word && strings.Trim(word, "0123456789.)") == ""
		startsBlock := i == 0 && (isListNumber || strings.ContainsAny(word[:1], "-+="))
		inner := strings.TrimLeft(strings.TrimRight(word, ".,;:)"), "(")
		switch {
		case startsBlock:
			words[i] = code(word)
		case strings.ContainsAny(inner, "\\`*_[]<>|&~#$@") || strings.Count(word, ":") > 1 || strings.Contains(word, ":/") ||
			strings.Contains(strings.ToLower(word), "www."):
			words[i] = strings.Replace(word, inner, code(inner), 1)
		}
	}
	return strings.Join(words, " ")
}

func code(text string) string {
	if text == "" {
		return ""
	}
	if fence := backticks(text, 1); len(fence) > 1 {
		return fence + " " + text + " " + fence
	}
	return "`" + text + "`"
}

// backticks returns a fence that nothing in text can close.
func backticks(text string, least int) string {
	return strings.Repeat("`", max(least, strings.Count(text, "`")+1))
}

func mermaid(p *path) string {
	l := p.Ladder()
	lines := []string{"sequenceDiagram"}
	add := func(format string, args ...any) { lines = append(lines, "    "+fmt.Sprintf(format, args...)) }
	note := func(lanes, kind string, events []event) {
		for _, e := range events {
			if e.Fault {
				add("Note over %s: %s", lanes, label(kind, e.Mark()+e.What.String(), e.Name.String(), e.Why()))
			} else if e.IsRewrite() {
				add("Note over %s: %s", lanes, label(kind, e.What.String(), e.Name.String()))
			}
		}
	}
	for lane, host := range l.Lanes {
		add("participant h%d as %s", lane, label(host))
	}
	if len(l.Request) == 1 {
		first := l.Request[0].Steps[0]
		add("Note over h0: %s", label(first.Src+" → "+first.Dst))
	}
	for i, v := range slices.Concat(l.Request, l.Reply) {
		arrow, kind := "->>", ""
		if i >= len(l.Request) {
			arrow, kind = "-->>", string(p.ReplyKind)
		}
		if a := v.Arrival; a != nil {
			add("h%d%sh%d: %s", a.From, arrow, a.To, label(kind, a.Src+" → "+a.Dst, around("inside ", a.Tunnel, "")))
			note(fmt.Sprintf("h%d,h%d", min(a.From, a.To), max(a.From, a.To)), kind, a.Events)
		} else if kind != "" && len(l.Reply) == 1 && len(v.Events) == 0 {
			add("Note over h%d: %s", v.Lane, label(kind))
		}
		note(fmt.Sprintf("h%d", v.Lane), kind, v.Events)
	}
	return strings.Join(lines, "\n")
}

// label joins lines for Mermaid, which does not wrap them, with an entity for each character that could be syntax.
func label(lines ...string) string {
	const room = 48
	var wrapped []string
	for _, line := range lines {
		for width(line) > room && breakAt(line, room) > 0 {
			cut := breakAt(line, room)
			wrapped, line = append(wrapped, entities(line[:cut])), line[cut+1:]
		}
		wrapped = append(wrapped, entities(line))
	}
	return join("<br/>", wrapped...)
}

func entities(text string) string {
	var escaped strings.Builder
	for _, r := range text {
		if unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune(" .,:/-_()'→✗", r) {
			escaped.WriteRune(r)
		} else {
			fmt.Fprintf(&escaped, "#%d;", r)
		}
	}
	return escaped.String()
}
