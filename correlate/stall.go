package correlate

import (
	"slices"

	"synpath/capture"
	"synpath/capture/packet"
)

// sentAfter returns what the client and the server sent at a hop after its SYN, or nil.
func (b *builder) sentAfter(st *pendingHop) (client, server *capture.StreamSide) {
	stream, side := b.streamAfter(st)
	if stream == nil {
		return nil, nil
	}
	return &stream.Sides[side], &stream.Sides[1-side]
}

func (b *builder) streamAfter(st *pendingHop) (found *capture.Stream, clientSide int) {
	const firstFlight = 1 << 17 // how far the first segment that a capture holds may lie past the SYN
	if !b.taps[st.tap].segments {
		return nil, 0
	}
	key, side := capture.StreamKeyOf(st.tap, st.source(), st.destination())
	if b.flow.MidStream {
		return b.streams.At(key, st.firstTime), side
	}
	stream := b.streams.After(key, st.firstTime)
	// Without an answer, segments that begin long after the last SYN are from a later use of the same numbers.
	if stream == nil || len(b.answers) == 0 && stream.First-st.lastTime > firstBackoff {
		return nil, 0
	}
	client, server := &stream.Sides[side], &stream.Sides[1-side]
	if client.Absolute && client.Start-st.Key > firstFlight || server.Absolute && server.FirstAck-st.Key > firstFlight {
		return nil, 0
	}
	return stream, side
}

// clientAcked reports whether any place saw the client go on after the handshake.
func (b *builder) clientAcked() bool {
	for i := range b.request {
		if client, _ := b.sentAfter(&b.request[i]); client != nil && client.Seen {
			return true
		}
	}
	return false
}

func (b *builder) isEventful() bool {
	for i := range b.request {
		if st := &b.request[i]; b.taps[st.tap].segments {
			if key, _ := capture.StreamKeyOf(st.tap, st.source(), st.destination()); b.streams.Eventful(key) {
				return true
			}
		}
	}
	return false
}

// findStall looks for data that was resent twice or more and never acknowledged.
func (b *builder) findStall() bool {
	return b.isEventful() && b.clientAcked() && (b.findStallFrom(false) || b.findStallFrom(true))
}

// findStallFrom judges at the place nearest to the sender, then follows the segment to where it was last seen.
func (b *builder) findStallFrom(server bool) bool {
	var origin *capture.StreamSide
	for i := range b.request {
		st := &b.request[i]
		if server {
			st = &b.request[len(b.request)-1-i]
		}
		sent, back := b.sentAfter(st)
		if server {
			sent, back = back, sent
		}
		if sent == nil && b.taps[st.tap].segments {
			sent, back = &capture.StreamSide{}, &capture.StreamSide{}
		}
		switch {
		case sent == nil || origin == nil && !sent.Seen:
		case origin == nil:
			bothWays := back.Seen || b.flow.MidStream || !server &&
				slices.ContainsFunc(b.reply, func(reply pendingHop) bool { return reply.host == st.host })
			if !bothWays || !isStuck(sent, back) {
				return false
			}
			origin = sent
			b.stall = Stall{
				FromServer: server, Size: int(sent.ResentSize), Overhead: int(sent.Overhead), Resends: int(sent.Resends),
				Passed: int(sent.LargestAcked(back)), Reached: st.point,
			}
			if stream, _ := b.streamAfter(st); &stream.Sides[stream.Pause.Side] == sent && stream.PauseUnanswered() {
				b.stall.Idle = stream.Pause.Length()
			}
		case back.Seen && st.Key == b.request[0].Key && back.Absolute == origin.Absolute &&
			packet.SeqBefore(origin.End, back.Ack-1):
			return false // the sender's capture ended first, and the connection went on
		case b.stall.Missed != nil:
		case sent.Resends > 0 || b.flow.MidStream:
			b.stall.Reached = st.point
		default:
			b.stall.Missed, b.stall.Passed = st.point, max(b.stall.Passed, int(sent.Largest))
			b.stall.SmallPass = sent.Seen && sent.Largest < origin.ResentSize && packet.SeqBefore(origin.ResentSeq, sent.End)
		}
	}
	if origin != nil {
		b.flow.Stall = &b.stall
	}
	return origin != nil
}

// isStuck leaves out single bytes, which are keep-alives and probes of a closed window.
func isStuck(sent, back *capture.StreamSide) bool {
	return sent.Resends >= capture.StuckResends && sent.ResentSize > 1 &&
		(!back.Seen || packet.SeqBefore(back.Ack, sent.ResentSeq+uint32(sent.ResentSize)))
}
