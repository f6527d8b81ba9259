package firewall

// The limits of one walk, past which it is Incomplete. The kernel allows nftables 16 nested jumps.
const (
	maxDepth   = 64
	maxWork    = 2_000_000 // in rules that a branch is tested against; a match costs matchCost more
	matchCost  = 10
	maxCertain = 256 // events on one branch, past which a further one stays a candidate
)

// instruction is a match or a statement. It reports whether the branch goes on to the rule's next instruction.
// If not, it has handed the branch to the chainRun.
type instruction interface {
	run(p *chainRun, br *branch) bool
}

// chainRun takes branches through one call of a chain, a rule at a time.
type chainRun struct {
	*walker
	via  *jumpStack
	rule *Rule
	rest []instruction // of the rule, after the running one

	next     []branch // on to the next rule
	returned []branch
	accepted []branch
	jumps    []pendingJump
}

type pendingJump struct {
	jump
	rule   *Rule
	branch branch
}

// runBase takes branches through a hook's chain and returns those that it accepts.
func (w *walker) runBase(c *chain, branches []branch) []branch {
	returned, accepted := w.runChain(c, branches, nil)
	c = w.ruleset.current(c)
	p := chainRun{walker: w, rule: c.policy, accepted: accepted}
	for i := range returned {
		p.runInstructions(c.policy.instructions, &returned[i])
	}
	return merge(p.accepted)
}

func (w *walker) runChain(c *chain, branches []branch, via *jumpStack) (returned, accepted []branch) {
	p := chainRun{walker: w, via: via}
	w.record.entered = append(w.record.entered, c)
	c = w.ruleset.current(c)
	rules := c.compiled()
	for i := c.nextCandidate(0, branches); i < len(rules) && len(branches) > 0 &&
		w.work <= maxWork; i = c.nextCandidate(i+1, branches) {
		w.work += len(branches)
		p.rule = rules[i]
		if p.mayMatch(branches) {
			branches = p.runRule(branches)
		}
	}
	return merge(append(p.returned, branches...)), p.accepted
}

// mayMatch is a quick test that avoids copying the branches for the many rules that do not match.
func (p *chainRun) mayMatch(branches []branch) bool {
	for i := range branches {
		for _, s := range p.rule.instructions {
			t, isTest := s.(matcher)
			if !isTest {
				return true
			}
			if t(p.walker, &branches[i].packetState) == no {
				break
			}
		}
	}
	return false
}

func (p *chainRun) runRule(branches []branch) []branch {
	p.work += matchCost * len(branches)
	p.next, p.jumps = nil, p.jumps[:0]
	for i := range branches {
		p.runInstructions(p.rule.instructions, &branches[i])
	}
	for rest := p.jumps; len(rest) > 0; {
		var callers []branch
		first := rest[0]
		for ; len(rest) > 0 && rest[0].jump == first.jump && rest[0].rule == first.rule; rest = rest[1:] {
			callers = append(callers, rest[0].branch)
		}
		p.call(first, merge(callers))
	}
	return merge(p.next)
}

func (p *chainRun) runInstructions(instructions []instruction, br *branch) {
	for i, s := range instructions {
		if p.rest = instructions[i+1:]; !s.run(p, br) {
			return
		}
	}
	p.next = append(p.next, *br)
}

func (p *chainRun) call(j pendingJump, branches []branch) {
	via := &jumpStack{rule: j.rule, outer: p.via}
	if p.via != nil {
		via.depth = p.via.depth + 1
	}
	if via.depth > maxDepth {
		p.work = maxWork + 1
		return
	}
	returned, accepted := p.runChain(j.to, branches, via)
	p.accepted = append(p.accepted, accepted...)
	if j.isGoto {
		p.returned = append(p.returned, returned...)
	} else {
		p.next = append(p.next, returned...)
	}
}

// addEvent adds an event of the current rule to a branch's history.
func (p *chainRun) addEvent(br *branch, e Event) {
	e.Rule, e.Hook, e.Packet = p.rule, p.hook, p.view(&br.packetState)
	e.walk = p.record
	key := eventKey{chain: p.rule.chain, position: p.rule.Position, kind: e.Kind, hook: p.hook}
	if e.Kind == SetMark && p.via != nil {
		key.caller = p.via.rule.chain
	}
	p.events++
	p.work += matchCost
	br.history = br.history.with(&recordedEvent{Event: e, key: key, via: p.via, order: p.events})
}
