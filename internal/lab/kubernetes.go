package lab

import (
	"fmt"
	"path/filepath"
	"strings"
)

// The settings of a Cluster.
const (
	PodRange, ServiceRange, ClusterDNS = "10.244.0.0/16", "10.96.0.0/12", "10.96.0.10"
	// Image is on every node. It has busybox and nothing else.
	Image = "localhost/busybox:1"
)

// A Cluster is real Kubernetes on lab hosts: the control plane, kubelet, containerd, kube-proxy and CoreDNS. Its network
// is the bridge plug-in with static routes, which enforces no policy.
type Cluster struct {
	// Nodes[0] also runs the control plane. Node number i has the pod range 10.244.i.0/24.
	Nodes []*Host
	// Kubeconfig is the administrator's file. Every host can read it.
	Kubeconfig string
}

const startControlPlane = `
pki=/etc/kubernetes/pki
cat >/run/kubeadm.yaml <<END
apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: $IP}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: $(kubeadm version -o short)
encryptionAlgorithm: ECDSA-P256
networking: {serviceSubnet: ` + ServiceRange + `}
END
kubeadm init phase certs all --config /run/kubeadm.yaml
kubeadm init phase kubeconfig super-admin --config /run/kubeadm.yaml
install -m 644 /etc/kubernetes/super-admin.conf kubeconfig
etcd --data-dir /run/etcd --unsafe-no-fsync --log-level error &
kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address $IP --service-cluster-ip-range ` + ServiceRange + ` \
	--tls-cert-file $pki/apiserver.crt --tls-private-key-file $pki/apiserver.key --client-ca-file $pki/ca.crt \
	--service-account-key-file $pki/sa.pub --service-account-signing-key-file $pki/sa.key --service-account-issuer lab \
	--disable-admission-plugins ServiceAccount --allow-privileged --kubelet-preferred-address-types InternalIP &
until kubectl --kubeconfig kubeconfig get --raw /readyz 2>/dev/null; do sleep 0.5; done
echo the API server is ready
kube-scheduler --kubeconfig kubeconfig --leader-elect=false &
exec kube-controller-manager --kubeconfig kubeconfig --leader-elect=false --node-monitor-grace-period 10m \
	--controllers daemonset,deployment,replicaset,endpointslice,nodelifecycle,garbagecollector`

// addOns run the machine's own programs, through a mount of the node's files. So they need no image.
const addOns = `
apiVersion: apps/v1
kind: DaemonSet
metadata: {namespace: kube-system, name: kube-proxy}
spec:
  selector: {matchLabels: {k8s-app: kube-proxy}}
  template:
    metadata: {labels: {k8s-app: kube-proxy}}
    spec:
      hostNetwork: true
      terminationGracePeriodSeconds: 0
      volumes: [{name: node, hostPath: {path: /}}]
      containers:
      - {name: main, image: "` + Image + `", securityContext: {privileged: true}, volumeMounts: [{name: node, mountPath: /node}],
         env: [{name: PATH, value: "%[1]s"}],
         command: [/bin/chroot, /node, kube-proxy, --kubeconfig=%[2]s, --cluster-cidr=` + PodRange + `,
                   --conntrack-max-per-core=0, --oom-score-adj=0]}
---
apiVersion: v1
kind: Pod
metadata: {namespace: kube-system, name: coredns, labels: {k8s-app: kube-dns}}
spec:
  nodeName: %[3]s
  dnsPolicy: Default
  volumes: [{name: node, hostPath: {path: /}}]
  containers:
  - {name: main, image: "` + Image + `", volumeMounts: [{name: node, mountPath: /node}], env: [{name: PATH, value: "%[1]s"}],
     command: [/bin/chroot, /node, coredns, -conf, /etc/Corefile]}
---
apiVersion: v1
kind: Service
metadata: {namespace: kube-system, name: kube-dns}
spec: {clusterIP: ` + ClusterDNS + `, selector: {k8s-app: kube-dns}, ports: [{port: 53, protocol: UDP}]}`

// Cluster makes a cluster of hosts that are on one subnet and have a default route. It takes about half a minute.
func (l *Lab) Cluster(nodes ...*Host) *Cluster {
	l.t.Helper()
	RequireTools(l.t, "kubeadm", "kubectl", "kubelet", "kube-apiserver", "kube-controller-manager", "kube-scheduler",
		"kube-proxy", "etcd", "coredns", "containerd", "ctr", "runc", "busybox", "/usr/lib/cni/bridge")
	c := &Cluster{Nodes: nodes, Kubeconfig: filepath.Join(l.Dir, "kubeconfig")}
	nodes[0].Start("IP="+nodes[0].IP, "bash", "-ec", startControlPlane).Await("the API server is ready")
	corefile := fmt.Sprintf(".:53 {\n kubernetes cluster.local {\n  kubeconfig %s\n }\n forward . /etc/resolv.conf\n}\n",
		c.Kubeconfig)
	nodes[0].WriteFile("/etc/Corefile", corefile, 0o644)
	nodes[0].Sh(buildImage)
	for i, node := range nodes {
		c.Apply(fmt.Sprintf("{apiVersion: v1, kind: Node, metadata: {name: %s}, spec: {podCIDR: %s}}", node.Name, podCIDR(i)))
		c.startNode(i)
	}
	c.Apply(fmt.Sprintf(addOns, strings.TrimPrefix(l.environment()[0], "PATH="), c.Kubeconfig, nodes[0].Name))
	for _, node := range nodes {
		node.Await("iptables-save -t nat | grep -q 'kube-dns.*DNAT'")
	}
	return c
}

// Kubectl runs a line of shell that starts with kubectl's arguments.
func (c *Cluster) Kubectl(line string) string {
	c.Nodes[0].lab.t.Helper()
	return c.Nodes[0].Shf("kubectl --kubeconfig %s %s", c.Kubeconfig, line)
}

// Apply creates or changes objects, each written in YAML.
func (c *Cluster) Apply(objects ...string) {
	c.Nodes[0].lab.t.Helper()
	const start = "---\n# Without this line, a brace would start JSON.\n"
	manifest := start + strings.Join(objects, "\n"+start)
	c.Nodes[0].Feed(manifest, "kubectl", "--kubeconfig", c.Kubeconfig, "apply", "--validate=false", "-f", "-")
}
