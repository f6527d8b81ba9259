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
	// perTarget means that its commands name the two ends, so that each further pair needs its own.
	perTarget bool
	// leg is where the packet ended, and rewrite is the one at fault. Either may be nil.
	leg     *leg
	rewrite *correlate.Rewrite
	write   func(*draft)
}

// also has the claim write more, after all that it would have.
func (c *claim) also(more func(*draft)) {
	write := c.write
	c.write = func(d *draft) {
		write(d)
		more(d)
	}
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
	// Past these many findings of one code, in all or on one host, the rest share one finding.
	maxPlaces, maxMinorPlaces, maxPerHost = 32, 5, 8
	maxTargets                            = 4
	maxNamedHosts                         = 5
)

// ledger merges claims into findings.
type ledger struct {
	entries map[key]*entry
	order   []*entry
	opened  map[key]int // findings so far, under the key of theRest
}

type entry struct {
	*Finding
	targets []target
	// folded has the host of each finding that shares this entry, if it is theRest.
	folded []*machine
}

type target struct {
	proto correlate.Proto
	src   capture.Addr
	dst   capture.Endpoint
	// purpose stands for the others where the packet is made up.
	purpose string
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
		b.entries, b.opened = map[key]*entry{}, map[key]int{}
	}
	anywhere, here := key{c.code, nil, theRest{}}, key{c.code, c.on, theRest{onHost: true}}
	limit := maxPlaces
	if c.vague || c.severity == Info {
		limit = maxMinorPlaces
	}
	under := c.key
	if b.opened[here] >= maxPerHost {
		under = here
	} else if b.opened[anywhere] >= limit {
		under = anywhere
	}
	e := b.entries[under]
	if e == nil {
		e = &entry{Finding: &s.draft(c).Finding}
		b.order, b.entries[under] = append(b.order, e), e
		b.opened[anywhere]++
		b.opened[here]++
	}
	if under != c.key {
		b.entries[c.key], e.folded = e, append(e.folded, c.on)
	}
	return e
}

// theRest is the detail of the finding that takes whatever is past a limit.
type theRest struct{ onHost bool }

// addTarget adds the commands that a further client or destination of the same finding needs.
func (e *entry) addTarget(c *claim, s *story) {
	t := s.target()
	if slices.Contains(e.targets, t) {
		return
	}
	if e.targets = append(e.targets, t); len(e.targets) == 1 {
		return
	}
	e.Evidence = append(e.Evidence, fmt.Sprintf("The same happens to %s.", cmp.Or(s.purpose, s.title())))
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
	seen := map[*machine]bool{nil: true}
	for _, m := range e.folded {
		if !seen[m] {
			seen[m], hosts = true, append(hosts, m.Name)
		}
	}
	if slices.Sort(hosts); len(hosts) > 1 {
		e.Host = ""
		e.Evidence = append(e.Evidence, fmt.Sprintf("They are on %s.", some(hosts, maxNamedHosts)))
	}
	e.Summary = fmt.Sprintf("%d more of this kind, such as: %s", len(e.folded), e.Summary)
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
