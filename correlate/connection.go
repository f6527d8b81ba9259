package correlate

import (
	"time"

	"synpath/capture"
	"synpath/capture/packet"
)

// Fault is what went wrong with a flow whose Outcome does not show it.
type Fault uint8

// The faults.
const (
	NoFault           Fault = iota
	ResetBeforeAnswer       // see Flow.Cutoff
	ResetAfterIdle          // the first data after a pause got a reset, or something on the way reset the idle connection
	ResetOnTheWay           // by something that is neither the client nor the server
	ResetByServer           // after part of an answer, and the traced command failed
	Unanswered              // the server's kernel took the request, and the client waited in vain
	ClosedUnanswered        // the server closed the connection without a byte of answer
	SegmentsMissing         // see Ending.Missing
	BadDNSAnswer            // no name that the client tried gave it an address
)

func (f Fault) String() string {
	return [...]string{
		"", "reset_before_answer", "reset_after_idle", "reset_on_the_way", "reset_by_server", "unanswered", "closed_unanswered",
		"segments_missing", "bad_dns_answer",
	}[f]
}

// Failed reports whether the flow is known not to have done its job.
func (f *Flow) Failed() bool { return f.Outcome.Failed() && !f.FellBack || f.Fault != NoFault }

// Ending is how a TCP connection ended, or how it stood when the captures did.
type Ending struct {
	Kind     EndKind
	ByServer bool // the FIN or RST was sent in the server's name
	// At is where that packet first appears, which is the place of Flow.Hops[Hop]. It is nil for StillOpen.
	At  *capture.Point
	Hop int
	TTL uint8 // of a RST there; 0 if unknown
	// Forged means that the next hop towards the RST's supposed sender saw the connection, and not the RST.
	Forged bool
	// Untranslated means that the RST has addresses that the connection has only on the other side of a NAT.
	Untranslated bool
	// Idle is the pause just before the ending, or before the data that led to it. It is 0 if under a second.
	Idle time.Duration
	// Sent and Received count the client's bytes and the server's.
	Sent, Received int64
	// Missing counts bytes that the receiver's capture lacks, though later segments came. MissingFromServer says whose.
	Missing           int
	MissingFromServer bool
}

// EndKind is the packet that ended a connection.
type EndKind uint8

// The kinds of ending.
const (
	StillOpen EndKind = iota
	Closed
	WasReset
)

func (k EndKind) String() string { return [...]string{"open", "closed", "reset"}[k] }

// Timing is where a connection's time went, as the capture nearest to the client saw it. What did not happen is 0.
type Timing struct {
	Connect   time.Duration // from the first SYN to the SYN-ACK
	FirstByte time.Duration // from the request, or from the handshake if the server speaks first
	Transfer  time.Duration // from the server's first byte to its last
	Resends   time.Duration // the part of all these that was spent waiting to resend
}

// streamView is a connection's later segments at one hop.
type streamView struct {
	*capture.Stream
	hop            int
	client, server *capture.StreamSide
}

func (v streamView) side(server bool) *capture.StreamSide {
	if server {
		return v.server
	}
	return v.client
}

// isServer reports whether one of the stream's sides is the server.
func (v streamView) isServer(side uint8) bool { return &v.Sides[side] == v.server }

// followConnection reads what came after the handshake. To count flows it is enough to do so for the few that have
// something unusual.
func (b *builder) followConnection() {
	f := &b.flow
	if !b.detailed && !b.commandFailed && !b.isEventful() && !b.sawReset() {
		return
	}
	b.views = b.views[:0]
	for i := range b.request {
		if stream, side := b.streamAfter(&b.request[i]); stream != nil {
			b.views = append(b.views, streamView{stream, i, &stream.Sides[side], &stream.Sides[1-side]})
		}
	}
	if len(b.views) == 0 {
		return
	}
	f.Ending, b.ending = &b.ending, Ending{}
	// Near the receiver, a stray segment that never got there does not count.
	if v, found := b.nearestTo(true, false, sentData); found {
		b.ending.Sent = v.client.Bytes()
	}
	if v, found := b.nearestTo(false, true, sentData); found {
		b.ending.Received = v.server.Bytes()
	}
	reset := b.firstReset()
	if reset != nil {
		b.endWithReset(reset)
	} else {
		b.endWithoutReset()
	}
	if f.Outcome == OK {
		f.Fault = b.faultOf(reset)
		b.findDataLoss()
	}
	if b.detailed && !f.MidStream {
		b.timeConnection()
	}
}

// nearest returns the view nearest to the client, or to the server, in which that side passes a test.
func (b *builder) nearest(server bool, test func(*capture.StreamSide) bool) (streamView, bool) {
	return b.nearestTo(server, server, test)
}

func (b *builder) nearestTo(serverEnd, server bool, test func(*capture.StreamSide) bool) (streamView, bool) {
	for i := range b.views {
		if serverEnd {
			i = len(b.views) - 1 - i
		}
		if test(b.views[i].side(server)) {
			return b.views[i], true
		}
	}
	return streamView{}, false
}

