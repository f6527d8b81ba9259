package forward

import (
	"net/netip"

	"synpath/capture"
	"synpath/capture/host"
	"synpath/capture/packet"
	"synpath/correlate"
	"synpath/diagnose/firewall"
	"synpath/diagnose/routing"
)

// No capture shows which packet an encrypted one holds. So the tunnel's outer flow gets a predicted trace of its own, the
// carrier, and the saved state of the tunnel says whether it works.

// maxTunnelDepth bounds tunnels inside tunnels.
const maxTunnelDepth = 2

// entersLink returns the link that the packet was seen to leave by, or that it leaves by unseen, or nil.
func (v *Visit) entersLink() *host.Link {
	if v.Left != nil {
		return v.State.Link(v.Left.Iface)
	}
	if way := v.WayOut(); way != nil && !v.wouldShow(way.Iface) {
		return v.State.Link(way.Iface)
	}
	return nil
}

// EncryptingLink returns the link of a VPN that the packet goes into, or nil. A tap device has a MAC, and leads to a guest.
func (v *Visit) EncryptingLink() *host.Link {
	link := v.entersLink()
	if link == nil {
		return nil
	}
	switch link.Kind {
	case "wireguard", "xfrm", "vti", "vti6", "ovpn", "ovpn-dco":
		return link
	case "tun":
		if link.MAC == (packet.MAC{}) {
			return link
		}
	}
	return nil
}

// carrier predicts the outer flow that takes the packet to a tunnel's far end. It returns nil if tunnels are nested too deeply.
func (v *Visit) carrier(proto uint8, from, to netip.AddrPort, mark uint32) *Trace {
	depth := 0
	for t := v.Trace; t.Carries != nil; t = t.Carries.Trace {
		depth++
	}
	if depth == maxTunnelDepth {
		return nil
	}
	ways := v.Router().Lookup(routing.Packet{Dst: to.Addr(), Mark: mark, MarkKnown: routing.WholeMark}).Hops
	if !from.Addr().IsValid() && len(ways) > 0 {
		from = netip.AddrPortFrom(ways[0].Src, from.Port())
	}
	t := &Trace{Network: v.Trace.Network, Basis: Predicted, Carries: v, isSample: true}
	p := Packet{Proto: correlate.Proto(proto), Src: capture.EndpointOf(from), Dst: capture.EndpointOf(to)}
	return t.finish(t.carryOn(t.start(Origin{Namespace: v.Namespace, Entry: firewall.Sent}, p)))
}

// stoppedCarrier returns the carrier's end as that of the packet inside, if a rule or a route stops the carrier.
func stoppedCarrier(carrier *Trace) *End {
	if carrier == nil || carrier.End.Kind != Filtered && carrier.End.Kind != Unrouted {
		return nil
	}
	return new(carrier.End)
}

// countedDuringCapture reports whether the end is a rule whose counter rose.
func (e *End) countedDuringCapture() bool {
	return e != nil && e.Kind == Filtered && e.Rule.Rule.Counter().Delta && e.Rule.Rule.Counter().Packets > 0
}

// throughVPN returns the visit at the far end of an encrypted tunnel, which is nil if that is unknown, and whether the packet
// goes into such a tunnel.
func (v *Visit) throughVPN() (next *Visit, encrypted bool) {
	if tunnel := v.WireGuard(); tunnel != nil {
		if tunnel.Far != nil {
			next = v.arrivingUnseen(tunnel.Far, tunnel.FarDevice.Iface)
		}
		return next, true
	}
	if policy := v.IPsecOut(); policy != nil && policy.Encrypt && !policy.Optional {
		if far := v.Trace.Holder(v.ipsecPeer(policy)); far != nil {
			next = v.arrivingUnseen(far, far.State.Holder(v.ipsecPeer(policy)).Name)
		}
		return next, true
	}
	return nil, v.EncryptingLink() != nil
}

// EntersVPN reports whether the packet goes into an encrypted tunnel here.
func (v *Visit) EntersVPN() bool {
	_, encrypted := v.throughVPN()
	return encrypted
}
