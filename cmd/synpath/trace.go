package main

import (
	"cmp"
	"errors"
	"os"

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
		Use: "trace [--from HOST] [--netns NAME | --container NAME | --pod NAME] [--discover | --hosts a,b] TARGET | " +
			"COMMAND...",
		Short: "Follow a connection, or a command's connections, across live hosts",
		Long: `Capture on the hosts, make a connection or run a command, and report what became of its
packets and DNS look-ups, and of no others.

A TARGET needs no program on the host. It is one of:
  HOST:PORT           a TCP connection       http://HOST/PATH    a plain HTTP request
  udp://HOST:PORT     a datagram             ping://HOST         a ping
  dns:NAME            a look-up              dns://SERVER/NAME   one at that server

Flags go first: everything from a COMMAND's name on is the command's own. It runs as the
login user on --from, or else on this machine. Hosts are reached with your own ssh, and need
root or sudo. With --via-pods, nodes are reached with your kubectl.`,
		Example: `  synpath trace --from master --discover 192.168.122.9:80
  kubectl synpath trace --pod client --discover --via-pods web:80
  synpath trace --hosts master,node-2,kvm-host --from master curl http://192.168.122.9`,
		DisableFlagsInUseLine: true,
		RunE: func(cmd *cobra.Command, args []string) error {
			if options.Count < 1 || options.Patience < 0 {
				return errors.New("--count must be 1 or more, and --patience cannot be negative")
			}
			if err := cmp.Or(checkCommand(cmd, args), output.check()); err != nil {
				return err
			}
			hosts.discover, hosts.findsNodes = options.Discover, options.Discover || options.Pod+options.From != ""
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
	flags.StringVar(&options.Pod, "pod", "",
		"run it in the network of this `pod`: [NS/]NAME, or [NS/]KIND/NAME such as deploy/web")
	flags.BoolVar(&options.Discover, "discover", false,
		"add the hosts on the way that your ssh configuration, a hosts file or the cluster names")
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
