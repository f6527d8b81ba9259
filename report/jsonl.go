package report

import (
	"bufio"
	"strconv"

	"synpath/capture"
	"synpath/capture/packet"
	"synpath/correlate"
	"synpath/diagnose/describe"
)

func writeJSONL(w *bufio.Writer, analysis *Analysis, clean *sanitizer) error {
	encoder := newFlowEncoder(analysis, clean)
	var line []byte
	return analysis.Result.EachFlow(func(flow *correlate.Flow, p *correlate.Path) error {
		line = append(encoder.appendFlow(line[:0], flow, p.Number), '\n')
		_, err := w.Write(line)
		return err
	})
}

// flowEncoder writes flows as JSON by hand. There may be millions, and with encoding/json the whole run takes twice as long.
type flowEncoder struct {
	result *correlate.Result
	clean  *sanitizer
	hosts  [][]byte // by index, quoted
	points map[*capture.Point]encodedPoint
	// endpoints are those written lately: a flow repeats its few at every hop.
	endpoints [64]struct {
		capture.Endpoint
		quoted []byte
	}
}

// encodedPoint holds the members that all hops at a point share.
type encodedPoint struct{ place, link []byte }

func newFlowEncoder(analysis *Analysis, clean *sanitizer) *flowEncoder {
	e := &flowEncoder{result: analysis.Result, clean: clean, points: map[*capture.Point]encodedPoint{}}
	for _, h := range analysis.Evidence.Hosts {
		e.hosts = append(e.hosts, e.appendText(nil, "", h.Name))
	}
	return e
}

func (e *flowEncoder) appendFlow(b []byte, flow *correlate.Flow, pathID int) []byte {
	b = appendKeyword(b, `{"proto":`, flow.Proto.String())
	if flow.HasID && flow.Proto == correlate.TCP {
		b = appendInt(b, `,"seq":`, flow.ID)
	} else if flow.HasID {
		b = appendInt(b, `,"id":`, flow.ID)
	}
	if flow.Question != "" {
		b = strconv.AppendQuote(append(b, `,"question":`...), e.clean.question(flow.Question))
	}
	b = appendKeyword(b, `,"outcome":`, flow.Outcome.String())
	b = appendInt(b, `,"attempts":`, flow.Attempts)
	b = appendInt(b, `,"path":`, pathID)
	b = e.appendEndpoint(b, `,"src":`, flow.Origin.Src)
	b = e.appendEndpoint(b, `,"dst":`, flow.Origin.Dst)
	b = e.appendHops(append(b, `,"hops":`...), flow.Hops)
	b = e.appendRewrites(append(b, `,"rewrites":`...), flow.Rewrites)
	if outer := flow.TunnelRewrites(); outer != nil {
		b = e.appendRewrites(append(b, `,"tunnel_rewrites":`...), outer)
	}
	if flow.Reply != correlate.NoReplySeen {
		b = appendKeyword(b, `,"reply":`, [...]string{"", "answer", "reset", "icmp_error"}[flow.Reply])
	}
	b = e.appendHops(append(b, `,"reply_hops":`...), flow.ReplyHops)
	b = append(b, `,"last_seen":`...)
	if n := len(flow.ReplyHops); n > 0 {
		b = append(append(b, e.point(flow.ReplyHops[n-1].Point).place...), `,"packet":"reply"}`...)
	} else {
		b = append(append(b, e.point(flow.Hops[len(flow.Hops)-1].Point).place...), `,"packet":"request"}`...)
	}
	b = appendFlag(b, `,"wrong_reply":true`, flow.WrongReply)
	b = appendFlag(b, `,"loops":true`, flow.Loops)
	b = appendFlag(b, `,"order_guessed":true`, flow.Guessed)
	if other := flow.Lookalike; other != nil {
		b = append(append(b, `,"lookalike":`...), e.point(other.Point).place...)
		b = append(e.appendEndpoint(e.appendEndpoint(b, `,"src":`, other.Src), `,"dst":`, other.Dst), '}')
	}
	if flow.Cutoff != nil {
		b = e.appendPlace(b, `,"later_reset":`, flow.Cutoff.At)
	}
	b = e.appendConnection(b, flow)
	return append(e.appendStall(e.appendICMP(b, flow.ICMP), flow.Stall), '}')
}

func (e *flowEncoder) appendHops(b []byte, hops []correlate.Hop) []byte {
	b = append(b, '[')
	for i := range hops {
		hop := &hops[i]
		point := e.point(hop.Point)
		b = append(appendFlag(b, ",", i > 0), point.place...)
		b = e.appendEndpoint(b, `,"src":`, hop.Src)
		b = e.appendEndpoint(b, `,"dst":`, hop.Dst)
		if hop.HasTTL {
			b = appendInt(b, `,"ttl":`, hop.TTL)
		}
		if hop.MSS != 0 {
			b = appendInt(b, `,"mss":`, hop.MSS)
		}
		b = appendInt(b, `,"seen":`, hop.Seen)
		if hop.BadChecksums > 0 {
			b = appendInt(b, `,"bad_checksums":`, hop.BadChecksums)
		}
		if i > 0 {
			if delay, ok := e.result.Delay(&hops[i-1], hop); ok {
				b = appendInt(b, `,"delay_ns":`, delay)
			}
		}
		b = append(append(b, point.link...), '}')
	}
	return append(b, ']')
}

