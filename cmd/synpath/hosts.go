package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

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

	viaPods bool
	pods    remote.Pods
	// findsNodes means that the command picks the nodes that it needs, so --via-pods does not take them all.
	findsNodes bool
	// discover makes the hosts that a file lists candidates only.
	discover bool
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
	flags.StringVarP(&h.hosts.Namespace, "namespace", "n", "",
		"the Kubernetes `namespace` of --pod, and of the pods of --via-pods")
	flags.BoolVar(&h.viaPods, "via-pods", false, "reach nodes without ssh, by creating a short-lived privileged pod on each")
	flags.StringVar(&h.pods.Image, "image", "", "the `image` of those pods; any with a shell will do (default: a pinned busybox)")
	flags.StringVar(&h.pods.Namespace, "agent-namespace", "", "create those pods in this `namespace`")
}

func (h *hostFlags) wantsCluster() bool {
	return h.kube || h.viaPods || h.hosts.Nodes || h.kubeconfig+h.kubeContext+h.kubeHost != ""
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
	if h.discover {
		named := slices.DeleteFunc(strings.Split(strings.Join(h.entries, ","), ","), remote.IsHostsFile)
		hosts.Candidates = hosts.Targets
		hosts.Targets, _ = remote.ParseTargets(named) // they were checked above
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
	if err := h.fillPods(cmd, options.Console); err != nil {
		return nil, err
	}
	options.Stop, ctx = console.Interrupts(cmd.Context(), options.Console)
	return ctx, nil
}

// Pods end by themselves long before these limits, which are for a node that has lost contact with synpath and the cluster.
const (
	podLifetime = time.Hour
	// openEndedPodLifetime is for a capture that runs until Ctrl-C or a failure.
	openEndedPodLifetime = 7 * 24 * time.Hour
)

func (h *hostFlags) fillPods(cmd *cobra.Command, out *console.Console) error {
	if !h.viaPods {
		if h.pods.Image+h.pods.Namespace != "" {
			return errors.New("--image and --agent-namespace are for --via-pods, which was not given")
		}
		return nil
	}
	pods := &h.pods
	pods.Kubectl, pods.Printf, pods.Lifetime = h.hosts.Kubectl, out.Printf, podLifetime
	pods.Image, pods.Namespace = cmp.Or(pods.Image, remote.DefaultImage), cmp.Or(pods.Namespace, h.hosts.Namespace)
	if duration, err := cmd.Flags().GetDuration("duration"); err == nil {
		pods.Lifetime += duration
		if untilFailure, _ := cmd.Flags().GetBool("until-failure"); duration == 0 || untilFailure {
			pods.Lifetime += openEndedPodLifetime
		}
	}
	h.hosts.Dialer.Pods = pods
	namesNodes := slices.ContainsFunc(h.hosts.Targets, func(target remote.Target) bool { return target.InPod })
	h.hosts.Nodes = h.hosts.Nodes || !h.findsNodes && !namesNodes
	return nil
}

// collectState reads the hosts' state into a temporary folder.
func (h *hostFlags) collectState(cmd *cobra.Command, question *trace.Question) (dir string, cleanUp func(), err error) {
	var options fleet.Options
	ctx, err := h.fill(cmd, &options)
	if err != nil {
		return "", nil, err
	}
	if options.Dir, cleanUp, err = janitor.TempDir(""); err != nil {
		return "", nil, err
	}
	if err := trace.CollectState(ctx, &options, question); err != nil {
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
