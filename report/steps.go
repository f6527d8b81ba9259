package report

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"synpath/capture"
	"synpath/capture/packet"
	"synpath/correlate"
	"synpath/diagnose"
)

func (b *builder) newStep(flow *correlate.Flow, hop *correlate.Hop) *step {
	s := &step{
		Host: hop.Host.Name, Iface: hop.Iface, Dir: keyword(hop.Dir.String()),
		Src: hop.Src.String(), Dst: hop.Dst.String(), Tunnel: tunnelText(hop.Tunnel),
	}
	if hop.HasTTL {
		s.TTL = strconv.Itoa(int(hop.TTL))
	}
	s.Time = b.since(&flow.Hops[0], hop)
	return s
}

// since returns the corrected time from one hop to another, or "" if the clocks cannot tell it.
func (b *builder) since(first, hop *correlate.Hop) string {
	elapsed := time.Duration(hop.Time - b.offset(hop.Host) - first.Time + b.offset(first.Host))
	from, to := b.Result.Clocks[first.Host.Index], b.Result.Clocks[hop.Host.Index]
	switch untimed := func(s *capture.Source) bool { return s.Clock == capture.NoClock }; {
	case slices.ContainsFunc(hop.Host.Sources, untimed):
		return ""
	case hop.Host == first.Host:
		return duration(elapsed)
	case !from.Known || !to.Known || from.Reference != to.Reference:
		return ""
	case from.OneWay || to.OneWay:
		return "≈ " + duration(max(elapsed, 0))
	}
	return duration(max(elapsed, 0))
}

func tunnelText(t capture.Tunnel) string {
	if t.Kind == packet.NoTunnel {
		return ""
	}
	return fmt.Sprintf("%s %s → %s", t.Kind, t.Src, capture.Endpoint{Addr: t.Dst, Port: t.Port})
}

// requestSteps returns the request's hops, with a step of its own for each rewrite that happened at none of them.
func (b *builder) requestSteps(source *correlate.Path, explanation diagnose.Explanation) []*step {
	var steps []*step
	flow := &source.Flow
	if first := flow.Hops[0]; flow.Origin.Src != first.Src || flow.Origin.Dst != first.Dst {
		steps = append(steps, &step{Host: first.Host.Name, Iface: "(socket)", Src: flow.Origin.Src.String(), Dst: flow.Origin.Dst.String()})
	}
	outer := flow.TunnelRewrites()
	for i := 0; i <= len(flow.Hops); i++ {
		var s *step
		if i < len(flow.Hops) {
			s = b.newStep(flow, &flow.Hops[i])
		}
		add := func(rewrite correlate.Rewrite, e event) {
			where := ""
			if rewrite.After == rewrite.Before {
				where = rewrite.After.Name
			}
			if s != nil && s.Host == where {
				s.Events = append(s.Events, e)
			} else {
				steps = addUncaptured(steps, where, e)
			}
		}
		for r, rewrite := range flow.Rewrites {
			if rewrite.Hop == i {
				add(rewrite, b.explainedRewrite(rewrite, explanation, r))
			}
		}
		for _, rewrite := range outer {
			if rewrite.Hop == i {
				add(rewrite, b.outerRewrite(rewrite))
			}
		}
		if s != nil {
			s.Events = append(s.Events, details(flow.Hops, i)...)
			steps = append(steps, s)
		}
	}
	return steps
}

// addUncaptured adds an event that happened on a host away from its capture points, or with no host, between two.
func addUncaptured(steps []*step, host string, e event) []*step {
	if last := len(steps) - 1; last < 0 || steps[last].Host != host || steps[last].Src != "" {
		steps = append(steps, &step{Host: host})
	}
	last := steps[len(steps)-1]
	last.Events = append(last.Events, e)
	return steps
}

// explainedRewrite describes the rewrite that is at an index of its flow's.
func (b *builder) explainedRewrite(rewrite correlate.Rewrite, explanation diagnose.Explanation, index int) (e event) {
	if rewrite.Field == correlate.Seq {
		e = event{Kind: eventDetail, What: fmt.Sprintf("sequence number → %d", rewrite.ToSeq), Was: fmt.Sprint(rewrite.FromSeq)}
	} else {
		e = b.changeEvent(keyword(rewrite.Field.String()), rewrite.From, rewrite.To)
	}
	if index < len(explanation.Rewrites) {
		e.explain(explanation.Rewrites[index])
	}
	return e
}

// outerRewrite describes a rewrite of a tunnel's own addresses.
func (b *builder) outerRewrite(rewrite correlate.Rewrite) event {
	e := b.changeEvent(keyword(rewrite.Field.String()), rewrite.From, rewrite.To)
	e.What, e.Remark = "outer "+e.What, "NAT of the tunnel packet"
	return e
}

// changeEvent shows only the part of an endpoint that changed.
func (b *builder) changeEvent(kind keyword, from, to capture.Endpoint) event {
	field := "source"
	if kind == eventDst {
		field = "destination"
	}
	if from.Addr == to.Addr {
		return event{Kind: kind, What: fmt.Sprintf("%s port → %d", field, to.Port), Was: fmt.Sprint(from.Port)}
	}
	if from.Port == to.Port {
		from.Port, to.Port = 0, 0
	}
	return event{Kind: kind, What: field + " → " + to.String(), Was: from.String(), Name: b.Diagnosis.Name(to.Addr)}
}

func (e *event) explain(r diagnose.Remark) {
	e.Remark, e.Fault = r.Text, e.Fault || r.Fault
	if r.Rule != nil {
		e.Chain = join("/", r.Rule.Table, r.Rule.Chain)
	}
}

