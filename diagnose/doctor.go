package diagnose

import (
	"net/netip"
	"slices"

	"synpath/capture"
	"synpath/capture/host"
	"synpath/correlate"
	"synpath/diagnose/cause"
	"synpath/diagnose/describe"
	"synpath/diagnose/firewall"
	"synpath/diagnose/forward"
	"synpath/diagnose/topology"
	"synpath/internal/phrase"
)

// Doctor finds faults in the configuration alone. It sends sample packets through the same model that Diagnose uses, and asks
// the same causes. The ranges are those given as flags.
func Doctor(evidence *capture.Evidence, ranges capture.Ranges) *Diagnosis {
	d := &Diagnosis{network: topology.New(evidence, &correlate.Result{}, ranges)}
	samples := slices.Concat(clusterSamples(d.network), hostSamples(d.network))
	for _, s := range samples {
		s.from.IsSample = true
		t := forward.Predict(d.network, s.from, s.packet)
		if s.isFault(t) {
			d.found.addTrace(t, examine(t), s.purpose)
		}
		d.listPrograms(t)
	}
	for _, c := range cause.All {
		if c.Audit != nil {
			d.found.add(c.Audit(d.network)...)
		}
	}
	d.listUnchecked(len(samples))
	return d.conclude()
}

// sample is a packet that stands for some traffic that the hosts are meant to carry.
type sample struct {
	purpose phrase.Text
	from    forward.Origin
	packet  forward.Packet
	// isFault reports whether what its trace shows is a fault, and not what someone meant.
	isFault func(*forward.Trace) bool
}

func newSample(purpose phrase.Text, from forward.Origin, proto correlate.Proto, src netip.Addr, dst netip.AddrPort) sample {
	source := capture.Endpoint{Addr: capture.AddrOf(src), Port: forward.ClientPort}
	return sample{purpose, from, forward.Packet{Proto: proto, Src: source, Dst: capture.EndpointOf(dst)}, isNotByPolicy}
}

// isNotByPolicy is false where a network policy may stop a sample packet, as it may well be meant to.
func isNotByPolicy(t *forward.Trace) bool {
	v := t.End.Visit
	return v == nil || v.IsOuter() || !slices.ContainsFunc(v.Firewall().Stops(), firewall.Event.EnforcesPolicy)
}

// listPrograms notes the hosts on which a trace meets a BPF program or a tc filter, since the model cannot run those.
func (d *Diagnosis) listPrograms(t *forward.Trace) {
	isQueue := func(a *host.Attachment) bool { return a.Hook == host.HookQueue || a.RedirectsTo() != "" }
	for _, v := range slices.Concat(t.Request, t.Reply) {
		if met := slices.DeleteFunc(v.Programs(), isQueue); len(met) > 0 && !slices.Contains(d.withPrograms, v.Host) {
			if d.withPrograms = append(d.withPrograms, v.Host); len(d.withPrograms) <= describe.MaxListed {
				d.addUnchecked(phrase.F("on %s, only traffic can show what %s does", v.Name, describe.Program(met[0])))
			}
		}
	}
}

func (d *Diagnosis) addUnchecked(what phrase.Text) {
	if !slices.ContainsFunc(d.Unchecked, func(old phrase.Text) bool { return old.String() == what.String() }) {
		d.Unchecked = append(d.Unchecked, what)
	}
}

// listUnchecked says what the examination lacked. The report adds the hosts that could not be reached.
func (d *Diagnosis) listUnchecked(samples int) {
	var noState, noRules []phrase.Text
	for _, ns := range d.network.Namespaces {
		switch {
		case !ns.HasLinks() || ns.State.Routes == nil:
			noState = append(noState, ns.Name)
		case !ns.HasRules() || len(ns.RuleProblems()) > 0:
			noRules = append(noRules, ns.Name)
		}
	}
	d.Unchecked = append(d.Unchecked, describe.ClusterGaps(d.network)...)
	if noState != nil {
		d.Unchecked = append(d.Unchecked, phrase.F("the links or routes of %s were not saved", describe.List(noState)))
	}
	if noRules != nil {
		d.Unchecked = append(d.Unchecked, phrase.F("the firewall of %s could not be read", describe.List(noRules)))
	}
	if samples == 0 && len(d.network.Namespaces) > 0 {
		d.Unchecked = append(d.Unchecked, phrase.F("no traffic was predicted"))
	}
}
