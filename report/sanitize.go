package report

import (
	"net/netip"
	"reflect"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"synpath/capture"
	"synpath/correlate"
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
	}
	for _, h := range a.Evidence.Hosts {
		for _, source := range h.Sources {
			r.Declare(redact.File, source.Path)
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
	const throughHosts = 4 // synpath trace --hosts a,b
	for _, f := range v.Findings {
		for i := range f.Fixes {
			if words := strings.Fields(f.Fixes[i].Command); len(words) > throughHosts && words[0] == "synpath" {
				f.Fixes[i].Command = strings.Join(append(words[:throughHosts], ellipsis), " ")
			}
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
		for i := range value.NumField() {
			s.walk(value.Field(i), done)
		}
	case reflect.Slice:
		// Bytes are flows, which their encoder has sanitized.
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
