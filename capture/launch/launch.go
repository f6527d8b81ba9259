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
	"sync"
	"syscall"
	"time"

	"synpath/capture"
	"synpath/capture/stream"
)

const (
	// gate holds the command back until its tracer is attached. The shell also looks it up in the user's own PATH.
	gate = `read -r go <&3 && exec "$@" 3<&-`
	// grace is how long an interrupted command has to sum up, as ping does.
	grace         = 300 * time.Millisecond
	checkInterval = 50 * time.Millisecond
)

// Run runs the command to its end. Cancelling ctx interrupts it. No process of its own outlives it. Each socket is
// given to bound as soon as its local end is known, and perhaps again.
func Run(ctx context.Context, command *stream.Command, input *os.File, output io.Writer, bound func(capture.Socket)) stream.Exit {
	done := make(chan stream.Exit)
	go onSpareThread(func() {
		exit, err := run(ctx, command, input, output, bound)
		if err != nil {
			exit.Error = err.Error()
		}
		done <- exit
	})
	return <-done
}

// onSpareThread gives f a thread that ends with it, since a tracer is a thread, and so is what enters a namespace. The
// main thread will not do: it never ends, and /proc/net shows its namespace to the whole process.
func onSpareThread(f func()) {
	runtime.LockOSThread()
	if !onMainThread() {
		f()
		return
	}
	defer runtime.UnlockOSThread()
	var other sync.WaitGroup
	other.Go(func() { onSpareThread(f) })
	other.Wait()
}

func run(ctx context.Context, command *stream.Command, input *os.File, output io.Writer, bound func(capture.Socket)) (exit stream.Exit, err error) {
	attributes, err := prepare(command)
	if err != nil {
		return exit, err
	}
	actAs(command.User, attributes)
	c, err := start(command.Args, attributes, input)
	if err != nil {
		return exit, fmt.Errorf("start the command: %w", err)
	}
	copied := make(chan struct{})
	go func() {
		defer close(copied)
		_, _ = io.Copy(output, c.output) // a broken link ends the command through ctx
	}()
	watcher, err := watch(c.pid, bound)
	if err != nil {
		exit.Blind = err.Error()
	}
	exit.Began = time.Now().UnixNano()
	_, _ = c.gate.WriteString("\n") // if the shell is gone, its status says so

	ended, stoppedEarly := make(chan struct{}), make(chan bool, 1)
	go func() { stoppedEarly <- supervise(ctx, c.pid, watcher, command.Patience, ended) }()
	status := watcher.wait()
	close(ended)
	exit.Ended, exit.Status, exit.StoppedEarly, exit.Sockets = time.Now().UnixNano(), status.ExitStatus(), <-stoppedEarly, watcher.sockets()
	if status.Signaled() {
		exit.Status = 128 + int(status.Signal())
	}
	signalGroup(c.pid, syscall.SIGKILL)
	select {
	case <-copied:
	case <-time.After(stream.Silence): // an untraced process left the group, and holds the pipe
	}
	return exit, errors.Join(c.output.Close(), c.gate.Close())
}

// actAs gives the command to the user, unless it is the user's already.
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
	output, gate *os.File
}

func start(args []string, attributes *syscall.ProcAttr, input *os.File) (c child, err error) {
	var childOutput, childGate *os.File
	if c.output, childOutput, err = os.Pipe(); err != nil {
		return c, err
	}
	defer childOutput.Close()
	if childGate, c.gate, err = os.Pipe(); err != nil {
		return c, err
	}
	defer childGate.Close()
	attributes.Sys.Setsid = true
	attributes.Files = []uintptr{input.Fd(), childOutput.Fd(), childOutput.Fd(), childGate.Fd()}
	c.pid, err = syscall.ForkExec("/bin/sh", append([]string{"sh", "-c", gate, "sh"}, args...), attributes)
	return c, err
}

// supervise ends the command when ctx is cancelled, or when it has waited in vain. It reports the second case.
func supervise(ctx context.Context, pid int, w *watcher, patience time.Duration, ended <-chan struct{}) (inVain bool) {
	ticker := time.NewTicker(checkInterval)
	defer ticker.Stop()
	for !inVain && ctx.Err() == nil {
		select {
		case <-ended:
			return false
		case <-ctx.Done():
		case <-ticker.C:
			inVain = w.waited() > patience && patience > 0
		}
	}
	signalGroup(pid, syscall.SIGINT)
	select {
	case <-ended:
	case <-time.After(grace):
		signalGroup(pid, syscall.SIGKILL)
	}
	return inVain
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
