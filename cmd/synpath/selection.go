package main

import (
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"synpath/capture"
	"synpath/correlate"
)

// rangeEffects says what each command does with a range.
var rangeEffects = map[string]string{
	"analyze": "only flows aimed at a given range are reported",
	"capture": "only packets from or to a given range or a host are kept",
	"trace":   "it labels addresses, and selects nothing",
	"doctor":  "it is checked for overlaps",
}

func registerRanges(cmd *cobra.Command, ranges *capture.Ranges) {
	flags, effect := cmd.Flags(), " (repeatable); "+rangeEffects[cmd.Name()]
	flags.Var(prefixList(&ranges.Pod), "pod-cidr", "the pods' `range`"+effect)
	flags.Var(prefixList(&ranges.Service), "service-cidr", "the Services' `range`"+effect)
	flags.Var(prefixList(&ranges.LB), "lb-cidr", "the load balancers' `range`"+effect)
}

func registerSelection(cmd *cobra.Command, selection *correlate.Options) {
	flags := cmd.Flags()
	flags.Var(prefixList(&selection.Addrs), "address", "only flows with a hop from or to this `address` or range (repeatable)")
	flags.Var(portList(&selection.Ports), "port", "only flows with a hop from or to this `port` (repeatable)")
	flags.BoolVar(&selection.FailedOnly, "failed", false, "only flows that failed")
}

func registerPorts(cmd *cobra.Command, udp, vxlan *[]uint16) {
	flags := cmd.Flags()
	flags.Var(portList(udp), "udp-port", "follow plain UDP to this `port` too (repeatable)")
	flags.Var(portList(vxlan), "vxlan-port", "read this UDP `port` as VXLAN, besides 4789, 8472 and 6784 (repeatable)")
}

// listFlag collects values from a flag that is repeated, or that lists them with commas.
type listFlag[T any] struct {
	values *[]T
	parse  func(string) (T, error)
}

func (f listFlag[T]) Set(text string) error {
	for item := range strings.SplitSeq(text, ",") {
		value, err := f.parse(strings.TrimSpace(item))
		if err != nil {
			return err
		}
		*f.values = append(*f.values, value)
	}
	return nil
}

func (f listFlag[T]) String() string { return strings.Trim(fmt.Sprint(*f.values), "[]") }
func (f listFlag[T]) Type() string   { return "list" }

func prefixList(values *[]netip.Prefix) listFlag[netip.Prefix] {
	return listFlag[netip.Prefix]{values, func(text string) (netip.Prefix, error) {
		if addr, err := netip.ParseAddr(text); err == nil {
			return addr.Prefix(addr.BitLen())
		}
		prefix, err := netip.ParsePrefix(text)
		if err != nil {
			return prefix, errors.New("want an address, or a range such as 10.244.0.0/16")
		}
		return prefix.Masked(), nil
	}}
}

func portList(values *[]uint16) listFlag[uint16] {
	return listFlag[uint16]{values, func(text string) (uint16, error) {
		port, err := strconv.ParseUint(text, 10, 16)
		if err != nil || port == 0 {
			return 0, errors.New("want a port from 1 to 65535")
		}
		return uint16(port), nil
	}}
}
