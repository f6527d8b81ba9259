package cause

import (
	"slices"

	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/fix"
	"synpath/diagnose/forward"
	"synpath/internal/netfacts"
	"synpath/internal/phrase"
)

// wireGuardBlocked finds a packet that WireGuard does not carry. Where a rule stops WireGuard's own packets, firewallRule
// gives this code too.
func wireGuardBlocked(t *forward.Trace) *finding.Candidate {
	v := t.End.Visit
	var explain func(*finding.Finding, *forward.Visit, *forward.WireGuardTunnel)
	switch t.End.Kind {
	case forward.NoPeer:
		explain = describeNoPeer
	case forward.NoHandshake:
		explain = describeNoHandshake
	case forward.TunnelInItself:
		explain = describeTunnelInItself
	case forward.UnknownKey:
		v, explain = v.Previous, describeUnknownKey
	case forward.SourceNotAllowed:
		v, explain = v.Previous, describeSourceNotAllowed
	default:
		return nil
	}
	tunnel := v.WireGuard()
	return finding.AtEnd(t, finding.TunnelBlocked, [2]any{t.End.Kind, tunnel.Peer}, func(f *finding.Finding) {
		describe.LastSeen(f, v)
		explain(f, v, tunnel)
	})
}

func describeNoPeer(f *finding.Finding, v *forward.Visit, tunnel *forward.WireGuardTunnel) {
	device := tunnel.Device
	f.SetBrief("no peer's AllowedIPs cover %s", tunnel.Dst)
	f.Summarize("%s routes %s into %s, but no WireGuard peer has %s in its AllowedIPs.",
		v.Name, describe.Packet(v), device.Iface, tunnel.Dst)
	wanted := netfacts.Single(tunnel.Dst)
	if route := v.Route().Route; route != nil && route.Dst.Bits() > 0 && len(device.Peers) == 1 && !v.IsReply {
		wanted = route.Dst
	}
	if len(device.Peers) != 1 {
		f.AddAdvice("Add %s to the AllowedIPs of the peer that leads there, out of the %s of %s. Or route it another way.",
			wanted, describe.Count(len(device.Peers), "peer"), device.Iface)
		return
	}
	peer := &device.Peers[0]
	f.AddEvidence("Its one peer has the AllowedIPs %s.", describe.AllowedIPs(peer))
	f.AddAdvice("Add %s to that peer's AllowedIPs in the configuration of %s on %s.", wanted, device.Iface, v.Name)
	f.AddFix(fix.AllowIPs(v.Namespace, device, peer, wanted), "Until %s is set up again, add it.", device.Iface)
}

func describeSourceNotAllowed(f *finding.Finding, v *forward.Visit, tunnel *forward.WireGuardTunnel) {
	far, device := tunnel.Far, tunnel.FarDevice
	f.SetBrief("%s is not in the AllowedIPs of %s", tunnel.Src, far.Name)
	f.Summarize("WireGuard on %s discards %s: %s is not in the AllowedIPs of its peer %s.",
		far.Name, describe.Packet(v), tunnel.Src, v.Name)
	sender := device.Peer(tunnel.Device.PublicKey)
	if sender == nil {
		f.AddAdvice("Add %s as a peer of %s on %s.", v.Name, device.Iface, far.Name)
		return
	}
	f.AddEvidence("On %s, that peer has the AllowedIPs %s.", far.Name, describe.AllowedIPs(sender))
	if owner := device.PeerFor(tunnel.Src); owner != nil {
		f.AddEvidence("The peer %s has that address, and an address can belong to only one peer.", owner.PublicKey)
		f.AddAdvice("Give each peer of %s on %s its own addresses.", device.Iface, far.Name)
		return
	}
	wanted := netfacts.Single(tunnel.Src)
	if link, subnet := v.SubnetOf(tunnel.Src); link != nil && link.Name != tunnel.Device.Iface {
		wanted = subnet // It is a network behind the peer.
	}
	f.AddAdvice("Add %s to that peer's AllowedIPs in the configuration of %s on %s.", wanted, device.Iface, far.Name)
	f.AddFix(fix.AllowIPs(far, device, sender, wanted), "Until %s is set up again, add it.", device.Iface)
}

func describeUnknownKey(f *finding.Finding, v *forward.Visit, tunnel *forward.WireGuardTunnel) {
	f.SetBrief("%s does not know the key of %s", tunnel.Far.Name, v.Name)
	f.Summarize("WireGuard on %s has no peer with the public key of %s, so it ignores the handshake.", tunnel.Far.Name, v.Name)
	f.AddEvidence("%s on %s has the public key %s.", tunnel.Device.Iface, v.Name, tunnel.Device.PublicKey)
	f.AddAdvice("If %s may connect, put that key in its [Peer] section of %s on %s, with %s in its AllowedIPs.",
		v.Name, tunnel.FarDevice.Iface, tunnel.Far.Name, netfacts.Single(tunnel.Src))
}

