package phrase

import (
	"fmt"
	"strings"
)

// OneWord quotes a line of shell, so that it can be given to `sh -c`.
func OneWord(command Text) Text { return F("'%s'", escapeQuotes(command)) }

func escapeQuotes(t Text) Text {
	escape := func(s string) string { return strings.ReplaceAll(s, "'", `'\''`) }
	if len(t.values) == 0 {
		return Words(escape(t.plain))
	}
	values := make([]any, len(t.values))
	for i, value := range t.values {
		switch typed := value.(type) {
		case Text:
			value = escapeQuotes(typed)
		case Word:
			value = Word(escape(string(typed)))
		default:
			if text := fmt.Sprint(value); strings.Contains(text, "'") {
				value = escape(text)
			}
		}
		values[i] = value
	}
	return F(escape(t.format), values...)
}
