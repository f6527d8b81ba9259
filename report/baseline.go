package report

import (
	"maps"
	"slices"
	"strings"

	"synpath/capture"
	"synpath/correlate"
	"synpath/internal/phrase"
)

// comparison is what changed since a baseline.
type comparison struct {
	Changes  []change `json:"changes"`
	Unlisted int      `json:"unlisted"`
}

type change struct {
	Kind keyword `json:"kind"`
	// Code and Host are set for a finding, and From and To for a connection.
	Code keyword     `json:"code,omitempty"`
	Host string      `json:"host,omitempty"`
	From phrase.Text `json:"from,omitzero"`
	To   phrase.Text `json:"to,omitzero"`
	Text phrase.Text `json:"text"`
}

// The kinds of change, in the order that they are listed.
const (
	changeBroken   keyword = "broken"
	changeNew      keyword = "new"
	changeFixed    keyword = "fixed"
	changeGone     keyword = "gone"
	changeRemains  keyword = "remains"
	changeOther    keyword = "changed"
	changeUntested keyword = "untested"
	changeNone     keyword = "none"
)

var changeOrder = []keyword{changeBroken, changeNew, changeFixed, changeGone, changeRemains, changeOther, changeUntested}

// Status says whether the change is good news.
func (c change) Status() keyword {
	switch c.Kind {
	case changeFixed, changeGone:
		return statusOK
	case changeBroken, changeNew, changeRemains:
		return statusFailed
	case changeUntested:
		return statusUnknown
	}
	return ""
}

// More says how many changes are not listed, if any.
func (c *comparison) More() string {
	if c.Unlisted == 0 {
		return ""
	}
	return plural(c.Unlisted, "more change") + ". --all lists them."
}

// connection is what two captures can have in common, whatever the source ports and sequence numbers.
type connection struct {
	proto    correlate.Proto
	from, to string
	port     uint16
}

// connectionPaths is what one capture shows of a connection.
type connectionPaths struct {
	example *correlate.Path
	paths   map[*correlate.Path]bool
}

// comparedSide is one side of a comparison.
type comparedSide struct {
	*Analysis
	byName      bool // pods and Services are known by name, since a fix may well give them new addresses
	names       map[capture.Addr]string
	connections map[connection]*connectionPaths
}

func compare(baseline, current *Analysis, limit int) *comparison {
	byName := baseline.Evidence.Cluster != nil && current.Evidence.Cluster != nil
	old, now := newComparedSide(baseline, byName), newComparedSide(current, byName)
	old.addMixed(now)
	now.addMixed(old)
	changes := append(compareConnections(old, now), compareFindings(old, now)...)
	slices.SortStableFunc(changes, func(a, b change) int {
		return slices.Index(changeOrder, a.Kind) - slices.Index(changeOrder, b.Kind)
	})
	if len(changes) == 0 {
		text := phrase.F("No finding has come or gone, and no connection that is in both has changed.")
		changes = []change{{Kind: changeNone, Text: text}}
	}
	limit = min(limit, len(changes))
	return &comparison{Changes: changes[:limit], Unlisted: len(changes) - limit}
}

func newComparedSide(a *Analysis, byName bool) *comparedSide {
	e := &comparedSide{Analysis: a, byName: byName}
	e.names, e.connections = map[capture.Addr]string{}, map[connection]*connectionPaths{}
	for _, p := range a.Result.Paths {
		if !p.Mixed {
			e.add(e.connection(&p.Flow), p)
		}
	}
	return e
}

func (e *comparedSide) add(key connection, p *correlate.Path) {
	if e.connections[key] == nil {
		e.connections[key] = &connectionPaths{example: p, paths: map[*correlate.Path]bool{}}
	}
	e.connections[key].paths[p] = true
}

// addMixed looks for known connections among the working flows of a large capture, which share paths across addresses.
func (e *comparedSide) addMixed(other *comparedSide) {
	if !slices.ContainsFunc(e.Result.Paths, func(p *correlate.Path) bool { return p.Mixed }) {
		return
	}
	_ = e.Result.EachFlow(func(flow *correlate.Flow, p *correlate.Path) error { // it fails only if this does
		if key := e.connection(flow); p.Mixed && (other.connections[key] != nil || e.connections[key] != nil) {
			e.add(key, p)
		}
		return nil
	})
}

func (e *comparedSide) connection(flow *correlate.Flow) connection {
	return connection{flow.Proto, e.identity(flow.Origin.Src.Addr), e.identity(flow.Origin.Dst.Addr), flow.Origin.Dst.Port}
}

func (e *comparedSide) identity(addr capture.Addr) string {
	if name, ok := e.names[addr]; ok {
		return name
	}
	name := addr.String()
	if e.byName {
		services := e.Evidence.Cluster.ServicesAt(addr.IP())
		if pod := e.Evidence.Cluster.PodAt(addr.IP()); pod != nil {
			name = "pod " + pod.String()
		} else if len(services) == 1 && slices.Contains(services[0].ClusterIPs, addr.IP()) {
			name = "service " + services[0].String()
		}
		if addr.IP().Is6() {
			name += " IPv6"
		}
	}
	e.names[addr] = name
	return name
}

