package main

import (
	"errors"

	"github.com/spf13/cobra"

	"synpath/capture"
	"synpath/capture/folder"
	"synpath/report"
	"synpath/trace"
)

func newAnalyzeCommand() *cobra.Command {
	var (
		options trace.AnalysisOptions
		output  outputFlags
	)
	cmd := &cobra.Command{
		Use:     "analyze [HOST=]PATH...",
		Aliases: []string{"analyse"},
		Short:   "Analyse capture files, pasted tcpdump text or a saved folder",
		Long: `Match the packets of several hosts, and report each flow's path, rewrites and fate.

A PATH is a pcap or pcapng file (gzip and zstd too), tcpdump's text, a folder, or - for
standard input. A file is one host, named by the file. A sub-folder is one host, with all
its captures and state. HOST= overrides the name.`,
		Example: `  synpath analyze master.pcap node-2.pcap kvm-host.pcap
  synpath analyze --failed --port 443 saved/
  pbpaste | synpath analyze -`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return errors.New("name a capture file or a folder, or - for standard input\nsee synpath analyze --help")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			if options.Read.Limit < 1 {
				return errors.New("--max-sightings must be 1 or more")
			}
			if err := output.check(); err != nil {
				return err
			}
			options.Read.KeepFrames, options.Read.Progress = output.needsFrames(), &folder.Progress{}
			stop := func() {}
			if progress := options.Read.Progress; isTerminal(cmd.ErrOrStderr()) {
				stop = report.ShowProgress(cmd.ErrOrStderr(), progress.Done.Load, progress.Total.Load)
			}
			analysis, err := trace.Analyze(cmd.Context(), args, options)
			stop()
			if err != nil {
				return err
			}
			return finish(output.write(cmd, analysis))
		},
	}
	output.register(cmd)
	output.registerBaseline(cmd, &options)
	registerRanges(cmd, &options.Select.Ranges)
	registerSelection(cmd, &options.Select)
	registerPorts(cmd, &options.Read.UDPPorts, &options.Read.VXLANPorts)
	cmd.Flags().Int64Var(&options.Read.Limit, "max-sightings", capture.DefaultLimit,
		"refuse captures with more than this `number` of handshake packets, at about 50 bytes of memory each")
	return cmd
}
