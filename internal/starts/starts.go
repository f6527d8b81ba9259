// Package starts tests a string against several prefixes.
package starts

import "strings"

// WithAny reports whether s starts with one of the prefixes.
func WithAny(s string, prefixes ...string) bool {
	for _, prefix := range prefixes {
		if strings.HasPrefix(s, prefix) {
			return true
		}
	}
	return false
}
