package trace

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"synpath/capture"
	"synpath/capture/folder"
	"synpath/correlate"
	"synpath/trace/fleet"
)

const (
	// windowParts files of each host are kept: the one being written, and the window's worth before it.
	windowParts = 4
	// settleTime is how old a flow must be to count as failed: its first retransmission has had its chance.
	settleTime = 1500 * time.Millisecond
)

// window keeps the recent past of a capture, and stops the capture once a flow in it has failed.
type window struct {
	*fleet.Fleet
	length time.Duration

	count     int         // of parts that were finished
	began     []time.Time // each part's
	savedThen int64       // bytes on disk when the last part began
	nextCheck time.Time
}

func (w *window) fileName() string { return fmt.Sprintf("any-%06d.pcapng", w.count+1) }

func (w *window) watch() {
	if w.began == nil {
		w.began = []time.Time{time.Now()}
	}
	partIsOld := time.Since(w.began[len(w.began)-1]) >= w.length/(windowParts-1)
	// One part's share of the size cap is kept free, for what arrives between two checks.
	partIsFull := w.BytesSaved()-w.savedThen > w.MaxSize/(windowParts+1)
	due := partIsOld || partIsFull
	if !due && time.Now().Before(w.nextCheck) {
		return
	}
	started := time.Now()
	if failed := w.failedFlow(); failed != nil {
		how := cmp.Or(failed.Fault.String(), failed.Outcome.String())
		w.Console.Printf("a flow failed: %s %v → %v, %s", failed.Proto, failed.Origin.Src, failed.Origin.Dst, how)
		w.Halt(nil)
		return
	}
	w.nextCheck = time.Now().Add(max(4*time.Since(started), time.Second/2))
	if due {
		w.rotate()
	}
}

// rotate begins a new part on every host, and deletes the oldest.
func (w *window) rotate() {
	w.count++
	w.began = append(w.began[max(len(w.began)-windowParts+1, 0):], time.Now())
	for _, h := range w.Alive() {
		if err := h.BeginFile(w.fileName(), windowParts); err != nil {
			w.StopFor(err)
		}
		if w.count >= windowParts {
			h.ForgetBefore(w.began[0])
		}
	}
	w.savedThen = w.BytesSaved()
}

func (w *window) failedFlow() *correlate.Path {
	evidence, err := folder.Load(w.Running, []string{AsInput(w.Dir)}, folder.Options{})
	if err != nil {
		if w.Running.Err() == nil {
			w.Noticef("", "the window could not be checked for failures: %v", err)
			w.Halt(err)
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
	return slices.ContainsFunc(first.Host.Sources, func(source *capture.Source) bool {
		return source.Last-first.Time >= int64(settleTime)
	})
}
