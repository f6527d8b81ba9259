package diagnose

import (
	"net/netip"
	"slices"
	"time"

	"synpath/capture"
	"synpath/capture/cluster"
	"synpath/capture/packet"
)

const arpUnanswered = "arp-unanswered"

var (
	_ = onLeg(atDelivery, neighbourSilent)
	_ = onLeg(atDelivery, podTakesClientForNeighbour)
	_ = onRun(unansweredLookups)
)

func neighbourSilent(l *leg) *claim {
	if l.story.doctor || !l.couldHaveEnded() || l.story.turnedAway() && !l.story.path.ICMP.IsHostUnreachable() {
		return nil
	}
	_, dst := l.wire()
	target, next := dst.Addr, l.nextHop()
	switch {
	case next.IsValid():
		target = capture.AddrOf(next)
	case !l.isOuter() && !l.isReply:
		target = l.story.server().Addr
	}
	look := l.story.neighbours().lookups[lookupKey{l.machine, target}]
	if (look == nil || look.asked == nil) && !next.IsValid() {
		if timed := l.lookupByTiming(); timed != nil {
			look, target = timed, timed.target
		}
	}
	if l.State == nil && !l.isReply && !l.isOuter() && !l.story.turnedAway() && l.story.resident(target) == l.machine {
		l = &leg{machine: l.machine, story: l.story, previous: l, isReply: true, proto: l.proto, src: l.dst, dst: l.src}
		target = l.dst.Addr
		look = l.story.neighbours().lookups[lookupKey{l.machine, target}]
	}
	var question *capture.Neighbour
	if look != nil {
		question = look.question(l.src.Addr)
	}
	entry := l.State.Neighbour(next, "")
	gaveUp := entry != nil && entry.Unanswered() || l.dropReason() == "NEIGH_FAILED"
	if !gaveUp && (question == nil || !look.unanswered(question)) {
		return nil
	}
	if c := l.story.filteredNDP(l.machine, target, question); c != nil {
		return c
	}
	if question != nil && len(look.answers) > 0 && !look.unanswered(question) {
		return nil
	}
	if c := l.story.arpFailsReversePath(l.machine, question); c != nil {
		c.leg = l
		return c
	}
	if c := l.story.lookupDiesInTunnel(question); c != nil {
		return c
	}
	return l.blame(arpUnanswered, target, func(d *draft) {
		l.story.observeSilence(d, l.machine, target, question)
		if !l.describeWrongLink(d) {
			l.story.adviseOnSilence(d, l.machine, target)
		}
		d.observe("So %s cannot send %s.", l.Name, l.what())
	})
}

// podTakesClientForNeighbour finds a container that cannot reply, because its bridge's subnet covers the client's address.
func podTakesClientForNeighbour(l *leg) *claim {
	if l.isReply || l.arrived == nil || !l.handedToPod() || l.story.turnedAway() || l.inIface() == l.out {
		return nil
	}
	client := l.left.Src.Addr
	look, link := l.story.neighbours().lookups[lookupKey{l.machine, client}], l.State.Link(l.out)
	if look == nil || link == nil || len(look.answers) > 0 || l.holds(client.IP()) {
		return nil
	}
	i := slices.IndexFunc(look.questions, func(q *capture.Neighbour) bool { return q.Sender == l.left.Dst.Addr && look.unanswered(q) })
	covering, subnet := l.subnetOf(client.IP())
	if i < 0 || covering != link {
		return nil
	}
	return l.blame(arpUnanswered, link, func(d *draft) {
		l.story.observeSilence(d, l.machine, client, look.questions[i])
		d.summarize("%s on %s cannot reply to %s: it takes that address for a neighbour in %s, and nobody answers there.", l.left.Dst.Addr, l.Name, client, subnet)
		d.observe("The request came in by %s, and not from %s.", l.inIface(), link.Name)
		adviseMoveBridge(d, link)
		if router := l.handedOverBy(); router.IsValid() {
			masquerade := shell(iptables(client.IP())+" -t nat -I POSTROUTING -s", client, "-o", link.Name, "-j", "MASQUERADE")
			d.prescribe(l.machine, allOf(routeVia(client.IP(), router), masquerade), "Until the next boot, route this client by %s, and masquerade it.", router)
		}
	})
}

// lookupByTiming finds the silent neighbour without the host's routes: the kernel asks as soon as the packet arrives, and
// reports a host unreachable one second after its last question. It returns nil unless exactly one look-up fits.
func (l *leg) lookupByTiming() (found *lookup) {
	const atOnce, earliest, latest = int64(time.Millisecond), int64(900 * time.Millisecond), int64(1200 * time.Millisecond)
	fits := func(asked *capture.Neighbour) bool {
		if l.story.turnedAway() && len(l.story.path.ReplyHops) > 0 {
			wait := l.story.path.ReplyHops[0].Time - asked.Last
			if wait >= earliest && wait <= latest {
				return true
			}
		}
		return l.arrived != nil && asked.First > l.arrived.Time && asked.First-l.arrived.Time < atOnce
	}
	_, dst := l.wire()
	for _, look := range l.story.neighbours().silent[l.machine] {
		if !fits(look.asked) || look.target.IP().Is6() != dst.Addr.IP().Is6() || look.target == l.src.Addr {
			continue
		} else if found != nil {
			return nil
		}
		found = look
	}
	return found
}

