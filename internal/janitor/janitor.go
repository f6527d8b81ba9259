// Package janitor cleans up after a synpath that is killed, and so cannot clean up itself.
package janitor

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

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

// tempPrefix is long, so that no folder of the user's is taken for one of synpath's.
const tempPrefix = "synpath-temporary-"

// TempDir makes a private folder in parent, or in the temporary folder if that is "". It is deleted by remove, or when
// this program ends. If even the janitor is killed, as by a power cut, the next call deletes it.
func TempDir(parent string) (dir string, remove func(), err error) {
	if dir, err = os.MkdirTemp(parent, tempPrefix); err != nil {
		return "", nil, err
	}
	inUse, _ := lock(dir) // where locks do not work, no folder counts as abandoned either
	removeAbandoned(filepath.Dir(dir))
	dismiss, err := OnDeath("rm -rf -- " + shellword.Quote(dir))
	if err != nil {
		return "", nil, errors.Join(err, inUse.Close(), os.Remove(dir))
	}
	return dir, func() {
		_, _ = os.RemoveAll(dir), inUse.Close()
		dismiss()
	}, nil
}

// lock reports whether no other process had locked a folder. The lock lasts until the file, which may be nil, is closed.
func lock(dir string) (*os.File, bool) {
	file, err := os.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY|syscall.O_NOFOLLOW, 0)
	return file, err == nil && syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) == nil
}

func removeAbandoned(parent string) {
	const minAge = time.Minute // a folder that is newer may not be locked yet
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name(), tempPrefix) {
			continue
		}
		info, err := entry.Info()
		if err != nil || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() || time.Since(info.ModTime()) < minAge {
			continue
		}
		dir := filepath.Join(parent, entry.Name())
		file, isFree := lock(dir)
		if isFree {
			_ = os.RemoveAll(dir)
		}
		_ = file.Close()
	}
}
