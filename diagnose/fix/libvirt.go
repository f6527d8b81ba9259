package fix

import (
	"strings"

	"synpath/diagnose/firewall"
	"synpath/internal/phrase"
)

// libvirt goes by the direction in which the packet crosses the network's edge, and by the network's forward mode.
func (b blocked) libvirt() bool {
	f, p := b.finding, b.stop.Packet
	if b.stop.IsNWFilter() {
		f.AddAdvice("The guest's interface has a network filter. Change the filter with virsh nwfilter-edit, or change its " +
			"parameters, such as IP, with virsh edit. libvirt would undo any other change.")
		f.AddCheck(b.Namespace, phrase.F("virsh nwfilter-binding-list"), "Find the filter of the guest's interface.")
		return true
	}
	text := b.stop.Rule.Text()
	isInbound := strings.HasPrefix(text, "-o ") || strings.HasPrefix(text, "oif")
	bridge, guest := p.In, p.Src.Addr()
	if isInbound {
		bridge, guest = p.Out, p.Dst.Addr()
	}
	const hook = "libvirt writes its rules again when the network starts, " +
		"so repeat the rule below from /etc/libvirt/hooks/network."
	switch link, _ := b.SubnetOf(guest); {
	case link == nil || link.Name != bridge:
		f.AddAdvice("libvirt forwards only for the addresses of the network on %s, and %s is not one of them. "+hook, bridge,
			guest)
	case isInbound && b.masquerades(bridge):
		f.AddAdvice("libvirt lets only replies into a NAT network. Another forward mode would take the guests' NAT away. " + hook)
	default:
		f.AddAdvice("The network on %s is isolated, or tied to another interface. To connect it, change its <forward> element "+
			"with virsh net-edit, and restart the network and its guests.", bridge)
		return true
	}
	return false
}

// masquerades reports whether the host rewrites the source of what the server's network sends to the client.
func (b blocked) masquerades(bridge string) bool {
	trip := b.Trip()
	trip.Src, trip.Dst, trip.In, trip.InPort, trip.Seen = b.stop.Packet.Dst, b.stop.Packet.Src, bridge, "", firewall.Seen{}
	trip.Entry, trip.Conn = firewall.Received, firewall.Conn{}
	return len(b.Rules().Walk(trip).SrcRewrites()) > 0
}
