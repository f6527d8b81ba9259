package trace_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"synpath/capture/stream"
	"synpath/internal/lab"
)

// fetch makes one healthy flow, and returns once every host's packets of it are on the disk.
func (s *site) fetch() {
	s.Helper()
	s.client.Sh("curl -s http://10.0.2.2")
	lab.Eventually(s.T, "the flow to be saved", func() bool { return slices.Contains(s.flows(), healthyFlow) })
}

func TestHostKilledMidCapture(t *testing.T) {
	s := newSite(t)
	capture := s.capture()
	s.fetch()
	s.router.Kill()
	capture.Await("going on without router")
	s.contains(s.stop(capture).Stderr, "router: its capture ended early")
	s.wantFlows(healthyFlow)
	s.contains(s.read("server/ip-addr.json"), "192.168.0.4")
	s.wantNothingLeft()
}

func TestHostPartitionedMidTrace(t *testing.T) {
	lab.Long(t)
	s := newSite(t, "tcpdump")
	forbidPrograms(s.router)
	s.noteFiles()
	trace := s.admin.Start(s.traceArgs("sh", "-c", "curl -s http://10.0.2.2; sleep 600")...)
	trace.Await("server saw")
	lab.Eventually(t, "the flow to be saved", func() bool { return slices.Contains(s.flows(), healthyFlow) })
	s.client.Sh("ip link set mgmt down")
	s.router.Sh("ip link set mgmt down")
	s.contains(s.reported(trace.Wait()).Stderr, "client: its capture ended early", "silent", "router: its capture ended early")
	s.wantFlows(healthyFlow)
	s.wantNothingLeft()
}

func TestUnreachableAndHangingHosts(t *testing.T) {
	lab.Long(t)
	s := newSite(t)
	s.router.WriteFile("/home/ops/.bashrc", "cat >/dev/null\n", 0o644)
	s.server.Sh("iptables -A INPUT -p tcp --dport 22 -j DROP")
	s.contains(s.trace("--login-timeout", "3s", "curl", "-s", "http://10.0.2.2").Stderr, "router: not captured", "no answer",
		"server: not captured", "timed out")
	s.wantFlows("tcp 10.0.2.2:80 ok client")
	s.wantNothingLeft()
}

func TestSynpathKilled(t *testing.T) {
	s := newSite(t, "tcpdump")
	forbidPrograms(s.router)
	s.noteFiles()
	trace := s.admin.Start(s.traceArgs("sh", "-c",
		"trap '' INT TERM HUP; curl -s http://10.0.2.2; setsid sleep 600 & sleep 600")...)
	lab.Eventually(t, "the flow to be saved", func() bool { return slices.Contains(s.flows(), healthyFlow) })
	trace.Signal(syscall.SIGKILL)
	s.wantNothingLeft()
	if left := s.admin.Shf("find %s -name '*.pcapng'", s.saved); left != "" {
		t.Errorf("packets that may be other clients' stayed behind: %s", left)
	}
}

