package lab

import (
	"fmt"
	"path/filepath"
	"strings"
)

// UFW starts the real ufw, with its default policies and with ssh allowed. Each rule is a line of its arguments.
func (h *Host) UFW(rules ...string) {
	h.lab.t.Helper()
	RequireTools(h.lab.t, "ufw")
	script := "ufw allow 22/tcp"
	for _, rule := range rules {
		script += "; ufw " + rule
	}
	h.Sh(script + "; ufw --force enable")
}

// Docker starts the real dockerd, and gives it an image named busybox. The host's own `docker` then talks to it.
func (h *Host) Docker(flags ...string) {
	h.lab.t.Helper()
	RequireTools(h.lab.t, "dockerd", "docker", "busybox", "unshare")
	// Cgroups are shared with the machine, so the daemon gets a branch of its own, which is removed with the host.
	group := filepath.Base(h.lab.Dir) + "-" + h.Name
	h.Shf(`mount -t tmpfs tmpfs /opt; mkdir /run/cgroup; mount -t cgroup2 none /run/cgroup; mkdir /run/cgroup/%s
		sysctl -qw net.ipv4.ip_forward=0 # Docker sets the FORWARD policy only if it turns forwarding on itself.`, group)
	cleaner := h.lab.Host(h.Name + "-cleaner")
	h.lab.t.Cleanup(func() {
		h.Kill()
		cleaner.Sh("mkdir /run/cgroup; mount -t cgroup2 none /run/cgroup")
		cleaner.Await("find /run/cgroup/" + group + " -depth -type d -delete")
	})
	h.Start("bash", "-ec", fmt.Sprintf(`echo $$ >/run/cgroup/%s/cgroup.procs
		exec unshare --cgroup sh -ec 'mount -t cgroup2 none /sys/fs/cgroup
			DOCKER_RAMDISK=1 exec dockerd --data-root /home/docker --storage-driver vfs --oom-score-adjust 0 %s'`,
		group, strings.Join(flags, " ")))
	h.Await("docker version")
	h.Sh(`mkdir -p /run/image/bin /run/image/www; echo container >/run/image/www/index.html
		cp "$(command -v busybox)" /run/image/bin
		for tool in sh httpd wget sleep; do ln -s busybox /run/image/bin/$tool; done
		tar -C /run/image -c . | docker import - busybox`)
}

// Container starts a container that serves HTTP on port 80. Its network namespace gets the same name, as in `ip netns`.
func (h *Host) Container(name, flags string) *Host {
	h.lab.t.Helper()
	h.Shf(`docker run -d --name %[1]s %s busybox httpd -f -h /www
		ip netns attach %[1]s "$(docker inspect -f '{{.State.Pid}}' %[1]s)"`, name, flags)
	container := &Host{Name: name, machine: h.machine, pod: name}
	container.Await("ss -Hltn sport = :80 | grep -q .")
	return container
}
