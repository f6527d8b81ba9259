package diagnose

import (
	"slices"
	"strings"

	"synpath/capture/host"
	"synpath/correlate"
)

var (
	_ = onLeg(atDelivery, badOuterChecksum)
	_ = onPath(survivedBadChecksums)
)

// corruptedAt returns the sighting with a bad outer checksum, if the leg is the receiver's. A sender shows bad sums
// whenever its network card is yet to fill them in.
func (l *leg) corruptedAt() *correlate.Hop {
	i := slices.IndexFunc(l.hops, func(hop correlate.Hop) bool { return hop.BadChecksums > 0 })
	if i < 0 || !l.isOuter() {
		return nil
	}
	isNamedReceiver := strings.HasPrefix(l.tunnel.Dst.Name()+".", l.Name+".")
	if (l.arrived == nil || l.left != nil) && !isNamedReceiver {
		return nil
	}
	return &l.hops[i]
}

func badOuterChecksum(l *leg) *claim {
	hop := l.corruptedAt()
	if hop == nil && (!l.isOuter() || !slices.Contains(reasonsOf("tunnel-checksum"), l.dropReason())) {
		return nil
	}
	return l.blameChecksum(hop)
}

// survivedBadChecksums finds the flow that got through only with an attempt whose checksum was good.
func survivedBadChecksums(s *story) {
	isBad := func(hop correlate.Hop) bool { return hop.BadChecksums > 0 && hop.BadChecksums < hop.Seen }
	if s.path.Outcome != correlate.OK || s.path.Attempts < 2 || !slices.ContainsFunc(s.path.Hops, isBad) {
		return
	}
	wentOn := func(hop *correlate.Hop, later []correlate.Hop) bool {
		return len(later) > 0 && later[0].Seen > hop.Seen-hop.BadChecksums
	}
	for _, l := range s.requestLegs() {
		if hop := l.corruptedAt(); hop != nil && isBad(*hop) && !wentOn(hop, l.hopsAfter()) {
			c := l.blameChecksum(hop)
			c.severity = Warning
			s.note(c)
		}
	}
}

func (l *leg) blameChecksum(hop *correlate.Hop) *claim {
	return l.blame("tunnel-checksum", nil, func(d *draft) {
		d.Basis, d.brief = Seen, "bad outer checksum"
		d.summarize("%s receives %s with a bad UDP checksum, and discards it.", l.Name, l.what())
		if hop != nil {
			d.observe("%d of %s arrived at %s with a bad outer checksum, and went no further.", hop.BadChecksums, plural(hop.Seen, "attempt"), place(hop.Point))
		}
		if l.story.path != nil && l.story.path.Outcome == correlate.OK {
			d.observe("The connection worked only on attempt %d.", l.story.path.Attempts)
		}
		l.observeGrowth(d, host.UDPChecksumErrors)
		d.observe("The usual cause is checksum offload on the sender's tunnel device, with NAT or a virtual network card such as vmxnet3.")
		d.advise("Update the senders' kernel and network driver, or have the network plug-in turn checksum offload off on its tunnel device.")
		if sender, device := l.sendingTunnel(); device != "" {
			d.prescribe(sender, shell("ethtool -K", device, "tx-checksum-ip-generic", "off"), "Until the device is made anew, compute its checksums in software.")
		} else {
			d.advise("Until then, on %s, run ethtool -K DEVICE tx-checksum-ip-generic off for its tunnel device.", l.story.label(l.tunnel.Src))
		}
	})
}

// sendingTunnel returns the host and device that wrapped the packet. The device is "" if it is unknown.
func (l *leg) sendingTunnel() (*machine, string) {
	for l.previous != nil && l.isOuter() {
		l = l.previous
	}
	if l.isOuter() || l.left == nil {
		return nil, ""
	}
	if link := l.State.Link(l.out); link != nil && link.Tunnel != nil || isPluginIface(l.out) {
		return l.machine, l.out
	}
	return nil, ""
}
