package forward

import (
	"net/netip"
	"slices"

	"synpath/capture/host"
	"synpath/capture/packet"
	"synpath/diagnose/firewall"
	"synpath/diagnose/topology"
)

// WireGuardTunnel is the way of one packet through WireGuard.
type WireGuardTunnel struct {
	Device *host.WireGuard
	// Src and Dst are the packet's as it goes in.
	Src, Dst netip.Addr
	// Peer is nil if no peer's AllowedIPs cover Dst.
	Peer *host.WireGuardPeer
	// Far and FarDevice are nil unless a saved namespace has the peer's key.
	Far       *topology.Namespace
	FarDevice *host.WireGuard
}

// WireGuard returns the tunnel that the packet goes into here, or nil.
func (v *Visit) WireGuard() *WireGuardTunnel {
	if v.State == nil || v.State.WireGuard == nil {
		return nil
	}
	link := v.entersLink()
	if link == nil || v.State.WireGuardOn(link.Name) == nil {
		return nil
	}
	src, dst := v.leavesWith()
	if !dst.IsValid() {
		return nil
	}
	tunnel := &WireGuardTunnel{Device: v.State.WireGuardOn(link.Name), Src: src.Addr(), Dst: dst.Addr()}
	if tunnel.Peer = tunnel.Device.PeerFor(tunnel.Dst); tunnel.Peer != nil {
		tunnel.Far, tunnel.FarDevice = v.Trace.WireGuardWithKey(tunnel.Peer.PublicKey)
	}
	return tunnel
}

// leavesWith returns the addresses that the packet has on its way out: the outer ones, if it is wrapped.
func (v *Visit) leavesWith() (src, dst netip.AddrPort) {
	from, to := v.Final()
	if v.IsOuter() {
		from, to = v.Wire()
	}
	return from.AddrPort(), to.AddrPort()
}

// wireGuardMark returns the mark that WireGuard gives to a packet of its own.
func (v *Visit) wireGuardMark() uint32 {
	if v.Trace.Carries == nil || v.Entry != firewall.Sent {
		return 0
	}
	isSender := func(device host.WireGuard) bool { return device.Port == v.Src.Port }
	if i := slices.IndexFunc(v.State.WireGuard, isSender); i >= 0 {
		return v.State.WireGuard[i].Mark
	}
	return 0
}

// stoppedInWireGuard makes the checks of both ends in their order: the peer, the handshake, and the source.
func stoppedInWireGuard(v *Visit) *End {
	tunnel := v.WireGuard()
	switch {
	case tunnel == nil:
		return nil
	case v.Trace.Carries != nil && v.Trace.Carries.entersLink() == v.entersLink():
		return &End{Kind: TunnelInItself, Visit: v}
	case tunnel.Peer == nil:
		return &End{Kind: NoPeer, Visit: v}
	}
	if end := v.handshakeFails(tunnel); end != nil {
		return end
	}
	if tunnel.Far == nil || !tunnel.Src.IsValid() {
		return nil
	}
	if owner := tunnel.FarDevice.PeerFor(tunnel.Src); owner == nil || owner.PublicKey != tunnel.Device.PublicKey {
		if far := v.next(tunnel.Far, firewall.Received, tunnel.FarDevice.Iface); far != nil {
			return &End{Kind: SourceNotAllowed, Visit: far}
		}
	}
	return nil
}

func (v *Visit) handshakeFails(tunnel *WireGuardTunnel) *End {
	if request := v.Request(); v.IsReply && request != nil && request.In == tunnel.Device.Iface {
		return nil // The request came through it.
	}
	peer := tunnel.Peer
	if !peer.Endpoint.IsValid() {
		return &End{Kind: NoHandshake, Visit: v}
	}
	carrier := v.carrier(packet.ProtoUDP, netip.AddrPortFrom(netip.Addr{}, tunnel.Device.Port), peer.Endpoint, tunnel.Device.Mark)
	stopped := stoppedCarrier(carrier)
	switch {
	case carrier != nil && carrier.End.Kind == TunnelInItself:
		return &End{Kind: TunnelInItself, Visit: v, Carrier: carrier}
	case peer.HasSession() && (v.predicted() || !stopped.countedDuringCapture()):
		// Conntrack may let an open tunnel through where it would stop a new one.
		return nil
	case stopped != nil:
		return stopped
	case tunnel.Far != nil && tunnel.FarDevice.Peer(tunnel.Device.PublicKey) == nil:
		if far := v.next(tunnel.Far, firewall.Received, tunnel.FarDevice.Iface); far != nil {
			return &End{Kind: UnknownKey, Visit: far}
		}
	case v.triedHandshake(tunnel):
		return &End{Kind: NoHandshake, Visit: v, Carrier: carrier}
	}
	return nil
}

// triedHandshake reports whether a peer without a session was asked for one. An idle tunnel has none either.
func (v *Visit) triedHandshake(tunnel *WireGuardTunnel) bool {
	if v.predicted() {
		return v.Trace.original == nil && !tunnel.Peer.HadHandshake && tunnel.Peer.Sent > 0 && tunnel.Peer.Received == 0
	}
	// State that was saved by hand may be much later than the packet.
	return !tunnel.Peer.HadHandshake || v.Trace.Run != nil
}
