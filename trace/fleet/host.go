package fleet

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
	"synpath/trace/console"
)

const (
	// stepTimeout bounds a step of a host that is alive but stuck. Listing a huge rule set is the slowest.
	stepTimeout = time.Minute
	// maxNotices and maxText (in bytes) bound what one host can put in a report.
	maxNotices = 32
	maxText    = 500
	// ringDelay is how long a packet may wait in the host's ring, behind a heartbeat that was sent later.
	ringDelay = 200 * time.Millisecond
)

// Host is synpath's end of the stream to one host's agent. Nothing that the host sends is trusted.
type Host struct {
	Target remote.Target
	// Name is the host's name in the report. It differs from the target's where two targets are one machine.
	Name  string
	Ready stream.Ready

	store *store
	// output takes the traced command's output. It is nil on the other hosts.
	output atomic.Pointer[console.Console]
	// halt is told why the whole capture must stop.
	halt      func(error)
	dropWatch *dropWatch

	conn    *remote.Conn
	out     *stream.Writer
	replies chan reply
	taken   chan struct{}
	gone    chan struct{} // closed when nothing more will come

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
func (h *Host) attach(conn *remote.Conn) {
	h.conn, h.out, h.replies, h.gone = conn, stream.NewWriter(conn), make(chan reply, 1), make(chan struct{})
	h.taken = make(chan struct{}, 1)
	if conn.Notice != "" {
		h.notice(conn.Notice)
	}
	go func() {
		defer close(h.gone)
		silence := time.AfterFunc(stream.Silence, func() { h.fail(fmt.Errorf("it was silent for %v", stream.Silence)) })
		defer silence.Stop()
		err := h.receive(conn, silence)
		if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
			err = conn.Failure()
		}
		if err != nil {
			h.fail(err)
		}
	}()
	go func() {
		for h.out.Send(stream.KindPing) == nil {
			time.Sleep(stream.Heartbeat)
		}
	}()
}

// receive handles frames until the login ends. Only the time spent waiting for the host counts as its silence.
func (h *Host) receive(in io.Reader, silence *time.Timer) error {
	for frames := stream.NewReader(in); ; silence.Reset(stream.Silence) {
		kind, body, err := frames.Next()
		if silence.Stop(); err != nil {
			return err
		}
		err = h.handle(kind, body)
		if _, local := errors.AsType[diskError](err); local || errors.Is(err, errSizeCap) {
			h.halt(err)
		} else if err != nil {
			return err
		}
	}
}

func (h *Host) handle(kind stream.Kind, body []byte) error {
	switch kind {
	case stream.KindPackets:
		return h.store.addPackets(body)
	case stream.KindInnerPackets:
		namespace, batch, err := stream.SplitInner(body)
		if err != nil {
			return err
		}
		return h.store.inNamespace(namespace, func(s *store) error { return s.addPackets(batch) })
	case stream.KindFile:
		return h.store.addState(body)
	case stream.KindLink:
		var link stream.Link
		if err := json.Unmarshal(body, &link); err != nil {
			return err
		}
		return h.store.inNamespace(link.Namespace, func(s *store) error { return s.addLink(link) })
	case stream.KindOutput:
		if out := h.output.Load(); out != nil {
			out.CommandOutput(body)
		}
	case stream.KindTaken:
		select {
		case h.taken <- struct{}{}:
		default:
			return errOutOfTurn
		}
	case stream.KindConnecting, stream.KindDropped:
		return h.dropWatch.add(kind, body)
	case stream.KindNotice:
		h.notice(string(body))
	case stream.KindFailed:
		return errors.New(string(body))
	case stream.KindStatus:
		return h.noteStatus(body, false)
	default:
		select {
		case h.replies <- reply{kind, slices.Clone(body)}:
		default:
			return errOutOfTurn
		}
	}
	return nil
}

var errOutOfTurn = errors.New("it answered out of turn")

