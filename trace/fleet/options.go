package fleet

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"synpath/capture"
	"synpath/capture/libpcap"
	"synpath/capture/packet"
	"synpath/capture/remote"
	"synpath/capture/stream"
	"synpath/trace/console"
)

// DefaultMaxSize is the usual cap on the packets of one capture.
const DefaultMaxSize = 1 << 30

// maxPorts keeps the kernel's filter within its limit of instructions.
const maxPorts = 32

// Inventory says which hosts to reach, and how.
type Inventory struct {
	Targets []remote.Target
	Dialer  remote.Dialer
	// Kubectl is nil unless the cluster is to be read.
	Kubectl *remote.Kubectl
	// Namespace is where a pod is looked for that is named without one. It is "" for the context's own.
	Namespace string
	// Nodes adds the cluster's nodes that Selector matches.
	Nodes    bool
	Selector string
	// Candidates are hosts that --discover may add.
	Candidates []remote.Target
}

// Options are what every live run has.
type Options struct {
	Inventory *Inventory
	// Dir must be new or empty.
	Dir     string
	MaxSize int64
	Ranges  capture.Ranges
	// Filter is a tcpdump expression that narrows what is kept.
	Filter               string
	UDPPorts, VXLANPorts []uint16
	DropReasons          bool
	// KeepArgs saves the command's arguments and --via with any secrets that they hold.
	KeepArgs bool

	Console *console.Console
	// Stop ends the capture in good order. The context given to each function ends the wait for the hosts' state too.
	Stop context.Context
}

// check refuses what could not work, before any host is touched, and completes the plan.
func (o *Options) check(plan *stream.Plan) (err error) {
	if len(o.UDPPorts)+len(o.VXLANPorts) > maxPorts {
		return fmt.Errorf("--udp-port and --vxlan-port take %d ports at most", maxPorts)
	}
	if o.Filter != "" {
		plan.Filter, err = libpcap.Compile(packet.LinkCooked2, o.Filter)
	}
	return errors.Join(err, o.Inventory.Dialer.Check())
}

// Size is a number of bytes that reads and prints as 500M or 2G. It serves as a flag.
type Size int64

const sizeUnits = "KMGT"

// Set reads a size.
func (s *Size) Set(text string) error {
	digits := strings.TrimRight(strings.ToUpper(text), "IB")
	scale := 1.0
	if last := len(digits) - 1; last > 0 && strings.Contains(sizeUnits, digits[last:]) {
		digits, scale = digits[:last], float64(int64(1)<<(10*(1+strings.Index(sizeUnits, digits[last:]))))
	}
	value, err := strconv.ParseFloat(digits, 64)
	if value *= scale; err != nil || !(value >= 1<<20 && value < 1<<62) {
		return errors.New("want a size of 1M or more, such as 500M or 2G")
	}
	*s = Size(value)
	return nil
}

func (s Size) String() string {
	value, unit := float64(s), ""
	for i := 0; value >= 1024 && i < len(sizeUnits); i++ {
		value, unit = value/1024, sizeUnits[i:i+1]
	}
	return strings.TrimSuffix(strconv.FormatFloat(value, 'f', 1, 64), ".0") + unit + "B"
}

// Type names the kind of flag.
func (*Size) Type() string { return "size" }
