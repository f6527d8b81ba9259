package report

import (
	"fmt"
	"net/netip"
	"reflect"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"synpath/capture"
	"synpath/correlate"
	"synpath/internal/phrase"
	"synpath/report/redact"
)

// sanitizer makes text from the evidence safe to show.
type sanitizer struct {
	redactor *redact.Redactor // nil unless redacting
}

func newSanitizer(analysis *Analysis, options Options) *sanitizer {
	if !options.Redact {
		return &sanitizer{}
	}
	r := redact.New()
	declareNames(r, analysis)
	if options.Baseline != nil {
		declareNames(r, options.Baseline)
	}
	return &sanitizer{r}
}

// declareNames gives names their kinds, and catches those that are also ordinary words. The redactor replaces any other
// name undeclared.
func declareNames(r *redact.Redactor, a *Analysis) {
	for _, h := range a.Evidence.Hosts {
		r.Declare(redact.Host, h.Name)
	}
	for _, h := range a.run().Hosts {
		r.Declare(redact.Host, h.Name)
	}
	if state := a.Evidence.Cluster; state != nil {
		for _, node := range state.Nodes {
			r.Declare(redact.Host, node.Name)
			r.Declare(redact.Host, node.Hostname)
		}
		for _, service := range state.Services {
			r.Declare(redact.Namespace, service.Namespace)
			r.Declare(redact.Service, service.Name)
		}
		for _, pod := range state.Pods {
			r.Declare(redact.Namespace, pod.Namespace)
			r.Declare(redact.Pod, pod.Name)
		}
	}
	if c := a.run().Command; c != nil {
		r.Declare(redact.Host, c.Host)
		r.Declare(redact.Other, c.Netns)
		r.Declare(redact.Other, c.Container)
	}
	for _, h := range a.Evidence.Hosts {
		for _, source := range h.Sources {
			r.Declare(redact.File, source.Path)
		}
		for _, ns := range h.Namespaces {
			r.Declare(redact.Other, ns.Name)
			for _, network := range ns.Networks {
				r.Declare(redact.Other, network.Name)
			}
		}
	}
	for _, p := range a.Result.Paths {
		declareAddressNames(r, p.Hops)
		declareAddressNames(r, p.ReplyHops)
	}
}

func declareAddressNames(r *redact.Redactor, hops []correlate.Hop) {
	for i := range hops {
		for _, addr := range [...]capture.Addr{hops[i].Src.Addr, hops[i].Dst.Addr} {
			if name := addr.Name(); name != "" {
				r.Declare(redact.Other, name)
			}
		}
	}
}

func (s *sanitizer) text(text string) string {
	if s.redactor != nil {
		text = s.redactor.Text(text)
	}
	return Printable(text)
}

// message is text for an error that came as one string.
func (s *sanitizer) message(text string) string {
	if s.redactor != nil {
		text = s.redactor.Message(text)
	}
	return Printable(text)
}

func (s *sanitizer) notice(n capture.Notice) capture.Notice {
	if s.redactor != nil {
		n.Text = n.Render(s.redactor.Message)
	}
	return capture.Notice{Host: s.text(n.Host), Text: Printable(n.Text)}
}

// render returns a text with its values sanitized. Its own words stay.
func (s *sanitizer) render(text phrase.Text) string {
	if s.redactor == nil {
		return Printable(text.String())
	}
	return Printable(text.Render(s.redactValue))
}

func (s *sanitizer) redactValue(value any) any {
	switch value := value.(type) {
	case phrase.Domain:
		return s.redactor.Domain(string(value))
	case keyword, bool, int, int8, int16, int32, int64, uint, uint8, uint16, uint32, uint64, float64, time.Duration:
		return value
	case fmt.Stringer, error:
	default:
		if v := reflect.ValueOf(value); v.CanInt() || v.CanUint() {
			return value
		}
	}
	return redactedValue{value, s.redactor}
}

// redactedValue prints a value under any verb of fmt, and then redacts that.
type redactedValue struct {
	value    any
	redactor *redact.Redactor
}

