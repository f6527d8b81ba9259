package paste

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

// attempts prints two attempts of one SYN, from a time of day such as "10:00:0%d.000100".
func attempts(margin, clock string) (text string) {
	for i := range 2 {
		text += margin + fmt.Sprintf(clock+" IP 10.0.0.1.4000 > 10.0.0.2.80: Flags [S], seq 5000, win 64240, options [TS "+
			"val 900%d ecr 0], length 0\n", i, i)
	}
	return text
}

func TestPartsThatShowOnePacketTwiceAreTwoHosts(t *testing.T) {
	const clock, closeClock, farClock = "10:00:0%d.000100", "10:00:0%d.000300", "09:58:0%d.000100"
	here, near, far := attempts("", clock), attempts("", closeClock), attempts("", farClock)
	ping := func(at string) string {
		return at + ".000100 IP 10.0.0.1 > 10.0.0.2: ICMP echo request, id 7, seq 1, length 64\n"
	}
	for _, test := range []struct {
		text     string
		nameless bool
		want     string
	}{
		{"Client:\n" + here + "Server side:\n" + near, false, "Client Server"},
		{"==> a.txt <==\n" + here + "### b (10.0.0.2)\n" + far + "[c]\n" + attempts("", "11:00:0%d.000100"), false, "a b c"},
		{"root@a:~# tcpdump\n" + here + "and the other end shows\n" + far, false, "a paste-2"},
		{"$ tcpdump -i eth0\n" + here + "$ tcpdump -i eth0\n" + near, false, "paste paste-2"},
		{attempts("a: ", clock) + attempts("b: ", closeClock) + attempts("a: ", "10:00:1%d.000100"), false, "a b a"},
		{"Client:\n" + ping("10:00:00") + "node-2:\n" + ping("10:02:00"), false, "Client node-2"},
		{ping("10:02:00") + ping("10:00:00"), false, "paste paste-2"},
		{"node1:\n" + here + "node2:\n" + ping("10:02:00") + "node1:\n" + ping("10:09:00"), false, "node1 node2 node1"},
		{here + near, true, "paste paste-2"},

		{here + near, false, "paste"},
		{"Client:\n" + here + "Again:\n" + here, true, "paste"},
		{"$ tcpdump -i eth0\n" + here + "$ tcpdump -i cni0\n" + near, true, "paste"},
		{"eth0:\n" + here + "cni0:\n" + near, true, "paste"},
		{"root@a:~# tcpdump\n" + here + "root@a:~# tcpdump\n" + near, true, "a"},
		{"Client:\n" + ping("10:00:00") + "Server:\n" + strings.ReplaceAll(ping("10:00:01"), "request", "reply"), true, "paste"},
		{"Broken:\n" + ping("10:00:00") + "Fixed:\n" + ping("10:02:00"), true, "paste"},
		{"Broken:\n" + here + "Fixed:\n" + strings.ReplaceAll(far, "5000", "6000"), true, "paste"},
	} {
		var got []string
		summary, err := Read(strings.NewReader(test.text), Options{Host: "paste", PreferPrompt: test.nameless},
			func(s *Sighting) error {
				got = append(got, s.Run.HostName)
				return nil
			})
		if hosts := strings.Join(slices.Compact(got), " "); err != nil || hosts != test.want {
			t.Errorf("got hosts %q, %v; want %q, from\n%s", hosts, err, test.want, test.text)
		}
		if told := len(summary.Remarks) > 0; told != strings.Contains(test.want, "paste-2") {
			t.Errorf("remarks %q, from\n%s", summary.Remarks, test.text)
		}
	}
}

func TestLinesThatNameTheirInterfaceAreOfAllInterfaces(t *testing.T) {
	if _, summary := readAll(t, attempts("", "10:00:0%d.000100 eth0  In ")); summary.Runs[0].Source.Iface != "any" {
		t.Errorf("the run is on %q", summary.Runs[0].Source.Iface)
	}
}

func TestLabelsDoNotPartAHostsOwnFile(t *testing.T) {
	text := "pod:\n" + attempts("", "10:00:0%d.000100") + "node:\n" + attempts("", "10:00:0%d.000130")
	summary, err := Read(strings.NewReader(text), Options{Host: "worker-1"}, func(*Sighting) error { return nil })
	if err != nil || len(summary.Runs) != 1 || summary.Runs[0].HostName != "worker-1" {
		t.Errorf("got %+v, %v", summary.Runs, err)
	}
}
