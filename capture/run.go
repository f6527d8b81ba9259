package capture

import (
	"net/netip"
	"slices"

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
	// KeepArgs means that the user asked to save the command's arguments and --via as they were typed.
	KeepArgs bool     `json:"keep_args,omitempty"`
	Notices  []Notice `json:"notices,omitempty"`
}

// Reach is how the hosts and the cluster were reached, so that advice can repeat it.
type Reach struct {
	// Entries gives a host's entry in --hosts, where that is more than its name.
	Entries map[string]string `json:"entries,omitempty"`
	Flags   []string          `json:"flags,omitempty"`
	// ViaOmitted means that Flags has Omitted in place of the value of --via.
	ViaOmitted bool `json:"via_omitted,omitempty"`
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
	Args      []string `json:"args"`
	Host      string   `json:"host"`
	Netns     string   `json:"netns,omitempty"`
	Pod       string   `json:"pod,omitempty"`
	Container string   `json:"container,omitempty"`
	// Namespace is the id of the network namespace that it ran in, or host.OwnNamespace. It is "" if it was not
	// asked to run in a pod or container, or if that is unknown.
	Namespace string `json:"namespace,omitempty"`
	Exits     []int  `json:"exits"` // one for each time that it ran
	// ArgsOmitted means that parts of Args were left out, so they cannot be run again.
	ArgsOmitted bool `json:"args_omitted,omitempty"`
	// Probe means that Args has only the target of synpath's own probe.
	Probe bool `json:"probe,omitempty"`
	// Interrupted means that the user ended the last run, so its exit status says nothing.
	Interrupted bool `json:"interrupted,omitempty"`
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

// Failed reports whether any run of the command failed. A run that the user ended has failed only if one of its connections
// never left the host.
func (c *Command) Failed() bool {
	exits := c.Exits
	// A UDP probe needs no answer, but its datagram must leave.
	if last := len(c.Sockets) - 1; c.Probe && last >= 0 && c.Sockets[last].Unseen && !c.Sockets[last].Answered {
		return true
	}
	if c.Interrupted && len(exits) > 0 {
		exits = exits[:len(exits)-1]
		if slices.ContainsFunc(c.Sockets,
			func(s Socket) bool { return s.Proto == "tcp" && s.Unseen && !s.Answered && s.Errno == "" }) {
			return true
		}
	}
	return c.StoppedEarly || slices.ContainsFunc(exits, func(status int) bool { return status != 0 })
}

// ProbeTarget returns the address of the command's first TCP connection that failed, or else of its last one. With it,
// `synpath trace ADDRESS:PORT` can stand in for a command whose arguments were left out.
func (c *Command) ProbeTarget() (target netip.AddrPort, ok bool) {
	for _, socket := range c.Sockets {
		if socket.Proto != "tcp" {
			continue
		}
		if target = socket.Remote; !socket.Answered && socket.Errno != "ENETUNREACH" {
			break
		}
	}
	return target, target.IsValid()
}
