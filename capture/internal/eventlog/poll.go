package eventlog

import (
	"context"
	"time"
)

// Poll calls drain at short intervals, which spares a wake-up for each event, until it returns false. Drain may wait for
// the next event until its context ends. Once stop has returned, drain is not running.
func Poll(drain func(context.Context) (more bool)) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		ticker := time.NewTicker(25 * time.Millisecond)
		defer ticker.Stop()
		for more := true; more; {
			select {
			case <-ctx.Done():
				return
			case <-ticker.C:
				more = drain(ctx)
			}
		}
	}()
	return func() {
		cancel()
		<-done
	}
}
