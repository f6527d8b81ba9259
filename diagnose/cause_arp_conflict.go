package diagnose

import (
	"fmt"
	"slices"

	"synpath/capture"
	"synpath/capture/host"
	"synpath/capture/packet"
	"synpath/correlate"
)

const (
	arpConflict    = "arp-conflict"
	oneMachineOnly = "Give all but one of them another address. If they share it on purpose, as with VRRP, see that they hear each other; " +
		"if one is a router, turn off its proxy ARP."
)

var (
	_ = onPath(sentToContestedAddress)
	_ = onRun(contestedAddresses)
)

// sentToContestedAddress blames the conflict for a failure that the wrong machine's silence or refusal would explain.
func sentToContestedAddress(s *story) {
	if s.cause == nil || s.path.Outcome == correlate.ReplyLost && !s.cause.vague {
		return
	}
	for _, l := range s.requestLegs() {
		if l.left == nil || l.isOuter() {
			continue
		}
		target := l.left.Dst.Addr
		if next := l.nextHop(); next.IsValid() {
			target = capture.AddrOf(next)
		}
		if look := s.neighbours().lookups[lookupKey{l.machine, target}]; look != nil && look.question(l.left.Src.Addr) != nil {
			if c := s.conflict(look); c != nil && c.severity != Info {
				s.supersede(c)
				return
			}
		}
		if c := l.savedConflict(target); c != nil {
			s.supersede(c)
			return
		}
	}
}

// savedConflict finds, with no ARP in the captures, several hosts that have an address and know the sender as a neighbour.
func (l *leg) savedConflict(target capture.Addr) *claim {
	out := l.State.Link(l.out)
	if out == nil || out.MAC == (packet.MAC{}) || l.story.holder(target.IP()) != nil {
		return nil
	}
	var names []string
	for _, m := range l.story.machines {
		link := m.State.Holder(target.IP())
		if link != nil && m != l.machine && slices.ContainsFunc(m.State.Neighbours, func(n host.Neighbour) bool { return n.Iface == link.Name && n.MAC == out.MAC }) {
			names = append(names, m.Name)
		}
	}
	if len(names) < 2 {
		return nil
	}
	return &claim{key: key{arpConflict, l.machine, target}, write: func(d *draft) {
		d.summarize("%s each have the address %s on the network of %s, so its packets go to either.", some(names, maxNamedHosts), target, l.Name)
		d.advise(oneMachineOnly)
	}}
}

func contestedAddresses(q *inquiry) {
	for _, look := range q.neighbours().order {
		mayBeOwn := func(n *capture.Neighbour) bool { return n.Point.Dir == packet.NoDirection }
		if len(look.answers) < 2 || look.asked == nil && !slices.ContainsFunc(look.questions, mayBeOwn) {
			continue
		}
		if c := q.conflict(look); c != nil {
			q.enter(c, nil)
		}
	}
}

func (q *inquiry) conflict(look *lookup) *claim {
	rivals := look.rivals(q.neighbours())
	if rivals == nil {
		return nil
	}
	severity := Info
	if q.areSeveralMachines(look.target, rivals) {
		severity = Warning
	}
	return &claim{key: key{arpConflict, look.on, look.target}, severity: severity, write: func(d *draft) {
		var names []string
		for _, rival := range rivals {
			name := rival.MAC.String()
			if m := q.neighbours().macOwners[rival.MAC]; m != nil {
				name = fmt.Sprintf("%s (%s)", m.Name, rival.MAC)
			}
			names = append(names, name)
		}
		slices.Sort(names)
		d.Basis, d.brief = Seen, "several machines answer for "+look.target.String()
		d.summarize("%d machines answer when %s asks by %s for %s, so its packets go to either.", len(rivals), look.on.Name, resolution(look.target), q.label(look.target))
		d.observe("The answers came from %s.", some(names, maxNamedHosts))
		switch {
		case severity == Info:
			d.summarize("%d MACs answer when %s asks by %s for %s: several machines with one address, or one machine with several links to this network.",
				len(rivals), look.on.Name, resolution(look.target), q.label(look.target))
			d.advise("Run ip -br link on the machine that should have %s. If it lists all these MACs, nothing is wrong. If not, give the other machine another address.", look.target)
		case q.isBalancerAddress(look.target):
			d.advise("Only one node may announce a load-balancer address. Take the pool out of the DHCP range, see that the speakers " +
				"reach each other (MetalLB: port 7946), and under IPVS set strictARP: true for kube-proxy.")
		default:
			d.advise(oneMachineOnly)
		}
	}}
}

// areSeveralMachines tells a conflict from ARP flux: Linux answers ARP, but not NDP, on each link for all its addresses.
func (q *inquiry) areSeveralMachines(target capture.Addr, rivals []*capture.Neighbour) bool {
	var owners []*machine
	for _, rival := range rivals {
		if m := q.neighbours().macOwners[rival.MAC]; m != nil {
			owners = append(owners, m)
		}
	}
	allLinksKnown := func(m *machine) bool { return m.hasLinks() || m.seesEverything() }
	return target.IP().Is6() || q.isBalancerAddress(target) || len(owners) > 1 || slices.ContainsFunc(owners, allLinksKnown) ||
		q.trackRecord().onAndOff[target]
}