func TestKilledTraceLeavesNoTemporaryFolder(t *testing.T) {
	s := newSite(t)
	s.admin.Sh("mkdir /run/temporary")
	trace := s.admin.Start("env", "TMPDIR=/run/temporary", "synpath", "trace", "--from", "client", "sleep", "600")
	trace.Await("capturing on")
	if err := syscall.Kill(-trace.Pid(), syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	s.admin.Await(`[ -z "$(ls /run/temporary)" ]`)
	s.wantNothingLeft()
}

// pressCtrlC signals the whole foreground group, as a terminal does.
func pressCtrlC(t *testing.T, process *lab.Process) {
	if err := syscall.Kill(-process.Pid(), syscall.SIGINT); err != nil {
		t.Fatal(err)
	}
}

func TestCtrlCOnce(t *testing.T) {
	s := newSite(t)
	trace := s.admin.Start(s.traceArgs("sh", "-c", "curl -s http://10.0.2.2; sleep 600")...)
	trace.Await("server saw")
	pressCtrlC(t, trace)
	s.ended(trace.Wait(), 0)
	s.wantFlows(healthyFlow)
	s.contains(s.read("router/ip-addr.json"), "outside")
	s.wantNothingLeft()
}

func TestCtrlCTwice(t *testing.T) {
	s := newSite(t)
	s.router.Sh("iptables -A FORWARD -j ACCEPT")
	capture := s.capture()
	s.fetch()
	s.router.Sh(`printf '#!/bin/sh\nexec sleep 600\n' >/home/slow; chmod +x /home/slow; ` +
		`mount --bind /home/slow "$(command -v nft)"`)
	pressCtrlC(t, capture)
	s.admin.Await("test -e " + s.saved + "/client/ip-addr.json")
	time.Sleep(200 * time.Millisecond) // any sooner, it is taken for a copy of the first
	pressCtrlC(t, capture)
	s.ended(capture.Wait(), 0, "interrupted twice")
	s.wantFlows(healthyFlow)
	s.wantNothingLeft()
}

func TestRepeatedSignalEndsACaptureInGoodOrder(t *testing.T) {
	lab.Long(t)
	for _, signal := range []syscall.Signal{syscall.SIGHUP, syscall.SIGTERM} {
		t.Run(signal.String(), func(t *testing.T) {
			s := newSite(t)
			s.router.Sh("iptables -A FORWARD -j ACCEPT")
			capture := s.capture()
			s.router.Sh(`printf '#!/bin/sh\nsleep 1\n' >/home/slow; chmod +x /home/slow; ` +
				`mount --bind /home/slow "$(command -v nft)"`)
			capture.Signal(signal)
			capture.Await("stopping")
			capture.Signal(signal)
			if result := s.ended(capture.Wait(), 0); strings.Contains(result.Stderr, "ended early") {
				t.Errorf("a host was not waited for:\n%s", result.Stderr)
			}
			s.contains(s.read("router/ip-addr.json"), "outside")
			s.wantNothingLeft()
		})
	}
}

func TestNohupIsRespected(t *testing.T) {
	lab.Long(t)
	s := newSite(t, "nohup")
	capture := s.admin.Start("nohup", "synpath", "capture", "--hosts", allHosts, "--duration", "0", "-w", s.saved)
	capture.Await("capturing on")
	capture.Signal(syscall.SIGHUP)
	s.fetch()
	s.fetch()
	s.stop(capture)
	s.wantFlows(healthyFlow, healthyFlow)
}

func TestLostTerminalOrPipeLeavesNoFolder(t *testing.T) {
	lab.Long(t)
	const trace = "env TMPDIR=/run/temporary synpath trace --hosts " + allHosts + " --from client sh -c "
	const endless = trace + "'while curl -s http://10.0.2.2; do sleep 0.1; done'"
	for name, run := range map[string]func(*site){
		"terminal": func(s *site) {
			terminal, _ := s.onTerminal(endless)
			terminal.Await("server saw")
			terminal.Signal(syscall.SIGKILL)
		},
		"standard error":  func(s *site) { s.admin.Sh(endless + " 2>&1 | grep -q 'server saw'") },
		"standard output": func(s *site) { s.admin.Sh(trace + "'curl -s http://10.0.2.2' | true") },
	} {
		t.Run(name, func(t *testing.T) {
			s := newSite(t, "script")
			s.admin.Sh("mkdir /run/temporary")
			run(s)
			s.wantNothingLeft()
			if left := s.admin.Sh("ls /run/temporary"); left != "" {
				t.Errorf("%s stayed behind", left)
			}
		})
	}
}

// flood sends SYNs from the client, each from another port or with another sequence number.
func (s *site) flood(count int) { s.sendSYNs(count, 0) }

// steadyFlood is slow enough for the kernel's queues of events to hold it, even on a busy machine.
func (s *site) steadyFlood(count int) { s.sendSYNs(count, 20*time.Millisecond) }

func (s *site) sendSYNs(count int, pause time.Duration) {
	const burst = 100
	s.client.Do(func() error {
		fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_RAW, syscall.IPPROTO_TCP)
		if err != nil {
			return err
		}
		defer syscall.Close(fd)
		syn := []byte{0, 0, 0, 99, 0, 0, 0, 0, 0, 0, 0, 0, 5 << 4, 2, 1, 0, 0, 0, 0, 0}
		to := &syscall.SockaddrInet4{Addr: [4]byte{10, 0, 2, 2}}
		for i := range count {
			binary.BigEndian.PutUint16(syn, uint16(1024+i%30_000))
			binary.BigEndian.PutUint32(syn[4:], uint32(i)*2654435761)
			if err := syscall.Sendto(fd, syn, 0, to); err != nil &&
				!errors.Is(err, syscall.EPERM) { // the client's own rules may drop it
				return err
			}
			if i%burst == 0 {
				time.Sleep(pause)
			}
		}
		return nil
	})
}

