//go:build linux

package netns

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"
)

// maxEtcFileBytes is far more than a hosts file of a container has.
const maxEtcFileBytes = 1 << 20

// EtcOfName returns the files that `ip netns exec` puts over those of /etc.
func EtcOfName(name string) map[string][]byte {
	files, dir := map[string][]byte{}, filepath.Join("/etc/netns", name)
	entries, _ := os.ReadDir(dir) // Most namespaces have none.
	for _, entry := range entries {
		if content, err := os.ReadFile(filepath.Join(dir, entry.Name())); err == nil {
			files[entry.Name()] = content
		}
	}
	return files
}

// EtcOfProcesses returns resolv.conf and hosts as the processes see them, where those are not the host's own files. It
// stops at the first process that has its own hosts file: the pause process of a pod has none.
func EtcOfProcesses(pids ...int) map[string][]byte {
	files := map[string][]byte{}
	for _, pid := range pids {
		for _, name := range []string{"resolv.conf", "hosts"} {
			if content, err := readEtc(pid, name); err == nil {
				files[name] = content
			}
		}
		if files["hosts"] != nil {
			break
		}
	}
	return files
}

// readEtc does not let a link lead out of the process's root, since a container may be hostile.
func readEtc(pid int, name string) ([]byte, error) {
	root, err := os.OpenRoot("/proc/" + strconv.Itoa(pid) + "/root")
	if err != nil {
		return nil, err
	}
	defer root.Close()
	info, err := root.Stat("etc/" + name)
	if err != nil {
		return nil, err
	}
	if hosts, _ := os.Stat("/etc/" + name); !info.Mode().IsRegular() || os.SameFile(info, hosts) {
		return nil, errors.New("it is no file of the process's own")
	}
	file, err := root.OpenFile("etc/"+name, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, maxEtcFileBytes))
}