func (h *Host) noteStatus(body []byte, last bool) error {
	var status stream.Status
	if err := json.Unmarshal(body, &status); err != nil {
		return err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if !last {
		status.Clock -= int64(ringDelay)
	}
	if h.record.Start != 0 && (last || !h.stopping) {
		h.record.Stop = max(status.Clock, h.record.Start)
	}
	h.record.Dropped, h.stopped = max(status.Dropped, 0), h.stopped || last
	return nil
}

func (h *Host) notice(text string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if text = Clip(text); len(h.notices) < maxNotices && !slices.Contains(h.notices, text) {
		h.notices = append(h.notices, text)
	}
}

// Clip shortens a text that came from a host.
func Clip(text string) string { return strings.ToValidUTF8(text[:min(len(text), maxText)], "") }

// fail ends the login. Only the first reason is kept.
func (h *Host) fail(err error) {
	h.mu.Lock()
	if h.record.Failure == "" && !h.stopped {
		h.record.Failure = cmp.Or(Clip(err.Error()), "it gave no reason")
	}
	h.mu.Unlock()
	if h.conn != nil {
		h.conn.Close()
	}
}

// Failure says why the host was lost, or is nil.
func (h *Host) Failure() error {
	if record := h.Record(); record.Failure != "" {
		return errors.New(record.Failure)
	}
	return nil
}

// Record returns how the capture has gone so far.
func (h *Host) Record() capture.RunHost {
	_, cutAt := h.store.progress()
	h.mu.Lock()
	defer h.mu.Unlock()
	record := h.record
	if record.Name = h.Name; cutAt != 0 {
		record.Stop = max(cutAt, record.Start)
	}
	return record
}

// ask sends a request and waits for its answer. A host that does not give one has failed.
func (h *Host) ask(ctx context.Context, kind stream.Kind, request any, want stream.Kind, answer any) bool {
	defer context.AfterFunc(ctx, func() { h.fail(context.Cause(ctx)) })()
	_ = h.out.SendJSON(kind, request) // the reader learns why the link is down
	var got reply
	select {
	case got = <-h.replies:
	case <-h.gone:
		select {
		case got = <-h.replies:
		default:
			h.fail(errOutOfTurn)
			return false
		}
	}
	err := errOutOfTurn
	if got.kind == want {
		err = json.Unmarshal(got.body, answer)
	}
	if err != nil {
		h.fail(err)
	}
	return err == nil
}

func withStepTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, stepTimeout, fmt.Errorf("it was stuck for %v", stepTimeout))
}

func (h *Host) prepare(ctx context.Context, plan stream.Plan) {
	ctx, cancel := withStepTimeout(ctx)
	defer cancel()
	plan.Optional = h.Target.Optional
	h.ask(ctx, stream.KindPrepare, plan, stream.KindReady, &h.Ready)
}

// start returns once the host is capturing. The same round trip measures its clock.
func (h *Host) start(ctx context.Context, start *stream.Start) {
	ctx, cancel := withStepTimeout(ctx)
	defer cancel()
	var status stream.Status
	asked := time.Now()
	if h.ask(ctx, stream.KindStart, start, stream.KindStarted, &status) && status.Clock > 0 {
		margin := time.Since(asked)/2 + 1
		h.mu.Lock()
		defer h.mu.Unlock()
		h.record.Start = status.Clock
		h.record.ClockOffset, h.record.ClockError = status.Clock-asked.Add(margin).UnixNano(), int64(margin)
	}
}

// BeginFile starts a new capture file, and deletes all but the newest keep files.
func (h *Host) BeginFile(name string, keep int) error { return h.store.beginFile(name, keep) }

// ForgetBefore moves the start of the capture to a time on this machine's clock.
func (h *Host) ForgetBefore(start time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.record.Start != 0 {
		h.record.Start = start.UnixNano() + h.record.ClockOffset
	}
}

// Dir returns the host's folder.
func (h *Host) Dir() string { return h.store.dir }

// stop returns once the host has sent its last packets and its state.
func (h *Host) stop(ctx context.Context) {
	ctx, cancel := withStepTimeout(ctx)
	defer cancel()
	h.mu.Lock()
	h.stopping = true
	h.mu.Unlock()
	var status json.RawMessage
	if h.ask(ctx, stream.KindStop, nil, stream.KindStopped, &status) {
		if err := h.noteStatus(status, true); err != nil {
			h.fail(err)
		}
	}
}

func (h *Host) inspect(ctx context.Context, request *stream.Inspect) (answer stream.Inspected) {
	ctx, cancel := withStepTimeout(ctx)
	defer cancel()
	if !h.ask(ctx, stream.KindInspect, request, stream.KindInspected, &answer) {
		answer.Error = "the login ended before its pods and containers were read"
		h.notice(answer.Error)
	}
	return answer
}

func (h *Host) noticesSoFar() []string {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Sorted(slices.Values(h.notices))
}
