package describe

import (
	"slices"

	"synpath/internal/phrase"
)

// These sentences back nearly every finding, and say little that a drawing of the path and the rule do not.
const (
	lastSeenFormat      = "%s was last seen %s (%s)."
	answeredFormat      = "%s answered with %s."
	savedRulesFormat    = "In the saved rules of %s, the packet meets this one at the %s hook%s."
	matchedDuringFormat = "It matched %s during the capture."
	matchedSinceFormat  = "It has matched %s since it was loaded."
)

// IsRoutine reports whether a short report can do without a sentence of evidence.
func IsRoutine(evidence phrase.Text) bool {
	routine := []string{lastSeenFormat, answeredFormat, savedRulesFormat, matchedDuringFormat, matchedSinceFormat}
	return slices.ContainsFunc(routine, evidence.HasFormat)
}
