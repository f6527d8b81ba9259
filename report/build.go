package report

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"synpath/correlate"
	"synpath/diagnose/describe"
	found "synpath/diagnose/finding"
	"synpath/internal/phrase"
)

// limits say how much a format shows. Only that much of the view is built, so a large capture costs no more.
type limits struct {
	sections int // paths that are drawn together with their findings
	detailed int // findings that are shown in full
	findings int // findings that are listed, the detailed ones included
	paths    int // paths that are listed
	drawn    int // paths that are drawn, those of the sections included
	few      int // with more paths than this, only one is drawn outside the sections
	notices  int
	places   int // places where addresses are rewritten
}

func limitsFor(options Options) limits {
	const all = math.MaxInt
	switch {
	case options.Format == JSON && options.All:
		return limits{findings: all, paths: all, notices: all, places: all}
	case options.Format == JSON:
		return limits{findings: 1000, paths: 1000, notices: 1000, places: 1000}
	case options.All:
		return limits{sections: all, detailed: all, findings: all, paths: all, drawn: all, few: all, notices: all, places: all}
	case options.Format == HTML:
		return limits{sections: 8, detailed: 16, findings: 200, paths: 200, drawn: all, few: all, notices: 200, places: 10}
	case options.Format == Markdown:
		return limits{sections: 4, detailed: 8, findings: 30, paths: 30, drawn: 4, few: 8, notices: 20, places: 10}
	}
	return limits{sections: 3, detailed: 4, findings: 10, paths: 12, drawn: 3, few: 8, notices: 12, places: 4}
}

// builder makes a view.
type builder struct {
	*Analysis
	limits   limits
	clean    *sanitizer
	view     *view
	paths    map[*correlate.Path]*path // those listed
	examples *flowEncoder              // nil unless the format is JSON
}

func newView(analysis *Analysis, options Options, clean *sanitizer) *view {
	b := &builder{Analysis: analysis, limits: limitsFor(options), clean: clean, paths: map[*correlate.Path]*path{}}
	if options.Format == JSON {
		b.examples = newFlowEncoder(analysis, clean)
	}
	b.view = &view{
		Schema: 1, Verdict: b.verdict(), Summary: b.summary(), Command: b.command(), Caveats: b.caveats(),
		Hosts: b.hosts(), Doctor: b.Doctor, All: options.All,
		Verbose: options.Verbose || options.All || options.Format != Text,
		Plan:    []fix{}, Findings: []*finding{}, Paths: []*path{}, Names: map[string]phrase.Text{},
	}
	b.view.Notices, b.view.Unlisted.Notices = b.notices(options.Baseline, b.limits.notices)
	if options.Baseline != nil {
		b.view.Baseline = compare(options.Baseline, analysis, b.limits.paths)
	}
	b.view.Rewrites, b.view.Unlisted.Rewrites = busiestRewrites(b.Result.Paths, b.limits.places)
	listed := b.chooseFindings()
	b.addFindings(listed)
	b.addPlan()
	b.view.Prediction = newPrediction(b.Diagnosis.Prediction)
	b.addHeadline()
	b.addPaths()
	for i, source := range listed {
		b.linkPaths(b.view.Findings[i], source)
	}
	clean.view(b.view)
	return b.view
}

func (b *builder) addPlan() {
	for _, step := range b.Diagnosis.Plan.Steps {
		text := phrase.Join(" ", step.Text.TrimPrefix("Or, ").TrimPrefix("Or "), step.SideEffect)
		b.view.Plan = append(b.view.Plan,
			fix{Text: text, Host: step.Host, Command: step.Command, Undo: step.Undo, Lasting: new(step.Lasting)})
	}
	b.view.PlanNotes = slices.Clone(b.Diagnosis.Plan.Notes)
}

func (b *builder) summary() summary {
	s := summary{
		Packets: b.Evidence.Packets, Flows: b.Result.Flows, Rewritten: b.Result.Rewritten, LeftOut: b.Result.LeftOut,
		Paths: len(b.Result.Paths), Hosts: len(b.Evidence.Hosts), Outcomes: map[keyword]int{},
	}
	for outcome, n := range b.Result.Outcomes {
		if n > 0 {
			s.Outcomes[keyword(correlate.Outcome(outcome).String())] = n
		}
	}
	return s
}

func (b *builder) hosts() []*host {
	hosts, byName := []*host{}, map[string]*host{}
	for i, source := range b.Evidence.Hosts {
		h := &host{Name: source.Name, State: source.State != nil}
		for _, file := range source.Sources {
			h.Packets, h.Dropped = h.Packets+file.Packets, h.Dropped+file.Dropped
		}
		if i < len(b.Result.Clocks) && b.Result.Clocks[i].Known && b.Result.Clocks[i].Reference != nil {
			c := b.Result.Clocks[i]
			h.Clock = &clock{Reference: c.Reference.Name, Offset: c.Offset, Margin: c.Margin}
		}
		hosts, byName[h.Name] = append(hosts, h), h
	}
	for _, asked := range b.run().Hosts {
		if h := byName[asked.Name]; h != nil {
			h.Failure = asked.Failure
		} else if asked.Failure != "" {
			hosts = append(hosts, &host{Name: asked.Name, Failure: asked.Failure})
		}
	}
	return hosts
}

