// Package capture holds the evidence of a run: packet sightings, host state and cluster state. Its sub-packages
// collect and read that evidence.
package capture

import (
	"io"
	"net/netip"
	"path"
	"strings"

	"synpath/capture/cluster"
	"synpath/capture/host"
	"synpath/capture/packet"
)

// Evidence is everything that was read for one analysis.
type Evidence struct {
	Hosts      []*Host        // sorted by name
	Cluster    *cluster.State // nil if there is none
	Run        *Run           // nil unless synpath made the capture
	Sightings  *Sightings
	Neighbours []Neighbour
	UDPPorts   []uint16 // on which plain UDP is followed
	VXLANPorts []uint16 // read as VXLAN besides the usual ones
	Notices    []Notice
	Packets    int64 // every packet read
	Unreadable int   // files that were given and could not be read; a notice names each
}

// Host is one machine, or one capture point that the user treats as one.
type Host struct {
	Name    string
	Index   int         // in Evidence.Hosts
	Sources []*Source   // none if only its state was saved
	State   *host.State // nil if only its packets were saved
	// Namespaces are the other network namespaces on it that were read: those of pods and containers.
	Namespaces []*Namespace
}

// Namespace is a network namespace on a host. It has its own links, routes, rules and sockets, and the host's clock.
type Namespace struct {
	Host *Host
	ID   string // the name of its folder, by which Command and Socket refer to it
	host.NamespaceInfo
	Sources []*Source // those of the host's that were captured inside it
	State   *host.State
}

// Namespace returns the host's namespace with an id, or nil.
func (h *Host) Namespace(id string) *Namespace {
	for _, ns := range h.Namespaces {
		if ns.ID == id {
			return ns
		}
	}
	return nil
}

// stateOf returns the state of one of the host's namespaces, or of its own for nil.
func (h *Host) stateOf(ns *Namespace) *host.State {
	if ns != nil {
		return ns.State
	}
	return h.State
}

// Qualify puts the namespace's name before that of one of its links, as in "web/eth0". For nil it returns the link's name.
func (ns *Namespace) Qualify(iface string) string {
	if ns == nil {
		return iface
	}
	return strings.TrimSuffix(path.Base(ns.Name)+"/"+iface, "/")
}

// State returns the saved state of the namespace in which the packet was seen, or nil.
func (p *Point) State() *host.State { return p.Host.stateOf(p.Namespace) }

// Source is one capture on a host: a file, or one tcpdump run in a paste.
type Source struct {
	Host      *Host
	Namespace *Namespace // nil for the host's own
	Path      string     // "-" for standard input
	Text      bool       // pasted text, which has no frames to copy
	// Open reads the file again. It is nil for a pipe, unless the folder was loaded with KeepFrames.
	Open func() (io.ReadCloser, error)
	// Iface is the interface captured on: "any" for all of them, "" if unknown.
	Iface string
	// Filter is the tcpdump expression, if it is known.
	Filter string
	// Excerpt means that it shows only some of the packets that passed, as a kernel log does, or text after grep.
	Excerpt bool
	Packets int64
	// First and Last bound the capture in nanoseconds on the host's clock: its start and stop where they were recorded,
	// else its first and last packet.
	First, Last int64
	Clock       ClockKind
	Dropped     int64 // packets that the kernel could not deliver to the capture
	// TwoWay means that it holds more than requests, so its filter does not seem to hide replies. Segments means that it
	// holds TCP segments from after a handshake.
	TwoWay, Segments bool
}

// ClockKind says what a source's times are worth.
type ClockKind uint8

// The kinds of clock.
const (
	UnixClock    ClockKind = iota
	DayClock               // text with a time of day, or a date, in an unknown time zone
	ElapsedClock           // text with times counted from its first packet
	NoClock                // text without times: they only keep the order of its lines
)

// Point is where and how a packet was seen. Zero values mean unknown.
type Point struct {
	Host           *Host
	Namespace      *Namespace // nil for the host's own
	Iface          string
	Dir            packet.Direction
	SrcMAC, DstMAC packet.MAC
	VLAN           uint16
	Tunnel         Tunnel
	// Log is set for a kernel LOG or TRACE line.
	Log *KernelLog
}

// Tunnel is the outer packet that carried a sighting.
type Tunnel struct {
	Kind        packet.TunnelKind
	BadChecksum bool
	Port        uint16 // the outer UDP destination port
	Src, Dst    Addr
	VNI         uint32
}

// KernelLog is what a LOG or TRACE line says beyond the packet's headers.
type KernelLog struct {
	Prefix  string // "FINAL_REJECT:", "[UFW BLOCK]", "TRACE: filter:FORWARD:policy:3"
	In, Out string // interfaces
	Verdict string // "drop" or "reject" where the prefix says so, else ""
}

// Ranges are a cluster's address ranges.
type Ranges struct {
	Pod     []netip.Prefix `json:"pod,omitempty"`
	Service []netip.Prefix `json:"service,omitempty"`
	LB      []netip.Prefix `json:"lb,omitempty"`
}

// KnownRanges fills each kind of range that is not given now with the one that was given for the capture.
func (e *Evidence) KnownRanges(given Ranges) Ranges {
	if e.Run == nil {
		return given
	}
	saved := e.Run.Ranges
	if given.Pod == nil {
		given.Pod = saved.Pod
	}
	if given.Service == nil {
		given.Service = saved.Service
	}
	if given.LB == nil {
		given.LB = saved.LB
	}
	return given
}
