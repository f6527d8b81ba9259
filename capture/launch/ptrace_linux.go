package launch

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// tracer follows the system calls of a process and of all its threads and children. It uses nothing newer than
// Linux 3.8. All but its socketLog belongs to the thread that called attachTracer.
type tracer struct {
	ctx     context.Context
	pid     int
	threads map[int]*thread // nil if the process could not be traced
	// delegated is for stream.Exit.Delegated.
	delegated []string
	socketLog
}

type thread struct {
	id     int
	inCall bool
	call   call
}

// attachTracer seizes a process that has not yet run the command. Since root seizes it, setuid programs such as ping keep
// their rights, which they would lose had the process asked to be traced.
func attachTracer(ctx context.Context, pid int, observer Observer) (*tracer, error) {
	const options = unix.PTRACE_O_TRACESYSGOOD | unix.PTRACE_O_TRACECLONE | unix.PTRACE_O_TRACEFORK |
		unix.PTRACE_O_TRACEVFORK | unix.PTRACE_O_TRACEEXEC | unix.PTRACE_O_EXITKILL
	w := &tracer{ctx: ctx, pid: pid, socketLog: socketLog{observer: observer}}
	if _, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_SEIZE, uintptr(pid), 0, options, 0, 0); errno != 0 {
		return w, fmt.Errorf("ptrace: %w", errno)
	}
	w.threads = map[int]*thread{}
	return w, unix.PtraceInterrupt(pid)
}

// wait returns the status of the first process, once it has ended and the others have been killed.
func (w *tracer) wait() (result syscall.WaitStatus) {
	if w.threads == nil {
		return waitFor(w.pid)
	}
	for ended := false; !ended || len(w.threads) > 0; {
		var status syscall.WaitStatus
		id, err := syscall.Wait4(-1, &status, unix.WALL|unix.WNOTHREAD, nil)
		switch {
		case errors.Is(err, syscall.EINTR):
		case err != nil:
			return result
		case status.Stopped() && ended:
			_ = unix.Kill(id, unix.SIGKILL)
		case status.Stopped():
			w.resume(id, status)
		default:
			delete(w.threads, id)
			if id == w.pid {
				result, ended = status, true
				for other := range w.threads {
					_ = unix.Kill(other, unix.SIGKILL)
				}
			}
		}
	}
	return result
}

func (w *tracer) resume(id int, status syscall.WaitStatus) {
	const syscallStop = syscall.SIGTRAP | 0x80
	t := w.threads[id]
	if t == nil {
		t = &thread{id: id}
		w.threads[id] = t
	}
	var deliver syscall.Signal
	switch event := int(status >> 16); {
	case status.StopSignal() == syscallStop:
		w.atSyscall(t)
	case event == unix.PTRACE_EVENT_EXEC: // the thread that called it has taken over the leader's id
		if former, err := unix.PtraceGetEventMsg(id); err == nil && int(former) != id {
			delete(w.threads, int(former))
		}
		t.inCall, t.call = true, call{}
		w.noteExec(id)
	case event == unix.PTRACE_EVENT_STOP && status.StopSignal() != syscall.SIGTRAP:
		// A signal such as SIGSTOP has stopped the process. PTRACE_LISTEN leaves it stopped until SIGCONT.
		_, _, _ = unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_LISTEN, uintptr(id), 0, 0, 0, 0)
		return
	case event == 0:
		deliver = status.StopSignal()
	}
	_ = unix.PtraceSyscall(id, int(deliver)) // it may have been killed meanwhile
}

func (w *tracer) atSyscall(t *thread) {
	if t.inCall = !t.inCall; t.inCall {
		if t.call = callOf(t.id, registers(t.id)); t.call.kind != unwatched {
			w.entered(&t.call)
		}
	} else if t.call.socket != nil {
		w.returned(&t.call, t.call.abi.result(registers(t.id)))
	}
}

func registers(id int) []byte {
	const generalRegisters = 1 // NT_PRSTATUS
	buffer := make([]byte, 512)
	vector := unix.Iovec{Base: &buffer[0]}
	vector.SetLen(len(buffer))
	_, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GETREGSET, uintptr(id), generalRegisters,
		uintptr(unsafe.Pointer(&vector)), 0, 0)
	if errno != 0 {
		return nil
	}
	return buffer[:vector.Len]
}
