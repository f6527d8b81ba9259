package remote

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"unicode"

	"golang.org/x/term"
)

func hasTerminal() bool {
	terminal, err := os.Open("/dev/tty")
	return err == nil && terminal.Close() == nil
}

// askSudoPassword asks on the terminal or, without one, runs the program that SUDO_ASKPASS names.
func askSudoPassword(ctx context.Context, hosts []string, again bool) (string, error) {
	prompt := fmt.Sprintf("sudo password for %s: ", strings.Join(hosts, ", "))
	switch {
	case hasTerminal() && again:
		return askTerminal(ctx, "That password was refused. Try again, or press Enter to go on without them.\n"+prompt, false)
	case hasTerminal():
		return askTerminal(ctx, prompt, false)
	case again:
		return "", errors.New("the same wrong answer again could lock the account")
	}
	return askProgram(ctx, os.Getenv("SUDO_ASKPASS"), prompt)
}

// askTerminal reads one line. It shows what is typed only if echo is set.
func askTerminal(ctx context.Context, prompt string, echo bool) (string, error) {
	terminal, err := os.OpenFile("/dev/tty", os.O_RDWR, 0)
	if err != nil {
		return "", err
	}
	defer terminal.Close()
	fd := int(terminal.Fd())
	state, err := term.GetState(fd)
	if err != nil {
		return "", err
	}
	fmt.Fprint(terminal, prompt)
	read := func() ([]byte, error) { return bufio.NewReader(terminal).ReadBytes('\n') }
	if !echo {
		read = func() ([]byte, error) { return term.ReadPassword(fd) }
		defer fmt.Fprintln(terminal)
	}
	var line []byte
	done := make(chan error, 1)
	go func() {
		var err error
		line, err = read()
		done <- err
	}()
	select {
	case err := <-done:
		return strings.TrimSuffix(string(line), "\n"), err
	case <-ctx.Done():
		return "", errors.Join(context.Cause(ctx), term.Restore(fd, state))
	}
}

// withoutControlCodes makes a prompt safe to show. A server writes part of it.
func withoutControlCodes(text string) string {
	return strings.Map(func(r rune) rune {
		if r != '\n' && !unicode.IsPrint(r) {
			return -1
		}
		return r
	}, text)
}
