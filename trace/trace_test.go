package trace_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"synpath/internal/lab"
)

func TestTraceKeepsOnlyTheCommandsFlows(t *testing.T) {
	s := newSite(t)
	s.client.Sh("iptables -t nat -A OUTPUT -d 10.96.0.1 -j DNAT --to 10.0.2.2; " +
		"iptables -t nat -A POSTROUTING -o eth0 -j MASQUERADE --random-fully")
	s.router.Sh("iptables -t nat -A POSTROUTING -o outside -j MASQUERADE --random-fully; " +
		"iptables -A FORWARD -p tcp --dport 81 -j DROP")
	s.noteFiles()
	stop := s.rival("curl -s http://10.96.0.1; curl -sm 0.01 http://10.96.0.1:81; curl -sm 0.01 http://10.0.1.99")
	result := s.trace("sh", "-c", "sleep 0.3; curl -s http://10.96.0.1/hush-hush; sleep 0.3")
	stop()

	s.ended(result, 0, "server saw 10.0.2.1", "10.96.0.1:80")
	s.wantFlows(healthyFlow)
	for _, host := range []string{"client", "router"} {
		if entries := s.read(host + "/conntrack.txt"); strings.Count(entries, "\n") != 1 {
			t.Errorf("want one conntrack entry on %s, got:\n%s", host, entries)
		}
	}
	if drops, _ := os.ReadFile(filepath.Join(s.saved, "router/drops.jsonl")); strings.Contains(string(drops), ":81") {
		t.Errorf("another client's drops were saved:\n%s", drops)
	}
	if packets := s.packets("client"); strings.Count(packets, "Flags [S]") != 1 || strings.Contains(packets, "10.0.1.99") ||
		strings.Contains(packets, ".22:") {
		t.Errorf("other packets were saved:\n%s", packets)
	}
	s.wantPrivate("hush-hush")
	s.wantNothingLeft()
}

func TestCommandRunsAsTyped(t *testing.T) {
	s := newSite(t)
	args := []string{"two words", "it's", `"$HOME"`, "`id`; *", "", "--hosts", "a\nb"}
	cmd := s.admin.Command(s.traceArgs(append([]string{"sh", "-c",
		`id -un; pwd; cat; printf '<%s>' "$@" "$(printf '\033[2J')"; sleep 60 & exit 7`, "sh"}, args...)...)...)
	cmd.Stdin = strings.NewReader(strings.Repeat(".", 200_000) + "typed in\n")
	result := s.admin.StartCommand(cmd).Wait()

	s.contains(result.Stderr, "ops\n/home/ops\n", ".typed in\n", "<"+strings.Join(args, "><")+`><\x1b[2J>`)
	if exits := s.run().Command.Exits; len(exits) != 1 || exits[0] != 7 || result.Status == 0 ||
		strings.Contains(result.Stdout, "typed in") {
		t.Errorf("exits %v, synpath's status %d, report:\n%s", exits, result.Status, result.Stdout)
	}
	s.wantNothingLeft()
}

func TestBlackHoleEndsTheCommand(t *testing.T) {
	lab.Long(t)
	s := newSite(t)
	s.router.Sh("iptables -A FORWARD -j DROP")
	s.trace("bash", "-c", "exec 3<>/dev/tcp/10.0.2.2/80") // a connect that blocks
	s.wantFlows("tcp 10.0.2.2:80 no_reply client router")
	if !s.run().Command.StoppedEarly {
		t.Error("the command was not stopped early")
	}
}

func TestStallShowsAndIsNotStopped(t *testing.T) {
	s := newSite(t)
	s.router.Sh("iptables -A FORWARD -m length --length 1000:65535 -j DROP")
	s.trace("--patience", "200ms", "curl", "-sm2", "http://10.0.2.2/big")
	s.wantFlows("tcp 10.0.2.2:80 stalled client router server")
	if command := s.run().Command; command.StoppedEarly || command.Exits[0] != 28 {
		t.Errorf("curl did not reach its own time limit: %+v", command)
	}
}

func TestLongTransferIsThinnedAndHealthy(t *testing.T) {
	lab.Long(t)
	s := newSite(t)
	s.trace("curl", "-s", "-o", "/dev/null", "http://10.0.2.2/big?[1-200]")
	s.wantFlows(healthyFlow)
	if count := strings.Count(s.packets("client"), "\n"); count > 1000 {
		t.Errorf("%d packets were saved", count)
	}
}

