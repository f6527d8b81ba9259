package diagnose

import (
	"slices"

	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/firewall"
	"synpath/diagnose/forward"
	"synpath/diagnose/topology"
	"synpath/internal/phrase"
)

// Plan is the steps that together cure the reported faults, in order. It has none if the model cannot show that they do.
type Plan struct {
	Steps []finding.Fix
	// Notes say how far the model checked the steps, and what it could not see.
	Notes []phrase.Text
}

const (
	// maxFaultsInARow bounds the steps for one flow. It is two for each of six hosts: the way there, and the way back.
	maxFaultsInARow = 12
	// maxTrials bounds the fixes that are tried for one flow, since the choices at each fault multiply.
	maxTrials = 48
	// maxPlannedFlows is the number of failed flows that are sent again. With more faults than that, one plan helps nobody.
	maxPlannedFlows = 32
)

// planner applies fixes to copies of the network, and sends the failed flows through them again.
type planner struct {
	*Diagnosis
	harm   *harmCheck
	edited *topology.Network // with the steps so far
	steps  []finding.Fix
	flows  []*forward.Trace // that the steps so far cure
	trials int              // for the current flow
}

// attempt is one series of fixes for a flow.
type attempt struct {
	steps []finding.Fix
	// later are the flow's traces that end at each further fault.
	later []*forward.Trace
	cured *topology.Network // nil unless the flow then works
}

// makePlan finds the faults that lie behind the reported ones, and the steps that cure them all.
func (d *Diagnosis) makePlan() {
	p := &planner{Diagnosis: d, harm: &harmCheck{network: d.network}, edited: d.network}
	d.dropIdleCauses()
	isComplete, budget := true, maxPlannedFlows
	for _, e := range slices.Clone(d.found.order) {
		if e.Severity == finding.Info || e.isConsequence {
			continue
		}
		if budget > 0 {
			p.harm.withdrawHarmfulFixes(e)
		}
		isCured := len(e.traces) > 0 && e.folded == nil && !e.Code.IsPlaceOnly()
		for i, t := range e.traces {
			budget--
			isCured = budget >= 0 && !e.Code.IsPlaceOnly() && p.cure(t, e, i > 0 && isCured) && isCured
		}
		if len(e.traces) == 0 {
			isCured = p.cureSetting(e.Finding)
		}
		isComplete = isComplete && (isCured || e.Severity != finding.Error)
	}
	if isComplete && len(p.steps) > 0 {
		p.dropNeedlessSteps()
		for i := range p.steps {
			describe.ForCluster(d.network, &p.steps[i])
		}
		d.Plan = Plan{Steps: p.steps, Notes: p.notes()}
	}
}

// cure adds the steps that one flow of a finding needs, and reports whether it then works. hasSteps means that the plan
// already has the steps for another of that finding's flows.
func (p *planner) cure(t *forward.Trace, e *entry, hasSteps bool) bool {
	if len(t.Request) == 0 {
		return false
	}
	p.trials = 0
	now := t.Replay(p.edited)
	fixes := e.fixesFor(t)
	switch reproduced := t.End.Failed() && t.Replay(p.network).End.Failed(); {
	case !reproduced || slices.ContainsFunc(fixes, hasOwnProof):
		fixes = slices.DeleteFunc(fixes, func(fix finding.Fix) bool { return !hasOwnProof(fix) })
		if slices.ContainsFunc(fixes, func(fix finding.Fix) bool { return hasSteps && fix.Proof(p.edited) }) {
			fixes = nil
		} else if len(fixes) == 0 {
			return false
		}
	case len(p.steps) == 0:
	case !sameEnd(now, t.Replay(p.network)) && (hasSteps || followsFromState(t.End.Kind)):
		fixes = nil // An earlier step has dealt with this fault.
	case followsFromState(t.End.Kind):
		fixes = append(fixesOf(examine(now)), fixes...) // Rule numbers must count the rules of the earlier steps.
	}
	var best attempt
	if fixes == nil {
		best = p.goOn(now, 0)
	} else {
		best = p.tryEach(now, fixes, 0)
	}
	for _, later := range best.later {
		p.reportLater(later)
	}
	if best.cured == nil {
		return false
	}
	p.edited, p.steps, p.flows = best.cured, append(p.steps, best.steps...), append(p.flows, t)
	return true
}

