package diagnose

import (
	"net/netip"
	"slices"

	"synpath/capture"
	"synpath/correlate"
	"synpath/diagnose/firewall"
)

// The notes in this file add to a finding what NAT has to do with it.

// noteRedirection says which rule sent the request to the place where nothing answers: that may be what is wrong.
func (s *story) noteRedirection(d *draft) {
	if s.path == nil {
		return
	}
	c := s.cause
	i := slices.IndexFunc(s.path.Rewrites, func(r correlate.Rewrite) bool { return r.Field == correlate.Dst && r.To == s.server() })
	if i < 0 && c.leg != nil && !c.leg.isReply && (c.code == "port-closed" || c.code == arpUnanswered) {
		// The packet ended on the host that rewrote it, and its conntrack entry with it.
		if events := c.leg.walk().DstRewrites(); len(events) == 1 && events[0].Certain && s.service().name == "" {
			c.leg.describeRedirection(d, events[0], c.leg.dst, capture.EndpointOf(events[0].To))
		}
	}
	if i < 0 || c.leg == nil || c.leg.isReply || c.code != "port-closed" && c.key != (key{arpUnanswered, c.on, s.server().Addr}) && !c.vague {
		return
	}
	r := &s.path.Rewrites[i]
	switch l, e := s.rewriter(r); {
	case e != nil && s.service().name == "" && !c.vague:
		l.describeRedirection(d, *e, r.From, r.To)
	case l != nil && e == nil && l.followsOldRule(r):
		d.observe("No saved rule on %s sends %s to %s. Its conntrack entry does, which is older than the rules and lasts while the client keeps sending.", l.Name, r.From, r.To)
		flush := shell("conntrack -D -p udp --orig-dst", r.From.Addr, "--orig-port-dst", r.From.Port, "--reply-src", r.To.Addr)
		d.Fixes = slices.Insert(d.Fixes, 0, Fix{Text: "Delete the stale entries.", Host: l.Name, Command: flush})
	}
}

// noteTunnelSNAT points out a rewrite of the overlay's outer source, if the request then got no further than the tunnel.
func (s *story) noteTunnelSNAT(d *draft) {
	if l := s.cause.leg; s.path == nil || l == nil || l.isReply || !l.isOuter() {
		return
	}
	for _, r := range s.path.TunnelRewrites() {
		if r.Field == correlate.Src {
			d.observe("The tunnel's outer source is rewritten from %s to %s %s. Calico, for one, takes tunnel packets only from its nodes' addresses.", r.From, r.To, whereRewritten(&r))
			d.Fixes = slices.Insert(d.Fixes, 0, Fix{Text: "If that rewrite is not meant, exempt the traffic between the nodes from NAT."})
			return
		}
	}
}

func (l *leg) describeRedirection(d *draft, e firewall.Event, from, to capture.Endpoint) {
	d.observe("The request was for %s. On %s, the rule %q in %s sends it to %s.", from, l.Name, e.Rule.Text(), e.Rule.Chain, to)
	d.advise("If the server is not at %s, correct that rule on %s.", to, l.Name)
}

// followsOldRule reports whether conntrack made a rewrite that the host's rules would now make differently.
func (l *leg) followsOldRule(r *correlate.Rewrite) bool {
	tracked := l.tracking()
	if l.proto != correlate.UDP || tracked == nil || tracked.Reply.Src != r.To.AddrPort() || !l.hasRules() || !l.walk().Contradicted {
		return false
	}
	trip := l.trip()
	trip.Seen = firewall.Seen{}
	now := l.rules().Walk(trip).DstRewrites()
	return len(now) > 0 && !slices.ContainsFunc(now, func(e firewall.Event) bool { return e.To.Addr() == r.To.Addr.IP() || !e.To.Addr().IsValid() })
}

// observeReturnAddress says so, and reports it, if the request left a router with a source that replies are unlikely to find.
func (s *story) observeReturnAddress(d *draft) bool {
	for _, l := range slices.Backward(s.requestLegs()) {
		if l.left == nil || l.isOuter() || l.entry != firewall.Received || !l.hasRules() || l.handedToPod() || l.wayOut() == nil {
			continue
		}
		src, dst := l.left.Src.Addr, l.left.Dst.Addr
		switch from := l.State.Link(l.inIface()); {
		case crosses(s.path.ReplyHops, l.Host):
		case src != l.src.Addr && !l.holds(src.IP()):
			d.observe("%s rewrites the request's source to %s, which is not one of its own addresses. Replies get there only if that is routed to it.", l.Name, src)
			d.advise("Give %s the address %s, or correct its SNAT rule, or masquerade instead.", l.Name, src)
			return true
		case src == l.src.Addr && !s.isPod(src) && !isPublic(src.IP()) && (from != nil && isContainerBridge(from) || isPublic(dst.IP()) && l.facesInternet()):
			l.adviseMasquerade(d, src)
			return true
		}
		break
	}
	return false
}

func (s *story) isTranslatedSource(addr netip.Addr) bool {
	return s.path != nil && slices.ContainsFunc(s.path.Rewrites, func(r correlate.Rewrite) bool { return changesSource(&r) && r.To.Addr.IP() == addr })
}

// facesInternet reports whether the packet leaves by a link with a public address, beyond which no other NAT is likely.
func (l *leg) facesInternet() bool { return isPublic(l.wayOut().Src) }

func (l *leg) adviseMasquerade(d *draft, src capture.Addr) {
	out := l.wayOut().Iface
	_, inside := l.subnetOf(src.IP())
	if !inside.IsValid() {
		inside = alone(src.IP())
	}
	d.observe("The request left %s by %s with the private source %s: no NAT rule there matches it.", l.Name, out, src)
	d.prescribe(l.machine, shell(iptables(src.IP())+" -t nat -A POSTROUTING -s", inside, "-o", out, "-j", "MASQUERADE"),
		"Unless the routers beyond %s have a route back to %s, masquerade it.", l.Name, inside)
}

// observeForwardElsewhere says so, and reports it, if the host forwards the port only for traffic from another link.
func (l *leg) observeForwardElsewhere(d *draft) bool {
	if l.entry != firewall.Received || !l.hasRules() || len(l.walk().DstRewrites()) > 0 {
		return false
	}
	outside := l.State.Holder(l.dst.Addr.IP())
	if outside == nil || outside.Name == l.inIface() {
		return false
	}
	trip := l.trip()
	trip.In, trip.InPort, trip.Seen = outside.Name, "", firewall.Seen{}
	events := l.rules().Walk(trip).DstRewrites()
	if len(events) != 1 || !events[0].Certain {
		return false
	}
	d.observe("The rule %q forwards the port to %s for what comes in by %s, but this came in by %s.", events[0].Rule.Text(), events[0].To, outside.Name, l.inIface())
	d.advise("Connect to %s itself, or have that rule cover %s too and masquerade such traffic (NAT reflection).", events[0].To, l.inIface())
	return true
}