func TestAttemptsWithoutPacketsLeaveEvidence(t *testing.T) {
	s := newSite(t)
	s.client.Sh("iptables -A OUTPUT -d 10.0.2.9 -j DROP; sysctl -qw net.ipv4.neigh.eth0.retrans_time_ms=50")
	s.trace("bash", "-c",
		"curl -s http://172.16.0.1; echo >/dev/udp/10.0.2.9/9; curl -sm0.2 http://10.0.2.9; curl -s http://10.0.1.99")
	var got []string
	for _, socket := range s.run().Command.Sockets {
		got = append(got, fmt.Sprint(socket.Proto, " ", socket.Remote, " ", socket.Errno, " ", socket.Unseen))
	}
	s.contains(strings.Join(got, "\n"), "tcp 172.16.0.1:80 ENETUNREACH true", "udp 10.0.2.9:9 EPERM true",
		"tcp 10.0.2.9:80  true", "tcp 10.0.1.99:80 EHOSTUNREACH")
	s.contains(s.packets("client"), "who-has 10.0.1.99")
}

func TestRefusalBehindLocalNAT(t *testing.T) {
	s := newSite(t)
	s.client.Sh("iptables -t nat -A OUTPUT -d 10.96.0.1 -p tcp -j DNAT --to 10.0.2.2:81; " +
		"iptables -t nat -A POSTROUTING -o eth0 -j MASQUERADE --random-fully")
	defer s.rival("curl -s http://10.96.0.1")()
	s.trace("curl", "-s", "http://10.96.0.1")
	s.wantFlows("tcp 10.0.2.2:81 refused client router server")
}

func TestLookUpsPingsAndDatagrams(t *testing.T) {
	s := newSite(t, "ping")
	s.server.ServeDNS("10.0.2.2")
	echo := s.server.ListenUDP(7)
	go func() {
		for buffer := make([]byte, 99); ; {
			size, from, err := echo.ReadFrom(buffer)
			if err != nil {
				return
			}
			_, _ = echo.WriteTo(buffer[:size], from)
		}
	}()
	s.client.Sh(`echo nameserver 10.0.2.2 >/etc/resolv.conf; install -m 4755 "$(command -v ping)" /home/ping
		iptables -t nat -A POSTROUTING -o eth0 -j MASQUERADE --random-fully`)
	defer s.rival("curl -4s http://web.test; ping -c1 10.0.2.2")()
	s.trace("bash", "-c", "curl -4s http://web.test; /home/ping -c2 -i0.2 -p 68757368 10.0.2.2; exec 3<>/dev/udp/10.0.2.2/7; "+
		"echo hushhush >&3; head -n1 <&3")
	got := strings.Join(slices.Compact(s.flows()), "\n")
	want := "icmp 10.0.2.2 ok client router server\n" + healthyFlow +
		"\nudp 10.0.2.2:53 ok client router server\nudp 10.0.2.2:7 ok client router server"
	if got != want || len(s.flows()) > 5 {
		t.Errorf("flows:\n%s", strings.Join(s.flows(), "\n"))
	}
	s.wantPrivate("hushhush")
}

func TestCountFindsOneBadBackend(t *testing.T) {
	s := newSite(t)
	s.router.Sh("iptables -t nat -A PREROUTING -p tcp --dport 80 -m statistic --mode nth --every 3 --packet 0 " +
		"-j DNAT --to 10.0.2.2:81")
	s.trace("--count", "3", "curl", "-s", "http://10.0.2.2")
	s.wantFlows(healthyFlow, healthyFlow, "tcp 10.0.2.2:80 refused client router server")
}

func TestHandOffIsFollowed(t *testing.T) {
	s := newSite(t, "haproxy")
	s.router.Feed("global\n maxconn 50\ndefaults\n mode tcp\n timeout connect 5s\n timeout client 5s\n timeout server 5s\n"+
		"listen web\n bind :80\n server one 10.0.2.2:80\n",
		"haproxy", "-D", "-f", "/dev/stdin")
	s.trace("curl", "-s", "http://10.0.1.1")
	s.wantFlows("tcp 10.0.1.1:80 ok client router", "tcp 10.0.2.2:80 ok router server")
}

