package fleet

import (
	"encoding/json"
	"slices"
	"sync"

	"synpath/capture/stream"
)

// dropWatch ends the probe once some host's firewall has dropped its handshake. The probe's socket and the drop come from
// different hosts, in any order.
type dropWatch struct {
	mu             sync.Mutex
	sockets, drops []stream.Handshake
	onMatch        func() // nil while nothing is watched
	matched        bool
}

// StopOnDrop interrupts the client's next command when its handshake is dropped. It needs Plan.ReportDrops. The function
// that it returns ends the watch, and reports whether that happened.
func (f *Fleet) StopOnDrop() (end func() bool) {
	w := &f.dropWatch
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sockets, w.drops, w.matched, w.onMatch = nil, nil, false, f.Client.Interrupt
	return func() bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.onMatch = nil
		return w.matched
	}
}

func (w *dropWatch) add(kind stream.Kind, body []byte) error {
	var handshake stream.Handshake
	if err := json.Unmarshal(body, &handshake); err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.onMatch == nil || w.matched || len(w.sockets)+len(w.drops) > stream.MaxReportedDrops {
		return nil
	}
	own, others := &w.sockets, w.drops
	if kind == stream.KindDropped {
		own, others = &w.drops, w.sockets
	}
	*own = append(*own, handshake)
	// A NAT may have changed either end. A false match only costs a second probe.
	w.matched = slices.ContainsFunc(others, func(other stream.Handshake) bool {
		return other.Client.Port() == handshake.Client.Port() || other.Server == handshake.Server
	})
	if w.matched {
		w.onMatch()
	}
	return nil
}
