package cause

import (
	"strings"
	"time"

	"synpath/capture/packet"
	"synpath/correlate"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/forward"
	"synpath/internal/phrase"
)

// dnsError finds a look-up that got no usable answer. Where the server only forwarded it, the last server is at fault.
func dnsError(t *forward.Trace) *finding.Candidate {
	if query := blockedQuery(t); query != nil {
		t = forward.Follow(t.Network, query)
	}
	if t.Path == nil || t.Fault() != correlate.BadDNSAnswer && !waitsForUpstream(t) {
		return nil
	}
	d := dnsFailure{Trace: t, last: t.Path}
	for hops := 0; d.last.Next != nil && hops < maxForwarders; hops++ {
		d.last = d.last.Next
	}
	server, code := d.last.Hops[len(d.last.Hops)-1].Dst.Addr, packet.NoError
	if d.last.Answer != nil {
		code = d.last.Answer.Code
	}
	c := finding.New(finding.DNSError, finding.Warning, t.Resident(server), [2]any{server, code}, d.describe)
	if d.last.Outcome.Failed() {
		c.On = t.At(d.last.Hops[0].Point)
	}
	if t.CommandFailed() || t.Outcome().Failed() {
		c.Severity = finding.Error
	}
	return c
}

// blockedQuery returns the query whose answer 0.0.0.0 sent a failed connection to the client's own loopback, or nil.
func blockedQuery(t *forward.Trace) *correlate.Path {
	const justBefore = 2 * time.Second
	if dst := t.Dst.Addr.IP(); t.Proto != correlate.TCP || !t.Outcome().Failed() || !dst.IsLoopback() && !dst.IsUnspecified() {
		return nil
	}
	for _, p := range t.Result.Paths {
		if !p.Failed() { // failures come first
			break
		}
		asked, connected := &p.Hops[0], &t.Path.Hops[0]
		wait := time.Duration(connected.Time - asked.Time)
		isBlocked := p.Fault == correlate.BadDNSAnswer && correlate.IsBlocked(p.Answer)
		if isBlocked && asked.Host == connected.Host && wait >= 0 && wait < justBefore {
			return p
		}
	}
	return nil
}

// maxForwarders ends a chain of forwarders that loops.
const maxForwarders = 8

// waitsForUpstream reports whether a query reached a server that gave no answer, since its own query got none.
func waitsForUpstream(t *forward.Trace) bool {
	return t.Path.Question != "" && t.Path.Next != nil && t.Path.Next.Outcome.Failed() && t.End.IsPlaceOnly()
}

type dnsFailure struct {
	*forward.Trace
	last *correlate.Path // of the query at the end of the chain of forwarders
}

func (d dnsFailure) describe(f *finding.Finding) {
	p := d.Path
	_, question, _ := strings.Cut(p.Question, " ")
	name, tried := phrase.Domain(question), []phrase.Domain{}
	for _, other := range p.Tried { // The shortest is the one that the program asked for.
		if tried = append(tried, phrase.Domain(other)); len(other) < len(name) {
			name = phrase.Domain(other)
		}
	}
	asked, server := describe.Addr(d.Network, d.Dst.Addr), describe.Addr(d.Network, d.last.Origin.Dst.Addr)
	f.Basis = forward.Seen
	if d.last.Outcome.Failed() {
		f.SetBrief("its upstream does not answer")
		f.Summarize("The resolver %s cannot look up %s, because its upstream %s does not answer.", asked, name, server)
		f.AddAdvice("Check that %s is the right upstream, and that it can be reached. "+
			"The finding for that query says how far it got.",
			d.last.Origin.Dst.Addr)
	} else {
		d.describeAnswer(f, name, server)
	}
	switch {
	case p.Answer == nil:
		f.AddEvidence("%s asked %s, and got no answer.", describe.Addr(d.Network, d.Src.Addr), asked)
	case len(p.Tried) > 1:
		f.AddEvidence("%s asked %s for %s. None had an address.",
			describe.Addr(d.Network, d.Src.Addr), asked, describe.List(tried))
	default:
		f.AddEvidence("%s asked %s for %s, and got %s.",
			describe.Addr(d.Network, d.Src.Addr), asked, name, describe.DNSAnswer(p.Answer))
	}
	if d.last != p {
		f.AddEvidence("That resolver sent the same question on to %s.", server)
	}
}

func (d dnsFailure) describeAnswer(f *finding.Finding, name phrase.Domain, server phrase.Text) {
	answer := d.last.Answer
	f.SetBrief("%s", describe.DNSAnswer(answer))
	switch {
	case correlate.IsBlocked(answer):
		f.Summarize("%s answers %s for %s, which is how a DNS filter blocks a name.", server, answer.Addrs()[0], name)
		f.AddAdvice("Allow the name in that server's block list, or look for it in the hosts file there.")
	case answer.Code == packet.NoError:
		f.Summarize("%s knows the name %s, and has no address for it.", server, name)
		f.AddAdvice("Add an address record. A resolver with rebind protection also answers so, " +
			"for a name with a private address.")
	case answer.Code == packet.NXDomain:
		f.Summarize("%s answers NXDOMAIN for %s: it knows no such name.", server, name)
		f.AddAdvice("Check the spelling, the client's search domains, and that this is the server that should know the name.")
	case answer.Code == packet.Refused:
		f.Summarize("%s answers REFUSED for %s: it will not look that name up for this client.", server, name)
		f.AddAdvice("Allow this client on that server, or give the server an upstream if it has none.")
	default:
		f.Summarize("%s answers %s for %s: it could not look that name up.", server, describe.DNSAnswer(answer), name)
		f.AddAdvice("Read that server's log. Its upstream may be out of reach, or the name may fail DNSSEC validation.")
	}
}
