//go:build !linux

package launch

import (
	"context"
	"errors"
	"os"
	"syscall"
	"time"

	"synpath/capture/host"
	"synpath/capture/stream"
)

func prepare(_ context.Context, command *stream.Command) (*syscall.ProcAttr, error) {
	if command.Place != (stream.Place{}) {
		return nil, errors.New("network namespaces need Linux")
	}
	return &syscall.ProcAttr{Env: os.Environ(), Sys: &syscall.SysProcAttr{}}, nil
}

func announceNamespace(Observer) string { return "" }

func onOwnThread(f func()) { f() }

type tracer struct {
	pid       int
	delegated []string
}

func attachTracer(_ context.Context, pid int, _ Observer) (*tracer, error) {
	return &tracer{pid: pid}, errors.New("system calls are traced on Linux only")
}

func (*tracer) namespaceOf(int) string        { return "" }
func (w *tracer) wait() syscall.WaitStatus    { return waitFor(w.pid) }
func (*tracer) longestWait() time.Duration    { return 0 }
func (*tracer) sockets() []host.CommandSocket { return nil }
