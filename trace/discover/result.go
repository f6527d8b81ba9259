package discover

import (
	"net/netip"
	"slices"

	"synpath/capture"
	"synpath/correlate"
	"synpath/diagnose/forward"
	"synpath/diagnose/topology"
)

// Result is what one run of a probe or a command showed.
type Result struct {
	Leads []Lead
	// Worked means that every request was answered the first time.
	Worked bool
	// Failed means that some request is known to have been lost or refused.
	Failed bool
	// Explained means that a request failed, and that the kernel or a rule says why. Waiting longer would add nothing.
	Explained bool
	// HasCause means that every failure has a cause, and not only a place.
	HasCause bool
	// Backend is the server that a NAT chose for a TCP connection. It is invalid if there was no such choice.
	Backend netip.AddrPort
}

// Examine reads a folder that holds only the flows of one probe or command.
func Examine(evidence *capture.Evidence, ranges capture.Ranges) *Result {
	n := topology.New(evidence, correlate.Correlate(evidence, correlate.Options{}), evidence.KnownRanges(ranges))
	r := &Result{Worked: !n.Command().Failed(), Explained: true, HasCause: true}
	failures := 0
	for _, t := range tracesOf(n) {
		wasResent := t.Path != nil && t.Path.Attempts > 1 && t.Proto == correlate.TCP
		r.Worked, r.Failed = r.Worked && t.End.Kind == forward.Answered && !wasResent, r.Failed || t.End.Failed() || wasResent
		if t.End.Kind != forward.Answered {
			failures++
			r.Explained, r.HasCause = r.Explained && isExplained(&t.End), r.HasCause && t.End.HasCause()
		}
		if t.Proto == correlate.TCP && t.Server() != t.Dst && !r.Backend.IsValid() {
			r.Backend = t.Server().AddrPort()
		}
		r.Leads = append(r.Leads, Leads(t)...)
	}
	r.Explained = r.Explained && failures > 0
	return r
}

// tracesOf leaves out the look-ups that worked on the way to a connection: the DNS server's host has nothing to add.
func tracesOf(n *topology.Network) (traces []*forward.Trace) {
	for _, path := range n.Result.Paths {
		traces = append(traces, forward.Follow(n, path))
	}
	command := n.Command()
	client := n.Named(command.Host)
	for _, socket := range command.Sockets {
		// A socket that got an error at once and sent nothing points nowhere. EHOSTUNREACH comes after ARP has failed.
		isWaiting := socket.Errno == "" || socket.Errno == "EHOSTUNREACH"
		mayNotHaveSent := socket.Proto == "udp" && !command.Probe
		if client != nil && socket.Unseen && !socket.Answered && isWaiting && !mayNotHaveSent {
			ns := n.Inside(client.Host, client.Host.Namespace(command.Namespace))
			traces = append(traces, forward.FollowSocket(n, ns, socket))
		}
	}
	isAnsweredLookUp := func(t *forward.Trace) bool { return t.End.Kind == forward.Answered && t.Path.Question != "" }
	if others := slices.DeleteFunc(slices.Clone(traces), isAnsweredLookUp); len(others) > 0 {
		return others
	}
	return traces
}

// isExplained is false for a rule that matches by chance or by rate, which a resent packet may pass.
func isExplained(end *forward.End) bool {
	if !end.HasCause() || end.Visit == nil || end.Visit.DropReason() == "" {
		return false
	}
	return end.Kind == forward.Unrouted || end.Kind == forward.Filtered && end.Rule.Certain && !end.Rule.Settled
}
