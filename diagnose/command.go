package diagnose

import (
	"cmp"
	"net/netip"
	"slices"

	"synpath/capture"
	"synpath/correlate"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/forward"
	"synpath/internal/phrase"
)

// examineCommand explains a traced command that failed: by its sockets that sent nothing, or else by saying that the network
// is not to blame.
func (d *Diagnosis) examineCommand() {
	n, command := d.network, d.network.Command()
	if command == nil || !command.Failed() || n.Named(command.Host) == nil {
		return
	}
	h := n.Named(command.Host).Host
	ns := n.Inside(h, h.Namespace(command.Namespace))
	type attempt struct {
		proto  string
		remote netip.AddrPort
	}
	done := map[attempt]bool{}
	for i, socket := range command.Sockets {
		a := attempt{socket.Proto, socket.Remote}
		if !socket.Unseen || socket.Answered || done[a] || fellBack(socket, command.Sockets[i+1:]) {
			continue
		}
		if triedOtherVersion(socket, command.Sockets[:i]) {
			continue
		}
		done[a] = true
		// The resolver connects UDP sockets only to learn its source address, and sends nothing on them.
		t := forward.FollowSocket(n, n.Inside(h, h.Namespace(cmp.Or(socket.Namespace, command.Namespace))), socket)
		if socket.Proto != "udp" || socket.Errno != "" || t.End.Waiting != nil {
			d.found.addTrace(t, examine(t), phrase.Text{})
		}
	}
	explainsFailure := func(e *entry) bool {
		brokeFlow := e.Severity == finding.Warning && slices.ContainsFunc(e.Paths, (*correlate.Path).Failed)
		return e.Severity == finding.Error || brokeFlow
	}
	if answered := n.Result.Outcomes[correlate.OK]; answered > 0 && !slices.ContainsFunc(d.found.order, explainsFailure) {
		d.found.add(finding.New(finding.Unexplained, finding.Warning, ns, nil, func(f *finding.Finding) {
			f.Summarize("The command failed although the network answered it: the fault seems to lie above TCP and UDP.")
			f.AddEvidence("%s got a reply, and no request was seen to be lost or turned away.", describe.Count(answered, "flow"))
			if n.Run.HandshakeOnly {
				f.AddEvidence("Only handshakes were captured, so a connection that stalls later would not show.")
			}
			f.AddNext("Read the command's own error. A certificate, a password or an HTTP status fails this way.")
		}))
	}
}

// triedOtherVersion reports whether a socket with no way in its IP version only followed one in the other version that had a
// way. A client tries ::1 after 127.0.0.1 has refused it, even in a container that has no IPv6.
func triedOtherVersion(socket capture.Socket, earlier []capture.Socket) bool {
	return hadNoWay(socket) && slices.ContainsFunc(earlier, func(other capture.Socket) bool {
		otherVersion := other.Remote.Addr().Is6() != socket.Remote.Addr().Is6()
		return otherVersion && other.Remote.Port() == socket.Remote.Port() && !hadNoWay(other)
	})
}

func hadNoWay(socket capture.Socket) bool {
	return socket.Errno == "ENETUNREACH" || socket.Errno == "EADDRNOTAVAIL"
}

// fellBack reports whether the command, finding no way in one IP version or over UDP, tried the other version or TCP.
func fellBack(socket capture.Socket, later []capture.Socket) bool {
	return slices.ContainsFunc(later, func(other capture.Socket) bool {
		otherVersion := other.Remote.Addr().Is6() != socket.Remote.Addr().Is6()
		return hadNoWay(socket) && otherVersion || socket.Errno != "" && socket.Proto == "udp" && other.Proto == "tcp"
	})
}
