package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"synpath/internal/janitor"
	"synpath/trace"
)

func newTraceCommand() *cobra.Command {
	var (
		options trace.CommandOptions
		hosts   hostFlags
		output  outputFlags
	)
	cmd := &cobra.Command{
		Use:   "trace [--hosts a,b] [--from HOST] [--netns NAME | --container NAME | --pod NS/NAME] [-w DIR] COMMAND...",
		Short: "Run a command, and follow its connections across live hosts",
		Long: `Capture on every host, run a command, and report what became of its connections and DNS
look-ups, and of no others. Everything from the command's name on is the command's own.

Hosts are reached with your own ssh, and need root or sudo. The command runs as the login
user on --from, or else on this machine.`,
		Example: `  synpath trace --hosts master,node-1,node-2,kvm-host --from master curl http://192.168.122.9
  synpath trace --nodes --pod default/client --count 9 curl -s http://web`,
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case len(args) == 0:
				return errors.New("name a command to trace, as in: synpath trace curl http://10.0.0.1\nsee synpath trace --help")
			case strings.Contains(args[0], "=") && !strings.ContainsAny(args[0][:1], "./"):
				return fmt.Errorf("%[1]s is no command: a selector is written --nodes=%[1]s, "+
					"and a variable is set with env %[1]s", args[0])
			case options.Count < 1 || options.Patience < 0:
				return errors.New("--count must be 1 or more, and --patience cannot be negative")
			}
			if err := output.check(); err != nil {
				return err
			}
			options.Args, hosts.kube = args, hosts.kube || options.Pod != ""
			if e := trace.KubectlExec(args); e != nil {
				hosts.kube, hosts.kubeContext = true, cmp.Or(hosts.kubeContext, e.Options["context"])
				if options.From == "" { // On another host, the path would be that host's.
					hosts.kubeconfig = cmp.Or(hosts.kubeconfig, e.Options["kubeconfig"])
				}
			}
			return runTrace(cmd, &options, &hosts, &output)
		},
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	hosts.register(flags)
	output.register(cmd)
	output.registerBaseline(cmd, &trace.AnalysisOptions{})
	registerCapture(cmd, &options.Options, true)
	flags.StringVar(&options.From, "from", "", "run the command on this `host`, which is captured too")
	flags.StringVar(&options.Netns, "netns", "", "run it in this network namespace: a `name` of ip netns, or a path")
	flags.StringVar(&options.Container, "container", "", "run it in the network of the container with this `name` or id")
	flags.StringVar(&options.Pod, "pod", "", "run it in the network of this `pod`: [NS/]NAME, or [NS/]KIND/NAME such as deploy/web")
	flags.IntVar(&options.Count, "count", 1, "run it this `number` of times")
	flags.DurationVar(&options.Patience, "patience", trace.DefaultPatience,
		"end a command that has not connected after waiting this `duration`; 0 is never")
	flags.BoolVar(&options.KeepArgs, "keep-args", false, "save and show the command's arguments, with any secrets in them")
	cmd.MarkFlagsMutuallyExclusive("netns", "container", "pod")
	return cmd
}

func runTrace(cmd *cobra.Command, options *trace.CommandOptions, hosts *hostFlags, output *outputFlags) error {
	ctx, err := hosts.fill(cmd, &options.Options)
	if err != nil {
		return err
	}
	if info, err := os.Stdin.Stat(); err == nil && info.Mode()&os.ModeCharDevice == 0 {
		options.Input = os.Stdin
	}
	if options.Dir == "" {
		var cleanUp func()
		if options.Dir, cleanUp, err = janitor.TempDir(""); err != nil {
			return err
		}
		defer cleanUp()
	}
	return trace.Trace(ctx, options, func() error {
		analysis, err := trace.Analyze(cmd.Context(), []string{trace.AsInput(options.Dir)}, trace.AnalysisOptions{})
		if err != nil {
			return err
		}
		return finish(output.write(cmd, analysis))
	})
}
