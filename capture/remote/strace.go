package remote

import (
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"synpath/capture"
	"synpath/capture/stream"
)

// straceLog reads the lines of `strace -f -ttt -T -yy`, such as
//
//	71 1700000000.000100 connect(5<TCP:[4711]>, {... htons(80) ... inet_addr("10.0.0.2")}, 16) = 0 <0.000200>
//	71 1700000000.000900 sendto(5<TCP:[10.0.0.1:40000->10.0.0.2:80]>, ""..., 72, MSG_NOSIGNAL, NULL, 0) = 72 <0.000050>
type straceLog struct {
	attempts []*capture.Socket
	// byFD ignores which process has the descriptor, because strace does not tell threads from processes.
	byFD       map[string]*straceSocket
	unfinished map[string]string // by thread
}

type straceSocket struct {
	peer    netip.AddrPort
	attempt *capture.Socket
}

// printTime bounds how long strace holds a call up.
const printTime = 100 * time.Millisecond

var stracePatterns = sync.OnceValue(func() (p struct{ call, address, result *regexp.Regexp }) {
	p.call = regexp.MustCompile(`^(\d+\.\d+) (\w+)\((\d+)<(TCP|MPTCP|UDP|PING|RAW)(?:v6)?:\[(.*?)\]>`)
	p.address = regexp.MustCompile(`sin6?_port=htons\((\d+)\).*?(?:inet_addr\(|AF_INET6, )"([0-9a-f.:]+)"`)
	p.result = regexp.MustCompile(`\) += (-?\d+)(?: (E[A-Z]+))?.*<(\d+\.\d+)>$`)
	return p
})

func (l *straceLog) add(line string) {
	if l.byFD == nil {
		l.byFD, l.unfinished = map[string]*straceSocket{}, map[string]string{}
	}
	if len(l.attempts)+len(l.byFD)+len(l.unfinished) >= stream.MaxSockets {
		return
	}
	thread, text, _ := strings.Cut(line, " ")
	text = strings.TrimSpace(text)
	if _, rest, resumed := strings.Cut(text, " resumed>"); resumed {
		text = l.unfinished[thread] + rest
		delete(l.unfinished, thread)
	} else if start, cut := strings.CutSuffix(text, "<unfinished ...>"); cut {
		l.unfinished[thread] = start
	}
	if call := stracePatterns().call.FindStringSubmatch(text); call != nil {
		l.addCall(text, parseClock(call[1]), call[2], call[3]+call[4], call[4], call[5])
	}
}

func (l *straceLog) addCall(text string, began int64, name, fd, kind, ends string) {
	proto := map[string]string{"TCP": "tcp", "MPTCP": "tcp", "UDP": "udp", "PING": "icmp", "RAW": "icmp"}[kind]
	sends, named := name == "write" || strings.HasPrefix(name, "send"), straceAddress(text)
	if name == "connect" || l.byFD[fd] == nil {
		l.byFD[fd] = &straceSocket{}
	}
	s := l.byFD[fd]
	if (name == "connect" || sends) && named.IsValid() {
		if proto == "icmp" {
			named = netip.AddrPortFrom(named.Addr(), 0)
		}
		s.peer = named
	}
	if s.peer.IsValid() && (sends || name == "connect" && proto == "tcp") && (s.attempt == nil || s.attempt.Remote != s.peer) {
		s.attempt = l.attemptAt(proto, s.peer, began)
	}
	a := s.attempt
	if a == nil {
		return
	}
	localText, _, _ := strings.Cut(ends, "->")
	local, _ := netip.ParseAddrPort(localText)
	if name == "getsockname" && !local.IsValid() {
		local = named
	}
	if a.Local.Port() == 0 && local.IsValid() && kind != "RAW" {
		a.Local = netip.AddrPortFrom(local.Addr().Unmap(), local.Port())
	}
	if result := stracePatterns().result.FindStringSubmatch(text); result != nil {
		noteResult(a, name, sends, result[1], result[2])
		if a.Began == began {
			a.Returned = began + parseClock(result[3])
		}
	}
	// A call's length leaves out the time that strace took to print it, so the first packet may be later still.
	if a.Local.Port() == 0 && began > a.Returned && began-a.Began < int64(printTime) {
		a.Returned = began
	}
}

// attemptAt finds the attempt of a call that was cut in two, or else adds one.
func (l *straceLog) attemptAt(proto string, remote netip.AddrPort, began int64) *capture.Socket {
	if last := len(l.attempts) - 1; last >= 0 && l.attempts[last].Began == began {
		return l.attempts[last]
	}
	a := capture.NewSocket(proto, remote, began)
	// A call that never returned has no length. Its first packet left at once.
	a.Returned = began + int64(20*time.Millisecond)
	l.attempts = append(l.attempts, &a)
	return &a
}

func noteResult(a *capture.Socket, call string, sends bool, value, errno string) {
	moved, receives := value != "0" && errno == "", call == "read" || strings.HasPrefix(call, "recv")
	connected := value == "0" && (call == "connect" || call == "getpeername" && a.Proto == "tcp")
	switch {
	case connected, moved && (receives || sends && a.Proto == "tcp"):
		a.Answered = true
	case (sends || call == "connect") && !a.Answered && errno != "EINPROGRESS" && errno != "EAGAIN" && errno != "EINTR":
		a.Errno = errno
	}
}

func straceAddress(text string) netip.AddrPort {
	found := stracePatterns().address.FindStringSubmatch(text)
	if found == nil {
		return netip.AddrPort{}
	}
	port, _ := strconv.ParseUint(found[1], 10, 16)
	addr, _ := netip.ParseAddr(found[2])
	return netip.AddrPortFrom(addr.Unmap(), uint16(port))
}

func (l *straceLog) connected() bool {
	return slices.ContainsFunc(l.attempts, func(a *capture.Socket) bool { return a.Answered && a.Proto == "tcp" })
}

// awaitsDatagram reports whether the last attempt is a datagram that has had no answer.
func (l *straceLog) awaitsDatagram() bool {
	last := len(l.attempts) - 1
	return last >= 0 && l.attempts[last].Proto != "tcp" && !l.attempts[last].Answered
}

func (l *straceLog) sockets() (sockets []capture.Socket) {
	for _, a := range l.attempts {
		sockets = append(sockets, *a)
	}
	return sockets
}
