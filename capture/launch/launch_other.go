//go:build !linux

package launch

import (
	"errors"
	"os"
	"syscall"
	"time"

	"synpath/capture"
	"synpath/capture/stream"
)

func prepare(command *stream.Command) (*syscall.ProcAttr, error) {
	if command.Netns != "" || command.Pod != nil {
		return nil, errors.New("network namespaces need Linux")
	}
	return &syscall.ProcAttr{Env: os.Environ(), Sys: &syscall.SysProcAttr{}}, nil
}

func onMainThread() bool { return false }

type watcher struct{ pid int }

func watch(pid int, _ func(capture.Socket)) (*watcher, error) {
	return &watcher{pid}, errors.New("system calls are traced on Linux only")
}

func (w *watcher) wait() syscall.WaitStatus { return waitFor(w.pid) }
func (*watcher) waited() time.Duration      { return 0 }
func (*watcher) sockets() []capture.Socket  { return nil }
