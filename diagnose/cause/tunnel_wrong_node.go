package cause

import (
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/firewall"
	"synpath/diagnose/forward"
	"synpath/internal/netfacts"
	"synpath/internal/phrase"
)

// tunnelMissesNode finds an outer packet that fails because it is sent to an address that the pod's node does not have, as
// after a node has changed its address or the plug-in has picked the wrong interface.
func tunnelMissesNode(t *forward.Trace) *finding.Candidate {
	sender := t.End.Visit
	if !t.End.Failed() || sender == nil || !sender.IsOuter() {
		return nil
	}
	for sender.Previous != nil && sender.Previous.IsOuter() {
		sender = sender.Previous
	}
	remote, meant := sender.Tunnel.Dst.IP(), t.OfNode(t.NodeOfPod(sender.Dst.Addr.IP()))
	if sender.Entry != firewall.Sent || meant == nil || meant == sender.Namespace || !meant.HasLinks() {
		return nil
	}
	if meant.Holds(remote) || t.Cluster.NodeAt(remote) != nil || netfacts.IsPublic(remote) {
		return nil
	}
	return finding.New(finding.TunnelBlocked, finding.Error, sender.Namespace, remote, func(f *finding.Finding) {
		f.Summarize("%s sends the overlay's packets for the pods of %s to %s, which is not an address of that node.",
			sender.Name, meant.Name, describe.IP(t.Network, remote))
		describe.LastSeen(f, t.End.Visit)
		f.AddAdvice("Restart the network plug-in on %s, so that it announces its address anew, "+
			"and check that it picks the right interface (flannel: --iface).", meant.Name)
		f.AddCheck(sender.Namespace, phrase.F("bridge fdb show"), "Check where the tunnel device sends each node's frames.")
	})
}
