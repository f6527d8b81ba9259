package describe

import (
	"net/netip"
	"slices"
	"strings"

	"synpath/capture/cluster"
	"synpath/diagnose/finding"
	"synpath/diagnose/topology"
	"synpath/internal/phrase"
)

// ForCluster makes a fix's kubectl command reach the cluster that the run read: on the same host, with the same context.
// It leaves other fixes as they are.
func ForCluster(n *topology.Network, fix *finding.Fix) {
	command := fix.Command.String()
	isKubectl := strings.HasPrefix(command, "kubectl ") || strings.HasSuffix(command, "| kubectl apply -f -")
	if n.Run == nil || fix.Host != "" || !isKubectl || strings.Contains(command, " --context ") || strings.Contains(command,
		" --kubeconfig ") {
		return
	}
	flags := n.Run.Reach.Flags
	for i, flag := range flags {
		name, value, joined := strings.Cut(flag, "=")
		if !joined && i+1 < len(flags) {
			value = flags[i+1]
		}
		switch {
		case name == "--kube-host":
			fix.Host, _, _ = strings.Cut(value, "=")
		case name != "--kubeconfig" && name != "--context":
		case strings.Contains(command, " -- "): // The flag would go to the command in the pod.
			fix.Text = phrase.F("%s Add %s %s.", fix.Text, phrase.Word(name), value)
		default:
			fix.Command = phrase.Command("%s %s %s", fix.Command, phrase.Word(name), value)
			if !fix.Undo.IsZero() {
				fix.Undo = phrase.Command("%s %s %s", fix.Undo, phrase.Word(name), value)
			}
		}
	}
}

// Daemon says how kube-proxy or a plug-in's agent is on a node, and what to do about it.
func Daemon(f *finding.Finding, n *topology.Network, node *topology.Namespace, daemon *cluster.Daemon) {
	DaemonOn(f, n, node.Node, node.Name, daemon)
}

// DaemonOn is Daemon for a node that may not have been captured, or that may be unknown to the API.
func DaemonOn(f *finding.Finding, n *topology.Network, node *cluster.Node, where phrase.Text, daemon *cluster.Daemon) {
	name, elsewhere := phrase.Word(daemon.Name), n.Cluster.AnyDaemonPod(daemon)
	var pod *cluster.Pod
	if node != nil {
		pod = n.Cluster.DaemonPod(daemon, node.Name)
		if node.NotReady {
			f.AddEvidence("The node is not ready, so the API's view of its pods may be old.")
		}
	}
	switch {
	case pod != nil:
		logs := phrase.Command("kubectl -n %s logs %s --all-containers --tail 50", pod.Namespace, pod.Name)
		if state := pod.Unwell(); state != "" {
			f.AddEvidence("The %s pod on %s, %s, is %s.", name, where, pod.String(), state)
			f.AddCheck(nil, logs, "Read why it does not run, and mend that.")
			return
		}
		f.AddEvidence("The %s pod on %s, %s, is running. So it is stuck, or cannot reach the API server.",
			name, where, pod.String())
		f.AddCheck(nil, logs, "Read its log.")
		if strings.HasPrefix(pod.Owner, "daemonset/") { // Nothing would bring another kind of pod back.
			f.AddFix(finding.Run(nil, phrase.Command("kubectl -n %s delete pod %s", pod.Namespace, pod.Name)),
				"If it is stuck, have it start again.")
		}
	case elsewhere != nil && node != nil:
		f.AddEvidence("There is no %s pod on %s, though there is one on %s.", name, where, elsewhere.Node)
		f.AddCheck(nil, phrase.Command("kubectl -n %s get daemonsets -o wide", elsewhere.Namespace),
			"Have its DaemonSet run a pod on %s: check its node selector, and the node's taints.", where)
	default:
		f.AddNext("Check that %s runs on %s and reaches the API server. Read its log there, and restart it.", name, where)
	}
}

// DeclaredPorts lists the ports in a pod's spec, if it has any.
func DeclaredPorts(f *finding.Finding, pod *cluster.Pod) {
	var ports []phrase.Text
	for _, port := range pod.Ports {
		if port.Name == "" {
			ports = append(ports, phrase.F("%d", port.Number))
		} else {
			ports = append(ports, phrase.F("%d (named %s)", port.Number, port.Name))
		}
	}
	if ports != nil {
		f.AddEvidence("The ports in the spec of pod %s are %s.", pod.String(), List(ports))
	}
}

// Backends says which ready endpoints the API lists for a Service's port.
func Backends(f *finding.Finding, front *cluster.Frontend, is6 bool) {
	var addrs []netip.AddrPort
	for _, backend := range front.Backends("", is6) {
		addrs = append(addrs, backend.Addr)
	}
	if addrs == nil {
		f.AddEvidence("The API lists no ready endpoint for it.")
	} else {
		f.AddEvidence("The API lists %s for it.", List(addrs))
	}
}

// ClusterGaps says what was asked of the cluster and not read. With any of these, doctor cannot say that all is well.
func ClusterGaps(n *topology.Network) []phrase.Text {
	isKubeFlag := func(flag string) bool {
		return strings.HasPrefix(flag, "--kube") || strings.HasPrefix(flag, "--context")
	}
	switch {
	case n.Cluster == nil && n.Run != nil && slices.ContainsFunc(n.Run.Reach.Flags, isKubeFlag):
		return []phrase.Text{phrase.F("the cluster of these hosts was not read")}
	case n.Cluster != nil && len(n.Cluster.Unread) > 0:
		return []phrase.Text{phrase.F("the cluster's %s could not be read", List(n.Cluster.Unread))}
	}
	return nil
}
