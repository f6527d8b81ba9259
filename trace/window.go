package trace

import (
	"fmt"
	"slices"
	"time"

	"synpath/capture"
	"synpath/capture/folder"
	"synpath/correlate"
)

const (
	// windowParts files of each host are kept: the one being written, and the window's worth before it.
	windowParts = 4
	// settled is how old a flow must be to count as failed: its first retransmission has had its chance.
	settled = 1500 * time.Millisecond
)

// window keeps the recent past of a capture, and stops the capture once a flow in it has failed.
type window struct {
	*fleet
	length time.Duration

	count     int         // of parts that were finished
	began     []time.Time // each part's
	roomThen  int64       // when the last part began
	nextCheck time.Time
}

func (w *window) fileName() string { return fmt.Sprintf("any-%06d.pcapng", w.count+1) }

func (w *window) watch() {
	if w.began == nil {
		w.began, w.roomThen = []time.Time{time.Now()}, w.MaxSize
	}
	// One part's room is spare, for what arrives between two looks.
	due := time.Since(w.began[len(w.began)-1]) >= w.length/(windowParts-1) || w.roomThen-w.room.Load() > w.MaxSize/(windowParts+1)
	if !due && time.Now().Before(w.nextCheck) {
		return
	}
	started := time.Now()
	if failed := w.failedFlow(); failed != nil {
		w.Console.Printf("a flow failed: %s %v → %v, %v", failed.Proto, failed.Origin.Src, failed.Origin.Dst, failed.Outcome)
		w.halt(nil)
		return
	}
	w.nextCheck = time.Now().Add(max(4*time.Since(started), time.Second/2))
	if due {
		w.turn()
	}
}

// turn begins a new part on every host, and lets the oldest go.
func (w *window) turn() {
	w.count++
	w.began = append(w.began[max(len(w.began)-windowParts+1, 0):], time.Now())
	for _, p := range w.alive() {
		if err := p.store.beginPart(w.fileName(), windowParts); err != nil {
			w.stopFor(err)
		}
		if w.count >= windowParts {
			p.forgetBefore(w.began[0])
		}
	}
	w.roomThen = w.room.Load()
}

func (w *window) failedFlow() *correlate.Path {
	evidence, err := folder.Load(w.running, []string{AsInput(w.Dir)}, folder.Options{})
	if err != nil {
		if w.running.Err() == nil {
			w.noticef("", "the window could not be checked for failures: %v", err)
			w.halt(err)
		}
		return nil
	}
	result := correlate.Correlate(evidence, correlate.Options{Ranges: w.Ranges, FailedOnly: true, Keep: hasSettled})
	if len(result.Paths) == 0 {
		return nil
	}
	return result.Paths[0]
}

// hasSettled leaves out a flow whose reply may still be on its way.
func hasSettled(flow *correlate.Flow) bool {
	first := &flow.Hops[0]
	return slices.ContainsFunc(first.Host.Sources, func(source *capture.Source) bool { return source.Last-first.Time >= int64(settled) })
}
