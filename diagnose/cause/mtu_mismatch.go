package cause

import (
	"cmp"
	"net/netip"

	"synpath/capture/host"
	"synpath/diagnose/finding"
	"synpath/diagnose/forward"
	"synpath/diagnose/topology"
	"synpath/internal/phrase"
)

// mismatchedMTUs finds a tunnel that is too wide for the link under it, and hosts on one subnet whose MTUs differ.
func mismatchedMTUs(n *topology.Network) (found []*finding.Candidate) {
	type side struct {
		*topology.Namespace
		link *host.Link
	}
	first := map[netip.Prefix]side{}
	for ns, link := range n.Links() {
		found = append(found, tunnelTooWide(ns, link))
		for _, subnet := range ns.LANSubnets(link) {
			other, seen := first[subnet]
			if !seen {
				first[subnet] = side{ns, link}
				continue
			}
			differ := other.link.MTU != link.MTU && min(link.MTU, other.link.MTU) > 0
			if !differ || other.Namespace == ns || link.Kind == "bridge" {
				continue
			}
			found = append(found, finding.New(finding.MTUBlackhole, finding.Warning, nil, other.link, func(f *finding.Finding) {
				f.Basis = forward.Predicted
				f.Summarize("The hosts on %s do not agree on its MTU, so large packets between them may vanish.", subnet)
				f.AddEvidence("%s of %s has %d, and %s of %s has %d.",
					other.link.Name, other.Name, other.link.MTU, link.Name, ns.Name, link.MTU)
				f.AddAdvice("Give every host on the subnet the MTU that its switches carry.")
			}))
		}
	}
	return found
}

func tunnelTooWide(ns *topology.Namespace, link *host.Link) *finding.Candidate {
	tunnel := link.Tunnel
	if tunnel == nil || tunnel.External || link.Down || link.Master != "" {
		return nil
	}
	under := cmp.Or(ns.State.Link(tunnel.Underlay), ns.State.Holder(tunnel.Local))
	if under == nil || under.MTU == 0 {
		return nil
	}
	room := under.MTU - forward.Overhead(tunnel.Kind, tunnel.Local)
	if link.MTU <= room {
		return nil
	}
	return finding.New(finding.MTUBlackhole, finding.Warning, ns, link.Name, func(f *finding.Finding) {
		f.Basis = forward.Predicted
		f.Summarize("%s on %s has an MTU of %d, but %s under it leaves room for only %d.",
			link.Name, ns.Name, link.MTU, under.Name, room)
		f.AddAdvice("Set the network plug-in's MTU to %d, and recreate the pods.", room)
		f.AddFix(finding.Run(ns, phrase.Command("ip link set %s mtu %d", link.Name, room)),
			"Until the plug-in restarts, lower it.")
	})
}
