package report

import (
	"fmt"
	"slices"

	"synpath/capture"
	"synpath/capture/packet"
	"synpath/correlate"
	"synpath/diagnose"
)

func (b *builder) fillPath(p *path, source *correlate.Path, draw bool) {
	explanation := b.Diagnosis.Explain(source)
	p.Count, p.Outcome, p.Mixed = source.Count, keyword(source.Outcome.String()), source.Mixed
	p.Route, p.Status = route(source.Hops), pathStatus(source, explanation)
	p.Codes, p.Rewrites = []keyword{}, []remark{}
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
	p.About = b.about(source)
	if draw {
		p.Request, p.Reply = b.requestSteps(source, explanation), b.replySteps(source)
		p.ReplyKind = replyKind(&source.Flow)
		b.markEnd(p, source, explanation)
		p.Request, p.Reply = fold(p.Request), fold(p.Reply)
	}
}

func (b *builder) fillExample(p *path, source *correlate.Path, explanation diagnose.Explanation) {
	p.Example = b.examples.appendFlow(nil, &source.Flow, p.ID)
	for _, r := range explanation.Rewrites {
		p.Rewrites = append(p.Rewrites, remark{r.Text, newRule(r.Rule), r.Fault})
	}
	if end := explanation.End; end != nil {
		p.End = &remark{end.Text, newRule(end.Rule), end.Fault}
	}
	all := map[capture.Addr]bool{}
	addAddresses(all, &source.Flow)
	for addr := range all {
		if name := b.Diagnosis.Name(addr); name != "" {
			b.view.Names[addr.String()] = name
		}
	}
}

// addAddresses adds every address of a flow to a set.
func addAddresses(all map[capture.Addr]bool, flow *correlate.Flow) {
	all[flow.Origin.Src.Addr], all[flow.Origin.Dst.Addr] = true, true
	for _, hop := range slices.Concat(flow.Hops, flow.ReplyHops) {
		all[hop.Src.Addr], all[hop.Dst.Addr], all[hop.Tunnel.Src], all[hop.Tunnel.Dst] = true, true, true, true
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
	switch {
	case source.Outcome.Failed():
		return statusFailed
	case slices.ContainsFunc(explanation.Findings, func(f *diagnose.Finding) bool { return f.Severity != diagnose.Info }):
		return statusWarning
	case source.Outcome == correlate.OK:
		return statusOK
	}
	return statusUnknown
}

// ends names a flow's client, and what it asked for.
func (a *Analysis) ends(flow *correlate.Flow) (from, to string) {
	src, dst := flow.Origin.Src, flow.Origin.Dst
	first := flow.Hops[0]
	switch from = a.Diagnosis.Name(src.Addr); {
	case first.Dir == packet.Out && (from == "" || first.Src == src && isOwn(first.Host, src.Addr)):
		from = first.Host.Name
	case from == "":
		from = src.Addr.String()
	}
	return from, dst.String() + around(" (", a.Diagnosis.Name(dst.Addr), ")")
}

func isOwn(h *capture.Host, addr capture.Addr) bool {
	if h.State == nil {
		return false
	}
	for _, link := range h.State.Links {
		for _, prefix := range link.Addrs {
			if prefix.Addr() == addr.IP() {
				return true
			}
		}
	}
	return false
}

func (b *builder) about(source *correlate.Path) keyword {
	parts := []string{outcomeWords(source.Outcome.String())}
	switch {
	case source.Question != "":
		parts = append(parts, "DNS "+b.scrub.question(source.Question))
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
	return keyword(join(", ", parts...))
}

func replyKind(flow *correlate.Flow) string {
	switch {
	case flow.Reply == correlate.Reset:
		return "RST"
	case flow.Reply == correlate.ICMPError && flow.ICMP != nil:
		return icmpName(flow.ICMP)
	case flow.Reply == correlate.ICMPError:
		return "ICMP error"
	case flow.Proto == correlate.TCP:
		return "SYN-ACK"
	case flow.Proto == correlate.ICMPEcho:
		return "echo reply"
	}
	return "answer"
}

func icmpName(icmp *correlate.ICMP) string {
	unreachable, timeExceeded := uint8(packet.ICMPUnreachable), uint8(packet.ICMPTimeExceeded)
	codes := []string{
		0: "network unreachable", 1: "host unreachable", 2: "protocol unreachable", 3: "port unreachable",
		9: "network prohibited", 10: "host prohibited", 13: "administratively prohibited",
	}
	if icmp.V6 {
		unreachable, timeExceeded = packet.ICMP6Unreachable, packet.ICMP6TimeExceeded
		codes = []string{
			0: "no route", 1: "administratively prohibited", 3: "address unreachable", 4: "port unreachable",
			5: "source refused by policy", 6: "reject route",
		}
	}
	switch {
	case icmp.MTU > 0:
		return fmt.Sprintf("ICMP too big for MTU %d", icmp.MTU)
	case icmp.Type == timeExceeded:
		return "ICMP time exceeded"
	case icmp.Type == unreachable && int(icmp.Code) < len(codes) && codes[icmp.Code] != "":
		return "ICMP " + codes[icmp.Code]
	}
	return fmt.Sprintf("ICMP type %d code %d", icmp.Type, icmp.Code)
}
