package capture

import (
	"fmt"
	"strings"

	"synpath/internal/phrase"
)

// Notice is a remark about the evidence itself: a cut file, kernel drops, an unreachable host.
type Notice struct {
	Host string `json:"host,omitempty"`
	Text string `json:"text"`
	// Marked is Text with each value between two valueMarks, so that redaction can tell them from synpath's own words even
	// in a saved folder. It is empty if that is not known.
	Marked string `json:"marked,omitempty"`
}

const valueMark = "¦"

// NewNotice returns a notice that knows which parts of its text are values. The host may be "".
func NewNotice(host string, text phrase.Text) Notice {
	return Notice{Host: host, Text: text.String(), Marked: text.Render(func(value any) any {
		switch value.(type) {
		case int, int64, uint32:
			return value
		}
		return markedValue{value}
	})}
}

type markedValue struct{ value any }

func (m markedValue) Format(out fmt.State, verb rune) {
	text := fmt.Sprintf(fmt.FormatString(out, verb), m.value)
	fmt.Fprint(out, valueMark, strings.ReplaceAll(text, valueMark, "|"), valueMark)
}

// Render returns the text with each value passed through replace. Without marks, all of it is one value.
func (n Notice) Render(replace func(value string) string) string {
	if n.Marked == "" {
		return replace(n.Text)
	}
	parts := strings.Split(n.Marked, valueMark)
	for i := 1; i < len(parts); i += 2 {
		parts[i] = replace(parts[i])
	}
	return strings.Join(parts, "")
}
