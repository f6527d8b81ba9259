package cause

import (
	"net/netip"
	"slices"
	"strings"

	"synpath/capture/cluster"
	"synpath/correlate"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/forward"
	"synpath/diagnose/topology"
	"synpath/internal/phrase"
)

// notProgrammed returns the one finding for a daemon on a node. The caller writes the summary.
func notProgrammed(n *topology.Network, node *topology.Namespace, daemon *cluster.Daemon,
	explain func(*finding.Finding)) *finding.Candidate {
	return finding.New(finding.NodeNotProgrammed, finding.Error, node, daemon, func(f *finding.Finding) {
		f.SetBrief("%s is behind the API", phrase.Word(daemon.Name))
		describe.Daemon(f, n, node, daemon)
		explain(f)
	})
}

// proxyBehind finds a failed request that kube-proxy's rules treat as the API no longer would.
func proxyBehind(t *forward.Trace) *finding.Candidate {
	if t.Cluster == nil || t.End.Kind == forward.Answered || t.End.Kind == forward.Undetermined && t.Basis != forward.Predicted {
		return nil
	}
	for _, r := range t.Rewrites {
		front := t.ServiceAt(t.Proto, r.From).Listed
		if r.Field != correlate.Dst || r.Visit == nil || front == nil {
			continue
		}
		if !isStaleBackend(t.Network, r.Where, front, r.To.AddrPort()) {
			continue
		}
		c := notProgrammed(t.Network, r.Where, cluster.KubeProxy, func(f *finding.Finding) {
			f.Summarize("kube-proxy's rules on %s are out of date: they send service %s to %s, "+
				"which is no longer one of its endpoints.",
				r.Where.Name, front.Service.String(), r.To)
			if rule := r.Rule(); rule != nil {
				f.Rule = describe.Rule(*rule)
			}
			describe.Backends(f, front, r.To.Addr.IP().Is6())
		})
		c.Rewrite = r
		return c
	}
	v := t.End.Visit
	if v == nil || t.End.Kind != forward.NoBackend && !t.End.IsNoEndpointsRule() {
		return nil
	}
	service, is6 := t.ServiceAt(v.Proto, v.Dst), v.Dst.Addr.IP().Is6()
	here, elsewhere := service.Backends(v.Node, is6)
	if here == 0 && (elsewhere == 0 || service.Listed.Service.InternalLocal || service.Listed.Service.ExternalLocal) {
		return nil
	}
	return notProgrammed(t.Network, v.Namespace, cluster.KubeProxy, func(f *finding.Finding) {
		f.Summarize("kube-proxy's rules on %s are out of date: they have no endpoint for %s.", v.Name, describe.Service(service))
		if t.End.Kind == forward.Filtered {
			describe.Stop(f, t)
		}
		describe.Backends(f, service.Listed, is6)
	})
}

// isStaleBackend reports whether a node's rules have a backend that the API does not. Where every other node has it too,
// and kube-proxy is well, it is the API's copy that is old: the pod has started since that was read.
func isStaleBackend(n *topology.Network, node *topology.Namespace, front *cluster.Frontend, backend netip.AddrPort) bool {
	service := front.Service
	isIt := func(e cluster.Endpoint) bool { return e.Addr == backend }
	if !service.EndpointsKnown || len(service.ClusterIPs) == 0 || slices.ContainsFunc(service.Endpoints, isIt) {
		return false
	}
	hasIt := func(ns *topology.Namespace) bool {
		return slices.ContainsFunc(service.ClusterIPs, func(ip netip.Addr) bool {
			return slices.Contains(forward.Backends(ns, front.Port.Proto, netip.AddrPortFrom(ip, front.Port.Port)), backend)
		})
	}
	if !node.RunsKubeProxy() || !hasIt(node) {
		return false
	}
	differs := func(other *topology.Namespace) bool {
		clusterIP := netip.AddrPortFrom(service.ClusterIPs[0], front.Port.Port)
		return other.RunsKubeProxy() && other.ShowsBackends(front.Port.Proto, clusterIP) && !hasIt(other)
	}
	return n.LacksDaemon(node.Node, cluster.KubeProxy) || slices.ContainsFunc(n.Namespaces, differs)
}

// calicoBehind finds a failed request that passes a node on which Calico's agent has not set up the pod, or any pod.
func calicoBehind(t *forward.Trace) *finding.Candidate {
	if t.End.Kind == forward.Filtered && t.End.Rule.IsUnknownPod() && !t.End.Rule.HasCopyInOtherBackend() {
		node := t.End.Visit.Namespace
		return notProgrammed(t.Network, node, cluster.CalicoNode, func(f *finding.Finding) {
			link := t.End.Rule.Packet.Out
			if strings.Contains(t.End.Rule.Rule.Chain, "from-wl") {
				link = t.End.Rule.Packet.In
			}
			summarizeCalico(f, t.Network, node, link)
			describe.Stop(f, t)
			f.AddEvidence("No policy is at fault: Calico drops all traffic of a pod that it does not know.")
		})
	}
	leftEvidence := t.Basis == forward.Predicted && t.End.Kind == forward.Undetermined
	if !t.End.IsPlaceOnly() && !t.End.HasNoRoute() && t.End.Kind != forward.NoNeighbour && !leftEvidence {
		return nil
	}
	for _, v := range slices.Concat(t.Request, t.Reply) {
		if !v.IsOuter() && !v.RulesMention("cali-") && (t.IsPod(t.Src.Addr) || t.IsPod(t.Server().Addr)) {
			if links := v.CalicoLinksWithoutRules(); links != nil {
				return calicoAbsent(t.Network, v.Namespace, links)
			}
		}
	}
	return nil
}

