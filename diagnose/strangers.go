package diagnose

import (
	"maps"
	"slices"

	"synpath/capture"
	"synpath/correlate"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/forward"
	"synpath/diagnose/topology"
	"synpath/internal/netfacts"
	"synpath/internal/phrase"
)

const (
	// repeatedFlows is the number of flows from one source to one port that shows a client which wants to get in.
	repeatedFlows = 3
	// scannedPorts is the number of closed ports and addresses that a machine on a private network tries only when it scans.
	scannedPorts = 16
)

// IsStranger reports whether a path is a single request from an unknown machine, which a host turned away or ignored. Every
// public host gets these from scanners. They are no fault, and a fix for them would let the scanners in.
func (d *Diagnosis) IsStranger(path *correlate.Path) bool { return d.strangers[path] }

func (d *Diagnosis) findStrangers() {
	n := d.network
	if n.Command() != nil {
		return
	}
	var singles []*correlate.Path
	tried, failedSources := map[capture.Addr]int{}, map[capture.Addr]bool{}
	for _, p := range n.Result.Paths {
		if p.Outcome == correlate.OK || p.Outcome == correlate.Stalled {
			continue
		}
		failedSources[p.Origin.Src.Addr] = true
		if p.Attempts == 1 && (p.Count < repeatedFlows || p.Mixed) && p.Hops[0].Dir.Received() {
			singles = append(singles, p)
			if tried[p.Origin.Src.Addr]++; p.Mixed {
				tried[p.Origin.Src.Addr] += p.Count - 1
			}
		}
	}
	d.strangers = map[*correlate.Path]bool{}
	for _, p := range singles {
		src := p.Origin.Src.Addr
		if !netfacts.IsPublic(src.IP()) && tried[src] < scannedPorts || isKnownClient(n, p) {
			continue
		}
		// A real client sends again after a drop. After a refusal it does not, so the only one that failed is the user's own.
		looksReal := p.Outcome == correlate.Refused || p.Outcome == correlate.Rejected || !n.HasState
		if wasPicked := len(failedSources) == 1 && (looksReal && tried[src] < scannedPorts || n.Result.LeftOut > 0); !wasPicked {
			d.strangers[p] = true
		}
	}
}

func isKnownClient(n *topology.Network, p *correlate.Path) bool {
	src, first := p.Origin.Src.Addr, &p.Hops[0]
	isInCluster := n.IsPod(src) || n.Cluster.NodeAt(src.IP()) != nil
	return isInCluster || n.At(first.Point).LeadsToPods(first.Iface) || n.Resident(src) != nil
}

// reportStrangers sums the strangers up in one remark.
func (d *Diagnosis) reportStrangers() {
	if len(d.strangers) == 0 {
		return
	}
	var paths []*correlate.Path
	flows, sources, hosts := 0, map[capture.Addr]bool{}, map[string]bool{}
	for _, p := range d.network.Result.Paths {
		if d.strangers[p] {
			paths, flows = append(paths, p), flows+p.Count
			sources[p.Origin.Src.Addr], hosts[p.Hops[0].Host.Name] = true, true
		}
	}
	d.found.add(finding.New(finding.Unsolicited, finding.Info, nil, nil, func(f *finding.Finding) {
		f.Basis, f.Paths = forward.Seen, paths
		f.Summarize("%s from %s got no service on %s, and none was sent again: that is how scanners behave.",
			describe.Count(flows, "request"), describe.Count(len(sources), "unknown source"),
			describe.List(slices.Sorted(maps.Keys(hosts))))
		// One example shows whether a firewall turns them away, or only a closed port.
		t := forward.Follow(d.network, paths[0])
		if causes := examine(t); len(causes) > 0 && !causes[0].Code.IsPlaceOnly() {
			f.Summarize("%s The first, to %s, ends in %s.", f.Summary, t.Dst, phrase.Word(causes[0].Code))
		}
		f.AddNext("If one of those sources is yours, select it with --address to have its requests explained.")
	}))
}
