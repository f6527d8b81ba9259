package cause

import (
	"slices"
	"strings"

	"synpath/capture/cluster"
	"synpath/correlate"
	"synpath/diagnose/describe"
	"synpath/diagnose/finding"
	"synpath/diagnose/forward"
)

// serviceName finds a pod's failed look-up of a name that a Service does have: in another namespace, or in the cluster's
// DNS where the pod asks another server.
func serviceName(t *forward.Trace) *finding.Candidate {
	if t.Cluster == nil || t.Fault() != correlate.BadDNSAnswer {
		return nil
	}
	pod, dns := askingPod(t), t.Cluster.DNSService()
	if pod == nil || dns == nil {
		return nil
	}
	if slices.ContainsFunc(dns.Endpoints, func(e cluster.Endpoint) bool { return e.Addr.Addr() == t.Src.Addr.IP() }) {
		// The cluster's DNS only passes a pod's question on. It is part of that pod's finding.
		i := slices.IndexFunc(t.Result.Paths, func(p *correlate.Path) bool { return p.Next == t.Path })
		if i < 0 || t.Result.Paths[i].Origin.Src.Addr == t.Src.Addr || t.Result.Paths[i].Fault != correlate.BadDNSAnswer {
			return nil
		}
		t = forward.Follow(t.Network, t.Result.Paths[i])
		pod = askingPod(t)
	}
	_, name, _ := strings.Cut(t.Path.Question, " ")
	if len(t.Path.Tried) > 0 { // The others are the same name with search domains.
		name = slices.MinFunc(t.Path.Tried, func(a, b string) int { return len(a) - len(b) })
	}
	if pod == nil {
		return nil
	}
	services := t.Cluster.ServicesCalled(name, pod.Namespace)
	if len(services) == 0 {
		return nil
	}
	usesNodeResolver := len(t.Cluster.PodDNS(pod).Nameservers) == 0 && !slices.Contains(dns.ClusterIPs, t.Dst.Addr.IP())
	if !usesNodeResolver && services[0].IsCalled(name, pod.Namespace) {
		return nil // The name is right, so the fault is the server's.
	}
	severity := finding.Warning
	if t.CommandFailed() {
		severity = finding.Error
	}
	return finding.New(finding.DNSError, severity, t.OfNode(t.Cluster.Node(pod.Node)), [2]any{pod, name},
		func(f *finding.Finding) {
			f.Basis = forward.Seen
			f.SetBrief("%s", describe.DNSAnswer(t.Path.Answer))
			if usesNodeResolver {
				describeNodeResolver(f, t, pod, name)
				return
			}
			var names []string
			for _, service := range services {
				names = append(names, service.Name+"."+service.Namespace)
			}
			f.Summarize("Pod %s gets %s for %s, because that Service is in another namespace: %s.",
				pod.String(), describe.DNSAnswer(t.Path.Answer), name, services[0].Namespace)
			f.AddEvidence("A name with no namespace finds only the Services in the pod's own.")
			f.AddAdvice("Call it by its name and namespace: %s.", describe.List(names))
		})
}

// askingPod also knows a pod on its node's network, if the traced command ran in it.
func askingPod(t *forward.Trace) *cluster.Pod {
	if pod := t.Cluster.PodAt(t.Src.Addr.IP()); pod != nil || t.Command() == nil {
		return pod
	}
	namespace, name, _ := strings.Cut(t.Command().Pod, "/")
	if pod := t.Cluster.Pod(namespace, name); pod != nil && pod.HostNetwork {
		return pod
	}
	return nil
}

func describeNodeResolver(f *finding.Finding, t *forward.Trace, pod *cluster.Pod, name string) {
	f.Summarize("Pod %s gets %s for %s, because it asks its node's resolver %s, which knows no Services.",
		pod.String(), describe.DNSAnswer(t.Path.Answer), name, t.Dst.Addr)
	if pod.HostNetwork {
		f.AddEvidence("A pod with hostNetwork has the node's resolver, unless its dnsPolicy says otherwise.")
		f.AddAdvice("Set the pod's dnsPolicy to ClusterFirstWithHostNet.")
		return
	}
	f.AddEvidence("Its dnsPolicy is Default. Despite its name, that means the node's resolver.")
	f.AddAdvice("Set the pod's dnsPolicy to ClusterFirst.")
}
