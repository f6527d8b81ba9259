package trace

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"time"

	"synpath/capture"
	"synpath/capture/cluster"
	"synpath/capture/probe"
	"synpath/capture/remote"
	"synpath/capture/stream"
	"synpath/internal/janitor"
	"synpath/trace/fleet"
)

const (
	// DefaultPatience covers a SYN and its resends after 1 and 3 seconds, and the 3 seconds that ARP takes to give up.
	DefaultPatience = 3500 * time.Millisecond
	// handOffTime lets a proxy open its own connection after a command that hung up at once.
	handOffTime = 10 * time.Millisecond
	// answerTime lets an answer arrive after a command that did not wait for it.
	answerTime = 1200 * time.Millisecond
	// hintAfter is when a user starts to wonder whether synpath hangs.
	hintAfter = 8 * time.Second
)

// CommandOptions say what to trace, and where.
type CommandOptions struct {
	fleet.Options
	// Args are a command, or one target for synpath's own probe.
	Args []string
	// Discover adds the hosts that the evidence points at.
	Discover bool
	// From names one of the hosts, or is a further one. Without it and Pod, the command runs on this machine.
	From                  string
	Netns, Pod, Container string
	Count                 int
	// Patience is how long a command that never connected may wait. 0 means for ever.
	Patience time.Duration
	// Input, if it is not nil, is the standard input of the command's first run.
	Input io.Reader
}

// tracer is a fleet with a command.
type tracer struct {
	*fleet.Fleet
	options *CommandOptions
	command stream.Command
	// untraced are the runs whose sockets could not be learnt.
	untraced []stream.Exit
	// delegated are the runs that had a daemon start a program in a container.
	delegated []stream.Exit
	execPod   *execPod
	directory func() *remote.Directory
	rounds    int
	// stoppedOnDrop means that the last run was ended because a firewall dropped its handshake.
	stoppedOnDrop bool
}

// Trace captures around a command, and leaves in the folder only what is the command's. It calls analyse once the
// folder is complete, while the hosts are still hanging up.
func Trace(ctx context.Context, options *CommandOptions, analyse func() error) error {
	if err := checkDiscover(options); err != nil {
		return err
	}
	f, err := fleet.New(&options.Options)
	if err != nil {
		return err
	}
	f.Plan.Follow = true
	_, notTarget := probe.Parse(options.Args[0])
	f.Plan.ReportDrops = notTarget == nil || options.Discover
	dismiss, err := janitor.OnDeath(removeUnprunedScript(f.Dir))
	if err != nil {
		return f.Abandon(err)
	}
	defer dismiss()
	t := &tracer{Fleet: f, options: options}
	t.directory = sync.OnceValue(func() *remote.Directory { return newDirectory(f.Inventory) })
	t.command.Netns, t.command.Container = options.Netns, options.Container
	if err := t.open(); err != nil {
		return f.Abandon(err)
	}
	err = t.runRounds(ctx)
	if _, keepsFolder := errors.AsType[savedError](err); err != nil && !keepsFolder {
		return f.Abandon(err)
	}
	defer f.Close()
	f.HangUp()
	dismiss()
	if err != nil {
		return err
	}
	return analyse()
}

// savedError is an error after which the folder is still worth keeping.
type savedError struct{ error }

// round is one capture around a command or a probe.
type round struct {
	args     []string
	count    int
	patience time.Duration
	input    io.Reader
	// stopOnDrop ends a probe as soon as a firewall has dropped its handshake.
	stopOnDrop bool
}

func (r *round) isProbe() bool {
	_, err := probe.Parse(r.args[0])
	return err == nil && len(r.args) == 1
}

// capture runs a round, and leaves only that round's own flows in the folder.
func (t *tracer) capture(ctx context.Context, r *round) error {
	if t.rounds++; t.rounds > 1 {
		if err := t.NextRound(); err != nil {
			return err
		}
	}
	if err := t.clientFailure(); err != nil {
		return err
	}
	t.untraced, t.delegated = nil, nil
	t.command.Args, t.command.Probe, t.command.Patience = r.args, r.isProbe(), r.patience
	t.Run.Command = &capture.Command{Args: r.args, Host: t.Client.Name}
	t.Run.Command.Netns, t.Run.Command.Pod, t.Run.Command.Container = t.options.Netns, t.options.Pod, t.options.Container
	if err := t.Start(captureFile); err != nil {
		return err
	}
	if err := t.runAll(ctx, r); err != nil {
		return err
	}
	t.Finish(ctx)
	_ = t.Save() // SaveLast tries again, when there is more room
	if err := errors.Join(t.keepOwnFlows(ctx), t.SaveLast()); err != nil {
		return savedError{err}
	}
	return nil
}

func (t *tracer) clientFailure() error {
	if err := t.Client.Failure(); err != nil {
		return fmt.Errorf("%s, where the command is to run: %w", t.Client.Name, err)
	}
	return nil
}

