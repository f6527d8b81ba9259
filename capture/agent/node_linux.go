package agent

import (
	"cmp"
	"fmt"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// restartOnNode runs this program again in the node's mount namespace, from a pod that shares the node's processes. Only
// there does it see the node's tools and named namespaces. A running Go program cannot move, since it has many threads.
func restartOnNode(argv []string) error {
	runtime.LockOSThread()
	node, err := os.Open("/proc/1/ns/mnt")
	if err == nil {
		err = cmp.Or(unix.Unshare(unix.CLONE_FS), unix.Setns(int(node.Fd()), unix.CLONE_NEWNS))
	}
	if err == nil {
		err = unix.Exec("/proc/self/exe", argv, os.Environ())
	}
	return fmt.Errorf("enter the node's file system: %w", err)
}
