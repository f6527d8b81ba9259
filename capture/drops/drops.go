// Package drops records the kernel's reasons for dropping packets in this process's network namespace.
package drops

import (
	"errors"

	"synpath/capture/host"
)

// Recorder is a running record of drops.
type Recorder struct{}

// Start returns once drops are being recorded, or with an error that says what the kernel lacks. Keep tells the drops of
// captured flows from the rest. It is called by Stop, and from another goroutine when drops have piled up.
func Start(keep func(*host.Drop) bool, vxlanPorts []uint16) (*Recorder, error) {
	return nil, errors.ErrUnsupported
}

// Stop ends the recording, and returns the file of the drops to keep.
func (r *Recorder) Stop() (files map[string][]byte, notices []string) { return nil, nil }
