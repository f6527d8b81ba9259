package finding

import (
	"synpath/diagnose/forward"
	"synpath/diagnose/topology"
)

// Candidate says that a cause applies. It is cheap to make, since its words are written only for a finding's first path.
type Candidate struct {
	Key
	Severity Severity
	// AtEnd means that it is about the trace's End, and not about something earlier on the way.
	AtEnd bool
	// PerTarget means that its commands name the flow's two ends, so that each further pair needs its own.
	PerTarget bool
	// Rewrite is the rewrite at fault, or nil.
	Rewrite  *forward.Rewrite
	Describe func(*Finding)
}

// Key is what candidates must share to be one finding.
type Key struct {
	Code   Code
	On     *topology.Namespace // nil if it lies on no known host
	Detail any                 // must be comparable
}

// New returns a candidate.
func New(code Code, severity Severity, on *topology.Namespace, detail any, describe func(*Finding)) *Candidate {
	return &Candidate{Key: Key{code, on, detail}, Severity: severity, Describe: describe}
}

// AtEnd returns the candidate that names a trace's end, in the namespace where the packet ended.
func AtEnd(t *forward.Trace, code Code, detail any, describe func(*Finding)) *Candidate {
	c := New(code, Error, nil, detail, describe)
	if c.AtEnd = true; t.End.Visit != nil {
		c.On = t.End.Visit.Namespace
	}
	return c
}

// Finding writes the candidate out.
func (c *Candidate) Finding() *Finding { return c.write(&Finding{}) }

// Outline is Finding without the fixes that take long to work out. It is for the remark beside each of many paths.
func (c *Candidate) Outline() *Finding { return c.write(&Finding{IsOutline: true}) }

func (c *Candidate) write(f *Finding) *Finding {
	f.Code, f.Severity, f.Basis = c.Code, c.Severity, forward.Inferred
	if c.On != nil {
		f.Host = c.On.Host.Name
	}
	c.Describe(f)
	return f
}
