package lab

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// isolate makes cmd start as process 1 of new namespaces.
func isolate(cmd *exec.Cmd) *exec.Cmd {
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWNET | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC | unix.CLONE_NEWPID,
		// Given here, os/exec also stops mounts from spreading to the machine.
		Unshareflags: unix.CLONE_NEWNS,
	}
	return cmd
}

// ownSession keeps cmd from the test's terminal, and lets a signal reach it together with its children.
func ownSession(cmd *exec.Cmd) { cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} }

// inNamespaces calls f on a thread that has joined the namespaces, each named by its file.
func inNamespaces(namespaces []string, f func() error) error {
	done := make(chan error, 1)
	go onSpareThread(func() {
		err := errors.New("the function ended its goroutine")
		defer func() { done <- err }()
		if failed := join(namespaces); failed != nil {
			err = failed
			return
		}
		err = f()
	})
	return <-done
}

// onSpareThread calls f on a thread that ends with the goroutine. The main thread cannot end, and /proc/self shows
// its namespaces, so it is held aside while another is found.
func onSpareThread(f func()) {
	runtime.LockOSThread()
	if unix.Gettid() != os.Getpid() {
		f()
		return
	}
	defer runtime.UnlockOSThread()
	started := make(chan struct{})
	go onSpareThread(func() {
		close(started)
		f()
	})
	<-started
}

func join(namespaces []string) error {
	// A thread that shares its root folder with others may not change its mount namespace.
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return fmt.Errorf("unshare: %w", err)
	}
	for _, path := range namespaces {
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		err = unix.Setns(int(file.Fd()), 0)
		_ = file.Close()
		if err != nil {
			return fmt.Errorf("join %s: %w", path, err)
		}
	}
	return nil
}
