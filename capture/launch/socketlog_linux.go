package launch

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"synpath/capture/host"
	"synpath/capture/netns"
	"synpath/capture/stream"
	"synpath/internal/netfacts"
)

// socketLog turns system calls into the list of what the command tried to reach.
type socketLog struct {
	observer Observer

	mu       sync.Mutex
	byInode  map[uint64]*socket
	attempts []*attempt
	// failedRouteQuery is a datagram socket's failed connect, if nothing came after it. Resolvers and ping connect such
	// sockets only to ask for a route, so that one matters only where the command then gave up.
	failedRouteQuery *attempt
	connected        bool  // over TCP
	lastAnswer       int64 // to a datagram
	// untried are addresses that the command asked a route for, and has not connected to. A resolver does that to sort a
	// name's addresses, so the command may yet go on to one of them.
	untried map[netip.Addr]bool
}

type attempt struct {
	host.CommandSocket
	socket  *socket
	awaited bool // the command has tried to receive on it
}

// namespaceOf returns the id of a thread's network namespace, or "" for the host's own. The observer is told of any other.
func (l *socketLog) namespaceOf(thread int) string {
	id := netns.Of(thread)
	if id == 0 || id == netns.Own() {
		return ""
	}
	l.observer.Entered(thread)
	return strconv.FormatUint(uint64(id), 10)
}

func (l *socketLog) socketOf(c *call) *socket {
	inode := socketInode(c.thread, c.fd())
	if inode == 0 {
		return nil
	}
	s := l.byInode[inode]
	if s == nil {
		if s = (&socket{inode: inode, table: tableOf(c.thread, c.fd())}); s.table == "" || len(l.attempts) >= stream.MaxSockets {
			return nil
		}
		if l.byInode == nil {
			l.byInode = map[uint64]*socket{}
		}
		l.byInode[inode], s.namespace = s, l.namespaceOf(c.thread)
	}
	s.thread, s.fd = c.thread, c.fd()
	return s
}

// entered records an attempt before its call returns, since a blocking connect may never do so.
func (l *socketLog) entered(c *call) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if c.socket = l.socketOf(c); c.socket == nil {
		return
	}
	if c.kind > sendMessage {
		for _, a := range c.socket.attempts {
			a.awaited = a.awaited || c.kind != getOption
		}
		return
	}
	s, remote := c.socket, c.destination()
	if c.kind == connect && !s.is("tcp") {
		s.peer = remote
		return
	}
	if !remote.IsValid() {
		remote = s.peer
	}
	if !remote.IsValid() {
		return
	}
	next := newAttempt(c, remote)
	delete(l.untried, remote.Addr())
	if at := slices.IndexFunc(s.attempts, func(a *attempt) bool { return a.Remote == next.Remote }); at >= 0 {
		c.attempt = s.attempts[at]
	} else if len(l.attempts) < stream.MaxSockets {
		c.attempt, s.attempts, l.attempts, l.failedRouteQuery = next, append(s.attempts, next), append(l.attempts, next), nil
	}
}

func newAttempt(c *call, remote netip.AddrPort) *attempt {
	proto, id := strings.TrimSuffix(c.socket.table, "6"), uint16(0)
	if proto == "icmp" || proto == "raw" {
		remote = netip.AddrPortFrom(remote.Addr(), 0)
	}
	if proto == "raw" {
		switch local, _ := c.socket.inspect(); local.Port() {
		case unix.IPPROTO_ICMP, unix.IPPROTO_ICMPV6:
			proto, id = "icmp", c.echoID()
		case unix.IPPROTO_UDP:
			proto = "udp"
		default:
			proto = "tcp"
		}
	}
	a := &attempt{CommandSocket: host.NewCommandSocket(proto, remote, time.Now().UnixNano()), socket: c.socket}
	a.Local, a.Namespace = netip.AddrPortFrom(a.Local.Addr(), id), c.socket.namespace
	return a
}

