package report

import (
	"reflect"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// scrubber makes text from the evidence safe to show.
type scrubber struct{}

func (s *scrubber) text(text string) string { return Printable(text) }

// view scrubs every string in the view, so that a field added later cannot be forgotten.
func (s *scrubber) view(v *view) { s.walk(reflect.ValueOf(v), map[any]bool{}) }

func (s *scrubber) walk(value reflect.Value, done map[any]bool) {
	switch value.Kind() {
	case reflect.String:
		if value.Len() > 0 && value.Type() != reflect.TypeFor[keyword]() {
			value.SetString(s.text(value.String()))
		}
	case reflect.Pointer:
		if !value.IsNil() && !done[value.Interface()] {
			done[value.Interface()] = true
			s.walk(value.Elem(), done)
		}
	case reflect.Struct:
		for i := range value.NumField() {
			s.walk(value.Field(i), done)
		}
	case reflect.Slice:
		// Bytes are flows, which their encoder has scrubbed.
		for i := 0; i < value.Len() && value.Type().Elem().Kind() != reflect.Uint8; i++ {
			s.walk(value.Index(i), done)
		}
	case reflect.Map:
		if texts, ok := value.Interface().(map[string]string); ok {
			scrubbed := make(map[string]string, len(texts))
			for key, text := range texts {
				scrubbed[s.text(key)] = s.text(text)
			}
			value.Set(reflect.ValueOf(scrubbed))
		}
	}
}

// Printable spells out control codes, invisible characters and broken UTF-8, as \x1b or \u202e.
func Printable(text string) string {
	if !strings.ContainsFunc(text, unprintable) {
		return text
	}
	var clean strings.Builder
	for _, r := range text {
		if unprintable(r) {
			quoted := strconv.QuoteRuneToASCII(r)
			clean.WriteString(quoted[1 : len(quoted)-1])
		} else {
			clean.WriteRune(r)
		}
	}
	return clean.String()
}

func unprintable(r rune) bool { return r == utf8.RuneError || !unicode.IsPrint(r) }
