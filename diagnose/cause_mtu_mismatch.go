package diagnose

import (
	"net/netip"

	"synpath/capture/host"
)

var _ = onRun(mismatchedMTUs)

// mismatchedMTUs finds a tunnel that is too wide for the link under it, and hosts on one subnet whose MTUs differ.
func mismatchedMTUs(q *inquiry) {
	if !q.doctor {
		return
	}
	type side struct {
		*machine
		link *host.Link
	}
	first := map[netip.Prefix]side{}
	q.eachLink(func(m *machine, link *host.Link) {
		q.checkTunnelMTU(m, link)
		for _, subnet := range m.lanSubnets(link) {
			other, seen := first[subnet]
			if !seen {
				first[subnet] = side{m, link}
			} else if other.machine != m && other.link.MTU != link.MTU && link.MTU > 0 && other.link.MTU > 0 && link.Kind != "bridge" {
				q.report(key{code: mtuBlackhole, detail: other.link}, Warning, func(d *draft) {
					d.Basis = Predicted
					d.summarize("The hosts on %s do not agree on its MTU, so large packets between them may vanish.", subnet)
					d.observe("%s of %s has %d, and %s of %s has %d.", other.link.Name, other.Name, other.link.MTU, link.Name, m.Name, link.MTU)
					d.advise("Give every host on the subnet the MTU that its switches carry.")
				})
			}
		}
	})
}

func (q *inquiry) checkTunnelMTU(m *machine, link *host.Link) {
	t := link.Tunnel
	if t == nil || t.External || link.Down || link.Master != "" {
		return
	}
	under := m.State.Link(t.Underlay)
	if under == nil {
		under = m.State.Holder(t.Local)
	}
	if under == nil || under.MTU == 0 {
		return
	}
	if room := under.MTU - overheadOf(t.Kind, t.Local); link.MTU > room {
		q.report(key{mtuBlackhole, m, link.Name}, Warning, func(d *draft) {
			d.Basis = Predicted
			d.summarize("%s on %s has an MTU of %d, but %s under it leaves room for only %d.", link.Name, m.Name, link.MTU, under.Name, room)
			d.advise("Set the network plug-in's MTU to %d, and recreate the pods.", room)
			d.prescribe(m, shell("ip link set", link.Name, "mtu", room), "Until the plug-in restarts, lower it.")
		})
	}
}
