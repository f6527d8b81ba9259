package stream

import (
	"net/netip"
	"time"

	"golang.org/x/net/bpf"

	"synpath/capture/host"
)

// Kind says what a frame's body is.
type Kind uint8

// What synpath sends. A session is Prepare, Start, any number of Runs, and Stop. Inspect may follow.
// A further Prepare begins a new round. The session ends when the agent's input does.
const (
	KindPrepare   Kind = iota + 1 // Plan; answered by KindReady
	KindStart                     // Start; answered by KindStarted
	KindRun                       // Command; answered by KindExited
	KindInput                     // bytes for the command's standard input, answered by KindTaken; none at its end
	KindInterrupt                 // ends the command
	KindStop                      // answered by the state files and KindStopped
	KindInspect                   // Inspect; answered by the namespaces' files and KindInspected
	KindPing

	// What the agent sends.
	KindReady   // Ready
	KindStarted // Status
	KindExited  // Exit
	KindStopped // Status
	KindInspected
	KindTaken
	KindConnecting   // Handshake of the command; see Plan.ReportDrops
	KindDropped      // Handshake that a firewall dropped
	KindStatus       // Status
	KindLink         // Link, ahead of its first packet
	KindPackets      // see EachPacket
	KindInnerPackets // a namespace's id in 4 bytes, and then as KindPackets
	KindFile         // a name, a zero byte, and the next part of that file; see InnerFile
	KindOutput       // of the command
	KindNotice       // text
	KindFailed       // text; the last frame
	kindCount
)

// Each side speaks at least once a Heartbeat, and gives the other up after Silence.
const (
	Heartbeat = time.Second
	Silence   = 10 * time.Second
)

// MaxSockets is how many sockets of one run are recorded.
const MaxSockets = 10_000

// MaxInnerCaptures is in how many namespaces of a host, besides its own, packets are captured.
const MaxInnerCaptures = 8

// MaxReportedDrops bounds the KindDropped frames of a round, since a busy firewall drops other clients' packets too.
const MaxReportedDrops = 1000

// Handshake is the two ends of a TCP connection that is being opened.
type Handshake struct{ Client, Server netip.AddrPort }

// Plan says what to capture.
type Plan struct {
	// StateOnly means that Start only reads the clock.
	StateOnly bool
	// Optional lets a host that may not capture run the command all the same.
	Optional bool
	// HandshakeOnly leaves out all later segments. Without it they are thinned.
	HandshakeOnly bool
	// Follow is for a trace. It adds UDP on any port, and leaves out the segments of connections that began earlier.
	Follow      bool
	DropReasons bool
	// ReportDrops asks for KindConnecting and KindDropped as they happen.
	ReportDrops          bool
	UDPPorts, VXLANPorts []uint16
	// Filter narrows the capture further. It reads cooked v2 frames.
	Filter []bpf.RawInstruction
}

// Ready describes a host whose capture is open.
type Ready struct {
	// Identity is the same for two agents that would capture the same packets. It may be empty.
	Identity string
	Addrs    []netip.Addr
	// Uncaptured says why an Optional host gives no evidence.
	Uncaptured string
}

// Start begins the capture, once every host is Ready.
type Start struct {
	// Ranges, if there are any, hold the source or the destination of every packet kept.
	Ranges []netip.Prefix
	// Logins are synpath's own connections to the hosts.
	Logins []Login
	// Pod, if it is valid, is the address of a pod to capture in. The host that has the pod does so.
	Pod netip.Addr
}

// Inspect says which of a host's other network namespaces to save. One that was saved already is left out.
type Inspect struct {
	// Addrs selects those that are attached to the host and have one of the addresses.
	Addrs []netip.Addr
	// Links selects those at the other end of these links of the host.
	Links []string
	// Ports selects the containers that publish one of these ports, and Names those that have one of these names.
	Ports []uint16
	Names []string
	// Place selects the namespace in which a command would run.
	Place Place
	// Seen selects, as Addrs does, by the addresses of all packets that were captured without Plan.Follow.
	Seen bool
	// Hosts has the identity of each host. A namespace that is one of the hosts is not saved a second time.
	Hosts []string
}

// Inspected is the answer to Inspect.
type Inspected struct {
	// Place is the id of the namespace that Inspect.Place named. It is "" for the host's own.
	Place string
	// Error says why Inspect.Place was not found.
	Error string
}

// Place names a network namespace of a host. At most one field is set, and none for the host's own.
type Place struct {
	Netns     string // a name of `ip netns`, or a path
	Container string
	Pod       *Pod
}

// Login is an ssh connection as its server sees it.
type Login struct {
	Client, Server netip.AddrPort
}

// Status is a sign of life.
type Status struct {
	Clock   int64 // Unix nanoseconds; 0 if the host's clock is unknown
	Dropped int64 // packets that the kernel could not deliver so far
}

// Link names an interface index.
type Link struct {
	Namespace uint32 // 0 for the host's own
	Index     uint32
	Name      string
}

// Command is a program to run and watch.
type Command struct {
	Args []string
	// Probe means that the one argument is a target for package probe, unless the host has a program of that name.
	Probe bool
	// LoginPID is a process of the login user, whose identity, environment and directory the command gets.
	LoginPID int
	// User, if it is set, runs the command where that process is root's.
	User *User
	Place
	// Patience is how long a command that never connected may wait for an answer. 0 means for ever.
	Patience time.Duration
	// Input means that KindInput frames follow.
	Input bool
}

// User is who started synpath on this machine.
type User struct {
	UID, GID uint32
	Groups   []uint32
	// Env has the variables that sudo set to root's.
	Env map[string]string
}

// Pod is the pod in whose network namespace a Command runs.
type Pod struct {
	Addr        netip.Addr
	HostNetwork bool
	// ResolvConf stands in for the pod's own file where no process of the pod shows it.
	ResolvConf string
}

// Exit is how a Command ended.
type Exit struct {
	Status       int // 128 and the signal's number, if one ended it
	StoppedEarly bool
	Probed       bool // the probe ran, and no program
	Sockets      []host.CommandSocket
	// Blind says why the sockets could not be learnt. Began and Ended, on the host's clock, then are all there is.
	Blind        string
	Began, Ended int64
	// Namespace is the id of the namespace in which it was started. It is "" for the host's own.
	Namespace string
	// Delegated are the namespaces in which it had a daemon start a program, as `docker exec` does. Such a program's sockets
	// are unknown. "" stands for a namespace that is unknown too.
	Delegated []string
	// Error says why it could not be started.
	Error string
}
