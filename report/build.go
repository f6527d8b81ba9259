package report

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"synpath/correlate"
	"synpath/diagnose"
)

// room is how much a format shows. The view is built for no more, so its cost does not follow the size of the capture.
type room struct {
	stories  int // paths drawn with their faults
	told     int // findings told in full
	findings int // findings listed, those among them
	paths    int // paths listed
	drawn    int // other paths are drawn only until so many are, and only if there are no more than few
	few      int
	notices  int
	places   int // of rewrites
}

func roomFor(options Options) room {
	const all = math.MaxInt
	switch {
	case options.Format == JSON && options.All:
		return room{findings: all, paths: all, notices: all, places: all}
	case options.Format == JSON:
		return room{findings: 1000, paths: 1000, notices: 1000, places: 1000}
	case options.All:
		return room{stories: all, told: all, findings: all, paths: all, drawn: all, few: all, notices: all, places: all}
	case options.Format == HTML:
		return room{stories: 8, told: 16, findings: 200, paths: 200, drawn: all, few: all, notices: 200, places: 10}
	case options.Format == Markdown:
		return room{stories: 4, told: 8, findings: 30, paths: 30, drawn: 4, few: 8, notices: 20, places: 10}
	}
	return room{stories: 3, told: 4, findings: 10, paths: 12, drawn: 3, few: 8, notices: 12, places: 4}
}

// builder makes a view.
type builder struct {
	*Analysis
	room     room
	scrub    *scrubber
	view     *view
	paths    map[*correlate.Path]*path // those listed
	examples *flowEncoder              // nil unless the format is JSON
}

