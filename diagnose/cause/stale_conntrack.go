package cause

import (
	"net/netip"
	"slices"

	"synpath/capture"
	"synpath/capture/host"
	"synpath/correlate"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/firewall"
	"synpath/diagnose/fix"
	"synpath/diagnose/forward"
	"synpath/diagnose/topology"
	"synpath/internal/phrase"
)

// staleConntrack finds a failed UDP flow whose conntrack entry has other addresses than the rules would now give it.
func staleConntrack(t *forward.Trace) *finding.Candidate {
	if !t.End.Failed() || t.Proto != correlate.UDP {
		return nil
	}
	for _, v := range t.Request {
		entry := v.ConntrackEntry()
		if !v.IsFirst() || entry == nil {
			continue
		}
		c := staleEntry(v, entry, finding.Error)
		if c == nil || t.Replay(t.With(fix.ForgetEntry(v.Namespace, entry).Edits...)).End.Kind == t.End.Kind {
			continue
		}
		if i := slices.IndexFunc(t.Rewrites, func(r *forward.Rewrite) bool { return r.Visit == v }); i >= 0 {
			c.Rewrite = t.Rewrites[i]
		}
		return c
	}
	return nil
}

// maxEntriesChecked bounds the destinations of one namespace that doctor takes through its rules.
const maxEntriesChecked = 256

// staleEntries looks at the saved entries that rewrite a destination and have had no answer.
func staleEntries(n *topology.Network) (found []*finding.Candidate) {
	for _, ns := range n.Namespaces {
		checked := map[[2]netip.AddrPort]bool{}
		for i := 0; ns.State != nil && i < len(ns.State.Conntrack) && len(checked) < maxEntriesChecked; i++ {
			entry := &ns.State.Conntrack[i]
			key := [2]netip.AddrPort{entry.Original.Dst, entry.Reply.Src}
			if entry.Proto != uint8(correlate.UDP) || key[0] == key[1] || checked[key] {
				continue
			}
			checked[key] = true
			from := forward.Origin{Namespace: ns, Entry: firewall.Received}
			if ns.Holds(entry.Original.Src.Addr()) {
				from.Entry = firewall.Sent
			}
			p := forward.Packet{Proto: correlate.UDP, Src: capture.EndpointOf(entry.Original.Src),
				Dst: capture.EndpointOf(key[0])}
			if entry.Unreplied || n.IsVacant(ns, key[1].Addr()) {
				found = append(found, staleEntry(forward.Predict(n, from, p).Request[0], entry, finding.Warning))
			}
		}
	}
	return found
}

func staleEntry(v *forward.Visit, entry *host.Connection, severity finding.Severity) *finding.Candidate {
	// IPVS and Open vSwitch, which uses zones, make entries that no rule accounts for.
	if !v.HasRules() || entry.Zone != 0 || v.State.VirtualService(entry.Proto, entry.Original.Dst) != nil {
		return nil
	}
	trip := v.Trip()
	trip.Seen = firewall.Seen{}
	now := v.Rules().Walk(trip)
	if now.Incomplete || now.Partial || now.Fate == firewall.Dropped || len(now.Of(firewall.Unreadable)) > 0 {
		return nil
	}
	var kept, wanted phrase.Text
	from, sourceDiffers := rulesDiffer(now.SrcRewrites(), entry.Original.Src, entry.Reply.Dst)
	if to, differs := rulesDiffer(now.DstRewrites(), entry.Original.Dst, entry.Reply.Src); differs {
		kept, wanted = phrase.F("sends %s to %s", describe.Flow(v.Trace), entry.Reply.Src), to
	} else if sourceDiffers && now.Fate == firewall.Left {
		kept, wanted = phrase.F("gives %s the source %s", describe.Flow(v.Trace), entry.Reply.Dst.Addr()), from
	} else {
		return nil
	}
	detail := [2]netip.AddrPort{entry.Original.Dst, entry.Reply.Src}
	return finding.New(finding.StaleConntrack, severity, v.Namespace, detail, func(f *finding.Finding) {
		f.Basis = forward.Seen
		f.SetBrief("by an old conntrack entry")
		f.Summarize("An old conntrack entry on %s %s, where the rules would now choose %s.", v.Name, kept, wanted)
		f.AddEvidence("The entry is older than the rules, and lasts while the client keeps sending from the same port.")
		forget := fix.ForgetEntry(v.Namespace, entry)
		// A predicted packet starts a new connection, so sending it again cannot show the entry.
		forget.Lasting, forget.Proof = true, func(edited *topology.Network) bool {
			return !slices.Contains(edited.Same(v.Namespace).State.Conntrack, *entry)
		}
		f.AddFix(forget, "Delete the stale entries. The next packet makes a new one.")
	})
}

// rulesDiffer reports whether no NAT rule can have changed an end as an entry did, and says what the rules give now.
func rulesDiffer(rules []firewall.Event, before, after netip.AddrPort) (now phrase.Text, differs bool) {
	// kube-proxy picks one of a Service's rules at random, but always one.
	isSure := func(e firewall.Event) bool {
		return e.Certain || e.Kind == firewall.DNAT && e.Owner() == "kube-proxy" && len(rules) > 1
	}
	if before.Addr() == after.Addr() && !slices.ContainsFunc(rules, isSure) {
		return now, false
	}
	var choices []netip.Addr
	for _, e := range rules {
		if choices = append(choices, e.To.Addr()); !e.To.Addr().IsValid() || e.To.Addr() == after.Addr() {
			return now, false
		}
	}
	if choices == nil {
		choices = []netip.Addr{before.Addr()}
	}
	return describe.ListOf(choices, 2), true
}
