package cluster

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"synpath/internal/netfacts"
)

// kindNames has kubectl's names for the kinds that lead to a pod.
var kindNames = map[string]string{
	"po": "pod", "pod": "pod", "svc": "service", "service": "service", "deploy": "deployment", "deployment": "deployment",
	"ds": "daemonset", "daemonset": "daemonset", "sts": "statefulset", "statefulset": "statefulset", "job": "job",
	"rs": "replicaset", "replicaset": "replicaset",
}

// kindNamed takes a kind in any of kubectl's forms, such as "deployments.apps". It returns "" for any other word.
func kindNamed(word string) string {
	word, _, _ = strings.Cut(strings.ToLower(word), ".")
	return cmp.Or(kindNames[word], kindNames[strings.TrimSuffix(word, "s")])
}

// FindPod returns the pod that [NS/]NAME or [NS/]KIND/NAME stands for. Without NS it looks in the context's namespace.
// If the pod has no network to run a command in, the error says why.
func (s *State) FindPod(ref string) (*Pod, error) {
	if s == nil || len(s.Pods) == 0 {
		return nil, fmt.Errorf("cannot find pod %s: no pods could be read from the cluster", ref)
	}
	parts := strings.SplitN(ref, "/", 3)
	namespace, kind, name := cmp.Or(s.DefaultNamespace, "default"), "pod", parts[len(parts)-1]
	switch {
	case len(parts) == 3:
		namespace, kind = parts[0], kindNamed(parts[1])
	case len(parts) == 2 && kindNamed(parts[0]) != "" && s.Pod(parts[0], name) == nil: // A namespace can be named "jobs".
		kind = kindNamed(parts[0])
	case len(parts) == 2:
		namespace = parts[0]
	}
	if kind == "" {
		return nil, fmt.Errorf("%q is not a kind that has pods: use pod, deploy, sts, ds, rs, job or svc", parts[1])
	}
	pods := s.podsOf(namespace, kind, name)
	if len(pods) == 0 {
		return nil, s.noSuchPod(namespace, kind, name)
	}
	best := slices.MinFunc(pods, func(a, b *Pod) int { return a.distanceFromReady() - b.distanceFromReady() })
	if err := best.checkNetwork(); err != nil {
		return nil, err
	}
	return best, nil
}

func (s *State) podsOf(namespace, kind, name string) []*Pod {
	if kind == "service" {
		i := slices.IndexFunc(s.Services, func(v Service) bool { return v.Namespace == namespace && v.Name == name })
		if i < 0 {
			return nil
		}
		return s.SelectedBy(&s.Services[i])
	}
	return slices.DeleteFunc(slices.Clone(s.PodsIn(namespace)), func(pod *Pod) bool {
		switch kind {
		case "pod":
			return pod.Name != name
		case "replicaset":
			return pod.Owner == "" || pod.Name[:max(strings.LastIndexByte(pod.Name, '-'), 0)] != name
		}
		return pod.Owner != kind+"/"+name
	})
}

func (s *State) noSuchPod(namespace, kind, name string) error {
	what := fmt.Sprintf("pod %s/%s", namespace, name)
	if kind != "pod" {
		what = fmt.Sprintf("pod of %s %s/%s", kind, namespace, name)
	}
	for i := range s.Pods {
		if pod := &s.Pods[i]; !pod.Finished() && (pod.Name == name || strings.HasPrefix(pod.Name, name+"-")) {
			return fmt.Errorf("the cluster has no %s; there is %s", what, pod)
		}
	}
	return fmt.Errorf("the cluster has no %s", what)
}

func (p *Pod) distanceFromReady() int {
	switch {
	case p.checkNetwork() != nil:
		return 3
	case p.Terminating:
		return 2
	case p.NotReady:
		return 1
	}
	return 0
}

// SelectedBy returns the pods that a Service's selector matches, except those that have ended.
func (s *State) SelectedBy(service *Service) (pods []*Pod) {
	for _, pod := range s.PodsThatMayMatch(service.Namespace, &Selector{MatchLabels: service.Selector}) {
		if len(service.Selector) > 0 && !pod.Finished() && pod.LabelsInCommon(service.Selector) == len(service.Selector) {
			pods = append(pods, pod)
		}
	}
	return pods
}

// LabelsInCommon counts the labels that the pod has with the same value.
func (p *Pod) LabelsInCommon(labels map[string]string) (count int) {
	for key, value := range labels {
		if own, has := p.Labels[key]; has && own == value {
			count++
		}
	}
	return count
}

// PortNamed returns the number of the pod's port with that name and protocol, or 0.
func (p *Pod) PortNamed(name string, proto uint8) uint16 {
	for _, port := range p.Ports {
		if port.Name == name && port.Proto == proto {
			return port.Number
		}
	}
	return 0
}

func (p *Pod) checkNetwork() error {
	why := cmp.Or(p.Waiting, p.Phase, "no status")
	switch {
	case p.Finished():
		return fmt.Errorf("pod %s has ended (%s), so its network is gone", p, p.Phase)
	case p.Node == "":
		return fmt.Errorf("pod %s has no address yet: it is not on a node (%s); see kubectl describe pod -n %s %s",
			p, why, p.Namespace, p.Name)
	case len(p.Addrs) == 0 && !p.HostNetwork:
		return fmt.Errorf("pod %s has no address yet: %s has not set up its network (%s); see kubectl describe pod -n %s %s",
			p, p.Node, why, p.Namespace, p.Name)
	}
	return nil
}

// PodDNS returns the resolver settings that the kubelet gives a pod, but for those that it takes from the node's own.
// With no Nameservers, the pod uses the node's.
func (s *State) PodDNS(pod *Pod) DNS {
	var dns DNS
	policy := cmp.Or(pod.DNSPolicy, "ClusterFirst")
	if policy == "ClusterFirstWithHostNet" || policy == "ClusterFirst" && !pod.HostNetwork {
		domain := cmp.Or(s.DNSDomain, "cluster.local")
		dns.Searches = []string{pod.Namespace + ".svc." + domain, "svc." + domain, domain}
		dns.Options = []string{"ndots:5"}
		if service := s.DNSService(); service != nil {
			dns.Nameservers = []string{service.ClusterIPs[0].String()}
		}
	}
	dns.Nameservers = append(dns.Nameservers, pod.DNSConfig.Nameservers...)
	dns.Searches = append(dns.Searches, pod.DNSConfig.Searches...)
	for _, option := range pod.DNSConfig.Options {
		name, _, _ := strings.Cut(option, ":")
		dns.Options = slices.DeleteFunc(dns.Options, func(old string) bool { return strings.HasPrefix(old, name+":") })
		dns.Options = append(dns.Options, option)
	}
	return dns
}

// DNSService returns the cluster's DNS Service, which has a cluster address, or nil.
func (s *State) DNSService() *Service {
	if s == nil {
		return nil
	}
	var found *Service
	for i := range s.Services {
		service := &s.Services[i]
		servesDNS := slices.ContainsFunc(service.Ports, func(port ServicePort) bool { return port.Port == netfacts.DNSPort })
		switch {
		case !servesDNS || len(service.ClusterIPs) == 0:
		case service.Name == "kube-dns":
			return service
		case found == nil && (service.Namespace == "kube-system" || service.Namespace == "openshift-dns"):
			found = service
		}
	}
	return found
}