// open reaches the hosts and the cluster, and chooses the host that runs the command.
func (t *tracer) open() error {
	fetch, err := t.FetchCluster()
	if err != nil {
		return err
	}
	node, err := t.findPod(fetch)
	if err == nil {
		err = t.addClientNode(fetch)
	}
	if err == nil {
		t.Client, err = t.chooseClient(node)
	}
	if err == nil {
		err = t.Connect()
	}
	if err = errors.Join(err, t.SaveCluster(fetch)); err != nil {
		return err
	}
	t.findNodeByAddress(node)
	if err := t.clientFailure(); err != nil {
		return err
	}
	if err := t.DropDuplicates(); err != nil {
		return err
	}
	return t.watchExecPod(fetch)
}

// chooseClient returns the host that runs the command, and adds it if it is new. The node is that of --pod, or nil.
func (t *tracer) chooseClient(node *cluster.Node) (*fleet.Host, error) {
	if t.options.From == "" && node != nil {
		err := t.AddNodes(*node)
		return t.HostOfNode(node), err
	}
	client := remote.Local()
	client.Optional = len(t.Hosts) > 0
	if t.options.From != "" {
		var err error
		if client, err = remote.ParseTarget(t.options.From); err != nil {
			return nil, fmt.Errorf("--from: %w", err)
		}
	}
	sameName := t.Find(func(h *fleet.Host) bool { return strings.EqualFold(h.Name, client.Name) })
	sameAddress := t.Find(func(h *fleet.Host) bool { return h.Target.Address == client.Address })
	switch {
	case sameName != nil && t.options.From == client.Name:
		return sameName, nil
	case sameAddress != nil:
		return sameAddress, nil
	case sameName != nil && client.Address != "": // the same host as another user
		sameName.Target.Address = client.Address
		return sameName, nil
	case sameName != nil:
		client.Name += "-local"
	}
	return t.Add(client), nil
}

// runAll runs the command as often as the round says, and then waits for answers that may still be on their way.
func (t *tracer) runAll(ctx context.Context, r *round) error {
	verb := "running"
	if t.command.Probe {
		verb = "probing"
	}
	t.Console.Printf("capturing on %s; %s %s from %s", t.Describe(), verb, t.programName(), t.Client.Name)
	defer context.AfterFunc(t.Running, t.Client.Interrupt)()
	linger, input := handOffTime, r.input
	for range r.count {
		exit := t.runOnce(ctx, input, r.stopOnDrop)
		if exit.Error != "" && len(t.Run.Command.Exits) == 0 {
			return fmt.Errorf("%s: %s", t.Client.Name, fleet.Clip(exit.Error))
		}
		linger, input = max(handOffTime, t.recordRun(&exit)), nil
		t.Run.Command.Interrupted = t.Running.Err() != nil && exit.Status != 0 && !exit.StoppedEarly
		if exit.Error != "" || t.Running.Err() != nil || t.Client.Failure() != nil {
			break
		}
	}
	t.Console.ShowStatus("")
	select {
	case <-time.After(linger):
	case <-ctx.Done():
	}
	return nil
}

func (t *tracer) programName() string { return capture.HarmlessArgs(t.command.Args)[0] }

func (t *tracer) runOnce(ctx context.Context, input io.Reader, stopOnDrop bool) stream.Exit {
	hint := time.AfterFunc(hintAfter, func() {
		t.Console.Printf("%s is still running: Ctrl-C ends it and gives the report", t.programName())
	})
	defer hint.Stop()
	wasDropped := func() bool { return false }
	if stopOnDrop {
		wasDropped = t.StopOnDrop()
	}
	exit := t.Client.RunCommand(ctx, t.command, input, t.Console)
	t.stoppedOnDrop = wasDropped() && exit.Status != 0
	exit.StoppedEarly = exit.StoppedEarly || t.stoppedOnDrop
	return exit
}

// recordRun records a run, and returns how long an answer to it may still take.
func (t *tracer) recordRun(exit *stream.Exit) (linger time.Duration) {
	record := t.Run.Command
	if exit.Error != "" {
		t.Noticef(record.Host, "the command could not be run again: %s", fleet.Clip(exit.Error))
		return 0
	}
	record.Exits, record.StoppedEarly = append(record.Exits, exit.Status), record.StoppedEarly || exit.StoppedEarly
	record.Namespace, record.Probe = exit.Namespace, exit.Probed
	if len(exit.Delegated) > 0 {
		t.delegated = append(t.delegated, *exit)
	}
	if exit.Blind != "" {
		t.untraced = append(t.untraced, *exit)
		t.Noticef(record.Host, "the command's sockets are unknown (%s), "+
			"so other programs' connections from that moment may be among its own", fleet.Clip(exit.Blind))
	}
	if len(exit.Sockets) >= stream.MaxSockets {
		t.Noticef(record.Host, "only the command's first %d connections are followed", stream.MaxSockets)
	}
	for _, socket := range exit.Sockets {
		if socket.Remote.IsValid() && socket.Local.IsValid() {
			record.Sockets = append(record.Sockets, socket)
		}
		if !socket.Answered && socket.Errno == "" && !t.stoppedOnDrop {
			linger = max(linger, min(answerTime-time.Duration(exit.Ended-socket.Began), answerTime))
		}
	}
	return linger
}
