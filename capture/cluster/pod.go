package cluster

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"synpath/internal/netfacts"
)

// FindPod returns the pod named NS/NAME, or NAME in the default namespace. If the pod has no network to run a command
// in, the error says why.
func (s *State) FindPod(ref string) (*Pod, error) {
	if !strings.Contains(ref, "/") {
		ref = "default/" + ref
	}
	if s == nil || len(s.Pods) == 0 {
		return nil, fmt.Errorf("cannot find pod %s: no pods could be read from the cluster", ref)
	}
	namespace, name, _ := strings.Cut(ref, "/")
	hint := ""
	for i := range s.Pods {
		switch pod := &s.Pods[i]; {
		case pod.Namespace == namespace && pod.Name == name:
			if err := pod.checkNetwork(); err != nil {
				return nil, err
			}
			return pod, nil
		case hint == "" && !pod.Finished() && (pod.Name == name || strings.HasPrefix(pod.Name, name+"-")):
			hint = fmt.Sprintf("; there is %s", pod)
		}
	}
	return nil, fmt.Errorf("the cluster has no pod %s%s", ref, hint)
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
