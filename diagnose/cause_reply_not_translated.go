package diagnose

import (
	"net/netip"
	"slices"
	"strings"

	"synpath/capture"
	"synpath/capture/host"
	"synpath/correlate"
	"synpath/diagnose/firewall"
)

const replyNotTranslated = "reply-not-translated"

var (
	_ = onFlow(wrongReply)
	_ = onRun(bridgesThatSkipNAT)
)

func wrongReply(s *story) *claim {
	if len(s.path.ReplyHops) == 0 {
		return nil
	}
	got := lastOf(s.path.ReplyHops)
	src, dst := s.ends()
	if !s.path.WrongReply {
		passed := s.misledRouter()
		if passed == nil {
			return nil
		}
		src, dst = passed.Src, passed.Dst
	}
	var on *machine
	dnat := s.dnatNotUndone(got.Src)
	if dnat != nil {
		on = s.placeOf(dnat)
	} else if first := s.replyLegs()[0]; first.entry == firewall.Sent && first.src != s.server() && first.machine == lastOf(s.requestLegs()).machine && first.holds(s.server().Addr.IP()) {
		on = first.machine
	}
	return &claim{key: key{code: replyNotTranslated, on: on}, severity: Error, write: func(d *draft) {
		d.Basis, d.brief = Seen, "the client expects "+dst.String()
		d.summarize("The reply reaches %s from %s, where it expects %s, so the client discards it.", src.Addr, got.Src, dst)
		if !s.path.WrongReply {
			d.brief = "its request was for " + dst.String()
			d.summarize("The reply reaches %s from %s, and goes no further: the request that passed there was for %s.", got.Host.Name, got.Src, dst)
		} else if got.Src == dst {
			d.summarize("The reply reaches the client addressed to %s, where it expects %s, so the client discards it.", got.Dst, src)
		}
		if dnat == nil {
			d.observe("No rewrite of the request's destination accounts for that.")
			d.advise("Have the server answer from the address that it was asked at: bind it to %s, and not to all addresses.", s.server().Addr)
			if on == nil {
				s.captureNext(d, "", "If a NAT lies between, capture there too, with the hosts' state.")
			}
			return
		}
		d.observe("The request's destination became %s %s, and the reply was not changed back.", dnat.To, whereRewritten(dnat))
		s.adviseReplyPath(d, dnat, on)
	}}
}

// dnatNotUndone returns the DNAT that accounts for the reply's source, or nil.
func (s *story) dnatNotUndone(src capture.Endpoint) (found *correlate.Rewrite) {
	for i, r := range s.path.Rewrites {
		if r.Field == correlate.Dst && (r.To == src || found == nil && (r.To.Addr == src.Addr || r.From.Addr == src.Addr)) {
			found = &s.path.Rewrites[i]
		}
	}
	return found
}

// misledRouter returns the request as it left a host, if the reply ends there with a source that the request got only
// further on, and that a NAT or a stateful firewall therefore does not know. Otherwise it returns nil.
func (s *story) misledRouter() *correlate.Hop {
	last := lastOf(s.replyLegs())
	request := last.request()
	if s.path.Outcome != correlate.ReplyLost || last.left != nil || last.isOuter() || request == nil || request.left == nil {
		return nil
	}
	knowsSource := func(hop correlate.Hop) bool { return hop.Host == last.Host && hop.Dst == last.src }
	if request.left.Src != last.dst || last.src != s.server() || slices.ContainsFunc(s.path.Hops, knowsSource) {
		return nil
	}
	return request.left
}

