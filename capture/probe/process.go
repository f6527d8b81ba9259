package probe

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"syscall"
	"time"

	"synpath/capture/host"
	"synpath/capture/stream"
)

// Mode is the agent's argument that makes it a probe. A probe is a process of its own, because a Go program cannot move all
// of its threads into a pod's namespaces.
const Mode = "probe"

// request is the probe's standard input. It is not on the command line, where other users could read a URL.
type request struct {
	Target   string
	Patience time.Duration
	User     *syscall.Credential
}

// socketUpdate is a line of the probe's standard output.
type socketUpdate struct {
	Number int
	Socket host.CommandSocket
}

// The exit statuses of a probe that failed.
const (
	statusFailed   = 1
	statusNoAnswer = 2
	// statusInterrupted is what a shell gives for Ctrl-C.
	statusInterrupted = 130
)

// Run starts a probe in the namespaces of the calling thread, and waits for it. It connects as the user, unless that is nil.
// Cancelling ctx ends it. Each socket is given to bound once it has sent.
func Run(
	ctx context.Context, command *stream.Command, user *syscall.Credential, output io.Writer, bound func(host.CommandSocket),
) (exit stream.Exit, err error) {
	self := "/proc/self/exe" // an uploaded agent has deleted its file
	if runtime.GOOS != "linux" {
		self, _ = os.Executable()
	}
	cmd := exec.CommandContext(ctx, self, append(slices.Clone(os.Args[1:len(os.Args)-1]), Mode)...)
	cmd.Stderr = output
	input, inputErr := cmd.StdinPipe()
	updates, err := cmd.StdoutPipe()
	exit.Probed, exit.Began = true, time.Now().UnixNano()
	if err = cmp.Or(inputErr, err, cmd.Start()); err != nil {
		return exit, fmt.Errorf("start the probe: %w", err)
	}
	_ = json.NewEncoder(input).Encode(request{command.Args[0], command.Patience, user}) // if it is gone, its status says so
	indexes := map[int]int{}
	for lines := json.NewDecoder(updates); ; {
		var update socketUpdate
		if lines.Decode(&update) != nil {
			break
		}
		if at, known := indexes[update.Number]; known {
			exit.Sockets[at] = update.Socket
			continue
		}
		indexes[update.Number], exit.Sockets = len(exit.Sockets), append(exit.Sockets, update.Socket)
		bound(update.Socket)
	}
	_ = cmd.Wait() // the status is read below
	exit.Ended, exit.Status = time.Now().UnixNano(), cmd.ProcessState.ExitCode()
	if exit.StoppedEarly = exit.Status == statusNoAnswer; exit.Status < 0 {
		exit.Status = statusInterrupted
	}
	return exit, nil
}

// Main is the probe's process. It returns the exit status.
func Main() int {
	err := serve(os.Stdin, os.Stdout, os.Stderr)
	if err == nil {
		return 0
	}
	fmt.Fprintln(os.Stderr, err)
	if errors.Is(err, ErrNoAnswer) {
		return statusNoAnswer
	}
	return statusFailed
}

func serve(in io.Reader, updates, output io.Writer) error {
	var r request
	if err := json.NewDecoder(in).Decode(&r); err != nil {
		return err
	}
	go func() { // the input ends only when the agent does
		_, _ = io.Copy(io.Discard, in)
		os.Exit(statusInterrupted)
	}()
	target, err := Parse(r.Target)
	if err == nil && r.User != nil && target.Kind != Ping {
		err = become(r.User)
	}
	if err != nil {
		return err
	}
	lines := json.NewEncoder(updates)
	report := func(number int, socket host.CommandSocket) { _ = lines.Encode(socketUpdate{number, socket}) }
	return (&Probe{Target: target, Patience: r.Patience, Output: output, Report: report}).Run()
}

// become gives up root, so that rules and routes that test the owner treat the probe like the user's other programs.
func become(user *syscall.Credential) error {
	groups := make([]int, len(user.Groups))
	for i, group := range user.Groups {
		groups[i] = int(group)
	}
	return cmp.Or(syscall.Setgroups(groups), syscall.Setgid(int(user.Gid)), syscall.Setuid(int(user.Uid)))
}
