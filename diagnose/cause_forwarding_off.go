package diagnose

import "synpath/diagnose/routing"

var (
	_ = onLeg(atRouting, forwardingOff)
	_ = onRun(nodesThatDoNotForward)
)

func forwardingOff(l *leg) *claim {
	drop := l.routingDrop()
	if drop == nil || drop.Verdict != routing.ForwardingOff {
		return nil
	}
	return l.blame("forwarding-off", drop.Sysctl, func(d *draft) {
		d.brief = drop.Sysctl + " is 0"
		d.summarize("%s does not forward %s: %s is 0.", l.Name, l.what(), drop.Sysctl)
		l.observeEnd(d)
		d.observe("%s is not an address of %s, so the packet has to be routed on.", l.routedTo()[0].Addr(), l.Name)
		l.adviseForwarding(d, drop.Sysctl)
	})
}

func (m *machine) adviseForwarding(d *draft, sysctl string) {
	d.advise("Set %s = 1 in a file in /etc/sysctl.d on %s, and see that no later file sets it back.", sysctl, m.Name)
	d.prescribe(m, setSysctl(sysctl, 1), "Until the next boot, turn it on.")
}

func nodesThatDoNotForward(q *inquiry) {
	for _, m := range q.examinedNodes() {
		for _, is6 := range q.podFamilies() {
			if on, sysctl, known := m.State.Forwards("all", is6); known && !on {
				q.report(key{"forwarding-off", m, sysctl}, Error, func(d *draft) {
					d.Basis = Seen
					d.summarize("Node %s does not forward, so its pods can reach nothing beyond it: %s is 0.", m.Name, sysctl)
					m.adviseForwarding(d, sysctl)
				})
			}
		}
	}
}
