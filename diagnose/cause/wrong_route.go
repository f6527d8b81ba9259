package cause

import (
	"cmp"
	"net/netip"
	"slices"

	"synpath/capture/host"
	"synpath/correlate"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/firewall"
	"synpath/diagnose/fix"
	"synpath/diagnose/forward"
	"synpath/diagnose/routing"
	"synpath/diagnose/topology"
	"synpath/internal/netfacts"
	"synpath/internal/phrase"
)

// mainRulePriority is that of the kernel's own rule for the main table.
const mainRulePriority = 32766

// wrongRoute finds a packet that the policy rules send to one table, where another is meant for it and would get it through.
// That another table would work is not enough: a backup link does too.
func wrongRoute(t *forward.Trace) *finding.Candidate {
	for _, v := range mayHaveStrayed(t) {
		chosen := v.Route()
		if chosen.Verdict != routing.Send && chosen.Verdict != routing.NoRoute || len(v.RoutedTo()) != 1 {
			continue
		}
		for _, other := range v.Router().Alternatives(v.RoutingPacket(v.RoutedTo()[0]), chosen) {
			rule, why := ruleForTable(v, &other)
			if why.IsZero() || rule.To.IsValid() && worksByState(t) { // Then it was lost on a way that is right.
				continue
			}
			cure := fix.PolicyRule(v.Namespace, v.Source(), rule)
			replay := t.Replay(t.With(cure.Edits...))
			if !getsFurther(replay, v, &other) || !t.End.Failed() && !isProof(replay) {
				continue
			}
			if !t.End.Failed() {
				cure.Proof = func(edited *topology.Network) bool { return isProof(t.Replay(edited)) }
			}
			return finding.New(finding.WrongRoute, finding.Error, v.Namespace, other.Route, func(f *finding.Finding) {
				describeWrongRoute(f, v, &other, why)
				f.AddFix(cure, "Until the next boot, send it to table %s.", rule.Table)
			})
		}
	}
	return nil
}

// mayHaveStrayed returns the visits of the packet that was lost, if it ended as one does that was sent the wrong way. A
// request that was answered went the right way.
func mayHaveStrayed(t *forward.Trace) []*forward.Visit {
	end := &t.End
	lost := cmp.Or(end.Reached, end.Visit, forward.Last(slices.Concat(t.Request, t.Reply)))
	inTunnel := lost.Trace != t && lost.Trace.Carries != nil
	if inTunnel {
		lost = lost.Trace.Carries
	}
	var fits bool
	switch end.Kind {
	case forward.LeftHost, forward.LostInside, forward.EnteredVPN, forward.NeverSeen, forward.Refused, forward.Unrouted,
		forward.ReportedUnreachable, forward.Loop, forward.NoNeighbour, forward.NoPeer, forward.SourceNotAllowed:
		fits = true
	case forward.NoHandshake, forward.UnknownKey: // The tunnel is at fault, unless it had no business with this packet.
		fits = lost.IsReply
	case forward.Filtered:
		fits = end.Rule.Hook == firewall.Forward && !inTunnel || inTunnel && lost.IsReply
	case forward.Undetermined: // A prediction leaves the saved hosts.
		fits = t.Basis == forward.Predicted
	}
	switch {
	case !fits, end.Kind == forward.LostInside && lost.Route().Verdict == routing.Local: // The latter did get there.
		return nil
	case lost.IsReply:
		return t.Reply
	}
	return t.Request
}

// isProof reports whether the saved state alone takes a request and its reply all the way.
func isProof(replay *forward.Trace) bool {
	return replay.End.Kind == forward.Answered && !replay.HasGap()
}

// worksByState reports whether the saved state, as it is, takes the flow all the way.
func worksByState(t *forward.Trace) bool {
	first := t.Request[0]
	return isProof(forward.Predict(t.Network, forward.Origin{Namespace: first.Namespace, Entry: first.Entry, In: first.In},
		first.Packet))
}

// getsFurther reports whether the replay takes the other route on that visit, and then meets nothing that stops it.
func getsFurther(replay *forward.Trace, v *forward.Visit, other *routing.Decision) bool {
	takesIt := func(again *forward.Visit) bool {
		return again.Index == v.Index && again.IsReply == v.IsReply && again.Route().Leaves(other.Hops[0].Iface)
	}
	return !replay.End.Failed() && slices.ContainsFunc(slices.Concat(replay.Request, replay.Reply), takesIt)
}

