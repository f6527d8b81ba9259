package cause

import (
	"synpath/capture/host"
	"synpath/correlate"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/forward"
	"synpath/internal/netfacts"
	"synpath/internal/phrase"
)

// tunnelChecksum finds outer packets that arrive with a bad checksum. It is a warning if a later attempt got through.
func tunnelChecksum(t *forward.Trace) *finding.Candidate {
	if t.End.Kind == forward.BadChecksum {
		return finding.AtEnd(t, finding.TunnelChecksum, nil, describeChecksum(t.End.Visit))
	}
	if t.Outcome() != correlate.OK || t.Path.Attempts < 2 {
		return nil
	}
	for _, v := range t.Request {
		hop, later := v.BadChecksumAt(), v.Later()
		if hop == nil || hop.BadChecksums == hop.Seen {
			continue
		}
		if badOnesWentOn := len(later) > 0 && later[0].Hops[0].Seen > hop.Seen-hop.BadChecksums; !badOnesWentOn {
			return finding.New(finding.TunnelChecksum, finding.Warning, v.Namespace, nil, describeChecksum(v))
		}
	}
	return nil
}

func describeChecksum(v *forward.Visit) func(*finding.Finding) {
	return func(f *finding.Finding) {
		t := v.Trace
		f.Basis = forward.Seen
		f.SetBrief("bad outer checksum")
		f.Summarize("%s receives %s with a bad UDP checksum, and discards it.", v.Name, describe.Packet(v))
		if hop := v.BadChecksumAt(); hop != nil {
			f.AddEvidence("%d of %s arrived at %s with a bad outer checksum, and went no further.",
				hop.BadChecksums, describe.Count(hop.Seen, "attempt"), describe.Place(hop.Point))
		}
		if t.Outcome() == correlate.OK {
			f.AddEvidence("The connection worked only on attempt %d.", t.Path.Attempts)
		}
		describe.Growth(f, v.Namespace, host.UDPChecksumErrors)
		f.AddEvidence("The usual cause is checksum offload on the sender's tunnel device, " +
			"with NAT or a virtual network card such as vmxnet3.")
		f.AddAdvice("Update the senders' kernel and network driver, " +
			"or have the network plug-in turn checksum offload off on its tunnel device.")
		sender := v.Wrapper()
		if sender != nil && (sender.IsTunnel(sender.Out) || netfacts.IfaceIs(sender.Out, netfacts.PluginLink)) {
			f.AddFix(finding.Run(sender.Namespace, phrase.Command("ethtool -K %s tx-checksum-ip-generic off", sender.Out)),
				"Until the device is made anew, compute its checksums in software.")
		} else {
			f.AddAdvice("Until then, on %s, run ethtool -K DEVICE tx-checksum-ip-generic off for its tunnel device.",
				describe.Addr(t.Network, v.Tunnel.Src))
		}
	}
}
