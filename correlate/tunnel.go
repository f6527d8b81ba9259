package correlate

import (
	"slices"

	"synpath/capture"
	"synpath/capture/packet"
)

// TunnelRewrites returns the changes of the outer addresses of the tunnel packets that carried the request, in order.
// Their endpoints have no ports.
func (f *Flow) TunnelRewrites() (rewrites []Rewrite) {
	for i := 1; i < len(f.Hops); i++ {
		from, to := &f.Hops[i-1], &f.Hops[i]
		if from.Tunnel.Kind == packet.NoTunnel || !isOneOuterPacket(from, to) || f.isCopied(i) {
			continue
		}
		outer, next := &from.Tunnel, &to.Tunnel
		for field, addrs := range [...][2]capture.Addr{Dst: {outer.Dst, next.Dst}, Src: {outer.Src, next.Src}} {
			// Two hosts' texts may call one address by two names.
			if addrs[0] != addrs[1] && (from.Host == to.Host || addrs[0].Name() == "" && addrs[1].Name() == "") {
				rewrites = append(rewrites, Rewrite{
					Field: Field(field), From: capture.Endpoint{Addr: addrs[0]}, To: capture.Endpoint{Addr: addrs[1]},
					After: from.Host, Before: to.Host, Hop: i,
				})
			}
		}
	}
	return rewrites
}

// isCopied reports whether a hop and the one before are copies for two peers, as when a sender floods.
func (f *Flow) isCopied(hop int) bool {
	from, to := &f.Hops[hop-1], &f.Hops[hop]
	isFor := func(peer capture.Addr) func(Hop) bool { return func(h Hop) bool { return h.Tunnel.Dst == peer } }
	return from.Tunnel.Dst != to.Tunnel.Dst && (from.Host == to.Host && (!from.Dir.Received() || to.Dir != packet.Out) ||
		slices.ContainsFunc(f.Hops[:hop], isFor(to.Tunnel.Dst)) || slices.ContainsFunc(f.Hops[hop:], isFor(from.Tunnel.Dst)))
}

// isOneOuterPacket is false where the request was unwrapped and wrapped anew, or mirrored.
func isOneOuterPacket(from, to *Hop) bool {
	a, b := &from.Tunnel, &to.Tunnel
	haveTTLs := from.HasTTL && to.HasTTL
	sameInner := from.packet == to.packet && from.Src == to.Src && from.Dst == to.Dst && (!haveTTLs || from.TTL == to.TTL)
	if !sameInner || a.Kind != b.Kind || a.Kind == packet.ERSPAN || a.VNI != b.VNI {
		return false
	}
	// A NAT may change both ends, but so does a relay.
	noRelay := from.Host != to.Host && a.Dst != b.Src && haveTTLs && from.OuterSrcPort == to.OuterSrcPort
	return a.Src == b.Src || a.Dst == b.Dst || noRelay
}
