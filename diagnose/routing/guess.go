package routing

import (
	"slices"

	"synpath/internal/phrase"
)

// maxAttempts bounds the combinations of unknowns that are tried for one packet.
const maxAttempts = 256

// attempt is one pass through the kernel's logic, with one combination of guesses at what the state does not tell.
type attempt struct {
	*Router
	guesses []bool
	used    int
	// varied is the index of the guess that differs from the previous attempt's. doubt says which fact it stands for.
	varied int
	doubt  phrase.Text
}

// guess returns an answer for a fact that is not known. Another attempt gets the other answer. The arguments say which fact.
func (a *attempt) guess(format string, values ...any) bool {
	if a.used == len(a.guesses) {
		a.guesses = append(a.guesses, false)
	}
	if a.used == a.varied {
		a.doubt = phrase.F(format, values...)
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

// decide tries every combination of guesses. The decision is Undecided only if they lead to different results.
func (r *Router) decide(pass func(*attempt) Decision) Decision {
	a := &attempt{Router: r}
	found, doubt := []Decision{pass(a)}, phrase.Text{}
	for tries := 1; a.next(); tries++ {
		if tries == maxAttempts {
			return undecided(a.doubt)
		}
		if d := pass(a); !slices.ContainsFunc(found, d.agrees) {
			if found = append(found, d); doubt.IsZero() {
				doubt = a.doubt
			}
		}
	}
	if len(found) == 1 {
		return found[0]
	}
	return Decision{Reason: doubt, Candidates: found}
}

func (d *Decision) agrees(other Decision) bool {
	return d.Verdict == other.Verdict && slices.Equal(d.Hops, other.Hops)
}

func undecided(reason phrase.Text) Decision { return Decision{Reason: reason} }
