package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"synpath/capture/probe"
	"synpath/capture/remote"
	"synpath/internal/shellword"
	"synpath/report"
)

// flagsOfOtherTools are flags of trace that curl, kubectl or docker have too, so they may well be the command's own.
var flagsOfOtherTools = []string{
	"all", "container", "context", "count", "help", "image", "kubeconfig", "namespace", "output", "verbose", "write",
}

// checkCommand names the usual mistakes in what follows trace's flags.
func checkCommand(cmd *cobra.Command, args []string) error {
	if len(args) == 0 {
		return errors.New("name a target or a command, as in: synpath trace 10.0.0.1:80\nsee synpath trace --help")
	}
	_, err := probe.Parse(args[0])
	isTarget := !errors.Is(err, probe.ErrNotTarget)
	switch {
	case !isTarget && strings.Contains(args[0], "=") && !strings.ContainsAny(args[0][:1], "./"):
		return fmt.Errorf("%[1]s is no command: a selector is written --nodes=%[1]s, and a variable is set with env %[1]s",
			args[0])
	case cmd.ArgsLenAtDash() == 0:
		return nil
	case isTarget && err != nil:
		return err
	case isTarget && len(args) > 1 && strings.HasPrefix(args[1], "-"):
		return fmt.Errorf("%s comes after the target: synpath's flags go before it", args[1])
	case isTarget && len(args) > 1:
		return errors.New("trace takes one target, with nothing after it")
	}
	for i, arg := range args {
		name, isLong := strings.CutPrefix(arg, "--")
		name, _, _ = strings.Cut(name, "=")
		flag := cmd.Flags().Lookup(name)
		// A flag that synpath was given already must be the command's.
		if isLong && flag != nil && !flag.Changed && !slices.Contains(flagsOfOtherTools, name) {
			return fmt.Errorf("--%s comes after the command, so %s would get it: synpath's flags go before the command\n"+
				"if it is meant for %[2]s, put -- before the command", name, args[0])
		}
		isFormat := i+1 < len(args) && (slices.Contains(report.Formats, args[i+1]) || args[i+1] == markdownAlias)
		if (arg == "-o" || arg == "--output") && isFormat && !cmd.Flags().Changed("output") {
			fmt.Fprintf(cmd.ErrOrStderr(),
				"note: %s %s comes after the command, so the command gets it; synpath's flags go before\n",
				arg, args[i+1])
		}
	}
	return nil
}

// checkNotHosts explains `doctor nas`, where nas is a host and no folder.
func checkNotHosts(inputs []string) error {
	for _, input := range inputs {
		_, err := os.Stat(input)
		if targets, notHosts := remote.ParseTargets([]string{input}); errors.Is(err, os.ErrNotExist) && notHosts == nil &&
			len(targets) > 0 && input != "-" && !strings.ContainsAny(input, "/=") {
			return fmt.Errorf("%s is no file or folder: for a live host, run synpath doctor --hosts %s",
				input, shellword.Quote(strings.Join(inputs, ",")))
		}
	}
	return nil
}