func (r redactedValue) Format(out fmt.State, verb rune) {
	switch verb {
	case 'd', 'x': // a number that has a name as well
		if v := reflect.ValueOf(r.value); v.CanInt() || v.CanUint() {
			fmt.Fprintf(out, fmt.FormatString(out, verb), r.value)
			return
		}
	case 'q':
		fmt.Fprintf(out, "%q", r.redactor.Value(fmt.Sprint(r.value)))
		return
	}
	if err, ok := r.value.(error); ok {
		fmt.Fprint(out, r.redactor.Message(err.Error()))
		return
	}
	fmt.Fprint(out, r.redactor.Value(fmt.Sprint(r.value)))
}

// question sanitizes the type and name of a DNS question: "A example.org".
func (s *sanitizer) question(question string) string {
	if kind, name, ok := strings.Cut(question, " "); ok && s.redactor != nil {
		return Printable(s.redactor.Text(kind) + " " + s.redactor.Domain(name))
	}
	return s.text(question)
}

// appendAddrPort appends an endpoint whose address is not a name.
func (s *sanitizer) appendAddrPort(b []byte, endpoint capture.Endpoint) []byte {
	if s.redactor != nil {
		endpoint.Addr = capture.AddrOf(s.addr(endpoint.Addr.IP()))
	}
	return endpoint.AppendTo(b)
}

func (s *sanitizer) addr(addr netip.Addr) netip.Addr {
	if s.redactor != nil {
		return s.redactor.Addr(addr)
	}
	return addr
}

// view sanitizes every string in the view, so that a field added later cannot be forgotten.
func (s *sanitizer) view(v *view) {
	if v.Redacted = s.redactor != nil; v.Redacted {
		withholdArguments(v)
	}
	s.walk(reflect.ValueOf(v), map[any]bool{})
}

// withholdArguments drops what the user typed. It may hold a password, which can look like any word or number.
func withholdArguments(v *view) {
	if v.Command != nil && len(v.Command.Args) > 1 {
		v.Command.Args = []string{v.Command.Args[0], ellipsis}
	}
	withholdFrom := func(command *phrase.Text) {
		const throughHosts = 4 // synpath trace --hosts a,b
		if words := strings.Fields(command.String()); len(words) > throughHosts && words[0] == "synpath" {
			*command = phrase.F("synpath %s …", strings.Join(words[1:throughHosts], " "))
		}
	}
	for i := range v.Remedy {
		withholdFrom(&v.Remedy[i].Command)
	}
	for _, f := range v.Findings {
		for i := range f.Fixes {
			withholdFrom(&f.Fixes[i].Command)
		}
	}
}

const ellipsis = "…"

func (s *sanitizer) walk(value reflect.Value, done map[any]bool) {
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
		if text, ok := value.Addr().Interface().(*phrase.Text); ok {
			*text = s.finished(*text)
			return
		}
		if notice, ok := value.Addr().Interface().(*capture.Notice); ok {
			*notice = s.notice(*notice)
			return
		}
		for field, member := range value.Fields() {
			if field.Tag.Get("redact") == "message" {
				member.SetString(s.message(member.String()))
			} else {
				s.walk(member, done)
			}
		}
	case reflect.Slice:
		// Bytes are flows, which their encoder has sanitized.
		for i := 0; i < value.Len() && value.Type().Elem().Kind() != reflect.Uint8; i++ {
			s.walk(value.Index(i), done)
		}
	case reflect.Map:
		if texts, ok := value.Interface().(map[string]phrase.Text); ok {
			scrubbed := make(map[string]phrase.Text, len(texts))
			for key, text := range texts {
				scrubbed[s.text(key)] = s.finished(text)
			}
			value.Set(reflect.ValueOf(scrubbed))
		}
	}
}

// finished returns a sanitized text that a second pass would not change.
func (s *sanitizer) finished(text phrase.Text) phrase.Text {
	if rendered := s.render(text); rendered != text.String() {
		return phrase.Value(phrase.Word(rendered))
	}
	return text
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
