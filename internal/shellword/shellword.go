// Package shellword writes command lines for people to read and paste.
package shellword

import (
	"strings"
	"unicode"
)

// Quote returns text as one word on one line.
func Quote(text string) string {
	special := func(r rune) bool {
		return r > unicode.MaxASCII || !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("_-.,:/=@%+", r)
	}
	if text != "" && !strings.ContainsFunc(text, special) {
		return text
	}
	oneLine := strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return '?'
		}
		return r
	}, text)
	return "'" + strings.ReplaceAll(oneLine, "'", `'\''`) + "'"
}

// Join quotes each word.
func Join(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = Quote(word)
	}
	return strings.Join(quoted, " ")
}
