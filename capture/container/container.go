//go:build linux

// Package container names the containers of Docker, Podman, containerd and LXC, with their networks and published ports.
// It only reads, and keeps nothing of a container's environment, labels or command line.
package container

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"synpath/capture/host"
	"synpath/capture/netns"
)

// shortID is how many digits of a container's id the runtimes show.
const shortID = 12

// Describe says whose a namespace is.
func Describe(ctx context.Context, entry *netns.Entry) host.NamespaceInfo {
	info := host.NamespaceInfo{Kind: host.PlainNamespace, Name: entry.Name}
	for _, pid := range entry.PIDs {
		if m := monitorOf(pid); m != nil {
			info = m.describe(ctx)
			break
		}
	}
	if info.Name == "" && len(entry.PIDs) > 0 {
		info.Name = fmt.Sprintf("%s[%d]", ProgramName(entry.PIDs[0]), entry.PIDs[0])
	}
	if info.Name == "" { // The command made it, and it has ended with the command.
		info.Name = fmt.Sprint(entry.ID)
		return info
	}
	info.Path = entry.Path()
	return info
}

// Find returns the main process of a running container. The name may also be the start of its id.
func Find(ctx context.Context, name string) (pid int, err error) {
	if c, err := docker.container(ctx, name); err == nil {
		if c.State.Pid == 0 {
			return 0, fmt.Errorf("the container %s is not running", name)
		}
		return c.State.Pid, nil
	}
	var names []string
	for _, pid := range netns.Processes() {
		m := monitorOf(pid)
		if m == nil {
			continue
		}
		if m.name == name || len(name) >= shortID && strings.HasPrefix(m.id, name) {
			return pid, nil
		}
		names = append(names, m.name)
	}
	for _, c := range docker.list(ctx, "status", "running") {
		names = append(names, c.name())
	}
	slices.Sort(names)
	names = slices.DeleteFunc(slices.Compact(names), func(name string) bool { return name == "" })
	if len(names) == 0 {
		return 0, fmt.Errorf("there is no container %s: no container of Docker, Podman, containerd or LXC is running", name)
	}
	return 0, fmt.Errorf("there is no running container %s. These are running: %.200s", name, strings.Join(names, ", "))
}

// ProgramName returns the short name of a process's program, without its arguments.
func ProgramName(pid int) string { return strings.TrimSpace(readProc(pid, "comm")) }

func readProc(pid int, name string) string {
	content, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/" + name) // The process may have ended.
	return string(content)
}

// monitor is the process that a runtime leaves as the parent of a container: a containerd shim, conmon, or LXC's monitor.
// Its arguments name the container, so no daemon has to be asked.
type monitor struct {
	kind              host.NamespaceKind
	runtime, id, name string
	rootless          bool
}

// monitorOf returns nil unless the process's parent is a monitor.
func monitorOf(pid int) *monitor {
	_, rest, _ := strings.Cut(readProc(pid, "status"), "\nPPid:")
	var parent int
	if _, err := fmt.Sscan(rest, &parent); err != nil {
		return nil
	}
	args := strings.Split(readProc(parent, "cmdline"), "\x00")
	option := func(name string) string {
		if at := slices.Index(args, name); at >= 0 && at+1 < len(args) {
			return args[at+1]
		}
		return ""
	}
	switch program := filepath.Base(args[0]); {
	case strings.HasPrefix(program, "containerd-shim") && option("-namespace") == "moby":
		return &monitor{kind: host.Container, runtime: "docker", id: cmp.Or(option("-id"), filepath.Base(option("-workdir")))}
	case strings.HasPrefix(program, "containerd-shim"):
		return containerdMonitor(parent, option("-id"))
	case program == "conmon" && strings.HasPrefix(option("-n"), "k8s_"):
		return podMonitor(option("-n"))
	case program == "conmon":
		rootless := readProc(parent, "uid_map") != readProc(os.Getpid(), "uid_map")
		return &monitor{kind: host.Container, runtime: "podman", id: option("-c"), name: option("-n"), rootless: rootless}
	case strings.HasPrefix(args[0], "[lxc monitor] "):
		return &monitor{kind: host.Container, runtime: "lxc", name: args[0][strings.LastIndexByte(args[0], ' ')+1:]}
	}
	return nil
}

// containerdMonitor reads the container's name from its bundle, which is the shim's working directory.
func containerdMonitor(shim int, id string) *monitor {
	var config struct {
		Annotations struct {
			Name         string `json:"nerdctl/name"`
			Pod          string `json:"io.kubernetes.cri.sandbox-name"`
			PodNamespace string `json:"io.kubernetes.cri.sandbox-namespace"`
		}
	}
	_ = json.Unmarshal([]byte(readProc(shim, "cwd/config.json")), &config) // Without it, the id serves as the name.
	if a := config.Annotations; a.Pod != "" {
		return &monitor{kind: host.Pod, runtime: "containerd", id: id, name: a.PodNamespace + "/" + a.Pod}
	}
	return &monitor{kind: host.Container, runtime: "containerd", id: id, name: cmp.Or(config.Annotations.Name, id)}
}

// podMonitor reads a name that CRI-O or cri-dockerd gave: k8s_CONTAINER_POD_NAMESPACE_UID_ATTEMPT.
func podMonitor(name string) *monitor {
	parts := strings.Split(name, "_")
	if len(parts) < 6 {
		return nil
	}
	return &monitor{kind: host.Pod, name: parts[3] + "/" + parts[2]}
}

func (m *monitor) describe(ctx context.Context) host.NamespaceInfo {
	info := host.NamespaceInfo{Kind: m.kind, Runtime: m.runtime, Name: cmp.Or(m.name, m.id[:min(len(m.id), shortID)])}
	switch {
	case m.runtime == "docker":
		addDetails(ctx, docker, m.id, &info)
	case m.runtime == "podman" && !m.rootless: // Root's podman does not know the containers of other users.
		addDetails(ctx, podman{}, m.id, &info)
	}
	if pod := podMonitor(info.Name); pod != nil && strings.HasPrefix(info.Name, "k8s_") {
		return host.NamespaceInfo{Kind: host.Pod, Runtime: m.runtime, Name: pod.name}
	}
	return info
}
