package trace

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"synpath/capture"
	"synpath/capture/host"
	"synpath/capture/packet"
	"synpath/capture/stream"
	"synpath/correlate"
	"synpath/internal/netfacts"
)

const (
	// A packet's time and a system call's come from one clock, but the kernel may round one of them.
	clockRounding = time.Millisecond
	// relayTime is how soon a sidecar opens the connection that stands in for the command's.
	relayTime = 100 * time.Millisecond
)

// flowSet is a set of flows.
type flowSet = map[*correlate.Match]bool

// socketMatcher tells a command's flows from those of other clients.
type socketMatcher struct {
	run     *capture.Run
	command *capture.Command
	// conntrack are the conntrack entries of the command's host.
	conntrack []host.Connection
	// neighbours are the ARP and NDP messages of all hosts.
	neighbours []capture.Neighbour
	// captured is false if the command's host gave no packets.
	captured bool
}

// attempt is a socket, with the addresses that its packets had before and after NAT on its own host.
type attempt struct {
	*capture.Socket
	proto  uint8
	tuples []host.Tuple
}

// requestTuples returns a conntrack entry's request as it came and as it left. A ping has no destination port.
func requestTuples(entry *host.Connection) (came, left host.Tuple) {
	came, left = entry.Original, host.Tuple{Src: entry.Reply.Dst, Dst: entry.Reply.Src}
	if packet.PlainProto(entry.Proto) == packet.ProtoICMP {
		came.Dst, left.Dst = netip.AddrPortFrom(came.Dst.Addr(), 0), netip.AddrPortFrom(left.Dst.Addr(), 0)
	}
	return came, left
}

// isLocalEnd reports whether an end is the local end of a socket, which may not know its own address.
func isLocalEnd(local, end netip.AddrPort) bool {
	return local.Port() == end.Port() && (local.Addr() == end.Addr() || local.Addr().IsUnspecified())
}

func (m *socketMatcher) attempts() (attempts []attempt) {
	byPort := map[uint16][]*host.Connection{}
	for i := range m.conntrack {
		port := m.conntrack[i].Original.Src.Port()
		byPort[port] = append(byPort[port], &m.conntrack[i])
	}
	for i := range m.command.Sockets {
		s := &m.command.Sockets[i]
		a := attempt{s, host.ProtoNumber(s.Proto), []host.Tuple{{Src: s.Local, Dst: s.Remote}}}
		for _, entry := range byPort[s.Local.Port()] {
			came, left := requestTuples(entry)
			if packet.PlainProto(entry.Proto) == a.proto && isLocalEnd(s.Local, came.Src) && came.Dst == s.Remote {
				a.tuples = append(a.tuples, came, left)
			}
		}
		attempts = append(attempts, a)
	}
	return attempts
}

// requestsOnFirstHost returns a flow's request at its socket and at each hop on the first host. A ping's id is its source port.
func requestsOnFirstHost(flow *correlate.Flow) (tuples []host.Tuple) {
	add := func(src, dst capture.Endpoint) {
		if flow.Proto == correlate.ICMPEcho {
			src.Port = uint16(flow.ID)
		}
		tuples = append(tuples, host.Tuple{Src: src.AddrPort(), Dst: dst.AddrPort()})
	}
	add(flow.Origin.Src, flow.Origin.Dst)
	for _, hop := range flow.Hops {
		if hop.Host == flow.Hops[0].Host {
			add(hop.Src, hop.Dst)
		}
	}
	return tuples
}

// startsWithin reports whether a flow began between two times on the command's host. Where that host was captured, only
// a flow that it saw can be the command's.
func (m *socketMatcher) startsWithin(flow *correlate.Flow, from, to int64) bool {
	if at := slices.IndexFunc(flow.Hops, func(hop correlate.Hop) bool { return hop.Host.Name == m.command.Host }); at >= 0 {
		return flow.Hops[at].Time >= from-int64(clockRounding) && flow.Hops[at].Time <= to+int64(clockRounding)
	}
	there, here := m.hostRecord(flow.Hops[0].Host.Name), m.hostRecord(m.command.Host)
	start, margin := flow.Hops[0].Time-there.ClockOffset+here.ClockOffset, there.ClockError+here.ClockError+int64(clockRounding)
	return !m.captured && start >= from-margin && start <= to+2*margin
}