// unansweredLookups finds the connections that never began, because their first packet had nowhere to go.
func unansweredLookups(q *inquiry) {
	if q.Run != nil && q.Run.Command != nil {
		return
	}
	for _, look := range q.neighbours().order {
		question := look.asked
		if question == nil {
			question = q.soleWitness(look)
		}
		if question == nil || !look.unanswered(question) || !q.matters(look) {
			continue
		}
		if c := q.arpFailsReversePath(look.on, question); c != nil {
			c.severity = Warning
			q.enter(c, nil)
			continue
		}
		if c := q.filteredNDP(look.on, look.target, question); c != nil {
			c.severity = Warning
			q.enter(c, nil)
		}
		if c := q.lookupDiesInTunnel(question); c != nil {
			c.severity = Warning
			q.enter(c, nil)
			continue
		}
		severity := Warning
		if q.isBalancerAddress(look.target) {
			severity = Error
		}
		q.report(key{arpUnanswered, look.on, look.target}, severity, func(d *draft) {
			q.observeSilence(d, look.on, look.target, question)
			q.adviseOnSilence(d, look.on, look.target)
		})
	}
}

// soleWitness returns the question of a capture without directions, if the flows show that its sender lives on that host.
func (q *inquiry) soleWitness(look *lookup) *capture.Neighbour {
	for _, question := range look.questions {
		if question.Point.Dir == packet.NoDirection && question.Count > 1 && q.resident(question.Sender) == look.on {
			return question
		}
	}
	return nil
}

// matters reports whether silence is more than a network's background: a host checking on a neighbour that has left.
func (q *inquiry) matters(look *lookup) bool {
	ip := look.target.IP()
	if entry := look.on.State.Neighbour(ip, ""); entry != nil && !entry.Unanswered() || ip.IsLinkLocalUnicast() || len(look.answers) > 0 {
		return false
	}
	selected := slices.Concat(q.flags.Pod, q.flags.Service, q.flags.LB)
	if len(selected) == 0 {
		return q.result.LeftOut == 0
	}
	return q.isBalancerAddress(look.target) || slices.ContainsFunc(selected, func(p netip.Prefix) bool { return p.Contains(ip) })
}

func (a *atlas) isBalancerAddress(addr capture.Addr) bool {
	return a.rangeOf(cluster.LBRange, addr.IP()) != nil || len(a.serviceNames(addr.IP())) > 0 && !a.isClusterIP(addr.IP()) && a.owner(addr) == nil
}

func (q *inquiry) observeSilence(d *draft, asker *machine, target capture.Addr, question *capture.Neighbour) {
	protocol := resolution(target)
	d.brief = "nobody answers " + protocol + " for " + target.String()
	d.summarize("Nobody answers when %s asks by %s for %s.", asker.Name, protocol, q.label(target))
	if question != nil {
		d.Basis = Seen
		d.observe("%s asked %s, and no answer came.", place(question.Point), plural(question.Count, "time"))
	}
	if entry := asker.State.Neighbour(target.IP(), ""); entry != nil && entry.Unanswered() {
		d.observe("Its neighbour entry on %s is %s.", entry.Iface, entry.State)
	}
}

func (q *inquiry) adviseOnSilence(d *draft, asker *machine, target capture.Addr) {
	switch owner, answerers := q.owner(target), q.neighbours().answerers[target]; {
	case len(answerers) > 0 && answerers[0] != asker:
		d.observe("%s did answer, but its answer never arrived.", answerers[0].Name)
		d.advise("Look for port security, ARP inspection or anti-spoofing on the switch or hypervisor between the two.")
	case q.isBalancerAddress(target):
		d.observe("It is a load-balancer address, which one node has to announce, and none does.")
		d.advise("See that the load balancer's speaker runs, and that an L2Advertisement covers this pool and interface. " +
			"Under externalTrafficPolicy Local, only a node with a ready pod announces it.")
		if names := q.serviceNames(target.IP()); len(names) > 0 {
			d.prescribe(nil, service{name: names[0]}.kubectl("describe"), "The Service's events say which node announces it, if any.")
		}
	case owner != nil && owner != asker:
		d.observe("%s holds the address.", owner.Name)
		d.advise("See that %s and %s are on the same link and VLAN, that the link is up, and that nothing filters %s between them.", asker.Name, owner.Name, resolution(target))
	case q.isPod(target):
		d.prescribe(nil, shell("kubectl get pods -A -o wide --field-selector", "status.podIP="+target.String()),
			"No pod answers at this address. See whether one should, and restart it if so.")
	default:
		d.advise("See that a machine with the address %s is up and on this link. If it lies behind a router, correct the route or netmask on %s.", target, asker.Name)
	}
}
