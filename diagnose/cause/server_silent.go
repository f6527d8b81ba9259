package cause

import (
	"cmp"

	"synpath/capture/packet"
	"synpath/correlate"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/forward"
	"synpath/internal/phrase"
)

// serverSilent finds a request that the server's kernel took, and that its program did not answer. Behind a proxy whose own
// connection failed, that one has the finding.
func serverSilent(t *forward.Trace) *finding.Candidate {
	if fault := t.Fault(); fault != correlate.Unanswered && fault != correlate.ClosedUnanswered {
		return nil
	}
	if next := t.Path.Next; next != nil && next.Failed() {
		return nil
	}
	last := forward.Last(t.Request)
	c := finding.New(finding.ServerSilent, finding.Warning, t.Resident(t.Server().Addr), t.Server(), func(f *finding.Finding) {
		describeSilentServer(f, last)
	})
	if reply := t.Path.ReplyHops; len(reply) > 0 && (reply[0].Dir == packet.Out || reply[0].Iface == "lo") && last.Left == nil {
		c.On = cmp.Or(c.On, last.Namespace)
	}
	if t.CommandFailed() && t.Path.Ending.Received == 0 {
		c.Severity = finding.Error
	}
	return c
}

func describeSilentServer(f *finding.Finding, last *forward.Visit) {
	t := last.Trace
	e, server := t.Path.Ending, phrase.F("%s, port %d", describe.Addr(t.Network, t.Server().Addr), t.Server().Port)
	f.Basis = forward.Seen
	switch {
	case t.Fault() == correlate.ClosedUnanswered:
		f.SetBrief("closed with no answer")
		f.Summarize("The program on %s, closes the connection without any answer.", server)
		f.AddNext("Read that program's log. It may expect another protocol, such as TLS or a PROXY header, refuse this client, " +
			"or be a proxy with no backend.")
	case e.Received > 0:
		f.Basis = forward.Inferred
		f.SetBrief("then silent")
		f.Summarize("The program on %s, sent %s and then nothing for %s, until the client gave up.",
			server, describe.Count(e.Received, "byte"), describe.Duration(e.Idle))
		f.AddNext("Read that program's log. It may be slow, or waiting for something of its own, such as a database.")
	default:
		f.SetBrief("never answered")
		f.Summarize("The program on %s, takes the connection and gives no answer for %s.", server, describe.Duration(e.Idle))
		f.AddNext("Check whether that program is frozen or overloaded, or is waiting for something of its own.")
	}
	if e.Sent > 0 {
		f.AddEvidence("The server's kernel got the client's %s, so the way there works.", describe.Count(e.Sent, "byte"))
	} else {
		f.AddEvidence("The handshake worked, and neither side sent any data.")
	}
	if listener := last.Listener(); listener != nil && listener.Queued > 0 {
		f.AddEvidence("%s has not accepted %s in its queue.", describe.Process(listener),
			describe.Count(listener.Queued, "connection"))
	}
	if beyond := last.Left != nil && !last.HandedToPod(); beyond && t.Fault() == correlate.Unanswered {
		f.Basis = forward.Inferred
		f.AddEvidence("The server was not captured. An answer that is too large for the path would look the same from here.")
		describe.CaptureAt(f, t, t.Server().Addr)
	}
}
