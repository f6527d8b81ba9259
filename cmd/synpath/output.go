package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"synpath/internal/shellword"
	"synpath/report"
	"synpath/trace"
)

// markdownAlias is what people type for markdown.
const markdownAlias = "md"

// outputFlags are the flags of every command that ends in a report.
type outputFlags struct {
	format  string
	all     bool
	verbose bool
	redact  bool

	baseline string
	// selection says how to read the baseline.
	selection *trace.AnalysisOptions
}

func (o *outputFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVarP(&o.format, "output", "o", string(report.Text), "`format` of the report: "+strings.Join(report.Formats, ", "))
	flags.BoolVar(&o.all, "all", false, "show every path and finding in full, however many")
	flags.BoolVarP(&o.verbose, "verbose", "v", false, "show all the evidence and fixes of each finding")
	flags.BoolVar(&o.redact, "redact", false, "replace addresses and names in the report, so that it can be shared")
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(report.Formats, cobra.ShellCompDirectiveNoFileComp))
}

// registerBaseline adds --baseline, which is read and selected from with the command's own options.
func (o *outputFlags) registerBaseline(cmd *cobra.Command, options *trace.AnalysisOptions) {
	o.selection = options
	cmd.Flags().StringVar(&o.baseline, "baseline", "", "say what changed since the capture in this `folder` or file")
}

// check refuses what could not be written, before any work is done.
func (o *outputFlags) check() error {
	if o.format == markdownAlias {
		o.format = string(report.Markdown)
	}
	format, err := report.ParseFormat(o.format)
	if err != nil && strings.ContainsAny(o.format, "./") {
		return fmt.Errorf("%w\nthe report goes to standard output: save it with > %s", err, shellword.Quote(o.format))
	} else if err != nil {
		return err
	}
	if format == report.Pcapng && isTerminal(os.Stdout) {
		return errors.New("pcapng is binary: redirect it to a file (-o pcapng > flows.pcapng) or pipe it to wireshark -k -i -")
	}
	switch {
	case o.baseline == "":
		return nil
	case format == report.Pcapng || format == report.JSONL:
		return fmt.Errorf("-o %s lists flows, and has no place for --baseline: use text, json, markdown or html", format)
	case o.selection.Select.FailedOnly:
		return errors.New("--failed would hide the flows that work now, which --baseline is there to show")
	}
	if _, err := os.Stat(o.baseline); err != nil {
		return fmt.Errorf("--baseline: %s: %w", o.baseline, errors.Unwrap(err))
	}
	return nil
}

// needsFrames reports whether write reads the capture files again.
func (o *outputFlags) needsFrames() bool { return report.Format(o.format) == report.Pcapng }

func (o *outputFlags) write(cmd *cobra.Command, analysis *report.Analysis) (exitStatus int, err error) {
	options := report.Options{
		Format: report.Format(o.format), All: o.all, Verbose: o.verbose, Redact: o.redact,
		Colour: isTerminal(cmd.OutOrStdout()) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb",
	}
	if o.baseline != "" {
		if options.Baseline, err = trace.Analyze(cmd.Context(), []string{o.baseline}, *o.selection); err != nil {
			return 0, fmt.Errorf("--baseline: %w", err)
		}
	}
	return analysis.ExitStatus(), report.Write(cmd.OutOrStdout(), cmd.ErrOrStderr(), analysis, options)
}

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}
