package report

import (
	"strconv"
	"strings"
	"time"

	"synpath/capture"
	"synpath/correlate"
	"synpath/diagnose/describe"
	"synpath/internal/phrase"
)

// faultWords say what went wrong after the reply.
var faultWords = [...]string{
	correlate.ResetBeforeAnswer: "connected, then reset",
	correlate.ResetAfterIdle:    "reset after a pause",
	correlate.ResetOnTheWay:     "reset on the way",
	correlate.ResetByServer:     "reset by the server",
	correlate.Unanswered:        "connected, then no answer",
	correlate.ClosedUnanswered:  "closed with no answer",
	correlate.SegmentsMissing:   "connected, then stalled",
	correlate.BadDNSAnswer:      "no usable DNS answer",
}

// resultWords say in a few words what became of a flow.
func resultWords(flow *correlate.Flow) string {
	switch {
	case flow.Fault != correlate.NoFault:
		return faultWords[flow.Fault]
	case flow.Cutoff != nil:
		return faultWords[correlate.ResetBeforeAnswer]
	case flow.FellBack:
		return outcomeWords(flow.Outcome.String()) + ", so IPv4 was used"
	}
	return outcomeWords(flow.Outcome.String())
}

// connectionNotes say what came after a flow's handshake or query, and where its time went.
func connectionNotes(flow *correlate.Flow) (notes []event) {
	add := func(fault bool, text phrase.Text) {
		if !text.IsZero() {
			notes = append(notes, event{Kind: eventDetail, What: text, Fault: fault})
		}
	}
	if flow.MidStream {
		add(false, phrase.F("it began before the capture: this is the way of a later segment"))
	}
	if answer := flow.Answer; answer != nil && answer.CNAME != "" {
		add(flow.Failed(), phrase.F("answer: CNAME %s, %s", phrase.Domain(answer.CNAME), describe.DNSAnswer(answer)))
	} else if answer != nil && (len(answer.Addrs()) > 0 || answer.Empty) {
		add(flow.Failed(), phrase.F("answer: %s", describe.DNSAnswer(answer)))
	}
	if next := flow.Failover; next != nil {
		add(false, phrase.F("%s answered in its place, after %s", next.Server, describe.Duration(next.After)))
	}
	if lookup := flow.Lookup; lookup != nil && lookup.Misses > 0 {
		add(false, phrase.F("the address of %s, found after %s of the search list",
			phrase.Domain(lookup.Name), count(lookup.Misses, "other name")))
	} else if lookup != nil {
		add(false, phrase.F("the address of %s", phrase.Domain(lookup.Name)))
	}
	add(false, lossText(flow))
	add(flow.Fault != correlate.NoFault, endingText(flow))
	add(false, timingText(flow))
	return notes
}

func lossText(flow *correlate.Flow) phrase.Text {
	switch loss := flow.Loss; {
	case loss == nil:
	case loss.Data:
		return phrase.F("data was resent %s", describe.Count(loss.Lost, "time"))
	case flow.Proto == correlate.ICMPEcho:
		return phrase.F("%d of %d pings got no reply", loss.Lost, loss.Sent)
	}
	return phrase.Text{}
}

func endingText(flow *correlate.Flow) phrase.Text {
	e := flow.Ending
	if e == nil || flow.Stall != nil {
		return phrase.Text{}
	}
	var idle phrase.Text
	if e.Idle > 0 {
		idle = phrase.F("idle for %s", describe.Duration(e.Idle))
	}
	how := phrase.F("still open")
	switch e.Kind {
	case correlate.Closed:
		how = phrase.F("closed by the %s", describe.Side(e.ByServer))
	case correlate.WasReset:
		how = phrase.F("reset in the name of the %s, first seen on %s", describe.Side(e.ByServer), place(e.At))
	}
	return phrase.Join(", ", phrase.F("%s sent, %s received", count(int(e.Sent), "byte"), keyword(number(int(e.Received)))), idle,
		how)
}

