package trace

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"synpath/capture"
	"synpath/capture/cluster"
	"synpath/capture/remote"
	"synpath/capture/stream"
)

const (
	// DefaultPatience covers a SYN and its resends after 1 and 3 seconds, and the 3 seconds that ARP takes to give up.
	DefaultPatience = 3500 * time.Millisecond
	// handOffTime lets a proxy open its own connection after a command that hung up at once.
	handOffTime = 10 * time.Millisecond
	// answerTime lets an answer arrive after a command that did not wait for it.
	answerTime = 1200 * time.Millisecond
	hintAfter  = 8 * time.Second
)

// CommandOptions say what to trace, and where.
type CommandOptions struct {
	Options
	Args []string
	// From names one of the hosts, or is a further one. Without it and Pod, the command runs on this machine.
	From       string
	Netns, Pod string
	Count      int
	// Patience is how long a command that never connected may wait. 0 means for ever.
	Patience time.Duration
	// Input, if it is not nil, is the standard input of the command's first run.
	Input io.Reader
}

// tracer is a fleet with a command.
type tracer struct {
	*fleet
	options *CommandOptions
	command stream.Command
	// blind are the runs whose sockets could not be learnt.
	blind []stream.Exit
}

// Trace captures around a command, and leaves in the folder only what is the command's. It calls analyse once the
// folder is complete, while the hosts are still hanging up.
func Trace(ctx context.Context, options *CommandOptions, analyse func() error) error {
	f, err := newFleet(&options.Options)
	if err != nil {
		return err
	}
	f.plan.Follow = true
	t := &tracer{fleet: f, options: options, command: stream.Command{Args: options.Args, Netns: options.Netns, Patience: options.Patience}}
	if err = t.open(); err == nil {
		err = t.start(captureFile)
	}
	if err == nil {
		err = t.runAll(ctx)
	}
	if err != nil {
		return f.abandon(err)
	}
	f.finish(ctx)
	defer f.closing.Wait()
	_ = f.save() // saveLast tries again, when there is more room
	if err := errors.Join(t.keepOwn(context.WithoutCancel(ctx)), f.saveLast()); err != nil {
		return err
	}
	return analyse()
}

func (t *tracer) open() error {
	reading, err := t.readCluster()
	if err != nil {
		return err
	}
	node, err := t.findPod(reading)
	runner := 0
	if err == nil {
		runner, err = t.chooseRunner(node)
	}
	if err == nil {
		err = t.connect(runner)
	}
	if err = errors.Join(err, t.saveCluster(reading)); err != nil {
		return err
	}
	t.findNodeByAddress(node)
	if err := t.runner.failure(); err != nil {
		return fmt.Errorf("%s, where the command is to run: %w", t.runner.name, err)
	}
	if err := t.sortOut(); err != nil {
		return err
	}
	t.run.Command = &capture.Command{Args: t.options.Args, Host: t.runner.name, Netns: t.options.Netns, Pod: t.options.Pod}
	return nil
}

// chooseRunner returns the index of the target that runs the command, which it adds if need be.
func (t *tracer) chooseRunner(node *cluster.Node) (int, error) {
	if t.options.From == "" && node != nil {
		err := t.addNodes(*node)
		return t.targetOfNode(node), err
	}
	runner := remote.Local()
	runner.Optional = len(t.targets) > 0
	if t.options.From != "" {
		var err error
		if runner, err = remote.ParseTarget(t.options.From); err != nil {
			return 0, fmt.Errorf("--from: %w", err)
		}
	}
	named := slices.IndexFunc(t.targets, func(target remote.Target) bool { return strings.EqualFold(target.Name, runner.Name) })
	switch same := slices.IndexFunc(t.targets, func(target remote.Target) bool { return target.Address == runner.Address }); {
	case named >= 0 && t.options.From == runner.Name:
		return named, nil
	case same >= 0:
		return same, nil
	case named >= 0 && runner.Address != "": // the same host as another user
		t.targets[named] = runner
		return named, nil
	case named >= 0:
		runner.Name += "-local"
	}
	t.targets = append(t.targets, runner)
	return len(t.targets) - 1, nil
}

func (t *tracer) runAll(ctx context.Context) error {
	t.Console.Printf("capturing on %s; running %s on %s", t.describe(), t.options.Args[0], t.runner.name)
	t.runner.output.Store(t.Console)
	t.command.LoginPID, t.command.User = t.runner.conn.LoginPID, t.runner.conn.User
	if t.command.Input = t.options.Input != nil; t.command.Input {
		go t.feed()
	}
	defer context.AfterFunc(t.running, func() { _ = t.runner.out.Send(stream.KindInterrupt) })()
	linger, record := handOffTime, t.run.Command
	for range t.options.Count {
		exit := t.runOnce(ctx)
		if exit.Error != "" && len(record.Exits) == 0 {
			return fmt.Errorf("%s: %s", t.runner.name, clip(exit.Error))
		}
		linger = max(handOffTime, t.note(&exit))
		if t.command.Input = false; exit.Error != "" || t.running.Err() != nil || t.runner.failure() != nil {
			break
		}
	}
	t.Console.showStatus("")
	select {
	case <-time.After(linger):
	case <-t.running.Done():
	}
	return nil
}

func (t *tracer) runOnce(ctx context.Context) (exit stream.Exit) {
	hint := time.AfterFunc(hintAfter, func() {
		t.Console.Printf("%s is still running: Ctrl-C ends it and gives the report", t.options.Args[0])
	})
	defer hint.Stop()
	began := time.Now().UnixNano() + t.runner.summary().ClockOffset
	if !t.runner.ask(ctx, stream.KindRun, t.command, stream.KindExited, &exit) {
		const hungUp = 128 + 1
		return stream.Exit{Status: hungUp, Began: began, Blind: "the host was lost while the command ran"}
	}
	return exit
}

// note records a run, and returns how long an answer to it may still take.
func (t *tracer) note(exit *stream.Exit) (linger time.Duration) {
	record := t.run.Command
	if exit.Error != "" {
		t.noticef(record.Host, "the command could not be run again: %s", clip(exit.Error))
		return 0
	}
	record.Exits, record.StoppedEarly = append(record.Exits, exit.Status), record.StoppedEarly || exit.StoppedEarly
	if exit.Blind != "" {
		t.blind = append(t.blind, *exit)
		t.noticef(record.Host, "the command's sockets are unknown (%s), so other programs' connections from that moment may be among its own", clip(exit.Blind))
	}
	if len(exit.Sockets) >= stream.MaxSockets {
		t.noticef(record.Host, "only the command's first %d connections are followed", stream.MaxSockets)
	}
	for _, socket := range exit.Sockets {
		if socket.Remote.IsValid() && socket.Local.IsValid() {
			record.Sockets = append(record.Sockets, socket)
		}
		if !socket.Answered && socket.Errno == "" {
			linger = max(linger, min(answerTime-time.Duration(exit.Ended-socket.Began), answerTime))
		}
	}
	return linger
}

// feed sends the command its standard input.
func (t *tracer) feed() {
	defer func() { _ = t.runner.out.Send(stream.KindInput) }()
	chunk := make([]byte, stream.ChunkLen)
	for {
		size, err := t.options.Input.Read(chunk)
		if size > 0 && !t.runner.sendInput(chunk[:size]) || err != nil {
			return
		}
	}
}
