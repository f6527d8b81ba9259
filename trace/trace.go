package trace

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"synpath/capture"
	"synpath/capture/cluster"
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
	Args []string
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
}

// Trace captures around a command, and leaves in the folder only what is the command's. It calls analyse once the
// folder is complete, while the hosts are still hanging up.
func Trace(ctx context.Context, options *CommandOptions, analyse func() error) error {
	f, err := fleet.New(&options.Options)
	if err != nil {
		return err
	}
	f.Plan.Follow = true
	dismiss, err := janitor.OnDeath(removeUnprunedScript(f.Dir))
	if err != nil {
		return f.Abandon(err)
	}
	defer dismiss()
	t := &tracer{Fleet: f, options: options}
	t.command = stream.Command{Args: options.Args, Patience: options.Patience}
	t.command.Netns, t.command.Container = options.Netns, options.Container
	if err = t.open(); err == nil {
		err = t.Start(captureFile)
	}
	if err == nil {
		err = t.runAll(ctx)
	}
	if err != nil {
		return f.Abandon(err)
	}
	f.Finish(ctx)
	defer f.Close()
	_ = f.Save() // SaveLast tries again, when there is more room
	err = t.keepOwnFlows(ctx)
	f.HangUp()
	dismiss()
	if err := errors.Join(err, f.SaveLast()); err != nil {
		return err
	}
	return analyse()
}

// open reaches the hosts and the cluster, and chooses the host that runs the command.
func (t *tracer) open() error {
	fetch, err := t.FetchCluster()
	if err != nil {
		return err
	}
	node, err := t.findPod(fetch)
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
	if err := t.Client.Failure(); err != nil {
		return fmt.Errorf("%s, where the command is to run: %w", t.Client.Name, err)
	}
	if err := t.DropDuplicates(); err != nil {
		return err
	}
	t.Run.Command = &capture.Command{Args: t.options.Args, Host: t.Client.Name, Netns: t.options.Netns, Pod: t.options.Pod}
	t.Run.Command.Container = t.options.Container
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

// runAll runs the command as often as was asked, and then waits for answers that may still be on their way.
func (t *tracer) runAll(ctx context.Context) error {
	t.Console.Printf("capturing on %s; running %s on %s", t.Describe(), t.programName(), t.Client.Name)
	defer context.AfterFunc(t.Running, t.Client.Interrupt)()
	linger, input := handOffTime, t.options.Input
	for range t.options.Count {
		exit := t.runOnce(ctx, input)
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

func (t *tracer) programName() string { return capture.HarmlessArgs(t.options.Args)[0] }

func (t *tracer) runOnce(ctx context.Context, input io.Reader) stream.Exit {
	hint := time.AfterFunc(hintAfter, func() {
		t.Console.Printf("%s is still running: Ctrl-C ends it and gives the report", t.programName())
	})
	defer hint.Stop()
	return t.Client.RunCommand(ctx, t.command, input, t.Console)
}

// recordRun records a run, and returns how long an answer to it may still take.
func (t *tracer) recordRun(exit *stream.Exit) (linger time.Duration) {
	record := t.Run.Command
	if exit.Error != "" {
		t.Noticef(record.Host, "the command could not be run again: %s", fleet.Clip(exit.Error))
		return 0
	}
	record.Exits, record.StoppedEarly = append(record.Exits, exit.Status), record.StoppedEarly || exit.StoppedEarly
	record.Namespace = exit.Namespace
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
		if !socket.Answered && socket.Errno == "" {
			linger = max(linger, min(answerTime-time.Duration(exit.Ended-socket.Began), answerTime))
		}
	}
	return linger
}
