package forward

import (
	"net/netip"
	"slices"
	"strings"

	"synpath/capture"
	"synpath/capture/host"
	"synpath/capture/packet"
	"synpath/correlate"
	"synpath/diagnose/firewall"
	"synpath/diagnose/routing"
)

// Overhead returns the bytes that a tunnel puts around a packet.
func Overhead(kind packet.TunnelKind, outer netip.Addr) int {
	header := map[packet.TunnelKind]int{packet.VXLAN: 30, packet.Geneve: 30, packet.GRE: 4}[kind]
	if outer.Is6() {
		return 40 + header
	}
	return 20 + header
}

// TunnelOverhead returns the Overhead of the first tunnel on the request's way, or 0.
func (t *Trace) TunnelOverhead() int {
	if i := slices.IndexFunc(t.Request, (*Visit).IsOuter); i >= 0 {
		return Overhead(t.Request[i].Tunnel.Kind, t.Request[i].Tunnel.Dst.IP())
	}
	return 0
}

// wrapped returns the visit of the outer packet that a tunnel device makes, or nil.
func (v *Visit) wrapped(tunnel *host.Tunnel) *Visit {
	local, remote := tunnel.Local, v.tunnelEnd(tunnel)
	if ways := v.WaysTo(remote); !local.IsValid() && len(ways) > 0 {
		local = ways[0].Src
	}
	outer := v.next(v.Namespace, firewall.Sent, "")
	if outer == nil || !remote.IsValid() || !local.IsValid() {
		return nil
	}
	outer.Tunnel = capture.Tunnel{
		Kind: tunnel.Kind, Port: tunnel.Port, VNI: tunnel.VNI, Src: capture.AddrOf(local), Dst: capture.AddrOf(remote),
	}
	return outer
}

// tunnelEnd returns the far end of the tunnel that the packet is sent into, or an invalid address.
func (v *Visit) tunnelEnd(tunnel *host.Tunnel) netip.Addr {
	next := v.NextHop()
	switch {
	case tunnel.Remote.IsValid():
		return tunnel.Remote
	case tunnel.Kind == packet.IPIP:
		return next
	}
	if entry := v.State.Neighbour(next, v.OutIface()); entry != nil {
		if ends := v.State.TunnelEnds(entry.Iface, entry.MAC); len(ends) == 1 {
			return ends[0]
		}
	}
	if wrapper := v.requestWrapper(); wrapper != nil {
		return wrapper.Tunnel.Src.IP()
	}
	if peer := v.Trace.Holder(next); peer != nil {
		if far := peer.State.Holder(next).Tunnel; far != nil && far.Local.IsValid() {
			return far.Local
		}
	}
	if node := v.Trace.NodeOfPod(v.RoutedTo()[0].Addr()); node != nil && len(node.Addrs) > 0 {
		return node.Addrs[0]
	}
	return netip.Addr{}
}

// requestWrapper returns the visit of the outer packet that brought the request, if the reply goes back into the same
// tunnel device. Otherwise it returns nil.
func (v *Visit) requestWrapper() *Visit {
	request := v.Request()
	if !v.IsReply || request == nil || !request.cameOutOfTunnel() || request.In == "" || request.In != v.OutIface() {
		return nil
	}
	return request.Previous
}

// receivingTunnel returns the device that takes an outer packet, or nil.
func (v *Visit) receivingTunnel() *host.Link {
	return v.FindLink(func(link *host.Link) bool {
		own := link.Tunnel
		listens := own != nil && !link.Down && own.Kind == v.Tunnel.Kind && own.Port == v.Tunnel.Port
		return listens && (own.External || own.VNI == v.Tunnel.VNI)
	})
}

func (v *Visit) unwrapped() *Visit {
	device := v.receivingTunnel()
	if device == nil || v.WouldSee(device.Name) || device.Master != "" {
		return nil
	}
	inner := v.next(v.Namespace, firewall.Received, device.Name)
	if inner != nil {
		inner.Tunnel = capture.Tunnel{}
	}
	return inner
}

// Wrapper returns the visit on which an outer packet went into its tunnel device, or nil.
func (v *Visit) Wrapper() *Visit {
	for v != nil && v.IsOuter() {
		v = v.Previous
	}
	return v
}

