package fix

import (
	"net/netip"
	"slices"

	"synpath/capture/host"
	"synpath/diagnose/finding"
	"synpath/diagnose/topology"
	"synpath/internal/phrase"
)

// AllowIPs adds a prefix to the AllowedIPs of a WireGuard peer.
func AllowIPs(ns *topology.Namespace, device *host.WireGuard, peer *host.WireGuardPeer, added netip.Prefix) finding.Fix {
	set := func(prefixes []netip.Prefix) phrase.Text {
		list := phrase.F("''")
		for i, prefix := range prefixes {
			if i == 0 {
				list = phrase.Text{}
			}
			list = phrase.Join(",", list, phrase.Value(prefix))
		}
		return phrase.Command("wg set %s peer %s allowed-ips %s", device.Iface, peer.PublicKey, list)
	}
	allowed := append(slices.Clone(peer.AllowedIPs), added)
	return changeState(ns, set(allowed), set(peer.AllowedIPs), func(s *host.State) {
		s.WireGuard = slices.Clone(s.WireGuard)
		edited := s.WireGuardOn(device.Iface)
		edited.Peers = slices.Clone(edited.Peers)
		edited.Peer(peer.PublicKey).AllowedIPs = allowed
	})
}
