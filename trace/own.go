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
)

const (
	// A packet's time and a system call's come from one clock, but the kernel may round one of them.
	sameClock = time.Millisecond
	// relayTime is how soon a sidecar opens the connection that stands in for the command's.
	relayTime = 100 * time.Millisecond
	// queueTime is how long a first packet may wait for ARP.
	queueTime = 4 * time.Second
)

// owner tells a command's flows from those of other clients.
type owner struct {
	run     *capture.Run
	command *capture.Command
	// translated are the conntrack entries of the command's host.
	translated []host.Connection
	// neighbours are the ARP and NDP messages of all hosts.
	neighbours []capture.Neighbour
	// captured is false if the command's host gave no packets.
	captured bool
}

// attempt is a socket, with each form that its packets may have had where they were first seen.
type attempt struct {
	*capture.Socket
	proto uint8
	forms []host.Tuple
}

// request returns a conntrack entry's request as it came and as it left. A ping has no destination port.
func request(entry *host.Connection) (came, left host.Tuple) {
	came, left = entry.Original, host.Tuple{Src: entry.Reply.Dst, Dst: entry.Reply.Src}
	if packet.PlainProto(entry.Proto) == packet.ProtoICMP {
		came.Dst, left.Dst = netip.AddrPortFrom(came.Dst.Addr(), 0), netip.AddrPortFrom(left.Dst.Addr(), 0)
	}
	return came, left
}

// fits reports whether an end is the local end of a socket, which may not know its own address.
func fits(local, end netip.AddrPort) bool {
	return local.Port() == end.Port() && (local.Addr() == end.Addr() || local.Addr().IsUnspecified())
}

func (o *owner) attempts() (attempts []attempt) {
	byPort := map[uint16][]*host.Connection{}
	for i := range o.translated {
		port := o.translated[i].Original.Src.Port()
		byPort[port] = append(byPort[port], &o.translated[i])
	}
	for i := range o.command.Sockets {
		s := &o.command.Sockets[i]
		a := attempt{s, host.ProtoNumber(s.Proto), []host.Tuple{{Src: s.Local, Dst: s.Remote}}}
		for _, entry := range byPort[s.Local.Port()] {
			if came, left := request(entry); packet.PlainProto(entry.Proto) == a.proto && fits(s.Local, came.Src) && came.Dst == s.Remote {
				a.forms = append(a.forms, came, left)
			}
		}
		attempts = append(attempts, a)
	}
	return attempts
}

