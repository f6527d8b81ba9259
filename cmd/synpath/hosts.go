package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"

	"synpath/capture/agent"
	"synpath/capture/remote"
	"synpath/internal/janitor"
	"synpath/trace"
	"synpath/trace/console"
	"synpath/trace/fleet"
)

// hostFlags are the flags of every command that reaches live hosts.
type hostFlags struct {
	hosts   fleet.Inventory
	entries []string

	kube                              bool
	kubeconfig, kubeContext, kubeHost string
}

func (h *hostFlags) register(flags *pflag.FlagSet) {
	dialer := &h.hosts.Dialer
	flags.StringArrayVar(&h.entries, "hosts", nil,
		"the `hosts`, with commas: host, user@host, NAME=user@host, @file or localhost")
	const nodesUsage = "add the cluster's nodes, or with --nodes=SELECTOR those that have these labels"
	flags.VarPF(nodesFlag{&h.hosts}, "nodes", "", nodesUsage).NoOptDefVal = "true"
	flags.StringVar(&dialer.Via, "via", "", "reach hosts with this `command` and not ssh, as in 'docker exec -i {host}'")
	flags.DurationVar(&dialer.Timeout, "login-timeout", remote.DefaultTimeout,
		"give a host up if a step of its login takes this `duration`")
	flags.IntVar(&dialer.MaxLogins, "max-logins", 0,
		"`number` of logins at a time (default 64, and 8 through a jump host or --via)")
	flags.BoolVar(&dialer.KeepAgent, "keep-agent", false,
		"leave the agent in each host's /var/cache/synpath, to spare the next upload")
	flags.BoolVar(&h.kube, "kube", false, "read the cluster too, with kubectl")
	flags.StringVar(&h.kubeconfig, "kubeconfig", "", "kubectl's configuration `file` (implies --kube)")
	flags.StringVar(&h.kubeContext, "context", "", "kubectl's `context` (implies --kube)")
	flags.StringVar(&h.kubeHost, "kube-host", "", "run kubectl on this `host` (implies --kube)")
}

func (h *hostFlags) wantsCluster() bool {
	return h.kube || h.hosts.Nodes || h.kubeconfig+h.kubeContext+h.kubeHost != ""
}

// nodesFlag is a switch that may carry a selector. As a "bool", its help does not suggest that a word can follow it.
type nodesFlag struct{ hosts *fleet.Inventory }

func (f nodesFlag) Set(text string) error {
	if f.hosts.Nodes, f.hosts.Selector = text != "false", ""; text != "true" && text != "false" {
		f.hosts.Selector = text
	}
	return nil
}

func (f nodesFlag) String() string { return strconv.FormatBool(f.hosts.Nodes) }
func (nodesFlag) Type() string     { return "bool" }
func (nodesFlag) IsBoolFlag() bool { return true }

// fill completes the options, and returns the context that the second Ctrl-C ends.
func (h *hostFlags) fill(cmd *cobra.Command, options *fleet.Options) (ctx context.Context, err error) {
	hosts := &h.hosts
	if hosts.Targets, err = remote.ParseTargets(h.entries); err != nil {
		return nil, fmt.Errorf("--hosts: %w", err)
	}
	if len(h.entries) > 0 && len(hosts.Targets) == 0 {
		return nil, errors.New("--hosts names no host")
	}
	if h.wantsCluster() {
		if hosts.Kubectl, err = remote.NewKubectl(h.kubeconfig, h.kubeContext, h.kubeHost, hosts.Targets); err != nil {
			return nil, fmt.Errorf("--kube-host: %w", err)
		}
	}
	options.Inventory, options.Console = hosts, &console.Console{Out: cmd.ErrOrStderr()}
	if isTerminal(cmd.ErrOrStderr()) {
		options.Console.Width, _, _ = term.GetSize(int(os.Stderr.Fd()))
	}
	options.Stop, ctx = console.Interrupts(cmd.Context(), options.Console)
	return ctx, nil
}

// collectState reads the hosts' state into a temporary folder.
func (h *hostFlags) collectState(cmd *cobra.Command) (dir string, cleanUp func(), err error) {
	var options fleet.Options
	ctx, err := h.fill(cmd, &options)
	if err != nil {
		return "", nil, err
	}
	if options.Dir, cleanUp, err = janitor.TempDir(""); err != nil {
		return "", nil, err
	}
	if err := trace.CollectState(ctx, &options); err != nil {
		cleanUp()
		return "", nil, err
	}
	return options.Dir, cleanUp, nil
}

// newAgentCommand lets synpath stand in for the agent: on this machine, and on hosts that it has no agent for.
func newAgentCommand() *cobra.Command {
	return &cobra.Command{
		Use: remote.AgentCommand, Hidden: true, DisableFlagParsing: true,
		RunE: func(_ *cobra.Command, args []string) error { return finish(agent.Main(args), nil) },
	}
}
