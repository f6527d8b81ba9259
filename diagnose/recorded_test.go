package diagnose

import (
	"archive/zip"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"synpath/capture"
	"synpath/capture/folder"
	"synpath/capture/host"
	"synpath/correlate"
	"synpath/diagnose/finding"
)

// A recording is a network of namespaces with known faults, captured with tcpdump beside each host's state. It lies in
// testdata/pcaps or in testdata/recordings.zip. Those named one-link were captured on a single interface of each host.
type recording struct {
	name string
	// withState and packetsAlone are the errors and warnings, as "code host", with "!" before a warning.
	withState, packetsAlone string
	// says are words that the findings with state must hold, in a summary, rule, evidence or fix.
	says []string
}

var recordings = []recording{
	// Healthy networks, each the look-alike of some fault.
	{name: "flannel-healthy"}, {name: "one-link-flannel-healthy"}, {name: "k8s-nft-healthy"}, {name: "virbr0-fixed"},
	{name: "nat66"}, {name: "haproxy-handoff"}, {name: "router-healthy"}, {name: "docker-healthy"}, {name: "overlay-healthy"},
	{name: "asymmetric-healthy"}, {name: "mtu-healthy"}, {name: "one-armed"}, {name: "routed-bridge"}, {name: "arp-flux"},
	{name: "quick-failover"}, {name: "abortive-closes"},

	{"virbr0-snat", "bridge-snat kvm-host, !rp-filter kvm-host", "bridge-snat kvm-host", []string{
		"LIBVIRT_PRT", "10.244.2.2 lies outside 192.168.122.0/24", "changes again, to 192.168.122.66, on node-2",
		"iptables -t nat -I POSTROUTING -s 192.168.122.0/24 -d 10.244.0.0/16 -j RETURN"}},
	{"one-link-virbr0-snat", "bridge-snat kvm-host, !rp-filter kvm-host", "bridge-snat", []string{"LIBVIRT_PRT"}},
	{"bridge-snat-nft", "!bridge-snat hv", "!bridge-snat hv", []string{"nft insert rule ip nat post"}},
	{"bridge-snat6", "!bridge-snat hv", "!bridge-snat hv", []string{"ip6tables -t nat -I POSTROUTING -s 2001:db8::/64"}},
	{"k8s-snat", "missing-snat worker-b, !no-route outside, !unexpected-snat worker-a",
		"lost-in-host outside", []string{"! -o cni0", "Fix missing-snat first"}},

	{"bridge-nf-off", "reply-not-translated worker-b", "reply-not-translated worker-b",
		[]string{"sysctl -w net.bridge.bridge-nf-call-iptables=1"}},
	{"dnat-same-lan", "reply-not-translated router", "reply-not-translated router",
		[]string{"does not pass router", "--ctstate DNAT -j MASQUERADE"}},
	{"notrack", "reply-not-translated router", "reply-not-translated router", []string{"-j NOTRACK"}},

	{"firewalld-iptables", "firewall-reject m1, firewall-reject w2", "unexplained m1, unexplained w2",
		[]string{"--zone=public", "port=6783", "--add-source=10.32.0.0/16"}},
	{"firewalld-nftables", "firewall-reject m1, firewall-reject w2", "unexplained m1, unexplained w2",
		[]string{"filter_FWD_public"}},
	{"ufw", "firewall-drop router, firewall-drop server, firewall-reject server",
		"lost-in-host router, lost-in-host server, unexplained server",
		[]string{"ufw route allow from 10.1.0.2 to 10.2.0.2 port 81 proto tcp"}},
	{"docker-bridge", "firewall-drop hv", "lost-in-host hv",
		[]string{"DOCKER-USER", "only crossing a bridge", "--ctstate ESTABLISHED"}},
	{"libvirt-inbound", "firewall-reject kvm", "unexplained kvm", []string{"LIBVIRT_FWI", "the guests' NAT away"}},
	{"forward-drop", "firewall-drop router", "lost-in-host router",
		[]string{"iptables-legacy -I FORWARD", "nft insert rule ip6 guard through"}},
	{"hooks", "firewall-drop router, no-route router, port-closed server, rp-filter router", "lost-in-host router",
		[]string{"-t raw", "-t mangle", "netdev", "statistic", "--sport 53", "drops ping", "blackhole default table 9",
			"fib saddr"}},
	{"same-bridge", "firewall-drop n2, firewall-reject n2", "lost-between-hosts n2, unexplained n2", nil},
	{"reply-drop", "firewall-drop router", "lost-in-host router",
		[]string{"drops the reply", "--sport 80 -m conntrack --ctstate ESTABLISHED"}},
	{"one-link-reply-drop", "firewall-drop router", "lost-between-hosts server", []string{"drops the reply"}},
	{"reply-drop-client", "firewall-drop client", "lost-in-host client", []string{"-I INPUT"}},
	{"reply-drop-server", "firewall-drop server", "lost-in-host server", []string{"-I OUTPUT"}},
	{"data-dropped", "firewall-drop router", "unexplained router", []string{"drops the data"}},
	{"reject-reset", "firewall-reject router, firewall-reject server, port-closed server",
		"unexplained router, unexplained server",
		[]string{"10.2.0.2:83/tcp", "open only on 127.0.0.1", "10.2.0.2:53/udp"}},
	{"local", "accept-queue-full server, firewall-drop server, port-closed server", "lost-in-host server, unexplained server",
		[]string{"10.1.0.3:8001/tcp", "does not accept connections"}},
	{"proxy-dead-backend", "port-closed m1", "unexplained m1", []string{"The proxy's own connection failed"}},

	{"vxlan-blocked", "tunnel-blocked worker-b", "tunnel-blocked worker-b",
		[]string{"1024:65535", "-s 172.31.3.0/24 -d 172.31.3.103 -p udp --dport 8472"}},
	{"tunnel-sender", "tunnel-blocked n1", "lost-between-hosts n1", []string{"-I OUTPUT"}},
	{"tunnel-reply", "tunnel-blocked n1", "tunnel-blocked n1", nil},
	{"tunnel-reply-sender", "tunnel-blocked n2", "lost-in-host n2", nil},
	{"tunnel-switch", "tunnel-blocked", "tunnel-blocked", []string{"between n1 and n2"}},
	{"one-link-tunnel-switch", "tunnel-blocked", "lost-between-hosts n1", nil},
	{"tunnel-firewalld", "firewall-reject n2, tunnel-blocked n2", "tunnel-blocked n2", []string{"port=8472 protocol=udp"}},
	{"tunnel-port", "tunnel-blocked n2", "tunnel-blocked n2", []string{"has port 4789"}},
	{"hypervisor", "firewall-drop switch, tunnel-blocked switch", "lost-in-host switch", []string{"does not single out a rule"}},
	{"tunnel-checksum", "tunnel-checksum n2", "tunnel-checksum n2", []string{"ethtool -K flannel.1 tx-checksum-ip-generic off"}},

	{"no-endpoints", "no-endpoints worker-a, port-closed worker-b", "port-closed worker-b, unexplained worker-a",
		[]string{"selector app=empty", "targetPort"}},
	{"one-link-no-endpoints", "port-closed worker-b", "unexplained worker-b", []string{"pod default/web"}},
	{"metallb-l2", "arp-unanswered outside, no-local-endpoint worker-a", "arp-unanswered outside, lost-in-host worker-a",
		[]string{"worker-a answered ARP for 172.31.3.112", "Its endpoints are on worker-b", "service default/ingress-113"}},
	{"k8s-nft-faults", "hairpin-off worker-b, no-endpoints worker-a, no-local-endpoint worker-a",
		"hairpin-off worker-b, lost-in-host worker-a, unexplained worker-a",
		[]string{"bridge_slave hairpin on"}},
	{"k8s-mix", "firewall-drop cp, missing-snat worker-a, no-local-endpoint worker-a, port-closed worker-b, " +
		"!arp-conflict outside, !no-route outside",
		"lost-in-host cp, lost-in-host outside, lost-in-host worker-a, unexplained worker-b, " +
			"!arp-conflict outside", []string{"internalTrafficPolicy", "strictARP"}},
	{"k8s-misc", "no-endpoints cp, service-port worker-a", "no-route outside, unexplained cp",
		[]string{"Service default/web has no port 81/tcp"}},
	{"cidr-overlap", "cidr-overlap, firewall-drop raspi-02, !pod-cidr-missing",
		"lost-in-host raspi-02", []string{"CIDRNotAvailable", "--pod-network-cidr=10.244.0.0/16"}},

	{"rp-filter", "rp-filter db", "lost-in-host db", []string{"net.ipv4.conf.eth1.rp_filter=2"}},
	{"rp-router", "rp-filter router", "lost-in-host router", []string{"ip route replace 192.0.2.9/32 via 10.1.0.2"}},
	{"forwarding-off", "forwarding-off worker-b", "lost-in-host worker-b", []string{"sysctl -w net.ipv4.ip_forward=1"}},
	{"one-link-forwarding-off", "forwarding-off worker-b", "lost-in-host worker-b", nil},
	{"forwarding-v6", "forwarding-off router", "lost-in-host router", []string{"net.ipv6.conf.all.forwarding=1",
		"net.ipv4.conf.eth0.forwarding=1"}},
	{"routes", "no-route router", "lost-in-host router, no-route router, unexplained router",
		[]string{"del blackhole", "del unreachable", "del prohibit", "fd00:9::2"}},
	{"no-route-back", "no-route server", "lost-in-host server", []string{"ip route replace 10.1.0.0/24 via 10.2.0.1"}},
	{"pod-route-missing", "no-route n1", "lost-in-host outside", []string{"by the default route"}},
	{"loop", "routing-loop server", "routing-loop router", []string{"default via 10.2.0.1"}},
	{"asymmetric", "asymmetric-route r2", "lost-in-host r2", []string{"INVALID"}},
	{"mtu-blackhole", "mtu-blackhole worker-b", "mtu-blackhole worker-b", []string{"50 bytes less", "TCPMSS"}},
	{"mtu-icmp-dropped", "mtu-blackhole router", "mtu-blackhole router", []string{"only 1300 bytes", "stops those errors"}},

	{"arp-conflict", "!arp-conflict client", "!arp-conflict client", []string{"came from a ("}},
	{"arp-unanswered", "arp-unanswered router, arp-unanswered server", "arp-unanswered router, arp-unanswered server",
		[]string{"by NDP"}},
	{"pod-gone", "arp-unanswered n2", "arp-unanswered n2", nil},
	{"snat-no-return", "arp-unanswered server", "arp-unanswered server",
		[]string{"cannot send the reply", "not one of its own addresses"}},
	{"snat-ports", "snat-port-collision router", "lost-in-host router", []string{"--random-fully"}},

	{"reset-by-rule", "firewall-reject r", "!connection-reset r", []string{"rejects the data", "r reset it before any answer"}},
	{"reset-as-invalid", "asymmetric-route r", "!connection-reset r", []string{"INVALID"}},
	{"reset-by-proxy", "!connection-reset r", "!connection-reset r", []string{"r accepts TCP from 10.3.0.2 to 10.3.0.1:6443"}},
	{"reject-as-no-route", "firewall-reject r", "firewall-reject r", []string{"icmp-net-unreachable", "icmp6-no-route"}},
	{"arp-flux-closed", "port-closed b", "unexplained b", nil},
	{"redirect", "port-closed r", "unexplained r", []string{"REDIRECT --to-ports 3129"}},
	{"stateless-nat", "reply-not-translated r", "reply-not-translated r", []string{"without conntrack"}},
	{"docker-covers-client", "arp-unanswered b", "arp-unanswered b, lost-between-hosts b",
		[]string{"172.17.0.2 on b cannot reply", "whose subnet 172.17.0.0/16 covers"}},
	{"bridged-overlay", "tunnel-blocked h2", "arp-unanswered v1", []string{"carries ARP for 192.168.90.2"}},
	{"two-hypervisors", "!bridge-snat hv2", "!bridge-snat hv2", nil},
	{"overlay-to-self", "tunnel-blocked n1", "routing-loop n1", []string{"back to n1 itself", "--iface"}},
	{"service-range-covers-server", "cidr-overlap", "lost-in-host n1", []string{"the address of gw"}},
	{"dnat-reply-astray", "asymmetric-route g", "lost-in-host g", []string{"--ctstate DNAT -j MASQUERADE"}},

	{"leak-behind-nat", "missing-snat n1, !no-route gw", "lost-in-host gw", nil},
	{"notrack-one-way", "firewall-drop r", "", []string{"does not count as ESTABLISHED"}},
	{"gateway-twice", "arp-conflict a, !forwarding-off z", "lost-in-host z, !arp-conflict a", nil},
	{"large-ping", "mtu-blackhole r", "mtu-blackhole r", []string{"lost at 1428 bytes, and answered at 84"}},
	{"too-big-unsent", "mtu-blackhole r", "mtu-blackhole r", []string{"stops that error", "icmpv6 type 2 accept"}},
	{"snat-port-range", "snat-port-collision r", "lost-in-host r", []string{"gives out 2 ports"}},
	{"dnat-to-nobody", "arp-unanswered hv", "arp-unanswered hv", []string{"--to-destination 10.5.0.77"}},
	{"docker-unmasqueraded", "missing-snat h, port-closed a", "lost-between-hosts a, unexplained a",
		[]string{"-s 172.17.0.0/16 -o eth0 -j MASQUERADE"}},
	{"udp-other-address", "reply-not-translated b", "reply-not-translated", []string{"bind it to 10.4.0.53"}},

	{"one-link-container-reply", "firewall-drop vava", "lost-in-host vava", []string{"drops the reply"}},
	{"one-link-past-hypervisor", "forwarding-off duka", "lost-in-host moki13", nil},
	{"one-link-far-port", "firewall-drop toda", "lost-between-hosts dipa13", []string{"only crossing a bridge"}},
	{"one-link-far-reject", "firewall-reject govu", "unexplained zoge", nil},
	{"one-link-leak", "missing-snat zido, !rp-filter tugi", "lost-between-hosts zido", nil},
	{"one-link-ping-behind-nat", "no-route tagi", "lost-in-host tagi", []string{"discards the reply"}},
	{"one-link-bridge-snat-to-pod", "bridge-snat zage23, !rp-filter zage23",
		"lost-between-hosts gezu", []string{"addressed to another machine"}},
	{"leak-past-router", "missing-snat, !rp-filter puga18", "lost-in-host puga18", []string{"A node sends"}},
	{"one-link-overlay-past-hypervisor", "tunnel-blocked gaze19", "lost-in-host zime8", nil},
	{"notrack-beyond-nat", "reply-not-translated koto", "reply-not-translated koto", []string{"reaches gefu from 100.71.1.6:5432",
		"notrack"}},
	{name: "one-link-dns-on-pod-bridge"},
	{"loop-far-off", "routing-loop pibu", "routing-loop pibu", nil},
	{"node-port-reply-lost-outside", "lost-between-hosts peke", "lost-between-hosts peke", nil},
	{"bridged-to-pod", "firewall-drop vifo", "lost-in-host vifo", nil},
	{"service-without-route", "no-route dize", "lost-in-host dize", []string{"blackhole"}},
	{"no-carrier", "lost-in-host dafu22", "lost-in-host dafu22", []string{"its link cni0 has no carrier"}},

	{"pod-firewall", "lost-in-host n2", "lost-in-host n2", []string{"network namespace of its own"}},
	{"one-link-pod-firewall", "lost-in-host n2", "lost-in-host n2", []string{"a link that was not captured"}},
	{"tc-drop", "lost-in-host router", "lost-in-host router", []string{"No saved firewall rule stops it"}},
	{"stale", "stale-mac n1", "lost-in-host, lost-in-host n2", []string{"ip neigh replace 172.31.3.1 lladdr"}},
	{"wire-drop", "lost-between-hosts router, lost-between-hosts server", "lost-between-hosts router, lost-between-hosts server",
		[]string{"is not seen on server"}},
}

