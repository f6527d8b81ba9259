package capture

import (
	"net/netip"

	"synpath/capture/host"
)

// RunFile is the name of a saved folder's Run.
const RunFile = "synpath.json"

// FormatVersion is the version of the folder layout that this program writes, and the newest that it reads.
const FormatVersion = 1

// Run describes how synpath made a capture folder.
type Run struct {
	Format int `json:"format"`
	// Hosts are those asked for, whether or not they delivered.
	Hosts []RunHost `json:"hosts"`
	Reach Reach     `json:"reach,omitzero"`
	// Ranges are those given as flags.
	Ranges Ranges `json:"ranges"`
	// HandshakeOnly means that later segments were not captured, so that a stall cannot show.
	HandshakeOnly bool `json:"handshake_only,omitempty"`
	// UDPPorts and VXLANPorts are those named on the command line. An analysis of the folder follows them too.
	UDPPorts   []uint16 `json:"udp_ports,omitempty"`
	VXLANPorts []uint16 `json:"vxlan_ports,omitempty"`
	Command    *Command `json:"command,omitempty"` // of a trace
	Notices    []Notice `json:"notices,omitempty"`
}

// Reach is how the hosts and the cluster were reached, so that advice can repeat it.
type Reach struct {
	// Entries gives a host's entry in --hosts, where that is more than its name.
	Entries map[string]string `json:"entries,omitempty"`
	Flags   []string          `json:"flags,omitempty"`
	// Local names the host on which synpath itself ran, if that was captured or ran the command.
	Local string `json:"local,omitempty"`
}

// RunHost is how the capture went on one host.
type RunHost struct {
	Name string `json:"name"`
	// Start and Stop bound the capture, in Unix nanoseconds on the host's clock. They are 0 if unknown.
	Start int64 `json:"start,omitempty"`
	Stop  int64 `json:"stop,omitempty"`
	// ClockOffset is the host's clock less the workstation's, and ClockError its margin, in nanoseconds. ClockError is
	// 0 if the offset was not measured.
	ClockOffset int64 `json:"clock_offset,omitempty"`
	ClockError  int64 `json:"clock_error,omitempty"`
	Dropped     int64 `json:"dropped,omitempty"`
	// Failure says why the host's evidence is missing or ends early.
	Failure string `json:"failure,omitempty"`
}

// Command is a traced command and how it ended.
type Command struct {
	Args  []string `json:"args"`
	Host  string   `json:"host"`
	Netns string   `json:"netns,omitempty"`
	Pod   string   `json:"pod,omitempty"`
	Exits []int    `json:"exits"` // one for each time that it ran
	// StoppedEarly means that synpath ended it, because it never connected.
	StoppedEarly bool `json:"stopped_early,omitempty"`
	// Sockets are what it tried to reach, in order, over all its runs.
	Sockets []Socket `json:"sockets,omitempty"`
}

// Socket is one attempt of a traced command to reach an address. It is defined in package host, which the agent can import
// without the readers of Kubernetes objects.
type Socket = host.CommandSocket

// NewSocket returns an attempt whose local end is not known yet.
func NewSocket(proto string, remote netip.AddrPort, began int64) Socket {
	return host.NewCommandSocket(proto, remote, began)
}

// Failed reports whether any run of the command failed.
func (c *Command) Failed() bool {
	for _, status := range c.Exits {
		if status != 0 {
			return true
		}
	}
	return c.StoppedEarly
}
