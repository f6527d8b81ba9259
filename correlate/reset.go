package correlate

import (
	"slices"
	"time"

	"synpath/capture"
)

// Cutoff describes a RST that came in the server's name after the handshake, and before any answer.
type Cutoff struct {
	// At is where it first appears, which is the place of Flow.Hops[Hop].
	At  *capture.Point
	Hop int
	TTL uint8 // there; 0 if unknown
	// Request is the length of the client's largest packet with data, or 0 if it sent none.
	Request int
}

// A server that resets a silent client later than this is closing an idle connection.
const cutoffAtOnce = 500e6

// resetIndex has the resets of each pair of endpoints, on all taps, by host and time.
type resetIndex map[capture.StreamKey][]*capture.ResetSighting

func indexResets(all []capture.ResetSighting) resetIndex {
	index := make(resetIndex, len(all)/2)
	for i := range all {
		key, _ := capture.StreamKeyOf(0, all[i].Src, all[i].Dst)
		index[key] = append(index[key], &all[i])
	}
	return index
}

func (x resetIndex) of(t tuple) []*capture.ResetSighting {
	key, _ := capture.StreamKeyOf(0, t.source(), t.destination())
	return x[key]
}

// reset is a sighting of one of a flow's resets.
type reset struct {
	*capture.ResetSighting
	hop                    int
	byServer, untranslated bool
	// age is the time since the request passed the same host, which compares across clocks.
	age int64
}

func (b *builder) sawReset() bool {
	return len(b.resetsByEnds) > 0 && slices.ContainsFunc(b.request, func(at pendingHop) bool {
		return b.resetsByEnds.of(at.tuple) != nil
	})
}

// firstReset returns the reset that ended the connection, at the place nearest to its sender. It is nil if there is none,
// or if a FIN came first.
func (b *builder) firstReset() *reset {
	b.flowResets = b.flowResets[:0]
	for i := range b.request {
		if t := b.request[i].tuple; i == 0 || t != b.request[i-1].tuple {
			for _, s := range b.resetsByEnds.of(t) {
				b.addReset(s, t)
			}
		}
	}
	if len(b.flowResets) == 0 {
		return nil
	}
	earliest := slices.MinFunc(b.flowResets, func(x, y reset) int { return int(x.age - y.age) })
	first := earliest
	for _, r := range b.flowResets {
		nearer := r.hop != first.hop && r.hop > first.hop == r.byServer
		if r.byServer == earliest.byServer && r.age-earliest.age < int64(sameMoment) && nearer {
			first = r
		}
	}
	for _, v := range b.views {
		// A server that closes before it has read the request resets that when it comes.
		closer, turnedAway := &v.Sides[v.Closer], first.byServer && b.ending.Received == 0 && !v.client.SentFIN
		if closer.SentFIN && v.FIN(closer)-b.request[v.hop].Time < first.age && !turnedAway || v.Closed() != 0 {
			return nil
		}
	}
	return &first
}

// addReset places a reset with the addresses t at a hop, unless it is of another connection on the same ports.
func (b *builder) addReset(s *capture.ResetSighting, t tuple) {
	at, best := &b.points[s.Point], 0
	r := reset{ResetSighting: s, byServer: s.Src == t.destination()}
	for i := range b.request {
		hop := &b.request[i]
		fit := 4*int(scoreIf(hop.tap == at.tap, 1)) + int(scoreIf(hop.tuple == t, 2)+scoreIf(hop.stack == at.stack, 1))
		if hop.stack == at.stack && (fit > best || fit == best && r.byServer) {
			r.hop, best = i, fit
		}
	}
	hop := &b.request[r.hop]
	if best == 0 || s.Time < hop.firstTime {
		return
	}
	key, _ := capture.StreamKeyOf(hop.tap, hop.source(), hop.destination())
	if own, _ := b.streamAfter(hop); own == nil || b.streams.At(key, s.Time) != own || s.Time < own.First {
		return
	}
	r.age, r.untranslated = s.Time-hop.Time, hop.tap == at.tap && hop.tuple != t && hop.definite
	b.flowResets = append(b.flowResets, r)
}

func (b *builder) viewAt(hop int) (streamView, bool) {
	if i := slices.IndexFunc(b.views, func(v streamView) bool { return v.hop == hop }); i >= 0 {
		return b.views[i], true
	}
	return streamView{}, false
}

func (b *builder) endWithReset(r *reset) {
	e := &b.ending
	e.Kind, e.ByServer, e.Untranslated = WasReset, r.byServer, r.untranslated
	e.At, e.Hop, e.TTL = b.points[r.Point].point, r.hop, r.TTL
	v, _ := b.viewAt(r.hop)
	e.Idle = b.idleBefore(v, r.Time)
	step := -1
	if r.byServer {
		step = 1
	}
	if nearer, found := b.viewAt(r.hop + step); found {
		at := &b.request[nearer.hop]
		ranOn := b.taps[at.tap].last-at.Time >= r.age
		e.Forged = nearer.side(r.byServer).Seen && b.taps[at.tap].complete && ranOn && !b.flow.Guessed
	}
}

func (b *builder) resetFault(r *reset) Fault {
	e := &b.ending
	v, _ := b.viewAt(r.hop)
	answersPause := v.PauseUnanswered() && r.Time-v.Pause.End < minSilence
	wokenByData := answersPause && v.Pause.Size > 1 && v.isServer(v.Pause.Side) != r.byServer
	switch {
	case b.flow.MidStream || e.Idle > 0 && e.Received > 0 && (wokenByData || e.Forged):
		return ResetAfterIdle
	case r.byServer && b.findCutoff(r, v):
		if b.cutoff.Request == 0 && !b.commandFailed && !e.Forged {
			return NoFault // a health check, or a port that only tests who connects
		}
		return ResetBeforeAnswer
	case e.Forged || e.Untranslated:
		return ResetOnTheWay
	case b.failedAfterReply && time.Duration(r.Time-v.Last()) < capture.ShortestIdle:
		return ResetByServer
	}
	return NoFault
}

func (b *builder) findCutoff(r *reset, v streamView) bool {
	// Its sequence number gives away data that the capture missed. A FIN counts as one byte.
	if b.ending.Received > 0 || !v.client.Seen || v.client.Absolute && r.HasSeq && r.Seq-v.client.FirstAck > 1 {
		return false
	}
	request := 0
	for _, v := range b.views {
		if sentData(v.client) {
			request = max(request, int(v.client.Largest)+int(v.client.Overhead))
		}
	}
	if request == 0 && r.Time-b.request[r.hop].lastTime >= cutoffAtOnce {
		return false
	}
	b.cutoff = Cutoff{At: b.ending.At, Hop: r.hop, TTL: r.TTL, Request: request}
	b.flow.Cutoff = &b.cutoff
	return true
}