func TestFloodStopsAtTheSizeCap(t *testing.T) {
	lab.Long(t)
	s := newSite(t)
	capture := s.capture("--max-size", "2M")
	s.fetch()
	s.flood(50_000)
	s.ended(capture.Wait(), 0, "size cap of 2MB")
	if size := len(s.read("client/any.pcapng") + s.read("router/any.pcapng") + s.read("server/any.pcapng")); size > 2<<20+1<<16 {
		t.Errorf("the packets take %d bytes", size)
	}
	s.contains(strings.Join(s.flows(), "\n"), healthyFlow)
	s.wantNothingLeft()
}

func TestTraceInAFlood(t *testing.T) {
	lab.Long(t)
	s := newSite(t)
	trace := s.admin.Start(s.traceArgs("sh", "-c",
		"until [ -e /tmp/go ]; do sleep 0.05; done; curl -s http://10.0.2.2; until [ -e /tmp/end ]; do sleep 0.05; done")...)
	trace.Await("capturing on")
	s.flood(20_000)
	s.client.Sh("touch /tmp/go")
	s.flood(20_000)
	s.client.Sh("touch /tmp/end")
	s.reported(trace.Wait())
	s.wantFlows(healthyFlow)
}

func TestFloodDoesNotCrowdOutTheCommandsState(t *testing.T) {
	lab.Long(t)
	s := newSite(t)
	s.client.Sh("iptables -t nat -A OUTPUT -d 10.96.0.1 -j DNAT --to 10.0.2.2; " +
		"iptables -t nat -A POSTROUTING -o eth0 -j MASQUERADE --random-fully")
	s.client.Sh("iptables -A OUTPUT -p tcp --dport 83 -j DROP")
	s.router.Sh("iptables -A FORWARD -p tcp -m multiport --dports 82,99 -j DROP")
	trace := s.admin.Start(s.traceArgs("--patience", "0", "sh", "-c", `until [ -e /tmp/go ]; do sleep 0.05; done
		curl -s http://10.96.0.1:81; curl -sm0.2 http://10.0.2.2:82; curl -sm0.2 http://10.0.2.2:83
		echo called; until [ -e /tmp/end ]; do sleep 0.05; done`)...)
	trace.Await("capturing on")
	s.steadyFlood(20_000)
	s.client.Sh("touch /tmp/go")
	trace.Await("called")
	s.client.Sh("iptables -A OUTPUT -p tcp --dport 99 -j DROP")
	s.steadyFlood(8_000)
	s.client.Sh("touch /tmp/end")
	s.reported(trace.Wait())

	s.wantFlows("tcp 10.0.2.2:81 refused client router server", "tcp 10.0.2.2:82 no_reply client router")
	if entries := s.read("client/conntrack.txt"); strings.Count(entries, "dst=10.96.0.1") != 1 ||
		strings.Contains(entries, "dport=99 ") {
		t.Errorf("want the command's rewrite once, and nothing of the flood:\n%.2000s", entries)
	}
	if _, err := os.Stat(filepath.Join(s.saved, "router/drops.jsonl")); err == nil { // an old kernel gives no reasons
		s.contains(s.read("router/drops.jsonl"), "10.0.2.2:82")
		s.contains(s.read("client/drops.jsonl"), "10.0.2.2:83")
	}
}

func TestFullDiskHere(t *testing.T) {
	lab.Long(t)
	s := newSite(t)
	s.admin.Shf("mount -t tmpfs -o size=1m tmpfs %s", filepath.Dir(s.saved))
	capture := s.capture()
	s.fetch()
	s.flood(20_000)
	s.ended(capture.Wait(), 2, "no space left on device", "what was saved until then is in")
	s.contains(strings.Join(s.flows(), "\n"), healthyFlow)
	s.wantNothingLeft()
}

