package agent

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"

	"synpath/capture/probe"
)

// The ways to start the agent.
const (
	// ModeCheck does nothing, which shows that the program can run on the host.
	ModeCheck = "check"
	ModeServe = "serve"
	// ModeServeOnce first removes the program and the folder that it was uploaded to.
	ModeServeOnce = "serve-once"
	// ModeServeNode does the same in a pod, and then moves to the node's file system.
	ModeServeNode = "serve-node"
)

// FileName is the name of an uploaded agent.
const FileName = "synpath-agent"

// Main is the agent's whole program. It returns the exit status.
func Main(args []string) int {
	if slices.Equal(args, []string{probe.Mode}) {
		return probe.Main()
	}
	if err := run(args); err != nil && !errors.Is(err, io.EOF) {
		fmt.Fprintf(os.Stderr, "%s: %v\n", FileName, err)
		return 1
	}
	return 0
}

func run(args []string) error {
	switch {
	case len(args) != 1 || !slices.Contains([]string{ModeCheck, ModeServe, ModeServeOnce, ModeServeNode}, args[0]):
		return errors.New("synpath starts this program on each host; run `synpath capture` or `synpath trace`")
	case args[0] == ModeCheck:
		return nil
	case args[0] != ModeServe && filepath.Base(os.Args[0]) == FileName:
		if err := errors.Join(os.Remove(os.Args[0]), os.Remove(filepath.Dir(os.Args[0]))); err != nil {
			return err
		}
	}
	if args[0] == ModeServeNode {
		return restartOnNode(append(slices.Clone(os.Args[:len(os.Args)-1]), ModeServe))
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGHUP, syscall.SIGINT, syscall.SIGTERM, syscall.SIGPIPE)
	defer stop()
	return Serve(ctx, func() Machine { return newLocalMachine() }, os.Stdin, output())
}
