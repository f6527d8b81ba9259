package trace

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"synpath/capture"
	"synpath/capture/remote"
	"synpath/capture/stream"
)

const (
	// stepTimeout bounds a step of a host that is alive but stuck. Listing a huge rule set is the slowest.
	stepTimeout = time.Minute
	maxNotices  = 32
	maxText     = 500
	// lag is how long a packet may wait in the host's ring, behind a heartbeat that was sent later.
	lag = 200 * time.Millisecond
)

// probe is synpath's end of one host's stream. Nothing that the host sends is trusted.
type probe struct {
	name  string
	store *store
	// output takes the traced command's output. It is nil on the other hosts.
	output atomic.Pointer[Console]
	// halt is told why the whole capture must stop.
	halt func(error)

	conn    *remote.Conn
	out     *stream.Writer
	replies chan reply
	taken   chan struct{}
	gone    chan struct{} // closed when nothing more will come
	ready   stream.Ready

	mu                sync.Mutex
	record            capture.RunHost
	notices           []string
	stopping, stopped bool
}

type reply struct {
	kind stream.Kind
	body []byte
}

// attach starts to listen to the host, and to show it that synpath is alive.
func (p *probe) attach(conn *remote.Conn) {
	p.conn, p.out, p.replies, p.gone = conn, stream.NewWriter(conn), make(chan reply, 1), make(chan struct{})
	p.taken = make(chan struct{}, 1)
	if conn.Notice != "" {
		p.notice(conn.Notice)
	}
	go func() {
		defer close(p.gone)
		silence := time.AfterFunc(stream.Silence, func() { p.fail(fmt.Errorf("it was silent for %v", stream.Silence)) })
		defer silence.Stop()
		err := p.receive(conn, silence)
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			err = conn.Failure()
		}
		if err != nil {
			p.fail(err)
		}
	}()
	go func() {
		for p.out.Send(stream.KindPing) == nil {
			time.Sleep(stream.Heartbeat)
		}
	}()
}

// receive returns nil after the host's last frame. Only the time spent waiting for the host counts as its silence.
func (p *probe) receive(in io.Reader, silence *time.Timer) error {
	for frames := stream.NewReader(in); ; silence.Reset(stream.Silence) {
		kind, body, err := frames.Next()
		if silence.Stop(); err != nil {
			return err
		}
		err = p.handle(kind, body)
		if _, local := errors.AsType[diskError](err); local || errors.Is(err, errSizeCap) {
			p.halt(err)
		} else if err != nil || kind == stream.KindStopped {
			return err
		}
	}
}

func (p *probe) handle(kind stream.Kind, body []byte) error {
	switch kind {
	case stream.KindPackets:
		return p.store.addPackets(body)
	case stream.KindFile:
		return p.store.addState(body)
	case stream.KindLink:
		var link stream.Link
		return cmp.Or(json.Unmarshal(body, &link), p.store.addLink(link))
	case stream.KindOutput:
		if console := p.output.Load(); console != nil {
			console.commandOutput(body)
		}
	case stream.KindTaken:
		select {
		case p.taken <- struct{}{}:
		default:
			return errOutOfTurn
		}
	case stream.KindNotice:
		p.notice(string(body))
	case stream.KindFailed:
		return errors.New(string(body))
	case stream.KindStatus, stream.KindStopped:
		return p.noteStatus(body, kind == stream.KindStopped)
	default:
		select {
		case p.replies <- reply{kind, slices.Clone(body)}:
		default:
			return errOutOfTurn
		}
	}
	return nil
}

var errOutOfTurn = errors.New("it answered out of turn")

func (p *probe) noteStatus(body []byte, last bool) error {
	var status stream.Status
	if err := json.Unmarshal(body, &status); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if !last {
		status.Clock -= int64(lag)
	}
	if p.record.Start != 0 && (last || !p.stopping) {
		p.record.Stop = max(status.Clock, p.record.Start)
	}
	p.record.Dropped, p.stopped = max(status.Dropped, 0), last
	return nil
}

