// Package launch runs a traced command as the login user, and learns the sockets that it opens.
package launch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"synpath/capture/host"
	"synpath/capture/stream"
)

const (
	// hold is a script that waits until the tracer is attached, and then runs the command.
	// The shell also looks it up in the user's own PATH.
	hold = `read -r go <&3 && exec "$@" 3<&-`
	// interruptGrace is how long an interrupted command has to print its summary, as ping does.
	interruptGrace = 300 * time.Millisecond
	checkInterval  = 50 * time.Millisecond
)

// Observer is told what a command does, while the command waits.
type Observer interface {
	// Bound gets each socket as soon as its local end is known, and perhaps again.
	Bound(host.CommandSocket)
	// Entered gets a process or thread in another network namespace than the host's own, before the command sends
	// anything there.
	Entered(pid int)
}

// Run runs the command to its end. Cancelling ctx interrupts it. No process of its own outlives it.
func Run(ctx context.Context, command *stream.Command, input *os.File, output io.Writer, observer Observer) (exit stream.Exit) {
	onOwnThread(func() {
		if err := run(ctx, command, input, output, observer, &exit); err != nil {
			exit.Error = err.Error()
		}
	})
	if exit.Namespace == "" && command.Place != (stream.Place{}) {
		exit.Namespace = host.OwnNamespace
	}
	return exit
}

func run(
	ctx context.Context, command *stream.Command, input *os.File, output io.Writer, observer Observer, exit *stream.Exit,
) error {
	attributes, err := prepare(ctx, command)
	if err != nil {
		return err
	}
	actAs(command.User, attributes)
	if command.Probe && !isProgram(command.Args[0], attributes.Env) {
		*exit, err = runProbe(ctx, command, attributes.Sys.Credential, output, observer)
		return err
	}
	c, err := start(command.Args, attributes, input)
	if err != nil {
		return fmt.Errorf("start the command: %w", err)
	}
	copied := make(chan struct{})
	go func() {
		defer close(copied)
		_, _ = io.Copy(output, c.output) // a broken link ends the command through ctx
	}()
	traced, err := attachTracer(ctx, c.pid, observer)
	if err != nil {
		exit.Blind = err.Error()
	}
	exit.Namespace = traced.namespaceOf(c.pid)
	exit.Began = time.Now().UnixNano()
	_, _ = c.hold.WriteString("\n") // if the shell is gone, its status says so

	ended, stoppedEarly := make(chan struct{}), make(chan bool, 1)
	go func() { stoppedEarly <- supervise(ctx, c.pid, traced, command.Patience, ended) }()
	status := traced.wait()
	close(ended)
	exit.Ended, exit.Status = time.Now().UnixNano(), status.ExitStatus()
	exit.StoppedEarly, exit.Sockets = <-stoppedEarly, traced.sockets()
	exit.Delegated = traced.delegated
	if status.Signaled() {
		exit.Status = 128 + int(status.Signal())
	}
	signalGroup(c.pid, syscall.SIGKILL)
	select {
	case <-copied:
	case <-time.After(stream.Silence): // an untraced process left the group, and holds the pipe
	}
	return errors.Join(c.output.Close(), c.hold.Close())
}

// actAs makes the command run as the user, unless it would do so already.
func actAs(user *stream.User, attributes *syscall.ProcAttr) {
	if user == nil || int(user.UID) == os.Geteuid() || attributes.Sys.Credential != nil {
		return
	}
	groups := user.Groups
	if runtime.GOOS == "darwin" {
		const maxGroups = 16
		groups = groups[:min(len(groups), maxGroups)]
	}
	attributes.Sys.Credential = &syscall.Credential{Uid: user.UID, Gid: user.GID, Groups: groups}
	for name, value := range user.Env {
		others := slices.DeleteFunc(attributes.Env, func(entry string) bool { return strings.HasPrefix(entry, name+"=") })
		attributes.Env = append(others, name+"="+value)
	}
}

type child struct {
	pid          int
	output, hold *os.File
}

func start(args []string, attributes *syscall.ProcAttr, input *os.File) (c child, err error) {
	var childOutput, childHold *os.File
	if c.output, childOutput, err = os.Pipe(); err != nil {
		return c, err
	}
	defer childOutput.Close()
	if childHold, c.hold, err = os.Pipe(); err != nil {
		return c, err
	}
	defer childHold.Close()
	attributes.Sys.Setsid = true
	attributes.Files = []uintptr{input.Fd(), childOutput.Fd(), childOutput.Fd(), childHold.Fd()}
	c.pid, err = syscall.ForkExec("/bin/sh", append([]string{"sh", "-c", hold, "sh"}, args...), attributes)
	return c, err
}

// supervise ends the command when ctx is cancelled, or when it has waited too long for an answer. It reports the second case.
func supervise(ctx context.Context, pid int, w *tracer, patience time.Duration, ended <-chan struct{}) (timedOut bool) {
	ticker := time.NewTicker(checkInterval)
	defer ticker.Stop()
	for !timedOut && ctx.Err() == nil {
		select {
		case <-ended:
			return false
		case <-ctx.Done():
		case <-ticker.C:
			timedOut = w.longestWait() > patience && patience > 0
		}
	}
	signalGroup(pid, syscall.SIGINT)
	select {
	case <-ended:
	case <-time.After(interruptGrace):
		signalGroup(pid, syscall.SIGKILL)
	}
	return timedOut
}

func signalGroup(pid int, signal syscall.Signal) {
	_ = syscall.Kill(-pid, signal) // it may have ended already
}

// waitFor waits for an untraced child.
func waitFor(pid int) (status syscall.WaitStatus) {
	for {
		if _, err := syscall.Wait4(pid, &status, 0, nil); !errors.Is(err, syscall.EINTR) {
			return status
		}
	}
}
