// Command synpath shows where a connection between hosts was rewritten or lost, which rule did it, and the fix.
package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"synpath/capture/remote"
	"synpath/report"
)

const statusCouldNotRun = 2

// exitStatus is the error of a command that ran, and whose verdict is not a clean one.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// finish turns a report's status, or the failure to write it, into a command's error.
func finish(status int, err error) error {
	if err != nil || status == 0 {
		return err
	}
	return exitStatus(status)
}

func main() { os.Exit(run()) }

func run() int {
	if filepath.Base(os.Args[0]) == remote.AskpassName {
		return remote.AskpassMain(os.Args)
	}
	err := newRootCommand().Execute()
	if status, ok := errors.AsType[exitStatus](err); ok || err == nil {
		return int(status)
	}
	for line := range strings.Lines(err.Error()) {
		// Cobra sets its suggestions apart with blank lines and tabs.
		if line = strings.TrimRight(strings.ReplaceAll(line, "\t", "  "), " \n"); line != "" {
			fmt.Fprintln(os.Stderr, "synpath:", report.Printable(line))
		}
	}
	return statusCouldNotRun
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "synpath",
		Short: "Find where a connection between hosts is rewritten or lost, and why",
		Long: `synpath follows one packet across every host by its TCP sequence number. It shows where
an address was rewritten or the packet died, which rule did it, and the fix. It only looks:
it never changes a firewall, route or sysctl.

Exit status: 0 nothing wrong, 1 a fault was found, 2 could not run, 3 inconclusive.`,
		Version:       versionLine(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	if filepath.Base(os.Args[0]) == "kubectl-synpath" {
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl synpath"}
	}
	root.SetVersionTemplate("{{.Version}}\n")
	root.Flags().Bool("version", false, "print the version") // cobra's own flag would take -v
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w\nsee %s --help", err, cmd.CommandPath())
	})
	root.AddCommand(
		newTraceCommand(),
		newCaptureCommand(),
		newAgentCommand(),
		newAnalyzeCommand(),
		newDoctorCommand(),
		newVersionCommand(),
	)
	return root
}
