package report

import (
	"slices"
	"strings"

	"synpath/capture"
	"synpath/correlate"
	"synpath/diagnose"
	"synpath/diagnose/describe"
	found "synpath/diagnose/finding"
	"synpath/internal/phrase"
)

func (b *builder) fillPath(p *path, source *correlate.Path, draw bool) {
	explanation := b.Diagnosis.Explain(source)
	p.Count, p.Outcome, p.Mixed = source.Count, keyword(source.Outcome.String()), source.Mixed
	p.Route, p.Status = route(source.Hops), pathStatus(source, explanation)
	p.Codes, p.Rewrites = []keyword{}, []annotation{}
	if b.Diagnosis.IsOneWay(source) {
		p.Status, explanation.End = statusOK, nil
	}
	for _, f := range explanation.Findings {
		p.Codes = append(p.Codes, keyword(f.Code))
	}
	if next := b.paths[source.Next]; next != nil {
		p.Next = next.ID
	}
	if b.examples != nil {
		b.fillExample(p, source, explanation)
		return
	}
	p.From, p.To = b.ends(&source.Flow)
	p.About, p.Distinction = b.about(source), distinction(&source.Flow)
	if draw {
		p.Request, p.Reply = b.requestSteps(source, explanation), b.replySteps(source)
		p.ReplyKind = keyword(replyKind(&source.Flow))
		b.markEnd(p, source, explanation)
		last := source.Hops[len(source.Hops)-1]
		unanswered := p.Status == statusFailed && (source.Outcome == correlate.NoReply || source.Outcome == correlate.Rejected)
		if unanswered && !hasAddress(last.Host, last.Dst.Addr) {
			p.Goal, p.GoalName = last.Dst.String(), b.name(last.Dst.Addr)
		}
		p.Request, p.Reply = shortenSteps(p.Request), shortenSteps(p.Reply)
	}
}

func (b *builder) fillExample(p *path, source *correlate.Path, explanation diagnose.Explanation) {
	p.Example = b.examples.appendFlow(nil, &source.Flow, p.ID)
	for _, r := range explanation.Rewrites {
		p.Rewrites = append(p.Rewrites, annotation{phrase.Value(r.Text), newRule(r.Rule), r.Fault})
	}
	if end := explanation.End; end != nil {
		p.End = &annotation{phrase.Value(end.Text), newRule(end.Rule), end.Fault}
	}
	all := map[capture.Addr]bool{}
	addAddresses(all, &source.Flow)
	for addr := range all {
		if name := b.name(addr); !name.IsZero() {
			b.view.Names[addr.String()] = name
		}
	}
}

// addAddresses adds every address of a flow to a set.
func addAddresses(all map[capture.Addr]bool, flow *correlate.Flow) {
	all[flow.Origin.Src.Addr], all[flow.Origin.Dst.Addr] = true, true
	for _, hops := range [...][]correlate.Hop{flow.Hops, flow.ReplyHops} {
		for i := range hops {
			for _, addr := range [...]capture.Addr{hops[i].Src.Addr, hops[i].Dst.Addr, hops[i].Tunnel.Src, hops[i].Tunnel.Dst} {
				if addr != 0 && addr != flow.Origin.Src.Addr && addr != flow.Origin.Dst.Addr {
					all[addr] = true
				}
			}
		}
	}
	delete(all, 0)
}

func route(hops []correlate.Hop) []string {
	hosts := make([]string, len(hops))
	for i, hop := range hops {
		hosts[i] = hop.Host.Name
	}
	return slices.Compact(hosts)
}

func pathStatus(source *correlate.Path, explanation diagnose.Explanation) keyword {
	isError := func(f *found.Finding) bool { return f.Severity == found.Error }
	switch {
	case source.FellBack:
		return statusOK
	case source.Outcome.Failed() || slices.ContainsFunc(explanation.Findings, isError) && source.Failed():
		return statusFailed
	case source.Failed():
		return statusWarning
	case slices.ContainsFunc(explanation.Findings, func(f *found.Finding) bool { return f.Severity != found.Info }):
		return statusWarning
	case source.Outcome == correlate.OK:
		return statusOK
	}
	return statusUnknown
}

