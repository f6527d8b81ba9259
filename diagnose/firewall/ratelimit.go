package firewall

import (
	"regexp"
	"slices"
)

var rateLimit = regexp.MustCompile(`-m (limit|hashlimit|recent)\b|limit rate`)

// RateLimit returns the rate limit that decides whether a trip's packet meets a stop, or nil. It is the stopping rule, a
// rule that jumps there, or an earlier rule that lets packets under the limit go.
func (rs *Ruleset) RateLimit(trip Trip, stop Event) *Rule {
	way := append([]*Rule{stop.Rule}, stop.Jumps...)
	if i := slices.IndexFunc(way, func(r *Rule) bool { return rateLimit.MatchString(r.Text()) }); i >= 0 {
		return way[i]
	}
	isCertain := func(e Event) bool { return e.Certain && e.Rule.Text() == stop.Rule.Text() }
	for _, later := range way {
		for _, r := range later.chain.rules {
			if r == later {
				break
			}
			if rateLimit.MatchString(r.Text()) && slices.ContainsFunc(Without(r)(rs).Walk(trip).Stops(), isCertain) {
				return r
			}
		}
	}
	return nil
}
