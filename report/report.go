// Package report draws an analysis as text, JSON, JSON lines, Markdown, HTML or pcapng.
package report

import (
	"bufio"
	"fmt"
	"io"
	"slices"
	"strings"

	"synpath/capture"
	"synpath/correlate"
	"synpath/diagnose"
)

// Analysis is what a report is drawn from.
type Analysis struct {
	Evidence  *capture.Evidence
	Result    *correlate.Result
	Diagnosis *diagnose.Diagnosis
	// Doctor means that only configuration was examined: there are no flows, and no finding is a clean result.
	Doctor bool
}

// Format names a kind of report.
type Format string

// The formats.
const (
	Text     Format = "text"
	JSON     Format = "json"
	JSONL    Format = "jsonl"
	Markdown Format = "markdown"
	HTML     Format = "html"
	Pcapng   Format = "pcapng"
)

// Formats are the names of all formats.
var Formats = []string{string(Text), string(JSON), string(JSONL), string(Markdown), string(HTML), string(Pcapng)}

// ParseFormat returns the format of that name.
func ParseFormat(name string) (Format, error) {
	if !slices.Contains(Formats, name) {
		return "", fmt.Errorf("unknown output format %q: use one of %s", name, strings.Join(Formats, ", "))
	}
	return Format(name), nil
}

// Options say how to draw a report.
type Options struct {
	Format Format
	All    bool // list every path and finding, however many
	// Verbose shows all the evidence and fixes in text. The other formats always do.
	Verbose bool
	Colour  bool // in text
	Redact  bool
	// Baseline is an earlier analysis to compare with, or nil.
	Baseline *Analysis
}

// Write writes the analysis's notices to notices, and then its report to out.
func Write(out, notices io.Writer, analysis *Analysis, options Options) error {
	clean := newSanitizer(analysis, options)
	listed, more := analysis.notices(options.Baseline, limitsFor(Options{All: options.All}).notices)
	for _, notice := range listed {
		fmt.Fprintln(notices, "notice:", noticeLine(clean.notice(notice)))
	}
	if more > 0 {
		fmt.Fprintln(notices, "notice:", unlisted{Notices: more}.MoreNotices())
	}
	w := bufio.NewWriterSize(out, 64<<10)
	var err error
	switch options.Format {
	case JSONL:
		err = writeJSONL(w, analysis, clean)
	case Pcapng:
		err = writePcapng(w, analysis, clean)
	case JSON:
		err = writeJSON(w, newView(analysis, options, clean))
	case Markdown:
		writeMarkdown(w, newView(analysis, options, clean))
	case HTML:
		err = writeHTML(w, newView(analysis, options, clean))
	case Text:
		writeText(w, newView(analysis, options, clean), options.Colour)
	default:
		err = fmt.Errorf("no writer for format %q", options.Format)
	}
	if err != nil {
		return err
	}
	return w.Flush()
}

// notices returns each remark about the evidence once, up to a limit, and counts the rest.
func (a *Analysis) notices(baseline *Analysis, limit int) (listed []capture.Notice, more int) {
	all := slices.Concat(a.run().Notices, a.Evidence.Notices, a.Diagnosis.Notices)
	if baseline != nil {
		for _, notice := range baseline.Evidence.Notices {
			const prefix = "in the baseline: "
			notice.Text, notice.Marked = prefix+notice.Text, around(prefix, notice.Marked, "")
			all = append(all, notice)
		}
	}
	seen := map[capture.Notice]bool{}
	all = slices.DeleteFunc(all, func(notice capture.Notice) bool {
		again := seen[notice]
		seen[notice] = true
		return again
	})
	limit = min(limit, len(all))
	return append([]capture.Notice{}, all[:limit]...), len(all) - limit
}

func noticeLine(notice capture.Notice) string {
	if notice.Host == "" {
		return notice.Text
	}
	return notice.Host + ": " + notice.Text
}

// run returns how synpath made the capture, which is empty if it did not.
func (a *Analysis) run() *capture.Run {
	if a.Evidence.Run == nil {
		return &capture.Run{}
	}
	return a.Evidence.Run
}
