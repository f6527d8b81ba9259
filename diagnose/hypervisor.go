package diagnose

import (
	"net/netip"
	"slices"

	"synpath/capture"
	"synpath/capture/host"
	"synpath/internal/starts"
)

// hypervisor is a host, and the bridge of its that a guest is on.
type hypervisor struct {
	*machine
	bridge *host.Link
}

// hypervisorsBetween returns those whose bridges a frame crosses from a sender to its neighbour, in order.
func (a *atlas) hypervisorsBetween(sender *machine, neighbour netip.Addr) []hypervisor {
	k := lookupKey{sender, capture.AddrOf(neighbour)}
	between, known := a.hypervisors[k]
	if known {
		return between
	}
	add := func(guest *machine, link *host.Link) {
		if h := a.hypervisorOf(guest, link, neighbour); h.machine != nil && h.machine != sender && !h.holds(neighbour) && !slices.Contains(between, h) {
			between = append(between, h)
		}
	}
	if own, _ := sender.subnetOf(neighbour); own != nil {
		add(sender, own)
		if peer := a.holder(neighbour); peer != nil && peer != sender {
			add(peer, peer.State.Holder(neighbour))
		}
	}
	a.hypervisors[k] = between
	return between
}

// hypervisorOf finds the bridge behind a guest's link to the subnet of an address. The result is zero if there is none.
func (a *atlas) hypervisorOf(guest *machine, link *host.Link, addr netip.Addr) (found hypervisor) {
	if link.Kind == "bridge" {
		return found
	}
	for _, m := range a.machines {
		if m == guest {
			continue
		}
		if bridge, _ := m.subnetOf(addr); bridge != nil && bridge.Kind == "bridge" && m.hasGuest(bridge, link) {
			found = hypervisor{m, bridge}
		} else if i := slices.IndexFunc(m.links(), func(port host.Link) bool { return isLibvirtPortOf(&port, link) }); i >= 0 {
			if bridge := m.State.Bridge(m.links()[i].Name); bridge != nil {
				return hypervisor{m, bridge}
			}
		}
	}
	return found
}

// isLibvirtPortOf goes by the MAC that libvirt gives a port: its guest's, with fe for the first byte.
func isLibvirtPortOf(port, guest *host.Link) bool {
	return port.MAC[0] == 0xfe && port.MAC != guest.MAC && slices.Equal(port.MAC[1:], guest.MAC[1:])
}

// hasGuest reports whether a link on a bridge's subnet must be behind one of its ports: it is known by its MAC or is
// the port's other end, or the bridge has no uplink, and so has its whole subnet behind it.
func (m *machine) hasGuest(bridge, guest *host.Link) bool {
	hasUplink := false
	for _, port := range m.State.Links {
		if port.Master != bridge.Name {
			continue
		}
		isOtherEnd := port.PeerElsewhere && guest.PeerElsewhere && port.PeerIndex == guest.Index && guest.PeerIndex == port.Index
		if isOtherEnd || isLibvirtPortOf(&port, guest) {
			return true
		}
		hasUplink = hasUplink || !starts.WithAny(port.Name, "vnet", "tap", "veth") && port.Name != bridge.Name+"-nic"
	}
	return !hasUplink && !slices.ContainsFunc(guest.Addrs, func(own netip.Prefix) bool { return m.holds(own.Addr()) })
}