func recordingDir(t testing.TB, name string) string {
	t.Helper()
	dir := filepath.Join("..", "testdata", "pcaps", name)
	if _, err := os.Stat(dir); err == nil {
		return dir
	}
	archive, err := zip.OpenReader("testdata/recordings.zip")
	if err != nil {
		t.Fatal(err)
	}
	defer archive.Close()
	files, err := fs.Sub(archive, name)
	if dir = t.TempDir(); err == nil {
		err = os.CopyFS(dir, files)
	}
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

// captures returns HOST=FILE for each capture in a recording, so that no state is read.
func captures(t *testing.T, dir string) (inputs []string) {
	t.Helper()
	files, _ := filepath.Glob(filepath.Join(dir, "*", "*.pcap"))
	for _, file := range files {
		inputs = append(inputs, filepath.Base(filepath.Dir(file))+"="+file)
	}
	return inputs
}

func load(t testing.TB, inputs ...string) *capture.Evidence {
	t.Helper()
	evidence, err := folder.Load(t.Context(), inputs, folder.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return evidence
}

func diagnoseAll(evidence *capture.Evidence) (*Diagnosis, *correlate.Result) {
	result := correlate.Correlate(evidence, correlate.Options{})
	return Diagnose(evidence, result, capture.Ranges{}), result
}

// alarms sums up the errors and then the warnings, each place once.
func alarms(d *Diagnosis) string {
	var errors, warnings []string
	for _, f := range d.Findings {
		switch text := strings.TrimSpace(string(f.Code) + " " + f.Host); f.Severity {
		case finding.Error:
			errors = append(errors, text)
		case finding.Warning:
			warnings = append(warnings, "!"+text)
		}
	}
	slices.Sort(errors)
	slices.Sort(warnings)
	return strings.Join(slices.Compact(slices.Concat(errors, warnings)), ", ")
}

func words(d *Diagnosis) string {
	var text strings.Builder
	for _, f := range d.Findings {
		fmt.Fprintln(&text, f.Code, f.Host, f.Basis, f.Summary, f.Rule, f.Evidence)
		for _, fix := range f.Fixes {
			fmt.Fprintln(&text, " ", fix.Text, fix.Host, fix.Command)
		}
	}
	return text.String()
}

func expect(t *testing.T, d *Diagnosis, wantAlarms string, says ...string) {
	t.Helper()
	if got := alarms(d); got != wantAlarms {
		t.Errorf("got %q, want %q\n%s", got, wantAlarms, words(d))
	}
	for _, word := range says {
		if !strings.Contains(words(d), word) {
			t.Errorf("no finding says %q\n%s", word, words(d))
		}
	}
}

// checkSound holds a diagnosis to what is true of all of them.
func checkSound(t *testing.T, d *Diagnosis, result *correlate.Result) {
	t.Helper()
	for _, f := range d.Findings {
		if f.Summary.IsZero() || len(f.Fixes) == 0 || f.Basis == "" {
			t.Errorf("incomplete finding %+v", f)
		}
	}
	text := words(d)
	for _, path := range result.Paths {
		explanation := d.Explain(path)
		isCause := func(f *finding.Finding) bool { return f.Severity == finding.Error && slices.Contains(f.Paths, path) }
		if path.Outcome.Failed() && (explanation.End == nil || !slices.ContainsFunc(explanation.Findings, isCause)) {
			t.Errorf("the %s flow to %s has no cause: %+v", path.Outcome, path.Origin.Dst, explanation)
		}
		if len(explanation.Rewrites) != len(path.Rewrites) {
			t.Errorf("%d remarks on %d rewrites", len(explanation.Rewrites), len(path.Rewrites))
		}
		text += fmt.Sprint(explanation.End, explanation.Rewrites)
	}
	for _, slip := range []string{"%!", "invalid IP", "invalid Prefix", "invalid AddrPort", " 0.0.0.0 ", "''", " by ,", " by ."} {
		if strings.Contains(text, slip) {
			t.Errorf("%q in\n%s", slip, text)
		}
	}
}

func TestRecordings(t *testing.T) {
	for _, r := range recordings {
		t.Run(r.name, func(t *testing.T) {
			t.Parallel()
			dir := recordingDir(t, r.name)
			d, result := diagnoseAll(load(t, dir))
			expect(t, d, r.withState, r.says...)
			checkSound(t, d, result)

			again, _ := diagnoseAll(load(t, dir))
			if diff := cmp.Diff(words(d), words(again)); diff != "" {
				t.Errorf("a second run differs:\n%s", diff)
			}

			d, result = diagnoseAll(load(t, captures(t, dir)...))
			expect(t, d, r.packetsAlone)
			checkSound(t, d, result)
		})
	}
}

// With any part of the state missing, a finding may grow vaguer, but none is invented.
func TestMissingStateInventsNothing(t *testing.T) {
	forget := []func(*host.State){
		func(s *host.State) { s.Links = nil },
		func(s *host.State) { s.Routes = nil },
		func(s *host.State) { s.Sysctls = nil },
		func(s *host.State) { s.Listeners = nil },
		func(s *host.State) { s.Conntrack = nil },
		func(s *host.State) { s.Neighbours = nil },
		func(s *host.State) { s.Firewall = host.FirewallDump{} },
	}
	for i, r := range recordings {
		t.Run(r.name, func(t *testing.T) {
			t.Parallel()
			dir, random := recordingDir(t, r.name), rand.New(rand.NewPCG(1, uint64(i)))
			for range 8 {
				evidence := load(t, dir)
				for _, h := range evidence.Hosts {
					h.State = forgetSome(h.State, forget, random)
				}
				if random.IntN(2) == 0 {
					evidence.Cluster = nil
				}
				d, result := diagnoseAll(evidence)
				checkSound(t, d, result)
				if code := r.invented(d); code != "" {
					t.Fatalf("invented %s\n%s", code, words(d))
				}
				checkSound(t, Doctor(evidence, capture.Ranges{}), &correlate.Result{})
			}
		})
	}
}

func forgetSome(old *host.State, forget []func(*host.State), random *rand.Rand) *host.State {
	if old == nil || random.IntN(5) == 0 {
		return nil
	}
	state := &host.State{
		Links: old.Links, Routes: old.Routes, Rules: old.Rules, Sysctls: old.Sysctls, Listeners: old.Listeners,
		Conntrack: old.Conntrack, Neighbours: old.Neighbours, Firewall: old.Firewall,
	}
	for _, one := range forget {
		if random.IntN(4) == 0 {
			one(state)
		}
	}
	return state
}

// With any one host left out, with state or without, a finding may give only a place, but no new cause appears.
func TestAnyHostLeftOut(t *testing.T) {
	for _, r := range recordings {
		t.Run(r.name, func(t *testing.T) {
			t.Parallel()
			dir := recordingDir(t, r.name)
			packets := captures(t, dir)
			var folders []string
			for _, input := range packets {
				_, file, _ := strings.Cut(input, "=")
				folders = append(folders, filepath.Dir(file))
			}
			whole, _ := diagnoseAll(load(t, dir))
			for _, f := range whole.Findings { // A remark may become a warning, once what explained it is missing.
				r.packetsAlone += " " + string(f.Code)
			}
			for _, inputs := range [][]string{packets, slices.Compact(folders)} {
				for i := range inputs {
					if len(inputs) == 1 {
						break
					}
					d, result := diagnoseAll(load(t, slices.Delete(slices.Clone(inputs), i, i+1)...))
					checkSound(t, d, result)
					if code := r.invented(d); code != "" {
						t.Errorf("without %s: invented %s\n%s", filepath.Base(strings.Split(inputs[i], "=")[0]), code, words(d))
					}
				}
			}
		})
	}
}

// withLessState has the codes that are true of a recording, and that give way to a better one when all its state is there.
var withLessState = map[string]string{
	// Unless h is known to hold a Docker network, all that shows is that a has no route back to it.
	"docker-unmasqueraded": "asymmetric-route",
}

// invented returns the code of an alarm that the whole recording does not have, or "". On a faulty network, one that gives only
// a place or a choice of rules does not count, and nor does a later fault, which depends on the fix that is known.
func (r recording) invented(d *Diagnosis) finding.Code {
	for _, f := range d.Findings {
		isVague := f.Code.IsPlaceOnly() || strings.HasPrefix(string(f.Code), "firewall-") && len(f.Candidates) > 0
		isAlarm := f.Severity != finding.Info && !f.IsLater
		isKnown := strings.Contains(r.withState+r.packetsAlone+withLessState[r.name], string(f.Code))
		if isAlarm && (!isVague || r.withState == "") && !isKnown {
			return f.Code
		}
	}
	return ""
}

func TestHypervisorNotCaptured(t *testing.T) {
	dir := recordingDir(t, "virbr0-snat")
	d, _ := diagnoseAll(load(t, filepath.Join(dir, "master"), filepath.Join(dir, "node-2")))
	expect(t, d, "bridge-snat", "192.168.122.1 is the gateway of master and node-2",
		"synpath capture --hosts master,node-2,192.168.122.1")
}

func TestExplainNamesServiceAndRules(t *testing.T) {
	d, result := diagnoseAll(load(t, recordingDir(t, "flannel-healthy")))
	var remarks []string
	for _, path := range result.Paths {
		for _, remark := range d.Explain(path).Rewrites {
			if remark.Fault || remark.Rule == nil {
				t.Errorf("%+v should be by design, and have a rule", remark)
			}
			remarks = append(remarks, remark.Text.String())
		}
	}
	slices.Sort(remarks)
	want := []string{
		"DNAT by kube-proxy for service default/kube-dns",
		"DNAT by kube-proxy for service default/web",
		"DNAT by kube-proxy for service default/web (NodePort)",
		"SNAT by flannel for traffic that leaves the pod network",
		"SNAT by kube-proxy for NodePort traffic, so that the reply comes back this way",
	}
	if diff := cmp.Diff(want, remarks); diff != "" {
		t.Error(diff)
	}
	expect(t, d, "", "source-ip-hidden cp", "externalTrafficPolicy")
}

func TestNames(t *testing.T) {
	evidence := load(t, recordingDir(t, "flannel-healthy"))
	withCluster, _ := diagnoseAll(evidence)
	evidence.Cluster = nil
	fromRules, _ := diagnoseAll(evidence)
	evidence.Cluster = load(t, recordingDir(t, "virbr0-snat")).Cluster
	foreign, _ := diagnoseAll(evidence)
	for _, c := range []struct{ addr, withCluster, without string }{
		{"10.244.2.7", "pod default/web on worker-b", "a pod address"},
		{"10.244.2.2", "a pod address of worker-b", "a pod address"},
		{"10.101.222.70", "service default/web", "service default/web"},
		{"10.99.238.250", "a service address", ""},
		{"10.244.1.0", "worker-a's flannel.1", "worker-a's flannel.1"},
		{"127.0.0.1", "", ""},
	} {
		addr := ip(c.addr)
		got := []string{withCluster.Name(addr).String(), fromRules.Name(addr).String(), foreign.Name(addr).String()}
		if diff := cmp.Diff([]string{c.withCluster, c.without, c.without}, got); diff != "" {
			t.Errorf("%s: %s", c.addr, diff)
		}
	}
	if len(foreign.Notices) != 1 || !strings.Contains(foreign.Notices[0].Text, "are not these hosts") {
		t.Errorf("notices on a foreign cluster: %v", foreign.Notices)
	}
}