// ends returns a flow's request at its socket and at each hop on the first host. A ping's id is its source port.
func ends(flow *correlate.Flow) (tuples []host.Tuple) {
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
func (o *owner) startsWithin(flow *correlate.Flow, from, to int64) bool {
	if at := slices.IndexFunc(flow.Hops, func(hop correlate.Hop) bool { return hop.Host.Name == o.command.Host }); at >= 0 {
		return flow.Hops[at].Time >= from-int64(sameClock) && flow.Hops[at].Time <= to+int64(sameClock)
	}
	there, here := o.hostRecord(flow.Hops[0].Host.Name), o.hostRecord(o.command.Host)
	start, margin := flow.Hops[0].Time-there.ClockOffset+here.ClockOffset, there.ClockError+here.ClockError+int64(sameClock)
	return !o.captured && start >= from-margin && start <= to+2*margin
}

func (o *owner) hostRecord(name string) capture.RunHost {
	if at := slices.IndexFunc(o.run.Hosts, func(h capture.RunHost) bool { return h.Name == name }); at >= 0 {
		return o.run.Hosts[at]
	}
	return capture.RunHost{}
}

const forever = 1 << 62

// A test says whether a flow could be a socket's.
type test func(a *attempt, flow *correlate.Flow, request host.Tuple) bool

func (o *owner) sameEnds(a *attempt, flow *correlate.Flow, request host.Tuple) bool {
	return slices.ContainsFunc(a.forms, func(form host.Tuple) bool { return fits(form.Src, request.Src) && form.Dst == request.Dst }) &&
		o.startsWithin(flow, a.Began, forever)
}

// sameSource is for a destination that changed inside connect, as under Cilium, or with no conntrack to tell of it.
func (o *owner) sameSource(a *attempt, flow *correlate.Flow, request host.Tuple) bool {
	return fits(a.Local, request.Src) && o.startsWithin(flow, a.Began, a.Returned+int64(queueTime))
}

// sameMoment is for a source that is unknown, or was rewritten out of sight. A socket whose port is known, and that had
// no answer, may have sent nothing: it must not be given another client's flow.
func (o *owner) sameMoment(a *attempt, flow *correlate.Flow, request host.Tuple) bool {
	until := a.Returned
	switch {
	case a.Local.Port() == 0 && o.awaitedNeighbour(a):
		until += int64(queueTime)
	case a.Local.Port() == 0 || !o.captured:
	case a.Answered && request.Src.Addr() == a.Local.Addr():
		until += int64(relayTime)
	default:
		return false
	}
	return request.Dst.Addr() == a.Remote.Addr() && (request.Dst.Port() == a.Remote.Port() || a.Remote.Port() == 0) &&
		o.startsWithin(flow, a.Began, until)
}

// awaitedNeighbour reports whether the host asked for a MAC during the call, so that the first packet left only after it.
func (o *owner) awaitedNeighbour(a *attempt) bool {
	return slices.ContainsFunc(o.neighbours, func(n capture.Neighbour) bool {
		return !n.Answer && n.Point.Host.Name == o.command.Host && n.First <= a.Returned+int64(relayTime) && n.Last >= a.Began-int64(sameClock)
	})
}

// choose returns the command's flows, and marks the sockets that have none. Surer tests go first.
func (o *owner) choose(attempts []attempt, matches []*correlate.Match) map[*correlate.Match]bool {
	byPort, byAddr := map[uint16][]*correlate.Match{}, map[netip.Addr][]*correlate.Match{}
	for _, match := range matches {
		for _, request := range ends(match.Flow) {
			byPort[request.Src.Port()] = appendOnce(byPort[request.Src.Port()], match)
			byAddr[request.Dst.Addr()] = appendOnce(byAddr[request.Dst.Addr()], match)
		}
	}
	own := map[*correlate.Match]bool{}
	claim := func(a *attempt, candidates []*correlate.Match, passes test, several bool) {
		for _, match := range candidates {
			if uint8(match.Flow.Proto) == a.proto && (several || a.Unseen && !own[match]) &&
				slices.ContainsFunc(ends(match.Flow), func(request host.Tuple) bool { return passes(a, match.Flow, request) }) {
				own[match], a.Unseen = true, false
			}
		}
	}
	for i := range attempts {
		attempts[i].Unseen = true
		for _, form := range attempts[i].forms {
			claim(&attempts[i], byPort[form.Src.Port()], o.sameEnds, true)
		}
	}
	for i := range attempts {
		if a := &attempts[i]; a.Unseen {
			claim(a, byPort[a.Local.Port()], o.sameSource, a.proto == packet.ProtoUDP)
		}
		if a := &attempts[i]; a.Unseen {
			claim(a, byAddr[a.Remote.Addr()], o.sameMoment, false)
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

// guess returns the flows that began on the command's host while it ran. If some are to an address among its
// arguments, it returns only those.
func (o *owner) guess(run *stream.Exit, matches []*correlate.Match) (guessed []*correlate.Match) {
	words := strings.FieldsFunc(strings.Join(o.command.Args[1:], " "), func(r rune) bool { return strings.ContainsRune(" /@[]=,", r) })
	isNamed := func(match *correlate.Match) bool {
		target := match.Flow.Origin.Dst.Addr.String()
		return slices.ContainsFunc(words, func(word string) bool { return word == target || strings.HasPrefix(word, target+":") })
	}
	inNamespace := o.command.Netns != "" || o.command.Pod != ""
	for _, match := range matches {
		first := &match.Flow.Hops[0]
		sentHere := first.Host.Name == o.command.Host && (inNamespace || first.Dir == packet.Out || first.Src.Addr.IP().IsLoopback() || first.Iface == "lo")
		if (sentHere || !o.captured) && o.startsWithin(match.Flow, run.Began, cmp.Or(run.Ended, forever)) {
			guessed = append(guessed, match)
		}
	}
	if slices.ContainsFunc(guessed, isNamed) {
		return slices.DeleteFunc(guessed, func(match *correlate.Match) bool { return !isNamed(match) })
	}
	return guessed
}

// addRelayed adds what a proxy or a resolver did on behalf of one of the command's flows.
func addRelayed(own map[*correlate.Match]bool, matches []*correlate.Match) {
	byQuestion := map[string][]*correlate.Match{}
	for _, match := range matches {
		if question := match.Flow.Question; question != "" {
			byQuestion[question] = append(byQuestion[question], match)
		}
	}
	for queue := slices.Collect(maps.Keys(own)); len(queue) > 0; queue = queue[1:] {
		for _, next := range append([]*correlate.Match{queue[0].Next}, byQuestion[queue[0].Flow.Question]...) {
			if next != nil && !own[next] && (next == queue[0].Next || forwards(queue[0].Flow, next.Flow)) {
				own[next], queue = true, append(queue, next)
			}
		}
	}
}

// forwards reports whether the server of one DNS query sent the other, before it answered.
func forwards(query, upstream *correlate.Flow) bool {
	arrived, sent := &query.Hops[len(query.Hops)-1], &upstream.Hops[0]
	answered := arrived.Time + int64(relayTime)
	if len(query.ReplyHops) > 0 && query.ReplyHops[0].Host == arrived.Host {
		answered = query.ReplyHops[0].Time
	}
	fromServer := upstream.Origin.Src.Addr == arrived.Dst.Addr || arrived.Dir == packet.In && sent.Dir == packet.Out
	return sent.Host == arrived.Host && fromServer && upstream.Origin.Dst != query.Origin.Dst && sent.Time > arrived.Time && sent.Time < answered
}
