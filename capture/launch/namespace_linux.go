package launch

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"synpath/capture/container"
	"synpath/capture/netns"
	"synpath/capture/stream"
)

var onOwnThread = netns.OnOwnThread

// Enter gives the calling thread the network of a place, and its DNS settings. Call it inside netns.OnOwnThread only.
func Enter(ctx context.Context, place stream.Place) error {
	path, etc, err := Locate(ctx, place)
	if err != nil || path == "" {
		return errors.Join(err, overlayEtc(etc))
	}
	namespace, err := netns.Open(path)
	if err != nil {
		return fmt.Errorf("no such network namespace: %w", err)
	}
	defer namespace.Close()
	if err := namespace.Enter(); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return overlayEtc(etc)
}

// announceNamespace tells the observer of the calling thread's namespace, and returns its id. That is "" for the host's own.
func announceNamespace(observer Observer) string {
	id := netns.Of(unix.Gettid())
	if id == netns.Own() {
		return ""
	}
	observer.Entered(unix.Gettid())
	return fmt.Sprint(id)
}

// Locate returns the file of a place's namespace, or "" for the host's own, and the files that it has in /etc.
func Locate(ctx context.Context, place stream.Place) (path string, etc map[string][]byte, err error) {
	var pid int
	switch {
	case place.Pod != nil:
		return locatePod(place.Pod)
	case place.Container != "":
		if pid, err = container.Find(ctx, place.Container); err != nil {
			return "", nil, err
		}
		return netns.ProcessPath(pid), netns.EtcOfProcesses(pid), nil
	case place.Netns == "":
		return "", nil, nil
	}
	path = place.Netns
	if !filepath.IsAbs(path) {
		path = filepath.Join(netns.NamedDir, path)
	}
	if _, err := fmt.Sscanf(path, "/proc/%d/", &pid); err == nil {
		return path, netns.EtcOfProcesses(pid), nil
	}
	if dir := filepath.Dir(path); dir == netns.NamedDir || "/var"+dir == netns.NamedDir {
		etc = netns.EtcOfName(filepath.Base(path))
	}
	return path, etc, nil
}

// locatePod finds the namespace by the pod's address, which works under every container runtime.
func locatePod(pod *stream.Pod) (path string, etc map[string][]byte, err error) {
	etc = map[string][]byte{}
	if pod.ResolvConf != "" {
		etc["resolv.conf"] = []byte(pod.ResolvConf)
	}
	if pod.HostNetwork {
		return "", etc, nil
	}
	entries := netns.List()
	addrs := netns.AddrsOf(entries)
	for _, entry := range entries {
		if entry.ID != netns.Own() && slices.Contains(addrs[entry.ID], pod.Addr) {
			maps.Copy(etc, netns.EtcOfProcesses(entry.PIDs...))
			return entry.Path(), etc, nil
		}
	}
	if netns.Of(1) == 0 {
		return "", nil, errors.New("--pod needs the right to see other network namespaces: run synpath with sudo, " +
			"or log in as root")
	}
	return "", nil, fmt.Errorf("no network namespace on this host has the pod's address, %s", pod.Addr)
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