// cureSetting is for a finding about a setting, with no flow. Only a fix with a proof of its own can show that it cures that.
func (p *planner) cureSetting(f *finding.Finding) bool {
	for _, fix := range f.Fixes {
		if !hasOwnProof(fix) {
			continue
		}
		if fix.Proof(p.edited) {
			return true
		}
		if edited := p.edited.With(fix.Edits...); fix.Proof(edited) && p.harm.of(fix, p.edited, edited, nil).IsZero() {
			p.edited, p.steps = edited, append(p.steps, fix)
			return true
		}
	}
	return false
}

func hasOwnProof(fix finding.Fix) bool { return fix.Proof != nil }

// followsFromState reports whether the saved state alone predicts an end. A replay repeats any other end until the
// namespace is edited in any way, so that only a fix for that very fault may count as its cure.
func followsFromState(kind forward.EndKind) bool {
	return kind == forward.Filtered || kind == forward.Unrouted || kind == forward.Loop || kind == forward.DeniedByPolicy
}

// tryEach applies each fix in turn, and goes on from there. It returns the attempt that cures the flow in the fewest steps
// or, if none does, the first.
func (p *planner) tryEach(now *forward.Trace, fixes []finding.Fix, depth int) (best attempt) {
	tried := map[string]bool{}
	for _, fix := range fixes {
		isUsable := len(fix.Edits) > 0 || hasOwnProof(fix)
		if !isUsable || tried[fix.Command.String()] || p.trials == maxTrials || best.cured != nil && len(best.steps) == 1 {
			continue
		}
		tried[fix.Command.String()] = true
		p.trials++
		next := now.Replay(now.With(fix.Edits...))
		helps := !sameEnd(now, next)
		if hasOwnProof(fix) {
			helps = fix.Proof(next.Network)
		}
		if !helps || !p.harm.of(fix, now.Network, next.Network, now).IsZero() {
			continue
		}
		a := p.goOn(next, depth+1)
		a.steps = slices.Insert(a.steps, 0, fix)
		if best.steps == nil || a.cured != nil && (best.cured == nil || len(a.steps) < len(best.steps)) {
			best = a
		}
	}
	if best.steps == nil && isLocalRule(now) && depth < maxFaultsInARow {
		// No command is known, so there is no plan. The user still wants to know what else is in the way.
		without := topology.Edit{Namespace: now.End.Visit.Namespace, Rules: firewall.Without(now.End.Rule.Rule)}
		best.later = p.goOn(now.Replay(now.With(without)), depth+1).later
	}
	return best
}

// isLocalRule reports whether a trace ends at a rule that the host's administrator can change. The rules of an internal
// Docker network go only with the network.
func isLocalRule(t *forward.Trace) bool {
	if t.End.Kind != forward.Filtered || t.End.Rule.IsOfCluster() {
		return false
	}
	return t.End.Rule.Owner() != firewall.Docker || t.End.Rule.Rule.IsPolicy()
}

// goOn continues from a replayed trace: it is cured, or it shows the next fault.
func (p *planner) goOn(t *forward.Trace, depth int) attempt {
	if t.End.Kind == forward.Answered {
		return attempt{cured: t.Network}
	}
	// A fix that only sends the packet round in a loop has not brought it any nearer.
	if !t.End.HasCause() || t.End.Kind == forward.Loop || !isFullyKnown(t) || depth == maxFaultsInARow {
		return attempt{}
	}
	results := examine(t)
	if len(results) == 0 || results[0].Severity != finding.Error {
		return attempt{}
	}
	a := p.tryEach(t, fixesOf(results), depth)
	a.later = slices.Insert(a.later, 0, t)
	return a
}

// isFullyKnown reports whether the packet's way to its end has no stretch of which nothing is known. NAT on such a
// stretch could make a predicted fault untrue.
func isFullyKnown(t *forward.Trace) bool {
	lacksState := func(v *forward.Visit) bool { return !v.HasRules() || !v.HasLinks() || v.IsBeyondUnseenGap() }
	return !slices.ContainsFunc(t.Request, lacksState) && !slices.ContainsFunc(t.Reply, lacksState)
}

// fixesOf returns the fixes of the root cause.
func fixesOf(results []result) []finding.Fix {
	if len(results) == 0 || results[0].Severity != finding.Error || results[0].Code.IsPlaceOnly() {
		return nil
	}
	return results[0].Finding().Fixes
}