// details returns what changed at a hop besides addresses and ports.
func details(hops []correlate.Hop, i int) (events []event) {
	add := func(fault bool, format string, args ...any) {
		events = append(events, event{Kind: eventDetail, What: fmt.Sprintf(format, args...), Fault: fault})
	}
	hop, before := hops[i], correlate.Hop{Point: &capture.Point{}}
	if i > 0 {
		before = hops[i-1]
	}
	if now, was := tunnelText(hop.Tunnel), tunnelText(before.Tunnel); now != was && now != "" {
		add(false, "inside %s", now)
	} else if now != was {
		add(false, "out of the tunnel")
	}
	if hop.BadChecksums > 0 {
		add(false, "bad outer checksum in %d of %d", hop.BadChecksums, hop.Seen)
	}
	if hop.VLAN != before.VLAN && hop.VLAN != 0 {
		add(false, "VLAN %d", hop.VLAN)
	}
	if hop.MSS != before.MSS && hop.MSS != 0 && before.MSS != 0 {
		add(false, "MSS %d → %d", before.MSS, hop.MSS)
	}
	if hop.Seen < before.Seen {
		add(false, "only %d of %d attempts seen here", hop.Seen, before.Seen)
	}
	if hop.Log != nil {
		add(hop.Log.Verdict != "", "kernel log %s", hop.Log.Prefix)
	}
	return events
}

func (b *builder) replySteps(source *correlate.Path) []*step {
	var steps []*step
	for i := range source.ReplyHops {
		hop, before := &source.ReplyHops[i], &source.ReplyHops[max(i-1, 0)]
		s := b.newStep(&source.Flow, hop)
		if changes := b.replyChanges(before, hop); hop.Host == before.Host {
			s.Events = changes
		} else if len(changes) > 0 {
			steps = append(steps, &step{Events: changes})
		}
		steps = append(steps, s)
	}
	return steps
}

// fold shortens a path that is longer than any real route, such as that of a packet flooded to every host.
func fold(steps []*step) []*step {
	const atEachEnd = 16
	hidden := len(steps) - 2*atEachEnd
	if hidden <= atEachEnd/2 {
		return steps
	}
	gap := &step{Events: []event{{Kind: eventDetail, What: plural(hidden, "more step") + ", which -o json lists"}}}
	return slices.Replace(steps, atEachEnd, atEachEnd+hidden, gap)
}

func (b *builder) replyChanges(before, hop *correlate.Hop) (events []event) {
	if hop.Src != before.Src {
		events = append(events, b.changeEvent(eventSrc, before.Src, hop.Src))
	}
	if hop.Dst != before.Dst {
		events = append(events, b.changeEvent(eventDst, before.Dst, hop.Dst))
	}
	return events
}

// markEnd puts the reason for a failure on the last step that the packet reached, and notes what belongs to no step.
func (b *builder) markEnd(p *path, source *correlate.Path, explanation diagnose.Explanation) {
	end, last := endEvent(&source.Flow, explanation), p.Request[len(p.Request)-1]
	if source.Outcome == correlate.ReplyLost && len(p.Reply) > 0 {
		last = p.Reply[len(p.Reply)-1]
	}
	switch {
	case source.Stall != nil:
		p.Asides = append(p.Asides, end)
	case source.Outcome.Failed():
		last.Events = append(last.Events, end)
	}
	aside := func(text string) { p.Asides = append(p.Asides, event{Kind: eventDetail, What: text}) }
	if source.ICMP != nil && source.Reply != correlate.ICMPError {
		aside(fmt.Sprintf("%s from %s, first seen on %s", diagnose.ICMPName(source.ICMP), source.ICMP.From, source.ICMP.At.Host.Name))
	}
	if source.Cutoff != nil {
		aside("reset before any answer, first seen on " + join(" ", source.Cutoff.At.Host.Name, source.Cutoff.At.Iface))
	}
	if source.Loops {
		aside("the same packet passed these places more than once")
	}
	if next := source.Next; next != nil {
		aside(fmt.Sprintf("a proxy on %s seems to pass it on to %s (inferred)", next.Hops[0].Host.Name, next.Origin.Dst))
	}
	if source.Guessed {
		aside("the order of the hops is partly a guess: nothing in the packets tells it")
	}
}

func endEvent(flow *correlate.Flow, explanation diagnose.Explanation) event {
	end := event{Kind: eventEnd, What: "last seen here", Fault: true}
	if explanation.End != nil {
		end.explain(*explanation.End)
	}
	switch {
	case flow.Stall != nil:
		end.What = stallText(flow.Stall)
	case flow.Outcome == correlate.Refused || flow.Outcome == correlate.Rejected:
		end.What = flow.Outcome.String()
	case flow.WrongReply && len(flow.ReplyHops) > 0:
		last := flow.ReplyHops[len(flow.ReplyHops)-1]
		end.What = fmt.Sprintf("arrives as %s → %s", last.Src, last.Dst)
	}
	// A remark that says what became of the packet needs no words ahead of it.
	if strings.HasPrefix(end.Remark, end.What) || strings.HasPrefix(end.Remark, "dropped") {
		end.What, end.Remark = end.Remark, ""
	}
	return end
}

func stallText(stall *correlate.Stall) string {
	sender := "request"
	if stall.FromServer {
		sender = "response"
	}
	text := fmt.Sprintf("then %s of the %s were resent %s", plural(stall.Size, "byte"), sender, plural(stall.Resends, "time"))
	if stall.Reached != nil {
		text += ", last seen on " + join(" ", stall.Reached.Host.Name, stall.Reached.Iface)
	}
	return text
}
