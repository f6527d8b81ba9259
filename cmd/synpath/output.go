package main

import (
	"errors"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"synpath/report"
)

// outputFlags are the flags of every command that ends in a report.
type outputFlags struct {
	format string
	all    bool
	redact bool
}

func (o *outputFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVarP(&o.format, "output", "o", string(report.Text), "`format` of the report: "+strings.Join(report.Formats, ", "))
	flags.BoolVar(&o.all, "all", false, "show every path and finding in full, however many")
	flags.BoolVar(&o.redact, "redact", false, "replace addresses and names in the report, so that it can be shared")
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(report.Formats, cobra.ShellCompDirectiveNoFileComp))
}

// check refuses what could not be written, before any work is done.
func (o *outputFlags) check() error {
	format, err := report.ParseFormat(o.format)
	if err != nil {
		return err
	}
	if format == report.Pcapng && isTerminal(os.Stdout) {
		return errors.New("pcapng is binary: redirect it to a file (-o pcapng > flows.pcapng) or pipe it to wireshark -k -i -")
	}
	return nil
}

// needsFrames reports whether write reads the capture files again.
func (o *outputFlags) needsFrames() bool { return report.Format(o.format) == report.Pcapng }

func (o *outputFlags) write(cmd *cobra.Command, analysis *report.Analysis) (exitStatus int, err error) {
	options := report.Options{
		Format: report.Format(o.format), All: o.all, Redact: o.redact,
		Colour: isTerminal(cmd.OutOrStdout()) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb",
	}
	return analysis.ExitStatus(), report.Write(cmd.OutOrStdout(), cmd.ErrOrStderr(), analysis, options)
}

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}