// neverWrapped reports whether the packet went into a tunnel device, and no outer packet came of it.
func (v *Visit) neverWrapped() bool {
	if v.IsOuter() {
		return false
	}
	if link := v.State.Link(v.Out); link != nil {
		return link.Tunnel != nil && v.Trace.SeesTunnels(v.Namespace)
	}
	// Without state, the device is known by the request that came out of it.
	return v.Out != "" && v.requestWrapper() != nil
}

// tunnelToSelf ends an outer packet for one of the sender's own addresses.
func tunnelToSelf(v *Visit) *End {
	if !v.IsOuter() || v.Entry != firewall.Sent || v.Previous == nil || !v.Holds(v.Tunnel.Dst.IP()) {
		return nil
	}
	return &End{Kind: TunnelToSelf, Visit: v.Previous}
}

// seenTunnelToSelf is the same end as a capture shows it. The kernel does not even wrap such a packet, so it comes straight
// back out of the device that it went into.
func seenTunnelToSelf(t *Trace) *End {
	for _, v := range t.Request {
		if sender := v.Previous; v.followsOnSameHost() && sender.Left != nil && !v.IsOuter() && !sender.IsOuter() {
			if sender.Left.Iface == v.In && sender.Left.Dst == v.Dst && v.IsTunnel(v.In) {
				return &End{Kind: TunnelToSelf, Visit: sender}
			}
		}
	}
	return nil
}

func noTunnelDevice(v *Visit) *End {
	knowsDevices := v.HasLinks() && v.State.Links[0].Detailed
	isForHere := v.Tunnel.Kind == packet.VXLAN && v.Left == nil && v.Route().Verdict == routing.Local
	if !isForHere || !knowsDevices || v.receivingTunnel() != nil {
		return nil
	}
	return &End{Kind: NoTunnelDevice, Visit: v}
}

// BadChecksumAt returns the sighting with a bad outer checksum, if the visit is the receiver's. A sender shows bad sums
// whenever its network card is yet to fill them in.
func (v *Visit) BadChecksumAt() *correlate.Hop {
	i := slices.IndexFunc(v.Hops, func(hop correlate.Hop) bool { return hop.BadChecksums > 0 })
	if i < 0 || !v.IsOuter() {
		return nil
	}
	isNamedReceiver := strings.HasPrefix(v.Tunnel.Dst.Name()+".", v.Host.Name+".")
	if (v.Arrived == nil || v.Left != nil) && !isNamedReceiver {
		return nil
	}
	return &v.Hops[i]
}

func badChecksum(v *Visit) *End {
	if !v.IsOuter() || v.BadChecksumAt() == nil && !slices.Contains(dropReasons[BadChecksum], v.DropReason()) {
		return nil
	}
	return &End{Kind: BadChecksum, Visit: v}
}

// notUnwrapped needs no state: the outer packet reached its host, and the inner one never came out.
func notUnwrapped(v *Visit) *End {
	if !v.IsOuter() || v.Arrived == nil || v.Left != nil || v.HasRules() {
		return nil
	}
	if !v.SentRefusal() && (!v.Trace.SeesTunnels(v.Namespace) || v.Trace.Resident(v.Tunnel.Dst) != v.Namespace) {
		return nil
	}
	return &End{Kind: NotUnwrapped, Visit: v}
}

// lostInUnderlay ends an outer packet that left its sender, and that the capture on its receiver lacks.
func lostInUnderlay(v *Visit) *End {
	if !v.IsOuter() || v.Left == nil || v.staleNeighbour() != nil {
		return nil
	}
	receiver := v.Trace.Resident(v.Tunnel.Dst)
	if receiver == nil || receiver == v.Namespace || v.Trace.CoverageGap(receiver, v.Left) != nil {
		return nil
	}
	underlay := receiver.State.Holder(v.Tunnel.Dst.IP())
	if !receiver.SeesEverything() && (underlay == nil || !receiver.WouldSee(underlay.Name)) {
		return nil
	}
	return &End{Kind: LostInUnderlay, Visit: v}
}