func TestFullDiskThere(t *testing.T) {
	lab.Long(t)
	s := newSite(t, "tcpdump")
	const shrink = "for dir in %s; do mount -o remount,size=$(($(df --output=used $dir | tail -1) + 256))k $dir; done"
	s.client.Shf(shrink, "/run")
	s.router.Shf(shrink, "/run /tmp /var/tmp /dev/shm")
	s.noteFiles()
	result := s.trace("curl", "-s", "http://10.0.2.2")
	if s.contains(result.Stderr, "router: captured with the host's tcpdump", "No space left"); strings.Contains(result.Stderr,
		"client: ") {
		t.Error("the client did not use another folder")
	}
	s.wantFlows(healthyFlow)
	s.wantNothingLeft()
}

func TestSudoPassword(t *testing.T) {
	s := newSite(t)
	s.admin.WriteFile("/run/askpass", "#!/bin/sh\necho \"$1\" >>/run/prompts\ncat /run/password\n", 0o755)
	args := []string{"SUDO_ASKPASS=/run/askpass", "synpath", "trace", "--hosts", "client,careful@router,careful@server", "--from",
		"client", "curl", "-s", "http://10.0.2.2"}

	s.ended(s.admin.Run(args[1:]...), 3, "sudo wants a password")
	s.admin.WriteFile("/run/password", "touch /tmp/ran\n", 0o600)
	s.ended(s.admin.Run(args...), 3, "router, server: not captured", "sudo refused the password")
	s.router.Sh("[ ! -e /tmp/ran ]")
	s.admin.WriteFile("/run/password", lab.SudoPassword+"\n", 0o600)
	s.ended(s.admin.Run(args...), 0, "capturing on client, router, server;")
	if prompts := s.admin.Sh("cat /run/prompts"); prompts != strings.Repeat("sudo password for router, server: \n", 2) {
		t.Errorf("prompts: %q", prompts)
	}
	s.wantNothingLeft()
}

// onTerminal runs a command line under a terminal of its own, and returns what types into it.
func (s *site) onTerminal(line string) (*lab.Process, *os.File) {
	keys, keyboard, err := os.Pipe()
	if err != nil {
		s.Fatal(err)
	}
	s.Cleanup(func() { _, _ = keys.Close(), keyboard.Close() })
	cmd := s.admin.Command("script", "-qec", "tty >/run/tty; stty cols 100; exec "+line, "/dev/null")
	cmd.Stdin = keys
	return s.admin.StartCommand(cmd), keyboard
}

func TestQuestionsOnTheTerminal(t *testing.T) {
	s := newSite(t, "script")
	s.admin.Sh("sed -i '/^192.168.0.3 /d' /etc/ssh/ssh_known_hosts; " +
		"echo 'UserKnownHostsFile /run/known' >>/etc/ssh/ssh_config; " +
		"sed -i '1i UserKnownHostsFile /run/known' /etc/ssh/ssh_config")
	capture, keyboard := s.onTerminal("synpath capture --hosts client,careful@router,server -w " + s.saved)
	for _, step := range [][2]string{
		{"continue connecting", "yes\n"}, {"sudo password for router:", "wrong\n"}, {"was refused",
			lab.SudoPassword + "\n"}, {"capturing on client, router, server ", ""},
	} {
		capture.Await(step[0])
		if strings.Contains(step[1], lab.SudoPassword) { // the prompt comes just before echo goes off
			s.admin.Await(`stty -a -F "$(cat /run/tty)" | grep -qw -- -echo`)
		}
		_, _ = keyboard.WriteString(step[1])
	}
	s.fetch()
	_, _ = keyboard.WriteString("\x03")
	if result := s.ended(capture.Wait(), 0); strings.Contains(result.Stdout, lab.SudoPassword) ||
		strings.Contains(result.Stdout, "note:") {
		t.Errorf("the password shows, or a host was lost:\n%s", result.Stdout)
	}
	s.contains(s.read("router/ip-addr.json"), "outside")
	s.wantNothingLeft()
}