// name says what an address is, or is empty.
func (a *Analysis) name(addr capture.Addr) phrase.Text { return a.Diagnosis.Name(addr) }

// ends names a flow's client, and what it asked for.
func (a *Analysis) ends(flow *correlate.Flow) (from, to phrase.Text) {
	src, dst, first := flow.Origin.Src, flow.Origin.Dst, flow.Hops[0]
	switch name := a.name(src.Addr); {
	case strings.HasPrefix(name.String(), "pod "):
		from = name
	case first.Namespace != nil && first.State().Holder(src.Addr.IP()) != nil:
		from = phrase.F("%s %s", phrase.Word(first.Namespace.Kind), first.Namespace.Name)
	case hasAddress(first.Host, src.Addr):
		from = phrase.Value(first.Host.Name)
	case isSpecific(name):
		from = withName(src.Addr, name)
	default:
		from = phrase.Value(src.Addr)
	}
	name := a.name(dst.Addr)
	// On a node's own address, it is the port that makes a Service.
	if frontend := a.Evidence.Cluster.ServiceAt(uint8(flow.Proto), dst.AddrPort()); frontend != nil && isSpecific(name) {
		name = phrase.F("service %s", frontend.Service)
	}
	return from, withName(dst, name)
}

func hasAddress(h *capture.Host, addr capture.Addr) bool {
	return h.State != nil && h.State.Holder(addr.IP()) != nil
}

// isSpecific is false for no name, and for one that fits many addresses, as "a pod address" does.
func isSpecific(name phrase.Text) bool {
	return !name.IsZero() && !strings.HasPrefix(name.String(), "a ")
}

// distinction says how a path differs from others with the same ends, for where each has only a line.
func distinction(flow *correlate.Flow) phrase.Text {
	var parts []phrase.Text
	for _, r := range flow.Rewrites {
		if r.From.Addr != r.To.Addr && r.Field == correlate.Dst {
			parts = append(parts, phrase.F("to %s", r.To))
		} else if r.From.Addr != r.To.Addr {
			parts = append(parts, phrase.F("as %s", r.To.Addr))
		}
	}
	last := flow.Hops[len(flow.Hops)-1]
	if n := len(flow.ReplyHops); flow.Outcome == correlate.ReplyLost && n > 0 {
		last = flow.ReplyHops[n-1]
	}
	if flow.Outcome.Failed() && flow.Stall == nil {
		parts = append(parts, phrase.F("ends on %s", last.Host.Name))
	}
	return phrase.Join(", ", parts...)
}

func (b *builder) about(source *correlate.Path) keyword {
	parts := []string{resultWords(&source.Flow)}
	if b.Diagnosis.IsOneWay(source) {
		parts = []string{"delivered, no reply expected"}
	}
	switch {
	case source.OtherQuestions:
		parts = append(parts, join(" ", "DNS", b.clean.question(source.Question), "and other questions"))
	case source.Question != "":
		parts = append(parts, "DNS "+b.clean.question(source.Question))
	case source.Proto == correlate.UDP:
		parts = append(parts, "UDP")
	case source.Proto == correlate.ICMPEcho:
		parts = append(parts, "ping")
	}
	switch {
	case source.Mixed:
		parts = append(parts, plural(source.Count, "flow")+" like this one")
	case source.Count > 1:
		parts = append(parts, plural(source.Count, "flow"))
	case source.Attempts > 1:
		parts = append(parts, plural(source.Attempts, "attempt"))
	}
	if source.Count > 1 && source.Attempts > 1 && source.Outcome == correlate.OK && source.Proto != correlate.ICMPEcho {
		parts = append(parts, "each after a retry")
	}
	return keyword(join(", ", parts...))
}

func replyKind(flow *correlate.Flow) string {
	switch {
	case flow.Reply == correlate.Reset:
		return "RST"
	case flow.Reply == correlate.ICMPError && flow.ICMP != nil:
		return describe.ICMP(flow.ICMP).String()
	case flow.Reply == correlate.ICMPError:
		return "ICMP error"
	case flow.Proto == correlate.TCP:
		return "SYN-ACK"
	case flow.Proto == correlate.ICMPEcho:
		return "echo reply"
	}
	return "answer"
}
