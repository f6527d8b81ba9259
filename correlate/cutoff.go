package correlate

import (
	"slices"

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

func indexCutoffs(all []capture.Cutoff) map[capture.StreamKey][]*capture.Cutoff {
	index := make(map[capture.StreamKey][]*capture.Cutoff, len(all))
	for i := range all {
		index[all[i].StreamKey] = append(index[all[i].StreamKey], &all[i])
	}
	return index
}

// findCutoff looks for the place nearest to the server that saw such a reset.
func (b *builder) findCutoff() {
	if len(b.cutoffs) == 0 {
		return
	}
	for i := range slices.Backward(b.request) {
		reset := b.cutoffAfter(&b.request[i])
		if reset == nil {
			continue
		}
		if request, answered := b.exchanged(); !answered && (request > 0 || reset.Time-b.request[i].lastTime < cutoffAtOnce) {
			b.cutoff = Cutoff{At: b.points[reset.Point].point, Hop: i, TTL: reset.TTL, Request: request}
			b.flow.Cutoff = &b.cutoff
		}
		return
	}
}

func (b *builder) cutoffAfter(st *pendingHop) *capture.Cutoff {
	key, clientSide := capture.StreamKeyOf(st.tap, st.source(), st.destination())
	resets := b.cutoffs[key]
	if len(resets) == 0 {
		return nil
	}
	stream, _ := b.streamAfter(st)
	if stream == nil || !stream.Sides[1-clientSide].CutOff {
		return nil
	}
	var first *capture.Cutoff
	for _, reset := range resets {
		if reset.Side != clientSide && reset.Time >= stream.First && (first == nil || reset.Time < first.Time) {
			first = reset
		}
	}
	return first
}

// exchanged returns the length of the client's largest packet with data, and whether any place saw data from the server.
func (b *builder) exchanged() (request int, answered bool) {
	for i := range b.request {
		if client, server := b.sentAfter(&b.request[i]); client != nil {
			if answered = answered || server.Largest > 0; client.Largest > 0 {
				request = max(request, int(client.Largest)+int(client.Overhead))
			}
		}
	}
	return request, answered
}
