package describe

import (
	"synpath/correlate"
	"synpath/diagnose/finding"
	"synpath/diagnose/firewall"
	"synpath/diagnose/forward"
	"synpath/diagnose/routing"
	"synpath/internal/phrase"
)

// DeadEnd says what the saved state of a namespace has ruled out, and what it has not, where a packet ends there for no
// known reason.
func DeadEnd(f *finding.Finding, v *forward.Visit) {
	route, tproxy := v.Route(), forward.OnlyCertain(v.Firewall().Of(firewall.TProxy))
	switch {
	case v.Misaddressed():
		misaddressed(f, v)
		return
	case v.LeftDNSPort() && route.Verdict == routing.Send:
		leftDNSPort(f, v)
		return
	case tproxy != nil:
		f.Rule = Rule(*tproxy)
		f.SetBrief("handed to a transparent proxy")
		f.Summarize("On %s, %s hands %s to a transparent proxy, which does not take it.", v.Name, RuleName(*tproxy), Packet(v))
		f.AddCheck(v.Namespace, phrase.F("ss -lntup; ip rule"),
			"Check that the proxy listens on the rule's port, and that a policy rule routes its mark to lo.")
		return
	case route.Verdict == routing.Undecided && !route.Reason.IsZero():
		f.AddEvidence("Its route cannot be told: %s.", route.Reason)
	case route.Verdict.Drops():
		f.AddEvidence("Routing would drop it: %s.", route.Reason)
	case route.Verdict == routing.Send && len(route.Hops) > 0:
		f.AddEvidence("By the saved routes it should leave by %s.", route.Hops[0].Iface)
		if link := v.State.Link(route.Hops[0].Iface); link != nil && (link.Down || link.NoCarrier) {
			f.SetBrief("%s has no carrier", link.Name)
			f.Summarize("%s cannot send %s on: its link %s has no carrier.", v.Name, Packet(v), link.Name)
			f.AddAdvice("Check that %s on %s, and whatever is at its other end, is up.", link.Name, v.Name)
			return
		}
		if v.Dst.Addr.IP().Is6() && v.State.Rules6 == nil {
			f.AddEvidence("Its IPv6 policy rules (ip -6 rule) were not saved.")
		}
	}
	firewallRuledOut(f, v)
	if route.Verdict == routing.Local && v.IsFirst() && silentSocket(f, v) {
		return
	}
	if v.State.Drops == nil {
		f.AddNext("Look again with synpath trace, or capture --drop-reasons: newer kernels say why they drop a packet.")
	}
	ProgramsMet(f, v)
}

func firewallRuledOut(f *finding.Finding, v *forward.Visit) {
	switch walk, suspects := v.Firewall(), v.Suspects(); {
	case !v.HasRules():
		f.AddEvidence("The firewall of %s was not saved.", v.Name)
	case len(suspects) > 0:
		Suspects(f, v, suspects)
	case walk.Partial:
		f.AddEvidence("Some of its rules could not be read.")
	case walk.Fate == firewall.Left || walk.Fate == firewall.Delivered:
		f.AddEvidence("No saved firewall rule stops it.")
	}
}

func leftDNSPort(f *finding.Finding, v *forward.Visit) {
	server := v.Trace.Server()
	f.SetBrief("not followed to port %d", server.Port)
	f.Summarize("%s sends %s on to %s, and it fails somewhere beyond.", v.Name, Packet(v), server)
	f.AddEvidence("A DNS query is not followed once NAT has given it another port, so the fault may lie anywhere beyond.")
	f.AddNext("Check that a server listens on %s. To see the packets to it as flows of their own, add --udp-port %d.",
		server, server.Port)
}

func misaddressed(f *finding.Finding, v *forward.Visit) {
	if v.SentRefusal() {
		f.AddEvidence("The frame was for another MAC than that of %s, "+
			"so the answer is most likely from a container on a macvlan link.", v.In)
		f.AddNext("Check that a program in that container listens on the port. Its sockets and rules were not saved.")
		return
	}
	f.SetBrief("sent to a MAC that is not this host's")
	f.Summarize("%s reaches %s in a frame for another MAC than that of its %s, so %s ignores it.",
		Packet(v), v.Name, v.In, v.Name)
	if !v.IsTunnel(v.In) {
		f.AddNext("The sender may have a stale neighbour entry. Or the frame is for another machine or a macvlan container, " +
			"which does not answer.")
		return
	}
	if sender := v.FrameSender(); sender != nil {
		if meant := v.Trace.Holder(sender.NextHop()); meant != nil && meant != v.Namespace {
			f.Summarize("%s sends %s through the tunnel to %s, where it should go to %s.",
				sender.Name, Packet(v), v.Name, meant.Name)
		}
	}
	f.AddAdvice("The sending node has a stale neighbour or forwarding entry (bridge fdb show). " +
		"Restart the network plug-in there.")
}

// silentSocket says so, and reports it, if the namespace's own program accounts for the silence.
func silentSocket(f *finding.Finding, v *forward.Visit) bool {
	dst := v.Trace.Server()
	switch listener, _ := v.State.Listening(uint8(v.Proto), dst.AddrPort()); {
	case v.Proto == correlate.ICMPEcho:
		sysctl := forward.IgnorePingSysctl(dst.Addr.IP())
		if _, saved := v.State.Sysctl(sysctl); !saved {
			f.AddCheck(v.Namespace, phrase.Command("sysctl %s", sysctl), "Check whether it is set to ignore ping.")
		}
	case listener == nil:
	case v.Proto == correlate.UDP:
		f.AddEvidence("A program listens on %s, so it most likely got the request and did not answer.", dst)
		f.AddNext("Read that program's log. A DNS server is often waiting for its own upstream, or does not serve this client.")
		return true

	}
	return false
}

// LookInPod adds the command that lists a pod's sockets, if the address is a known pod's.
func LookInPod(f *finding.Finding, v *forward.Visit) {
	_, dst := v.Final()
	if pod := v.Trace.Cluster.PodAt(dst.Addr.IP()); pod != nil {
		f.AddCheck(nil, phrase.Command("kubectl -n %s exec %s -- netstat -lntu",
			pod.Namespace, pod.Name), "Check what listens in the pod.")
	}
}

// NeverSeen describes a traced command's socket whose packets no capture shows.
func NeverSeen(f *finding.Finding, t *forward.Trace) {
	v, errno := t.End.Visit, t.Socket.Errno
	where, isSaved := v.Name, v.Entry == firewall.Sent
	if !isSaved {
		where = phrase.F("the command's network namespace on %s", v.Name)
	}
	f.Summarize("The command's %s to %s was never seen to leave %s.", Proto(v.Proto), v.Dst, where)
	if errno != "" {
		f.Basis = forward.Seen
		f.AddEvidence("The command got the error %s.", errno)
	}
	if errno == "EMSGSIZE" {
		f.AddCheck(v.Namespace, phrase.Command("ip route get %s", v.Dst.Addr), "The packet is larger than the path's MTU, "+
			"and may not be fragmented. Send a smaller one. This shows an MTU that the host has learnt.")
		return
	}
	if gap := t.CoverageGap(v.Namespace, nil); gap != nil {
		f.AddEvidence("It may have left unseen: %s.", Gap(v.Namespace, gap))
	}
	if isSaved && v.State != nil {
		DeadEnd(f, v)
		return
	}
	f.AddEvidence("The routes and rules of that namespace were not saved.")
	f.AddNext("Look there for a route to %s, a neighbour that answers, and rules in the OUTPUT chain.", v.Dst.Addr)
}
