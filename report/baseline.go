package report

import (
	"maps"
	"slices"
	"strings"

	"synpath/capture"
	"synpath/correlate"
)

// comparison is what changed since a baseline.
type comparison struct {
	Changes  []change `json:"changes"`
	Unlisted int      `json:"unlisted"`
}

type change struct {
	Kind keyword `json:"kind"`
	// Code and Host are set for a finding, and From and To for a connection.
	Code keyword `json:"code,omitempty"`
	Host string  `json:"host,omitempty"`
	From string  `json:"from,omitempty"`
	To   string  `json:"to,omitempty"`
	Text string  `json:"text"`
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

// history is what one capture shows of a connection.
type history struct {
	example *correlate.Path
	paths   map[*correlate.Path]bool
}

// era is one side of a comparison.
type era struct {
	*Analysis
	byName      bool // pods and Services are known by name, since a fix may well give them new addresses
	names       map[capture.Addr]string
	connections map[connection]*history
}

func compare(baseline, current *Analysis, limit int) *comparison {
	byName := baseline.Evidence.Cluster != nil && current.Evidence.Cluster != nil
	old, now := newEra(baseline, byName), newEra(current, byName)
	old.addMixed(now)
	now.addMixed(old)
	changes := append(compareConnections(old, now), compareFindings(old, now)...)
	slices.SortStableFunc(changes, func(a, b change) int { return slices.Index(changeOrder, a.Kind) - slices.Index(changeOrder, b.Kind) })
	if len(changes) == 0 {
		changes = []change{{Kind: changeNone, Text: "No finding has come or gone, and no connection that is in both has changed."}}
	}
	limit = min(limit, len(changes))
	return &comparison{Changes: changes[:limit], Unlisted: len(changes) - limit}
}

func newEra(a *Analysis, byName bool) *era {
	e := &era{Analysis: a, byName: byName, names: map[capture.Addr]string{}, connections: map[connection]*history{}}
	for _, p := range a.Result.Paths {
		if !p.Mixed {
			e.add(e.connection(&p.Flow), p)
		}
	}
	return e
}

func (e *era) add(key connection, p *correlate.Path) {
	if e.connections[key] == nil {
		e.connections[key] = &history{example: p, paths: map[*correlate.Path]bool{}}
	}
	e.connections[key].paths[p] = true
}

// addMixed looks for known connections among the working flows of a large capture, which share paths across addresses.
func (e *era) addMixed(other *era) {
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

func (e *era) connection(flow *correlate.Flow) connection {
	return connection{flow.Proto, e.identity(flow.Origin.Src.Addr), e.identity(flow.Origin.Dst.Addr), flow.Origin.Dst.Port}
}

func (e *era) identity(addr capture.Addr) string {
	if name, ok := e.names[addr]; ok {
		return name
	}
	name := addr.String()
	if e.byName {
		if pod := e.Evidence.Cluster.PodAt(addr.IP()); pod != nil {
			name = "pod " + pod.String()
		} else if services := e.Evidence.Cluster.ServicesAt(addr.IP()); len(services) == 1 && slices.Contains(services[0].ClusterIPs, addr.IP()) {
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
func (h *history) outcomes() (words string, failed bool) {
	if h == nil {
		return "", false
	}
	var all []string
	for p := range h.paths {
		if p.Outcome != correlate.Unknown {
			all, failed = append(all, outcomeWords(p.Outcome.String())), failed || p.Outcome.Failed()
		}
	}
	slices.Sort(all)
	return list(slices.Compact(all)), failed
}

// stallIsHiddenIn reports whether the connection stalled, and a later capture could not have shown that.
func (h *history) stallIsHiddenIn(later *era) bool {
	for p := range h.paths {
		if p.Stall != nil && later.hides(p) {
			return true
		}
	}
	return false
}

// hides reports whether a capture lacks the later segments in which a path's fault lay.
func (e *era) hides(p *correlate.Path) bool {
	hasSegments := func(chunk []capture.Stream) bool { return len(chunk) > 0 }
	return (p.Stall != nil || p.Cutoff != nil) && (e.run().HandshakeOnly || !slices.ContainsFunc(e.Evidence.Sightings.Streams, hasSegments))
}

func (h *history) passes(host string) bool {
	for p := range h.paths {
		if slices.ContainsFunc(p.Hops, func(hop correlate.Hop) bool { return hop.Host.Name == host }) {
			return true
		}
	}
	return false
}

func (h *history) translations() map[translation]bool {
	all := map[translation]bool{}
	for p := range h.paths {
		for t := range translations(p) {
			all[t] = true
		}
	}
	return all
}

// onlyIn says of each rewrite that h has and other lacks that it is gone, or new.
// It leaves out those that other's capture could not have shown, or has merely placed differently.
func (h *history) onlyIn(other *history, adjective string) (clauses []string) {
	theirs := other.translations()
	for t := range h.translations() {
		elsewhere := slices.ContainsFunc(slices.Collect(maps.Keys(theirs)), func(o translation) bool {
			return o == t || o.field == t.field && (o.after != o.before || t.after != t.before)
		})
		if elsewhere || !other.passes(t.after) || !other.passes(t.before) {
			continue
		}
		clauses = append(clauses, "the "+t.String()+" is "+adjective)
	}
	slices.Sort(clauses)
	return clauses
}

func compareConnections(old, now *era) (changes []change) {
	note := func(e *era, h *history, kind keyword, text string) {
		from, to := e.ends(&h.example.Flow)
		changes = append(changes, change{Kind: kind, From: from, To: to, Text: from + " → " + to + ": " + text + "."})
	}
	for key, before := range old.connections {
		was, failed := before.outcomes()
		if is, _ := now.connections[key].outcomes(); is == "" && failed {
			note(old, before, changeUntested, "it failed ("+was+"), and this capture does not test it again")
		}
	}
	for key, after := range now.connections {
		before := old.connections[key]
		kind, text := outcomeChange(before, after)
		if kind == changeFixed && before.stallIsHiddenIn(now) {
			kind, text = changeUntested, "it stalled after the handshake, and this capture holds only handshakes"
		}
		// The example of a mixed path is some other connection.
		shown, e := after, now
		if before != nil && after.example.Mixed {
			shown, e = before, old
		}
		if before != nil {
			text = join(", and ", join(", ", slices.Concat(before.onlyIn(after, "gone"), after.onlyIn(before, "new"))...), text)
		}
		if text != "" {
			note(e, shown, kind, text)
		}
	}
	slices.SortFunc(changes, func(a, b change) int { return strings.Compare(a.Text, b.Text) })
	return changes
}

func outcomeChange(before, after *history) (keyword, string) {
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
