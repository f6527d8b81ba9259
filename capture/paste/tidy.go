package paste

import (
	"encoding/binary"
	"html"
	"regexp"
	"strings"
	"sync"
	"unicode"
)

// repair undoes one thing that terminals, chat programs and web pages do to text.
type repair struct {
	// signs are looked for first, so that a clean block costs only a few fast scans.
	signs []string
	apply func(string) string
}

// applyToLines leaves alone the lines that need no repair. In a hex dump every sign turns up by chance.
func (r repair) applyToLines(block string) string {
	var repaired strings.Builder
	repaired.Grow(len(block))
	for line := range strings.Lines(block) {
		if !isHexDump(line) && containsAny(line, r.signs...) {
			line = r.apply(line)
		}
		repaired.WriteString(line)
	}
	return repaired.String()
}

func replacing(pattern, with string) func(string) string {
	compiled := sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
	return func(s string) string { return compiled().ReplaceAllString(s, with) }
}

var repairs = sync.OnceValue(func() []repair {
	return []repair{
		// Colours and window titles.
		{[]string{"\x1b"}, replacing(`\x1b(\[[0-?]*[ -/]*[@-~]|\][^\a\x1b\n]*(\a|\x1b\\)|\(B|[=>])`, "")},
		// HTML.
		{[]string{"<br", "</"}, replacing(`<br ?/?>\n?`, "\n")},
		{[]string{"</", "<pre", "<code"}, replacing(`</?(pre|code|span|div|p|b|strong|em|a)( [^<>\n]*=[^<>\n]*)?>`, "")},
		{[]string{"&gt;", "&lt;", "&#", "&nbsp;"}, html.UnescapeString},
		// Markdown's links, escapes, code spans and bold type.
		{[]string{"<http"}, replacing(`<http[^<>| \n]*\|([^<> \n]+)>`, "$1")},
		{[]string{`\[`, `\>`, `\_`}, replacing(`\\([][<>_*#().+-])`, "$1")},
		{[]string{"](http"}, replacing(`\[([^\[\] \n]+)\]\(http[^() \n]*\)`, "$1")},
		{[]string{"`"}, func(s string) string { return strings.ReplaceAll(s, "`", "") }},
		{[]string{"**"}, replacing(`\*\*(\w[^*\n]*)\*\*`, "$1")},
	}
})

// tidy returns a block of lines as tcpdump printed them, with no control characters and only plain spaces.
func tidy(block string) string {
	block = strings.ReplaceAll(strings.ReplaceAll(block, "\r\n", "\n"), "\t", " ")
	for _, r := range repairs() {
		if containsAny(block, r.signs...) {
			block = r.applyToLines(block)
		}
	}
	if isPrintableASCII(block) {
		return block
	}
	return strings.Map(plainRune, block)
}

// isPrintableASCII allows newlines too. It tests eight bytes at a time, in the top bit of each.
func isPrintableASCII(s string) bool {
	const each = 0x0101010101010101
	for ; len(s) >= 8; s = s[8:] {
		w := binary.LittleEndian.Uint64([]byte(s[:8]))
		control, notNewline := ^(w + (0x80-' ')*each), (w^'\n'*each)+0x7f*each
		if (w|(w+each)|control&notNewline)&(0x80*each) != 0 {
			return false
		}
	}
	return !strings.ContainsFunc(s, func(r rune) bool { return r > '~' || r < ' ' && r != '\n' })
}

func plainRune(r rune) rune {
	switch {
	case r == '\n' || r == '\r' || r == '\u2028':
		return '\n'
	case r == unicode.ReplacementChar || unicode.IsSpace(r): // a byte that is not UTF-8 is most often Latin-1's space
		return ' '
	case r == '‘' || r == '’':
		return '\''
	case r == '“' || r == '”':
		return '"'
	case r == '–' || r == '‑':
		return '-'
	case !unicode.IsGraphic(r):
		return -1
	}
	return r
}
