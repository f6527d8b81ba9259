package lab

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

const buildImage = `
mkdir -p /run/image/bin; cd /run/image
cp "$(command -v busybox)" bin
for applet in $(busybox --list); do [ -e bin/$applet ] || ln -s busybox bin/$applet; done
tar -cf layer.tar bin
echo '{"os": "linux", "architecture": "'$(dpkg --print-architecture)'", "config": {"Entrypoint": ["/bin/sleep", "inf"]},
	"rootfs": {"type": "layers", "diff_ids": ["sha256:'$(sha256sum layer.tar | cut -c-64)'"]}}' >config.json
echo '[{"Config": "config.json", "Layers": ["layer.tar"], "RepoTags": ["` + Image + `"]}]' >manifest.json
tar -cf "$OLDPWD/image.tar" layer.tar config.json manifest.json`

const containerdConfig = `version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "` + Image + `"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {bin_dir = "/usr/lib/cni", conf_dir = "/run/cni-config"}`

const kubeletConfig = `---
{apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration,
 clusterDNS: [` + ClusterDNS + `], clusterDomain: cluster.local, volumePluginDir: /run/volume-plugins,
 authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}, authorization: {mode: AlwaysAllow},
 failSwapOn: false, failCgroupV1: false, oomScoreAdj: 0, localStorageCapacityIsolation: false,
 evictionHard: {memory.available: 1Mi}, imageGCHighThresholdPercent: 100}`

const bridgeConfig = `{"cniVersion": "0.3.1", "name": "pods", "type": "bridge", "bridge": "cni0",
 "isDefaultGateway": true, "hairpinMode": true, "ipam": {"type": "host-local", "subnet": %q}}`

// protectMachine keeps kubelet from settings that no namespace holds. It reads the values that it wants, and so sets none.
const protectMachine = `
for dir in vm kernel fs; do mount --bind -o ro /proc/sys/$dir /proc/sys/$dir; done
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
	kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
	copy=$(mktemp); echo ${setting#*=} >$copy; mount --bind $copy /proc/sys/${setting%=*}
done
mount -t tmpfs tmpfs /var/lib`

// runKubelet runs in a cgroup namespace, so that the node's cgroup is the root and it sees no other node's pods.
const runKubelet = `
mount -t tmpfs tmpfs /sys/fs/cgroup
for controllers in $(cut -d: -f2 /proc/self/cgroup); do
	dir=/sys/fs/cgroup/${controllers#name=}; mkdir $dir
	mount -t cgroup -o ${controllers/name=/none,name=} cgroup $dir
done
mount --make-rshared /
containerd --config /run/containerd.toml --log-level warn &
until [ -S /run/containerd/containerd.sock ]; do sleep 0.1; done
ctr -n k8s.io images import image.tar
exec kubelet --config /run/kubelet.yaml --kubeconfig kubeconfig --node-ip $IP --housekeeping-interval 60s`

func podCIDR(node int) string { return fmt.Sprintf("10.244.%d.0/24", node) }

func (c *Cluster) startNode(number int) {
	node := c.Nodes[number]
	node.lab.t.Helper()
	node.WriteFile("/run/containerd.toml", containerdConfig, 0o644)
	node.WriteFile("/run/kubelet.yaml", kubeletConfig, 0o644)
	node.WriteFile("/run/cni-config/bridge.conf", fmt.Sprintf(bridgeConfig, podCIDR(number)), 0o644)
	node.Sh(protectMachine)
	node.Shf(`sysctl -qw net.bridge.bridge-nf-call-iptables=1
		iptables -t nat -A POSTROUTING -s %s ! -d %s -j MASQUERADE`, podCIDR(number), PodRange)
	for i, peer := range c.Nodes {
		if peer != node {
			node.Shf("ip route add %s via %s", podCIDR(i), peer.IP)
		}
	}
	const afterJoining = `until [ -e /run/joined ]; do sleep 0.1; done; exec unshare --cgroup bash -ec "$0"`
	kubelet := node.Start("IP="+node.IP, "bash", "-ec", afterJoining, runKubelet)
	node.moveToNewCgroup(kubelet.Pid())
	node.WriteFile("/run/joined", "", 0o644)
	kubelet.Await("Started kubelet")
}

// moveToNewCgroup puts a process below the test's own cgroup, in each hierarchy. The groups go when the host ends.
func (h *Host) moveToNewCgroup(pid int) {
	l := h.lab
	l.t.Helper()
	own, err := os.ReadFile("/proc/self/cgroup")
	l.check(err)
	if !strings.Contains(string(own), "memory") {
		l.t.Skip("needs cgroups of version 1")
	}
	for line := range strings.FieldsSeq(string(own)) {
		fields := strings.SplitN(line, ":", 3)
		if fields[1] == "" { // the hierarchy of version 2
			continue
		}
		parent := filepath.Join("/sys/fs/cgroup", strings.TrimPrefix(fields[1], "name="), fields[2])
		group := filepath.Join(parent, filepath.Base(l.Dir)+"-"+h.Name)
		l.check(os.Mkdir(group, 0o755))
		h.onShutdown(func() { removeCgroup(group) })
		for _, name := range []string{"cpuset.cpus", "cpuset.mems"} { // A new cpuset starts with none.
			if value, err := os.ReadFile(filepath.Join(parent, name)); err == nil {
				l.check(os.WriteFile(filepath.Join(group, name), value, 0o644))
			}
		}
		l.check(os.WriteFile(filepath.Join(group, "cgroup.procs"), []byte(strconv.Itoa(pid)), 0o644))
	}
}

func removeCgroup(root string) {
	var groups []string
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			groups = append(groups, path)
		}
		return nil
	})
	for _, group := range slices.Backward(groups) {
		_ = os.Remove(group)
	}
}
