// Package agent is the host's end of a live capture: it reads requests from the stream, and answers with packets and state.
package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"synpath/capture/live"
	"synpath/capture/stream"
)

// Machine is a host and the means of capturing on it. Its methods are called in the order below. But Read runs
// from Start until Stop, and Status may be called at any time.
type Machine interface {
	// Open gets ready to capture, and reports the state from before.
	Open(ctx context.Context, plan *stream.Plan, report *Reporter) (stream.Ready, error)
	Start(ctx context.Context, start *stream.Start) error
	packetSource
	Status() stream.Status
	Run(ctx context.Context, command *stream.Command, input *os.File, output io.Writer) stream.Exit
	Stop(ctx context.Context) error
	// Finish reports the state from after.
	Finish(ctx context.Context)
}

// inspector is a Machine that can read its other network namespaces. Inspect is called after Finish.
type inspector interface {
	Inspect(ctx context.Context, request *stream.Inspect) stream.Inspected
}

// Reporter sends a Machine's state files and notices. A broken link shows elsewhere, so it returns no errors.
type Reporter struct{ out *stream.Writer }

// State sends files by name, and notices.
func (r *Reporter) State(files map[string][]byte, notices []string) {
	for name, content := range files {
		_ = r.out.SendFile(name, content)
	}
	for _, notice := range notices {
		r.Noticef("%s", notice)
	}
}

// Noticef sends a notice.
func (r *Reporter) Noticef(format string, args ...any) {
	_ = r.out.Send(stream.KindNotice, fmt.Appendf(nil, format, args...))
}

type session struct {
	newMachine func() Machine
	// machine is the current round's. Only the steps change it, and only the heartbeats need the lock to read it.
	machine Machine
	mu      sync.Mutex

	out     *stream.Writer
	plan    stream.Plan
	opened  bool
	reading sync.WaitGroup
	end     context.CancelCauseFunc

	interrupt context.CancelFunc // of the latest command
	input     chan []byte
}

// Serve runs one session, with a new Machine for each round.
// It ends soon after its input does, or falls silent, whatever it was doing.
func Serve(ctx context.Context, newMachine func() Machine, in io.Reader, out io.Writer) error {
	s := &session{newMachine: newMachine, machine: newMachine(), out: stream.NewWriter(out)}
	s.interrupt, s.input = func() {}, make(chan []byte, 2)
	ctx, s.end = context.WithCancelCause(ctx)
	steps, stepsDone := make(chan func() error, 4), make(chan struct{})
	go func() { s.end(s.listen(ctx, in, steps)) }()
	go s.sendHeartbeats(ctx)
	go func() {
		defer close(stepsDone)
		for ctx.Err() == nil {
			select {
			case step := <-steps:
				s.fail(step())
			case <-ctx.Done():
			}
		}
	}()
	<-ctx.Done()
	select {
	case <-stepsDone:
	case <-time.After(time.Second): // it is stuck writing to a dead link
	}
	return context.Cause(ctx)
}

func (s *session) fail(err error) {
	if err == nil {
		return
	}
	_ = s.out.Send(stream.KindFailed, []byte(err.Error())) // the link itself may be what failed
	s.end(err)
}

func (s *session) sendHeartbeats(ctx context.Context) {
	ticker := time.NewTicker(stream.Heartbeat)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			s.mu.Lock()
			status := s.machine.Status()
			s.mu.Unlock()
			s.fail(s.out.SendJSON(stream.KindStatus, status))
		case <-ctx.Done():
			return
		}
	}
}

// listen never waits for a step to finish, so that it notices at once when synpath is gone.
func (s *session) listen(ctx context.Context, in io.Reader, steps chan<- func() error) error {
	silence := time.AfterFunc(stream.Silence, func() { s.end(errors.New("synpath fell silent")) })
	defer silence.Stop()
	for frames := stream.NewReader(in); ; silence.Reset(stream.Silence) {
		kind, body, err := frames.Next()
		if err != nil {
			return err
		}
		switch kind {
		case stream.KindPrepare:
			steps <- decoded(ctx, body, s.prepare)
		case stream.KindStart:
			steps <- decoded(ctx, body, s.start)
		case stream.KindRun:
			var run context.Context
			run, s.interrupt = context.WithCancel(ctx)
			steps <- decoded(run, body, s.run)
		case stream.KindInput:
			s.input <- append([]byte(nil), body...)
		case stream.KindInterrupt:
			s.interrupt()
		case stream.KindStop:
			s.interrupt()
			steps <- func() error { return s.stop(ctx) }
		case stream.KindInspect:
			steps <- decoded(ctx, body, s.inspect)
		}
	}
}

func decoded[T any](ctx context.Context, body []byte, step func(context.Context, *T) error) func() error {
	message := new(T)
	if err := json.Unmarshal(body, message); err != nil {
		return func() error { return err }
	}
	return func() error { return step(ctx, message) }
}

func (s *session) prepare(ctx context.Context, plan *stream.Plan) error {
	if s.opened {
		s.mu.Lock()
		s.machine = s.newMachine()
		s.mu.Unlock()
	}
	s.plan = *plan
	ready, err := s.machine.Open(ctx, &s.plan, &Reporter{s.out})
	if err != nil && plan.Optional {
		ready.Uncaptured, err = err.Error(), nil
	}
	if err != nil {
		return err
	}
	s.opened = ready.Uncaptured == ""
	return s.out.SendJSON(stream.KindReady, ready)
}

func (s *session) start(ctx context.Context, start *stream.Start) error {
	if s.plan.StateOnly {
		return s.out.SendJSON(stream.KindStarted, s.machine.Status())
	}
	filter, err := live.NewPacketFilter(&s.plan, start)
	if err != nil {
		return err
	}
	if err := s.machine.Start(ctx, start); err != nil {
		return err
	}
	s.reading.Go(func() { s.fail(relay(s.machine, 0, filter, s.out)) })
	return s.out.SendJSON(stream.KindStarted, s.machine.Status())
}

func (s *session) stop(ctx context.Context) error {
	clock := s.machine.Status().Clock
	if s.opened {
		if err := s.machine.Stop(ctx); err != nil {
			return err
		}
		s.reading.Wait()
		s.machine.Finish(ctx)
	}
	return s.out.SendJSON(stream.KindStopped, stream.Status{Clock: clock, Dropped: s.machine.Status().Dropped})
}

func (s *session) inspect(ctx context.Context, request *stream.Inspect) error {
	var answer stream.Inspected
	if machine, ok := s.machine.(inspector); ok && s.opened {
		answer = machine.Inspect(ctx, request)
	} else if request.Place != (stream.Place{}) {
		answer.Error = "a pod or container can be read only where the agent runs"
	}
	return s.out.SendJSON(stream.KindInspected, answer)
}