func timingText(flow *correlate.Flow) phrase.Text {
	if flow.Timing == nil {
		return phrase.Text{}
	}
	var parts []phrase.Text
	add := func(name keyword, took time.Duration) {
		if took > 0 {
			parts = append(parts, phrase.F("%s %s", name, describe.Duration(took)))
		}
	}
	if flow.Lookup != nil {
		add("look-up", flow.Lookup.Took)
	}
	add("connect", flow.Timing.Connect)
	add("first byte", flow.Timing.FirstByte)
	add("transfer", flow.Timing.Transfer)
	add("of which waits for resends", flow.Timing.Resends)
	return phrase.Join(", ", parts...)
}

// appendConnection writes the same as members of a flow's JSON.
func (e *flowEncoder) appendConnection(b []byte, flow *correlate.Flow) []byte {
	if flow.Fault != correlate.NoFault {
		b = appendKeyword(b, `,"fault":`, flow.Fault.String())
	}
	b = appendFlag(appendFlag(b, `,"mid_stream":true`, flow.MidStream), `,"fell_back":true`, flow.FellBack)
	if end := flow.Ending; end != nil {
		b = appendKeyword(b, `,"ending":{"kind":`, end.Kind.String())
		if end.At != nil {
			b = appendKeyword(b, `,"by":`, string(describe.Side(end.ByServer)))
			b = appendFlag(e.appendPlace(b, `,"at":`, end.At), `,"forged":true`, end.Forged || end.Untranslated)
		}
		b = appendInt(appendInt(b, `,"sent":`, end.Sent), `,"received":`, end.Received)
		b = append(appendInt(b, `,"idle_ns":`, end.Idle), '}')
	}
	if t := flow.Timing; t != nil {
		b = appendInt(appendInt(b, `,"timing":{"connect_ns":`, t.Connect), `,"first_byte_ns":`, t.FirstByte)
		b = append(appendInt(appendInt(b, `,"transfer_ns":`, t.Transfer), `,"resends_ns":`, t.Resends), '}')
	}
	if loss := flow.Loss; loss != nil {
		b = appendInt(appendInt(b, `,"loss":{"lost":`, loss.Lost), `,"cost_ns":`, loss.Cost)
		b = appendFlag(appendFlag(b, `,"data":true`, loss.Data), `,"from_server":true`, loss.Back)
		b = append(e.appendPlace(e.appendPlace(b, `,"reached":`, loss.Reached), `,"missed":`, loss.Missed), '}')
	}
	if lookup := flow.Lookup; lookup != nil {
		b = e.appendDomain(b, `,"lookup":{"name":`, lookup.Name)
		b = e.appendEndpoint(b, `,"server":`, capture.Endpoint{Addr: lookup.Server})
		b = append(appendInt(appendInt(b, `,"took_ns":`, lookup.Took), `,"misses":`, lookup.Misses), '}')
	}
	if answer := flow.Answer; answer != nil {
		b = append(appendKeyword(b, `,"answer":{"code":`, answer.Code.String()), `,"addresses":[`...)
		for i, addr := range answer.Addrs() {
			b = e.appendEndpoint(appendFlag(b, ",", i > 0), "", capture.Endpoint{Addr: addr})
		}
		if b = append(b, ']'); answer.CNAME != "" {
			b = e.appendDomain(b, `,"cname":`, answer.CNAME)
		}
		b = append(b, '}')
	}
	return b
}

// appendPlace writes nothing for nil.
func (e *flowEncoder) appendPlace(b []byte, key string, at *capture.Point) []byte {
	if at == nil {
		return b
	}
	return append(append(append(b, key...), e.point(at).place...), '}')
}

func (e *flowEncoder) appendDomain(b []byte, key, name string) []byte {
	return strconv.AppendQuote(append(b, key...), strings.TrimPrefix(e.clean.question("A "+name), "A "))
}
