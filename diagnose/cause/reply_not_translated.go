package cause

import (
	"net/netip"
	"strings"

	"synpath/capture"
	"synpath/capture/host"
	"synpath/correlate"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/firewall"
	"synpath/diagnose/fix"
	"synpath/diagnose/forward"
	"synpath/diagnose/topology"
	"synpath/internal/netfacts"
	"synpath/internal/phrase"
)

// replyNotTranslated finds a reply that comes back with other addresses than its request had.
func replyNotTranslated(t *forward.Trace) *finding.Candidate {
	if t.End.Kind != forward.WrongReply {
		return nil
	}
	v := t.End.Visit
	src, dst := v.Final()
	if len(v.Hops) > 0 {
		src, dst = forward.Last(v.Hops).Src, forward.Last(v.Hops).Dst
	}
	dnat := dnatNotUndone(t, src)
	var on *topology.Namespace
	if first := t.Reply[0]; dnat != nil {
		on = dnat.Where
	} else if first.Entry == firewall.Sent && first.Src != t.Server() && first.Holds(t.Server().Addr.IP()) {
		on = first.Namespace
	}
	c := finding.AtEnd(t, finding.ReplyNotTranslated, nil, func(f *finding.Finding) {
		f.Basis = forward.Seen
		f.SetBrief("the client expects %s", t.Dst)
		switch {
		case t.Path != nil && !t.Path.WrongReply:
			asked := v.Request().Left.Dst
			f.SetBrief("its request was for %s", asked)
			f.Summarize("The reply reaches %s from %s, and goes no further: the request that passed there was for %s.",
				v.Name, src, asked)
		case src == t.Dst:
			f.Summarize("The reply reaches the client addressed to %s, where it expects %s, so the client discards it.",
				dst, t.Src)
		default:
			f.Summarize("The reply reaches %s from %s, where it expects %s, so the client discards it.", t.Src.Addr, src, t.Dst)
		}
		if dnat != nil {
			f.AddEvidence("The request's destination became %s %s, and the reply was not changed back.",
				dnat.To, describe.WhereRewritten(dnat))
			describeWhyNotUndone(f, t, dnat)
			return
		}
		f.AddEvidence("No rewrite of the request's destination accounts for that.")
		f.AddAdvice("Have the server answer from the address that it was asked at: bind it to %s, and not to all addresses.",
			t.Server().Addr)
		if on == nil {
			describe.CaptureNext(f, t, "", "If a NAT lies between, capture there too, with the hosts' state.")
		}
	})
	c.On = on
	return c
}

// dnatNotUndone returns the DNAT that accounts for the reply's source, or nil.
func dnatNotUndone(t *forward.Trace, src capture.Endpoint) (found *forward.Rewrite) {
	for _, r := range t.Rewrites {
		sharesAddress := r.To.Addr == src.Addr || r.From.Addr == src.Addr
		if r.Field == correlate.Dst && (r.To == src || found == nil && sharesAddress) {
			found = r
		}
	}
	return found
}

func describeWhyNotUndone(f *finding.Finding, t *forward.Trace, dnat *forward.Rewrite) {
	on, client, server := dnat.Where, t.Src.Addr.IP(), dnat.To.Addr.IP()
	rule, notrack := dnat.Rule(), replyNotrack(t, on)
	missesHost := on != nil && (on.SeesEverything() || t.Basis == forward.Predicted) && !forward.Passes(t.Reply, on)
	switch bridge := unfilteredBridge(on, client, server); {
	case bridge != nil:
		f.AddEvidence("Client and backend share the bridge %s, which hands the reply straight across: netfilter never sees it.",
			bridge.Name)
		fix.BridgeFilter(f, on, server.Is6())
	case missesHost && client.IsValid() && server.IsValid():
		f.AddEvidence("The reply does not pass %s: the server has a shorter way to the client.", on.Name)
		fix.MasqueradeDNAT(f, on, client, server)
	case client.IsValid() && netfacts.LikelySubnet(client).Contains(server) && !t.HasState:
		f.AddEvidence("Client and backend seem to share a subnet. If a bridge joins them, " +
			"the reply skips NAT unless br_netfilter is on. " +
			"That is a hint, not proof.")
		f.AddCheck(on, phrase.F("sysctl %s", fix.BridgeFilterSysctl(server.Is6())),
			"On the host that rewrites it, this must be 1.")
	case rule != nil && strings.Contains(rule.Rule.Text(), "daddr set "):
		f.Rule = describe.Rule(*rule)
		f.AddEvidence("On %s, %s sets the address without conntrack, so nothing undoes that.", on.Name, describe.RuleName(*rule))
		f.AddAdvice("Use dnat in a nat chain instead, or add a rule that sets the source of the replies back to %s.",
			dnat.From.Addr)
	case notrack != nil:
		f.Rule = describe.Rule(*notrack)
		f.AddEvidence("On %s, %s exempts the reply from conntrack, which is what undoes NAT.",
			on.Name, describe.RuleName(*notrack))
		f.AddAdvice("Narrow that rule so that it leaves out traffic that is translated.")
	default:
		f.AddNext("The reply has to pass whatever rewrote the request, and that must still know the connection. " +
			"Look for a second way back, a notrack rule, or a load balancer that restores only one address.")
		if on == nil || on.State == nil {
			describe.CaptureNext(f, t, "", "Capture on the host that rewrites it, with its state.")
		}
	}
}

// unfilteredBridge returns the bridge that joins two addresses, if its packets skip netfilter. The namespace may be nil.
func unfilteredBridge(ns *topology.Namespace, a, b netip.Addr) *host.Link {
	if ns == nil {
		return nil
	}
	bridge, subnet := ns.SubnetOf(b)
	if bridge == nil || bridge.Kind != "bridge" || !subnet.Contains(a) {
		return nil
	}
	if filters, known := ns.State.BridgeFilters(bridge.Name, b.Is6()); filters || !known {
		return nil
	}
	return bridge
}

func replyNotrack(t *forward.Trace, on *topology.Namespace) *firewall.Event {
	for _, v := range t.Reply {
		if e := forward.OnlyCertain(v.Firewall().Of(firewall.NoTrack)); v.Namespace == on && e != nil {
			return e
		}
	}
	return nil
}

func bridgesThatSkipNAT(n *topology.Network) (found []*finding.Candidate) {
	for ns, link := range n.Links() {
		for _, own := range link.Addrs {
			addr := own.Addr()
			holdsPods := netfacts.IfaceIs(link.Name, netfacts.PodBridge) && n.PodPrefix(addr).IsValid()
			if !holdsPods || !ns.RunsKubeProxy() || unfilteredBridge(ns, addr, addr) == nil {
				continue
			}
			found = append(found, finding.New(finding.ReplyNotTranslated, finding.Error, ns, nil, func(f *finding.Finding) {
				f.Basis = forward.Predicted
				f.Summarize("On %s, a pod cannot use a Service whose backend is on the same node: "+
					"the reply crosses %s untranslated.",
					ns.Name, link.Name)
				fix.BridgeFilter(f, ns, addr.Is6())
			}))
		}
	}
	return found
}
