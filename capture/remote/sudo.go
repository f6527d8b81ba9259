package remote

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"

	"synpath/capture/agent"
)

// These scripts end in a shell that reports "ready" and its platform. After sudo nothing more may run, since a
// password could be waiting on the input.
const (
	stayScript = `say ready $(uname -sm)`
	rootShell  = `sh -c 'echo "@$0 ready $(uname -sm)" >&2; exec sh' $mark; exit`
	unlessRoot = `if [ "$(id -u)" = 0 ]; then ` + stayScript + `; else `
	sudoScript = unlessRoot + `sudo -S -p "@$mark password$nl" ` + rootShell + `; fi`
	// A prompt that gets no answer counts as a failed password, so sudo must not prompt where nobody can be asked.
	silentScript = unlessRoot + `sudo -n ` + rootShell + `; fi`
	tryScript    = `if sudo -n true 2>/dev/null; then sudo -n ` + rootShell + `; else ` + stayScript + `; fi`
)

func privilegeScript(target Target) string {
	switch {
	case target.Address == "" && agent.MayCapture():
		return stayScript
	case target.Optional:
		return tryScript
	case !hasTerminal() && os.Getenv("SUDO_ASKPASS") == "":
		return silentScript
	}
	return sudoScript
}

// becomeRoot answers sudo, and returns the host's platform as uname -sm prints it.
func (d *Dialer) becomeRoot(ctx context.Context, l *login, name string, passwords *passwordPrompt) (string, error) {
	var round *passwordRound
	for again := false; ; again = true {
		e, err := l.next(ctx, d.timeout())
		if round != nil {
			round.tried(name, e.word == "password")
		}
		switch {
		case err != nil && mentions(err, "a password is required"):
			return "", errors.New("sudo wants a password: there is no terminal to ask on, and SUDO_ASKPASS is not set")
		case err != nil:
			return "", fmt.Errorf("cannot become root: %w", err)
		case e.word == "ready":
			l.send("%s", l.prelude())
			return e.rest, nil
		case e.word != "password":
			return "", fmt.Errorf("cannot become root: unexpected answer %q", e.word)
		}
		if round, err = passwords.get(name, again); err != nil {
			return "", err
		}
		l.send("%s", round.password)
	}
}

// passwordPrompt asks once for all the hosts whose sudo wants a password. It waits until every other login has got that far.
type passwordPrompt struct {
	ask func(hosts []string, again bool) (string, error)

	mu      sync.Mutex
	pending int
	round   *passwordRound
}

// passwordRound is one question. The first host tries the answer alone, so that a typing mistake fails only once.
type passwordRound struct {
	hosts    []string
	again    bool
	done     chan struct{}
	password string
	err      error

	firstTried   chan struct{}
	firstRefused bool
}

func (r *passwordRound) tried(host string, refused bool) {
	if host == r.hosts[0] {
		r.firstRefused = refused
		close(r.firstTried)
	}
}

// get returns a round whose password the host should try. The caller must then call its tried.
func (p *passwordPrompt) get(host string, again bool) (*passwordRound, error) {
	p.mu.Lock()
	if p.round == nil {
		p.round = &passwordRound{done: make(chan struct{}), firstTried: make(chan struct{}), again: again}
	}
	round := p.round
	round.hosts = append(round.hosts, host)
	p.mu.Unlock()
	p.markDone()
	<-round.done
	switch {
	case round.err == nil && round.password != "" && !strings.Contains(round.password, "\n"):
		if host == round.hosts[0] {
			return round, nil
		}
		if <-round.firstTried; round.firstRefused {
			return p.get(host, true)
		}
		return round, nil
	case again:
		return nil, errors.New("sudo refused the password")
	case round.err != nil:
		return nil, fmt.Errorf("sudo wants a password: %w", round.err)
	}
	return nil, errors.New("sudo wants a password, and none was given")
}

// markDone counts off a host that is root, has failed, or waits for the password.
func (p *passwordPrompt) markDone() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.pending--; p.pending > 0 || p.round == nil {
		return
	}
	round := p.round
	p.round, p.pending = nil, len(round.hosts)
	slices.Sort(round.hosts)
	round.password, round.err = p.ask(round.hosts, round.again)
	close(round.done)
}
