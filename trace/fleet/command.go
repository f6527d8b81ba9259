package fleet

import (
	"context"
	"io"
	"syscall"
	"time"

	"synpath/capture/stream"
	"synpath/trace/console"
)

// RunCommand runs a command as the login user, and returns when it has ended. The input may be nil.
func (h *Host) RunCommand(ctx context.Context, command stream.Command, input io.Reader, out *console.Console) stream.Exit {
	h.output.Store(out)
	command.LoginPID, command.User, command.Input = h.conn.LoginPID, h.conn.User, input != nil
	if input != nil {
		go h.sendInput(input)
	}
	var exit stream.Exit
	began := time.Now().UnixNano() + h.Record().ClockOffset
	if !h.ask(ctx, stream.KindRun, command, stream.KindExited, &exit) {
		return stream.Exit{Status: 128 + int(syscall.SIGHUP), Began: began, Blind: "the host was lost while the command ran"}
	}
	return exit
}

// Interrupt ends the command that is running, if there is one.
func (h *Host) Interrupt() { _ = h.out.Send(stream.KindInterrupt) } // the reader learns why the link is down

// sendInput waits until the command's pipe has taken each chunk, so that the agent never has to hold much.
func (h *Host) sendInput(input io.Reader) {
	defer func() { _ = h.out.Send(stream.KindInput) }()
	chunk := make([]byte, stream.ChunkLen)
	for {
		size, err := input.Read(chunk)
		if size > 0 {
			_ = h.out.Send(stream.KindInput, chunk[:size])
			select {
			case <-h.taken:
			case <-h.gone:
				return
			}
		}
		if err != nil {
			return
		}
	}
}
