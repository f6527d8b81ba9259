package lab

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
)

// A Host is one machine of the lab, or a pod on one.
type Host struct {
	Name string
	// IP is the first address that the host was given.
	IP string

	*machine
	pod string // the named network namespace; empty for the machine's own
}

// A machine is what a host shares with its pods.
type machine struct {
	lab     *Lab
	pid     int      // of process 1, as the test sees it
	private []string // the folders that start empty

	mu       sync.Mutex
	shutdown []func()
}

// boot is process 1. It ends when the test's end of its input closes, and the kernel then kills the rest of the host.
const boot = `
name=$1; shared=$2; shift 2
cd "$shared"
mount -t proc proc /proc
mount -t sysfs sysfs /sys
for dir; do mount -t tmpfs -o mode=755 tmpfs "$dir"; done
case "$*" in */tmp*) chmod 1777 /tmp /var/tmp /dev/shm; esac
mkdir -p "$shared" /run/lab/etc /run/lab/etc.work /run/lab/root
mount --no-canonicalize --bind . "$shared"
mount -t overlay -o lowerdir=/etc,upperdir=/run/lab/etc,workdir=/run/lab/etc.work overlay /etc
rm -f /etc/resolv.conf
echo 'nameserver 127.0.0.1' >/etc/resolv.conf
printf '127.0.0.1 localhost %s\n::1 localhost\n' "$name" >/etc/hosts
sed -i 's|^root:.*|root:x:0:0::/run/lab/root:/bin/bash|' /etc/passwd
echo "$name" >/proc/sys/kernel/hostname
echo 1 >/proc/sys/net/ipv4/ip_forward
` + resetNetwork + `
echo ready
read -r || :`

// resetNetwork undoes what a new network namespace inherits from the machine, and makes IPv6 addresses usable at once.
const resetNetwork = `
for setting in /proc/sys/net/ipv4/conf/*/rp_filter /proc/sys/net/ipv6/conf/*/accept_dad; do
	[ ! -e "$setting" ] || echo 0 >"$setting"
done
ip link set lo up`

// Host starts a host that forwards IPv4 and has only a loopback interface. It runs the machine's programs, with its own
// /etc, and its own empty /tmp, /var/tmp, /dev/shm, /run, /home, /var/log, /var/cache and home for root.
func (l *Lab) Host(name string) *Host {
	l.t.Helper()
	return l.start(name, "/run", "/var/log", "/var/cache", "/home", "/tmp", "/var/tmp", "/dev/shm")
}

// Workstation starts a host that also sees the test's files: the checkout and t.TempDir. Its /home and /tmp are therefore
// the machine's, so a test's scratch files belong in /run.
func (l *Lab) Workstation(name string) *Host {
	l.t.Helper()
	return l.start(name, "/run", "/var/log", "/var/cache")
}

func (l *Lab) start(name string, private ...string) *Host {
	l.t.Helper()
	cmd := isolate(exec.Command("bash", append([]string{"-ec", boot, "init", name, l.Dir}, private...)...))
	cmd.Env = l.environment()
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdin, err := cmd.StdinPipe()
	l.check(err)
	output, err := cmd.StdoutPipe()
	l.check(err)
	l.check(cmd.Start())

	h := &Host{Name: name, machine: &machine{lab: l, pid: cmd.Process.Pid, private: private}}
	h.onShutdown(func() {
		_ = stdin.Close()
		_ = cmd.Wait()
	})
	l.t.Cleanup(h.Kill)
	if _, err := bufio.NewReader(output).ReadString('\n'); err != nil {
		h.Kill()
		l.t.Fatalf("start host %s: %s", name, &stderr)
	}
	return h
}

func (l *Lab) environment() []string {
	return []string{"PATH=" + l.Dir + "/bin:" + systemPath + ":" + os.Getenv("PATH"), "HOME=/run/lab/root", "LANG=C.UTF-8"}
}

// Kill ends every process and server of the host and its pods.
func (m *machine) Kill() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, stop := range m.shutdown {
		stop()
	}
	m.shutdown = nil
}

func (m *machine) onShutdown(stop func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.shutdown = append(m.shutdown, stop)
}

func (m *machine) closeOnShutdown(c io.Closer) { m.onShutdown(func() { _ = c.Close() }) }

// Do calls f in the host's network namespace. Sockets that f opens and programs that it starts stay there; goroutines
// that it starts do not. f sees the test's files, and the host's /proc/sys/net and /proc/thread-self/net.
func (h *Host) Do(f func() error) {
	h.lab.t.Helper()
	if err := inNamespaces([]string{h.NetNS()}, f); err != nil {
		h.lab.t.Fatalf("%s: %v", h.Name, err)
	}
}

// NetNS returns the file by which the test can name the host's network namespace.
func (h *Host) NetNS() string {
	if h.pod != "" {
		return h.Path("/run/netns/" + h.pod)
	}
	return h.namespace("net")
}

func (m *machine) namespace(kind string) string { return fmt.Sprintf("/proc/%d/ns/%s", m.pid, kind) }

// Path returns the name by which the test reaches a file of the host.
func (m *machine) Path(name string) string { return fmt.Sprintf("/proc/%d/root%s", m.pid, name) }

// WriteFile writes a file on the host, with any folders that it needs.
func (m *machine) WriteFile(name, content string, mode fs.FileMode) {
	m.lab.t.Helper()
	m.lab.check(os.MkdirAll(filepath.Dir(m.Path(name)), 0o755))
	m.lab.check(os.WriteFile(m.Path(name), []byte(content), mode))
}

// Processes lists the command lines of the host's live processes, apart from process 1.
func (m *machine) Processes() []string {
	files, _ := filepath.Glob(m.Path("/proc/[0-9]*/cmdline"))
	var commands []string
	for _, file := range files {
		if line, _ := os.ReadFile(file); len(line) > 0 && file != m.Path("/proc/1/cmdline") {
			commands = append(commands, strings.TrimSpace(strings.ReplaceAll(string(line), "\x00", " ")))
		}
	}
	return commands
}

// Files lists what the host's own folders hold, changes to /etc included. Two lists show what a program left behind.
// It leaves out /var/log and /run/sudo, where any login leaves its mark.
func (m *machine) Files() []string {
	var names []string
	for _, dir := range m.private {
		_ = filepath.WalkDir(m.Path(dir), func(path string, _ fs.DirEntry, _ error) error {
			name := strings.TrimPrefix(path, m.Path(""))
			if name == m.lab.Dir || name == "/var/log" || name == "/run/sudo" {
				return fs.SkipDir
			}
			names = append(names, name)
			return nil
		})
	}
	return names
}
