package console

import (
	"context"
	"errors"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// repeatTime tells a second Ctrl-C from a copy of the first: timeout signals both its child and its process group.
const repeatTime = 100 * time.Millisecond

// Interrupts returns a context that the first Ctrl-C ends, and one that the second does. A third kills the program.
// SIGTERM, SIGHUP and losing the reader of the console end the first and never the second, since they come in pairs.
func Interrupts(ctx context.Context, console *Console) (first, second context.Context) {
	second, endSecond := context.WithCancelCause(ctx)
	first, endFirst := context.WithCancelCause(second)
	console.Out = watchedWriter{console.Out, endFirst}
	// With a listener, SIGPIPE fails the write and spares the program. It cannot end the capture itself, since the pipe
	// to a dead host raises it too.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	presses, requests := make(chan os.Signal, 2), make(chan os.Signal, 1)
	signal.Notify(presses, os.Interrupt)
	signal.Notify(requests, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as under nohup
		signal.Notify(requests, syscall.SIGHUP)
	}
	go func() {
		defer signal.Stop(presses)
		select {
		case <-presses:
		case <-requests:
		}
		console.Printf("stopping; press Ctrl-C again not to wait for the hosts")
		repeatsEnd := time.Now().Add(repeatTime)
		endFirst(errors.New("interrupted"))
		for range presses {
			if time.Now().After(repeatsEnd) {
				break
			}
		}
		endSecond(errors.New("interrupted twice"))
	}()
	return first, second
}

// watchedWriter reports a broken pipe.
type watchedWriter struct {
	io.Writer
	gone context.CancelCauseFunc
}

func (w watchedWriter) Write(b []byte) (int, error) {
	n, err := w.Writer.Write(b)
	if errors.Is(err, syscall.EPIPE) {
		w.gone(err)
	}
	return n, err
}
