package report

import (
	"bufio"
	"slices"
	"strings"
)

// labelled is the column of the text after a label such as "Rule".
const labelled = 8

func writeText(w *bufio.Writer, v *view, colour bool) {
	t := &terminal{w: w, colour: colour}
	t.verdict(v)
	if v.Baseline != nil {
		t.end().comparison(v.Baseline)
	}
	for _, s := range v.Stories {
		if s.Path != nil {
			t.end().path(s.Path)
		}
		for _, f := range s.Findings {
			t.end().finding(f)
		}
	}
	t.otherPaths(v)
	t.briefs(v)
	t.end().wrap(faint, 0, v.Scope()).end()
}

func (t *terminal) mark(status keyword) *terminal {
	return t.put(styleOf(status), status.Mark()).space(1)
}

func (t *terminal) verdict(v *view) {
	t.mark(v.Verdict.Status).wrap(styleOf(v.Verdict.Status), 2, v.Verdict.Text).end()
	if headline := v.Headline(); headline != "" {
		t.tab(2).wrap(bold, 2, headline).end()
	}
	if c := v.Command; c != nil {
		t.tab(2).wrap(cyan, 4, "$ "+c.Line()).beside(plain, 2, 4, c.Result()).end()
	}
	for _, caveat := range v.Caveats {
		t.tab(2).wrap(plain, 2, caveat).end()
	}
}

func (t *terminal) comparison(c *comparison) {
	t.put(bold, "Since the baseline").end()
	for _, change := range c.Changes {
		t.mark(change.Status()).wrap(plain, 2, change.Text).end()
	}
	t.more(c.More())
}

func (t *terminal) path(p *path) {
	t.mark(p.Status).wrap(bold, 2, p.Title()).beside(styleOf(p.Status), 3, 2, string(p.About)).end()
	hosts, ifaces := len("reply"), 0
	for _, s := range p.Request {
		hosts, ifaces = max(hosts, min(width(s.Host), 24)), max(ifaces, min(width(s.Iface), 16))
	}
	ifaceAt := 2 + hosts + 2
	dirAt := ifaceAt + ifaces + min(ifaces, 2)
	eventAt := dirAt + len("out  ")
	for i, s := range p.Request {
		switch t.tab(2); {
		case s.Host == "":
			t.put(faint, "(between)").space(1)
		case i == 0 || s.Host != p.Request[i-1].Host:
			if t.put(plain, s.Host); t.column >= ifaceAt {
				t.end()
			}
		}
		t.tab(ifaceAt).put(plain, s.Iface).space(min(ifaces, 1)).tab(dirAt).put(faint, string(s.Dir)).tab(eventAt)
		if i == 0 {
			t.wrap(plain, eventAt, s.Src+" → "+s.Dst).end()
		} else if len(s.Events) == 0 {
			t.end()
		}
		for _, e := range s.Events {
			t.event(e, eventAt)
		}
	}
	t.reply(p, ifaceAt)
	for _, e := range p.Asides {
		t.event(e, 2)
	}
}

func (t *terminal) event(e event, indent int) {
	t.tab(indent)
	s := faint
	switch {
	case e.Fault:
		t.mark(statusFailed)
		s = red
	case e.Kind != eventDetail:
		s = cyan
	}
	t.wrap(s, indent+2, e.What).beside(plain, 1, indent+2, around("(", e.Name, ")"))
	t.beside(plain, 3, indent+2, e.Remark).end()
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
	t.tab(2).put(faint, "reply").tab(indent).wrap(plain, indent, p.ReplyKind+": "+way).end()
	if ended >= 0 {
		t.event(last.Events[ended], indent)
	}
}

func (t *terminal) label(text string) *terminal { return t.tab(2).put(bold, text).tab(labelled) }

func (t *terminal) finding(f *finding) {
	t.mark(f.Severity).wrap(bold, 2, f.Title()).beside(styleOf(f.Severity), 3, 2, f.Weight()).end()
	t.tab(2).wrap(plain, 2, f.Summary).end()
	for _, line := range f.Evidence {
		t.tab(2).put(faint, "-").tab(4).wrap(plain, 4, line).end()
	}
	if f.Rule != nil {
		t.rule("Rule", f.Rule)
	}
	for _, candidate := range f.Candidates {
		t.rule("Maybe", candidate)
	}
	for _, advice := range f.Fixes {
		if t.label("Fix"); advice.Lead() != "" {
			t.wrap(plain, labelled, advice.Lead()).end()
		}
		// A command stays on one line however long it is, so that it can be pasted.
		if advice.Command != "" {
			t.tab(labelled).put(cyan, advice.Command).end()
		}
	}
}

func (t *terminal) rule(label string, r *rule) {
	t.label(label).wrap(plain, labelled+2, r.Text).end()
	t.tab(labelled).wrap(faint, labelled+2, r.Place()).end()
}

func (t *terminal) otherPaths(v *view) {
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
		t.mark(p.Status).wrap(plain, 4, p.Title()).tab(aboutAt).beside(styleOf(p.Status), 3, 4, string(p.About)).end()
	}
	t.more(v.Unlisted.MorePaths())
}

func (t *terminal) briefs(v *view) {
	if len(v.Briefs) > 0 {
		t.end().put(bold, "Also found").end()
	}
	for _, f := range v.Briefs {
		t.mark(f.Severity).put(plain, string(f.Code)+":").space(1).wrap(plain, 2, f.Summary).end()
	}
	t.more(v.Unlisted.MoreFindings())
}

func (t *terminal) more(text string) {
	if text != "" {
		t.put(faint, "…").tab(2).wrap(faint, 2, text).end()
	}
}
