package cause

import (
	"slices"

	"synpath/capture"
	"synpath/capture/host"
	"synpath/correlate"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/firewall"
	"synpath/diagnose/forward"
	"synpath/internal/phrase"
)

// lossyShare is the least part of a server's flows, or of a run of pings, that must lose packets. Every network loses a few.
const lossyShare = 0.01

// packetLoss finds loss that the traffic survived.
func packetLoss(t *forward.Trace) *finding.Candidate {
	if t.Path == nil || t.Path.Loss == nil {
		return nil
	}
	l := loss{Trace: t, Loss: t.Path.Loss}
	isRare := float64(l.AllFlows) < lossyShare*float64(t.Path.ToServer) || float64(l.Lost) < lossyShare*float64(l.Sent)
	if isRare || l.AllLost == 1 && t.Command() == nil {
		return nil
	}
	l.locate()
	c := finding.New(finding.PacketLoss, finding.Warning, nil, [3]any{placeKey(l.Reached), placeKey(l.Missed), l.rule()},
		l.describe)
	if l.Reached != nil {
		c.On = t.At(l.Reached)
	}
	return c
}

type loss struct {
	*forward.Trace
	*correlate.Loss
	inside   *forward.Visit // the packet's visit up to where it was lost, if that was inside a namespace
	suspects []firewall.Event
}

func placeKey(at *capture.Point) (key [2]string) {
	if at != nil {
		key = [2]string{at.Host.Name, at.Iface}
	}
	return key
}

// locate finds the rules that stop some such packets, and not all.
func (l *loss) locate() {
	visits, size := l.Request, 0
	if l.Data {
		size = forward.SmallPacket
	} else if l.Back {
		visits = l.Reply
	}
	v, hop := forward.VisitAt(visits, l.Reached)
	if v == nil || l.Missed != nil && l.At(l.Missed) != v.Namespace || l.Missed == nil && (v.Left != nil || v.Arrived == nil) {
		return
	}
	l.inside = v.Carrying(size, hop)
	if l.Data && l.Back { // The place is one of the request's, and the server's data passes it the other way.
		if l.inside = nil; forward.Passes(l.Reply, v.Namespace) {
			back := slices.IndexFunc(l.Reply, func(reply *forward.Visit) bool { return reply.Namespace == v.Namespace })
			l.inside = l.Reply[back].Carrying(size, 0)
		}
	}
	if l.inside != nil && l.inside.HasRules() {
		l.suspects = slices.DeleteFunc(l.inside.Firewall().Stops(), func(e firewall.Event) bool {
			return e.Kind != firewall.Drop || e.Rule.Counter().Known && e.Rule.Counter().Packets == 0 && !e.Rule.IsPolicy()
		})
	}
}

func (l *loss) rule() *firewall.Rule {
	if len(l.suspects) != 1 {
		return nil
	}
	return l.suspects[0].Rule
}

func (l *loss) what() phrase.Word {
	switch {
	case l.Data:
		return "data segments"
	case l.Proto == correlate.ICMPEcho && l.Back:
		return "echo replies"
	case l.Proto == correlate.ICMPEcho:
		return "pings"
	case l.Proto == correlate.UDP && l.Back:
		return "DNS answers"
	case l.Proto == correlate.UDP:
		return "DNS queries"
	case l.Back:
		return "SYN-ACKs"
	}
	return "SYNs"
}

func (l *loss) where() phrase.Text {
	switch {
	case l.Reached == nil:
		return phrase.F("on the way")
	case l.inside != nil:
		return phrase.F("inside %s", l.inside.Name)
	case l.Missed != nil:
		return phrase.F("between %s and %s", describe.Place(l.Reached), describe.Place(l.Missed))
	}
	return phrase.F("at or beyond %s", describe.Place(l.Reached))
}

func (l *loss) describe(f *finding.Finding) {
	f.Basis = forward.Seen
	f.SetBrief("some %s are lost", l.what())
	f.Summarize("%s works, but some %s are lost %s.", describe.Flow(l.Trace), l.what(), l.where())
	if l.Proto == correlate.ICMPEcho {
		f.AddEvidence("%d of %d pings got no reply.", l.Lost, l.Sent)
	} else {
		f.AddEvidence("%d of %s to that server had to resend, %s in all. Waiting for that took %s.", l.AllFlows,
			describe.Count(l.Path.ToServer, "flow"), describe.Count(l.AllLost, "time"), describe.Duration(l.AllCost))
	}
	if l.Missed == nil && !l.Back && l.inside == nil {
		f.AddEvidence("The captures do not show whether it is they or the replies to them that are lost.")
	}
	switch {
	case l.rule() != nil:
		l.describeDroppingRule(f)
	case len(l.suspects) > 0:
		describe.Suspects(f, l.inside, l.suspects)
	case l.inside != nil && l.inside.State != nil:
		l.describeHost(f)
	case l.LargestPassed > 0:
		f.AddEvidence("Segments of up to %d bytes were sent, and none of over %d got through.", l.LargestSent, l.LargestPassed)
		f.AddNext("Check the MTU there, and that ICMP \"too big\" gets back. The sender seems to have fallen back to small " +
			"segments, as it does in an MTU black hole.")
	case l.Missed != nil:
		f.AddNext("Look there for errors or a full queue on a link, a policer, or a bond or ECMP route with one dead member.")
	default:
		describe.CaptureNext(f, l.Trace, "", "Capture on both ends and the hosts between, which shows where they are lost.")
	}
}

func (l *loss) describeDroppingRule(f *finding.Finding) {
	v, e := l.inside, l.suspects[0]
	f.Rule = describe.Rule(e)
	f.Summarize("On %s, %s drops some %s of %s.", v.Name, describe.RuleName(e), l.what(), describe.Flow(l.Trace))
	describe.Counter(f, l.Trace, e.Rule)
	if limit := v.Rules().RateLimit(v.Trip(), e); limit != nil {
		f.Summarize("On %s, a rate limit drops some %s of %s.", v.Name, l.what(), describe.Flow(l.Trace))
		f.AddEvidence("The limit is set by the rule %q.", limit.Text())
		f.AddAdvice("Raise that limit and its burst, count it for each client, or exempt %s from it.", v.Src.Addr)
		return
	}
	f.AddAdvice("Check what that rule is for. Whether it matches changes from one packet to the next.")
}

func (l *loss) describeHost(f *finding.Finding) {
	v := l.inside
	if reason := v.DropReason(); reason != "" {
		f.AddEvidence("The kernel of %s recorded such a drop, with the reason %s.", v.Name, reason)
	}
	if describe.Growth(f, v.Namespace, host.ConntrackInsertFailed) {
		f.AddAdvice("Two packets raced for one conntrack entry. For DNS, set the resolver option single-request-reopen. " +
			"For SNAT, add --random-fully to the rule.")
		return
	}
	f.AddCheck(v.Namespace, phrase.F("ip -s link; tc -s qdisc show; nstat"), "Look for a counter of drops that rises.")
}
