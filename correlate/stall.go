package correlate

import (
	"cmp"
	"slices"

	"synpath/capture"
)

// streamIndex finds the segments that followed a handshake.
type streamIndex struct {
	only map[capture.StreamKey]*capture.Stream
	// several has, in order of time, the streams of keys whose ports were used again.
	several map[capture.StreamKey][]*capture.Stream
	resent  bool // whether any stream resent anything
}

func indexStreams(chunks [][]capture.Stream) streamIndex {
	count := 0
	for _, chunk := range chunks {
		count += len(chunk)
	}
	index := streamIndex{only: make(map[capture.StreamKey]*capture.Stream, count), several: map[capture.StreamKey][]*capture.Stream{}}
	for _, chunk := range chunks {
		for i := range chunk {
			index.add(&chunk[i])
		}
	}
	for key, streams := range index.several {
		slices.SortFunc(streams, func(a, b *capture.Stream) int { return cmp.Compare(a.First, b.First) })
		whole := []*capture.Stream{new(*streams[0])}
		for _, next := range streams[1:] {
			if last := whole[len(whole)-1]; last.Extend(next) {
				index.resent = index.resent || last.Halves[0].Resends+last.Halves[1].Resends > 0
			} else {
				whole = append(whole, new(*next))
			}
		}
		index.several[key] = whole
	}
	return index
}

func (x *streamIndex) add(stream *capture.Stream) {
	key := stream.StreamKey
	x.resent = x.resent || stream.Halves[0].Resends > 0 || stream.Halves[1].Resends > 0
	switch first, known := x.only[key]; {
	case !known:
		x.only[key] = stream
	case first != nil:
		x.only[key], x.several[key] = nil, []*capture.Stream{first, stream}
	default:
		x.several[key] = append(x.several[key], stream)
	}
}

// after returns what the client and the server sent at a step after its SYN, or nil.
func (x *streamIndex) after(st *step) (client, server *capture.Half) {
	stream, side := x.find(st)
	if stream == nil {
		return nil, nil
	}
	return &stream.Halves[side], &stream.Halves[1-side]
}

func (x *streamIndex) find(st *step) (found *capture.Stream, clientSide int) {
	const firstFlight = 1 << 17 // how far the first segment that a capture holds may lie past the SYN
	if len(x.only) == 0 {
		return nil, 0
	}
	key, side := capture.StreamKeyOf(st.tap, st.source(), st.destination())
	stream, known := x.only[key]
	if known && stream == nil {
		streams := x.several[key]
		i, _ := slices.BinarySearchFunc(streams, st.Time, func(s *capture.Stream, time int64) int { return cmp.Compare(s.First, time) })
		// The SYN that began a stream may be an earlier attempt than the step's.
		if stream = streams[min(i, len(streams)-1)]; i > 0 && streams[i-1].Halves[side].Start-st.Key < firstFlight && st.seen > 1 {
			stream = streams[i-1]
		}
	}
	if stream == nil || stream.First < st.Time && st.seen == 1 {
		return nil, 0
	}
	client, server := &stream.Halves[side], &stream.Halves[1-side]
	if client.Absolute && client.Start-st.Key > firstFlight || server.Absolute && server.FirstAck-st.Key > firstFlight {
		return nil, 0
	}
	return stream, side
}

// clientAcked reports whether any place saw the client go on after the handshake.
func (b *builder) clientAcked() bool {
	for i := range b.request {
		if client, _ := b.streams.after(&b.request[i]); client != nil && client.Seen {
			return true
		}
	}
	return false
}

// findStall looks for data that was resent twice or more and never acknowledged.
func (b *builder) findStall() bool {
	return b.streams.resent && (b.findStallFrom(false) || b.findStallFrom(true))
}

// findStallFrom judges at the place nearest to the sender, then follows the segment to where it was last seen.
func (b *builder) findStallFrom(server bool) bool {
	var origin *capture.Half
	for i := range b.request {
		st := &b.request[i]
		if server {
			st = &b.request[len(b.request)-1-i]
		}
		sent, back := b.streams.after(st)
		if server {
			sent, back = back, sent
		}
		if sent == nil && b.taps[st.tap].segments {
			sent, back = &capture.Half{}, &capture.Half{}
		}
		switch {
		case sent == nil || origin == nil && !sent.Seen:
		case origin == nil:
			bothWays := back.Seen || !server && slices.ContainsFunc(b.reply, func(reply step) bool { return reply.host == st.host })
			if !bothWays || !isStuck(sent, back) {
				return false
			}
			origin = sent
			b.stall = Stall{
				FromServer: server, Size: int(sent.ResentSize), Overhead: int(sent.Overhead), Resends: int(sent.Resends),
				Passed: int(sent.LargestAcked), Reached: st.point,
			}
		case back.Seen && st.Key == b.request[0].Key && back.Absolute == origin.Absolute && capture.SeqBefore(origin.End, back.Ack-1):
			return false // the sender's capture ended first, and the connection went on
		case b.stall.Missed != nil:
		case sent.Resends > 0:
			b.stall.Reached = st.point
		default:
			b.stall.Missed, b.stall.Passed = st.point, max(b.stall.Passed, int(sent.Largest))
			b.stall.SmallPass = sent.Seen && sent.Largest < origin.ResentSize && capture.SeqBefore(origin.ResentSeq, sent.End)
		}
	}
	if origin != nil {
		b.flow.Stall = &b.stall
	}
	return origin != nil
}

// isStuck leaves out single bytes, which are keep-alives and probes of a closed window.
func isStuck(sent, back *capture.Half) bool {
	return sent.Resends >= 2 && sent.ResentSize > 1 && (!back.Seen || capture.SeqBefore(back.Ack, sent.ResentSeq+uint32(sent.ResentSize)))
}