// point returns the encoding of a point. Its place opens an object, which the caller closes.
func (e *flowEncoder) point(point *capture.Point) encodedPoint {
	// Tunnels and MACs can make points as many as flows.
	const remembered = 1 << 16
	encoded, ok := e.points[point]
	if ok {
		return encoded
	}
	place := append([]byte(`{"host":`), e.hosts[point.Host.Index]...)
	if ns := point.Namespace; ns != nil {
		place = e.appendText(place, `,"namespace":`, ns.Name)
	}
	place = e.appendText(place, `,"iface":`, point.Iface)
	encoded.place = appendKeyword(place, `,"dir":`, point.Dir.String())
	if point.VLAN != 0 {
		encoded.link = appendInt(encoded.link, `,"vlan":`, point.VLAN)
	}
	if t := point.Tunnel; t.Kind != packet.NoTunnel {
		b := appendKeyword(encoded.link, `,"tunnel":{"kind":`, t.Kind.String())
		b = e.appendEndpoint(b, `,"src":`, capture.Endpoint{Addr: t.Src})
		b = e.appendEndpoint(b, `,"dst":`, capture.Endpoint{Addr: t.Dst})
		encoded.link = append(appendInt(appendInt(b, `,"port":`, t.Port), `,"vni":`, t.VNI), '}')
	}
	if point.Log != nil {
		encoded.link = e.appendText(encoded.link, `,"log":`, point.Log.Prefix)
	}
	if len(e.points) < remembered {
		e.points[point] = encoded
	}
	return encoded
}

func (e *flowEncoder) appendRewrites(b []byte, rewrites []correlate.Rewrite) []byte {
	b = append(b, '[')
	for i := range rewrites {
		r := &rewrites[i]
		b = appendKeyword(appendFlag(b, ",", i > 0), `{"field":`, r.Field.String())
		if r.Field == correlate.Seq {
			b = append(appendInt(appendInt(b, `,"from":"`, r.FromSeq), `","to":"`, r.ToSeq), '"')
		} else {
			b = e.appendEndpoint(e.appendEndpoint(b, `,"from":`, r.From), `,"to":`, r.To)
		}
		b = append(append(b, `,"after":`...), e.hosts[r.After.Index]...)
		b = append(append(b, `,"before":`...), e.hosts[r.Before.Index]...)
		b = appendInt(b, `,"hop":`, r.Hop)
		b = append(appendFlag(b, `,"conntrack":true`, r.FromConntrack), '}')
	}
	return append(b, ']')
}

func (e *flowEncoder) appendICMP(b []byte, icmp *correlate.ICMP) []byte {
	if icmp == nil {
		return b
	}
	b = append(append(b, `,"icmp":`...), e.point(icmp.At).place...)
	b = e.appendEndpoint(b, `,"from":`, capture.Endpoint{Addr: icmp.From})
	b = appendInt(appendInt(b, `,"type":`, icmp.Type), `,"code":`, icmp.Code)
	if icmp.MTU != 0 {
		b = appendInt(b, `,"mtu":`, icmp.MTU)
	}
	return append(appendKeyword(b, `,"text":`, describe.ICMP(icmp).String()), '}')
}

func (e *flowEncoder) appendStall(b []byte, stall *correlate.Stall) []byte {
	if stall == nil {
		return b
	}
	b = strconv.AppendBool(append(b, `,"stall":{"from_server":`...), stall.FromServer)
	b = appendInt(appendInt(b, `,"size":`, stall.Size), `,"resends":`, stall.Resends)
	b = appendInt(b, `,"largest_passed":`, stall.Passed)
	if stall.Idle > 0 {
		b = appendInt(b, `,"idle_ns":`, stall.Idle)
	}
	return append(e.appendPlace(e.appendPlace(b, `,"reached":`, stall.Reached), `,"missed":`, stall.Missed), '}')
}

func (e *flowEncoder) appendEndpoint(b []byte, key string, endpoint capture.Endpoint) []byte {
	recent := &e.endpoints[(uint32(endpoint.Addr)*31+uint32(endpoint.Port))%uint32(len(e.endpoints))]
	if recent.Endpoint != endpoint || recent.quoted == nil {
		recent.Endpoint = endpoint
		if endpoint.Addr.Name() != "" {
			recent.quoted = e.appendText(recent.quoted[:0], "", endpoint.String())
		} else {
			recent.quoted = append(e.clean.appendAddrPort(append(recent.quoted[:0], '"'), endpoint), '"')
		}
	}
	return append(append(b, key...), recent.quoted...)
}

// appendText writes a string from the evidence. Once sanitized, it has nothing that Go and JSON would quote differently.
func (e *flowEncoder) appendText(b []byte, key, text string) []byte {
	return strconv.AppendQuote(append(b, key...), e.clean.text(text))
}

func appendKeyword(b []byte, key, word string) []byte {
	return append(append(append(append(b, key...), '"'), word...), '"')
}

func appendInt[T ~int | ~int64 | ~uint8 | ~uint16 | ~uint32](b []byte, key string, n T) []byte {
	return strconv.AppendInt(append(b, key...), int64(n), 10)
}

func appendFlag(b []byte, text string, set bool) []byte {
	if set {
		return append(b, text...)
	}
	return b
}
