//go:build linux

package snapshot

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// toolDirs are searched after PATH, which under sudo or ssh often lacks them. The later ones belong to NixOS, k3s,
// RKE2, k0s and MicroK8s.
const toolDirs = "/usr/local/sbin:/usr/sbin:/sbin:/usr/local/bin:/usr/bin:/bin:" +
	"/run/current-system/sw/bin:/var/lib/rancher/k3s/data/current/bin/aux:/var/lib/rancher/k3s/data/current/bin:" +
	"/var/lib/rancher/rke2/bin:/var/lib/k0s/bin:/snap/microk8s/current/sbin:/snap/microk8s/current/usr/sbin"

// findTool returns a program's path, or "".
func findTool(name string) string {
	for _, dir := range filepath.SplitList(os.Getenv("PATH") + ":" + toolDirs) {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil && filepath.IsAbs(dir) {
			return path
		}
	}
	return ""
}

func runTool(ctx context.Context, name string, args ...string) ([]byte, error) {
	root, path := "", findTool(name)
	if path == "" {
		root, path = borrowTool(name)
	}
	if path == "" {
		return nil, fmt.Errorf("%s is not installed", name)
	}
	var complaint bytes.Buffer
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Stderr, cmd.WaitDelay = &complaint, time.Second
	if root != "" {
		cmd.Args[0], cmd.Dir, cmd.SysProcAttr = name, "/", &syscall.SysProcAttr{Chroot: root}
	}
	output, err := cmd.Output()
	switch firstLine, _, _ := strings.Cut(strings.TrimSpace(complaint.String()), "\n"); {
	case err == nil:
		return output, nil
	case ctx.Err() != nil:
		return nil, fmt.Errorf("%s did not finish in time", name)
	default:
		return nil, fmt.Errorf("%s failed (%w): %.200s", name, err, firstLine)
	}
}
