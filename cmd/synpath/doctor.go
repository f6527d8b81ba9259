package main

import (
	"cmp"
	"errors"

	"github.com/spf13/cobra"

	"synpath/capture"
	"synpath/report"
	"synpath/trace"
)

func newDoctorCommand() *cobra.Command {
	var (
		hosts  hostFlags
		ranges capture.Ranges
		output outputFlags
		asked  questionFlags
	)
	cmd := &cobra.Command{
		Use:   "doctor [[HOST=]PATH...]",
		Short: "Find faults in the configuration, with no traffic",
		Long: `Take sample packets through each host's rules and routes, for the traffic that it is set up to
carry: guests, containers, published ports, VPN peers, and a cluster's pods and Services. Compare
the hosts' addresses, MACs and ranges. With --to, predict that one connection, step by step.

It reads live hosts (--hosts, --nodes), the cluster alone (--kube), a saved folder, or only
the ranges that you give. With none of these, it reads this machine.`,
		Example: `  synpath doctor --nodes --hosts kvm-host
  synpath doctor --hosts nas,router --from nas --container web --to 192.168.1.20:5432
  synpath doctor saved/
  synpath doctor --pod-cidr 10.100.0.0/16 --service-cidr 10.96.0.0/12`,
		RunE: func(cmd *cobra.Command, inputs []string) error {
			if err := cmp.Or(output.check(), checkNotHosts(inputs)); err != nil {
				return err
			}
			if format := report.Format(output.format); format == report.Pcapng || format == report.JSONL {
				return errors.New("doctor has no flows to write: use -o text, json, markdown or html")
			}
			question, err := asked.parse()
			if err != nil {
				return err
			}
			if question != nil && question.Pod != "" && len(inputs) == 0 && !hosts.wantsCluster() {
				return errors.New("--pod needs the cluster: add --nodes, or --kube with --hosts")
			}
			live := len(hosts.entries) > 0 || hosts.wantsCluster()
			if live && len(inputs) > 0 {
				return errors.New("doctor reads either a saved folder or live hosts and their cluster, not both")
			}
			onlyRanges := question == nil && len(ranges.Pod)+len(ranges.Service)+len(ranges.LB) > 0
			if live || len(inputs) == 0 && !onlyRanges {
				dir, cleanUp, err := hosts.collectState(cmd, question)
				if err != nil {
					return err
				}
				defer cleanUp()
				inputs = []string{dir}
			}
			analysis, err := trace.Doctor(cmd.Context(), inputs, ranges, question)
			if err != nil {
				return err
			}
			return finish(output.write(cmd, analysis))
		},
	}
	hosts.register(cmd.Flags())
	registerRanges(cmd, &ranges)
	asked.register(cmd)
	output.register(cmd)
	return cmd
}

// questionFlags name one connection for doctor to predict.
type questionFlags struct {
	trace.Question
	to string
}

func (q *questionFlags) register(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&q.to, "to", "",
		"predict one connection to this `address:port`; add /udp for UDP, or leave the port out for a ping")
	flags.StringVar(&q.Host, "from", "", "the connection starts on this `host`")
	flags.StringVar(&q.Place.Netns, "netns", "", "it starts in this network namespace: a `name` of ip netns, or a path")
	flags.StringVar(&q.Place.Container, "container", "", "it starts in the container with this `name`")
	flags.StringVar(&q.Pod, "pod", "", "it starts in this `pod`: [NS/]NAME, or [NS/]KIND/NAME such as deploy/web")
	cmd.MarkFlagsMutuallyExclusive("netns", "container", "pod")
}

// parse returns nil if no connection was named.
func (q *questionFlags) parse() (*trace.Question, error) {
	q.Namespace = cmp.Or(q.Place.Netns, q.Place.Container)
	switch {
	case q.to != "":
		return &q.Question, q.ParseTarget(q.to)
	case q.Host+q.Namespace+q.Pod != "":
		return nil, errors.New("--from, --netns, --container and --pod need --to ADDRESS:PORT")
	}
	return nil, nil
}
