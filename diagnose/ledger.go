package diagnose

import (
	"cmp"
	"fmt"
	"slices"

	"synpath/capture"
	"synpath/correlate"
)

// claim says that a cause applies. It is cheap to make: its words are written only for a finding's first path.
type claim struct {
	key
	severity Severity
	// vague means that it names a place and no cause, so that a better claim replaces it.
	vague bool
	// perTarget means that its commands name the destination, so that each further destination needs its own.
	perTarget bool
	// leg is where the packet ended, and rewrite is the one at fault. Either may be nil.
	leg     *leg
	rewrite *correlate.Rewrite
	write   func(*draft)
}

// key is what claims must share to be one finding.
type key struct {
	code   string
	on     *machine // nil if it lies on no known host
	detail any      // comparable
}

// blame claims that a packet ended on the leg for this reason.
func (l *leg) blame(code string, detail any, write func(*draft)) *claim {
	return &claim{key: key{code, l.machine, detail}, severity: Error, leg: l, write: write}
}

func (c *claim) draft() *draft {
	d := &draft{Finding: Finding{Code: c.code, Severity: c.severity, Basis: Inferred}}
	if c.on != nil {
		d.Host = c.on.Name
	}
	c.write(d)
	return d
}

func (c *claim) remark() Remark {
	d := c.draft()
	return Remark{Text: cmp.Or(d.brief, c.code), Rule: d.Rule, Fault: true}
}

const (
	// Past these many findings of one code, further places share one finding.
	maxPlaces, maxMinorPlaces = 32, 5
	maxTargets                = 4
	maxNamedHosts             = 5
)

// ledger merges claims into findings.
type ledger struct {
	entries map[key]*entry
	order   []*entry
	places  map[string]int // by code
}

type entry struct {
	*Finding
	targets []target
	// folded are the places that share this entry, if it is a code's last.
	folded []key
}

type target struct {
	proto correlate.Proto
	dst   capture.Endpoint
}

func (b *ledger) enterStory(s *story) {
	if s.cause != nil {
		b.enter(s.cause, s)
	}
	for _, c := range s.remarks {
		b.enter(c, s)
	}
}

// report enters a finding that is about no path.
func (b *ledger) report(k key, severity Severity, write func(*draft)) {
	b.enter(&claim{key: k, severity: severity, write: write}, nil)
}

func (b *ledger) enter(c *claim, s *story) {
	e := b.entries[c.key]
	if e == nil {
		e = b.open(c, s)
	}
	if c.severity.rank() < e.Severity.rank() {
		e.Severity = c.severity
	}
	if s == nil {
		return
	}
	if last := len(e.Paths) - 1; s.path != nil && (last < 0 || e.Paths[last] != s.path) {
		e.Paths = append(e.Paths, s.path)
	}
	if c.perTarget && e.folded == nil && len(e.targets) < maxTargets {
		e.addTarget(c, s)
	}
}

func (b *ledger) open(c *claim, s *story) *entry {
	if b.entries == nil {
		b.entries, b.places = map[key]*entry{}, map[string]int{}
	}
	limit := maxPlaces
	if c.vague || c.severity == Info {
		limit = maxMinorPlaces
	}
	rest := key{code: c.code, detail: limit}
	crowded := b.places[c.code] >= limit
	e := b.entries[rest]
	if !crowded || e == nil {
		e = &entry{Finding: &s.draft(c).Finding}
		b.order = append(b.order, e)
		b.places[c.code]++
	}
	if crowded {
		b.entries[rest], e.folded = e, append(e.folded, c.key)
	}
	b.entries[c.key] = e
	return e
}

// addTarget adds the commands that a further destination of the same finding needs.
func (e *entry) addTarget(c *claim, s *story) {
	t := s.target()
	if slices.Contains(e.targets, t) {
		return
	}
	if e.targets = append(e.targets, t); len(e.targets) == 1 {
		return
	}
	e.Evidence = append(e.Evidence, fmt.Sprintf("The same happens to %s.", s.title()))
	for _, fix := range c.draft().Fixes {
		if fix.Command != "" && !slices.ContainsFunc(e.Fixes, func(old Fix) bool { return old.Command == fix.Command }) {
			e.Fixes = append(e.Fixes, fix)
		}
	}
}

func (b *ledger) findingOf(c *claim) *Finding {
	if e := b.entries[c.key]; e != nil {
		return e.Finding
	}
	return nil
}

func (b *ledger) sorted() []*Finding {
	findings := make([]*Finding, len(b.order))
	for i, e := range b.order {
		if len(e.folded) > 1 {
			e.nameFolded()
		}
		findings[i] = e.Finding
	}
	slices.SortStableFunc(findings, func(x, y *Finding) int { return x.Severity.rank() - y.Severity.rank() })
	return findings
}

func (e *entry) nameFolded() {
	var hosts []string
	for _, k := range e.folded {
		if k.on != nil {
			hosts = append(hosts, k.on.Name)
		}
	}
	slices.Sort(hosts)
	if hosts = slices.Compact(hosts); len(hosts) > 1 {
		e.Host = ""
		e.Evidence = append(e.Evidence, fmt.Sprintf("The places are on %s.", some(hosts, maxNamedHosts)))
	}
	e.Summary = fmt.Sprintf("The like happens at %d more places, for example: %s", len(e.folded), e.Summary)
}

func (s Severity) rank() int {
	switch s {
	case Error:
		return 0
	case Warning:
		return 1
	}
	return 2
}
