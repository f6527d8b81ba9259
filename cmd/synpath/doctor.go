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
	)
	cmd := &cobra.Command{
		Use:   "doctor [[HOST=]PATH...]",
		Short: "Find faults in the configuration, with no traffic",
		Long: `Check the address ranges, and walk made-up packets through each node's rules and routes:
pod to pod, pod to API server, DNS, the overlay and the kubelet.

It reads live hosts (--hosts, --nodes), the cluster alone (--kube), a saved folder, or only
the ranges that you give. With none of these, it reads this machine.`,
		Example: `  synpath doctor --nodes --hosts kvm-host
  synpath doctor saved/
  synpath doctor --pod-cidr 10.100.0.0/16 --service-cidr 10.96.0.0/12`,
		RunE: func(cmd *cobra.Command, inputs []string) error {
			if err := cmp.Or(output.check(), checkNotHosts(inputs)); err != nil {
				return err
			}
			if format := report.Format(output.format); format == report.Pcapng || format == report.JSONL {
				return errors.New("doctor has no flows to write: use -o text, json, markdown or html")
			}
			live := len(hosts.entries) > 0 || hosts.wantsCluster()
			if live && len(inputs) > 0 {
				return errors.New("doctor reads either a saved folder or live hosts and their cluster, not both")
			}
			if live || len(inputs)+len(ranges.Pod)+len(ranges.Service)+len(ranges.LB) == 0 {
				dir, cleanUp, err := hosts.collectState(cmd)
				if err != nil {
					return err
				}
				defer cleanUp()
				inputs = []string{dir}
			}
			analysis, err := trace.Doctor(cmd.Context(), inputs, ranges)
			if err != nil {
				return err
			}
			return finish(output.write(cmd, analysis))
		},
	}
	hosts.register(cmd.Flags())
	registerRanges(cmd, &ranges)
	output.register(cmd)
	return cmd
}
