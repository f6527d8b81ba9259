package main

import (
	"errors"
	"time"

	"github.com/spf13/cobra"

	"synpath/internal/shellword"
	"synpath/trace"
	"synpath/trace/fleet"
)

func newCaptureCommand() *cobra.Command {
	var (
		options trace.CaptureOptions
		hosts   hostFlags
	)
	cmd := &cobra.Command{
		Use:   "capture [--hosts a,b] -w DIR",
		Short: "Capture packet headers and state on live hosts, for analyze",
		Long: `Capture handshakes, resets, DNS, ping, ICMP errors and ARP on every interface of each host,
with a few later segments of each connection, and the host's firewall, routes and conntrack
entries. Only headers are saved, and the addresses in DNS answers.

Hosts are reached with your own ssh, and need root or sudo. Nothing has to be installed on
them, and nothing stays. With no --hosts, this machine is captured.`,
		Example: `  synpath capture --hosts master,node-1,node-2,kvm-host -w saved
  synpath capture --nodes --until-failure --service-cidr 10.96.0.0/12 -w saved`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			switch {
			case options.Dir == "":
				return errors.New("name a new folder for the capture with -w DIR")
			case options.Duration < 0 || options.Window < 2*time.Second:
				return errors.New("--duration cannot be negative, and --window must be 2s or more")
			case options.UntilFailure && !cmd.Flags().Changed("duration"):
				options.Duration = 0
			}
			ctx, err := hosts.fill(cmd, &options.Options)
			if err == nil {
				err = trace.Capture(ctx, &options)
			}
			if err == nil {
				options.Console.Printf("saved in %s; next: synpath analyze %s", options.Dir, shellword.Quote(options.Dir))
			}
			return err
		},
	}
	flags := cmd.Flags()
	hosts.register(flags)
	registerCapture(cmd, &options.Options, false)
	flags.DurationVar(&options.Duration, "duration", 30*time.Second, "capture for this `duration`; 0 is until Ctrl-C")
	flags.BoolVar(&options.UntilFailure, "until-failure", false, "keep only the last --window, and stop soon after a flow fails")
	flags.DurationVar(&options.Window, "window", 30*time.Second, "the `duration` that --until-failure keeps")
	flags.BoolVar(&options.HandshakeOnly, "handshakes-only", false,
		"leave out later segments, which costs less on a very busy host")
	flags.StringVar(&options.Filter, "filter", "", "keep only packets that this tcpdump `expression` matches too")
	return cmd
}

func registerCapture(cmd *cobra.Command, options *fleet.Options, dropReasons bool) {
	flags := cmd.Flags()
	options.MaxSize = fleet.DefaultMaxSize
	flags.StringVarP(&options.Dir, "write", "w", "", "save the capture in this new `folder`")
	flags.Var((*fleet.Size)(&options.MaxSize), "max-size", "stop when the packets take this `size` on disk")
	flags.BoolVar(&options.DropReasons, "drop-reasons", dropReasons,
		"record the kernel's reasons for dropping packets, where it gives them")
	registerRanges(cmd, &options.Ranges)
	registerPorts(cmd, &options.UDPPorts, &options.VXLANPorts)
	_ = cmd.MarkFlagDirname("write")
}
