package cause

import (
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/forward"
	"synpath/internal/phrase"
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
		if link.Tunnel != nil {
			f.AddAdvice("Restart the network plug-in on %s, so that it announces its MAC anew. "+
				"If systemd changed it, set MACAddressPolicy=none for %s.", peer.Name, link.Name)
			return
		}
		f.AddFix(finding.Run(v.Namespace, phrase.Command("ip neigh del %s dev %s", entry.Addr, entry.Iface)),
			"Forget that entry, and remove it from the host's configuration if it is there.")
	})
}
