package report

import (
	"bufio"
	"cmp"
	"slices"
	"strings"

	found "synpath/diagnose/finding"
	"synpath/internal/phrase"
)

// afterLabel is the column of the text after a label such as "Rule".
const afterLabel = 8

const between = "(between)"

func writeText(w *bufio.Writer, v *view, colour bool) {
	t := &terminal{w: w, colour: colour, all: v.All, verbose: v.Verbose, failed: v.Cause != nil, hasPlan: len(v.Plan) > 0}
	t.verdict(v)
	if v.Baseline != nil {
		t.end().comparison(v.Baseline)
	}
	if v.Prediction != nil {
		t.end().prediction(v.Prediction)
	}
	for _, s := range v.Sections {
		if s.Path != nil {
			t.end().path(s.Path)
		}
		for _, f := range s.Findings {
			t.end().finding(f)
		}
	}
	if len(v.ShortFindings) > 0 && v.ShortFindings[0].Severity != keyword(found.Info) {
		t.shortFindings(v).otherPaths(v)
	} else {
		t.otherPaths(v).shortFindings(v)
	}
	t.end().plan(v)
	t.wrap(faint, 0, v.Scope())
	if t.omitted {
		t.beside(faint, 1, 0, "-v shows all the evidence and fixes.")
	}
	t.end()
}

func (t *terminal) mark(status keyword) *terminal {
	return t.put(styleOf(status), status.Mark()).space(1)
}

func (t *terminal) verdict(v *view) {
	t.mark(v.Verdict.Status).wrap(styleOf(v.Verdict.Status), 2, v.Headline()).end()
	for _, advice := range v.Remedy {
		t.fix(advice.Label(), advice)
	}
	if v.Cause != nil {
		t.tab(2).wrap(plain, 2, v.Outcome()).end()
	}
	if c := v.Command; c != nil {
		t.tab(2).wrap(cyan, 4, "$ "+c.Line()).beside(plain, 2, 4, c.Result()).end()
	}
	for _, caveat := range v.Caveats {
		t.tab(2).wrap(plain, 2, caveat.String()).end()
	}
}

func (t *terminal) comparison(c *comparison) {
	t.put(bold, "Since the baseline").end()
	for _, change := range c.Changes {
		t.mark(change.Status()).wrap(plain, 2, change.Text.String()).end()
	}
	t.more(c.More())
}

func (t *terminal) path(p *path) {
	t.mark(p.Status).wrap(bold, 2, p.Title()).beside(styleOf(p.Status), 3, 2, string(p.About)).end()
	const longestHost, longestIface = 24, 20
	hosts, ifaces, dirs := len("reply"), 0, 0
	for _, s := range p.Request {
		hosts, dirs = max(hosts, min(width(cmp.Or(s.Host, between)), longestHost)), max(dirs, len(s.Dir))
		ifaces = max(ifaces, min(width(s.Iface), longestIface))
	}
	ifaceAt := 2 + hosts + 2
	dirAt := ifaceAt + ifaces + min(ifaces, 2)
	eventAt := dirAt + dirs + min(dirs, 2)
	for i, s := range p.Request {
		sameHost := i > 0 && s.Host == p.Request[i-1].Host
		// A step with no place of its own on the host goes on the row before, if that is bare.
		if t.column > 0 && (!sameHost || s.Iface != "" || s.Dir != "") {
			t.end()
		}
		if s.Host == "" {
			t.tab(2).put(faint, between)
		} else if !sameHost && t.tab(2).put(plain, s.Host).column >= ifaceAt {
			t.end()
		}
		t.tab(ifaceAt).put(plain, shorten(s.Iface, longestIface)).tab(dirAt).put(faint, string(s.Dir)).tab(eventAt)
		if i == 0 {
			t.wrap(plain, eventAt, s.Src+" → "+s.Dst).end()
		}
		for _, e := range s.Events {
			t.event(e, eventAt)
		}
	}
	if t.column > 0 {
		t.end()
	}
	t.reply(p, ifaceAt)
	for _, e := range p.Notes {
		t.event(e, 2)
	}
}

func shorten(text string, limit int) string {
	if runes := []rune(text); len(runes) > limit {
		return string(runes[:limit-1]) + "…"
	}
	return text
}

// event makes a fault stand out, and keeps what is meant to happen quiet.
func (t *terminal) event(e event, indent int) {
	what, why := cyan, faint
	switch t.tab(indent); {
	case e.Fault:
		t.mark(statusFailed)
		what, why = red, plain
	case e.Kind == eventDetail:
		what = faint
	}
	t.wrap(what, indent+2, e.What.String()).beside(plain, 1, indent+2, around("(", e.Name.String(), ")"))
	fitsBeside := t.column+3+width(e.Why()) <= columns
	switch {
	case e.Fault || t.all || fitsBeside || t.verbose && indent+2+width(e.Why()) <= columns:
		t.beside(why, 3, indent+2, e.Why()).end()
	case t.verbose || !t.failed:
		t.beside(why, 3, indent+2, e.Remark.String()).end()
	default: // next to a fault, it is enough to say who rewrote it: "DNAT by kube-proxy"
		who, _, _ := strings.Cut(e.Remark.String(), " for ")
		t.beside(why, 3, indent+2, who).end()
	}
}

