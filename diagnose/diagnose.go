package diagnose

import (
	"slices"

	"synpath/capture"
	"synpath/correlate"
)

// Diagnosis is what was found, and what the state explains of each path. It is not safe for concurrent use.
type Diagnosis struct {
	Findings []*Finding // errors first
	Notices  []capture.Notice

	inquiry *inquiry
}

// inquiry is one run's evidence, what has been worked out from it so far, and its findings.
type inquiry struct {
	*capture.Evidence
	*atlas
	ledger
	result *correlate.Result
	// doctor means that there is no traffic, and that the configuration is under examination.
	doctor bool
}

func newInquiry(evidence *capture.Evidence, result *correlate.Result, ranges capture.Ranges) *inquiry {
	return &inquiry{Evidence: evidence, atlas: newAtlas(evidence, result, ranges), result: result}
}

// Diagnose explains the paths. The ranges are those given as flags.
func Diagnose(evidence *capture.Evidence, result *correlate.Result, ranges capture.Ranges) *Diagnosis {
	q := newInquiry(evidence, result, ranges)
	var s story
	for _, path := range result.Paths {
		if eventful(path) || path.Outcome == correlate.Unknown && q.hasState {
			s = story{inquiry: q, path: path, remarks: s.remarks[:0]}
			s.examine()
			q.enterStory(&s)
		}
	}
	q.examineReplies()
	q.examineCommand()
	return q.conclude()
}

// eventful reports whether a path is more than a request that was answered at once, untouched.
func eventful(path *correlate.Path) bool {
	return path.Outcome.Failed() || len(path.Rewrites) > 0 || path.Attempts > 1 || path.Next != nil || path.Cutoff != nil
}

func (q *inquiry) conclude() *Diagnosis {
	for _, survey := range surveys {
		survey(q)
	}
	d := &Diagnosis{Findings: q.sorted(), Notices: q.notices, inquiry: q}
	for _, m := range q.machines {
		d.Notices = append(d.Notices, m.notices...)
	}
	return d
}

// Explain returns what is known of a path.
func (d *Diagnosis) Explain(path *correlate.Path) Explanation {
	if d.inquiry == nil {
		return Explanation{}
	}
	s := &story{inquiry: d.inquiry, path: path}
	s.examine()
	var explanation Explanation
	for i := range path.Rewrites {
		explanation.Rewrites = append(explanation.Rewrites, s.explainRewrite(i))
	}
	if s.end != nil && path.Outcome.Failed() {
		explanation.End = new(s.end.remark())
	}
	for _, c := range s.claims() {
		if c.rewrite != nil && c.severity != Info {
			explanation.Rewrites[indexOf(path.Rewrites, c.rewrite)] = c.remark()
		}
		if f := d.inquiry.findingOf(c); f != nil && !slices.Contains(explanation.Findings, f) {
			explanation.Findings = append(explanation.Findings, f)
		}
	}
	return explanation
}

// Name says what an address is: "pod default/nginx on node-2", "node-2's flannel.1". It returns "" if nothing is known.
func (d *Diagnosis) Name(addr capture.Addr) string {
	if d.inquiry == nil {
		return ""
	}
	return d.inquiry.name(addr)
}

// indexOf returns the position of the very element that element points to.
func indexOf[T any](all []T, element *T) int {
	for i := range all {
		if &all[i] == element {
			return i
		}
	}
	return -1
}