// chooseFindings returns the findings that there is room for. The first of each code comes ahead of the second of any,
// so that one fault on many hosts does not crowd out another.
func (b *builder) chooseFindings() []*found.Finding {
	type ranked struct {
		*found.Finding
		info, repeat int
	}
	all, repeats := make([]ranked, len(b.Diagnosis.Findings)), map[found.Code]int{}
	overLimit := b.faults() > b.limits.detailed && b.examples == nil || len(all) > b.limits.findings
	for i, f := range b.Diagnosis.Findings {
		all[i] = ranked{Finding: f}
		if f.Severity == found.Info {
			all[i].info = 1
		}
		if overLimit {
			all[i].repeat = min(repeats[f.Code], 1)
		}
		repeats[f.Code]++
	}
	slices.SortStableFunc(all, func(x, y ranked) int { return cmp.Or(x.info-y.info, x.repeat-y.repeat) })
	var listed []*found.Finding
	unlisted := map[found.Code]int{}
	for _, f := range all {
		if len(listed) < b.limits.findings {
			listed = append(listed, f.Finding)
		} else {
			unlisted[f.Code]++
		}
	}
	b.view.Unlisted.Findings = len(all) - len(listed)
	for _, code := range slices.Sorted(maps.Keys(unlisted)) {
		b.view.Unlisted.Codes = append(b.view.Unlisted.Codes, keyword(number(unlisted[code])+" "+string(code)))
	}
	return listed
}

func (b *builder) addFindings(listed []*found.Finding) {
	sections := map[*correlate.Path]*section{}
	detailed, repeats := 0, map[found.Code]int{}
	overLimit := b.faults() > b.limits.detailed
	for _, source := range listed {
		f := newFinding(source)
		if !b.view.Verbose {
			f.Evidence = keyEvidence(f)
			f.IsCut = len(f.Evidence) < len(source.Evidence)
		}
		b.view.Findings = append(b.view.Findings, f)
		var s *section
		// Where there is no room for all, a code is shown in full once and its repeats get a line.
		repeat := overLimit && repeats[source.Code] > 0
		// On one screen there is room for what broke the connection, and only a line for what adds to it.
		minor := source.Severity == found.Info || !b.view.Verbose && source.Severity != listed[0].Severity
		if !minor && detailed < b.limits.detailed && !repeat {
			s = b.sectionFor(source, sections)
		}
		if s != nil {
			s.Findings = append(s.Findings, f)
			repeats[source.Code]++
			detailed++
			continue
		}
		b.view.ShortFindings = append(b.view.ShortFindings, f)
		if len(source.Paths) > 0 && len(b.paths) < b.limits.paths && b.mayList(source.Paths[0]) {
			b.list(source.Paths[0])
		}
	}
}

// addHeadline puts the gravest finding at the top, with the plan or else its own first fixes.
func (b *builder) addHeadline() {
	v := b.view
	if len(v.Sections) == 0 {
		return
	}
	v.Cause = v.Sections[0].Findings[0]
	v.Cause.InHeadline = true
	v.MoreCauses = b.count(found.Severity(v.Cause.Severity)) - 1
	for _, s := range v.Sections {
		for _, f := range s.Findings {
			if f != v.Cause && f.Severity == v.Cause.Severity && len(v.OtherCauses) < mostOtherCauses {
				v.OtherCauses = append(v.OtherCauses, f)
			}
		}
	}
	switch len(v.Plan) {
	case 0:
	case 1:
		v.Remedy = []fix{{Text: v.Plan[0].Text, Host: v.Plan[0].Host, Command: v.Plan[0].Command}}
		return
	default:
		v.Remedy = []fix{{Text: phrase.F("Run the %d steps of the plan at the end of this report, in order.", len(v.Plan))}}
		return
	}
	for _, i := range v.Cause.firstFixes() {
		v.Remedy = append(v.Remedy, v.Cause.Fixes[i])
		v.Cause.Fixes[i].InRemedy = true
	}
}

// mostOtherCauses is how many further causes are named under the headline.
const mostOtherCauses = 3

// firstFixes returns the indexes of the first fix and, if that is only advice, of the first that has a command.
func (f *finding) firstFixes() []int {
	if at := slices.IndexFunc(f.Fixes, func(advice fix) bool { return !advice.Command.IsZero() }); at > 0 {
		return []int{0, at}
	}
	return make([]int, min(len(f.Fixes), 1))
}

