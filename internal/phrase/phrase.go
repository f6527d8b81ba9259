// Package phrase holds text whose values stay apart from its words, so that redaction can replace just the values.
package phrase

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"synpath/internal/shellword"
)

// Text is a format and its values. The format is synpath's own wording, and is always a constant. A value is an
// address, a number, a string from a user or a host, a Word, or another Text.
type Text struct {
	plain  string
	format string
	values []any
}

// Word is a value that is synpath's own wording, such as "drops" or "ARP". Render leaves it as it is.
type Word string

// Domain is a value that is a DNS name. Redaction replaces all its labels, even those that are common words.
type Domain string

// F makes a Text as fmt.Sprintf makes a string. The values must not change afterwards.
func F(format string, values ...any) Text {
	return Text{plain: fmt.Sprintf(format, values...), format: format, values: values}
}

// Sentence is F, with a capital letter where the text starts with a value in synpath's own words.
func Sentence(format string, values ...any) Text {
	if strings.HasPrefix(format, "%s") {
		values[0] = capital(values[0])
	}
	return F(format, values...)
}

func capital(value any) any {
	switch words := value.(type) {
	case Word:
		return Word(upperFirst(string(words)))
	case Text:
		if strings.HasPrefix(words.format, "%s") {
			return Sentence(words.format, slices.Clone(words.values)...)
		}
		return F(upperFirst(words.format), words.values...)
	}
	return value
}

func upperFirst(s string) string {
	first := min(len(s), 1)
	return strings.ToUpper(s[:first]) + s[first:]
}

// Words makes a Text of synpath's own words, where they are chosen or put together at run time.
func Words(words string) Text { return Text{plain: words, format: words} }

// Value makes a Text of one value, such as a host's name or an error.
func Value(value any) Text { return F("%v", value) }

// Command makes a line of shell. Each value that is no Text or Word is quoted, so that it stays one word.
func Command(format string, values ...any) Text {
	for i, value := range values {
		switch value.(type) {
		case Text, Word:
		case fmt.Stringer:
			values[i] = quoted(value)
		default:
			if reflect.ValueOf(value).Kind() == reflect.String {
				values[i] = quoted(value)
			}
		}
	}
	return F(format, values...)
}

// quoted keeps a value's type unless the shell needs quotes around it.
func quoted(value any) any {
	text := fmt.Sprint(value)
	if word := shellword.Quote(text); word != text {
		return word
	}
	return value
}

// Join puts a constant separator between the texts that are not empty.
func Join(separator string, texts ...Text) Text {
	var values []any
	for _, text := range texts {
		if !text.IsZero() {
			values = append(values, text)
		}
	}
	if len(values) == 0 {
		return Text{}
	}
	return F("%s"+strings.Repeat(separator+"%s", len(values)-1), values...)
}

func (t Text) String() string { return t.plain }

// TrimPrefix takes words off the start of a sentence, and gives the rest a capital letter.
func (t Text) TrimPrefix(words string) Text {
	if rest, found := strings.CutPrefix(t.format, words); found {
		return F(upperFirst(rest), t.values...)
	}
	return t
}

// HasFormat reports whether the text was made from that format.
func (t Text) HasFormat(format string) bool { return t.format == format }

// IsZero reports whether the text is empty.
func (t Text) IsZero() bool { return t.plain == "" }

// MarshalText encodes the text as its plain string.
func (t Text) MarshalText() ([]byte, error) { return []byte(t.plain), nil }

// UnmarshalText reads saved text. It all counts as one value, since nothing shows who wrote which part.
func (t *Text) UnmarshalText(text []byte) error {
	*t = Value(string(text))
	return nil
}

// Render returns the text with each value, at any depth, passed through replace.
func (t Text) Render(replace func(value any) any) string {
	if len(t.values) == 0 {
		return t.plain
	}
	values := make([]any, len(t.values))
	for i, value := range t.values {
		switch value := value.(type) {
		case Text:
			values[i] = value.Render(replace)
		case Word:
			values[i] = value
		default:
			values[i] = replace(value)
		}
	}
	return fmt.Sprintf(t.format, values...)
}