// ruleForTable returns the rule that would send the packet to another table, and the sign that this table is meant for it.
// The sign is empty if there is none.
func ruleForTable(v *forward.Visit, other *routing.Decision) (rule host.Rule, sign phrase.Text) {
	chosen, src, dst, way := v.Route(), v.Source(), v.RoutedTo()[0].Addr(), other.Hops[0].Iface
	rule = host.Rule{Priority: mainRulePriority - 1, Action: "lookup", Table: other.Route.Table}
	if chosen.Rule != nil {
		rule.Priority = max(chosen.Rule.Priority, 2) - 1
	}
	link, request := v.State.Link(way), v.Request()
	switch sibling := siblingRule(v, other.Route.Table); {
	case link == nil || link.MasterKind == "vrf" || link.NoCarrier || !src.IsValid():
	case sibling != nil:
		rule.From, rule.Priority = netfacts.Single(src), min(sibling.Priority, rule.Priority)
		sign = phrase.F("Its neighbour %s has the rule %q, and %s has none.", sibling.From.Addr(), sibling, src)
	case v.IsReply && !v.IsOuter() && request != nil && request.InIface() == way && !chosen.Leaves(way):
		rule.From = netfacts.Single(src)
		if chosen.ByPolicy() && v.Proto != correlate.ICMPEcho { // All else should stay in the VPN.
			rule.Proto, rule.SrcPorts = uint8(v.Proto), host.PortRange{First: v.Src.Port, Last: v.Src.Port}
		}
		sign = phrase.F("The request came in by %s, and no rule sends the replies from %s back that way.", way, src)
	case v.State.Holder(src) == link && !chosen.Leaves(way) && other.Route.Table != "main":
		rule.From = netfacts.Single(src)
		sign = phrase.F("%s is an address of %s, and no rule sends the packets from %[1]s to that link's table.", src, way)
	case chosen.ByPolicy() && chosen.Verdict == routing.Send && !other.Hops[0].Gateway.IsValid() && v.LANSubnets(link) != nil &&
		other.Route.Dst.Bits() > 0:
		rule.To = other.Route.Dst
		sign = phrase.F("%s is a neighbour on %s, but the policy rule comes first.", dst, way)
	case other.Route.Dst.Bits() > 0 && (chosen.Route == nil || other.Route.Dst.Bits() > chosen.Route.Dst.Bits()):
		rule.To = other.Route.Dst
		sign = phrase.F("It is more specific for %s, but the rules choose a table before routes are compared.", dst)
	case chosen.ByPolicy() && other.Route.Table == "main" && !v.EntersVPN(): // A VPN is meant to take such packets.
		rule.To = netfacts.Single(dst)
		if v.Trace.Holder(dst) != nil && isProof(v.Trace.Replay(v.Trace.With(fix.PolicyRule(v.Namespace, dst, rule).Edits...))) {
			sign = phrase.F("By the saved state, that one leads all the way to %s.", dst)
		}
	}
	return rule, sign
}

// siblingRule returns a source rule for a table that the packet's source lacks, although the addresses like it have one. Those
// are the addresses of its subnet that the host routes to pods. Where only some have the rule, as on a node with several
// NICs, a neighbour must know the source by the MAC of that table's link.
func siblingRule(v *forward.Visit, table string) *host.Rule {
	src, rules := v.Source(), v.State.Rules
	if src.Is6() {
		rules = v.State.Rules6
	}
	ruleOf := func(addr netip.Addr) int {
		return slices.IndexFunc(rules, func(r host.Rule) bool { return r.Table == table && r.From == netfacts.Single(addr) })
	}
	if v.Entry != firewall.Received || !src.IsValid() || ruleOf(src) >= 0 {
		return nil
	}
	_, subnet := v.SubnetOf(src)
	var found *host.Rule
	allHaveIt, isPod := true, false
	for _, route := range v.Routes() {
		addr := route.Dst.Addr()
		isNear := subnet.Contains(addr) || netfacts.LikelySubnet(src).Contains(addr)
		switch {
		case !route.Dst.IsSingleIP() || !isNear || len(route.Nexthops) != 1 || !v.IsPodLink(route.Nexthops[0].Iface):
		case addr == src:
			isPod = true
		case ruleOf(addr) >= 0:
			found = &rules[ruleOf(addr)]
		default:
			allHaveIt = false
		}
	}
	if !isPod || !allHaveIt && !knownByTable(v, table) {
		return nil
	}
	return found
}

// knownByTable reports whether some host has the packet's source under the MAC of a link that a table routes by.
func knownByTable(v *forward.Visit, table string) bool {
	for _, ns := range v.Trace.Namespaces {
		entry := ns.State.Neighbour(v.Source(), "")
		for _, route := range v.Routes() {
			if entry != nil && route.Table == table && len(route.Nexthops) == 1 {
				if link := v.State.Link(route.Nexthops[0].Iface); link != nil && link.MAC == entry.MAC {
					return true
				}
			}
		}
	}
	return false
}

func describeWrongRoute(f *finding.Finding, v *forward.Visit, other *routing.Decision, sign phrase.Text) {
	chosen, table := v.Route(), other.Route.Table
	if chosen.Verdict == routing.NoRoute {
		f.SetBrief("no rule leads to table %s", table)
		f.Summarize("%s finds no route for %s: its policy rules do not lead to table %s, which has one.",
			v.Name, describe.Packet(v), table)
	} else {
		f.SetBrief("routed by table %s, not %s", chosen.Route.Table, table)
		f.Summarize("%s sends %s out by %s, where table %s would send it by %s.",
			v.Name, describe.Packet(v), describe.Way(chosen.Hops[0]), table, describe.Way(other.Hops[0]))
		f.AddEvidence("The policy rule %q chooses the route %q.", chosen.Rule, chosen.Route)
	}
	f.AddEvidence("The other route is %q. %s", other.Route, sign)
	if other.Rule != nil && !other.Rule.From.IsValid() && table != "main" {
		f.AddEvidence("The packet does not get to that table by the rule %q.", other.Rule)
	}
	marks := v.Firewall().Of(firewall.SetMark)
	testsMark := func(rule *host.Rule) bool { return rule != nil && rule.MarkMask != 0 }
	if len(marks) > 0 && forward.Last(marks).Certain && (testsMark(chosen.Rule) || testsMark(other.Rule)) {
		mark := forward.Last(marks)
		f.Rule = describe.Rule(mark)
		f.AddEvidence("It has the mark %#x, from %s.", mark.Packet.Mark, describe.RuleName(mark))
		f.AddAdvice("If two programs use the same bits of the mark, give one of them other bits.")
		return
	}
	f.AddAdvice("Put a rule for table %s in the network configuration of %s. If a program should add it, check that nothing "+
		"deletes it (systemd-networkd: ManageForeignRoutingPolicyRules=no).", table, v.Name)
}