// addPod gives the client a pod at 10.0.3.2.
func (s *site) addPod() {
	pod := s.client.Pod("shop")
	lab.Cable(s.client, "veth0", pod, "eth0")
	s.client.Sh("ip addr add 10.0.3.1/24 dev veth0; iptables -t nat -A POSTROUTING -s 10.0.3.0/24 -j MASQUERADE")
	pod.Sh("ip addr add 10.0.3.2/24 dev eth0; ip route add default via 10.0.3.1")
}

func TestNetns(t *testing.T) {
	s := newSite(t)
	s.addPod()
	s.ended(s.admin.Run(s.traceArgs("--netns", "absent", "true")...), 2, "no such network namespace")
	s.server.ServeDNS("10.0.2.2")
	s.client.WriteFile("/etc/netns/shop/resolv.conf", "nameserver 10.0.2.2\n", 0o644)
	s.noteFiles()
	s.ended(s.trace("--netns", "shop", "curl", "-s", "http://web.test"), 0, "10.0.3.2")
	s.wantNothingLeft()
}

const clusterJSON = `{"kind": "List", "items": [
{"kind": "Node", "metadata": {"name": "client"}, "status": {"addresses": [{"type": "InternalIP", "address": "192.168.0.2"}]}},
{"kind": "Node", "metadata": {"name": "far"}, "status": {"addresses": [{"type": "InternalIP", "address": "192.168.0.4"}]}},
{"kind": "Pod", "metadata": {"name": "shop", "namespace": "default"}, "spec": {"nodeName": "client"},
 "status": {"phase": "Running", "podIP": "10.0.3.2"}},
{"kind": "Pod", "metadata": {"name": "late", "namespace": "default"}, "spec": {"nodeName": "client"},
 "status": {"phase": "Pending"}},
{"kind": "Service", "metadata": {"name": "kube-dns", "namespace": "kube-system"},
 "spec": {"clusterIP": "10.0.2.2", "ports": [{"port": 53, "protocol": "UDP"}]}}]}`

func installKubectl(h *lab.Host) {
	h.Sh("mount -t tmpfs tmpfs /usr/local/bin")
	h.WriteFile("/usr/local/bin/kubectl",
		"#!/bin/sh\necho a warning >&2\n[ $1 != config ] || exit 0\ncat <<'END'\n"+clusterJSON+"\nEND\n", 0o755)
}

func TestDoctorOnTheClusterAloneReadsNoHost(t *testing.T) {
	s := newSite(t)
	installKubectl(s.router)
	result := s.reported(s.admin.Run("synpath", "doctor", "--kube-host", "router", "-o", "json"))
	if s.contains(result.String(), "only the cluster was read"); strings.Contains(result.Stdout, `"admin"`) {
		t.Error("the workstation was read")
	}
	s.ended(s.admin.Run("synpath", "doctor", "--kube-host", "nobody@server"), 2, "cannot log in to server")
}

func TestPodAndNodesThroughAHostsKubectl(t *testing.T) {
	s := newSite(t)
	s.addPod()
	s.server.ServeDNS("10.0.2.2")
	installKubectl(s.router)
	args := []string{"synpath", "trace", "--nodes", "--hosts", "router", "--kube-host", "router", "-w", s.saved, "--pod"}
	s.ended(s.admin.Run(append(args, "late", "true")...), 2, "has no address yet")
	s.noteFiles()
	s.ended(s.admin.Run(append(args, "default/shop", "curl", "-4s", "http://web")...), 0, "default/shop",
		"web.default.svc.cluster.local")
	s.contains(strings.Join(s.flows(), "\n"), "tcp 10.0.2.2:80 ok client router far")
	lab.RequireTools(t, "tcpdump", "strace")
	forbidPrograms(s.client)
	s.admin.Sh("rm -r " + s.saved)
	s.ended(s.admin.Run(append(args, "default/shop", "curl", "-4s", "http://web")...), 0, "tcpdump",
		"web.default.svc.cluster.local")
	s.wantNothingLeft()
}

func TestNoKubectlIsANotice(t *testing.T) {
	s := newSite(t)
	s.ended(s.trace("--kubeconfig", "/absent", "curl", "-s", "http://10.0.2.2"), 0, "cluster")
}

