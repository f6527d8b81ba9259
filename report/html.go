package report

import (
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"io"
	"slices"
	"strings"
)

var (
	//go:embed page/page.html
	pageTemplate string
	//go:embed page/page.css
	pageStyle string
	//go:embed page/page.js
	pageScript string
)

// page is a view with what only HTML needs.
type page struct {
	*view
	Style  template.CSS
	Script template.JS
	// Policy lets the page run its own script and nothing else, and load nothing.
	Policy string
}

func writeHTML(w io.Writer, v *view) error {
	functions := template.FuncMap{"count": func(n int64) string { return number(int(n)) }}
	t, err := template.New("page").Funcs(functions).Parse(pageTemplate)
	if err != nil {
		return err
	}
	hash := sha256.Sum256([]byte(pageScript))
	policy := "default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-" +
		base64.StdEncoding.EncodeToString(hash[:]) + "'"
	return t.Execute(w, page{v, template.CSS(pageStyle), template.JS(pageScript), policy})
}

// hostMap is a path drawn through the hosts.
type hostMap struct {
	*path
	Stops []*mapHost
	// Elsewhere names the hosts that the path does not pass.
	Elsewhere string
}

// mapHost is a host on the map, and the way to it from the one before.
type mapHost struct {
	Host  string
	Links string
	Time  keyword // from the request's first hop to its arrival here
	Fault bool
	// Events are the request's rewrites and faults here, and ReplyEvents the reply's faults.
	Events, ReplyEvents []event
	Arrival             *crossing // nil if the request did not come from the host before
	Returns             bool      // the reply went from here to the host before
}

// Map lays a path out with one stop for each of its hosts.
func (p page) Map(drawn *path) hostMap {
	l := drawn.Ladder()
	m := hostMap{path: drawn}
	for _, name := range l.Lanes {
		m.Stops = append(m.Stops, &mapHost{Host: name})
	}
	for i, v := range slices.Concat(l.Request, l.Reply) {
		s, reply := m.Stops[v.Lane], i >= len(l.Request)
		s.Fault = s.Fault || v.Fault()
		if reply {
			s.ReplyEvents = append(s.ReplyEvents, slices.DeleteFunc(v.Events, func(e event) bool { return !e.Fault })...)
			if a := v.Arrival; a != nil && a.From == a.To+1 {
				m.Stops[a.From].Returns = true
			}
			continue
		}
		s.Links = join(", then ", s.Links, v.Links())
		s.Events = append(s.Events, slices.DeleteFunc(v.Events, func(e event) bool { return !e.Fault && !e.IsRewrite() })...)
		if s.Arrival == nil && v.Lane > 0 {
			s.Arrival, s.Time = v.Arrival, v.Time()
		}
	}
	var elsewhere []string
	for _, h := range p.Hosts {
		if h.Packets > 0 && !slices.Contains(l.Lanes, h.Name) {
			elsewhere = append(elsewhere, h.Name)
		}
	}
	if m.Elsewhere = strings.Join(elsewhere, ", "); len(elsewhere) > 8 {
		m.Elsewhere = plural(len(elsewhere), "other host")
	}
	return m
}

// Width is how many hosts' room the map needs. A destination that was not reached takes half as much as a host.
func (m hostMap) Width() float64 {
	if m.Goal != "" {
		return float64(len(m.Stops)) + 0.5
	}
	return float64(len(m.Stops))
}

// Anchor names the section that shows a finding.
func (p page) Anchor(f *finding) string {
	return fmt.Sprint("story-", slices.IndexFunc(p.Sections, func(s *section) bool { return slices.Contains(s.Findings, f) }))
}

// PathsOutsideSections returns the paths that no section draws.
func (p page) PathsOutsideSections() []*path {
	drawn, _ := p.OtherPaths()
	return drawn
}

// The ladder's grid has a column for the times, and then two for each lane, so that a lane's line lies between them.

// Column places a visit over its lane.
func (v *visit) Column() int { return 2 + 2*v.Lane }

// Start is the grid line of the crossing's left end.
func (l *crossing) Start() int { return 3 + 2*min(l.From, l.To) }

// End is the grid line of the crossing's right end.
func (l *crossing) End() int { return max(3+2*max(l.From, l.To), l.Start()+1) }

// Text says how the clock stands.
func (c *clock) Text() string {
	if c.Offset == 0 && c.Margin == 0 {
		return "reference"
	}
	return fmt.Sprintf("%s ± %s from %s", duration(c.Offset), duration(c.Margin), c.Reference)
}