// sectionFor returns the section that already draws one of the finding's paths, or a new one, or nil if there is no room.
func (b *builder) sectionFor(source *found.Finding, sections map[*correlate.Path]*section) *section {
	for _, p := range source.Paths {
		if s := sections[p]; s != nil {
			return s
		}
	}
	s := &section{}
	if len(source.Paths) > 0 {
		if len(sections) == b.limits.sections {
			return nil
		}
		sections[source.Paths[0]], s.Path = s, b.list(source.Paths[0])
		s.Path.InSection = true
	}
	b.view.Sections = append(b.view.Sections, s)
	return s
}

func (b *builder) list(source *correlate.Path) *path {
	if b.paths[source] == nil {
		b.paths[source] = &path{}
	}
	return b.paths[source]
}

// mayList is false for a stranger's path, since one line of a finding stands for them all. JSON and --all list them.
func (b *builder) mayList(source *correlate.Path) bool {
	return b.examples != nil || b.view.All || !b.Diagnosis.IsStranger(source)
}

// addPaths lists the findings' examples, and fills the room that is left by rank. JSON has them in the order of their ids.
func (b *builder) addPaths() {
	var sources []*correlate.Path
	for _, source := range b.Diagnosis.Ranked(b.Result.Paths) {
		switch {
		case b.paths[source] != nil || len(b.paths) < b.limits.paths && b.mayList(source):
			b.list(source).ID, sources = source.Number, append(sources, source)
		case b.mayList(source):
			b.view.Unlisted.Paths++
			b.view.Unlisted.Flows += source.Count
			if source.Failed() {
				b.view.Unlisted.FailedPaths++
			}
		}
	}
	if b.examples != nil {
		slices.SortFunc(sources, func(x, y *correlate.Path) int { return x.Number - y.Number })
	}
	for _, source := range sources {
		b.view.Paths = append(b.view.Paths, b.paths[source])
	}
	draw := b.chooseDrawings(sources)
	for i, p := range b.view.Paths {
		b.fillPath(p, sources[i], p.InSection || draw[sources[i]])
	}
}

// chooseDrawings picks the paths to draw besides the sections': first those on which something happens.
func (b *builder) chooseDrawings(listed []*correlate.Path) map[*correlate.Path]bool {
	room := b.limits.drawn
	if len(listed)+b.view.Unlisted.Paths > b.limits.few {
		room = min(room, 1)
	}
	draw := map[*correlate.Path]bool{}
	onlyFailed := len(b.view.Sections) > 0 && !b.view.Verbose // beside a fault, a line is enough for what works
	for _, failedOrRewritten := range []bool{true, false} {
		for _, p := range listed {
			hasRoom := len(draw) < room-len(b.view.Sections)
			if hasRoom && !b.paths[p].InSection && (p.Failed() || !onlyFailed) &&
				(p.Failed() || len(p.Rewrites) > 0) == failedOrRewritten {
				draw[p] = true
			}
		}
	}
	return draw
}

func (b *builder) linkPaths(f *finding, source *found.Finding) {
	for _, explained := range source.Paths {
		f.Flows += explained.Count
		if p := b.paths[explained]; p != nil {
			f.PathIDs = append(f.PathIDs, p.ID)
		}
	}
}

// keyEvidence returns the sentences that are worth their room on one screen.
func keyEvidence(f *finding) []phrase.Text {
	room := 5 * columns // in bytes
	if f.Rule != nil {
		room -= 2 * columns
	}
	key := slices.DeleteFunc(f.Evidence, describe.IsRoutine)
	for i, sentence := range key {
		if room -= len(sentence.String()); room < 0 && i > 0 {
			return key[:i]
		}
	}
	return key
}

func newFinding(source *found.Finding) *finding {
	f := &finding{
		Code: keyword(source.Code), Severity: keyword(source.Severity), Host: source.Host, Basis: keyword(source.Basis),
		Summary: source.Summary, Evidence: append([]phrase.Text{}, source.Evidence...), Rule: newRule(source.Rule),
		Fixes: []fix{}, PathCount: len(source.Paths), PathIDs: []int{},
	}
	for _, candidate := range source.Candidates {
		f.Candidates = append(f.Candidates, newRule(candidate))
	}
	for _, advice := range source.Fixes {
		f.Fixes = append(f.Fixes, fix{Text: phrase.Join(" ", advice.Text, advice.SideEffect), Host: advice.Host,
			Command: advice.Command, IsNext: advice.IsNext})
	}
	return f
}

func newRule(source *found.Rule) *rule {
	if source == nil {
		return nil
	}
	return &rule{source.Table, source.Chain, source.Text, source.Owner, slices.Clone(source.Jumps)}
}