// reply gives the way back in one line, since it mostly mirrors the way out, and then how it ended.
func (t *terminal) reply(p *path, indent int) {
	if len(p.Reply) == 0 {
		return
	}
	var hosts []string
	for _, s := range p.Reply {
		if s.Host != "" {
			hosts = append(hosts, s.Host)
		}
	}
	last := p.Reply[len(p.Reply)-1]
	way := strings.Join(slices.Compact(hosts), " → ")
	ended := slices.IndexFunc(last.Events, func(e event) bool { return e.Kind == eventEnd })
	if ended >= 0 {
		way = join(" ", way, around("(", join(" ", last.Iface, string(last.Dir)), ")"))
	}
	t.tab(2).put(faint, "reply").tab(indent).wrap(plain, indent, string(p.ReplyKind)+": "+way).end()
	if ended >= 0 {
		t.event(last.Events[ended], indent)
	}
}

func (t *terminal) label(text string) *terminal { return t.tab(2).put(bold, text).tab(afterLabel) }

func (t *terminal) finding(f *finding) {
	t.mark(f.Severity).wrap(bold, 2, f.Title()).beside(styleOf(f.Severity), 3, 2, f.Tags()).end()
	if !f.InHeadline {
		t.tab(2).wrap(plain, 2, f.Summary.String()).end()
	}
	for _, line := range f.Evidence {
		t.tab(2).put(faint, "-").tab(4).wrap(plain, 4, line.String()).end()
	}
	if t.omitted = t.omitted || f.IsCut; f.Rule != nil {
		t.rule("Rule", f.Rule)
	}
	for _, candidate := range f.Candidates {
		t.rule("Maybe", candidate)
	}
	for i, advice := range f.Fixes {
		isEssential := !f.InHeadline && slices.Contains(f.firstFixes(), i)
		if t.hasPlan { // The plan has the commands. The advice says how to make them last.
			isEssential = i == 0 && advice.Command.IsZero()
		}
		if !advice.InRemedy && t.shows(isEssential) {
			t.fix(advice.Label(), advice)
		}
	}
}

// shows reports whether to write a detail, and remembers if one is left out.
func (t *terminal) shows(essential bool) bool {
	t.omitted = t.omitted || !essential && !t.verbose
	return essential || t.verbose
}

func (t *terminal) plan(v *view) {
	switch len(v.Plan) {
	case 0:
		return
	case 1: // Its text stands under the headline.
		t.put(bold, "Plan").beside(plain, 1, 2, around("on ", v.Plan[0].Host, "")).end()
		t.fix("Run", fix{Command: v.Plan[0].Command, Undo: v.Plan[0].Undo})
	default:
		t.put(bold, "Plan").end()
		for i, step := range v.Plan {
			t.fix(number(i+1)+".", step)
		}
	}
	t.tab(2).wrap(faint, 2, phrase.Join(" ", v.PlanNotes...).String()).end().end()
}

func (t *terminal) fix(label string, advice fix) {
	if t.label(label); advice.Intro() != "" {
		t.wrap(plain, afterLabel, advice.Intro()).end()
	}
	// A command stays on one line however long it is, so that it can be pasted.
	if !advice.Command.IsZero() {
		t.tab(afterLabel).put(cyan, advice.Command.String()).end()
	}
	if !advice.Undo.IsZero() {
		t.label("Undo").put(cyan, advice.Undo.String()).end()
	}
}

func (t *terminal) rule(label string, r *rule) {
	t.label(label).wrap(plain, afterLabel+2, r.Text).end()
	t.tab(afterLabel).wrap(faint, afterLabel+2, r.Place()).end()
}

func (t *terminal) otherPaths(v *view) *terminal {
	drawn, lines := v.OtherPaths()
	for _, p := range drawn {
		t.end().path(p)
	}
	if len(lines) > 0 {
		t.end().put(bold, "Other paths").end()
	}
	aboutAt := 0
	for _, p := range lines {
		aboutAt = max(aboutAt, min(2+width(p.Title()), 60))
	}
	for _, p := range lines {
		t.mark(p.Status).wrap(plain, 4, p.Title()).tab(aboutAt).beside(styleOf(p.Status), 3, 4, string(p.About))
		t.beside(faint, 2, 4, p.Distinction.String()).end()
	}
	t.more(v.Unlisted.MorePaths())
	for i, place := range v.Places() {
		if i == 0 {
			t.end().put(bold, "Rewrites").end()
		}
		t.tab(2).wrap(plain, 4, place).end()
	}
	return t
}

func (t *terminal) shortFindings(v *view) *terminal {
	if len(v.ShortFindings) > 0 {
		t.end().put(bold, "Also found").end()
	}
	for _, f := range v.ShortFindings {
		if v.All {
			t.end().finding(f)
		} else {
			t.mark(f.Severity).put(plain, string(f.Code)+":").space(1).wrap(plain, 2, f.Summary.String())
			t.omitted = t.omitted || !t.verbose && f.Severity != keyword(found.Info)
			t.beside(faint, 1, 2, around("(", f.Extent(), ")")).end()
		}
	}
	t.more(v.Unlisted.MoreFindings())
	return t
}

func (t *terminal) more(text string) {
	if text != "" {
		t.put(faint, "…").tab(2).wrap(faint, 2, text).end()
	}
}
