// Package janitor cleans up after a synpath that is killed, and so cannot clean up itself.
package janitor

import (
	"fmt"
	"os"
	"os/exec"
	"sync"
	"syscall"

	"synpath/internal/shellword"
)

// OnDeath starts a small process that runs a shell script if this program ends before it calls dismiss. The process has
// its own session, so a signal to this program's group does not reach it.
func OnDeath(script string) (dismiss func(), err error) {
	// The script is in the environment, so that a search of command lines for synpath does not find the janitor too.
	cmd := exec.Command("/bin/sh", "-c", `trap '' HUP INT TERM; read -r dismissed || eval "$CLEAN_UP"`)
	cmd.Env, cmd.SysProcAttr = append(os.Environ(), "CLEAN_UP="+script), &syscall.SysProcAttr{Setsid: true}
	alive, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("start the process that cleans up: %w", err)
	}
	return sync.OnceFunc(func() {
		_, _ = fmt.Fprintln(alive) // if it is gone, there is nothing to dismiss
		_ = cmd.Wait()
	}), nil
}

// TempDir makes a private folder in parent, or in the temporary folder if that is "". It is deleted by remove, or when
// this program ends.
func TempDir(parent string) (dir string, remove func(), err error) {
	if dir, err = os.MkdirTemp(parent, "synpath-"); err != nil {
		return "", nil, err
	}
	dismiss, err := OnDeath("rm -rf -- " + shellword.Quote(dir))
	if err != nil {
		_ = os.Remove(dir)
		return "", nil, err
	}
	return dir, func() {
		_ = os.RemoveAll(dir)
		dismiss()
	}, nil
}
