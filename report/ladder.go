package report

import (
	"slices"
	"strings"
)

// ladder is a path arranged by host, for the diagrams.
type ladder struct {
	Lanes          []string
	Request, Reply []*visit
}

// visit is a packet's stay on one host, and how it got there.
type visit struct {
	Lane   int
	Host   string
	Steps  []*step
	Events []event
	// Arrival is nil for the first visit.
	Arrival *crossing
}

// crossing is a packet's way from one host to the next.
type crossing struct {
	From, To               int // lanes
	Src, Dst               string
	SrcChanged, DstChanged bool // since the crossing before
	Tunnel                 string
	Events                 []event
}

// Ladder arranges a path that is drawn.
func (p *path) Ladder() *ladder {
	l := &ladder{}
	l.Request = l.visits(p.Request)
	l.Reply = l.visits(p.Reply)
	return l
}

func (l *ladder) visits(steps []*step) (visits []*visit) {
	var between []event
	var shown, last *step // the packet as the crossing before shows it, and as it was last seen
	for _, s := range steps {
		if s.Host == "" {
			between = append(between, s.Events...)
			continue
		}
		if len(visits) == 0 || visits[len(visits)-1].Host != s.Host || len(between) > 0 {
			v := &visit{Lane: l.lane(s.Host), Host: s.Host}
			if shown != nil {
				wire := s
				if s.Src == "" || slices.ContainsFunc(s.Events, event.IsRewrite) {
					wire = last
				}
				v.Arrival = &crossing{
					From: visits[len(visits)-1].Lane, To: v.Lane, Src: wire.Src, Dst: wire.Dst, Tunnel: wire.Tunnel,
					SrcChanged: wire.Src != shown.Src, DstChanged: wire.Dst != shown.Dst, Events: between,
				}
				shown, between = wire, nil
			}
			visits = append(visits, v)
		}
		v := visits[len(visits)-1]
		v.Steps, v.Events = append(v.Steps, s), append(v.Events, s.Events...)
		if s.Src != "" {
			last = s
		}
		if shown == nil {
			shown = last
		}
	}
	if len(visits) > 0 {
		v := visits[len(visits)-1]
		v.Events = append(v.Events, between...)
	}
	return visits
}

func (l *ladder) lane(host string) int {
	if !slices.Contains(l.Lanes, host) {
		l.Lanes = append(l.Lanes, host)
	}
	return slices.Index(l.Lanes, host)
}

// IsRewrite reports whether an address or port changed.
func (e event) IsRewrite() bool { return e.Kind == eventSrc || e.Kind == eventDst }

// Fault reports whether something went wrong on the host.
func (v *visit) Fault() bool {
	return slices.ContainsFunc(v.Events, func(e event) bool { return e.Fault })
}

// Time is when the packet was first seen on the host.
func (v *visit) Time() keyword {
	for _, s := range v.Steps {
		if s.Time != "" {
			return s.Time
		}
	}
	return ""
}

// Links names the interfaces that the packet passed: "vnet0 → vnet2".
func (v *visit) Links() string {
	var names []string
	for _, s := range v.Steps {
		if s.Iface != "" {
			names = append(names, s.Iface)
		}
	}
	return strings.Join(slices.Compact(names), " → ")
}