func TestUnknownHostKeyAndNoSudo(t *testing.T) {
	s := newSite(t)
	s.admin.Sh("sed -i '/^192.168.0.3 /d' /etc/ssh/ssh_known_hosts")
	s.server.Sh("echo 'Defaults !authenticate' >>/etc/sudoers")
	s.ended(s.admin.Run("synpath", "capture", "--hosts", "router,guest@server", "-w", s.saved), 2,
		"router: cannot log in: Host key verification failed", "server: cannot become root", "sudoers")
	if _, err := os.Stat(s.saved); err == nil {
		t.Error("an empty folder was left")
	}
	s.wantNothingLeft()
}

func TestLoginScriptThatPrints(t *testing.T) {
	s := newSite(t)
	for _, h := range s.hosts() {
		h.WriteFile("/home/ops/.bashrc", `seq 50000; seq 50000 >&2; printf '\033[2Jno newline'; printf 'nor here' >&2`, 0o644)
	}
	if result := s.trace("curl", "-s", "http://10.0.2.2"); strings.Contains(result.Stderr, "\x1b") {
		t.Error("a control code reached the terminal")
	}
	s.wantFlows(healthyFlow)
}

func TestTwoCapturesAtOnce(t *testing.T) {
	s := newSite(t)
	s.noteFiles()
	firstFolder, first := s.saved, s.capture()
	s.saved += "-2"
	second := s.capture()
	s.fetch()
	s.stop(second)
	s.wantFlows(healthyFlow)
	s.client.Sh("curl -s http://10.0.2.2")
	s.stop(first)
	s.saved = firstFolder
	s.wantFlows(healthyFlow, healthyFlow, "tcp 192.168.0.2:22 ok client", "tcp 192.168.0.3:22 ok router",
		"tcp 192.168.0.4:22 ok server")
	s.wantNothingLeft()
}

// The router's login script plays the agent, and lies.
func TestHostIsNotTrusted(t *testing.T) {
	s := newSite(t)
	var lies bytes.Buffer
	out := stream.NewWriter(&lies)
	_ = out.Send(stream.KindNotice, []byte("\x1b]0;title\a"))
	_ = out.Send(stream.KindOutput, []byte("not the command's"))
	_ = out.SendFile("../../escaped", []byte("x"))
	s.router.WriteFile("/home/lies", lies.String(), 0o644)
	s.router.WriteFile("/home/ops/.bashrc", `mark=$(grep -om1 'synpath-[A-Z0-9]*' | head -1)
		printf "@$mark %s\n" 'login 1' 'ready Linux x86_64' running >&2; echo $mark; cat /home/lies; cat >/dev/null; exit`, 0o644)

	result := s.trace("curl", "-s", "http://10.0.2.2")
	if s.contains(result.Stderr, "no part of a capture", `\x1b]0;title`); strings.ContainsAny(result.String(), "\x1b\a") ||
		strings.Contains(result.Stderr, "not the command's") {
		t.Errorf("the host wrote to the terminal: %q", result)
	}
	s.admin.Shf("! find %s | grep escaped", filepath.Dir(filepath.Dir(s.saved)))
	s.wantFlows("tcp 10.0.2.2:80 ok client server")
}

func TestJumpHostIsNotOverrun(t *testing.T) {
	lab.Long(t)
	s := newSite(t)
	const count = 24
	config := "Host twin*\n HostName 192.168.0.4\n User ops\n IdentityFile " + s.lab.Dir + "/ssh-key\n" +
		" KexAlgorithms curve25519-sha256\n ProxyJump router\n"
	s.admin.Feed(config, "tee", "-a", "/etc/ssh/ssh_config")
	var hosts []string
	for i := range count {
		hosts = append(hosts, "twin"+strconv.Itoa(i))
	}
	result := s.ended(s.admin.Run("synpath", "capture", "--duration", "10ms", "--hosts", strings.Join(hosts, ","), "-w", s.saved),
		0)
	if reached := 1 + strings.Count(result.Stderr, "same machine"); reached != count {
		t.Errorf("%d of %d logins succeeded:\n%s", reached, count, result.Stderr)
	}
}
