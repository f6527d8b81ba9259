package stream

import (
	"net/netip"
	"time"

	"golang.org/x/net/bpf"

	"synpath/capture/host"
)

// Kind says what a frame's body is.
type Kind uint8

// What synpath sends. A session is Prepare, Start, any number of Runs, and Stop.
const (
	KindPrepare   Kind = iota + 1 // Plan; answered by KindReady
	KindStart                     // Start; answered by KindStarted
	KindRun                       // Command; answered by KindExited
	KindInput                     // bytes for the command's standard input, answered by KindTaken; none at its end
	KindInterrupt                 // ends the command
	KindStop                      // answered by the state files and KindStopped
	KindPing

	// What the agent sends.
	KindReady   // Ready
	KindStarted // Status
	KindExited  // Exit
	KindStopped // Status
	KindTaken
	KindStatus  // Status
	KindLink    // Link, ahead of its first packet
	KindPackets // see EachPacket
	KindFile    // a name, a zero byte, and the next part of that file
	KindOutput  // of the command
	KindNotice  // text
	KindFailed  // text; the last frame
	kindCount
)

// Each side speaks at least once a Heartbeat, and gives the other up after Silence.
const (
	Heartbeat = time.Second
	Silence   = 10 * time.Second
)

// MaxSockets is how many sockets of one run are recorded.
const MaxSockets = 10_000

// Plan says what to capture.
type Plan struct {
	// StateOnly means that Start only reads the clock.
	StateOnly bool
	// Optional lets a host that may not capture run the command all the same.
	Optional bool
	// Follow adds the later segments of new connections, and UDP on any port.
	Follow               bool
	DropReasons          bool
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
	Index uint32
	Name  string
}

// Command is a program to run and watch.
type Command struct {
	Args []string
	// LoginPID is a process of the login user, whose identity, environment and directory the command gets.
	LoginPID int
	// User, if it is set, runs the command where that process is root's.
	User  *User
	Netns string // a name of `ip netns`, or a path
	Pod   *Pod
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
	Sockets      []host.CommandSocket
	// Blind says why the sockets could not be learnt. Began and Ended, on the host's clock, then are all there is.
	Blind        string
	Began, Ended int64
	// Error says why it could not be started.
	Error string
}