func describeTunnelInItself(f *finding.Finding, v *forward.Visit, tunnel *forward.WireGuardTunnel) {
	endpoint := tunnel.Peer.Endpoint.Addr()
	f.SetBrief("%s is routed into itself", tunnel.Device.Iface)
	f.Summarize("%s routes WireGuard's own packets for %s back into %s, so they never leave.",
		v.Name, endpoint, tunnel.Device.Iface)
	if route := v.Trace.End.Carrier.End.Visit.Route().Route; route != nil {
		f.AddEvidence("They match the route %q.", route)
	}
	f.AddAdvice("Add a route to %s by the physical link's gateway, or leave that address out of AllowedIPs.", endpoint)
}

func describeNoHandshake(f *finding.Finding, v *forward.Visit, tunnel *forward.WireGuardTunnel) {
	peer, iface := tunnel.Peer, tunnel.Device.Iface
	f.SetBrief("no WireGuard handshake")
	if !peer.Endpoint.IsValid() {
		f.Summarize("%s cannot send %s through %s: its WireGuard peer has no endpoint, and has never made a handshake.",
			v.Name, describe.Packet(v), iface)
		f.AddAdvice("Bring the tunnel up on that peer, with PersistentKeepalive = 25 if it is behind NAT. "+
			"Or set its Endpoint on %s.", v.Name)
		return
	}
	f.Summarize("%s sends %s into %s, but WireGuard gets no handshake with its peer at %s.",
		v.Name, describe.Packet(v), iface, peer.Endpoint)
	describe.WireGuardPeer(f, tunnel)
	if carrier := v.Trace.End.Carrier; carrier != nil && describeCarrierArrival(f, tunnel, carrier) {
		return
	}
	if tunnel.Far == nil {
		f.AddNext("Check that the peer runs at %s and has the public key %s for %s. Then check each router, port forward and "+
			"firewall on the way of that UDP port.", peer.Endpoint, tunnel.Device.PublicKey, v.Name)
		describe.CaptureNext(f, v.Trace, "", "Add the peer to --hosts, and capture again.")
		return
	}
	if back := tunnel.FarDevice.Peer(tunnel.Device.PublicKey); back != nil && back.Received > 0 && !back.HadHandshake {
		f.AddEvidence("%s gets the first message of the handshake, and never the last.", tunnel.Far.Name)
		f.AddNext("Check that both ends have the same PresharedKey, and that the answers of %s get back.", tunnel.Far.Name)
		return
	}
	f.AddEvidence("Each end has the other's public key, and no saved rule stops WireGuard's packets.")
	f.AddNext("Check the routers, port forwards and provider firewalls between %s and UDP port %d of %s.",
		v.Name, tunnel.FarDevice.Port, tunnel.Far.Name)
}

// describeCarrierArrival says so, and reports it, if WireGuard's packets end up at a port where the peer is not.
func describeCarrierArrival(f *finding.Finding, tunnel *forward.WireGuardTunnel, carrier *forward.Trace) bool {
	i := slices.IndexFunc(carrier.Reply, func(v *forward.Visit) bool { return v.Previous == forward.Last(carrier.Request) })
	if i < 0 {
		return false
	}
	at, server := carrier.Reply[i].Namespace, carrier.Server()
	if at == tunnel.Far && server.Port == tunnel.FarDevice.Port || !at.Holds(server.Addr.IP()) {
		return false
	}
	if listener, known := at.State.Listening(uint8(carrier.Proto), server.AddrPort()); listener != nil || !known {
		f.AddEvidence("Its packets reach %s at %s, where no saved WireGuard interface has the peer's public key.",
			at.Name, server)
		f.AddAdvice("Check the peer's PublicKey and Endpoint in the configuration of %s.", tunnel.Device.Iface)
		return true
	}
	f.AddEvidence("Its packets reach %s at %s, where nothing listens.", at.Name, server)
	advice := phrase.F("Start WireGuard on %s, or forward that UDP port to the peer.", at.Name)
	if tunnel.Far != nil {
		advice = phrase.F("The peer listens on port %d of %s. Correct the Endpoint, or the port forward that leads there.",
			tunnel.FarDevice.Port, tunnel.Far.Name)
	}
	f.AddAdvice("%s", advice)
	return true
}
