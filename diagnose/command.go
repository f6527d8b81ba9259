package diagnose

import (
	"net/netip"
	"slices"

	"synpath/capture"
	"synpath/correlate"
	"synpath/diagnose/firewall"
	"synpath/diagnose/routing"
)

// examineCommand explains a traced command that failed: its sockets that sent nothing, or else that the network is not
// to blame.
func (q *inquiry) examineCommand() {
	if !q.commandFailed() {
		return
	}
	command := q.Run.Command
	at := slices.IndexFunc(q.machines, func(m *machine) bool { return m.Name == command.Host })
	if at < 0 {
		return
	}
	type attempt struct {
		proto  string
		remote netip.AddrPort
	}
	done := map[attempt]bool{}
	for i, socket := range command.Sockets {
		if a := (attempt{socket.Proto, socket.Remote}); socket.Unseen && !socket.Answered && !done[a] && !fellBack(socket, command.Sockets[i+1:]) {
			done[a] = true
			q.examineSocket(q.machines[at], socket)
		}
	}
	explains := func(e *entry) bool { return e.Severity == Error || e.Code == connectionReset }
	if !slices.ContainsFunc(q.order, explains) && q.result.Outcomes[correlate.OK] > 0 {
		q.report(key{code: unexplained, on: q.machines[at]}, Warning, q.describeCommandFailure)
	}
}

func (q *inquiry) commandFailed() bool {
	return q.Run != nil && q.Run.Command != nil && q.Run.Command.Failed()
}

// fellBack reports whether the command, finding no way in one IP version, tried the other.
func fellBack(socket capture.Socket, later []capture.Socket) bool {
	return (socket.Errno == "ENETUNREACH" || socket.Errno == "EADDRNOTAVAIL") && slices.ContainsFunc(later, func(other capture.Socket) bool {
		return other.Remote.Addr().Is6() != socket.Remote.Addr().Is6()
	}) || socket.Proto == "udp" && socket.Errno != "" && slices.ContainsFunc(later, func(other capture.Socket) bool { return other.Proto == "tcp" })
}

func (q *inquiry) examineSocket(m *machine, socket capture.Socket) {
	s := &story{inquiry: q}
	s.start = &leg{
		machine: m, story: s, entry: firewall.Sent, src: capture.EndpointOf(socket.Local), dst: capture.EndpointOf(socket.Remote),
		proto: map[string]correlate.Proto{"tcp": correlate.TCP, "udp": correlate.UDP, "icmp": correlate.ICMPEcho}[socket.Proto],
	}
	l, command := s.start, q.Run.Command
	if l.proto == correlate.ICMPEcho {
		l.src.Port, l.dst.Port = 0, 0
	}
	inPod := command.Netns != "" || command.Pod != ""
	if inPod {
		s.cause = neighbourSilent(&leg{machine: m, story: s, entry: firewall.Bridged, proto: l.proto, src: l.src, dst: l.dst})
	} else {
		if hops := m.router().Lookup(routing.Packet{Dst: socket.Remote.Addr()}).Hops; len(hops) > 0 && (!socket.Local.IsValid() || socket.Local.Addr().IsUnspecified()) {
			l.src.Addr = capture.AddrOf(hops[0].Src)
		}
		s.cause, _ = s.follow(l)
	}
	// The resolver connects UDP sockets only to learn its source address, and sends nothing on them.
	if l.proto == correlate.UDP && socket.Errno == "" && (s.cause == nil || s.cause.code != arpUnanswered) {
		return
	}
	if s.cause == nil {
		s.cause = neverSent(l, socket, inPod)
	}
	s.setStrayApart()
	q.enterStory(s)
}

func neverSent(l *leg, socket capture.Socket, inPod bool) *claim {
	code, where := "lost-in-host", l.Name
	if socket.Errno == "ENETUNREACH" {
		code = "no-route"
	}
	if inPod {
		where = "the command's network namespace on " + l.Name
	}
	return l.blame(code, socket.Errno, func(d *draft) {
		d.summarize("The command's %s to %s was never seen to leave %s.", protoName(l.proto), l.dst, where)
		if socket.Errno != "" {
			d.Basis = Seen
			d.observe("The command got the error %s.", socket.Errno)
		}
		if socket.Errno == "EMSGSIZE" {
			d.prescribe(l.machine, shell("ip route get", l.dst.Addr), "The packet is larger than the path's MTU, and may not be fragmented. Send a smaller one. This shows an MTU that the host has learnt.")
			return
		}
		if why := l.story.blindness(l.machine, nil); why != "" {
			d.observe("It may have left unseen: %s.", why)
		}
		if !inPod && l.State != nil {
			l.describeDeadEnd(d)
			return
		}
		d.observe("The routes and rules of that namespace were not saved.")
		d.advise("Look there for a route to %s, a neighbour that answers, and rules in the OUTPUT chain.", l.dst.Addr)
	})
}

func (q *inquiry) describeCommandFailure(d *draft) {
	d.summarize("The command failed although the network answered it: the fault seems to lie above TCP and UDP.")
	d.observe("%s got a reply, and no request was seen to be lost or turned away.", capital(plural(q.result.Outcomes[correlate.OK], "flow")))
	if q.Run.HandshakeOnly {
		d.observe("Only handshakes were captured, so a connection that stalls later would not show.")
	}
	d.advise("Read the command's own error. A name that DNS does not know, a certificate, an HTTP status or a slow server fails this way.")
}