// outcomes returns the known outcomes in words, and whether any is a failure. A nil history has none.
func (h *connectionPaths) outcomes() (words string, failed bool) {
	if h == nil {
		return "", false
	}
	var all []string
	for p := range h.paths {
		if p.Outcome != correlate.Unknown {
			all, failed = append(all, resultWords(&p.Flow)), failed || p.Failed()
		}
	}
	slices.Sort(all)
	return list(slices.Compact(all)), failed
}

// stallIsHiddenIn reports whether the connection stalled, and a later capture could not have shown that.
func (h *connectionPaths) stallIsHiddenIn(later *comparedSide) bool {
	for p := range h.paths {
		if (p.Stall != nil || p.Fault != correlate.NoFault) && later.lacksLaterSegments(p) {
			return true
		}
	}
	return false
}

// lacksLaterSegments reports whether a capture lacks the later segments in which a path's fault lay.
func (e *comparedSide) lacksLaterSegments(p *correlate.Path) bool {
	hasSegments := func(chunk []capture.Stream) bool { return len(chunk) > 0 }
	handshakeOnly := e.run().HandshakeOnly || !slices.ContainsFunc(e.Evidence.Sightings.Streams, hasSegments)
	return handshakeOnly && (p.Stall != nil || p.Cutoff != nil || p.Fault != correlate.NoFault && p.Proto == correlate.TCP)
}

func (h *connectionPaths) passes(host string) bool {
	for p := range h.paths {
		if slices.ContainsFunc(p.Hops, func(hop correlate.Hop) bool { return hop.Host.Name == host }) {
			return true
		}
	}
	return false
}

func (h *connectionPaths) natPlaces() map[natPlace]bool {
	all := map[natPlace]bool{}
	for p := range h.paths {
		for t := range natPlaces(p) {
			all[t] = true
		}
	}
	return all
}

// onlyIn says of each rewrite that h has and other lacks that it is gone, or new.
// It leaves out those that other's capture could not have shown, or has merely placed differently.
func (h *connectionPaths) onlyIn(other *connectionPaths, adjective keyword) (clauses []phrase.Text) {
	theirs := other.natPlaces()
	for t := range h.natPlaces() {
		elsewhere := slices.ContainsFunc(slices.Collect(maps.Keys(theirs)), func(o natPlace) bool {
			return o == t || o.field == t.field && (o.after != o.before || t.after != t.before)
		})
		if elsewhere || !other.passes(t.after) || !other.passes(t.before) {
			continue
		}
		clauses = append(clauses, phrase.F("the %s is %s", t.phrase(), adjective))
	}
	slices.SortFunc(clauses, compareText)
	return clauses
}

func compareConnections(old, now *comparedSide) (changes []change) {
	note := func(e *comparedSide, h *connectionPaths, kind keyword, text phrase.Text) {
		from, to := e.ends(&h.example.Flow)
		changes = append(changes, change{Kind: kind, From: from, To: to, Text: phrase.F("%s → %s: %s.", from, to, text)})
	}
	for key, before := range old.connections {
		was, failed := before.outcomes()
		if is, _ := now.connections[key].outcomes(); is == "" && failed {
			note(old, before, changeUntested, phrase.F("it failed (%s), and this capture does not test it again", keyword(was)))
		}
	}
	for key, after := range now.connections {
		before := old.connections[key]
		kind, outcome := outcomeChange(before, after)
		if kind == changeFixed && before.stallIsHiddenIn(now) {
			kind, outcome = changeUntested, "it stalled after the handshake, and this capture holds only handshakes"
		}
		text := phrase.Value(keyword(outcome))
		// The example of a mixed path is some other connection.
		shown, e := after, now
		if before != nil && after.example.Mixed {
			shown, e = before, old
		}
		if before != nil {
			rewrites := slices.Concat(before.onlyIn(after, "gone"), after.onlyIn(before, "new"))
			text = phrase.Join(", and ", phrase.Join(", ", rewrites...), text)
		}
		if !text.IsZero() {
			note(e, shown, kind, text)
		}
	}
	slices.SortFunc(changes, func(a, b change) int { return compareText(a.Text, b.Text) })
	return changes
}

func compareText(a, b phrase.Text) int { return strings.Compare(a.String(), b.String()) }

func outcomeChange(before, after *connectionPaths) (keyword, string) {
	was, failed := before.outcomes()
	switch is, fails := after.outcomes(); {
	case is == "" || !failed && !fails:
		return changeOther, ""
	case was == "":
		return changeNew, "the flow fails (" + is + "), and the baseline does not test it"
	case !fails && after.example.Proto == correlate.TCP:
		return changeFixed, "the flow now connects (it was: " + was + ")"
	case !fails:
		return changeFixed, "the flow is now answered (it was: " + was + ")"
	case !failed:
		return changeBroken, "the flow worked, and now fails (" + is + ")"
	case is == was:
		return changeRemains, "the flow still fails (" + is + ")"
	default:
		return changeRemains, "the flow still fails (" + is + "; it was: " + was + ")"
	}
}
