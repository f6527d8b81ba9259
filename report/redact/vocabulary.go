package redact

import (
	_ "embed"
	"strings"
)

var (
	// systemWords are the keywords of netfilter and iproute2, and what common programs call their chains and links.
	//go:embed words_system.txt
	systemWords string
	// messageWords are the plain English of error messages. They count only in a Message, and never in a rule or a name.
	//go:embed words_messages.txt
	messageWords string
)

func wordSet(words string) map[string]bool {
	set := map[string]bool{}
	for word := range strings.FieldsSeq(words) {
		set[word] = true
	}
	return set
}
