package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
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
	// Pods, if it is set, reaches the cluster's nodes.
	Pods *Pods

	setUp        sync.Once
	direct, jump chan struct{}
	terminal     sync.Mutex // held while the user is asked something

	askpassOnce sync.Once
	askpass     *askpassServer
	askpassErr  error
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
	if d.Pods != nil {
		return d.Pods.check()
	}
	return nil
}

func (d *Dialer) timeout() time.Duration { return cmp.Or(d.Timeout, DefaultTimeout) }

// Close removes what the logins needed. Close the connections first.
func (d *Dialer) Close() {
	if d.Pods != nil {
		d.Pods.close()
	}
	if d.askpass != nil {
		d.askpass.close()
	}
}

// transport is a local command that ends in a shell on a host.
type transport struct {
	argv []string
	env  []string // added to this program's
}

func (d *Dialer) transportTo(ctx context.Context, target Target) (t transport, err error) {
	switch {
	case target.InPod && d.Pods == nil:
		return t, errors.New("synpath creates a pod only with --via-pods")
	case target.InPod:
		return d.Pods.transportTo(ctx, target.Address)
	case target.Address == "":
		return transport{argv: []string{"/bin/sh"}}, nil
	case d.Via != "":
		// The address is a parameter and never part of the script, whether or not the user put quotes around {host}.
		script := strings.NewReplacer(`'{host}'`, `"$1"`, `"{host}"`, `"$1"`, "{host}", `"$1"`).Replace(d.Via)
		t.argv = []string{"/bin/sh", "-c", script + " sh", "sh", target.Address}
	default:
		t.argv = d.sshCommand(target.Address)
	}
	// A script given as --via may run ssh too. sshpass gives ssh a terminal of its own, and must get the question.
	if strings.Contains(d.Via, "sshpass") {
		return t, nil
	}
	d.askpassOnce.Do(func() { d.askpass, d.askpassErr = startAskpassServer(&d.terminal) })
	if d.askpassErr != nil {
		return t, fmt.Errorf("prepare for ssh's questions: %w", d.askpassErr)
	}
	t.env = d.askpass.environment()
	return t, nil
}

// logIn gets a shell, which runs the script at once. Logins run in parallel and have no terminal. A helper that needs one
// for itself, such as sudo in --via, is run again with the terminal, alone.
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
	case err == nil:
	case target.InPod:
		err = explainRefusal(err)
	case !canAsk() && mentions(err, "Host key verification failed", "Permission denied"):
		err = fmt.Errorf("%w (there is no terminal to ask on: check that a plain login to %s works)", err, target.Address)
	case hasTerminal() && mentions(err, queuedTooLong, "a terminal is required", "a password is required", "/dev/tty"):
		d.terminal.Lock()
		defer d.terminal.Unlock()
		return d.attempt(ctx, target, true, script)
	}
	return l, err
}

func mentions(err error, texts ...string) bool {
	return slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(err.Error(), text) })
}

func canAsk() bool { return hasTerminal() || os.Getenv("SSH_ASKPASS") != "" }

func (d *Dialer) slotsFor(ctx context.Context, target Target, manyHosts bool) chan struct{} {
	d.setUp.Do(func() {
		d.direct, d.jump = make(chan struct{}, cmp.Or(d.MaxLogins, maxDirectLogins)), make(chan struct{}, maxJumpLogins)
	})
	if !manyHosts || d.MaxLogins > 0 || target.Address == "" {
		return d.direct
	}
	if d.Via != "" || target.InPod { // each kubectl takes much memory
		return d.jump
	}
	d.direct <- struct{}{}
	defer func() { <-d.direct }()
	if _, direct := sshRoute(ctx, target.Address); !direct {
		return d.jump
	}
	return d.direct
}

func (d *Dialer) attempt(ctx context.Context, target Target, interactive bool, script string) (*login, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	via, err := d.transportTo(ctx, target)
	if err != nil {
		return nil, err
	}
	if interactive {
		via.env = nil
	}
	s, err := startShell(via, !interactive)
	if err != nil {
		return nil, err
	}
	if d.Via != "" { // such a command may pass this program's environment on
		script = "unset SSH_ASKPASS SSH_ASKPASS_REQUIRE; " + script
	}
	// The shell reads a compound command whole before it runs any of it, so the script may go on to read its input.
	s.send("{ %s; say login $$ $SSH_CONNECTION; %s; }", s.prelude(), script)
	timeout := d.timeout() + time.Second // ssh's own message says more
	if interactive {
		timeout = 0
	}
	e, err := s.next(ctx, timeout)
	for errors.Is(err, errNoAnswer) && via.env != nil && d.askpass.keptUserBusy(timeout) {
		e, err = s.next(ctx, timeout)
	}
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
