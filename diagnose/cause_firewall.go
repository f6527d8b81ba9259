package diagnose

import (
	"slices"

	"synpath/capture"
	"synpath/diagnose/firewall"
	"synpath/diagnose/routing"
)

var (
	_ = onLeg(atRule, stoppedByRule)
	_ = onLeg(atSuspicion, stoppedByLoggedRule)
	_ = onLeg(atSuspicion, stoppedBySomeRule)
)

func (l *leg) stopCode(rejected bool) string {
	switch {
	case l.isOuter():
		return tunnelBlocked
	case rejected:
		return "firewall-reject"
	}
	return "firewall-drop"
}

func stoppedByRule(l *leg) *claim {
	if e := l.blocker(); e != nil {
		return l.blameRule(*e)
	}
	return nil
}

// site tells two uses of one rule apart: firewalld ends both input and forward with the same reject.
type site struct {
	rule *firewall.Rule
	hook firewall.Hook
}

func (l *leg) blameRule(e firewall.Event) *claim {
	c := l.blame(l.stopCode(e.Kind == firewall.Reject), site{e.Rule, e.Hook}, func(d *draft) {
		does, _ := stopVerb(e)
		d.summarize("On %s, %s %s %s.", l.Name, culprit(e), does, l.what())
		l.describeStop(d, e)
		if !e.Certain || e.Settled {
			d.observe("Some matches on its way cannot be decided from the saved state, but no other rule can account for this packet.")
		}
		if notrack := l.untrackedBy(); l.isReply && notrack != nil {
			d.observe("The rule %q in %s keeps the request from conntrack, so the reply does not count as ESTABLISHED.", notrack.Rule.Text(), notrack.Rule.Chain)
		}
		l.adviseUnblock(d, e)
	})
	c.perTarget = !l.isOuter()
	return c
}

// stoppedByLoggedRule believes a kernel LOG line whose prefix says that the packet was dropped or rejected.
func stoppedByLoggedRule(l *leg) *claim {
	var log *capture.KernelLog
	for _, hop := range l.hops {
		if hop.Log != nil && hop.Log.Verdict != "" {
			log = hop.Log
		}
	}
	if log == nil {
		return nil
	}
	return l.blame(l.stopCode(log.Verdict == "reject"), log.Prefix, func(d *draft) {
		d.Basis, d.brief = Seen, "logged as "+log.Prefix
		d.summarize("The firewall of %s %ss %s.", l.Name, log.Verdict, l.what())
		d.observe("The kernel logged the packet%s, with the prefix %q.", passage(log.In, log.Out), log.Prefix)
		d.advise("Allow this traffic ahead of the rule that follows that log rule.")
		l.story.captureNext(d, "", "Capture with the host's rules, to have the rule named and the command written.")
	})
}

const maxCandidates = 6

func stoppedBySomeRule(l *leg) *claim {
	suspects := l.suspects()
	if len(suspects) == 1 && (suspects[0].Kind == firewall.Drop || suspects[0].Kind == firewall.Reject) && l.borneOut(suspects[0]) {
		l.convicted = &suspects[0]
		return l.ask(atNamedRule, atRouting)
	}
	// With nothing more against them, rules that only may match are no cause: lostInHost lists them.
	if l.dropReason() != netfilterDrop && (len(suspects) == 0 || !l.story.turnedAway() && !l.stoppedEveryWay()) {
		return nil
	}
	return l.blame(l.stopCode(l.story.turnedAway()), nil, func(d *draft) {
		d.brief = "stopped by netfilter"
		d.summarize("Netfilter on %s stops %s, but the evidence does not single out a rule.", l.Name, l.what())
		l.observeEnd(d)
		l.listSuspects(d, suspects)
		if len(suspects) == 0 {
			d.observe("No saved rule matches it: the rules have changed since, or conntrack itself refused the packet.")
			d.prescribe(l.machine, "conntrack -S", "Run this before and after a new attempt, and see whether drop or insert_failed rises.")
		}
	})
}

// borneOut reports whether anything beyond the packet's absence points to a rule that only may match.
func (l *leg) borneOut(e firewall.Event) bool {
	counter := e.Rule.Counter()
	dst := e.Packet.Dst.Addr()
	mayBeLocal := e.Hook == firewall.Forward && (!l.hasLinks() || l.holds(dst))
	mayBeForwarded := e.Hook == firewall.Input && !l.holds(dst) && (l.hasLinks() || l.story.isPod(capture.AddrOf(dst)))
	mayMissHook := l.route().Verdict == routing.Undecided && (mayBeLocal || mayBeForwarded)
	return l.story.turnedAway() || l.dropReason() == netfilterDrop || l.stoppedEveryWay() ||
		l.seesEverything() && !mayMissHook && (!counter.Known || counter.Packets > 0 || e.Rule.IsPolicy())
}

// stoppedEveryWay reports whether some rule stops the packet, however the matches that cannot be decided turn out.
func (l *leg) stoppedEveryWay() bool {
	fates := l.walk().Fates
	return len(fates) > 0 && !slices.ContainsFunc(fates, func(f firewall.Fate) bool { return f != firewall.Dropped && f != firewall.Rejected })
}

func (l *leg) listSuspects(d *draft, suspects []firewall.Event) {
	if len(suspects) == 0 {
		return
	}
	for _, e := range suspects[:min(len(suspects), maxCandidates)] {
		d.Candidates = append(d.Candidates, ruleOf(e))
	}
	d.observe("%s may stop it, depending on what the saved state does not show.", capital(plural(len(suspects), "rule")))
	if slices.ContainsFunc(suspects, func(e firewall.Event) bool { return e.Kind == firewall.Queue }) {
		d.observe("A queue hands it to a program, such as an IPS, and drops it if that program is not running.")
		d.prescribe(l.machine, "cat /proc/net/netfilter/nfnetlink_queue", "See that the queue is listed here, and read its program's log.")
	}
	list := iptables(l.dst.Addr.IP()) + "-save -c"
	if suspects[0].Rule.Backend == firewall.NFTables {
		list = "nft list ruleset"
	}
	d.prescribe(l.machine, list, "Run this before and after a new attempt: the rule whose counter rises is the one.")
}