func (m *socketMatcher) hostRecord(name string) capture.RunHost {
	if at := slices.IndexFunc(m.run.Hosts, func(h capture.RunHost) bool { return h.Name == name }); at >= 0 {
		return m.run.Hosts[at]
	}
	return capture.RunHost{}
}

const forever = 1 << 62

// A socketTest says whether a flow could be a socket's.
type socketTest func(a *attempt, flow *correlate.Flow, request host.Tuple) bool

func (m *socketMatcher) sameEnds(a *attempt, flow *correlate.Flow, request host.Tuple) bool {
	isRequest := func(tuple host.Tuple) bool { return isLocalEnd(tuple.Src, request.Src) && tuple.Dst == request.Dst }
	return slices.ContainsFunc(a.tuples, isRequest) && m.startsWithin(flow, a.Began, forever)
}

// sameSource is for a destination that changed inside connect, as under Cilium, or with no conntrack to tell of it.
func (m *socketMatcher) sameSource(a *attempt, flow *correlate.Flow, request host.Tuple) bool {
	return isLocalEnd(a.Local, request.Src) && m.startsWithin(flow, a.Began, a.Returned+int64(netfacts.LongestARPWait))
}

// sameMoment is for a source that is unknown, or was rewritten out of sight. A socket whose port is known, and that had
// no answer, may have sent nothing: it must not be given another client's flow.
func (m *socketMatcher) sameMoment(a *attempt, flow *correlate.Flow, request host.Tuple) bool {
	until := a.Returned
	switch {
	case a.Local.Port() == 0 && m.awaitedNeighbour(a):
		until += int64(netfacts.LongestARPWait)
	case a.Local.Port() == 0 || !m.captured:
	case a.Answered && request.Src.Addr() == a.Local.Addr():
		until += int64(relayTime)
	default:
		return false
	}
	return request.Dst.Addr() == a.Remote.Addr() && (request.Dst.Port() == a.Remote.Port() || a.Remote.Port() == 0) &&
		m.startsWithin(flow, a.Began, until)
}

// awaitedNeighbour reports whether the host asked for a MAC during the call, so that the first packet left only after it.
func (m *socketMatcher) awaitedNeighbour(a *attempt) bool {
	return slices.ContainsFunc(m.neighbours, func(n capture.Neighbour) bool {
		duringCall := n.First <= a.Returned+int64(relayTime) && n.Last >= a.Began-int64(clockRounding)
		return !n.Answer && n.Point.Host.Name == m.command.Host && duringCall
	})
}

// choose returns the command's flows, and marks the sockets that have none. Surer tests go first.
func (m *socketMatcher) choose(attempts []attempt, matches []*correlate.Match) flowSet {
	byPort, byAddr := map[uint16][]*correlate.Match{}, map[netip.Addr][]*correlate.Match{}
	for _, match := range matches {
		for _, request := range requestsOnFirstHost(match.Flow) {
			byPort[request.Src.Port()] = appendOnce(byPort[request.Src.Port()], match)
			byAddr[request.Dst.Addr()] = appendOnce(byAddr[request.Dst.Addr()], match)
		}
	}
	own := flowSet{}
	assign := func(a *attempt, candidates []*correlate.Match, passes socketTest, several bool) {
		for _, match := range candidates {
			isFree := several || a.Unseen && !own[match]
			fits := func(request host.Tuple) bool { return passes(a, match.Flow, request) }
			if uint8(match.Flow.Proto) == a.proto && isFree && slices.ContainsFunc(requestsOnFirstHost(match.Flow), fits) {
				own[match], a.Unseen = true, false
			}
		}
	}
	for i := range attempts {
		attempts[i].Unseen = true
		for _, tuple := range attempts[i].tuples {
			assign(&attempts[i], byPort[tuple.Src.Port()], m.sameEnds, true)
		}
	}
	for i := range attempts {
		if a := &attempts[i]; a.Unseen {
			assign(a, byPort[a.Local.Port()], m.sameSource, a.proto == packet.ProtoUDP)
		}
		if a := &attempts[i]; a.Unseen {
			assign(a, byAddr[a.Remote.Addr()], m.sameMoment, false)
		}
	}
	return own
}

