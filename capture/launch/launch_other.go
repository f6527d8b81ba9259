//go:build !linux

package launch

import (
	"errors"
	"os"
	"strconv"
	"syscall"
	"time"

	"synpath/capture"
	"synpath/capture/stream"
)

func prepare(command *stream.Command) (*syscall.ProcAttr, error) {
	if command.Netns != "" || command.Pod != nil {
		return nil, errors.New("network namespaces need Linux")
	}
	attributes := &syscall.ProcAttr{Env: os.Environ(), Sys: &syscall.SysProcAttr{}}
	uid, noUID := strconv.ParseUint(os.Getenv("SUDO_UID"), 10, 32)
	gid, noGID := strconv.ParseUint(os.Getenv("SUDO_GID"), 10, 32)
	if os.Geteuid() == 0 && noUID == nil && noGID == nil {
		attributes.Sys.Credential = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	}
	return attributes, nil
}

func onMainThread() bool { return false }

type watcher struct{ pid int }

func watch(pid int) (*watcher, error) {
	return &watcher{pid}, errors.New("system calls are traced on Linux only")
}

func (w *watcher) wait() syscall.WaitStatus { return waitFor(w.pid) }
func (*watcher) waited() time.Duration      { return 0 }
func (*watcher) sockets() []capture.Socket  { return nil }
