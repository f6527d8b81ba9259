package report

import (
	"bufio"
	"strings"
	"unicode/utf8"
)

const columns = 100

// style is the parameter of an SGR escape sequence.
type style string

const (
	plain  style = ""
	bold   style = "1"
	faint  style = "2"
	red    style = "1;31"
	green  style = "1;32"
	yellow style = "1;33"
	cyan   style = "36"
)

func styleOf(status keyword) style {
	switch status {
	case statusOK:
		return green
	case statusFailed, "error":
		return red
	case statusWarning, statusUnknown:
		return yellow
	}
	return plain
}

// terminal writes lines that fit the columns. Errors wait in its writer until the flush.
type terminal struct {
	w      *bufio.Writer
	colour bool
	all    bool // even the chains of rewrites that are meant to be there
	// verbose shows all the evidence and fixes. Without it, omitted says whether any was left out.
	verbose, omitted bool
	failed           bool // the report is about a fault
	hasPlan          bool
	column           int // where the next character goes
	blanks           int // spaces owed before it, which a line's end forgives
}

func width(text string) int { return utf8.RuneCountInString(text) }

// put writes text as it is.
func (t *terminal) put(s style, text string) *terminal {
	if text == "" {
		return t
	}
	if t.colour && s != plain {
		text = "\x1b[" + string(s) + "m" + text + "\x1b[0m"
		t.column -= len(s) + len("\x1b[m\x1b[0m")
	}
	_, _ = t.w.WriteString(strings.Repeat(" ", t.blanks) + text)
	t.column, t.blanks = t.column+width(text), 0
	return t
}

// tab moves on to a column, unless the line is past it.
func (t *terminal) tab(column int) *terminal { return t.space(max(column-t.column, 0)) }

func (t *terminal) space(n int) *terminal {
	t.column, t.blanks = t.column+n, t.blanks+n
	return t
}

func (t *terminal) end() *terminal {
	_ = t.w.WriteByte('\n')
	t.column, t.blanks = 0, 0
	return t
}

// wrap writes text, going on at indent on a new line wherever a word does not fit.
func (t *terminal) wrap(s style, indent int, text string) *terminal {
	for t.column+width(text) > columns {
		cut := breakAt(text, columns-t.column)
		if cut < 0 && t.column <= indent {
			// The word is too long for any line at this indent, so it borrows from the margin.
			word, _, more := strings.Cut(text, " ")
			t.space(-max(min(t.column+width(word)-columns, t.blanks-2), 0))
			if cut = len(word); !more {
				break
			}
		}
		t.put(s, text[:max(cut, 0)]).end().tab(indent)
		text = text[cut+1:]
	}
	return t.put(s, text)
}

// breakAt returns the index of the last space with at most room characters before it, or -1.
func breakAt(text string, room int) int {
	cut := -1
	for i, r := range text {
		if room--; room < -1 {
			break
		}
		if r == ' ' {
			cut = i
		}
	}
	return cut
}

// beside writes text after a gap if all of it fits on the line, and else from indent on the next.
func (t *terminal) beside(s style, gap, indent int, text string) *terminal {
	switch {
	case text == "":
		return t
	case t.column+gap+width(text) > columns:
		t.end().tab(indent)
	default:
		t.space(gap)
	}
	return t.wrap(s, indent, text)
}