func appendOnce(matches []*correlate.Match, match *correlate.Match) []*correlate.Match {
	if len(matches) > 0 && matches[len(matches)-1] == match {
		return matches
	}
	return append(matches, match)
}

// guessByTime returns the flows that began on the command's host while it ran. If some are to an address among its
// arguments, it returns only those.
func (m *socketMatcher) guessByTime(run *stream.Exit, matches []*correlate.Match) (guessed []*correlate.Match) {
	isSeparator := func(r rune) bool { return strings.ContainsRune(" /@[]=,", r) }
	words := strings.FieldsFunc(strings.Join(m.command.Args[1:], " "), isSeparator)
	isNamed := func(match *correlate.Match) bool {
		target := match.Flow.Origin.Dst.Addr.String()
		return slices.ContainsFunc(words, func(word string) bool { return word == target || strings.HasPrefix(word, target+":") })
	}
	inNamespace := m.command.Netns+m.command.Pod+m.command.Container != "" || len(run.Delegated) > 0
	for _, match := range matches {
		first := &match.Flow.Hops[0]
		onLoopback := first.Src.Addr.IP().IsLoopback() || first.Iface == "lo"
		sentHere := first.Host.Name == m.command.Host && (inNamespace || first.Dir == packet.Out || onLoopback)
		if (sentHere || !m.captured) && m.startsWithin(match.Flow, run.Began, cmp.Or(run.Ended, forever)) {
			guessed = append(guessed, match)
		}
	}
	if slices.ContainsFunc(guessed, isNamed) {
		return slices.DeleteFunc(guessed, func(match *correlate.Match) bool { return !isNamed(match) })
	}
	return guessed
}

// addRelayed adds what a proxy or a resolver did on behalf of one of the command's flows.
func addRelayed(own flowSet, matches []*correlate.Match) {
	byQuestion := map[string][]*correlate.Match{}
	for _, match := range matches {
		if question := match.Flow.Question; question != "" {
			byQuestion[question] = append(byQuestion[question], match)
		}
	}
	for queue := slices.Collect(maps.Keys(own)); len(queue) > 0; queue = queue[1:] {
		for _, next := range append([]*correlate.Match{queue[0].Next}, byQuestion[queue[0].Flow.Question]...) {
			if next != nil && !own[next] && (next == queue[0].Next || isUpstreamQuery(queue[0].Flow, next.Flow)) {
				own[next], queue = true, append(queue, next)
			}
		}
	}
}

// isUpstreamQuery reports whether the server of one DNS query sent the other, before it answered.
func isUpstreamQuery(query, upstream *correlate.Flow) bool {
	arrived, sent := &query.Hops[len(query.Hops)-1], &upstream.Hops[0]
	answered := arrived.Time + int64(relayTime)
	if len(query.ReplyHops) > 0 && query.ReplyHops[0].Host == arrived.Host {
		answered = query.ReplyHops[0].Time
	}
	fromServer := upstream.Origin.Src.Addr == arrived.Dst.Addr || arrived.Dir == packet.In && sent.Dir == packet.Out
	beforeAnswer := sent.Time > arrived.Time && sent.Time < answered
	return sent.Host == arrived.Host && fromServer && upstream.Origin.Dst != query.Origin.Dst && beforeAnswer
}
