package probe

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"synpath/capture/host"
)

// ErrNoAnswer means that the probe waited for all of its patience.
var ErrNoAnswer = errors.New("no answer")

// Probe runs once, in the network namespace of the whole process.
type Probe struct {
	Target *Target
	// Patience bounds the look-up of a name, and then the wait for an answer. 0 means no limit.
	Patience time.Duration
	// Output gets a line for each result.
	Output io.Writer
	// Report is called when a socket has sent, and again when its result is known. Sockets are numbered from 0.
	Report func(number int, socket host.CommandSocket)

	mu       sync.Mutex
	sockets  int
	onAnswer func() // or nil
}

// attempt is one socket of the probe.
type attempt struct {
	host.CommandSocket
	probe  *Probe
	number int
}

func (p *Probe) newAttempt(proto string, remote netip.AddrPort) *attempt {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sockets++
	return &attempt{host.NewCommandSocket(proto, withoutZone(remote), time.Now().UnixNano()), p, p.sockets - 1}
}

func withoutZone(end netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(end.Addr().Unmap().WithZone(""), end.Port())
}

// update reports the socket after a system call. The first call is the one that sent.
func (a *attempt) update(answered bool, err error) {
	if a.Returned == 0 {
		a.Returned = time.Now().UnixNano()
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok && !a.Answered {
		a.Errno = unix.ErrnoName(errno)
	}
	a.Answered = a.Answered || answered
	a.probe.mu.Lock()
	defer a.probe.mu.Unlock()
	a.probe.Report(a.number, a.CommandSocket)
	if answered && a.probe.onAnswer != nil {
		a.probe.onAnswer()
	}
}

// Run returns nil if the target answered.
func (p *Probe) Run() error {
	if p.Target.Kind == DNS && p.Target.Host == "" {
		_, err := p.resolve(p.Target.Name)
		return err
	}
	addrs, err := p.resolve(p.Target.Host)
	// As other clients do, it tries a name's next address. Each silence costs the whole patience, so it allows only two.
	const maxSilences = 2
	silences := 0
	for i, addr := range addrs {
		err = p.try(netip.AddrPortFrom(addr.Unmap(), p.Target.Port))
		if errors.Is(err, ErrNoAnswer) {
			silences++
		} else if !errors.As(err, new(syscall.Errno)) {
			break
		}
		if silences == maxSilences || i == len(addrs)-1 {
			break
		}
		fmt.Fprintln(p.Output, err)
	}
	return err
}

func (p *Probe) try(to netip.AddrPort) (err error) {
	var result string
	name := to.String()
	switch p.Target.Kind {
	case Ping:
		name = to.Addr().String()
		result, err = p.ping(to.Addr())
	case DNS, UDP:
		result, err = p.sendUDP(to)
	default:
		result, err = p.sendTCP(to)
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		err = errno
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	fmt.Fprintf(p.Output, "%s: %s\n", name, result)
	return nil
}

// deadline returns when a wait that begins now ends, or the zero time.
func (p *Probe) deadline() time.Time {
	if p.Patience == 0 {
		return time.Time{}
	}
	return time.Now().Add(p.Patience)
}

// nameServerTimeout is how long a resolver waits, by default, before it asks the next server.
const nameServerTimeout = 5 * time.Second

func countNameServers() int {
	const maxServers = 3 // a resolver ignores the others
	settings, _ := os.ReadFile("/etc/resolv.conf")
	return min(strings.Count("\n"+string(settings), "\nnameserver"), maxServers)
}

// resolve follows /etc/hosts and /etc/resolv.conf, with its search list.
func (p *Probe) resolve(name string) ([]netip.Addr, error) {
	if addr, err := netip.ParseAddr(name); err == nil {
		return []netip.Addr{addr}, nil
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	if p.Patience > 0 {
		const slowAnswer = 3 * time.Second // a server that must ask others may take this long, however short the patience
		limit := max(p.Patience, slowAnswer) + time.Duration(max(countNameServers()-1, 0))*nameServerTimeout
		silence := time.AfterFunc(limit, cancel)
		defer silence.Stop()
		p.onAnswer = func() { silence.Reset(limit) } // the search list may hold further names
	}
	resolver := net.Resolver{PreferGo: true, Dial: func(_ context.Context, network, server string) (net.Conn, error) {
		to, err := netip.ParseAddrPort(server)
		if err != nil {
			return nil, err
		}
		if network == "tcp" {
			return p.dialTCP(to)
		}
		return p.dialUDP(to)
	}}
	addrs, err := resolver.LookupNetIP(ctx, "ip", name)
	if failure, ok := errors.AsType[*net.DNSError](err); ok && failure.IsTimeout || err != nil && ctx.Err() != nil {
		return nil, fmt.Errorf("look up %s: %w", name, ErrNoAnswer)
	} else if err != nil {
		return nil, err
	}
	texts := make([]string, len(addrs))
	for i, addr := range addrs {
		texts[i] = addr.Unmap().String()
	}
	fmt.Fprintf(p.Output, "%s is %s\n", name, strings.Join(texts, ", "))
	return addrs, nil
}
