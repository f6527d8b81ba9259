package report

import (
	"fmt"

	"synpath/capture"
	"synpath/capture/packet"
	"synpath/correlate"
	"synpath/diagnose"
	"synpath/internal/phrase"
	"synpath/internal/starts"
)

// explainedRewrite describes the rewrite that is at an index of its flow's.
func (b *builder) explainedRewrite(rewrite correlate.Rewrite, explanation diagnose.Explanation, index int) (e event) {
	if rewrite.Field == correlate.Seq {
		e = event{Kind: eventDetail, What: phrase.F("sequence number → %d", rewrite.ToSeq), Was: phrase.Value(rewrite.FromSeq)}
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
	e.What, e.Remark = phrase.F("outer %s", e.What), phrase.F("NAT of the tunnel packet")
	return e
}

// changeEvent shows only the part of an endpoint that changed.
func (b *builder) changeEvent(kind keyword, from, to capture.Endpoint) event {
	field := keyword("source")
	if kind == eventDst {
		field = "destination"
	}
	if from.Addr == to.Addr {
		return event{Kind: kind, What: phrase.F("%s port → %d", field, to.Port), Was: phrase.Value(from.Port)}
	}
	if from.Port == to.Port {
		from.Port, to.Port = 0, 0
	}
	return event{Kind: kind, What: phrase.F("%s → %s", field, to), Was: phrase.Value(from), Name: b.name(to.Addr)}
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
		events = append(events, event{Kind: eventDetail, What: phrase.F(format, args...), Fault: fault})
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

func (b *builder) replyChanges(before, hop *correlate.Hop) (events []event) {
	if hop.Src != before.Src {
		events = append(events, b.changeEvent(eventSrc, before.Src, hop.Src))
	}
	if hop.Dst != before.Dst {
		events = append(events, b.changeEvent(eventDst, before.Dst, hop.Dst))
	}
	return events
}

func endEvent(flow *correlate.Flow, explanation diagnose.Explanation) event {
	end := event{Kind: eventEnd, What: phrase.F("last seen here"), Fault: true}
	if explanation.End != nil {
		end.explain(*explanation.End)
	}
	switch {
	case flow.Stall != nil:
		end.What = stallText(flow.Stall)
	case flow.Outcome == correlate.Refused || flow.Outcome == correlate.Rejected:
		end.What = phrase.Value(keyword(flow.Outcome.String()))
	case flow.WrongReply && len(flow.ReplyHops) > 0:
		last := flow.ReplyHops[len(flow.ReplyHops)-1]
		end.What = phrase.F("arrives as %s → %s", last.Src, last.Dst)
	}
	// A remark that says what became of the packet needs no words ahead of it.
	if starts.WithAny(end.Remark.String(), end.What.String(), "dropped") {
		end.What, end.Remark = end.Remark, phrase.Text{}
	}
	return end
}

func stallText(stall *correlate.Stall) phrase.Text {
	sender := keyword("request")
	if stall.FromServer {
		sender = "response"
	}
	text := phrase.F("then %s of the %s were resent %s", count(stall.Size, "byte"), sender, count(stall.Resends, "time"))
	if stall.Reached != nil {
		return phrase.F("%s, last seen on %s", text, place(stall.Reached))
	}
	return text
}

func tunnelText(t capture.Tunnel) string {
	if t.Kind == packet.NoTunnel {
		return ""
	}
	return fmt.Sprintf("%s %s → %s", t.Kind, t.Src, capture.Endpoint{Addr: t.Dst, Port: t.Port})
}
