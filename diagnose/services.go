package diagnose

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"synpath/capture"
	"synpath/capture/cluster"
	"synpath/correlate"
	"synpath/diagnose/firewall"
)

const kubeProxyLogs = "kubectl -n kube-system logs -l k8s-app=kube-proxy --prefix"

// proxyRules is what kube-proxy's rules on one host show, by address.
type proxyRules struct {
	firewall.Cluster
	byAddr     map[netip.Addr][]*firewall.Service
	byNodePort map[uint16][]*firewall.Service
}

func (m *machine) proxyRules() *proxyRules {
	if m.proxy != nil {
		return m.proxy
	}
	m.proxy = &proxyRules{byAddr: map[netip.Addr][]*firewall.Service{}, byNodePort: map[uint16][]*firewall.Service{}}
	if m.runsKubeProxy() {
		m.proxy.Cluster = m.rules().Cluster()
	}
	for i := range m.proxy.Services {
		service := &m.proxy.Services[i]
		for _, at := range append([]netip.AddrPort{service.ClusterIP}, service.External...) {
			m.proxy.byAddr[at.Addr()] = append(m.proxy.byAddr[at.Addr()], service)
		}
		if service.NodePort != 0 {
			m.proxy.byNodePort[service.NodePort] = append(m.proxy.byNodePort[service.NodePort], service)
		}
	}
	return m.proxy
}

// kubeProxy returns the rules of the first host that runs kube-proxy. Every node has the same Services.
func (a *atlas) kubeProxy() *proxyRules {
	if a.proxy == nil {
		a.proxy = &proxyRules{}
		if i := slices.IndexFunc(a.machines, (*machine).runsKubeProxy); i >= 0 {
			a.proxy = a.machines[i].proxyRules()
		}
	}
	return a.proxy
}

// service is the Service behind an address and port.
type service struct {
	name string // "default/web"
	via  cluster.Via
	// listed is nil if only kube-proxy's rules tell of it.
	listed *cluster.Frontend
}

// serviceAt returns the Service that a request to dst is for. Its name is "" if there is none.
func (a *atlas) serviceAt(proto correlate.Proto, dst capture.Endpoint) service {
	if a.cluster == nil && !a.hasState {
		return service{}
	}
	at := dst.AddrPort()
	front := a.cluster.ServiceAt(uint8(proto), at)
	if m := a.holder(at.Addr()); front == nil && m != nil && m.node != nil {
		front = a.cluster.NodePort(uint8(proto), dst.Port)
	}
	switch {
	case front != nil:
		return service{front.Service.String(), front.Via, front}
	case a.cluster != nil && len(a.cluster.Services) > 0 || !at.IsValid():
		return service{}
	}
	for _, s := range a.kubeProxy().byAddr[at.Addr()] {
		if s.Proto == uint8(proto) && s.ClusterIP == at {
			return service{name: s.Name, via: cluster.ViaClusterIP}
		} else if s.Proto == uint8(proto) && slices.Contains(s.External, at) {
			return service{name: s.Name, via: cluster.ViaLoadBalancer}
		}
	}
	for _, s := range a.kubeProxy().byNodePort[dst.Port] {
		if s.Proto == uint8(proto) && a.holder(at.Addr()) != nil {
			return service{name: s.Name, via: cluster.ViaNodePort}
		}
	}
	return service{}
}

// serviceNames returns the Services that have an address, on whatever port.
func (a *atlas) serviceNames(addr netip.Addr) (names []string) {
	if a.cluster != nil && len(a.cluster.Services) > 0 {
		for _, s := range a.cluster.ServicesAt(addr) {
			names = append(names, s.String())
		}
	} else if addr.IsValid() {
		for _, s := range a.kubeProxy().byAddr[addr] {
			if s.Name != "" {
				names = append(names, s.Name)
			}
		}
	}
	return slices.Compact(names)
}

// service returns the Service that the request was last aimed at.
func (s *story) service() service {
	_, dst := s.ends()
	found := s.serviceAt(s.proto(), dst)
	if s.path != nil {
		for _, r := range s.path.Rewrites {
			if r.Field == correlate.Dst && found.name == "" {
				found = s.serviceAt(s.proto(), r.To)
			}
		}
	}
	return found
}

func (v service) isExternal() bool { return v.via != "" && v.via != cluster.ViaClusterIP }

// kubectl returns a command about the Service: a verb, and what follows its name.
func (v service) kubectl(verb string, rest ...any) string {
	namespace, name, _ := strings.Cut(v.name, "/")
	if name == "" {
		return ""
	}
	return shell("kubectl -n", append([]any{namespace, verb, "service", name}, rest...)...)
}

func (v service) setTrafficPolicy(field, policy string) string {
	return v.kubectl("patch", "-p", fmt.Sprintf(`{"spec":{"%s":"%s"}}`, field, policy))
}

func (v service) title() string {
	if v.name == "" {
		return "the Service"
	}
	return "service " + v.name
}

func (a *atlas) isClusterIP(addr netip.Addr) bool {
	if a.rangeOf(cluster.ServiceRange, addr) != nil {
		return a.rangeOf(cluster.PodRange, addr) == nil && a.holder(addr) == nil
	}
	return a.cluster == nil && slices.ContainsFunc(a.kubeProxy().byAddr[addr], func(s *firewall.Service) bool { return s.ClusterIP.Addr() == addr })
}

func (m *machine) isNode() bool { return m.node != nil || m.runsKubeProxy() }
