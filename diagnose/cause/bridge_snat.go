package cause

import (
	"cmp"
	"slices"

	"synpath/capture"
	"synpath/capture/host"
	"synpath/capture/packet"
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

// bridgeSNAT finds a source rewrite that happened to a packet that was not being routed.
func bridgeSNAT(t *forward.Trace) (found *finding.Candidate) {
	for _, r := range t.Rewrites {
		if !r.Bridged {
			continue
		}
		b := bridgedRewrite{t, r, cmp.Or(r.Where, t.Owner(r.To.Addr))}
		c := finding.New(finding.BridgeSNAT, finding.Warning, b.on, r.To.Addr, b.describe)
		if c.Rewrite = r; b.losesReply() || b.trips() {
			c.Severity = finding.Error
			return c
		}
		found = cmp.Or(found, c)
	}
	return found
}

type bridgedRewrite struct {
	t *forward.Trace
	*forward.Rewrite
	on *topology.Namespace // nil if unknown
}

// trips reports whether a rule stops the request that would have let the old source pass.
func (b bridgedRewrite) trips() bool {
	return b.t.End.WouldAdmit(b.From.Addr.IP()) && b.t.End.Visit.Src.Addr == b.To.Addr
}

// losesReply reports whether the reply died because it had to go to the new source.
func (b bridgedRewrite) losesReply() bool {
	end := &b.t.End
	if v := cmp.Or(end.Waiting, end.Visit); end.HasCause() && v != nil && v.IsReply && len(v.Hops) == 0 {
		return v.Dst.Addr == b.To.Addr && (end.Kind == forward.NoNeighbour || end.HasNoRoute() || end.DroppedBy(routing.RPFilter))
	}
	if b.t.Outcome() != correlate.ReplyLost || len(b.t.Path.ReplyHops) == 0 || b.t.Path.WrongReply {
		return false
	}
	last := forward.Last(b.t.Path.ReplyHops)
	return last.Dst.Addr == b.To.Addr && (last.Dir != packet.In || b.on == nil || last.Host == b.on.Host)
}

// destination returns where the packet was going as it crossed the bridge.
func (b bridgedRewrite) destination() capture.Endpoint {
	if b.After != nil {
		return b.After.Dst
	}
	_, dst := b.Visit.Final()
	return dst
}

// crossing returns the packet's visit to the bridge's host, or nil. If no capture shows it, the host's state gives it.
func (b bridgedRewrite) crossing(bridge *host.Link) *forward.Visit {
	for _, v := range slices.Backward(b.t.Request) {
		if v.Namespace == b.on {
			return v
		}
	}
	if bridge == nil {
		return nil
	}
	p := forward.Packet{Proto: b.t.Proto, Src: b.From, Dst: b.destination()}
	return &forward.Visit{Namespace: b.on, Trace: b.t, Packet: p, Entry: firewall.Bridged, In: bridge.Name}
}

func (b bridgedRewrite) describe(f *finding.Finding) {
	var v *forward.Visit
	change := phrase.F("rewrites the source %s to %s", b.From.Addr, b.To.Addr)
	if b.on == nil {
		change = phrase.F("a bridge %s %s", describe.WhereRewritten(b.Rewrite), change)
	} else if bridge, _ := b.on.SubnetOf(b.To.Addr.IP()); bridge != nil && bridge.Kind == "bridge" {
		change, v = phrase.F("%s %s inside the bridge %s", b.on.Name, change, bridge.Name), b.crossing(bridge)
	} else {
		change, v = phrase.F("%s %s inside a bridge", b.on.Name, change), b.crossing(nil)
	}
	f.SetBrief("SNAT inside a bridge")
	f.Summarize("%s, on the way to %s.", change, describe.Addr(b.t.Network, b.destination().Addr))
	b.describeSightings(f)
	rule := b.nameRule(f, v)
	b.describeEffect(f)
	b.advise(f, v, rule)
	if b.Where == nil && (b.on == nil || len(b.on.Sources) == 0) {
		b.adviseHypervisor(f)
	} else if v == nil || !v.HasRules() {
		describe.CaptureNext(f, b.t, "", "Capture with the hosts' state, to have the rule named.")
	}
}

func (b bridgedRewrite) describeSightings(f *finding.Finding) {
	if b.Before == nil {
		return
	}
	switch before, after := describe.Place(b.Before.Point), describe.Place(b.After.Point); {
	case b.HasTTL() && b.Before.TTL != b.After.TTL:
		f.AddEvidence("At %s the frame is addressed to another machine: the packet was bridged, not routed.", before)
	case b.HasTTL():
		f.Basis = forward.Seen
		f.AddEvidence("From %s to %s only the source changed, and the TTL stayed %d: the packet was bridged, not routed.",
			before, after, b.After.TTL)
	default:
		f.AddEvidence("From %s to %s only the source changed, and no router seems to lie between. "+
			"The capture shows no TTL (tcpdump -v), which would prove it.", before, after)
	}
}

// nameRule names the rule, and says why a bridged packet met it. It returns nil if the rule is unknown.
func (b bridgedRewrite) nameRule(f *finding.Finding, v *forward.Visit) *firewall.Event {
	if v == nil {
		return nil
	}
	events := v.Firewall().SrcRewrites()
	if len(events) != 1 {
		describe.Candidates(f, events)
		return nil
	}
	e, dst := events[0], v.Dst.Addr.IP()
	if f.Rule = describe.Rule(e); e.Owner() != "" {
		f.SetBrief("SNAT by %s", phrase.Word(e.Owner()))
	}
	f.AddEvidence("On %s, %s is 1, so bridged packets meet its NAT rules.", v.Name, fix.BridgeFilterSysctl(dst.Is6()))
	if _, subnet := v.SubnetOf(v.Source()); subnet.IsValid() && !subnet.Contains(dst) {
		f.AddEvidence("%s takes the packet for one that leaves the network, because %s lies outside %s.",
			describe.RuleName(e), dst, subnet)
	}
	describe.Counter(f, b.t, e.Rule)
	return &e
}

func (b bridgedRewrite) describeEffect(f *finding.Finding) {
	t := b.t
	for _, r := range t.Rewrites[slices.Index(t.Rewrites, b.Rewrite)+1:] {
		if where, e := describe.WhereRewritten(r), r.Rule(); r.ChangesSource() && e != nil {
			f.AddEvidence("The source changes again, to %s, %s, by the rule %q in %s.",
				r.To.Addr, where, e.Rule.Text(), e.Rule.Chain)
		} else if r.ChangesSource() {
			f.AddEvidence("The source changes again, to %s, %s.", r.To.Addr, where)
		}
	}
	if b.trips() {
		f.AddEvidence("The firewall of %s would admit %s, and stops %s.", t.End.Visit.Name, b.From.Addr, b.To.Addr)
	}
	if !b.losesReply() {
		return
	}
	f.AddEvidence("So the reply goes to %s and not to the client, and ends on %s.",
		b.To.Addr, cmp.Or(t.End.Visit, forward.Last(t.Reply)).Name)
	if t.End.DroppedBy(routing.RPFilter) {
		f.AddEvidence("Letting the reply past rp_filter would make the connection work, and leave the rewrite.")
	}
}

// advise takes the visit to the bridge's host and the rule. Either may be nil.
func (b bridgedRewrite) advise(f *finding.Finding, v *forward.Visit, rule *firewall.Event) {
	f.AddAdvice("Keep the masquerade to traffic that leaves by the uplink. Under libvirt, give the guests a second, " +
		"isolated network " +
		"for their traffic with each other.")
	src, dst := b.From.Addr.IP(), b.destination().Addr.IP()
	if v == nil || !src.IsValid() || !dst.IsValid() {
		return
	}
	class := firewall.Class{Src: netfacts.Single(src), Dst: b.t.NetworkOf(dst)}
	if _, subnet := v.SubnetOf(src); subnet.IsValid() {
		class.Src = subnet
	}
	if rule != nil {
		f.AddFix(fix.Bypass(v.Namespace, *rule, class), "Until the rules are reloaded, exempt this traffic.")
		return
	}
	f.AddFix(fix.Postrouting(v.Namespace, src, "nat", phrase.Command("-s %s -d %s -j RETURN", class.Src, class.Dst)),
		"Until the rules are reloaded, exempt this traffic, if the rule is in iptables.")
}

func (b bridgedRewrite) adviseHypervisor(f *finding.Finding) {
	addr := b.To.Addr
	whose := phrase.F("the host that runs the bridge, most likely the guests' hypervisor and gateway")
	if name := describe.Name(b.t.Network, addr); !name.IsZero() {
		whose = phrase.F("%s: most likely their hypervisor, which runs the bridge", name)
	}
	f.AddEvidence("A masquerade gives the packet its own host's address, so %s is %s.", addr, whose)
	next := addr.String()
	if b.on != nil {
		next = b.on.Host.Name
	}
	describe.CaptureNext(f, b.t, next, "Capture on %s next, to have the rule named.", next)
}