func (l *socketLog) returned(c *call, result int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	s, a, errno := c.socket, c.attempt, unix.Errno(max(-result, 0))
	if c.kind == connect && !s.is("tcp") {
		if errno != 0 && s.peer.IsValid() {
			l.failedRouteQuery = newAttempt(c, s.peer)
			l.failedRouteQuery.Returned, l.failedRouteQuery.Errno = l.failedRouteQuery.Began, unix.ErrnoName(errno)
		} else if s.peer.IsValid() && len(l.untried) < stream.MaxSockets {
			if l.untried == nil {
				l.untried = map[netip.Addr]bool{}
			}
			l.untried[s.peer.Addr()] = true
		}
		return
	}
	if a == nil {
		if len(s.attempts) == 0 {
			return
		}
		a = s.attempts[len(s.attempts)-1]
	}
	if c.kind == getOption {
		errno = c.pendingError()
	}
	if a.Returned == 0 || s.is("tcp") && c.kind == getOption {
		l.refresh(a)
	}
	switch received := c.kind > sendMessage && !c.readsErrors(); {
	case isFailure(errno) && a.Errno == "" && !a.Answered:
		a.Errno = unix.ErrnoName(errno)
	case result > 0 && received, result == 0 && c.kind == connect:
		l.answered(a)
	}
}

func isFailure(errno unix.Errno) bool {
	const firstRestartCode = 512
	temporary := []unix.Errno{0, unix.EINPROGRESS, unix.EALREADY, unix.EISCONN, unix.EAGAIN, unix.EINTR, unix.ENOTCONN}
	return errno < firstRestartCode && !slices.Contains(temporary, errno)
}

func (l *socketLog) answered(a *attempt) {
	a.Answered, l.lastAnswer = true, time.Now().UnixNano()
	l.connected = l.connected || a.socket.is("tcp")
}

// refresh takes what the kernel has chosen for an attempt by now.
func (l *socketLog) refresh(a *attempt) {
	if a.Returned == 0 {
		a.Returned = time.Now().UnixNano()
	}
	local, connected := a.socket.inspect()
	addr, port := a.Local.Addr(), a.Local.Port()
	if addr.IsUnspecified() && local.IsValid() && !local.Addr().IsUnspecified() {
		addr = local.Addr()
	}
	if port == 0 && !a.socket.is("raw") {
		port = local.Port()
	}
	a.Local = netip.AddrPortFrom(addr, port)
	l.observer.Bound(a.CommandSocket)
	if connected && a.socket.is("tcp") {
		l.answered(a)
	}
}

// longestWait returns how long a command that never connected has been waiting for an answer, with nothing else to try.
func (l *socketLog) longestWait() (longest time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	firstAsked, newestServer := map[netip.AddrPort]bool{}, int64(0)
	for _, a := range l.attempts {
		if a.Remote.Port() == netfacts.DNSPort && !firstAsked[a.Remote] {
			firstAsked[a.Remote], newestServer = true, a.Began
		}
	}
	for _, a := range l.attempts {
		age := time.Duration(time.Now().UnixNano() - a.Began)
		finished := a.Answered || a.Errno != "" && a.Proto == "tcp"
		if finished || age < checkInterval || !a.socket.open() {
			continue
		}
		switch {
		case a.socket.is("tcp"):
			if l.refresh(a); len(l.untried) > 0 {
				continue
			}
		case a.Began < l.lastAnswer:
			continue
		case a.Remote.Port() == netfacts.DNSPort:
			age = min(age, time.Duration(time.Now().UnixNano()-newestServer)) - netfacts.ResolverRetries
		case a.Proto == "udp" && !a.awaited: // it may be one-way, like syslog
			continue
		}
		longest = max(longest, age)
	}
	if l.connected {
		return 0
	}
	return longest
}

func (l *socketLog) sockets() (sockets []host.CommandSocket) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, a := range l.attempts {
		a.Returned = max(a.Returned, a.Began)
		sockets = append(sockets, a.CommandSocket)
	}
	if l.failedRouteQuery != nil {
		sockets = append(sockets, l.failedRouteQuery.CommandSocket)
	}
	return sockets
}