func TestThisMachineAlone(t *testing.T) {
	s := newSite(t)
	s.ended(s.client.Run("synpath", "trace", "curl", "-s", "http://10.0.2.2"), 0, "capturing on client;", "10.0.2.2:80")
}

func TestCommandUnderSudoRunsAsTheCaller(t *testing.T) {
	s := newSite(t, "runuser")
	s.client.Sh("echo crew:x:62000:ops >>/etc/group")
	s.ended(s.client.Run("runuser", "-u", lab.UserSudo, "--", "sudo", s.lab.Dir+"/bin/synpath", "trace",
		"sh", "-c", `echo "I am $(id -un) $USER in $HOME, of $(id -Gn)"; `+
			`curl -s http://10.0.2.2`), 0, "I am ops ops in /home/ops, of ops crew")
	// On another host, the caller's id would be somebody else's.
	s.ended(s.admin.Run("SUDO_UID=61001", "SUDO_GID=61001", "synpath", "trace", "--from", "root@client",
		"sh", "-c", `echo "I am $(id -un)"; curl -s http://10.0.2.2`), 0, "I am root")
}

func TestThisMachineBesideHosts(t *testing.T) {
	s := newSite(t, "runuser")
	s.client.SSH(s.hosts()...)
	s.client.Sh("install -o guest -m 600 ssh-key /home/guest/key; " +
		"sed -i 's|IdentityFile .*|&\\n IdentityFile /home/guest/key|' /etc/ssh/ssh_config")
	s.saved = s.client.Path("/home/guest/one")
	defer s.rival("curl -s http://10.0.2.2")()
	s.ended(s.client.Run("runuser", "-u", lab.UserPlain, "--", s.lab.Dir+"/bin/synpath", "trace", "--hosts", "router,server",
		"-w", "/home/guest/one", "curl", "-s", "http://10.0.2.2"),
		0, "was not captured", "1 flow")
	s.ended(s.client.Run("synpath", "trace", "--hosts", "me=client,router", "curl", "-s", "http://10.0.2.2"), 0,
		"same machine as me", "1 flow")
}

func TestVia(t *testing.T) {
	s := newSite(t, "nsenter")
	s.noteFiles()
	script := "#!/bin/sh\nhost=$1; shift; case $host in\n"
	for _, h := range s.hosts() {
		script += fmt.Sprintf("%s) exec %s \"$@\";;\n", h.Name, strings.Join(h.Via(), " "))
	}
	enter := filepath.Join(t.TempDir(), "enter")
	if err := os.WriteFile(enter, []byte(script+"esac\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	// synpath runs in the workstation's network, but among the test's processes: only there can nsenter name the hosts.
	s.admin.Do(func() error {
		return exec.Command(lab.Binary(t),
			s.traceArgs("--via", "sh "+enter+" {host}", "curl", "-s", "http://10.0.2.2")[1:]...).Run()
	})
	s.wantFlows(healthyFlow)
	s.wantNothingLeft()
}

func TestKeepAgent(t *testing.T) {
	s := newSite(t)
	const kept = "/var/cache/synpath/synpath-agent"
	s.client.Sh("mount -t tmpfs -o mode=755 tmpfs /var/cache")
	trace := func() string {
		s.ended(s.admin.Run("synpath", "trace", "--keep-agent", "--from", "client", "curl", "-s", "http://10.0.2.2"), 0)
		return s.client.Sh("stat -c '%i %a' " + kept)
	}
	if first, second := trace(), trace(); first != second || !strings.HasSuffix(first, " 700\n") {
		t.Errorf("the agent was not reused: inode and mode %q, then %q", first, second)
	}
	s.client.Sh("printf '#!/bin/sh\ntouch /tmp/ran\n' >" + kept)
	trace()
	s.client.Sh("[ ! -e /tmp/ran ]")
}

func TestBuildWithoutAgents(t *testing.T) {
	lab.Long(t)
	s := newSite(t)
	plain := filepath.Join(s.lab.Dir, "bin", "plain-synpath")
	if output, err := exec.Command("go", "build", "-o", plain, "synpath/cmd/synpath").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	s.noteFiles()
	s.ended(s.admin.Run(append([]string{plain}, s.traceArgs("curl", "-s", "http://10.0.2.2")[1:]...)...), 0,
		"this build has no agents")
	s.wantFlows(healthyFlow)
	s.wantNothingLeft()
}
