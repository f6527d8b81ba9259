package cause

import (
	"net/netip"

	"synpath/capture/host"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/fix"
	"synpath/diagnose/forward"
)

// staleMAC finds a neighbour entry with a MAC that the next hop no longer has.
func staleMAC(t *forward.Trace) *finding.Candidate {
	if t.End.Kind != forward.WrongMAC {
		return nil
	}
	v, entry := t.End.Visit, t.End.Neighbour
	return finding.AtEnd(t, finding.StaleMAC, entry, func(f *finding.Finding) {
		peer := t.HolderNear(v.Namespace, entry.Addr)
		link := peer.State.Holder(entry.Addr)
		f.SetBrief("sent to a MAC that %s does not have", peer.Name)
		f.Summarize("%s sends %s to the MAC %s, but %s has %s on %s.",
			v.Name, describe.Packet(v), entry.MAC, peer.Name, link.MAC, link.Name)
		f.AddEvidence("The neighbour entry of %s for %s is %s.", v.Name, entry.Addr, entry.State)
		var farEnd netip.Addr
		if link.Tunnel != nil {
			farEnd = farEndOf(v, entry, link)
			f.AddAdvice("Restart the network plug-in on %s, so that it announces its MAC anew. "+
				"If systemd changed it, set MACAddressPolicy=none for %s.", peer.Name, link.Name)
		} else if entry.State == "PERMANENT" {
			f.AddAdvice("Correct that entry in the configuration of %s, or remove it.", v.Name)
		}
		f.AddFix(fix.Neighbour(v.Namespace, entry, link.MAC, farEnd), "Correct the entry on %s now.", v.Name)
	})
}

// farEndOf returns the address to which a VXLAN device must send the frames for a peer's link, or an invalid one.
func farEndOf(v *forward.Visit, entry *host.Neighbour, peers *host.Link) netip.Addr {
	if ends := v.State.TunnelEnds(entry.Iface, entry.MAC); len(ends) == 1 {
		return ends[0]
	}
	return peers.Tunnel.Local
}
