package launch

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"synpath/capture/stream"
)

const maxEtcFile = 1 << 20

// enterNamed does as `ip netns exec` does: the files in /etc/netns/NAME stand in for those in /etc.
func enterNamed(name string) error {
	if filepath.IsAbs(name) {
		return enter(name)
	}
	if err := enter("/var/run/netns/" + name); err != nil {
		return err
	}
	files := map[string][]byte{}
	entries, _ := os.ReadDir("/etc/netns/" + name) // most namespaces have none
	for _, entry := range entries {
		if content, err := os.ReadFile(filepath.Join("/etc/netns", name, entry.Name())); err == nil {
			files[entry.Name()] = content
		}
	}
	return overlayEtc(files)
}

func enter(path string) error {
	namespace, err := os.Open(path)
	if err != nil {
		return fmt.Errorf("no such network namespace: %w", err)
	}
	defer namespace.Close()
	if err := unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET); err != nil {
		return fmt.Errorf("enter the network namespace %s: %w", path, err)
	}
	return nil
}

// enterPod finds the namespace by the pod's address, which works under every container runtime.
func enterPod(pod *stream.Pod) error {
	files := map[string][]byte{}
	if pod.ResolvConf != "" {
		files["resolv.conf"] = []byte(pod.ResolvConf)
	}
	if pod.HostNetwork {
		return overlayEtc(files)
	}
	for _, paths := range otherNamespaces() {
		if enter(paths[0]) != nil || !holds(pod.Addr) {
			continue
		}
		for _, path := range paths {
			if process, ok := strings.CutSuffix(path, "/ns/net"); ok && readPodFiles(process+"/root", files) {
				break
			}
		}
		return overlayEtc(files)
	}
	return fmt.Errorf("no network namespace on this host has the pod's address, %s", pod.Addr)
}

// otherNamespaces lists the paths to each network namespace but the host's. Those with a process come first.
func otherNamespaces() (namespaces [][]string) {
	var own, other unix.Stat_t
	_ = unix.Stat("/proc/self/ns/net", &own) // without /proc there are no paths either
	index := map[uint64]int{}
	for _, pattern := range []string{"/proc/[0-9]*/ns/net", "/var/run/netns/*", "/var/run/docker/netns/*"} {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			if unix.Stat(path, &other) != nil || other.Ino == own.Ino {
				continue
			}
			if _, known := index[other.Ino]; !known {
				index[other.Ino], namespaces = len(namespaces), append(namespaces, nil)
			}
			namespaces[index[other.Ino]] = append(namespaces[index[other.Ino]], path)
		}
	}
	return namespaces
}

func holds(addr netip.Addr) bool {
	addrs, _ := net.InterfaceAddrs()
	return slices.ContainsFunc(addrs, func(a net.Addr) bool {
		subnet, ok := a.(*net.IPNet)
		return ok && subnet.IP.Equal(addr.AsSlice())
	})
}

// readPodFiles reads a container's DNS settings. The container may be hostile, so links cannot lead out of its root.
func readPodFiles(rootPath string, files map[string][]byte) (found bool) {
	root, err := os.OpenRoot(rootPath)
	if err != nil {
		return false
	}
	defer root.Close()
	for _, name := range []string{"resolv.conf", "hosts"} {
		info, err := root.Stat("etc/" + name)
		if hosts, _ := os.Stat("/etc/" + name); err != nil || !info.Mode().IsRegular() || os.SameFile(info, hosts) {
			continue
		}
		if file, err := root.OpenFile("etc/"+name, os.O_RDONLY|unix.O_NONBLOCK, 0); err == nil {
			if content, err := io.ReadAll(io.LimitReader(file, maxEtcFile)); errors.Join(err, file.Close()) == nil {
				files[name], found = content, found || name == "hosts"
			}
		}
	}
	return found
}

// overlayEtc replaces files of /etc for the calling thread and its children alone.
func overlayEtc(files map[string][]byte) error {
	if len(files) == 0 {
		return nil
	}
	if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
		return fmt.Errorf("make a mount namespace: %w", err)
	}
	if err := unix.Mount("", "/", "", unix.MS_SLAVE|unix.MS_REC, ""); err != nil {
		return fmt.Errorf("make the mount namespace private: %w", err)
	}
	if files["resolv.conf"] != nil {
		bypassResolvers(files)
	}
	for name, content := range files {
		if err := bindContent("/etc/"+name, content); err != nil && !errors.Is(err, unix.ENOENT) {
			return fmt.Errorf("replace /etc/%s for the command: %w", name, err)
		}
	}
	return nil
}

// bypassResolvers keeps look-ups from systemd-resolved and nscd, which would answer with the host's settings.
func bypassResolvers(files map[string][]byte) {
	if hosts, err := os.ReadFile("/etc/nsswitch.conf"); err == nil && files["nsswitch.conf"] == nil {
		isHostsLine := func(line string) bool { return strings.HasPrefix(line, "hosts:") }
		lines := slices.DeleteFunc(strings.Split(string(hosts), "\n"), isHostsLine)
		files["nsswitch.conf"] = []byte(strings.Join(append(lines, "hosts: files dns\n"), "\n"))
	}
	_ = unix.Mount("tmpfs", "/var/run/nscd", "tmpfs", unix.MS_RDONLY, "") // most hosts have no nscd
}

// bindContent stages the file on a tmpfs that only this mount namespace has, so that nothing is written to the host.
func bindContent(target string, content []byte) error {
	const stage = "/sys"
	if err := unix.Mount("tmpfs", stage, "tmpfs", 0, ""); err != nil {
		return err
	}
	const readable = 0o644
	err := errors.Join(os.WriteFile(stage+"/file", content, readable), os.Chmod(stage+"/file", readable))
	if err == nil {
		err = unix.Mount(stage+"/file", target, "", unix.MS_BIND, "")
	}
	return errors.Join(err, unix.Unmount(stage, unix.MNT_DETACH))
}
