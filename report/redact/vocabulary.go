package redact

import (
	_ "embed"
	"strings"
)

var (
	// ownWords are those in the string literals of the packages that write findings and notices.
	//go:embed words_generated.txt
	ownWords string
	// systemWords are the keywords of netfilter, and what common programs call their chains, links and errors.
	//go:embed words_system.txt
	systemWords string
)

func loadVocabulary() map[string]bool {
	vocabulary := make(map[string]bool, len(ownWords)/6)
	for word := range strings.FieldsSeq(ownWords + systemWords) {
		vocabulary[word] = true
	}
	return vocabulary
}
