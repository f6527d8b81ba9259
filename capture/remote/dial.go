package remote

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"sync"

	"synpath/capture/agent"
	"synpath/capture/libpcap"
	"synpath/capture/stream"
)

// Conn carries the stream to and from one host's agent.
type Conn struct {
	io.Reader
	io.Writer
	// LoginPID is the login user's shell on the host.
	LoginPID int
	// User is nil on every host but this machine.
	User *stream.User
	// Login is the ssh connection itself, if it is known.
	Login stream.Login
	// Notice says how the host is captured, if that is not the usual way.
	Notice string

	shell *shell
	stop  func()
}

// Close ends the agent and the local process. It may be called again, and while Read or Write waits.
func (c *Conn) Close() {
	c.stop()
	c.shell.close()
}

// Failure explains a stream that ended early.
func (c *Conn) Failure() error { return c.shell.failure() }

// DialAll reaches all the targets at once. It calls visit, on a goroutine for each, as soon as that target's agent
// runs or has failed, and returns when every call has.
func (d *Dialer) DialAll(ctx context.Context, targets []Target, visit func(index int, conn *Conn, err error)) {
	passwords := &passwordPrompt{pending: len(targets), ask: func(hosts []string, again bool) (string, error) {
		d.terminal.Lock()
		defer d.terminal.Unlock()
		return askSudoPassword(ctx, hosts, again)
	}}
	var dials sync.WaitGroup
	for i, target := range targets {
		dials.Go(func() {
			conn, err := d.dial(ctx, target, len(targets) > maxJumpLogins, passwords)
			visit(i, conn, err)
		})
	}
	dials.Wait()
}

func (d *Dialer) dial(ctx context.Context, target Target, manyHosts bool, passwords *passwordPrompt) (*Conn, error) {
	l, err := d.logIn(ctx, target, manyHosts, privilegeScript(target))
	if err != nil {
		passwords.markDone()
		failure := "cannot log in"
		if target.InPod {
			failure = "cannot reach the node"
		}
		return nil, fmt.Errorf("%s: %w", failure, err)
	}
	platform, err := d.becomeRoot(ctx, l, target.Name, passwords)
	passwords.markDone()
	conn := &Conn{Reader: l.shell, Writer: l.stdin, LoginPID: l.pid, Login: l.connection, shell: l.shell, stop: func() {}}
	if target.Address == "" {
		conn.User = caller()
	}
	if err == nil {
		err = d.startAgent(ctx, conn, target, platform)
	}
	if reason, ok := errors.AsType[noAgentError](err); ok && !target.InPod {
		conn.Notice, err = fmt.Sprintf("captured with the host's tcpdump, since %v", reason), nil
		serveWithTcpdump(conn)
	}
	if err != nil {
		l.close()
		return nil, err
	}
	return conn, nil
}

// noAgentError is why a host gets no agent. Its shell is still there.
type noAgentError string

func (c noAgentError) Error() string { return string(c) }

func (d *Dialer) startAgent(ctx context.Context, conn *Conn, target Target, platform string) error {
	if target.Address == "" {
		if runtime.GOOS != "linux" && !libpcap.Available {
			return noAgentError("this synpath was built without libpcap")
		}
		self, err := os.Executable()
		if err == nil {
			conn.shell.send("say running; begin; exec %s", quote(self, AgentCommand, agent.ModeServe))
			_, err = conn.shell.next(ctx, d.timeout())
		}
		return err
	}
	program, err := programFor(platform)
	if err != nil {
		return err
	}
	if program.isSelf {
		conn.Notice = selfNotice
	}
	return d.install(ctx, conn.shell, program, target.InPod)
}
