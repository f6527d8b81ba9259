//go:build !libpcap

// Package libpcap compiles tcpdump's expressions, and captures where there is no AF_PACKET. It needs cgo, and works
// only in a build with the tag libpcap.
package libpcap

import (
	"errors"

	"golang.org/x/net/bpf"

	"synpath/capture/packet"
	"synpath/capture/stream"
)

// Available reports whether this build has libpcap.
const Available = false

var errAbsent = errors.New("this synpath was built without libpcap: " +
	"install its headers (libpcap-dev or libpcap-devel) and run make again")

// Compile fails in this build.
func Compile(packet.LinkType, string) ([]bpf.RawInstruction, error) { return nil, errAbsent }

// Source cannot be opened in this build.
type Source struct{}

// Open fails.
func (*Source) Open(*stream.Plan) error { return errAbsent }

// Start fails.
func (*Source) Start(*stream.Start) error { return errAbsent }

// Read fails.
func (*Source) Read(func(*stream.Packet), func()) error { return errAbsent }

// Stop does nothing.
func (*Source) Stop() {}

// Dropped returns 0.
func (*Source) Dropped() int64 { return 0 }
