package trace_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"synpath/internal/lab"
)

var measure = flag.Bool("measure", false, "time live captures beside ssh and tcpdump, and print the figures")

func skipUnlessMeasuring(t *testing.T) {
	if !*measure {
		t.Skip("run with: go test ./trace -run Measure -measure -v -parallel 1")
	}
}

func timed(do func()) time.Duration {
	began := time.Now()
	do()
	return time.Since(began).Round(time.Millisecond)
}

func median(times []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(times))[len(times)/2]
}

func TestMeasureStartUp(t *testing.T) {
	skipUnlessMeasuring(t)
	for _, count := range []int{4, 100} {
		t.Run(strconv.Itoa(count), func(t *testing.T) {
			l := lab.New(t, "curl")
			l.InstallSynpath()
			admin, lan := l.Workstation("admin"), l.Switch("lan")
			lan.Plug(admin, "eth0", "10.0.0.254/24")
			hosts, names := make([]*lab.Host, count), make([]string, count)
			for i := range hosts {
				names[i] = fmt.Sprint("host", i)
				hosts[i] = l.Host(names[i])
				lan.Plug(hosts[i], "eth0", fmt.Sprintf("10.0.0.%d/24", i+1))
				hosts[i].Sh("iptables -t nat -A POSTROUTING -s 10.244.0.0/16 -j MASQUERADE")
			}
			hosts[1].ServeWeb(80)
			admin.SSH(hosts...)
			admin.Sh("sed -i /KexAlgorithms/d /etc/ssh/ssh_config") // as users have it

			var logins, ready, traces []time.Duration
			for range 3 {
				logins = append(logins, timed(func() {
					admin.Shf("for host in %s; do ssh -n $host sudo true & done; wait",
						strings.Join(names, " "))
				}))
				var capture *lab.Process
				ready = append(ready, timed(func() {
					capture = admin.Start("synpath", "capture", "--hosts", strings.Join(names, ","), "-w", t.TempDir())
					capture.Await("capturing on")
				}))
				capture.Signal(os.Interrupt)
				if result := capture.Wait(); result.Status != 0 || strings.Contains(result.Stderr, "note:") {
					t.Fatal(result)
				}
				traces = append(traces, timed(func() {
					admin.Shf("synpath trace --hosts %s --from host0 curl -s http://10.0.0.2", strings.Join(names, ","))
				}))
			}
			login := median(logins)
			t.Logf("%d hosts: ssh sudo true %v; capture ready %v (%.1fx); whole trace %v (%.1fx)",
				count, login, median(ready), float64(median(ready))/float64(login),
				median(traces), float64(median(traces))/float64(login))
		})
	}
}

// usage returns the CPU time and the peak memory of the host's process of that name.
func usage(h *lab.Host, name string) (cpu time.Duration, peak string) {
	const script = `for dir in /proc/[0-9]*; do [ "$(cat $dir/comm 2>/dev/null)" != %s ] || { grep VmHWM $dir/status; ` +
		`cat $dir/task/*/schedstat; }; done`
	lines := strings.Split(strings.TrimSpace(h.Shf(script, name)), "\n")
	for _, line := range lines[1:] {
		nanoseconds, _ := strconv.ParseInt(strings.Fields(line)[0], 10, 64)
		cpu += time.Duration(nanoseconds)
	}
	return cpu, strings.Join(strings.Fields(lines[0])[1:], " ")
}

// The agent and tcpdump watch the same SYNs at the same time, on a router that tracks them.
func TestMeasureBesideTcpdump(t *testing.T) {
	skipUnlessMeasuring(t)
	const syns = 1_000_000
	s := newSite(t, "tcpdump")
	s.router.Sh("iptables -A FORWARD -m conntrack --ctstate ESTABLISHED -j ACCEPT")
	tcpdump := s.router.Start("tcpdump", "-i", "any", "-p", "-Z", "root", "-s", "512", "-w", "/tmp/flood.pcap",
		"arp or icmp or udp port 53 or tcp[13] & 6 != 0")
	capture := s.admin.Start("synpath", "capture", "--hosts", "router", "--duration", "0", "-w", s.saved)
	capture.Await("capturing on")
	tcpdump.Await("listening on")
	agentAtStart, _ := usage(s.router, "synpath-agent")
	tcpdumpAtStart, _ := usage(s.router, "tcpdump")
	took := timed(func() { s.flood(syns) })
	time.Sleep(1500 * time.Millisecond) // tcpdump's buffer waits for a second

	agentCPU, agentPeak := usage(s.router, "synpath-agent")
	tcpdumpCPU, tcpdumpPeak := usage(s.router, "tcpdump")
	tcpdump.Signal(syscall.SIGTERM)
	s.stop(capture)
	const count = "tcpdump --count -r - <%s 'tcp[13] = 2 and dst port 99' 2>/dev/null"
	t.Logf("%d SYNs in %v, each seen twice", syns, took)
	t.Logf("agent:   %s saved, %v of CPU and %v to start, %s at most",
		strings.TrimSpace(s.admin.Shf(count, filepath.Join(s.saved, "router/any.pcapng"))),
		agentCPU-agentAtStart, agentAtStart, agentPeak)
	t.Logf("tcpdump: %s saved, %v of CPU and %v to start, %s at most; %s",
		strings.TrimSpace(s.router.Shf(count, "/tmp/flood.pcap")),
		tcpdumpCPU-tcpdumpAtStart, tcpdumpAtStart, tcpdumpPeak,
		regexp.MustCompile(`\d+ packets dropped`).FindString(tcpdump.Wait().Stderr))
}

func TestMeasureProbeIntoADrop(t *testing.T) {
	skipUnlessMeasuring(t)
	s := newSite(t)
	s.admin.Sh("sed -i /KexAlgorithms/d /etc/ssh/ssh_config") // as users have it
	s.router.Sh("iptables -A FORWARD -j DROP")
	var logins, traces []time.Duration
	for range 5 {
		logins = append(logins, timed(func() {
			s.admin.Sh("for host in client router server; do ssh -n $host sudo true & done; wait")
		}))
		traces = append(traces, timed(func() {
			s.ended(s.admin.Run("synpath", "trace", "--hosts", allHosts, "--from", "client", "10.0.2.2:80"), 1, "firewall-drop")
		}))
	}
	t.Logf("ssh sudo true %v; whole trace %v; goal %v", median(logins), median(traces), time.Second+3*median(logins))
}
