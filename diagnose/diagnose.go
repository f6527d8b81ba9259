// Package diagnose turns flows and saved state into findings. It takes each flow through the model in package forward, asks
// every cause what the trace shows, and picks the root cause. It does no I/O.
package diagnose

import (
	"slices"

	"synpath/capture"
	"synpath/correlate"
	"synpath/diagnose/cause"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/forward"
	"synpath/diagnose/topology"
	"synpath/internal/phrase"
)

// Diagnosis is what was found, and what the state explains of each path. It is not safe for concurrent use.
type Diagnosis struct {
	Findings []*finding.Finding // errors first
	Plan     Plan
	Notices  []capture.Notice
	// Unchecked says what doctor could not look at. With any of these, it cannot say that all is well.
	Unchecked []phrase.Text
	// Prediction is set if doctor was asked about one connection.
	Prediction *Prediction

	network           *topology.Network
	found             findingSet
	strangers, oneWay map[*correlate.Path]bool
	withPrograms      []*capture.Host // see listPrograms
}

// Diagnose explains the paths. The ranges are those given as flags.
func Diagnose(evidence *capture.Evidence, result *correlate.Result, ranges capture.Ranges) *Diagnosis {
	d := &Diagnosis{network: topology.New(evidence, result, ranges)}
	d.oneWay = map[*correlate.Path]bool{}
	d.findStrangers()
	// A finding describes the first path that shows it.
	for _, path := range d.Ranked(result.Paths) {
		if d.isWorthFollowing(path) {
			t := forward.Follow(d.network, path)
			if t.IsOneWay() {
				d.oneWay[path] = true
				continue
			}
			d.found.addTrace(t, examine(t), phrase.Text{})
		}
	}
	d.examineCommand()
	d.examineLookups()
	d.reportStrangers()
	return d.conclude()
}

// isWorthFollowing leaves out what can show no fault: a TCP request that was answered at once, untouched. For any other
// request that was answered, or that the capture cut short, only the hosts' state can.
func (d *Diagnosis) isWorthFollowing(path *correlate.Path) bool {
	isEventful := path.Failed() || path.Cutoff != nil || path.Loss != nil || path.Attempts > 1 ||
		path.Next != nil || d.mayHaveWrongNAT(path)
	stateMayTell := d.network.HasState && (path.Outcome == correlate.Unknown || path.Proto != correlate.TCP)
	c := d.network.Cluster
	mayBeForbidden := c != nil && len(c.Policies) > 0 &&
		(c.PodAt(path.Origin.Src.Addr.IP()) != nil || c.PodAt(path.Origin.Dst.Addr.IP()) != nil)
	return (isEventful || stateMayTell || mayBeForbidden) && !d.strangers[path] && !path.FellBack
}

// mayHaveWrongNAT is false for a router's NAT, unless state or a pod range tells what the addresses should have been.
func (d *Diagnosis) mayHaveWrongNAT(path *correlate.Path) bool {
	n := d.network
	return slices.ContainsFunc(path.Rewrites, func(r correlate.Rewrite) bool {
		if n.HasState || n.Cluster != nil || len(n.Flags.Pod) > 0 || r.Hop == 0 || r.Hop == len(path.Hops) {
			return true
		}
		before, after := &path.Hops[r.Hop-1], &path.Hops[r.Hop]
		wasRouted := before.Host != after.Host && before.HasTTL && after.HasTTL && before.TTL != after.TTL
		return !wasRouted
	})
}

func (d *Diagnosis) conclude() *Diagnosis {
	n := d.network
	for _, c := range cause.All {
		if c.Survey != nil {
			d.found.add(c.Survey(n)...)
		}
	}
	d.makePlan()
	d.Findings = d.found.sorted()
	for _, f := range d.Findings {
		for i := range f.Fixes {
			describe.ForCluster(n, &f.Fixes[i])
		}
	}
	if n.ForeignCluster != nil {
		var nodes []string
		for _, node := range n.ForeignCluster.Nodes {
			nodes = append(nodes, node.Name)
		}
		text := phrase.F("the cluster's nodes (%s) are not these hosts, so nothing is named after it", describe.List(nodes))
		d.Notices = append(d.Notices, capture.NewNotice("", text))
	}
	for _, ns := range n.Namespaces {
		for _, problem := range ns.RuleProblems() {
			d.Notices = append(d.Notices, capture.Notice{Host: ns.Host.Name, Text: problem})
		}
	}
	return d
}

// IsOneWay reports whether a path's datagrams reached a listener that is not meant to answer. It then has not failed.
func (d *Diagnosis) IsOneWay(path *correlate.Path) bool { return d.oneWay[path] }

// Name says what an address is: "pod default/nginx on node-2", "node-2's flannel.1". It is empty if nothing is known.
func (d *Diagnosis) Name(addr capture.Addr) phrase.Text {
	if d.network == nil {
		return phrase.Text{}
	}
	return describe.Name(d.network, addr)
}
