package cause

import (
	"synpath/correlate"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/fix"
	"synpath/diagnose/forward"
	"synpath/diagnose/topology"
	"synpath/internal/phrase"
)

// droppedAsUnknown finds a stateful firewall that sees only one direction of the connection.
func droppedAsUnknown(t *forward.Trace) *finding.Candidate {
	if !t.End.StoppedAsUnknown() {
		return nil
	}
	v, e := t.End.Visit, *t.End.Rule
	return finding.AtEnd(t, finding.AsymmetricRoute, e.Rule, func(f *finding.Finding) {
		missed := phrase.Word("reply")
		if v.IsReply {
			missed = "request"
		}
		f.Summarize("%s %s %s because the %s takes another way, so that its conntrack knows of no such connection.",
			v.Name, describe.Stops(e), describe.Packet(v), missed)
		describe.Stop(f, t)
		if t.Path != nil && len(t.Path.ReplyHops) > 0 {
			f.AddEvidence("The request was seen on %s, and the reply on %s.",
				describe.List(describe.SeenOn(t.Request)), describe.List(describe.SeenOn(t.Reply)))
		}
		fix.Symmetry(f, t)
		if dnat := skippedDNAT(v); dnat != nil {
			fix.MasqueradeDNAT(f, dnat, v.Dst.Addr.IP(), v.Source())
			return
		}
		f.AddFix(fix.LetPast(v, e),
			"Or, until the rules are reloaded, let this traffic pass whatever its state.")
	})
}

// skippedDNAT returns the host that would have to restore the reply's source, if the visit hands the reply straight to the
// client instead. Past the rule, the reply would then still be of no use.
func skippedDNAT(v *forward.Visit) *topology.Namespace {
	t, client := v.Trace, v.Dst.Addr.IP()
	if !v.IsReply || v.Src == t.Dst || v.NextHop() != client {
		return nil
	}
	for _, r := range t.Rewrites {
		if r.Field == correlate.Dst && r.Where != nil && !r.Where.Holds(client) && !forward.Passes(t.Reply, r.Where) {
			return r.Where
		}
	}
	return nil
}

// replyGoesAstray finds a reply that a host routes away from the neighbour that brought the request. It is the cause if the
// reply is seen no more. It contributes if the reply then meets a router that has no route for it.
func replyGoesAstray(t *forward.Trace) *finding.Candidate {
	v, severity := t.End.Visit, finding.Error
	if t.End.HasNoRoute() && !forward.Passes(t.Request, v.Namespace) {
		v, severity = v.Previous, finding.Warning
	} else if !t.End.IsPlaceOnly() && !asksForGatewayElsewhere(t) {
		return nil
	}
	// A router that the request did not pass only takes the reply further astray.
	for v != nil && v.IsReply && v.Previous != nil && !forward.Passes(t.Request, v.Namespace) {
		v = v.Previous
	}
	if v == nil || !v.IsReply || v.IsOuter() || v.Left == nil || v.HandedToPod() || !leavesAnotherWay(v) {
		return nil
	}
	return finding.New(finding.AsymmetricRoute, severity, v.Namespace, v.NextHop(), func(f *finding.Finding) {
		f.SetBrief("leaves by another way than the request came")
		f.Summarize("%s sends %s by another way than the request came, and it never arrives.", v.Name, describe.Packet(v))
		f.AddEvidence("The request came in by %s. The reply leaves by the route %q.", v.Request().InIface(), v.Route().Route)
		describe.LastSeen(f, v)
		f.AddEvidence("A stateful firewall, NAT or source check on that way would drop a reply whose request it never saw.")
		client, sender := v.RoutedTo()[0].Addr(), v.Request().SenderAddress()
		if network := t.SubnetAround(client); network.IsValid() && sender.IsValid() && v.Route().Route.Dst.Bits() == 0 {
			f.AddAdvice("Add the route %s via %s to %s, or to its router %s so that it serves all hosts there.",
				network, sender, v.Name, v.NextHop())
		}
		fix.ReturnAddress(f, t)
		fix.Symmetry(f, t)
		f.AddFix(fix.Route(v.Namespace, v.RoutedTo()[0].Addr(), v.Request().SenderAddress()),
			"Until the next boot, send the replies back the same way.")
	})
}

// asksForGatewayElsewhere reports whether the reply ends for want of a next hop on a host that the request did not pass.
func asksForGatewayElsewhere(t *forward.Trace) bool {
	return t.End.Kind == forward.NoNeighbour && t.End.Visit.IsReply && !forward.Passes(t.Request, t.End.Visit.Namespace)
}

func leavesAnotherWay(reply *forward.Visit) bool {
	request, next := reply.Request(), reply.NextHop()
	if request == nil || request.Arrived == nil || !next.IsValid() {
		return false
	}
	sender, router := request.SenderAddress(), reply.Trace.Holder(next)
	if router != nil && forward.Passes(reply.Trace.Request, router) {
		return false
	}
	otherLink := request.In != "" && reply.Out != "" && reply.Out != request.InIface()
	isSender := next == sender || router != nil && router.Holds(sender)
	otherRouter := sender.IsValid() && !isSender && next != reply.Left.Dst.Addr.IP()
	return otherLink || otherRouter
}
