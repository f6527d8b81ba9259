package cause

import (
	"strings"

	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/forward"
	"synpath/internal/phrase"
)

// lostInVPN gives the place of a packet that went into an encrypted tunnel, where nothing shows what became of it.
func lostInVPN(t *forward.Trace) *finding.Candidate {
	if t.End.Kind != forward.EnteredVPN {
		return nil
	}
	v := t.End.Visit
	return finding.AtEnd(t, finding.LostBetweenHosts, v.OutIface(), func(f *finding.Finding) {
		f.SetBrief("goes into an encrypted tunnel")
		describe.LastSeen(f, v)
		switch tunnel, policy := v.WireGuard(), v.IPsecOut(); {
		case tunnel != nil && tunnel.Peer != nil:
			f.Summarize("%s goes into WireGuard on %s, to the peer at %s, and is not seen again.",
				describe.Packet(v), v.Name, tunnel.Peer.Endpoint)
			describe.WireGuardPeer(f, tunnel)
			if tunnel.Far != nil {
				f.AddEvidence("That peer is %s, whose AllowedIPs admit %s.", tunnel.Far.Name, tunnel.Src)
				f.AddCheck(tunnel.Far, phrase.Command("wg show %s transfer", tunnel.FarDevice.Iface),
					"Run this before and after a new attempt. If it gets no more bytes, "+
						"the tunnel's UDP packets are lost on the way.")
				return
			}
			f.AddNext("On the peer, check that %s is in the AllowedIPs for %s, that it forwards, "+
				"and that replies have a route back.",
				tunnel.Src, v.Name)
		case policy != nil:
			f.Summarize("%s goes into IPsec on %s, and is not seen again.", describe.Packet(v), v.Name)
			f.AddEvidence("It matches the policy %q.", policy)
			f.AddCheck(v.Namespace, phrase.F("ip -s xfrm state | grep -A1 -E '^src|lifetime current'"),
				"Run this on both ends, before and after a new attempt: the packets that one sends, the other must count.")
		default:
			f.Summarize("%s goes into the tunnel %s on %s, and is not seen again.", describe.Packet(v), v.OutIface(), v.Name)
			f.AddEvidence("A VPN takes it from there, and its packets do not show what they hold.")
			f.AddNext("Check the VPN's status and log on %s, and that the far end routes and allows %s.", v.Name, v.Dst.Addr)
			if strings.HasPrefix(v.OutIface(), "tailscale") {
				f.AddCheck(v.Namespace, phrase.Command("tailscale ping %s", v.Dst.Addr),
					"If this works, check the tailnet's access rules.")
			}
		}
		describe.CaptureNext(f, t, "", "Add the tunnel's far end to --hosts, and capture again.")
	})
}
