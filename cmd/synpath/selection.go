package main

import (
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"synpath/capture"
	"synpath/capture/cluster"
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
	flags.Var(listFlag[netip.Prefix]{&ranges.Pod, parseCIDR}, "pod-cidr", "the pods' `range`"+effect)
	flags.Var(listFlag[netip.Prefix]{&ranges.Service, parseCIDR}, "service-cidr", "the Services' `range`"+effect)
	flags.Var(listFlag[netip.Prefix]{&ranges.LB, parseAddresses}, "lb-cidr", "the load balancers' `range`"+effect)
}

func registerSelection(cmd *cobra.Command, selection *correlate.Options) {
	flags := cmd.Flags()
	flags.Var(listFlag[netip.Prefix]{&selection.Addrs, parseAddresses}, "address",
		"only flows with a hop from or to this `address` or range (repeatable)")
	flags.Var(listFlag[uint16]{&selection.Ports, parsePort}, "port", "only flows with a hop from or to this `port` (repeatable)")
	flags.BoolVar(&selection.FailedOnly, "failed", false, "only flows that failed")
}

func registerPorts(cmd *cobra.Command, udp, vxlan *[]uint16) {
	flags := cmd.Flags()
	flags.Var(listFlag[uint16]{udp, parsePort}, "udp-port", "follow plain UDP to this `port` too (repeatable)")
	flags.Var(listFlag[uint16]{vxlan, parsePort}, "vxlan-port",
		"read this UDP `port` as VXLAN, besides 4789, 8472 and 6784 (repeatable)")
}

// listFlag collects values from a flag that is repeated, or that lists them with commas.
type listFlag[T any] struct {
	values *[]T
	parse  func(string) ([]T, error)
}

func (f listFlag[T]) Set(text string) error {
	for item := range strings.SplitSeq(text, ",") {
		values, err := f.parse(strings.TrimSpace(item))
		if err != nil {
			return err
		}
		*f.values = append(*f.values, values...)
	}
	return nil
}

func (f listFlag[T]) String() string { return strings.Trim(fmt.Sprint(*f.values), "[]") }
func (f listFlag[T]) Type() string   { return "list" }

// parseCIDR refuses a bare address: a range of one would select nothing, with no sign of why.
func parseCIDR(text string) ([]netip.Prefix, error) {
	prefix, err := netip.ParsePrefix(text)
	if err != nil {
		return nil, errors.New("want a range with its length, such as 10.244.0.0/16")
	}
	return []netip.Prefix{prefix.Masked()}, nil
}

func parseAddresses(text string) ([]netip.Prefix, error) {
	if addr, err := netip.ParseAddr(text); err == nil {
		addr = addr.Unmap()
		return []netip.Prefix{netip.PrefixFrom(addr, addr.BitLen())}, nil
	}
	addresses, ok := cluster.ParseRange(text)
	if !ok {
		return nil, errors.New("want an address, or a range such as 10.0.0.0/24 or 10.0.0.10-10.0.0.20")
	}
	return addresses.Prefixes(), nil
}

func parsePort(text string) ([]uint16, error) {
	port, err := strconv.ParseUint(text, 10, 16)
	if err != nil || port == 0 {
		return nil, errors.New("want a port from 1 to 65535")
	}
	return []uint16{uint16(port)}, nil
}
