package diagnose

import (
	"synpath/capture/host"
)

const conntrackMax = "net.netfilter.nf_conntrack_max"

var (
	_ = onLeg(atCounters, noRoomInConntrack)
	_ = onRun(conntrackNearLimit)
)

// conntrackUse returns the share of the table that is in use, in percent, or 0 if it is unknown.
func (m *machine) conntrackUse() int {
	count, _ := m.State.Sysctl("net.netfilter.nf_conntrack_count")
	limit, _ := m.State.Sysctl(conntrackMax)
	if limit <= 0 {
		return 0
	}
	return int(int64(count) * 100 / int64(limit))
}

// conntrackOverflowed tells a full table from a clash of two entries, which raises insert_failed along with drop.
func (m *machine) conntrackOverflowed() bool {
	drops, known := m.State.Growth(host.ConntrackDrop)
	if !known {
		return m.conntrackUse() >= 99
	}
	clashes, _ := m.State.Growth(host.ConntrackInsertFailed)
	evicted, _ := m.State.Growth(host.ConntrackEarlyDrop)
	return drops > clashes && (evicted > 0 || m.conntrackUse() >= 80)
}

func noRoomInConntrack(l *leg) *claim {
	if l.isReply || l.story.doctor || l.story.turnedAway() || !l.firewallMayStop() || !l.conntrackOverflowed() || !l.isOuter() && l.tracking() != nil {
		return nil
	}
	return l.blame("conntrack-full", nil, func(d *draft) {
		d.brief = "the conntrack table is full"
		d.summarize("The conntrack table of %s is full, so it drops new connections such as %s.", l.Name, l.what())
		l.observeEnd(d)
		l.describeConntrack(d)
	})
}

func conntrackNearLimit(q *inquiry) {
	for _, m := range q.machines {
		if m.conntrackOverflowed() || q.doctor && m.conntrackUse() >= 80 {
			q.report(key{code: "conntrack-full", on: m}, Warning, func(d *draft) {
				d.Basis = Seen
				d.summarize("The conntrack table of %s is %d%% full. At its limit, new connections are dropped.", m.Name, m.conntrackUse())
				m.describeConntrack(d)
			})
		}
	}
}

func (m *machine) describeConntrack(d *draft) {
	limit, known := m.State.Sysctl(conntrackMax)
	if known {
		d.observe("It holds %s of at most %d entries.", m.State.Sysctls["net.netfilter.nf_conntrack_count"], limit)
	}
	if m.observeGrowth(d, host.ConntrackDrop) {
		d.Basis = Seen
	}
	if m.isNode() {
		d.advise("Raise conntrack.maxPerCore in kube-proxy's configuration, which sets the limit when it starts, or find what opens so many connections.")
	} else {
		d.advise("Raise %s in /etc/sysctl.d, or find what opens so many connections.", conntrackMax)
	}
	if known {
		d.prescribe(m, setSysctl(conntrackMax, max(2*min(limit, 1<<29), 1<<16)), "Until the next boot, make room. In a container the setting is read-only: raise it on the container's host.")
	}
}
