package cause

import (
	"synpath/capture/host"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/fix"
	"synpath/diagnose/forward"
	"synpath/diagnose/topology"
	"synpath/internal/phrase"
)

func conntrackFull(t *forward.Trace) *finding.Candidate {
	if t.End.Kind != forward.ConntrackFull {
		return nil
	}
	v := t.End.Visit
	return finding.AtEnd(t, finding.ConntrackFull, nil, func(f *finding.Finding) {
		f.SetBrief("the conntrack table is full")
		f.Summarize("The conntrack table of %s is full, so it drops new connections such as %s.", v.Name, describe.Packet(v))
		describe.LastSeen(f, v)
		describeTable(f, v.Namespace)
	})
}

func conntrackOverflows(n *topology.Network) []*finding.Candidate {
	return fullTables(n, (*topology.Namespace).ConntrackOverflowed)
}

func conntrackNearLimit(n *topology.Network) []*finding.Candidate {
	return fullTables(n, func(ns *topology.Namespace) bool { return ns.ConntrackUse() >= topology.ConntrackHighPercent })
}

func fullTables(n *topology.Network, isFull func(*topology.Namespace) bool) (found []*finding.Candidate) {
	for _, ns := range n.Namespaces {
		if isFull(ns) {
			found = append(found, finding.New(finding.ConntrackFull, finding.Warning, ns, nil, func(f *finding.Finding) {
				f.Basis = forward.Seen
				f.Summarize("The conntrack table of %s is %d%% full. At its limit, new connections are dropped.",
					ns.Name, ns.ConntrackUse())
				describeTable(f, ns)
			}))
		}
	}
	return found
}

// The new limit is twice the old one, but at least the kernel's default for a small host and at most what it accepts.
const leastConntrackMax, mostConntrackMax = 1 << 16, 1 << 30

func describeTable(f *finding.Finding, ns *topology.Namespace) {
	count, _ := ns.State.Sysctl(topology.ConntrackCount)
	limit, known := ns.State.Sysctl(topology.ConntrackMax)
	if known {
		f.AddEvidence("It holds %d of at most %d entries.", count, limit)
	}
	if describe.Growth(f, ns, host.ConntrackDrop) {
		f.Basis = forward.Seen
	}
	if ns.IsNode() {
		f.AddAdvice("Raise conntrack.maxPerCore in kube-proxy's configuration, which sets the limit when it starts, " +
			"or find what opens so many connections.")
	} else {
		f.AddAdvice("Raise %s in /etc/sysctl.d, or find what opens so many connections.", phrase.Word(topology.ConntrackMax))
	}
	if known {
		f.AddFix(fix.Sysctl(ns, topology.ConntrackMax, max(2*min(limit, mostConntrackMax/2), leastConntrackMax)),
			"Until the next boot, make room. In a container the setting is read-only: raise it on the container's host.")
	}
}
