package remote

import (
	"context"
	"errors"
	"fmt"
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
	sudoScript = `if [ "$(id -u)" = 0 ]; then ` + stayScript + `; else sudo -S -p "@$mark password$nl" ` + rootShell + `; fi`
	tryScript  = `if sudo -n true 2>/dev/null; then sudo -n ` + rootShell + `; else ` + stayScript + `; fi`
)

func privilegeScript(target Target) string {
	switch {
	case target.Address == "" && agent.MayCapture():
		return stayScript
	case target.Optional:
		return tryScript
	}
	return sudoScript
}

// becomeRoot answers sudo, and returns the host's platform as uname -sm prints it.
func (d *Dialer) becomeRoot(ctx context.Context, l *login, name string, passwords *passwordPrompt) (string, error) {
	for again := false; ; again = true {
		e, err := l.next(ctx, d.timeout())
		switch {
		case err != nil:
			return "", fmt.Errorf("cannot become root: %w", err)
		case e.word == "ready":
			l.send("%s", l.prelude())
			return e.rest, nil
		case e.word != "password":
			return "", fmt.Errorf("cannot become root: unexpected answer %q", e.word)
		}
		password, err := passwords.get(name, again)
		if err != nil {
			return "", err
		}
		l.send("%s", password)
	}
}

// passwordPrompt asks once for all the hosts whose sudo wants a password. It waits until every other login has got that far.
type passwordPrompt struct {
	ask func(hosts []string, again bool) (string, error)

	mu      sync.Mutex
	pending int
	round   *passwordRound
}

type passwordRound struct {
	hosts    []string
	again    bool
	done     chan struct{}
	password string
	err      error
}

func (p *passwordPrompt) get(host string, again bool) (string, error) {
	p.mu.Lock()
	if p.round == nil {
		p.round = &passwordRound{done: make(chan struct{}), again: again}
	}
	round := p.round
	round.hosts = append(round.hosts, host)
	p.mu.Unlock()
	p.markDone()
	<-round.done
	switch {
	case round.err == nil && round.password != "" && !strings.Contains(round.password, "\n"):
		return round.password, nil
	case again:
		return "", errors.New("sudo refused the password")
	case round.err != nil:
		return "", fmt.Errorf("sudo wants a password: %w", round.err)
	}
	return "", errors.New("sudo wants a password, and none was given")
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
