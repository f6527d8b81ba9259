package main

import "synpath/internal/load"

// The peers do far less than synpath: they only pick out each file's SYNs. $1 is the file.
const (
	filterSYNs = `tcpdump -Z root -nr "$1" -w /dev/null 'tcp[13]&2!=0'`
	printSYNs  = `tcpdump -Z root -nnSr "$1" 'tcp[13]&2!=0'`
	filterIPv6 = `tcpdump -Z root -nr "$1" -w /dev/null 'ip6[53]&2!=0'`
	filterBoth = `tcpdump -Z root -nr "$1" -w /dev/null 'tcp[13]&2!=0 or udp[63]&2!=0'`
	filterPipe = ` -dc "$1" | tcpdump -Z root -nr - -w /dev/null 'tcp[13]&2!=0'`
	tsharkSYNs = `tshark -nr "$1" -Y tcp.flags.syn==1 -T fields -e ip.src -e ip.dst -e tcp.seq_raw`
)

// A workload is one row of the table.
type workload struct {
	name    string
	spec    load.Spec
	output  string // synpath's -o; text if empty
	tcpdump string
	// speedup and megabytes are the goals: how many times as fast as tcpdump, and peak memory. Rows that have goals are
	// timed beside tshark too.
	speedup, megabytes float64
}

func workloads() []workload {
	headers := load.Spec{Hosts: 3, Flows: 100_000, Segments: 45, Snap: 96}
	storm := load.Spec{Hosts: 3, Flows: 1_000_000}
	with := func(spec load.Spec, change func(*load.Spec)) load.Spec {
		change(&spec)
		return spec
	}
	return []workload{
		{name: "small", spec: load.Spec{Hosts: 3, Flows: 200, Segments: 45}, tcpdump: filterSYNs, speedup: 1, megabytes: 40},
		{name: "bulk", spec: load.Spec{Hosts: 3, Flows: 12_000, Segments: 90}, tcpdump: filterSYNs, speedup: 3, megabytes: 100},
		{name: "headers", spec: headers, tcpdump: filterSYNs, speedup: 2, megabytes: 150},
		{name: "storm", spec: storm, tcpdump: printSYNs, speedup: 10, megabytes: 400},
		{name: "wide", spec: load.Spec{Hosts: 200, Flows: 500_000}, tcpdump: printSYNs, speedup: 15, megabytes: 300},

		{name: "pcapng", spec: with(headers, func(s *load.Spec) { s.Format = load.Pcapng }), tcpdump: filterSYNs},
		{name: "cooked", spec: with(headers, func(s *load.Spec) { s.Cooked = true }), tcpdump: filterSYNs},
		{name: "vxlan", spec: with(headers, func(s *load.Spec) { s.VXLAN, s.Snap, s.Flows = true, 146, 50_000 }),
			tcpdump: filterBoth},
		{name: "ipv6", spec: with(headers, func(s *load.Spec) { s.IPv6, s.Snap = true, 116 }), tcpdump: filterIPv6},
		{name: "gzip", spec: with(headers, func(s *load.Spec) { s.Format = load.Gzip }), tcpdump: "gzip" + filterPipe},
		{name: "zstd", spec: with(headers, func(s *load.Spec) { s.Format = load.Zstd }), tcpdump: "zstd" + filterPipe},
		{name: "text", spec: with(headers, func(s *load.Spec) { s.Format, s.Flows = load.Text, 10_000 })},
		{name: "one-file", spec: with(headers, func(s *load.Spec) { s.Hosts = 1 }), tcpdump: filterSYNs},
		{name: "state", spec: with(storm, func(s *load.Spec) { s.Services = 10_000 })},

		{name: "to-json", spec: storm, output: "json"},
		{name: "to-jsonl", spec: storm, output: "jsonl", tcpdump: printSYNs},
		{name: "to-markdown", spec: storm, output: "markdown"},
		{name: "to-html", spec: storm, output: "html"},
		{name: "to-pcapng", spec: storm, output: "pcapng"},

		{name: "scan", spec: load.Spec{Hosts: 2, Flows: 1_000_000, Pattern: load.Scan}},
		{name: "routing-loop", spec: load.Spec{Hosts: 2, Flows: 4_000, Pattern: load.RoutingLoop}},
		{name: "bridge-loop", spec: load.Spec{Hosts: 2, Flows: 1_000_000, Pattern: load.BridgeLoop}},
		{name: "paths", spec: load.Spec{Hosts: 200, Flows: 1_000_000, Pattern: load.DistinctPaths}},
	}
}
