package cause

import (
	"synpath/capture/host"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/fix"
	"synpath/diagnose/forward"
	"synpath/internal/netfacts"
	"synpath/internal/phrase"
)

// hairpinOff finds a pod that a Service sends back to itself, and that never gets its own packet.
func hairpinOff(t *forward.Trace) *finding.Candidate {
	switch v := t.End.Visit; t.End.Kind {
	case forward.NoHairpin:
		return finding.AtEnd(t, finding.HairpinOff, nil, func(f *finding.Finding) { describeHairpinMode(f, v) })
	case forward.HairpinWithoutSNAT:
		return finding.AtEnd(t, finding.HairpinOff, "source", func(f *finding.Finding) {
			pod := v.Src.Addr
			f.Basis = forward.Seen
			f.SetBrief("comes back with the pod's own address as its source")
			f.Summarize("%s reaches itself through %s, and %s sends the packet back with no SNAT, so the pod discards it.",
				describe.Addr(t.Network, pod), v.Dst, v.Name)
			f.AddEvidence("The packet left %s from %s to the same address.", describe.Place(v.Left.Point), pod)
			f.AddAdvice("Have whatever writes the DNAT rule masquerade traffic that goes back to its sender, as kube-proxy does.")
			f.AddFix(fix.Postrouting(v.Namespace, pod.IP(), "nat", phrase.Command("-s %s -d %s -j MASQUERADE", pod, pod)),
				"Until the rules are reloaded, do so for this address.")
		})
	}
	return nil
}

func describeHairpinMode(f *finding.Finding, v *forward.Visit) {
	port := v.State.Link(v.In)
	f.SetBrief("the bridge does not send it back by the same port")
	f.Summarize("%s reaches itself through %s, and the bridge on %s does not send a packet back by the port that it came from.",
		describe.Addr(v.Trace.Network, v.Src.Addr), v.Dst, v.Name)
	describe.LastSeen(f, v)
	if port != nil && port.Detailed {
		f.AddEvidence("Hairpin mode is off on %s, its port of %s.", port.Name, port.Master)
	}
	f.AddEvidence("A capture on the bridge in promiscuous mode hides this fault while it runs.")
	if !v.HasRules() {
		f.Summarize("%s reaches itself through %s, and the packet never comes back from %s, "+
			"most likely because hairpin mode is off.",
			describe.Addr(v.Trace.Network, v.Src.Addr), v.Dst, v.Name)
		f.AddEvidence("The firewall of %s was not saved, so synpath cannot tell this from a rule that drops the packet.", v.Name)
	}
	if port != nil && netfacts.IfaceIs(port.Master, netfacts.LocalNetwork) {
		f.AddAdvice(`Have it use its own address, or turn hairpin mode on where the port is made ` +
			`(Docker: "userland-proxy": false).`)
	} else {
		f.AddAdvice(`Set "hairpinMode": true for the bridge plug-in in /etc/cni/net.d on every node, and recreate the pods.`)
	}
	if port != nil || v.IsPodLink(v.In) {
		f.AddFix(fix.SetLink(v.Namespace, v.In, phrase.F("type bridge_slave hairpin on"),
			phrase.F("type bridge_slave hairpin off"),
			func(link *host.Link) { link.Hairpin = true }), "For this pod, turn it on now.")
	}
}
