package report_test

import (
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"synpath/correlate"
	"synpath/internal/lab"
	"synpath/report"
)

// hopsOf lists each flow's outcome and hops. Without addresses and names, it lists what redaction must not change.
func hopsOf(t *testing.T, a *report.Analysis, named bool) (flows []string) {
	t.Helper()
	err := a.Result.EachFlow(func(flow *correlate.Flow, _ *correlate.Path) error {
		text := fmt.Sprintln(flow.Proto, flow.ID, flow.Outcome, flow.Attempts)
		for _, hop := range slices.Concat(flow.Hops, flow.ReplyHops) {
			text += fmt.Sprintln(hop.Dir, hop.Src.Port, hop.Dst.Port, hop.TTL, hop.MSS, hop.Tunnel.Kind, hop.Seen,
				hop.BadChecksums)
			if named {
				text += fmt.Sprintln(hop.Host.Name, hop.Iface, hop.Src, hop.Dst, hop.Tunnel)
			}
		}
		flows = append(flows, text)
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	slices.Sort(flows)
	return flows
}

func TestPcapngGivesTheSameHopsAgain(t *testing.T) {
	eachRecording(t, func(t *testing.T, folder string) {
		a := analyze(t, folder)
		for _, redact := range []bool{false, true} {
			out, _ := draw(t, a, report.Options{Format: report.Pcapng, Redact: redact})
			again := analyze(t, save(t, "flows.pcapng", out))
			if diff := cmp.Diff(hopsOf(t, a, !redact), hopsOf(t, again, !redact)); diff != "" {
				t.Errorf("redact %t:\n%s", redact, diff)
			}
			if len(again.Evidence.Hosts) != len(a.Evidence.Hosts) {
				t.Errorf("redact %t: %d hosts became %d", redact, len(a.Evidence.Hosts), len(again.Evidence.Hosts))
			}
		}
	})
}

func run(t *testing.T, name string, args ...string) string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), name, args...).Output()
	if err != nil {
		t.Fatalf("%s %q: %v", name, args, err)
	}
	return string(out)
}

func TestTsharkReadsCorrectedTimesCommentsAndNames(t *testing.T) {
	lab.RequireTools(t, "tshark", "editcap")
	folder := t.TempDir()
	run(t, "cp", "-r", recordings+"/virbr0-snat/.", folder)
	run(t, "editcap", "-t", "-4000", recordings+"/virbr0-snat/node-2/any.pcap", folder+"/node-2/any.pcap")
	file := save(t, "flows.pcapng", drawAs(t, analyze(t, folder), report.Pcapng))
	out := run(t, "tshark", "-r", file, "-N", "n", "-T", "fields",
		"-e", "frame.time_relative", "-e", "frame.interface_name", "-e", "ip.dst_host", "-e", "frame.comment")
	var interfaces []string
	last := 0.0
	for line := range strings.Lines(out) {
		fields := strings.Split(line, "\t")
		at, err := strconv.ParseFloat(fields[0], 64)
		if err != nil || at < last || at > 10 || !strings.HasPrefix(fields[3], "flow 1 ") {
			t.Fatalf("out of time, or without its flow: %s", line)
		}
		interfaces, last = append(interfaces, fields[1]), at
	}
	if want := []string{"master/eth0", "kvm-host/vnet0", "kvm-host/vnet2", "node-2/eth0"}; !slices.Equal(interfaces[:4], want) {
		t.Errorf("the first packets are on %q, want %q", interfaces[:4], want)
	}
	for _, want := range []string{"\tpod/default/nginx\t", "request hop 3 of 5; ✗ source → 192.168.122.1 (",
		"was 192.168.122.9)"} {
		if !strings.Contains(out, want) {
			t.Errorf("no %q in\n%s", want, out)
		}
	}
}

func TestTsharkFindsNoFaultInRedactedFrames(t *testing.T) {
	lab.RequireTools(t, "tshark")
	var sections string
	eachRecording(t, func(t *testing.T, folder string) {
		out, _ := draw(t, analyze(t, folder), report.Options{Format: report.Pcapng, Redact: true})
		sections += out
	})
	out := run(t, "tshark", "-r", save(t, "flows.pcapng", sections), "-d", "udp.port==8472,vxlan", "-d", "udp.port==6784,vxlan",
		"-o", "ip.check_checksum:TRUE", "-o", "tcp.check_checksum:TRUE", "-o", "udp.check_checksum:TRUE",
		"-T", "fields", "-e", "frame.protocols", "-e", "_ws.expert.message")
	for _, want := range []string{":vxlan:eth:ethertype:ip:tcp", ":udp:dns", ":icmp:ip:", ":ipv6:tcp"} {
		if !strings.Contains(out, want) {
			t.Errorf("no frame is %s", want)
		}
	}
	for line := range strings.Lines(out) {
		if lower := strings.ToLower(line); strings.Contains(lower, "malformed") || strings.Contains(lower, "bad ") {
			t.Fatal(line)
		}
	}
}
