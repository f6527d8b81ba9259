package topology

import (
	"bytes"
	"net/netip"
	"slices"
	"strings"

	"synpath/capture/cluster"
	"synpath/capture/host"
)

// Enforcer is the program that enforces network policies on a node.
type Enforcer struct {
	Name string // "" if none is known
	// Hidden means that no saved rule shows its drops: it uses eBPF or Open vSwitch, or the node's rules were not saved.
	Hidden bool
}

// enforcers has the link that shows a hidden data plane, a chain of each visible one, and the pod that runs it.
var enforcers = []struct {
	name, link, chain string
	daemon            *cluster.Daemon
}{
	{"Cilium", "cilium_host", "", cluster.CiliumAgent}, {"Calico", "bpfin.cali", "cali-FORWARD", cluster.CalicoNode},
	{"Antrea", "antrea-gw0", "", cluster.Antrea}, {"OVN-Kubernetes", "ovn-k8s-mp0", "", nil},
	{"kube-router", "", "KUBE-ROUTER-FORWARD", nil}, {"Weave", "", "WEAVE-NPC", nil},
}

// Enforcer returns the enforcer on a node, which may be nil.
func (n *Network) Enforcer(node *cluster.Node) Enforcer {
	if node == nil {
		return Enforcer{}
	}
	ns := n.OfNode(node)
	isSaved := ns != nil && ns.HasLinks() && ns.HasRules()
	for _, e := range enforcers {
		switch {
		case ns != nil && e.link != "" && ns.State.Link(e.link) != nil:
			return Enforcer{e.name, true}
		case isSaved && e.chain != "" && ns.RulesMention(e.chain):
			return Enforcer{e.name, false}
		case !isSaved && e.daemon != nil && n.Cluster.DaemonPod(e.daemon, node.Name) != nil:
			return Enforcer{e.name, true}
		}
	}
	return Enforcer{}
}

// RulesMention looks for a word in the saved firewall, without parsing it.
func (ns *Namespace) RulesMention(word string) bool {
	found, done := ns.mentions[word]
	if !done && ns.State != nil {
		dump := ns.State.Firewall
		has := func(text []byte) bool { return bytes.Contains(text, []byte(word)) }
		if found = has(dump.IPTables) || has(dump.IP6Tables) || has(dump.NFT); ns.mentions == nil {
			ns.mentions = map[string]bool{}
		}
		ns.mentions[word] = found
	}
	return found
}

// CalicoLinksWithoutRules returns the links of pods that Calico's CNI plug-in has set up and its agent has not.
func (ns *Namespace) CalicoLinksWithoutRules() (names []string) {
	if !ns.HasRules() || ns.State.Link("bpfin.cali") != nil {
		return nil
	}
	for _, link := range ns.Links() {
		if isCalicoLink(&link) && !link.Down && !ns.RulesMention("cali-tw-"+link.Name) {
			names = append(names, link.Name)
		}
	}
	return names
}

// isCalicoLink goes by the whole form of the name: "cali" and 11 digits of a hash.
func isCalicoLink(link *host.Link) bool {
	hash, found := strings.CutPrefix(link.Name, "cali")
	return found && len(hash) == 11 && strings.Trim(hash, "0123456789abcdef") == ""
}

// RoutingPlugin returns the program that gives a node its routes to the other nodes' pods, or nil if that is unknown.
func (n *Network) RoutingPlugin(node *Namespace) *cluster.Daemon {
	isFlannels := func(r cluster.Range) bool { return strings.Contains(r.Source, "flannel") }
	switch {
	case node.State.Link("flannel.1") != nil, n.Cluster != nil && slices.ContainsFunc(n.Cluster.Ranges, isFlannels):
		return cluster.Flannel
	case node.FindLink(isCalicoLink) != nil:
		return cluster.CalicoNode
	}
	return first(cluster.Plugins, func(daemon *cluster.Daemon) bool { return n.Cluster.AnyDaemonPod(daemon) != nil })
}

// PodBehind returns the pod that a node routes by a link, or nil.
func (n *Network) PodBehind(node *Namespace, link string) *cluster.Pod {
	for _, route := range node.Routes() {
		if len(route.Nexthops) == 1 && route.Nexthops[0].Iface == link && route.Dst.IsSingleIP() {
			return n.Cluster.PodAt(route.Dst.Addr())
		}
	}
	return nil
}

// ShowsBackends reports whether the saved state is sure to have kube-proxy's backends for a Service, if there are any. In
// IPVS mode they are not in the rules, and the saved table can lack a service.
func (ns *Namespace) ShowsBackends(proto uint8, dst netip.AddrPort) bool {
	isIt := func(prefix netip.Prefix) bool { return prefix.Addr() == dst.Addr() }
	if link := ns.State.Link("kube-ipvs0"); link != nil {
		return ns.State.VirtualService(proto, dst) != nil || !slices.ContainsFunc(link.Addrs, isIt)
	}
	return len(ns.RuleProblems()) == 0 && ns.State.Link("cilium_host") == nil
}

// UsesDaemon reports whether a node has the rules or links of a daemon. A cluster can mix nodes with and without one.
func (ns *Namespace) UsesDaemon(daemon *cluster.Daemon) bool {
	switch daemon {
	case cluster.KubeProxy:
		return ns.HasLinks() && ns.State.Link("cilium_host") == nil
	case cluster.CalicoNode:
		return ns.FindLink(isCalicoLink) != nil
	case cluster.Flannel:
		return ns.State.Link("cni0") != nil || ns.State.Link("flannel.1") != nil
	}
	return daemon == cluster.CiliumAgent && ns.State.Link("cilium_host") != nil
}

// LacksDaemon reports whether the API shows that a daemon which runs as pods is not at work on a node, which may be nil.
func (n *Network) LacksDaemon(node *cluster.Node, daemon *cluster.Daemon) bool {
	if node == nil {
		return false
	}
	pod := n.Cluster.DaemonPod(daemon, node.Name)
	return pod != nil && pod.Unwell() != "" || pod == nil && n.Cluster.AnyDaemonPod(daemon) != nil
}