func (p *probe) notice(text string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if text = clip(text); len(p.notices) < maxNotices && !slices.Contains(p.notices, text) {
		p.notices = append(p.notices, text)
	}
}

func clip(text string) string { return strings.ToValidUTF8(text[:min(len(text), maxText)], "") }

// fail gives the host up. The first reason stands.
func (p *probe) fail(err error) {
	p.mu.Lock()
	if p.record.Failure == "" && !p.stopped {
		p.record.Failure = cmp.Or(clip(err.Error()), "it gave no reason")
	}
	p.mu.Unlock()
	if p.conn != nil {
		p.conn.Close()
	}
}

func (p *probe) failure() error {
	if record := p.summary(); record.Failure != "" {
		return errors.New(record.Failure)
	}
	return nil
}

// summary returns how the capture has gone so far.
func (p *probe) summary() capture.RunHost {
	_, cutAt := p.store.progress()
	p.mu.Lock()
	defer p.mu.Unlock()
	record := p.record
	if record.Name = p.name; cutAt != 0 {
		record.Stop = max(cutAt, record.Start)
	}
	return record
}

// ask sends a request and waits for its answer. A host that does not give one has failed.
func (p *probe) ask(ctx context.Context, kind stream.Kind, request any, want stream.Kind, answer any) bool {
	defer context.AfterFunc(ctx, func() { p.fail(context.Cause(ctx)) })()
	_ = p.out.SendJSON(kind, request) // the reader learns why the link is down
	var got reply
	select {
	case got = <-p.replies:
	case <-p.gone:
		select {
		case got = <-p.replies:
		default:
			p.fail(errOutOfTurn)
			return false
		}
	}
	err := errOutOfTurn
	if got.kind == want {
		err = json.Unmarshal(got.body, answer)
	}
	if err != nil {
		p.fail(err)
	}
	return err == nil
}

func withStepTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, stepTimeout, fmt.Errorf("it was stuck for %v", stepTimeout))
}

func (p *probe) prepare(ctx context.Context, plan stream.Plan) {
	ctx, cancel := withStepTimeout(ctx)
	defer cancel()
	p.ask(ctx, stream.KindPrepare, plan, stream.KindReady, &p.ready)
}

// start returns once the host is capturing. The same round trip measures its clock.
func (p *probe) start(ctx context.Context, start *stream.Start) {
	ctx, cancel := withStepTimeout(ctx)
	defer cancel()
	var status stream.Status
	asked := time.Now()
	if p.ask(ctx, stream.KindStart, start, stream.KindStarted, &status) && status.Clock > 0 {
		margin := time.Since(asked)/2 + 1
		p.mu.Lock()
		defer p.mu.Unlock()
		p.record.Start, p.record.ClockOffset, p.record.ClockError = status.Clock, status.Clock-asked.Add(margin).UnixNano(), int64(margin)
	}
}

// sendInput returns once the command's pipe has taken the bytes, so that the agent never has to hold much.
func (p *probe) sendInput(chunk []byte) bool {
	_ = p.out.Send(stream.KindInput, chunk) // the reader learns why the link is down
	select {
	case <-p.taken:
		return true
	case <-p.gone:
		return false
	}
}

// forgetBefore moves the start of the capture to a time on this machine's clock.
func (p *probe) forgetBefore(start time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.record.Start != 0 {
		p.record.Start = start.UnixNano() + p.record.ClockOffset
	}
}

// stop returns once the host has sent its last packets and its state.
func (p *probe) stop(ctx context.Context) {
	ctx, cancel := withStepTimeout(ctx)
	defer cancel()
	defer context.AfterFunc(ctx, func() { p.fail(context.Cause(ctx)) })()
	p.mu.Lock()
	p.stopping = true
	p.mu.Unlock()
	_ = p.out.Send(stream.KindStop) // the reader learns why the link is down
	<-p.gone
}

func (p *probe) noticesSoFar() []string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Sorted(slices.Values(p.notices))
}
