package cause

import (
	"synpath/correlate"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/forward"
)

// connectionReset says who reset a connection that had opened, before any answer came.
func connectionReset(t *forward.Trace) *finding.Candidate {
	if t.End.Kind != forward.Reset {
		return nil
	}
	r := reset{t.End.Visit, t.Path.Cutoff}
	c := finding.New(finding.ConnectionReset, finding.Warning, r.Namespace, t.Server(), r.describe)
	proxyFailed := t.Path.Next != nil && t.Path.Next.Outcome.Failed() // The proxy's own connection has a finding.
	commandFailed := t.Command() != nil && t.Command().Failed()
	if proxyFailed || r.Cutoff.Request == 0 && !commandFailed && !r.isForgedHere() && r.otherTTL() == 0 {
		c.Severity = finding.Info
	}
	return c
}

// reset is a cutoff, on the request's visit where it first appears.
type reset struct {
	*forward.Visit
	*correlate.Cutoff
}

// isForgedHere reports whether a host that only passes the connection on sent the reset.
func (r reset) isForgedHere() bool {
	return r.SentReset() && r.Arrived != nil && r.Left != nil && r.SeesEverything()
}

// otherTTL returns the TTL of the server's SYN-ACK at the same place, if the reset has another, and else 0.
func (r reset) otherTTL() uint8 {
	for _, answer := range r.Trace.Path.ReplyHops {
		if forward.SamePlace(answer.Point, r.At) && answer.HasTTL && r.TTL != 0 && answer.TTL != r.TTL {
			return answer.TTL
		}
	}
	return 0
}

func (r reset) describe(f *finding.Finding) {
	t := r.Trace
	f.Basis = forward.Seen
	if r.Cutoff.Request > 0 {
		f.AddEvidence("The handshake worked and the client sent data. No data came back, only a reset, first seen at %s.",
			describe.Place(r.At))
	} else {
		f.AddEvidence("The handshake worked, and a reset followed at once, first seen at %s.", describe.Place(r.At))
	}
	switch server := t.Server(); {
	case r.isForgedHere():
		f.Summarize("%s resets %s after the handshake, in the name of the server.", r.Name, describe.Flow(t))
		f.AddEvidence("%s only passes this connection on, and received no such reset.", r.Name)
		f.AddNext("Look on %s for a firewall or IPS that reads the data, or that sees only one direction of the connection.",
			r.Name)
	case r.SentReset() && r.Left == nil:
		f.Summarize("%s accepts %s, and resets it before any answer.", r.Name, describe.Flow(t))
		r.adviseOnServer(f)
	case r.HandedToPod() && r.At.Iface == r.Left.Iface:
		f.Summarize("%s accepts the connection to port %d, and resets it before any answer.",
			describe.Addr(t.Network, server.Addr), server.Port)
		r.adviseOnServer(f)
	default:
		r.describeFromBeyond(f)
		return
	}
	describe.Suspects(f, r.Visit, r.ResettingRules())
	if r.State == nil && r.SentReset() {
		describe.CaptureNext(f, t, "", "If a firewall rule sends it, a capture with the hosts' state names the rule.")
	}
}

func (r reset) adviseOnServer(f *finding.Finding) {
	f.AddNext("Read the log of the program on %s. A proxy with no backend, an access list, a connection limit, "+
		"or the wrong protocol for the port ends this way.", r.Trace.Server())
}

// describeFromBeyond is for a reset that the host only received, or whose direction its capture does not show.
func (r reset) describeFromBeyond(f *finding.Finding) {
	t, isForged := r.Trace, false
	f.Summarize("%s is reset after the handshake, by the server or by something that answers in its name.", describe.Flow(t))
	if last := forward.Last(t.Request); last.Namespace != r.Namespace && t.CoverageGap(last.Namespace, r.Left) == nil {
		f.AddEvidence("The capture on %s, nearer to the server, has the handshake and lacks the reset.", last.Name)
		isForged = last.SeesEverything()
	}
	if ttl := r.otherTTL(); ttl != 0 {
		f.AddEvidence("Its TTL is %d where that of the server's SYN-ACK was %d, which points to another sender.", r.TTL, ttl)
	}
	if isForged {
		f.Summarize("Something beyond %s resets %s after the handshake, in the name of the server.", r.Name, describe.Flow(t))
		f.AddNext("Look on the way for a firewall or IPS that reads the data, or that sees only one direction of the connection.")
	} else {
		r.adviseOnServer(f)
	}
	if r.Left != nil && (r.NextAddress() != r.Left.Dst.Addr || !isForged) {
		describe.CaptureAt(f, t, r.NextAddress())
	}
}
