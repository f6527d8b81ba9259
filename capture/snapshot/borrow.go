//go:build linux

package snapshot

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// containerToolDirs are where images keep iptables, nft and ipset.
var containerToolDirs = []string{"/usr/local/sbin", "/usr/sbin", "/sbin", "/usr/local/bin", "/usr/bin", "/bin"}

// borrowTool finds a program in a container, for a node such as Talos that has none of its own. What wrote the rules, such as
// kube-proxy, has the tools to read them. It returns the container's root folder and the path inside it, or "".
func borrowTool(name string) (root, path string) {
	root, path = findInContainers(name)
	// Some images have no link named iptables-nft-save. The program behind it goes by the name that it is run under.
	if parts := strings.Split(name, "-"); path == "" && len(parts) == 3 && strings.HasPrefix(name, "ip") {
		return findInContainers("xtables-" + parts[1] + "-multi")
	}
	return root, path
}

func findInContainers(name string) (root, path string) {
	for _, root := range privilegedRoots() {
		for _, dir := range containerToolDirs {
			// An absolute link would be followed outside the container, so a link counts as it is.
			info, err := os.Lstat(filepath.Join(root, dir, name))
			if err == nil && (info.Mode().IsRegular() || info.Mode()&os.ModeSymlink != 0) {
				return root, filepath.Join(dir, name)
			}
		}
	}
	return "", ""
}

// privilegedRoots returns the root folder of each container that is root on the host already. Running a program of any other
// container would give that container the agent's rights. Every process counts, since root may have entered it for a moment.
var privilegedRoots = sync.OnceValue(func() (roots []string) {
	type folderID struct{ device, inode uint64 }
	idOf := func(path string) folderID {
		var info unix.Stat_t
		_ = unix.Stat(path, &info)                  // a process that has ended gets the zero id
		return folderID{uint64(info.Dev), info.Ino} //nolint:unconvert // Dev has 32 bits on some platforms
	}
	paths, excluded := map[folderID]string{}, map[folderID]bool{{}: true, idOf("/"): true}
	processes, _ := filepath.Glob("/proc/[0-9]*")
	for _, process := range processes {
		if id := idOf(process + "/root"); !excluded[id] {
			excluded[id] = !sharesNamespace(process, "net") || !sharesNamespace(process, "user") || !hasAllRights(process)
			if paths[id] == "" || len(process+"/root") < len(paths[id]) { // a low pid is the likeliest to last
				paths[id] = process + "/root"
			}
		}
	}
	for id, path := range paths {
		if !excluded[id] {
			roots = append(roots, path)
		}
	}
	slices.Sort(roots)
	return roots
})

func sharesNamespace(process, kind string) bool {
	theirs, err := os.Readlink(process + "/ns/" + kind)
	ours, _ := os.Readlink("/proc/self/ns/" + kind)
	return err == nil && theirs == ours
}

func hasAllRights(process string) bool {
	const needed = 1<<unix.CAP_SYS_ADMIN | 1<<unix.CAP_NET_ADMIN
	status, _ := os.ReadFile(process + "/status")
	_, rest, _ := strings.Cut(string(status), "\nCapEff:\t")
	mask, _, _ := strings.Cut(rest, "\n")
	capabilities, _ := strconv.ParseUint(mask, 16, 64)
	return capabilities&needed == needed
}
