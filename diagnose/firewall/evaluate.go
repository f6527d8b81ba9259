package firewall

import "slices"

// The limits of one walk, past which it is Incomplete. The kernel allows nftables 16 nested jumps.
const (
	maxDepth   = 64
	maxWork    = 2_000_000 // in rules that a way is tested against; a match costs matchCost more
	matchCost  = 10
	maxCertain = 256 // events on one way, past which a further one stays a candidate
)

// step is a match or a statement. It reports whether the way goes on to the rule's next step. If not, it has handed
// the way to the pass.
type step interface {
	run(p *pass, y *way) bool
}

// pass takes ways through one call of a chain, a rule at a time.
type pass struct {
	*walker
	via  *call
	rule *Rule
	rest []step // of the rule, after the running one

	next     []way // on to the next rule
	returned []way
	accepted []way
	jumps    []pendingJump
}

type pendingJump struct {
	jump
	rule *Rule
	way  way
}

// runBase takes ways through a hook's chain and returns those that it accepts.
func (w *walker) runBase(c *chain, ways []way) []way {
	returned, accepted := w.runChain(c, ways, nil)
	p := pass{walker: w, rule: c.policy, accepted: accepted}
	for i := range returned {
		p.runSteps(c.policy.steps, &returned[i])
	}
	return merge(p.accepted)
}

func (w *walker) runChain(c *chain, ways []way, via *call) (returned, accepted []way) {
	p := pass{walker: w, via: via}
	rules := c.compiled()
	for i := c.skip(0, ways); i < len(rules) && len(ways) > 0 && w.work <= maxWork; i = c.skip(i+1, ways) {
		w.work += len(ways)
		p.rule = rules[i]
		if p.mayMatch(ways) {
			ways = p.runRule(ways)
		}
	}
	return merge(append(p.returned, ways...)), p.accepted
}

// mayMatch spares most rules the copying of ways.
func (p *pass) mayMatch(ways []way) bool {
	for i := range ways {
		for _, s := range p.rule.steps {
			t, isTest := s.(test)
			if !isTest {
				return true
			}
			if t(p.walker, &ways[i].state) == no {
				break
			}
		}
	}
	return false
}

func (p *pass) runRule(ways []way) []way {
	p.work += matchCost * len(ways)
	p.next, p.jumps = nil, p.jumps[:0]
	for i := range ways {
		p.runSteps(p.rule.steps, &ways[i])
	}
	for rest := p.jumps; len(rest) > 0; {
		var callers []way
		first := rest[0]
		for ; len(rest) > 0 && rest[0].jump == first.jump && rest[0].rule == first.rule; rest = rest[1:] {
			callers = append(callers, rest[0].way)
		}
		p.call(first, merge(callers))
	}
	return merge(p.next)
}

func (p *pass) runSteps(steps []step, y *way) {
	for i, s := range steps {
		if p.rest = steps[i+1:]; !s.run(p, y) {
			return
		}
	}
	p.next = append(p.next, *y)
}

func (p *pass) call(j pendingJump, ways []way) {
	via := &call{rule: j.rule, outer: p.via}
	if p.via != nil {
		via.depth = p.via.depth + 1
	}
	if via.depth > maxDepth {
		p.work = maxWork + 1
		return
	}
	returned, accepted := p.runChain(j.to, ways, via)
	p.accepted = append(p.accepted, accepted...)
	if j.isGoto {
		p.returned = append(p.returned, returned...)
	} else {
		p.next = append(p.next, returned...)
	}
}

// record adds an event of the current rule to a way's past.
func (p *pass) record(y *way, e Event) {
	e.Rule, e.Hook, e.Packet = p.rule, p.hook, p.view(&y.state)
	key := eventKey{chain: p.rule.chain, position: p.rule.Position, kind: e.Kind, hook: p.hook}
	if e.Kind == SetMark && p.via != nil {
		key.caller = p.via.rule.chain
	}
	p.events++
	p.work += matchCost
	y.past = y.past.with(&occurrence{Event: e, key: key, via: p.via, order: p.events})
}

// skip returns the first rule from a position on that may match any of the ways, by the index of a long chain.
func (c *chain) skip(from int, ways []way) int {
	if c.byDst == nil {
		return from
	}
	first := func(positions []int) int {
		if i, _ := slices.BinarySearch(positions, from); i < len(positions) {
			return positions[i]
		}
		return len(c.rules)
	}
	next := first(c.anyDst)
	for i := 0; i < len(ways) && next > from; i++ {
		dst := ways[i].dst.Addr()
		if !dst.IsValid() {
			return from
		}
		next = min(next, first(c.byDst[dst]))
	}
	return next
}
