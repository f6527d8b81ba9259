package forward

import (
	"slices"

	"synpath/capture"
	"synpath/correlate"
	"synpath/diagnose/firewall"
	"synpath/diagnose/topology"
)

// Rewrite is a change that NAT made to the request.
type Rewrite struct {
	Field    correlate.Field
	From, To capture.Endpoint
	// Where is nil if it happened between two hosts. Visit is nil then too, and also where no state was saved.
	Where *topology.Namespace
	Visit *Visit
	// Bridged means that the source changed while the packet was crossing a bridge, and not being routed.
	Bridged bool
	// Seen is nil if the rewrite follows from the saved rules alone. Before and After are the sightings around a change of
	// the source, if there is one on each side.
	Seen          *correlate.Rewrite
	Before, After *correlate.Hop
}

// ChangesSource reports whether the packet got another source address. A name in the place of a number may be the same address.
func (r *Rewrite) ChangesSource() bool {
	return r.Field == correlate.Src && r.From.Addr != r.To.Addr && r.From.Addr.IP().IsValid() == r.To.Addr.IP().IsValid()
}

// Rule returns the rule that made the rewrite, or nil. No rule is to blame for what IPVS or an eBPF program did.
func (r *Rewrite) Rule() *firewall.Event {
	switch {
	case r.Visit == nil:
		return nil
	case r.Field == correlate.Src:
		return OnlyCertain(r.Visit.Firewall().SrcRewrites())
	}
	return OnlyCertain(r.Visit.Firewall().DstRewrites())
}

// FirstSNAT returns the first rewrite that gave the request another source address, or nil.
func (t *Trace) FirstSNAT() *Rewrite {
	if i := slices.IndexFunc(t.Rewrites, (*Rewrite).ChangesSource); i >= 0 {
		return t.Rewrites[i]
	}
	return nil
}

// made reports whether a captured rewrite happened on the visit.
func (v *Visit) made(r *correlate.Rewrite) bool {
	from := v.Dst
	if r.Field == correlate.Src {
		from = v.Src
	}
	// A pod hands the packet on unchanged, and its host then rewrites it.
	leftUnchanged := v.Inner != nil && v.Left != nil && v.Left.Src == v.Src && v.Left.Dst == v.Dst
	return r.After == v.Host && r.Before == v.Host && !v.IsOuter() && r.From == from && !leftUnchanged
}

// addSeenRewrites adds one Rewrite for each of the path's, at the same index.
func (t *Trace) addSeenRewrites() {
	for i := range t.Path.Rewrites {
		seen := &t.Path.Rewrites[i]
		r := &Rewrite{Field: seen.Field, From: seen.From, To: seen.To, Seen: seen}
		if seen.After == seen.Before {
			r.Where = t.Of(seen.After)
		}
		if at := slices.IndexFunc(t.Request, func(v *Visit) bool { return v.State != nil && v.made(seen) }); at >= 0 {
			r.Visit, r.Where = t.Request[at], t.Request[at].Namespace
		}
		if r.ChangesSource() && seen.Hop > 0 && seen.Hop < len(t.Path.Hops) {
			r.Before, r.After = t.hopsAround(seen)
			r.Bridged = r.Before.Dst == r.After.Dst && t.wasBridged(r)
		}
		t.Rewrites = append(t.Rewrites, r)
	}
}

// addUnseenRewrites adds what the rules are certain to do where no capture shows the result.
func (t *Trace) addUnseenRewrites() {
	for _, v := range t.Request {
		if v.Left != nil || !v.IsFirst() || !v.isModelled() || t.Outcome() == correlate.OK {
			continue
		}
		dst, src := Rewrite{Field: correlate.Dst, From: v.Dst}, Rewrite{Field: correlate.Src, From: v.Src}
		for _, r := range []Rewrite{dst, src} {
			r.Where, r.Visit = v.Namespace, v
			wasSeen := func(old *Rewrite) bool { return old.Field == r.Field && old.From == r.From }
			if rule := r.Rule(); rule != nil && rule.To.Addr().IsValid() && !slices.ContainsFunc(t.Rewrites, wasSeen) {
				r.To, r.Bridged = capture.EndpointOf(rule.To), r.Field == correlate.Src && v.Entry == firewall.Bridged
				t.Rewrites = append(t.Rewrites, &r)
			}
		}
	}
}

// hopsAround returns the sightings on either side of a rewrite: on one host, its first and last of the packet.
func (t *Trace) hopsAround(r *correlate.Rewrite) (before, after *correlate.Hop) {
	hops, first, last := t.Path.Hops, r.Hop-1, r.Hop
	if hops[first].Host == hops[last].Host {
		for first > 0 && t.sameVisit(&hops[first-1], &hops[first]) {
			first--
		}
		for last+1 < len(hops) && t.sameVisit(&hops[last], &hops[last+1]) {
			last++
		}
	}
	return &hops[first], &hops[last]
}
