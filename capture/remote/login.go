package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"synpath/capture/stream"
)

const (
	// DefaultTimeout is how long a host may take over each step of its login.
	DefaultTimeout = 10 * time.Second
	// sshd starts to refuse connections when ten have not logged in yet, and a jump host gets those of every host.
	maxJumpLogins   = 8
	maxDirectLogins = 64
)

// Dialer says how to reach hosts. The zero value uses ssh. It must not be copied once it is used.
type Dialer struct {
	// Via stands in for ssh. It is a command line for sh in which {host} stands for a host's address.
	Via     string
	Timeout time.Duration
	// MaxLogins bounds the logins in progress. If it is 0, the bound depends on whether a jump host is in the way.
	MaxLogins int
	// KeepAgent leaves the agent on each host for the next run.
	KeepAgent bool

	setUp        sync.Once
	direct, jump chan struct{}
	terminal     sync.Mutex
}

// login is a shell as the login user.
type login struct {
	*shell
	pid        int
	connection stream.Login // zero unless it is by ssh
}

// Check refuses settings that could not work for any host.
func (d *Dialer) Check() error {
	if d.Via != "" && !strings.Contains(d.Via, "{host}") {
		return errors.New("--via needs {host} where the host's name goes, as in --via 'docker exec -i {host}'")
	}
	return nil
}

func (d *Dialer) timeout() time.Duration { return cmp.Or(d.Timeout, DefaultTimeout) }

func (d *Dialer) command(target Target, interactive bool) []string {
	switch {
	case target.Address == "":
		return []string{"/bin/sh"}
	case d.Via != "":
		// The address is a parameter and never part of the script, whether or not the user put quotes around {host}.
		script := strings.NewReplacer(`'{host}'`, `"$1"`, `"{host}"`, `"$1"`, "{host}", `"$1"`).Replace(d.Via)
		return []string{"/bin/sh", "-c", script + " sh", "sh", target.Address}
	}
	argv := []string{"ssh", "-T", "-o", "ClearAllForwardings=yes", "-o", "ServerAliveInterval=5"}
	if !interactive {
		argv = append(argv, "-o", "BatchMode=yes", "-o", fmt.Sprintf("ConnectTimeout=%d", max(d.timeout()/time.Second, 1)))
	}
	return append(argv, "--", target.Address, "sh")
}

// logIn first tries without a terminal, beside other hosts. A host that has questions, about its key or a password,
// is tried again with the terminal to itself. The script runs as soon as there is a shell.
func (d *Dialer) logIn(ctx context.Context, target Target, manyHosts bool, script string) (*login, error) {
	slots := d.slotsFor(ctx, target, manyHosts)
	select {
	case slots <- struct{}{}:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	l, err := d.attempt(ctx, target, false, script)
	<-slots
	switch {
	case err == nil || !hasQuestions(err):
		return l, err
	case !canAsk():
		return nil, fmt.Errorf("%w (there is no terminal to ask on: see that a plain login to %s works)", err, target.Address)
	}
	d.terminal.Lock()
	defer d.terminal.Unlock()
	return d.attempt(ctx, target, true, script)
}

func hasQuestions(err error) bool {
	signs := []string{"Host key verification failed", "Permission denied", "a terminal is required", "a password is required",
		"Connection closed by UNKNOWN"}
	return slices.ContainsFunc(signs, func(sign string) bool { return strings.Contains(err.Error(), sign) })
}

func canAsk() bool {
	terminal, err := os.Open("/dev/tty")
	return err == nil && terminal.Close() == nil || os.Getenv("SSH_ASKPASS") != ""
}

func (d *Dialer) slotsFor(ctx context.Context, target Target, manyHosts bool) chan struct{} {
	d.setUp.Do(func() {
		d.direct, d.jump = make(chan struct{}, cmp.Or(d.MaxLogins, maxDirectLogins)), make(chan struct{}, maxJumpLogins)
	})
	if !manyHosts || d.MaxLogins > 0 || target.Address == "" {
		return d.direct
	}
	if d.Via != "" {
		return d.jump
	}
	d.direct <- struct{}{}
	defer func() { <-d.direct }()
	if _, direct := sshRoute(ctx, target.Address); !direct {
		return d.jump
	}
	return d.direct
}

// sshRoute asks ssh where its configuration leads, and whether it goes there without a jump host.
func sshRoute(ctx context.Context, address string) (hostName string, direct bool) {
	output, err := exec.CommandContext(ctx, "ssh", "-G", "--", address).Output()
	config := "\n" + string(output)
	_, hostName, _ = strings.Cut(config, "\nhostname ")
	hostName, _, _ = strings.Cut(hostName, "\n")
	return hostName, err == nil && !strings.Contains(config, "\nproxyjump ") && !strings.Contains(config, "\nproxycommand ")
}

// NodeTarget reaches a cluster's node by its name if ssh's configuration or DNS knows that, and else by its address.
func (d *Dialer) NodeTarget(ctx context.Context, name string, addrs []netip.Addr) (Target, error) {
	target, err := ParseTarget(name)
	if err != nil || target.Address != name || target.Name != name {
		return target, fmt.Errorf("the cluster has a node named %q, which is no host name", name)
	}
	if d.Via != "" || len(addrs) == 0 {
		return target, nil
	}
	if hostName, direct := sshRoute(ctx, name); hostName != name || !direct {
		return target, nil
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if _, err := net.DefaultResolver.LookupHost(ctx, name); err != nil {
		target.Address = addrs[0].String()
	}
	return target, nil
}

func (d *Dialer) attempt(ctx context.Context, target Target, interactive bool, script string) (*login, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	s, err := startShell(d.command(target, interactive), !interactive)
	if err != nil {
		return nil, err
	}
	// The shell reads a compound command whole before it runs any of it, so the script may go on to read its input.
	s.send("{ %s; say login $$ $SSH_CONNECTION; %s; }", s.prelude(), script)
	timeout := d.timeout() + time.Second // ssh's own message says more
	if interactive {
		timeout = 0
	}
	e, err := s.next(ctx, timeout)
	if err != nil {
		s.close()
		return nil, err
	}
	l := &login{shell: s}
	fields := append(strings.Fields(e.rest), "", "", "", "", "")
	l.pid, _ = strconv.Atoi(fields[0])
	if target.Address != "" {
		l.connection = stream.Login{Client: parseEnd(fields[1], fields[2]), Server: parseEnd(fields[3], fields[4])}
	}
	return l, nil
}

func parseEnd(addrText, portText string) netip.AddrPort {
	addr, err := netip.ParseAddr(addrText)
	if err != nil {
		return netip.AddrPort{}
	}
	port, _ := strconv.ParseUint(portText, 10, 16)
	return netip.AddrPortFrom(addr.Unmap().WithZone(""), uint16(port))
}
