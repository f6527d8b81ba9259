package forward

import (
	"net/netip"
	"slices"

	"synpath/capture/packet"
	"synpath/correlate"
	"synpath/diagnose/firewall"
	"synpath/internal/netfacts"
)

// HasTTL reports whether the sightings on both sides of a rewrite show the TTL.
func (r *Rewrite) HasTTL() bool { return r.Before != nil && r.Before.HasTTL && r.After.HasTTL }

// wasBridged reports whether the sightings around a change of the source show that no router lies between them.
func (t *Trace) wasBridged(r *Rewrite) bool {
	switch v := r.Visit; {
	case v != nil && v.Entry == firewall.Bridged && v.Left == nil && v.Arrived.DstMAC != packet.MAC{}:
		return true // The frame was for another machine. The next capture may lie behind a router.
	case r.HasTTL() && r.Before.TTL != r.After.TTL:
		return false
	case r.Before.Tunnel.Kind != packet.NoTunnel, r.After.Tunnel.Kind != packet.NoTunnel:
		return false
	case r.Before.Host == r.After.Host:
		return t.bridgedOnHost(r)
	case r.Where != nil: // Only conntrack places it.
		link := r.Where.State.Holder(r.To.Addr.IP())
		return link != nil && link.Kind == "bridge" && t.bridgedBetweenHosts(r)
	}
	return t.bridgedBetweenHosts(r)
}

func (t *Trace) oldSubnet(r *Rewrite) netip.Prefix {
	old := r.Before.Src.Addr.IP()
	if subnet := t.SubnetAround(old); subnet.IsValid() {
		return subnet
	}
	return netfacts.LikelySubnet(old)
}

func (t *Trace) keepsSubnet(r *Rewrite) bool { return t.oldSubnet(r).Contains(r.After.Src.Addr.IP()) }

// bridgedBetweenHosts tells a bridge from the firewalls, and the NAT of clouds, that route without lowering the TTL. Their
// new source is on another network. For a bridge, that is so only where a guest has forwarded a pod's packet, or where the
// sender and the receiver are neighbours.
func (t *Trace) bridgedBetweenHosts(r *Rewrite) bool {
	if !r.HasTTL() {
		return t.staysOnSubnet(r)
	}
	src, dst := r.After.Src.Addr.IP(), r.After.Dst.Addr.IP()
	wasForwarded := r.Seen.Hop > 1 && t.Path.Hops[r.Seen.Hop-2].Host == r.Before.Host
	staysPrivate := src.IsValid() && !netfacts.IsPublic(src) && !netfacts.IsPublic(dst)
	return t.keepsSubnet(r) || t.oldSubnet(r).Contains(dst) || wasForwarded && staysPrivate
}

func (t *Trace) bridgedOnHost(r *Rewrite) bool {
	before, after := r.Before, r.After
	if before.Dir == packet.Out || after.Dir.Received() || before.Iface == "lo" {
		return false
	}
	// A packet that is routed shows on the bridge too, between its two ports.
	portToPort := before.Dir == packet.Transit && before == &t.Path.Hops[r.Seen.Hop-1] && after == &t.Path.Hops[r.Seen.Hop]
	switch state := t.At(before.Point).State; {
	case state.Link(before.Iface) != nil:
		bridge := state.Bridge(before.Iface)
		return bridge != nil && bridge == state.Bridge(after.Iface) && (r.HasTTL() || portToPort)
	case r.HasTTL():
		return before.Dir == packet.Transit || t.keepsSubnet(r)
	}
	return portToPort && before.Iface != after.Iface || before.Dir != packet.In && t.staysOnSubnet(r)
}

// staysOnSubnet reports whether the old source, the new one and the receiver are on one subnet, so that no router lies
// between. A later masquerade shows the receiver's address.
func (t *Trace) staysOnSubnet(r *Rewrite) bool {
	subnet := t.oldSubnet(r)
	showsReceiver := func(later correlate.Rewrite) bool {
		isSNAT := later.Field == correlate.Src && later.From.Addr != later.To.Addr
		return isSNAT && later.Hop > r.Seen.Hop && subnet.Contains(later.To.Addr.IP())
	}
	return t.keepsSubnet(r) && (subnet.Contains(r.After.Dst.Addr.IP()) || slices.ContainsFunc(t.Path.Rewrites, showsReceiver))
}
