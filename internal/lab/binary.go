package lab

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
)

// Root returns the top folder of the checkout.
func Root(t testing.TB) string {
	t.Helper()
	root, err := findRoot()
	if err != nil {
		t.Fatal(err)
	}
	return root
}

var findRoot = sync.OnceValues(func() (string, error) {
	module, err := exec.Command("go", "env", "GOMOD").Output()
	return filepath.Dir(strings.TrimSpace(string(module))), err
})

// Binary returns the path of synpath as `make` builds it, agents included. It builds it once a test run.
func Binary(t testing.TB) string {
	t.Helper()
	RequireTools(t, "make")
	if err := build(); err != nil {
		t.Fatal(err)
	}
	return filepath.Join(Root(t), "bin", "synpath")
}

// InstallSynpath puts Binary on the PATH of commands that the lab starts on any host, and returns its path there.
func (l *Lab) InstallSynpath() string {
	l.t.Helper()
	path := filepath.Join(l.Dir, "bin", "synpath")
	// cp writes the file. If this process did, its children could inherit it open, and exec would fail with ETXTBSY.
	l.check(exec.Command("cp", Binary(l.t), path).Run())
	return path
}

var build = sync.OnceValue(func() error {
	root, err := findRoot()
	if err != nil {
		return err
	}
	// Several packages' tests may get here at once.
	lock, err := os.Open(root)
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return fmt.Errorf("lock %s: %w", root, err)
	}
	if output, err := exec.Command("make", "-C", root).CombinedOutput(); err != nil {
		return fmt.Errorf("make: %w\n%s", err, output)
	}
	// go test caches a result until a folder that the test read changes. It cannot see what make read, so read them all.
	return filepath.WalkDir(root, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && entry.Name() == ".git" {
			return fs.SkipDir
		}
		return nil
	})
})
