//go:build !linux

package launch

import (
	"errors"
	"os"
	"syscall"
	"time"

	"synpath/capture/host"
	"synpath/capture/stream"
)

func prepare(command *stream.Command) (*syscall.ProcAttr, error) {
	if command.Netns != "" || command.Pod != nil {
		return nil, errors.New("network namespaces need Linux")
	}
	return &syscall.ProcAttr{Env: os.Environ(), Sys: &syscall.SysProcAttr{}}, nil
}

func onMainThread() bool { return false }

type tracer struct{ pid int }

func attachTracer(pid int, _ func(host.CommandSocket)) (*tracer, error) {
	return &tracer{pid}, errors.New("system calls are traced on Linux only")
}

func (w *tracer) wait() syscall.WaitStatus    { return waitFor(w.pid) }
func (*tracer) longestWait() time.Duration    { return 0 }
func (*tracer) sockets() []host.CommandSocket { return nil }
