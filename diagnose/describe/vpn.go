package describe

import (
	"synpath/capture/host"
	"synpath/diagnose/finding"
	"synpath/diagnose/forward"
	"synpath/internal/phrase"
)

// AllowedIPs lists those of a WireGuard peer.
func AllowedIPs(peer *host.WireGuardPeer) phrase.Text {
	if len(peer.AllowedIPs) == 0 {
		return phrase.F("(none)")
	}
	return List(peer.AllowedIPs)
}

// WireGuardPeer says how the tunnel to a peer is doing.
func WireGuardPeer(f *finding.Finding, tunnel *forward.WireGuardTunnel) {
	peer, handshake := tunnel.Peer, phrase.F("has never made a handshake")
	if peer.HadHandshake {
		handshake = phrase.F("made its last handshake %s ago", Count(int(peer.HandshakeAge.Seconds()), "second"))
	}
	f.AddEvidence("The peer %s. %s has sent it %s, and got %d.",
		handshake, tunnel.Device.Iface, Count(peer.Sent, "byte"), peer.Received)
}

// CarrierPacket names a packet of an encrypted tunnel's own flow.
func CarrierPacket(v *forward.Visit) phrase.Text {
	switch {
	case v.Proto == forward.ProtoESP:
		return phrase.F("the IPsec (ESP) packets from %s to %s", v.Src.Addr, v.Dst.Addr)
	case v.Trace.Carries.WireGuard() == nil:
		return phrase.F("IPsec's key exchange from %s to %s port %d/udp", v.Src.Addr, v.Dst.Addr, v.Dst.Port)
	}
	return phrase.F("the WireGuard packets from %s to %s port %d/udp", v.Src.Addr, v.Dst.Addr, v.Dst.Port)
}

// Carried says which packet needs the tunnel whose own flow a visit belongs to.
func Carried(f *finding.Finding, v *forward.Visit) {
	inner := v.Trace.Carries
	f.AddEvidence("They carry %s, which goes into the tunnel on %s.", Packet(inner), inner.Name)
	if tunnel := inner.WireGuard(); tunnel != nil {
		WireGuardPeer(f, tunnel)
	}
}
