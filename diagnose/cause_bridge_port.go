package diagnose

import (
	"slices"

	"synpath/capture/host"
	"synpath/diagnose/firewall"
)

var _ = onLeg(atDelivery, closedBridgePort)

// closedBridgePort finds a frame that came in by a port from which its bridge passes on nothing, or not everything.
func closedBridgePort(l *leg) *claim {
	port := l.State.Link(l.in)
	if l.entry != firewall.Bridged || l.arrived == nil || l.left != nil || l.story.turnedAway() || port == nil || port.PortState == "" {
		return nil
	}
	var apart []string
	for _, other := range l.links() {
		if port.Isolated && other.Isolated && other.Master == port.Master && other.Name != port.Name {
			apart = append(apart, other.Name)
		}
	}
	blocked := slices.Contains([]string{"blocking", "listening", "learning"}, port.PortState)
	if !blocked && (apart == nil || !l.seesEverything() || l.dropReason() == netfilterDrop) {
		return nil
	}
	return l.blame("lost-in-host", port, func(d *draft) {
		l.observeEnd(d)
		if blocked {
			l.describeBlockedPort(d, port)
			return
		}
		d.brief = "the bridge port is isolated"
		d.summarize("%s enters the bridge %s of %s by the isolated port %s, and does not leave it.", capital(l.what()), port.Master, l.Name, port.Name)
		d.observe("A bridge passes nothing between two isolated ports. Also isolated: %s.", some(apart, maxNamedHosts))
		d.prescribe(l.machine, shell("ip link set", port.Name, "type", "bridge_slave", "isolated", "off"),
			"If the destination is behind one of those and should be reached, lift the isolation, here and where it is configured.")
		l.listSuspects(d, l.suspects())
	})
}

func (l *leg) describeBlockedPort(d *draft, port *host.Link) {
	d.brief = "the bridge port is " + port.PortState
	d.summarize("The bridge %s of %s does not pass on %s: spanning tree has its port %s in the state %s.", port.Master, l.Name, l.what(), port.Name, port.PortState)
	d.advise("A new port forwards after twice the bridge's forward delay. If this one stays so, look for a loop between the switches.")
}