func newView(analysis *Analysis, options Options, scrub *scrubber) *view {
	b := &builder{Analysis: analysis, room: roomFor(options), scrub: scrub, paths: map[*correlate.Path]*path{}}
	if options.Format == JSON {
		b.examples = newFlowEncoder(analysis, scrub)
	}
	b.view = &view{
		Schema: 1, Verdict: b.verdict(), Summary: b.summary(), Command: b.command(), Caveats: b.caveats(),
		Hosts: b.hosts(), Doctor: b.Doctor, All: options.All,
		Findings: []*finding{}, Paths: []*path{}, Names: map[string]string{},
	}
	b.view.Notices, b.view.Unlisted.Notices = b.notices(options.Baseline, b.room.notices)
	if options.Baseline != nil {
		b.view.Baseline = compare(options.Baseline, analysis, b.room.paths)
	}
	b.view.Rewrites, b.view.Unlisted.Rewrites = busiestRewrites(b.Result.Paths, b.room.places)
	listed := b.chooseFindings()
	b.addFindings(listed)
	b.addCauses()
	b.addPaths()
	for i, source := range listed {
		b.linkPaths(b.view.Findings[i], source)
	}
	scrub.view(b.view)
	return b.view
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
func (b *builder) chooseFindings() []*diagnose.Finding {
	type ranked struct {
		*diagnose.Finding
		info, repeat int
	}
	all, repeats := make([]ranked, len(b.Diagnosis.Findings)), map[string]int{}
	crowded := b.faults() > b.room.told && b.examples == nil || len(all) > b.room.findings
	for i, f := range b.Diagnosis.Findings {
		all[i] = ranked{Finding: f}
		if f.Severity == diagnose.Info {
			all[i].info = 1
		}
		if crowded {
			all[i].repeat = min(repeats[f.Code], 1)
		}
		repeats[f.Code]++
	}
	slices.SortStableFunc(all, func(x, y ranked) int { return cmp.Or(x.info-y.info, x.repeat-y.repeat) })
	var listed []*diagnose.Finding
	unlisted := map[string]int{}
	for _, f := range all {
		if len(listed) < b.room.findings {
			listed = append(listed, f.Finding)
		} else {
			unlisted[f.Code]++
		}
	}
	b.view.Unlisted.Findings = len(all) - len(listed)
	for _, code := range slices.Sorted(maps.Keys(unlisted)) {
		b.view.Unlisted.Codes = append(b.view.Unlisted.Codes, number(unlisted[code])+" "+code)
	}
	return listed
}

func (b *builder) addFindings(listed []*diagnose.Finding) {
	stories := map[*correlate.Path]*story{}
	told, repeats := 0, map[string]int{}
	crowded := b.faults() > b.room.told
	for _, source := range listed {
		f := newFinding(source)
		b.view.Findings = append(b.view.Findings, f)
		var s *story
		// Where there is no room for all, a code is told once and its repeats get a line.
		repeat := crowded && repeats[source.Code] > 0
		if source.Severity != diagnose.Info && told < b.room.told && !repeat {
			s = b.storyFor(source, stories)
		}
		if s != nil {
			s.Findings = append(s.Findings, f)
			repeats[source.Code]++
			told++
			continue
		}
		b.view.Briefs = append(b.view.Briefs, f)
		if len(source.Paths) > 0 && len(b.paths) < b.room.paths {
			b.list(source.Paths[0])
		}
	}
}

// addCauses picks the gravest findings for under the verdict, unless the only account comes straight after it anyway.
func (b *builder) addCauses() {
	const limit = 4
	v := b.view
	for _, s := range v.Stories {
		for _, f := range s.Findings {
			if f.Severity == v.Findings[0].Severity && len(v.Causes) < limit {
				v.Causes = append(v.Causes, f)
			}
		}
	}
	if len(v.Causes) > 0 {
		severity := diagnose.Severity(v.Causes[0].Severity)
		if more := b.count(severity) - len(v.Causes); more > 0 {
			v.MoreCauses = "And " + plural(more, "more finding") + " below."
		}
	}
	if len(v.Causes) == 1 && v.MoreCauses == "" {
		if v.Causes[0].Leads = v.Stories[0].Path != nil; !v.Causes[0].Leads {
			v.Causes = nil
		}
	}
}

// storyFor returns the story that already draws one of the finding's paths, or a new one, or nil if there is no room.
func (b *builder) storyFor(source *diagnose.Finding, stories map[*correlate.Path]*story) *story {
	for _, p := range source.Paths {
		if s := stories[p]; s != nil {
			return s
		}
	}
	s := &story{}
	if len(source.Paths) > 0 {
		if len(stories) == b.room.stories {
			return nil
		}
		stories[source.Paths[0]], s.Path = s, b.list(source.Paths[0])
		s.Path.Told = true
	}
	b.view.Stories = append(b.view.Stories, s)
	return s
}

func (b *builder) list(source *correlate.Path) *path {
	if b.paths[source] == nil {
		b.paths[source] = &path{}
	}
	return b.paths[source]
}

// addPaths lists the findings' examples, and fills the room that is left in the result's order.
func (b *builder) addPaths() {
	var sources []*correlate.Path
	for i, source := range b.Result.Paths {
		if len(b.paths) < b.room.paths {
			b.list(source)
		}
		if p := b.paths[source]; p != nil {
			p.ID, sources = i+1, append(sources, source)
			b.view.Paths = append(b.view.Paths, p)
			continue
		}
		b.view.Unlisted.Paths++
		b.view.Unlisted.Flows += source.Count
		if source.Outcome.Failed() {
			b.view.Unlisted.FailedPaths++
		}
	}
	draw := b.chooseDrawings(sources)
	for i, p := range b.view.Paths {
		b.fillPath(p, sources[i], p.Told || draw[sources[i]])
	}
}

// chooseDrawings picks the paths to draw besides the stories': first those on which something happens.
func (b *builder) chooseDrawings(listed []*correlate.Path) map[*correlate.Path]bool {
	room := b.room.drawn
	if len(b.Result.Paths) > b.room.few {
		room = min(room, 1)
	}
	draw := map[*correlate.Path]bool{}
	for _, eventful := range []bool{true, false} {
		for _, p := range listed {
			if len(draw) < room-len(b.view.Stories) && !b.paths[p].Told && (p.Outcome.Failed() || len(p.Rewrites) > 0) == eventful {
				draw[p] = true
			}
		}
	}
	return draw
}

func (b *builder) linkPaths(f *finding, source *diagnose.Finding) {
	for _, explained := range source.Paths {
		f.Flows += explained.Count
		if p := b.paths[explained]; p != nil {
			f.PathIDs = append(f.PathIDs, p.ID)
		}
	}
}

func newFinding(source *diagnose.Finding) *finding {
	f := &finding{
		Code: keyword(source.Code), Severity: keyword(source.Severity), Host: source.Host, Basis: keyword(source.Basis),
		Summary: source.Summary, Evidence: append([]string{}, source.Evidence...), Rule: newRule(source.Rule),
		Fixes: []fix{}, PathCount: len(source.Paths), PathIDs: []int{},
	}
	for _, candidate := range source.Candidates {
		f.Candidates = append(f.Candidates, newRule(candidate))
	}
	for _, advice := range source.Fixes {
		f.Fixes = append(f.Fixes, fix(advice))
	}
	return f
}

func newRule(source *diagnose.Rule) *rule {
	if source == nil {
		return nil
	}
	return &rule{source.Table, source.Chain, source.Text, source.Owner, slices.Clone(source.Jumps)}
}