func (s *story) adviseReplyPath(d *draft, dnat *correlate.Rewrite, on *machine) {
	src, _ := s.ends()
	client, server := src.Addr.IP(), dnat.To.Addr.IP()
	if on != nil {
		bridge, subnet := on.subnetOf(server)
		if bridge != nil && bridge.Kind == "bridge" && subnet.Contains(client) {
			if filters, known := on.State.BridgeFilters(bridge.Name, server.Is6()); known && !filters {
				d.observe("Client and backend share the bridge %s, which hands the reply straight across: netfilter never sees it.", bridge.Name)
				on.adviseBridgeFilter(d, server.Is6())
				return
			}
		}
		if on.seesEverything() && !crosses(s.path.ReplyHops, on.Host) && client.IsValid() && server.IsValid() {
			d.observe("The reply does not pass %s: the server has a shorter way to the client.", on.Name)
			on.adviseMasqueradeDNAT(d, client, server)
			return
		}
	}
	if client.IsValid() && likelySubnet(client).Contains(server) && !s.hasState {
		d.observe("Client and backend seem to share a subnet. If a bridge joins them, the reply skips NAT unless br_netfilter is on; that is a hint, not proof.")
		d.prescribe(on, shell("sysctl", bridgeFilterSysctl(server.Is6())), "On the host that rewrites it, this must be 1.")
		return
	}
	if _, e := s.rewriter(dnat); e != nil && strings.Contains(e.Rule.Text(), "daddr set ") {
		d.Rule = ruleOf(*e)
		d.observe("On %s, %s sets the address without conntrack, so nothing undoes that.", on.Name, culprit(*e))
		d.advise("Use dnat in a nat chain instead, or add a rule that sets the source of the replies back to %s.", dnat.From.Addr)
		return
	}
	if on != nil && on.hasRules() {
		for _, l := range s.replyLegs() {
			if events := l.walk().Of(firewall.NoTrack); l.machine == on && len(events) == 1 && events[0].Certain {
				d.Rule = ruleOf(events[0])
				d.observe("On %s, %s exempts the reply from conntrack, which is what undoes NAT.", on.Name, culprit(events[0]))
				d.advise("Narrow that rule so that it leaves out traffic that is translated.")
				return
			}
		}
	}
	d.advise("The reply has to pass whatever rewrote the request, and that must still know the connection. " +
		"Look for a second way back, a notrack rule, or a load balancer that restores only one address.")
	if on == nil || on.State == nil {
		s.captureNext(d, "", "Capture on the host that rewrites it, with its state.")
	}
}

func (m *machine) adviseMasqueradeDNAT(d *draft, client, server netip.Addr) {
	d.advise("Have %s masquerade this traffic too, so that the reply returns through it, or give the client the server's own address.", m.Name)
	d.prescribe(m, shell(iptables(server)+" -t nat -I POSTROUTING -s", client, "-d", server)+" -m conntrack --ctstate DNAT -j MASQUERADE",
		"Until the rules are reloaded, masquerade it. The server then sees the address of %s.", m.Name)
}

func bridgeFilterSysctl(is6 bool) string {
	if is6 {
		return "net.bridge.bridge-nf-call-ip6tables"
	}
	return "net.bridge.bridge-nf-call-iptables"
}

func (m *machine) adviseBridgeFilter(d *draft, is6 bool) {
	sysctl, load := bridgeFilterSysctl(is6), ""
	if _, loaded := m.State.Sysctl(sysctl); loaded {
		d.observe("%s is 0 on %s.", sysctl, m.Name)
	} else {
		d.observe("The module br_netfilter is not loaded on %s.", m.Name)
		load = "modprobe br_netfilter"
	}
	d.advise("On every node, list br_netfilter in /etc/modules-load.d and set %s = 1 in /etc/sysctl.d.", sysctl)
	d.prescribe(m, allOf(load, setSysctl(sysctl, 1)), "Until the next boot, turn it on.")
}

func bridgesThatSkipNAT(q *inquiry) {
	for _, m := range q.examinedNodes() {
		for _, is6 := range q.podFamilies() {
			i := slices.IndexFunc(m.links(), func(link host.Link) bool { return link.Kind == "bridge" && q.holdsPods(link, is6) })
			if i < 0 || !m.runsKubeProxy() {
				continue
			}
			bridge := m.links()[i].Name
			if filters, known := m.State.BridgeFilters(bridge, is6); known && !filters {
				q.report(key{code: replyNotTranslated, on: m}, Error, func(d *draft) {
					d.Basis = Predicted
					d.summarize("On %s, a pod cannot use a Service whose backend is on the same node: the reply crosses %s untranslated.", m.Name, bridge)
					m.adviseBridgeFilter(d, is6)
				})
			}
		}
	}
}

func (a *atlas) holdsPods(link host.Link, is6 bool) bool {
	return slices.ContainsFunc(link.Addrs, func(own netip.Prefix) bool {
		return own.Addr().Is6() == is6 && host.IsPodBridge(link.Name) && a.podPrefix(own.Addr()).IsValid()
	})
}
