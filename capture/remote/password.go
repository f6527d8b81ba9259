package remote

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"golang.org/x/term"
)

// askPassword asks on the terminal or, without one, runs the program that SUDO_ASKPASS names.
func askPassword(ctx context.Context, hosts []string, again bool) (string, error) {
	prompt := fmt.Sprintf("sudo password for %s: ", strings.Join(hosts, ", "))
	terminal, err := os.OpenFile("/dev/tty", os.O_RDWR, 0)
	if err == nil {
		defer terminal.Close()
		if again {
			prompt = "That password was refused. Try again, or press Enter to go on without them.\n" + prompt
		}
		return readPassword(ctx, terminal, prompt)
	}
	helper := os.Getenv("SUDO_ASKPASS")
	if helper == "" || again { // the same wrong answer again could lock the account
		return "", errors.New("there is no terminal to ask on, and SUDO_ASKPASS is not set")
	}
	answer, err := exec.CommandContext(ctx, helper, prompt).Output()
	return strings.TrimRight(string(answer), "\r\n"), err
}

func readPassword(ctx context.Context, terminal *os.File, prompt string) (string, error) {
	fd := int(terminal.Fd())
	state, err := term.GetState(fd)
	if err != nil {
		return "", err
	}
	fmt.Fprint(terminal, prompt)
	defer fmt.Fprintln(terminal)
	var password []byte
	done := make(chan error, 1)
	go func() {
		var err error
		password, err = term.ReadPassword(fd)
		done <- err
	}()
	select {
	case err := <-done:
		return string(password), err
	case <-ctx.Done():
		return "", errors.Join(context.Cause(ctx), term.Restore(fd, state))
	}
}
