package diagnose

import (
	"net/netip"
	"slices"

	"synpath/capture/host"
	"synpath/correlate"
	"synpath/diagnose/firewall"
)

var (
	_ = onLeg(atCounters, noFreePort)
	_ = onPath(retriedAfterCollision)
)

func noFreePort(l *leg) *claim {
	if l.isReply || l.isOuter() || l.story.doctor || l.story.turnedAway() || !l.firewallMayStop() || l.tracking() != nil {
		return nil
	}
	for _, e := range l.walk().SrcRewrites() {
		if clashes, _ := l.State.Growth(host.ConntrackInsertFailed); e.Certain && (clashes > 0 || l.portsAllTaken(e)) {
			return l.blameCollision(e)
		}
	}
	return nil
}

// portsAllTaken reports whether other connections to the same server hold every port that the rule gives out.
func (l *leg) portsAllTaken(e firewall.Event) bool {
	for port := int(e.Ports[0]); port <= int(e.Ports[1]); port++ {
		source := netip.AddrPortFrom(e.To.Addr(), uint16(port))
		holds := func(c *host.Connection) bool {
			return c.Proto == uint8(l.proto) && c.Reply == host.Tuple{Src: e.Packet.Dst, Dst: source}
		}
		if !slices.ContainsFunc(l.connections(source), holds) {
			return false
		}
	}
	return true
}

// retriedAfterCollision finds a connection that worked only because its first attempt, lost in a host that had clashes,
// was repeated.
func retriedAfterCollision(s *story) {
	if s.path.Outcome != correlate.OK || s.path.Attempts < 2 || !s.hasState {
		return
	}
	for _, l := range s.requestLegs() {
		clashes, _ := l.State.Growth(host.ConntrackInsertFailed)
		if clashes == 0 || l.isOuter() || l.arrived == nil || l.left == nil || l.left.Seen >= l.arrived.Seen {
			continue
		}
		if events := l.walk().Of(firewall.SNAT, firewall.Masquerade, firewall.DNAT); len(events) > 0 {
			c := l.blameCollision(lastOf(events))
			c.severity = Warning
			s.note(c)
		}
	}
}

func (l *leg) blameCollision(e firewall.Event) *claim {
	return l.blame("snat-port-collision", e.Rule, func(d *draft) {
		d.Rule, d.brief = ruleOf(e), "NAT found no free port"
		d.summarize("NAT on %s gives %s the same addresses and ports as another connection, and conntrack drops the packet.", l.Name, l.what())
		if l.left != nil {
			d.observe("%s arrived at %s, and only %d left.", capital(plural(l.arrived.Seen, "attempt")), l.Name, l.left.Seen)
		} else {
			l.observeEnd(d)
		}
		l.observeGrowth(d, host.ConntrackInsertFailed)
		if l.portsAllTaken(e) {
			d.observe("The rule gives out %s of %s, and other connections to %s hold as many.", plural(int(e.Ports[1]-e.Ports[0])+1, "port"), e.To.Addr(), e.Packet.Dst)
		}
		if e.Kind == firewall.DNAT {
			d.advise("Two packets of one socket raced through DNAT, as A and AAAA queries do. Use NodeLocal DNSCache, or the resolver option single-request-reopen.")
			return
		}
		d.advise("Give the rule all ports, picked at random (--random-fully), or more source addresses; or have the clients reuse their connections.")
		if dst := e.Packet.Dst; l.proto != correlate.ICMPEcho && e.Rule.Backend != firewall.NFTables && dst.IsValid() {
			action := "MASQUERADE"
			if e.Kind == firewall.SNAT && e.To.Addr().IsValid() {
				action = shell("SNAT --to-source", e.To.Addr())
			}
			tool := iptables(dst.Addr())
			if e.Rule.Backend == firewall.IPTablesLegacy {
				tool += "-legacy"
			}
			d.prescribe(l.machine, shell(tool+" -t nat -I POSTROUTING -s", l.story.networkOf(l.source()), "-d", dst.Addr(), "-p", l.proto, "--dport", dst.Port())+
				" -j "+action+" --random-fully", "Until the rules are reloaded, do so for this traffic.")
		}
	})
}
