package routing

import "slices"

// maxAttempts bounds the combinations of unknowns that are tried for one packet.
const maxAttempts = 256

// attempt is one pass through the kernel's logic, with one combination of guesses at what the state does not tell.
type attempt struct {
	*Router
	guesses []bool
	used    int
	// varied is the last guess that differs from the previous attempt's, and doubt is why it was needed.
	varied int
	doubt  string
}

// guess stands for a fact that is not known. Other attempts get the other answer.
func (a *attempt) guess(doubt string) bool {
	if a.used == len(a.guesses) {
		a.guesses = append(a.guesses, false)
	}
	if a.used == a.varied {
		a.doubt = doubt
	}
	a.used++
	return a.guesses[a.used-1]
}

// next moves on to a combination that has not been tried, if there is one.
func (a *attempt) next() bool {
	for last := a.used - 1; last >= 0; last-- {
		if !a.guesses[last] {
			a.guesses, a.used, a.varied = append(a.guesses[:last], true), 0, last
			return true
		}
	}
	return false
}

// decide tries every combination of guesses. An unknown that changes nothing leaves the decision firm.
func (r *Router) decide(pass func(*attempt) Decision) Decision {
	a := &attempt{Router: r}
	found, doubt := []Decision{pass(a)}, ""
	for tries := 1; a.next(); tries++ {
		if tries == maxAttempts {
			return undecided(a.doubt)
		}
		if d := pass(a); !slices.ContainsFunc(found, d.agrees) {
			if found = append(found, d); doubt == "" {
				doubt = a.doubt
			}
		}
	}
	if len(found) == 1 {
		return found[0]
	}
	return Decision{Why: doubt, Candidates: found}
}

func (d *Decision) agrees(other Decision) bool {
	return d.Verdict == other.Verdict && slices.Equal(d.Hops, other.Hops)
}

func undecided(why string) Decision { return Decision{Why: why} }
