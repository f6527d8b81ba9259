package diagnose

import (
	"slices"

	"synpath/correlate"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/forward"
	"synpath/internal/phrase"
)

// Remark explains one event on a path in a few words: a rewrite, or the place where a packet ended.
type Remark struct {
	Text  phrase.Text // "SNAT by libvirt", "rp_filter: no route to 10.244.2.2 by virbr0"
	Rule  *finding.Rule
	Fault bool // as opposed to by design
}

// Explanation is what the state tells about one path.
type Explanation struct {
	Trace    *forward.Trace
	Rewrites []Remark // by index in Path.Rewrites; Text is never empty
	End      *Remark  // why the request, or else its reply, went no further; nil if it did not fail
	Findings []*finding.Finding
}

// Explain returns what is known of a path.
func (d *Diagnosis) Explain(path *correlate.Path) Explanation {
	if d.network == nil {
		return Explanation{}
	}
	t := forward.Follow(d.network, path)
	explanation := Explanation{Trace: t, Rewrites: make([]Remark, len(path.Rewrites))}
	for i := range path.Rewrites {
		explanation.Rewrites[i].Text, explanation.Rewrites[i].Rule = describe.Rewrite(t, t.Rewrites[i])
	}
	var end *finding.Candidate
	for _, c := range examine(t) {
		if end == nil && c.Severity == finding.Error || c.AtEnd {
			end = c.Candidate
		}
		if i := slices.Index(t.Rewrites[:len(path.Rewrites)], c.Rewrite); i >= 0 {
			explanation.Rewrites[i] = remarkOn(c.Candidate)
		}
		if f := d.found.findingOf(c.Key); f != nil && !d.strangers[path] && !slices.Contains(explanation.Findings, f) {
			explanation.Findings = append(explanation.Findings, f)
		}
	}
	if end != nil && end.Rewrite != nil {
		explanation.End = &Remark{Text: phrase.F("goes no further"), Fault: true}
	} else if end != nil {
		explanation.End = new(remarkOn(end))
	}
	if !path.Outcome.Failed() {
		explanation.End = nil
	}
	return explanation
}

func remarkOn(c *finding.Candidate) Remark {
	f := c.Outline()
	if f.Brief.IsZero() {
		f.SetBrief("%s", phrase.Word(c.Code))
	}
	return Remark{Text: f.Brief, Rule: f.Rule, Fault: true}
}
