package scenarios

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"synpath/internal/lab"
)

// A planStep is an entry of `plan` in `-o json`.
type planStep struct {
	Host, Text, Command, Undo string
	Lasting                   bool
}

// followPlan runs a report's plan as its reader would, and checks all that a plan promises: the probe works, what
// worked before still works, what was closed on purpose stays closed, and the undo restores every setting.
// whileCured, if it is not nil, runs before the undo.
func (n *network) followPlan(s scenario, r report, whileCured func()) {
	n.t.Helper()
	settings, worked := n.settings(), n.connections(nil, time.Second)
	for _, step := range r.Plan {
		n.t.Logf("on %s: %s", step.Host, step.Command)
		n.hostOf(step).Sh(step.Command)
	}
	if result := n.try(s.probe); result.Status != 0 {
		n.t.Fatalf("the plan does not cure it: %v\n%v", result, r)
	}
	if works := n.connections(worked, 10*time.Second); len(works) != len(worked) {
		n.t.Errorf("the plan broke something: before %v, after %v", worked, works)
	}
	for _, p := range s.closed {
		if n.run(p).Status == 0 {
			n.t.Errorf("the plan opened %+v", p)
		}
	}
	for _, p := range s.alsoCured {
		if result := n.try(p); result.Status != 0 {
			n.t.Errorf("the plan is too narrow for %+v: %v", p, result)
		}
	}
	if whileCured != nil {
		whileCured()
	}
	for _, step := range slices.Backward(r.Plan) {
		if step.Undo == "" {
			return // State that the kernel learns again, such as a conntrack entry, has no undo.
		}
		n.hostOf(step).Sh(step.Undo)
	}
	if after := n.settings(); !slices.Equal(after, settings) {
		lacks := func(lines, others []string) []string {
			return slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return slices.Contains(others, line) })
		}
		n.t.Errorf("the undo left %q, and lost %q", lacks(after, settings), lacks(settings, after))
	}
}

func (n *network) hostOf(step planStep) *lab.Host {
	if step.Host == "" {
		return n.workstation
	}
	return n.hosts[step.Host]
}

func (n *network) run(p probe) lab.Result {
	argv := p.argv()
	if p.pod != "" {
		argv = append([]string{"ip", "netns", "exec", p.pod}, argv...)
	}
	return n.hosts[p.host].Run(argv...)
}

// try runs a probe that should work. A second try covers a neighbour entry that failed while the fault lasted.
func (n *network) try(p probe) lab.Result {
	if result := n.run(p); result.Status == 0 {
		return result
	}
	return n.run(p)
}

// listSettings prints what a plan may change. It leaves out counters, and tables and chains that are empty.
const listSettings = `exec 2>/dev/null; set +e
	{ iptables-legacy-save; ip6tables-legacy-save; iptables-nft-save; ip6tables-nft-save; } |
		sed -n 's/ \[.*\]$//; /^-A\| DROP$/p'
	nft --stateless list ruleset | grep -Ev '^\s*(table|chain|type .*policy accept|}|$)'
	ip route show table all | grep -Ev '^(local|broadcast|anycast|multicast|fe80)'; ip rule; ip -6 rule
	ip -o link | cut -d' ' -f2,5; bridge -d link | grep -Eo '(hairpin|isolated) \w+'
	cd /proc/sys/net; grep . ipv4/ip_forward ipv6/conf/all/forwarding bridge/bridge-nf-call-ip* \
		ipv4/conf/*/{rp_filter,accept_local,route_localnet}; true`

func (n *network) settings() (lines []string) {
	for _, h := range n.captured {
		for line := range strings.Lines(h.Sh(listSettings)) {
			lines = append(lines, h.Name+": "+strings.TrimSpace(line))
		}
	}
	slices.Sort(lines)
	return lines
}

// A connection is one from a host to an address and port.
type connection struct{ from, to string }

// connections returns those of the given connections that work. For nil, it tries ssh and HTTP between all the hosts.
func (n *network) connections(tries []connection, timeout time.Duration) []connection {
	if tries == nil {
		tries = n.everyConnection()
	}
	works := make([]bool, len(tries))
	var dials sync.WaitGroup
	for i, c := range tries {
		dials.Go(func() {
			n.hostOf(planStep{Host: c.from}).Do(func() error {
				conn, err := net.DialTimeout("tcp", c.to, timeout)
				if works[i] = err == nil; works[i] {
					_ = conn.Close()
				}
				return nil
			})
		})
	}
	dials.Wait()
	working := []connection{}
	for i, c := range tries {
		if works[i] {
			working = append(working, c)
		}
	}
	return working
}

func (n *network) everyConnection() (all []connection) {
	for _, to := range n.captured {
		all = append(all, connection{"", to.IP + ":22"})
		for addr := range strings.FieldsSeq(to.Sh(`ip -o addr show scope global | awk '$2 != "mgmt0" { print $4 }' | cut ` +
			`-d/ -f1`)) {
			for _, from := range n.captured {
				for _, port := range []int{22, 80} {
					all = append(all, connection{from.Name, net.JoinHostPort(addr, fmt.Sprint(port))})
				}
			}
		}
	}
	return all
}