func summarizeCalico(f *finding.Finding, n *topology.Network, node *topology.Namespace, link string) {
	what := phrase.F("the pod behind %s", link)
	if pod := n.PodBehind(node, link); pod != nil {
		what = phrase.F("pod %s", pod.String())
	}
	f.Summarize("calico-node on %s has not set up %s, so Calico drops its traffic.", node.Name, what)
}

func calicoAbsent(n *topology.Network, node *topology.Namespace, links []string) *finding.Candidate {
	return notProgrammed(n, node, cluster.CalicoNode, func(f *finding.Finding) {
		f.Summarize("calico-node has not set up %s, so its pods cannot reach those of other nodes.", node.Name)
		f.AddEvidence("It has Calico's links to %s, but none of the rules that calico-node writes along with the routes.",
			describe.Count(len(links), "pod"))
	})
}

// nodesBehind compares each node with the API: its daemons' pods, Calico's chains, and kube-proxy's backends.
func nodesBehind(n *topology.Network) (found []*finding.Candidate) {
	for _, node := range n.Namespaces {
		switch links := node.CalicoLinksWithoutRules(); {
		case links == nil || node.Inner != nil:
		case node.RulesMention("cali-"):
			found = append(found, notProgrammed(n, node, cluster.CalicoNode, func(f *finding.Finding) {
				summarizeCalico(f, n, node, links[0])
			}))
		default:
			found = append(found, calicoAbsent(n, node, links))
		}
		if node.Node != nil && node.RunsKubeProxy() {
			found = append(found, servicesBehind(n, node))
		}
	}
	return append(found, daemonsDown(n)...)
}

// servicesBehind returns nil if the node's rules have a right backend for each Service, and no wrong one.
func servicesBehind(n *topology.Network, node *topology.Namespace) *finding.Candidate {
	for i := range n.Cluster.Services {
		service := &n.Cluster.Services[i]
		if len(service.ClusterIPs) == 0 || service.OtherProxy || service.InternalLocal || len(service.Ports) == 0 {
			continue
		}
		ip, port := service.ClusterIPs[0], service.Ports[0]
		front, dst := &cluster.Frontend{Service: service, Port: port}, netip.AddrPortFrom(ip, port.Port)
		backends := forward.Backends(node, port.Proto, dst)
		stale := slices.IndexFunc(backends, func(b netip.AddrPort) bool {
			return b.IsValid() && isStaleBackend(n, node, front, b)
		})
		missing := backends == nil && len(front.Backends("", ip.Is6())) > 0 && node.ShowsBackends(port.Proto, dst)
		if stale < 0 && !missing {
			continue
		}
		return notProgrammed(n, node, cluster.KubeProxy, func(f *finding.Finding) {
			how := phrase.F("they have no endpoint for service %s", service.String())
			if !missing {
				how = phrase.F("they send service %s to %s, which is no longer one of its endpoints",
					service.String(), backends[stale])
			}
			f.Summarize("kube-proxy's rules on %s are out of date: %s.", node.Name, how)
			describe.Backends(f, front, ip.Is6())
		})
	}
	return nil
}

// daemonsDown goes by the API alone. A node's old rules may still work, so this is a warning.
func daemonsDown(n *topology.Network) (found []*finding.Candidate) {
	seen := map[*cluster.Pod]bool{} // Canal's pod is two daemons.
	for _, daemon := range append([]*cluster.Daemon{cluster.KubeProxy}, cluster.Plugins...) {
		if n.Cluster.AnyDaemonPod(daemon) == nil {
			continue
		}
		for i := range n.Cluster.Nodes {
			node := &n.Cluster.Nodes[i]
			ns, pod := n.OfNode(node), n.Cluster.DaemonPod(daemon, node.Name)
			// A node that was not read may be one that needs no such pod, as with Windows or a virtual kubelet.
			isMissing := pod == nil && ns != nil && ns.UsesDaemon(daemon)
			if !isMissing && (pod == nil || pod.Unwell() == "" || seen[pod]) {
				continue
			}
			seen[pod] = true
			c := finding.New(finding.NodeNotProgrammed, finding.Warning, ns, daemon, func(f *finding.Finding) {
				f.Summarize("On %s, %s does not run, so that node will miss changes to pods and Services.",
					node.Name, phrase.Word(daemon.Name))
				describe.DaemonOn(f, n, node, phrase.Value(node.Name), daemon)
			})
			if ns == nil {
				c.Detail = pod
			}
			found = append(found, c)
		}
	}
	return found
}