// sameEnd reports whether two traces of a flow end at the same place, for the same reason.
func sameEnd(a, b *forward.Trace) bool {
	x, y := &a.End, &b.End
	switch {
	case x.Kind != y.Kind || (x.Visit == nil) != (y.Visit == nil):
		return false
	case x.Visit == nil:
		return true
	case x.Visit.Index != y.Visit.Index || x.Visit.IsReply != y.Visit.IsReply || x.Visit.IsOuter() != y.Visit.IsOuter():
		return false
	case x.Rule != nil && y.Rule != nil:
		return x.Rule.Rule.IsSameAs(y.Rule.Rule) && x.Rule.Hook == y.Rule.Hook
	case x.Policy != nil && y.Policy != nil:
		return x.Policy.Direction == y.Policy.Direction
	case x.Route != nil && y.Route != nil:
		return x.Route.Verdict == y.Route.Verdict && x.Route.Reason.String() == y.Route.Reason.String()
	}
	return true
}

// reportLater adds the finding for a fault that a flow would meet once the earlier ones are mended.
func (p *planner) reportLater(t *forward.Trace) {
	root := examine(t)[0]
	root.On = p.network.Same(root.On)
	if p.found.entries[root.Key] != nil || root.Code.IsPlaceOnly() {
		return
	}
	f := p.found.open(root, t, phrase.Text{}).Finding
	note := phrase.F("No packet got this far. The model predicts this for when the earlier faults are mended.")
	f.IsLater, f.Evidence = true, slices.Insert(f.Evidence, 0, note)
}

// dropIdleCauses checks each root cause that lies before the end of its flow. If the flow would end just the same after
// its fix, it is a lesser fault, and the finding at the end is the cause.
func (d *Diagnosis) dropIdleCauses() {
	for _, e := range d.found.order {
		if e.Severity != finding.Error || len(e.traces) != 1 || !followsFromState(e.traces[0].End.Kind) {
			continue
		}
		t := e.traces[0]
		results := examine(t)
		end := slices.IndexFunc(results, func(r result) bool { return r.AtEnd && r.followsFrom == e.Code })
		fixes := slices.DeleteFunc(slices.Clone(e.Fixes), func(fix finding.Fix) bool { return len(fix.Edits) == 0 })
		if end < 0 || len(fixes) == 0 {
			continue
		}
		before := t.Replay(d.network)
		helps := func(fix finding.Fix) bool { return !sameEnd(before, t.Replay(d.network.With(fix.Edits...))) }
		atEnd := d.found.entries[results[end].Key]
		if sameEnd(t, before) && atEnd.isConsequence && !slices.ContainsFunc(fixes, helps) {
			e.Severity, e.isConsequence = finding.Warning, true
			e.AddEvidence("In the model, the flow fails in the same way without this, so it is not the cause.")
			atEnd.Severity, atEnd.isConsequence, atEnd.Fixes = finding.Error, false, atEnd.Fixes[1:]
		}
	}
}

// dropNeedlessSteps takes out each step that a later, wider one has made needless.
func (p *planner) dropNeedlessSteps() {
	for i := len(p.steps) - 2; i >= 0; i-- {
		step := p.steps[i]
		// A later command may count on this one's rule for its rule numbers.
		isCountedOn := editsRules(step) && slices.ContainsFunc(p.steps[i+1:], func(later finding.Fix) bool {
			return later.Host == step.Host && editsRules(later)
		})
		if hasOwnProof(step) || isCountedOn {
			continue
		}
		rest, network := slices.Delete(slices.Clone(p.steps), i, i+1), p.network
		for _, other := range rest {
			network = network.With(other.Edits...)
		}
		stillNeeded := func(t *forward.Trace) bool {
			return !followsFromState(t.End.Kind) || t.Replay(network).End.Kind != forward.Answered
		}
		if !slices.ContainsFunc(p.flows, stillNeeded) {
			p.steps, p.edited = rest, network
		}
	}
}

func editsRules(fix finding.Fix) bool {
	return slices.ContainsFunc(fix.Edits, func(e topology.Edit) bool { return e.Rules != nil })
}

// fixesFor returns a finding's fixes as they are for one of its flows.
func (e *entry) fixesFor(t *forward.Trace) []finding.Fix {
	for _, r := range examine(t) {
		if r.Key == e.key {
			return r.Finding().Fixes
		}
	}
	return slices.Clone(e.Fixes)
}
