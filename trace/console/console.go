// Package console is the terminal of a live run: progress, the output of a traced command, and Ctrl-C.
package console

import (
	"fmt"
	"io"
	"strings"
	"sync"
	"unicode/utf8"

	"synpath/report"
)

// Console shows progress and a traced command's output, with any control codes spelt out.
type Console struct {
	Out io.Writer
	// Width is the terminal's, or 0 if Out is none.
	Width int

	mu      sync.Mutex
	status  bool   // a line that the next one replaces is showing
	midLine bool   // the command's output ended without a newline
	partial []byte // the start of a character, or a carriage return that a newline may follow
}

// Printf prints one line.
func (c *Console) Printf(format string, args ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.clear()
	fmt.Fprintln(c.Out, report.Printable(fmt.Sprintf(format, args...)))
}

// ShowStatus replaces the last status line. Only a terminal gets one.
func (c *Console) ShowStatus(text string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.clear(); c.Width > 1 && text != "" {
		fmt.Fprintf(c.Out, "%.*s", c.Width-1, report.Printable(text))
		c.status = true
	}
}

func (c *Console) clear() {
	if c.status {
		fmt.Fprint(c.Out, "\r\x1b[K")
	} else if c.midLine {
		fmt.Fprintln(c.Out)
	}
	c.status, c.midLine = false, false
}

// CommandOutput passes on tabs and line ends, and no other control code.
func (c *Console) CommandOutput(chunk []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	text := string(c.partial) + string(chunk)
	whole := len(strings.TrimSuffix(text, "\r"))
	for at := len(text) - 1; at >= max(len(text)-utf8.UTFMax, 0); at-- {
		if !utf8.FullRuneInString(text[at:]) {
			whole = at
		}
	}
	text, c.partial = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text[:whole]), []byte(text[whole:])
	var clean strings.Builder
	for text != "" {
		end := strings.IndexAny(text, "\n\t")
		if c.midLine = end < 0 || text[end] == '\t'; end < 0 {
			clean.WriteString(report.Printable(text))
			break
		}
		clean.WriteString(report.Printable(text[:end]) + text[end:end+1])
		text = text[end+1:]
	}
	fmt.Fprint(c.Out, clean.String())
}
