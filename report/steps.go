package report

import (
	"slices"
	"strconv"
	"time"

	"synpath/capture"
	"synpath/correlate"
	"synpath/diagnose"
	"synpath/diagnose/describe"
	"synpath/internal/phrase"
)

func (b *builder) newStep(flow *correlate.Flow, hop *correlate.Hop) *step {
	s := &step{
		Host: hop.Host.Name, Iface: hop.Namespace.Qualify(hop.Iface), Dir: keyword(hop.Dir.String()),
		Src: hop.Src.String(), Dst: hop.Dst.String(), Tunnel: tunnelText(hop.Tunnel),
	}
	if hop.HasTTL {
		s.TTL = keyword(strconv.Itoa(int(hop.TTL)))
	}
	s.Time = keyword(b.since(&flow.Hops[0], hop))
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

// requestSteps returns the request's hops, with a step of its own for each rewrite that happened at none of them.
func (b *builder) requestSteps(source *correlate.Path, explanation diagnose.Explanation) []*step {
	var steps []*step
	flow := &source.Flow
	if first := flow.Hops[0]; flow.Origin.Src != first.Src || flow.Origin.Dst != first.Dst {
		src, dst := flow.Origin.Src.String(), flow.Origin.Dst.String()
		steps = append(steps, &step{Host: first.Host.Name, Iface: first.Namespace.Qualify("(socket)"), Src: src, Dst: dst})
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

// shortenSteps shortens a path that is longer than any real route, such as that of a packet flooded to every host.
func shortenSteps(steps []*step) []*step {
	const atEachEnd = 16
	hidden := len(steps) - 2*atEachEnd
	if hidden <= atEachEnd/2 {
		return steps
	}
	gap := &step{Events: []event{{Kind: eventDetail, What: phrase.F("%s, which -o json lists", count(hidden, "more step"))}}}
	return slices.Replace(steps, atEachEnd, atEachEnd+hidden, gap)
}

// markEnd puts the reason for a failure on the last step that the packet reached, and notes what belongs to no step.
func (b *builder) markEnd(p *path, source *correlate.Path, explanation diagnose.Explanation) {
	end, last := endEvent(&source.Flow, explanation), p.Request[len(p.Request)-1]
	if source.Outcome == correlate.ReplyLost && len(p.Reply) > 0 {
		last = p.Reply[len(p.Reply)-1]
	}
	switch {
	case source.Stall != nil:
		p.Notes = append(p.Notes, end)
	case source.Outcome.Failed() && p.Status == statusFailed:
		last.Events = append(last.Events, end)
	}
	addNote := func(format string, values ...any) {
		p.Notes = append(p.Notes, event{Kind: eventDetail, What: phrase.F(format, values...)})
	}
	if icmp := source.ICMP; icmp != nil && source.Reply != correlate.ICMPError {
		addNote("%s from %s, first seen on %s", describe.ICMP(icmp), icmp.From, icmp.At.Host.Name)
	}
	p.Notes = append(p.Notes, connectionNotes(&source.Flow)...)
	if source.Loops {
		addNote("the same packet passed these places more than once")
	}
	if next := source.Next; next != nil && source.Question != "" {
		addNote("the resolver on %s asked %s in turn", next.Hops[0].Host.Name, next.Origin.Dst.Addr)
	} else if next != nil {
		addNote("a proxy on %s seems to pass it on to %s (inferred)", next.Hops[0].Host.Name, next.Origin.Dst)
	}
	if source.Guessed {
		addNote("the order of the hops is partly a guess: nothing in the packets tells it")
	}
}
