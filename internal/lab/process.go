package lab

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"time"
)

// A Result is what a command printed and how it ended.
type Result struct {
	Stdout, Stderr string
	// Status is the exit status, or -1 after a signal.
	Status int
}

func (r Result) String() string {
	return fmt.Sprintf("exit status %d\n%s%s", r.Status, r.Stdout, r.Stderr)
}

// Sh runs a bash script as root and returns its standard output. Any command that fails in it fails the test.
func (h *Host) Sh(script string) string {
	h.lab.t.Helper()
	result := h.Try(script)
	if result.Status != 0 {
		h.lab.t.Fatalf("%s: %s\n%v", h.Name, script, result)
	}
	return result.Stdout
}

// Shf is Sh with fmt.Sprintf.
func (h *Host) Shf(format string, args ...any) string {
	h.lab.t.Helper()
	return h.Sh(fmt.Sprintf(format, args...))
}

// Try runs a bash script that may fail.
func (h *Host) Try(script string) Result {
	h.lab.t.Helper()
	return h.Run("bash", "-ec", script)
}

// Await repeats a script until it succeeds.
func (h *Host) Await(script string) {
	h.lab.t.Helper()
	Eventually(h.lab.t, h.Name+": "+script, func() bool { return h.Try(script).Status == 0 })
}

// Run runs a command that may fail. Leading NAME=value arguments set its environment.
func (h *Host) Run(argv ...string) Result {
	h.lab.t.Helper()
	return h.Start(argv...).Wait()
}

// Feed runs a command with the given standard input, and fails the test if it fails.
func (h *Host) Feed(input string, argv ...string) string {
	h.lab.t.Helper()
	cmd := h.Command(argv...)
	cmd.Stdin = strings.NewReader(input)
	result := h.StartCommand(cmd).Wait()
	if result.Status != 0 {
		h.lab.t.Fatalf("%s: %q\n%v", h.Name, argv, result)
	}
	return result.Stdout
}

// NFT loads an nftables rule set.
func (h *Host) NFT(rules string) {
	h.lab.t.Helper()
	h.Feed(rules, "nft", "-f", "-")
}

// Start starts a command, which runs until it ends or the host does.
func (h *Host) Start(argv ...string) *Process {
	h.lab.t.Helper()
	return h.StartCommand(h.Command(argv...))
}

// Command prepares a command for StartCommand, in a session of its own and in the lab's Dir. The caller may set its
// streams, folder and SysProcAttr, but must not start it: it would run on the machine.
func (h *Host) Command(argv ...string) *exec.Cmd {
	if h.pod != "" {
		argv = append([]string{"ip", "netns", "exec", h.pod, "env"}, argv...)
	}
	// env looks the program up on the host's PATH, and then becomes it.
	cmd := exec.Command("/usr/bin/env", argv...)
	cmd.Env, cmd.Dir = h.lab.environment(), h.lab.Dir
	cmd.WaitDelay = 5 * time.Second // a daemon may keep the streams open
	ownSession(cmd)
	return cmd
}

// StartCommand starts a command from Command on the host. Streams that the caller left unset are collected.
func (h *Host) StartCommand(cmd *exec.Cmd) *Process {
	h.lab.t.Helper()
	p := &Process{host: h, cmd: cmd, done: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = &p.stdout
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.stderr
	}
	var namespaces []string
	for _, kind := range []string{"net", "uts", "ipc", "pid", "mnt"} { // mnt last: it replaces /proc
		namespaces = append(namespaces, h.namespace(kind))
	}
	if err := inNamespaces(namespaces, cmd.Start); err != nil {
		h.lab.t.Fatalf("%s: start %q: %v", h.Name, cmd.Args[1:], err)
	}
	go func() {
		_ = cmd.Wait() // a host cannot end until its processes are reaped
		close(p.done)
	}()
	return p
}

// Via returns the words that, put before a command, run it on the host. It needs nsenter, and suits code under test
// that starts commands itself.
func (h *Host) Via() []string {
	return []string{"nsenter", "-t", fmt.Sprint(h.pid), "-m", "-u", "-i", "-p", "--net=" + h.NetNS()}
}

// A Process is a command that was started on a host.
type Process struct {
	host           *Host
	cmd            *exec.Cmd
	stdout, stderr syncBuffer
	done           chan struct{}
}

// Pid returns the process's id as the test sees it. It is also the id of its process group.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Signal signals the process, if it still runs.
func (p *Process) Signal(signal os.Signal) { _ = p.cmd.Process.Signal(signal) }

// Output returns both streams so far.
func (p *Process) Output() string { return p.stdout.String() + p.stderr.String() }

// Await waits until the process has printed text on either stream.
func (p *Process) Await(text string) {
	t := p.host.lab.t
	t.Helper()
	Eventually(t, fmt.Sprintf("%q from %q", text, p.cmd.Args[1:]), func() bool {
		select {
		case <-p.done:
			if !strings.Contains(p.Output(), text) {
				t.Fatalf("%s: %q ended without printing %q: %v", p.host.Name, p.cmd.Args[1:], text, p.Wait())
			}
		default:
		}
		return strings.Contains(p.Output(), text)
	})
}

// Wait waits for the process to end.
func (p *Process) Wait() Result {
	t := p.host.lab.t
	t.Helper()
	select {
	case <-p.done:
	case <-time.After(waitLimit):
		t.Fatalf("%s: %q did not end\n%s", p.host.Name, p.cmd.Args[1:], p.Output())
	}
	return Result{p.stdout.String(), p.stderr.String(), p.cmd.ProcessState.ExitCode()}
}

// A syncBuffer is a buffer that can be read while a process writes to it.
type syncBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (t *syncBuffer) Write(p []byte) (int, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.Write(p)
}

func (t *syncBuffer) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.text.String()
}
