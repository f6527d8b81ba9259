package cluster

import (
	"slices"
	"strings"
)

// Daemon is a program that runs on each node and writes its rules or routes.
type Daemon struct {
	Name string
	// podPrefixes are the names of its DaemonSets.
	podPrefixes []string
}

// KubeProxy writes the rules for Services.
var KubeProxy = &Daemon{"kube-proxy", []string{"kube-proxy"}}

// The network plug-ins that synpath knows the rules or devices of.
var (
	CalicoNode  = &Daemon{"calico-node", []string{"calico-node", "canal", "rke2-canal"}}
	Flannel     = &Daemon{"flannel", []string{"kube-flannel", "flannel", "canal", "rke2-canal"}}
	CiliumAgent = &Daemon{"cilium", []string{"cilium", "anetd"}}
	KubeRouter  = &Daemon{"kube-router", []string{"kube-router"}}
	Antrea      = &Daemon{"antrea-agent", []string{"antrea-agent"}}
)

// Plugins are the agents of the network plug-ins.
var Plugins = []*Daemon{
	CalicoNode, Flannel, CiliumAgent, KubeRouter, Antrea,
	{"weave-net", []string{"weave-net"}}, {"aws-node", []string{"aws-node"}},
}

// helperPods have a daemon's prefix and are something else.
var helperPods = []string{"cilium-operator", "cilium-envoy", "cilium-node-init"}

func (d *Daemon) runsIn(pod *Pod) bool {
	hasPrefix := func(prefix string) bool { return strings.HasPrefix(pod.Name, prefix+"-") }
	return slices.ContainsFunc(d.podPrefixes, hasPrefix) && !slices.ContainsFunc(helperPods, hasPrefix)
}

// DaemonPod returns the daemon's pod on a node, or nil. Of several, it takes the one that is nearest to ready.
func (s *State) DaemonPod(daemon *Daemon, node string) (best *Pod) {
	for _, pod := range s.indexed().hostPods[node] {
		if daemon.runsIn(pod) && (best == nil || pod.distanceFromReady() < best.distanceFromReady()) {
			best = pod
		}
	}
	return best
}

// AnyDaemonPod returns one of the daemon's pods. It is nil if there is none, as where k3s or systemd runs the daemon.
func (s *State) AnyDaemonPod(daemon *Daemon) *Pod {
	if s == nil {
		return nil
	}
	for i := range s.Nodes {
		if pod := s.DaemonPod(daemon, s.Nodes[i].Name); pod != nil {
			return pod
		}
	}
	return nil
}

// Unwell says in kubectl's words why a pod is not at work, or returns "".
func (p *Pod) Unwell() string {
	switch {
	case p.Terminating:
		return "Terminating"
	case p.Waiting != "":
		return p.Waiting
	case p.Phase != "Running" && p.Phase != "":
		return p.Phase
	case p.NotReady:
		return "not ready"
	}
	return ""
}