func sentFIN(side *capture.StreamSide) bool  { return side.SentFIN }
func sentData(side *capture.StreamSide) bool { return side.Largest > 0 }

func (b *builder) endWithoutReset() {
	e, first := &b.ending, b.views[0]
	byClient, clientClosed := b.nearest(false, sentFIN)
	byServer, serverClosed := b.nearest(true, sentFIN)
	if !clientClosed && !serverClosed {
		e.Idle = b.idleBefore(first, b.taps[b.request[first.hop].tap].last)
		return
	}
	v := byClient
	if e.ByServer = serverClosed && byServer.isServer(byServer.Closer); e.ByServer || !clientClosed {
		v, e.ByServer = byServer, true
	}
	e.Kind, e.Hop, e.At = Closed, v.hop, b.request[v.hop].point
	e.Idle = b.idleBefore(v, v.FIN(v.side(e.ByServer)))
}

// idleBefore returns the pause that lasted until a moment, or until just before it.
func (b *builder) idleBefore(v streamView, moment int64) time.Duration {
	switch since := time.Duration(moment - v.Last()); {
	case !b.taps[b.request[v.hop].tap].timed:
	case since >= capture.ShortestIdle:
		return since
	case v.Pause.End != 0 && time.Duration(moment-v.Pause.End).Abs() < capture.ShortestIdle:
		return v.Pause.Length()
	}
	return 0
}

func (b *builder) faultOf(reset *reset) Fault {
	switch {
	case reset != nil && (reset.byServer || b.ending.Forged || b.ending.Untranslated):
		return b.resetFault(reset)
	case b.flow.MidStream || !b.taps[b.request[b.views[0].hop].tap].complete:
		return NoFault
	case b.findMissing():
		return SegmentsMissing
	}
	return b.silenceFault()
}

// largeSegment is in bytes: every path carries packets of less.
const largeSegment = 1200

// findMissing looks for large segments that never came, where no capture shows them being sent.
func (b *builder) findMissing() bool {
	for _, server := range [...]bool{true, false} {
		v, found := b.nearest(server, func(side *capture.StreamSide) bool { return side.Seen })
		if !found {
			continue
		}
		sent, at := v.side(server), &b.request[v.hop]
		missing, waited := sent.Missing(v.side(!server)), b.taps[at.tap].last-v.First
		if missing >= largeSegment && sent.Largest < largeSegment && waited >= minSilence && b.taps[at.tap].timed {
			b.ending.Missing, b.ending.MissingFromServer = missing, server
			return true
		}
	}
	return false
}

// silenceFault tells a server that does not answer from a long poll, an idle pool and a protocol with no answers. The
// packets alone do so only if the server closes, or fails to close after the client has.
func (b *builder) silenceFault() Fault {
	e, last := &b.ending, b.views[len(b.views)-1]
	serverHasAll := last.server.Seen && !packet.SeqBefore(last.server.Ack, last.client.End)
	isOneRequest := last.LastData(last.client)-last.FirstData(last.client) < minSilence
	switch {
	case e.Sent > 0 && !serverHasAll && !last.server.SentFIN:
		return NoFault
	case e.ByServer && e.Received == 0 && (e.Sent > 0 && isOneRequest || b.failedAfterReply):
		return ClosedUnanswered
	case e.ByServer || e.Idle == 0:
		return NoFault
	case b.failedAfterReply:
		return Unanswered
	}
	leftOpen := last.client.SentFIN && !last.server.SentFIN && packet.SeqBefore(last.client.End, last.server.Ack) &&
		b.taps[b.request[last.hop].tap].last-last.FIN(last.client) >= minSilence
	if e.Sent > 0 && e.Received == 0 && isOneRequest && leftOpen && !b.sawReset() {
		return Unanswered
	}
	return NoFault
}

func (b *builder) timeConnection() {
	v := b.views[0]
	at := &b.request[v.hop]
	if !b.taps[at.tap].timed {
		return
	}
	b.timing = Timing{Connect: time.Duration(v.First - at.firstTime), Resends: time.Duration(at.lastTime - at.firstTime)}
	if at.attempts == 1 {
		b.timing.Resends = 0
	}
	asked := v.First
	if sentData(v.client) && v.FirstData(v.client) <= v.FirstData(v.server) {
		asked = v.FirstData(v.client)
	}
	if sentData(v.server) {
		b.timing.FirstByte = time.Duration(v.FirstData(v.server) - asked)
		b.timing.Transfer = time.Duration(v.LastData(v.server) - v.FirstData(v.server))
	}
	for _, server := range [...]bool{false, true} {
		if sender, found := b.nearest(server, sentData); found {
			b.timing.Resends += sender.side(server).Waited()
		}
	}
	b.flow.Timing = &b.timing
}
