// Package snapshot collects the state of the host that it runs on, as the files that package host reads.
package snapshot

import (
	"context"

	"synpath/capture/host"
)

// Before returns the files for the start of a capture, by name: the rule sets and the kernel's counters.
func Before(ctx context.Context) (files map[string][]byte, notices []string) { return nil, nil }

// After returns the files for the end of a capture, by name: everything but the connections, which Connections has.
func After(ctx context.Context) (files map[string][]byte, notices []string) { return nil, nil }

// Connections collects the conntrack and IPVS entries of the captured flows.
type Connections struct{}

// WatchConnections starts to note new conntrack entries, since some are gone before a capture ends. Keep tells those of
// captured flows from the rest. It is called by Stop, and from another goroutine when entries have piled up.
func WatchConnections(keep func(*host.Connection) bool) *Connections { return &Connections{} }

// Find returns the entry, live or gone, that has this tuple in either direction.
func (c *Connections) Find(proto uint8, tuple host.Tuple) (host.Connection, bool) {
	return host.Connection{}, false
}

// Stop ends the watch, and returns the files of the entries to keep.
func (c *Connections) Stop(ctx context.Context) (files map[string][]byte, notices []string) {
	return nil, nil
}
