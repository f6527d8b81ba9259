package cause

import (
	"slices"

	"synpath/capture/packet"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/forward"
	"synpath/diagnose/topology"
	"synpath/internal/phrase"
)

// usesDuplicateMAC blames a MAC that two links share for a frame that is lost on its way from or to one of them.
func usesDuplicateMAC(t *forward.Trace) *finding.Candidate {
	kind, v := t.End.Kind, t.End.Visit
	isOnLink := kind == forward.WrongMAC || kind == forward.NoNeighbour || kind == forward.TunnelToSelf
	if !t.End.IsPlaceOnly() && !isOnLink && (!t.End.Failed() || v == nil || !v.ReachedWrongHost()) {
		return nil
	}
	for ; v != nil; v = v.Previous {
		macs := []packet.MAC{}
		if link := v.State.Link(v.OutIface()); link != nil {
			macs = append(macs, link.MAC)
		}
		if entry := v.State.Neighbour(v.NextHop(), v.OutIface()); entry != nil {
			macs = append(macs, entry.MAC)
		}
		for _, mac := range macs {
			if c := duplicateMAC(t.Network, t.PortsWithMAC(mac), finding.Error); c != nil {
				return c
			}
		}
	}
	return nil
}

func duplicateMACs(n *topology.Network) (found []*finding.Candidate) {
	for _, link := range n.Links() {
		if ports := n.PortsWithMAC(link.MAC); len(ports) > 1 && ports[0].Link == link {
			found = append(found, duplicateMAC(n, ports, finding.Warning))
		}
	}
	return found
}

func duplicateMAC(n *topology.Network, ports []topology.Port, severity finding.Severity) *finding.Candidate {
	twins := n.Twins(ports)
	// Routers that share a gateway's address, as with VRRP or anycast, share its MAC too.
	if twins == nil || twins[0].Link.Tunnel == nil && slices.ContainsFunc(twins[0].Link.Addrs, twins[1].SharesAddress) {
		return nil
	}
	link := twins[0].Link
	return finding.New(finding.DuplicateMAC, severity, nil, link.MAC, func(f *finding.Finding) {
		f.Basis = forward.Seen
		f.SetBrief("two links have the MAC %s", link.MAC)
		f.Summarize("%s have the same MAC, %s, on one network.", describe.Ports(twins), link.MAC)
		if link.Tunnel == nil {
			f.AddEvidence("A switch sends the frames for that MAC to whichever of them sent last.")
			f.AddAdvice("Give each its own MAC: in the guest's definition if it was cloned, or in the network configuration.")
			return
		}
		f.AddEvidence("A VXLAN device discards a frame that has its own MAC as the source, " +
			"and other nodes can reach only one of them.")
		f.AddAdvice("systemd derives a virtual link's MAC from /etc/machine-id, which cloned machines share. "+
			"Give each machine its own, "+
			"or set MACAddressPolicy=none for %s. Then delete that link, and restart the network plug-in.", link.Name)
		f.AddCheck(twins[1].Namespace, phrase.F("cat /etc/machine-id"), "Compare this with the one on %s.", twins[0].Name)
	})
}
